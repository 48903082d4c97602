"""The msgpack form of values, as the store keeps them.

Keys are field names, and a field at its default is left out. So renaming a field or changing a
default needs a migration, while adding a field with a default does not. An earlier Steppe refuses
a value that has the new field, since it would ignore that field and then drop it.
"""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cache
from typing import Any, TypeVar

import attrs
import cattrs
import msgpack
from cattrs.gen import make_dict_unstructure_fn, override

from ..alloc import TaskState
from ..caches import cached
from ..errors import Damaged, StoreError, printable
from ..frozen import FrozenDict, amended, freeze
from ..job import Job
from ..node import Driver, Node

T = TypeVar("T")
_MICROSECOND = timedelta(microseconds=1)
_DAMAGED = "a row of the store is damaged; restore the file from a backup"
_BLANK_JOB = Job(node_pool="default")
"""A stored job has had its namespace's default pool, and so its pool counts as named."""

converter = cattrs.Converter(
    omit_if_default=True,
    forbid_extra_keys=True,
    detailed_validation=False,
    unstruct_collection_overrides={Sequence: list, tuple: list, Mapping: dict},
)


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
    return converter.get_structure_hook(field.type), field.type, field.converter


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
    return FrozenDict({name: converter.structure(each, kind) for name, each in items})


def _own_class(kind: type) -> type:
    """Return the class of Steppe's that a value is stored as, without a subclass's own fields."""
    package = __name__.partition(".")[0]
    return next((c for c in kind.__mro__ if c.__module__.partition(".")[0] == package), kind)


converter.register_unstructure_hook(timedelta, lambda span: span // _MICROSECOND)
converter.register_structure_hook(timedelta, lambda count, _: count * _MICROSECOND)
converter.register_structure_hook(datetime, lambda moment, _: moment)
converter.register_structure_hook(StrEnum, _read_member)
converter.register_structure_hook_func(
    lambda kind: kind in (Mapping[str, str], Mapping[str, int], Mapping[str, float]),
    lambda plain, _: FrozenDict(plain),
)
converter.register_structure_hook_func(
    lambda kind: kind == Mapping[str, Any], lambda plain, _: freeze(plain)
)
converter.register_structure_hook(Job, _read_job)
# Most nodes have the same drivers, and allocations that start together the same states.
converter.register_structure_hook_func(
    lambda kind: kind in (Mapping[str, Driver], Mapping[str, TaskState]),
    lambda plain, kind: _shared_map(pack_plain(plain), kind.__args__[1]),
)
converter.register_unstructure_hook_factory(
    lambda kind: isinstance(kind, type) and _own_class(kind) is not kind and attrs.has(kind),
    lambda kind: converter.get_unstructure_hook(_own_class(kind)),
)
# An ID is always kept, even one that follows from the name: deriving it again is slow.
converter.register_unstructure_hook_factory(
    lambda kind: kind is Node,
    lambda kind: make_dict_unstructure_fn(
        kind, converter, _cattrs_omit_if_default=True, id=override(omit_if_default=False)
    ),
)


class _PerThread(threading.local):
    """A packer for each thread, as making one takes longer than packing most values."""

    def __init__(self) -> None:
        self.pack = msgpack.Packer(datetime=True).pack


_PACKER = _PerThread()


def pack_plain(plain: Any) -> bytes:
    """Encode lists, dicts, numbers, text and times."""
    return _PACKER.pack(plain)


def unpack_plain(data: bytes, *, lists: bool = True) -> Any:
    """Decode to lists (or else tuples), dicts, numbers, text and times."""
    try:
        return msgpack.unpackb(data, timestamp=3, use_list=lists)
    except ValueError as error:
        raise Damaged(_DAMAGED) from error


def pack(value: Any) -> bytes:
    """Encode one of Steppe's values."""
    return pack_plain(converter.unstructure(value))


def pack_fields(value: Any, names: Iterable[str]) -> bytes:
    """Encode some of a value's fields, even at their defaults."""
    kind = _own_class(type(value))
    plain = {n: converter.unstructure(getattr(value, n), _field(kind, n)[1]) for n in names}
    return pack_plain(plain)


def unpack(data: bytes, kind: type[T]) -> T:
    """Decode a value. One with an unknown field raises StoreError, and a broken one Damaged."""
    return _checked(converter.structure, unpack_plain(data), kind)


def from_plain(plain: Any, kind: type[T]) -> T:
    """Finish decoding a part of what `unpack_plain` gave."""
    return _checked(converter.structure, plain, kind)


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
