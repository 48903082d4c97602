"""The one reader of users' JSON: jobs, requests, executors' blocks and files of every kind.

It follows the fields' declarations, coerces nothing, and reports every fault with its path. Keys
match in any letter case, and null means "use the default".
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar, get_args, get_origin

import attrs
import cattrs

from .. import limits
from ..errors import Fault, InvalidInput, brief, warn
from ..faults import Faults, join_path
from ..fields import SERVER, DeclaredField, JsonObject, UnknownKeys, declared, form_of, scalars
from ..fields.declaration import fields_beside
from ..fields.scalars import OBJECT, expect, free_form
from ..frozen import EMPTY, FrozenDict
from ..syntax.duration import ENDLESS, NEVER, from_nanoseconds
from .keys import KeyFindings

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
    items = (plain if type(plain) is dict else expect(plain, OBJECT, "an object")).items()
    return {str(key).lower(): value for key, value in items if value is not None}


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
    hooks = {
        each.json.lower(): (each.name, each.type, _field_hook(each, checks_bounds))
        for each in fields
    }

    def read_object(plain: Any, _: object) -> Any:
        values, faults = {}, []
        try:
            given = form.read(fields_of(plain)) if form.read else fields_of(plain)
        except ValueError as error:
            _note(error, "", faults)
            raise Unreadable(faults, _salvaged(kind, {})) from None
        if "extra" in hooks:
            given.pop("extra", None)
            if not kept.keys().isdisjoint(given):
                given["extra"] = _extra(given, kept)
        for key, value in given.items():
            if key in hooks:
                name, held, hook = hooks[key]
                try:
                    if value != "" or name not in unset_if_empty:
                        values[name] = hook(value, held)
                except ValueError as error:
                    values[name] = _note(error, steps[name], faults)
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


def _items_reader(kind: Any, step: str) -> Callable[[Iterable[tuple[Any, Any]]], list[Any]]:
    """Make the reader of a list's or a map's items. `step` is one's path, with `{}` for its key."""
    hook, keeps_rest = converter.get_structure_hook(kind), attrs.has(kind) and step == "[{}]"

    def read_items(items: Iterable[tuple[Any, Any]]) -> list[Any]:
        values, faults = [], []
        for key, each in items:
            try:
                values.append(hook(each, kind))
            except ValueError as error:
                values.append(_note(error, step.format(brief(str(key))), faults))
                if len(faults) >= _MOST_FAULTS:
                    faults.append(Fault("", "the rest was not read, as there are so many problems"))
                    break
        if faults:
            raise Unreadable(faults, values if keeps_rest else None)
        return values

    return read_items


def _sequence_hook(kind: Any) -> Hook:
    read_items = _items_reader(get_args(kind)[0], "[{}]")
    return lambda plain, _: tuple(read_items(enumerate(expect(plain, (list, tuple), "a list"))))


def _mapping_hook(kind: Any) -> Hook:
    if (held := get_args(kind)[1]) is Any:
        return lambda plain, _: free_form(expect(plain, OBJECT, "an object"))
    read_items = _items_reader(held, "{}" if held is str else '["{}"]')

    def read_mapping(plain: Any, _: object) -> dict[str, Any]:
        if scalars.is_ascii_map(expect(plain, OBJECT, "an object")) and held is str:
            return FrozenDict(plain) or EMPTY
        keys, items = [*map(scalars.text, plain)], plain.items()
        if held is str:
            # Whole numbers and booleans have one spelling. `1.10` has not, so it is refused.
            items = [(key, str(v).lower() if isinstance(v, int) else v) for key, v in items]
        return dict(zip(keys, read_items(items), strict=True))

    return read_mapping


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
_BY_ORIGIN: dict[Any, Callable[[Any], Hook]] = {
    Sequence: _sequence_hook,
    Mapping: _mapping_hook,
    # These two pass through as they are, for another reading.
    list: lambda _: lambda plain, _: expect(plain, list, "a list"),
    dict: lambda _: lambda plain, _: expect(plain, dict, "an object"),
}
converter.register_structure_hook_factory(
    lambda kind: get_origin(kind) in _BY_ORIGIN, lambda kind: _BY_ORIGIN[get_origin(kind)](kind)
)
