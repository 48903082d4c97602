"""The one reader of users' JSON: jobs, requests, executors' blocks and files of every kind.

It follows the fields' declarations, coerces nothing, and reports every fault with its path. Keys
match in any letter case, and null means "use the default".
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from difflib import get_close_matches
from functools import cache
from typing import Any, TypeVar, get_args, get_origin

import attrs
import cattrs

from .. import limits
from ..errors import Fault, InvalidInput, brief, warn
from ..faults import Faults, join_path
from ..fields import SERVER, DeclaredField, JsonObject, UnknownKeys, declared, form_of, scalars
from ..fields.declaration import fields_beside, input_fields
from ..fields.scalars import expect, free_form
from ..syntax.duration import ENDLESS, NEVER, from_nanoseconds

T = TypeVar("T")
Hook = Callable[[Any, Any], Any]
_MOST_FAULTS = 1000
"""A request may hold millions, and other writes wait while it is read."""


class Unreadable(ValueError):
    """The faults inside one value. `rest` is that value without its faulty parts, or None."""

    def __init__(self, faults: list[Fault], rest: Any = None) -> None:
        self.faults, self.rest = faults, rest


def read(kind: type[T], plain: Any, subject: str, error: type[InvalidInput] = InvalidInput) -> T:
    """Read JSON into an attrs class, or raise an error that lists every fault.

    Unknown keys come first, and are refused or warned of as the class's form says. The bounds of a
    `JsonObject` are checked too; those of other classes are left to their validators.
    """
    keys = KeyFindings(kind, plain)
    if keys.faults:
        raise error(subject, keys.faults)
    warn(subject, keys.warnings)
    return read_values(kind, plain, subject, error)


def read_values(kind: type[T], plain: Any, subject: str, error: type[InvalidInput]) -> T:
    """Do as `read` does, for JSON whose keys have been checked."""
    try:
        return converter.structure(plain, kind)
    except Unreadable as found:
        raise error(subject, dict.fromkeys(found.faults)) from None


def salvage(kind: type[T], plain: Any, at: Faults) -> T:
    """Read what can be read, and add the faults of the rest, so that checking can go on.

    A faulty field has its default, or else is empty or 0, and `at` takes no further fault for it.
    Keys are checked only in Steppe's own formats.
    """
    if form_of(kind).unknown is UnknownKeys.FORBIDDEN:
        for fault in KeyFindings(kind, plain).faults:
            at.add(*fault)
    try:
        return converter.structure(plain, kind)
    except Unreadable as found:
        at.add_unread(found.faults)
        return found.rest


def fields_of(plain: Any) -> dict[str, Any]:
    """Give an object with its keys in lower case, and without its nulls."""
    fields = expect(plain, (dict, Mapping), "an object")
    return {str(key).lower(): value for key, value in fields.items() if value is not None}


def _note(error: ValueError, step: str, faults: list[Fault]) -> Any:
    """Add the faults of one part, and give what is left of that part."""
    found = error if isinstance(error, Unreadable) else Unreadable([Fault("", str(error))])
    faults += [Fault(join_path(step, path), message) for path, message in found.faults]
    return found.rest


def _object_hook(kind: type) -> Hook:
    form, checks_bounds = form_of(kind), issubclass(kind, JsonObject)
    fields = [each for each in declared(kind) if each.change is not SERVER]
    # Only a reshaping gives an internal field.
    fields = [each for each in fields if form.read or not each.internal or each.name == "extra"]
    hooks = {each.json.lower(): (each, _field_hook(each, checks_bounds)) for each in fields}
    steps = {each.name: each.json if form.json_paths else each.name for each in fields}
    required = [each for each in fields if each.required]
    kept = {each.json.lower(): each.json for each in fields_beside(kind) if each.kept}
    # Go writes an unset string as "".
    unset_if_empty = {
        each.name
        for each in fields
        if (each.required or not (form.snake_case or form.unknown is UnknownKeys.FORBIDDEN))
        and (_is_text(each.type) or not (checks_bounds or each.required))
    }

    def read_object(plain: Any, _: object) -> Any:
        values, faults = {}, []
        try:
            given = form.read(fields_of(plain)) if form.read else fields_of(plain)
        except ValueError as error:
            _note(error, "", faults)
            raise Unreadable(faults, _salvaged(kind, {})) from None
        if "extra" in hooks:
            given["extra"] = _extra(given, kept) if kept.keys() & given.keys() else ""
        for key, value in given.items():
            field, hook = hooks.get(key, (None, None))
            if field and hook and not (value == "" and field.name in unset_if_empty):
                try:
                    values[field.name] = hook(value, field.type)
                except ValueError as error:
                    values[field.name] = _note(error, steps[field.name], faults)
        for field in required:
            if field.name not in values:
                faults.append(Fault(steps[field.name], "is required"))
        if faults:
            raise Unreadable(faults, _salvaged(kind, values))
        return kind(**values)

    return read_object


def _is_text(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, str)


def _salvaged(kind: type, values: Mapping[str, Any]) -> Any:
    lacking = (each for each in declared(kind) if each.default is attrs.NOTHING)
    blanks = {each.name: each.type() for each in lacking if each.type in (str, int)}
    with suppress(TypeError):  # a required field of another type has no blank
        return kind(**blanks | {name: each for name, each in values.items() if each is not None})


def _extra(given: Mapping[str, Any], kept: Mapping[str, str]) -> dict[str, Any]:
    return {
        key: _without_nulls(value)
        for lower, key in kept.items()
        # An empty block, such as `vault {}`, still says something.
        if (value := given.get(lower)) or isinstance(value, Mapping)
    }


def _without_nulls(plain: Any, depth: int = 0) -> Any:
    """Drop nulls at every depth. What is nested too deeply stays, for `free_form` to refuse."""
    if depth > limits.NESTING:
        return plain
    if isinstance(plain, Mapping):
        return {k: _without_nulls(each, depth + 1) for k, each in plain.items() if each is not None}
    return [_without_nulls(each, depth + 1) for each in plain] if isinstance(plain, list) else plain


def _field_hook(field: DeclaredField, checks_bounds: bool) -> Hook:
    """Wrap the hook of a field's type in whatever its declaration adds."""
    parse, bound = field.parse, field.bound if checks_bounds else None
    hook = (lambda plain, _: parse(plain)) if parse else converter.get_structure_hook(field.type)
    if not (bound or field.endless or field.most):
        return hook

    def read_field(plain: Any, kind: Any) -> Any:
        if field.endless and plain in (ENDLESS, field.endless):
            return NEVER if kind is timedelta else ENDLESS
        if field.most and isinstance(plain, list) and (why := field.too_many(plain)):
            raise ValueError(why)
        value = hook(plain, kind)
        if bound and (faults := field.out_of_bounds(value)):
            raise Unreadable(faults)
        return value

    return read_field


def _read_items(items: Iterable[tuple[Any, Any]], kind: Any, step: str) -> list[Any]:
    """Read the items of a list or a map. `step` is the path of one, with `{}` for its key."""
    hook, values, faults = converter.get_structure_hook(kind), [], []
    for key, each in items:
        try:
            values.append(hook(each, kind))
        except ValueError as error:
            values.append(_note(error, step.format(brief(str(key))), faults))
            if len(faults) >= _MOST_FAULTS:
                faults.append(Fault("", "the rest was not read, as there are so many problems"))
                break
    if faults:
        raise Unreadable(faults, values if attrs.has(kind) and step == "[{}]" else None)
    return values


def _sequence(plain: Any, kind: Any) -> tuple[Any, ...]:
    items = enumerate(expect(plain, (list, tuple), "a list"))
    return tuple(_read_items(items, get_args(kind)[0], "[{}]"))


def _mapping(plain: Any, kind: Any) -> dict[str, Any]:
    held = get_args(kind)[1]
    keys = [scalars.text(key) for key in expect(plain, (dict, Mapping), "an object")]
    if held is Any:
        return free_form(plain)
    items = plain.items()
    if held is str:
        # Whole numbers and booleans have one spelling as text. `1.10` has not, so it is refused.
        items = [(key, str(each).lower() if isinstance(each, int) else each) for key, each in items]
    return dict(zip(keys, _read_items(items, held, "{}" if held is str else '["{}"]'), strict=True))


def _duration(plain: Any, _: object) -> timedelta:
    if abs(span := from_nanoseconds(scalars.whole_number(plain))) > NEVER:
        raise ValueError(f"must be at most {NEVER.days:,} days")
    return span


converter = cattrs.BaseConverter()
converter.register_structure_hook_factory(attrs.has, _object_hook)
converter.register_structure_hook(int, scalars.whole_number)
converter.register_structure_hook(float, scalars.number)
converter.register_structure_hook(str, scalars.text)
converter.register_structure_hook(bool, lambda plain, _: expect(plain, bool, "true or false"))
converter.register_structure_hook(timedelta, _duration)
_BY_ORIGIN: dict[Any, Hook] = {
    Sequence: _sequence,
    Mapping: _mapping,
    # These two pass through as they are, for another reading.
    list: lambda plain, _: expect(plain, list, "a list"),
    dict: lambda plain, _: expect(plain, dict, "an object"),
}
converter.register_structure_hook_factory(
    lambda kind: get_origin(kind) in _BY_ORIGIN, lambda kind: _BY_ORIGIN[get_origin(kind)]
)


_LIKELY, _POSSIBLE = 0.75, 0.6
"""How alike two names must be for one to be refused as the other misspelt, and for a hint."""
_MOST_UNKNOWN = 200
"""Finding a close name is slow, and a request may hold a million keys."""


@cache
def _known(kind: type) -> Mapping[str, DeclaredField]:
    form = form_of(kind)
    ignored = [*form.ignored, *(form_of(form.beside).ignored if form.beside else ())]
    return {**{key.lower(): DeclaredField(json=key) for key in ignored}, **input_fields(kind)}


def _squashed(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").strip()


def _closest(kind: type, name: str, cutoff: float) -> str:
    """Find the key that was meant. A field's name or HCL word counts as its key misspelt."""
    fields = _known(kind).values()
    keys = {_squashed(word): f.json for f in fields for word in (f.name, f.hcl) if word}
    keys |= {_squashed(each.json): each.json for each in fields}
    close = get_close_matches(_squashed(name[:60]), keys, n=1, cutoff=cutoff)
    return keys[close[0]] if close else ""


def _hint(key: str) -> str:
    return f'; did you mean "{key}"?' if key else ""


class KeyFindings:
    """The `faults` and `warnings` of the keys in a class's JSON. Wrong types are passed over."""

    def __init__(self, kind: type, plain: Any) -> None:
        self.faults: list[Fault] = []
        self.warnings: list[Fault] = []
        self._meant: dict[tuple[type, str], str] = {}
        self._told: set[tuple[type, str, str]] = set()
        self._object(kind, plain, "")

    def _object(self, kind: type, plain: Any, path: str) -> None:
        if not isinstance(plain, (dict, Mapping)):
            return
        known, form, seen = _known(kind), form_of(kind), {}
        strict = form.unknown is UnknownKeys.FORBIDDEN
        for given, value in plain.items():
            if value is None and not strict:
                continue
            if (field := known.get(lower := str(given).lower())) is None:
                self._unknown(kind, plain, str(given), value, path)
            elif value is None:
                continue
            elif lower in seen and (strict or seen[lower] != value):
                self._fault(kind, path, given, "is given twice")
            else:
                seen[lower] = value
                if field.unused and value:
                    self._tell(self.warnings, kind, path, given, field.unused)
                elif field.inner and value:
                    step = field.name if strict and not form.json_paths else given
                    self._inside(field, value, join_path(path, step))

    def _inside(self, field: DeclaredField, value: Any, path: str) -> None:
        if isinstance(value, list):
            for number, each in enumerate(value[: field.most]):
                self._object(field.inner, each, f"{path}[{number}]")
        elif field.container is Mapping and isinstance(value, Mapping):
            for label, each in value.items():
                self._object(field.inner, each, f'{path}["{brief(str(label))}"]')
        else:
            self._object(field.inner, value, path)

    def _unknown(self, kind: type, plain: Any, key: str, value: Any, path: str) -> None:
        form = form_of(kind)
        strict = form.unknown is UnknownKeys.FORBIDDEN
        if (kind, key) not in self._meant:
            if len(self._meant) >= _MOST_UNKNOWN:
                self._fault(kind, path, "", "has too many unknown keys")
                return
            self._meant[kind, key] = _closest(kind, key, _POSSIBLE if strict else _LIKELY)
        meant = self._meant[kind, key]
        value = value or (value == {} and key.lower() == "gang")  # `gang {}` says much
        # A newer client's empty field stands beside the one that it resembles.
        if strict or (meant and (value or meant not in plain)):
            text = form.advice.get(key.lower()) or f"unknown field{_hint(meant)}"
            self._fault(kind, path, key, text)
        elif value and form.unknown is not UnknownKeys.PASSED and (kind, key, "") not in self._told:
            hint = _hint(_closest(kind, key, _POSSIBLE))
            if form.unknown is UnknownKeys.REFUSED:
                self._fault(kind, path, key, f"unknown field{hint}")
            else:
                self._tell(self.warnings, kind, path, key, f"unknown field, ignored{hint}")

    def _fault(self, kind: type, path: str, key: str, text: str) -> None:
        tolerated = form_of(kind).unknown is UnknownKeys.TOLERATED
        self._tell(self.warnings if tolerated else self.faults, kind, path, key, text)

    def _tell(self, found: list[Fault], kind: type, path: str, key: str, text: str) -> None:
        """Note a key. Outside Steppe's own formats, one that many objects have is named once."""
        each_time = form_of(kind).unknown is UnknownKeys.FORBIDDEN and len(found) < _MOST_UNKNOWN
        if (told := (kind, key, path if each_time else "")) not in self._told:
            self._told.add(told)
            found.append(Fault(join_path(path, brief(key)), text))
