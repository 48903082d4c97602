"""The msgpack form of values, as the store keeps them.

Keys are field names, and a field at its default is left out. So renaming a field or changing a
default needs a migration, while adding a field with a default does not. An earlier Steppe refuses
a value that has the new field, since it would ignore that field and then drop it.
"""

import threading
from collections.abc import Callable, Collection, Mapping
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cache
from typing import Any, TypeVar

import attrs
import cattrs
import msgpack
from cattrs.fns import identity
from cattrs.gen import make_dict_unstructure_fn, override

from ..alloc import TaskState
from ..caches import cached
from ..errors import Damaged, StoreError, printable
from ..frozen import FrozenDict, amended, freeze
from ..job import Job
from ..node import Driver, Node

T = TypeVar("T")
_MICROSECOND = timedelta(microseconds=1)
_PACKAGE = __name__.partition(".")[0]
_DAMAGED = "a row of the store is damaged; restore the file from a backup"
_BLANK_JOB = Job(node_pool="default")
"""A stored job has had its namespace's default pool, and so its pool counts as named."""

_converter = cattrs.Converter(forbid_extra_keys=True, detailed_validation=False)


def _unknown(what: str, kind: type, name: object) -> StoreError:
    cause = f'a stored {kind.__name__} has the {what} "{printable(str(name))}"'
    return StoreError(f"{cause}, which a later Steppe must have written; upgrade Steppe")


def _read_member(value: Any, kind: type[StrEnum]) -> StrEnum:
    try:
        return kind(value)
    except ValueError:
        raise _unknown("value", kind, value) from None


@cache
def _field(kind: type, name: str) -> tuple[Callable[[Any, Any], Any], Any, Any]:
    if (field := attrs.fields_dict(kind).get(name)) is None:
        raise _unknown("field", kind, name)
    return _converter.get_structure_hook(field.type), field.type, field.converter


def _read_fields(plain: Any, kind: type) -> dict[str, Any]:
    for name, each in plain.items():
        read, own_type, convert = _field(kind, name)
        plain[name] = convert(read(each, own_type)) if convert else read(each, own_type)
    return plain


def _read_job(plain: Any, _: object) -> Job:
    """Decode only the fields that are stored. The constructor would convert all the others too."""
    fields = _read_fields(plain, Job)
    return amended(_BLANK_JOB, **{"name": fields.get("id", ""), **fields})


@cached(256)
def _shared_map(packed: bytes, kind: type) -> Mapping[str, Any]:
    items = unpack_plain(packed).items()
    return FrozenDict({name: _converter.structure(each, kind) for name, each in items})


_converter.register_structure_hook(timedelta, lambda count, _: count * _MICROSECOND)
_converter.register_structure_hook(datetime, lambda moment, _: moment)
_converter.register_structure_hook(StrEnum, _read_member)
_converter.register_structure_hook_func(
    lambda kind: kind in (Mapping[str, str], Mapping[str, int], Mapping[str, float]),
    lambda plain, _: FrozenDict(plain),
)
_converter.register_structure_hook_func(
    lambda kind: kind == Mapping[str, Any], lambda plain, _: freeze(plain)
)
_converter.register_structure_hook(Job, _read_job)
# Most nodes have the same drivers, and allocations that start together the same states.
_converter.register_structure_hook_func(
    lambda kind: kind in (Mapping[str, Driver], Mapping[str, TaskState]),
    lambda plain, kind: _shared_map(pack_plain(plain), kind.__args__[1]),
)


def fields_of(kind: type[T], *, without: Collection[str] = ()) -> Callable[[T], dict[str, Any]]:
    """Make a function that gives a value's fields by name, but for those at their defaults."""
    overrides: dict[str, Any] = {
        name: override(
            omit=name in without,
            unstruct_hook=identity,
            # A node's ID is kept even if it follows from its name: deriving it again is slow.
            omit_if_default=(kind, name) != (Node, "id"),
        )
        for name in attrs.fields_dict(kind)  # pyright: ignore[reportArgumentType]
    }
    return make_dict_unstructure_fn(kind, _converter, **overrides)


@cache
def _simplifier(kind: type) -> Callable[[Any], Any]:
    """Return the function that takes a value one level down, to what msgpack can go on with."""
    if attrs.has(kind):
        # A subclass is stored as the class of Steppe's that it extends, without its own fields.
        own = (each for each in kind.__mro__ if each.__module__.partition(".")[0] == _PACKAGE)
        return fields_of(next(own, kind))
    if issubclass(kind, timedelta):
        return lambda span: span // _MICROSECOND
    if issubclass(kind, Mapping):
        return dict
    return list if issubclass(kind, Collection) else identity


class _PerThread(threading.local):
    """A packer for each thread, as making one takes longer than packing most values.

    It walks a value itself, in C, and calls back only for each part of a class that it lacks.
    """

    def __init__(self) -> None:
        packer = msgpack.Packer(default=lambda part: _simplifier(type(part))(part), datetime=True)
        self.pack = packer.pack


_PACKER = _PerThread()


def pack(value: Any) -> bytes:
    """Encode any of Steppe's values, or lists and dicts of those."""
    return _PACKER.pack(value)


def pack_plain(plain: Any) -> bytes:
    """Encode what `unpack_plain` gives back as it was."""
    return _PACKER.pack(plain)


def unpack_plain(data: bytes, *, lists: bool = True) -> Any:
    """Decode to lists (or else tuples), dicts, numbers, text and times."""
    try:
        return msgpack.unpackb(data, timestamp=3, use_list=lists)
    except ValueError as error:
        raise Damaged(_DAMAGED) from error


def unpack(data: bytes, kind: type[T]) -> T:
    """Decode a value. One with an unknown field raises StoreError, and a broken one Damaged."""
    return _checked(_converter.structure, unpack_plain(data), kind)


def from_plain(plain: Any, kind: type[T]) -> T:
    """Finish decoding a part of what `unpack_plain` gave."""
    return _checked(_converter.structure, plain, kind)


def unpack_fields(data: bytes, kind: type) -> dict[str, Any]:
    """Decode some fields of a class, by name."""
    return _checked(_read_fields, unpack_plain(data), kind)


def _checked(read: Callable[[Any, Any], T], plain: Any, kind: type) -> T:
    try:
        return read(plain, kind)
    except cattrs.ForbiddenExtraKeysError as error:
        raise _unknown("field", error.cl, min(map(str, error.extra_fields))) from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise Damaged(_DAMAGED) from error
