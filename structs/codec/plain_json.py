"""Values to and from plain JSON, under their Python field names. Nothing is lost on the way."""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from datetime import datetime, timedelta
from enum import Enum
from functools import cache, partial
from math import isfinite
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints, overload

import attrs

from ..errors import Fault, InvalidInput, brief
from ..events import KINDS, Event
from ..faults import join_path, suggest
from ..fields import scalars
from ..fields.scalars import OBJECT, describe, expect
from ..frozen import FrozenDict, freeze
from ..job import UnnamedPool
from .reader import Unreadable

T = TypeVar("T")
_Convert = Callable[[Any], Any]
_AS_IS = frozenset({NoneType, str, int, bool})
_NOT_FINITE = ("Infinity", "-Infinity", "NaN")
_SECOND = timedelta(seconds=1)
_MOST_FAULTS = 100


def to_json(value: object) -> Any:
    """Give one of Steppe's values, or a list or mapping of them, as what `json.dumps` takes.

    An object has its fields under their Python names. A time is ISO 8601 text, a duration is in
    seconds, and bytes are in base64. Anything else that JSON lacks raises TypeError.
    """
    return value if (kind := type(value)) in _AS_IS else _writer(kind)(value)


@overload
def from_json(cls: type[T], plain: object) -> T: ...
@overload
def from_json(cls: object, plain: object) -> Any: ...
def from_json(cls: Any, plain: object) -> Any:
    """Make a value of a type, such as `Job` or `list[Allocation]`, of what `to_json` gave.

    A field that is left out has its default. InvalidInput lists each unknown field, missing field
    and value of the wrong type. Bounds are checked by the operation that takes the value.
    """
    read = _reader(cls)
    try:
        return read(plain)
    except ValueError as error:
        raise InvalidInput(f"the JSON for {_name(cls)}", _faults(error, "")) from None


def _name(kind: Any) -> str:
    origin, parts = get_origin(kind), [*map(_name, get_args(kind))]
    if origin in (Union, UnionType):
        return " | ".join(parts)
    return f"{_name(origin)}[{', '.join(parts)}]" if origin else getattr(kind, "__name__", "...")


@cache
def _fields(kind: Any) -> dict[str, bool] | None:
    """Give a record's fields, each with whether it is required. None for any other type."""
    if attrs.has(kind):
        return {each.name: each.default is attrs.NOTHING for each in attrs.fields(kind)}
    if hasattr(kind, "_fields"):
        return {name: name not in kind._field_defaults for name in kind._fields}
    return None


def _write_key(key: Any) -> str:
    return str(key) if isinstance(key, str) else json.dumps(to_json(key))


_WRITERS: dict[Any, _Convert] = {
    Enum: lambda member: member.value,
    str: str,
    int: int,
    float: lambda number: float(number) if isfinite(number) else json.dumps(number),
    bytes: lambda data: b64encode(data).decode(),
    datetime: datetime.isoformat,
    timedelta: lambda span: span.total_seconds() if span.microseconds else span // _SECOND,
    Mapping: lambda held: {_write_key(key): to_json(each) for key, each in held.items()},
    Set: lambda held: [*map(to_json, sorted(held))],
    Collection: lambda held: [*map(to_json, held)],
}


@cache
def _writer(kind: type) -> _Convert:
    if (names := _fields(kind)) is not None:
        # A job that names no pool must come back as one, to get its namespace's.
        return lambda value: {
            name: to_json(held)
            for name in names
            if type(held := getattr(value, name)) is not UnnamedPool
        }
    for base, write in _WRITERS.items():
        if issubclass(kind, base):
            return write
    raise TypeError(f"a value of type {kind.__name__} has no JSON form")


class _Items(tuple[Any, ...]):
    """For a field that is any `Sequence`, and so may have been a list: it equals one too."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return tuple(self) == (tuple(other) if isinstance(other, list | tuple) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def _faults(error: ValueError, step: str) -> list[Fault]:
    found = error.faults if isinstance(error, Unreadable) else [Fault("", str(error))]
    return [Fault(join_path(step, path), message) for path, message in found]


def _read_all(parts: Iterable[tuple[Any, _Convert, Any]], step: str = "{}") -> list[Any]:
    """Read each of some keys' JSON with its reader. `step` is one's path, with `{}` for its key."""
    values, faults = [], []
    for key, read, plain in parts:
        try:
            values.append(read(plain))
        except ValueError as error:
            faults += _faults(error, step.format(brief(str(key))))
            if len(faults) >= _MOST_FAULTS:
                faults.append(Fault("", "the rest was not read, as there are so many problems"))
                break
    if faults:
        raise Unreadable(faults)
    return values


def _parsed(wanted: str, kinds: Any, parse: _Convert) -> _Convert:
    def read(plain: Any) -> Any:
        try:
            if isinstance(plain, kinds) and not isinstance(plain, bool):
                return parse(plain)
        except (ValueError, OverflowError):
            pass
        raise ValueError(f"must be {wanted}, got {describe(plain)}")

    return read


def _zoned(text: str) -> datetime:
    if (moment := datetime.fromisoformat(text)).tzinfo is None:
        raise ValueError
    return moment


_READERS: dict[Any, _Convert] = {
    Any: lambda plain: freeze(scalars.free_form(plain)),
    NoneType: lambda plain: expect(plain, NoneType, "null"),
    str: scalars.text,
    int: scalars.whole_number,
    bool: lambda plain: expect(plain, bool, "true or false"),
    float: lambda plain: float(plain) if plain in _NOT_FINITE else scalars.number(plain),
    bytes: _parsed("text in base64", str, partial(b64decode, validate=True)),
    datetime: _parsed('a time with a zone, such as "2030-01-31T12:00:00Z"', str, _zoned),
    timedelta: _parsed("a number of seconds", int | float, lambda n: timedelta(seconds=n)),
}
_CONTAINERS: dict[Any, _Convert] = {
    list: list,
    Iterable: list,
    tuple: tuple,
    Sequence: _Items,
    set: set,
    frozenset: frozenset,
    Set: frozenset,
    Collection: frozenset,
}


@cache
def _reader(kind: Any) -> _Convert:
    origin, parts = get_origin(kind), get_args(kind)
    if kind in _READERS:
        return _READERS[kind]
    if kind is Event:
        return _event_reader()
    if origin in (Union, UnionType):
        return _union_reader(parts)
    if origin is Literal:
        return partial(_read_choice, parts)
    if origin in (dict, Mapping):
        return _mapping_reader(dict if origin is dict else FrozenDict, *parts)
    if origin is tuple and ... not in parts:
        return partial(_read_tuple, [*map(_reader, parts)])
    if origin in _CONTAINERS:
        return partial(_read_items, _CONTAINERS[origin], _reader(parts[0]))
    if isinstance(record := origin or kind, type) and issubclass(record, Enum):
        return partial(scalars.text, kind=kind)
    if isinstance(record, type) and _fields(record) is not None:
        return _record_reader(record, _field_types(record, parts))
    raise TypeError(f"expected a type such as Job or list[Allocation], got {brief(repr(kind))}")


def _field_types(record: Any, arguments: Sequence[Any]) -> dict[str, Any]:
    """Give the types of a record's fields, with these arguments for a generic one."""
    variables = getattr(record, "__parameters__", ())
    if len(arguments) != len(variables):
        raise TypeError(f"say what the {record.__name__} holds, as in {record.__name__}[Job]")
    given = dict(zip(variables, arguments, strict=True))
    return {
        name: kind[tuple(given[each] for each in own)]
        if given and (own := getattr(kind, "__parameters__", ()))
        else kind
        for name, kind in get_type_hints(record).items()
    }


def _read_choice(choices: Sequence[str], plain: Any) -> str:
    if plain not in choices:
        raise ValueError(f"must be one of {', '.join(choices)}, got {describe(plain)}")
    return plain


def _read_items(make: _Convert, read: _Convert, plain: Any) -> Any:
    items = enumerate(expect(plain, (list, tuple), "a list"))
    return make(_read_all(((number, read, each) for number, each in items), "[{}]"))


def _read_tuple(readers: Sequence[_Convert], plain: Any) -> tuple[Any, ...]:
    if len(expect(plain, (list, tuple), "a list")) != len(readers):
        raise ValueError(f"must have {len(readers)} items, got {len(plain)}")
    return tuple(_read_all(zip(range(len(plain)), readers, plain, strict=True), "[{}]"))


def _mapping_reader(make: _Convert, key_type: Any, value_type: Any) -> _Convert:
    read_key, read = _reader(key_type), _reader(value_type)
    is_text = get_origin(key_type) is not tuple and key_type is not int
    from_text = str if is_text else _parsed("a key in JSON", str, json.loads)

    def read_entry(entry: tuple[Any, Any]) -> tuple[Any, Any]:
        return read_key(from_text(scalars.text(entry[0]))), read(entry[1])

    def read_mapping(plain: Any) -> Any:
        entries = expect(plain, OBJECT, "an object").items()
        return make(_read_all(((each[0], read_entry, each) for each in entries), '["{}"]'))

    return read_mapping


def _union_reader(kinds: Sequence[Any]) -> _Convert:
    """Take the first type that fits. If none does, report the faults of the closest."""
    readers, optional = [_reader(each) for each in kinds if each is not NoneType], NoneType in kinds

    def read_union(plain: Any) -> Any:
        if plain is None and optional:
            return None
        failures = []
        for read in readers:
            try:
                return read(plain)
            except ValueError as error:
                failures.append(_faults(error, ""))
        raise Unreadable(min(failures, key=len))

    return read_union


def _refuse(message: str, _: object) -> None:
    raise ValueError(message)


def _record_reader(record: Any, types: Mapping[str, Any]) -> _Convert:
    fields = _fields(record) or {}
    # Only when they are wanted, as a class may hold others of its kind.
    readers = cache(lambda: {name: _reader(types[name]) for name in fields})
    required = [name for name, is_required in fields.items() if is_required]
    missing = partial(_refuse, "is required")

    def unknown(key: object) -> _Convert:
        return partial(_refuse, f"unknown field{suggest(str(key), fields)}")

    def read_record(plain: Any) -> Any:
        given = dict(expect(plain, OBJECT, "an object"))
        given |= (lacking := {name: None for name in required if name not in given})
        parts = (
            (key, missing if key in lacking else readers().get(key) or unknown(key), each)
            for key, each in given.items()
        )
        return record(**dict(zip(given, _read_all(parts), strict=True)))

    return read_record


def _event_reader() -> _Convert:
    types = get_type_hints(Event)
    of_no_kind = _record_reader(Event, types)
    by_kind = {name: _record_reader(Event, types | {"value": own}) for name, own in KINDS.items()}

    def read_event(plain: Any) -> Any:
        kind: Any = str(expect(plain, OBJECT, "an object").get("kind"))
        return by_kind.get(kind, of_no_kind)(plain)

    return read_event
