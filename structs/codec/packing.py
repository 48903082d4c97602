"""The msgpack form of values, as the store keeps them.

Keys are field names, and a field at its default is left out. So renaming a field or changing a
default changes the store's format, while adding a field with a default does not.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import Any, TypeVar, cast

import attrs
import cattrs
import msgpack
from cattrs.gen import make_dict_unstructure_fn, override

from ..caches import cached
from ..errors import Damaged
from ..frozen import FrozenDict, amended, by_identity, freeze
from ..job import Job, TaskGroup
from ..node import Driver, Node

T = TypeVar("T")
_MICROSECOND = timedelta(microseconds=1)

converter = cattrs.Converter(
    omit_if_default=True,
    detailed_validation=False,
    unstruct_collection_overrides={Sequence: list, tuple: list, Mapping: dict},
)
converter.register_unstructure_hook(timedelta, lambda span: span // _MICROSECOND)
converter.register_structure_hook(timedelta, lambda count, _: count * _MICROSECOND)
converter.register_structure_hook(datetime, lambda moment, _: moment)
converter.register_structure_hook_func(
    lambda kind: kind in (Mapping[str, str], Mapping[str, int], Mapping[str, float]),
    lambda plain, _: FrozenDict(plain),
)
converter.register_structure_hook_func(
    lambda kind: kind == Mapping[str, Any], lambda plain, _: freeze(plain)
)


# Every node has a few drivers, and nearly all of them are alike.
_driver = cached(256)(Driver)
converter.register_structure_hook_func(
    lambda kind: kind == Mapping[str, Driver],
    lambda plain, _: FrozenDict({name: _driver(**each) for name, each in plain.items()}),
)


# An ID is always kept, even one that follows from the name: deriving it again is slow.
converter.register_unstructure_hook_factory(
    lambda kind: kind is Node,
    lambda kind: make_dict_unstructure_fn(
        kind, converter, _cattrs_omit_if_default=True, id=override(omit_if_default=False)
    ),
)


_plain_group = converter.get_unstructure_hook(TaskGroup)
# Jobs that are alike share their groups, once they are prepared.
converter.register_unstructure_hook(TaskGroup, by_identity(_plain_group))
_group_from = converter.get_structure_hook(TaskGroup)
_LARGEST_SHARED = 16_384


@cached(1024)
def _shared_group(packed: bytes) -> TaskGroup:
    return _group_from(unpack_plain(packed), TaskGroup)


def _read_group(plain: Any, _: object) -> TaskGroup:
    packed = pack_plain(plain)
    return _shared_group(packed) if len(packed) <= _LARGEST_SHARED else _group_from(plain, _)


# They share them again when they are read back.
converter.register_structure_hook(TaskGroup, _read_group)


_BLANK_JOB = Job(node_pool="default")
"""A stored job has had its namespace's default pool, and so its pool counts as named."""


@cache
def _job_field(name: str) -> Callable[[Any], Any]:
    field = attrs.fields_dict(Job)[name]
    hook, kind = converter.get_structure_hook(field.type), field.type
    if convert := cast("Callable[[Any], Any] | None", field.converter):
        return lambda plain: convert(hook(plain, kind))
    return lambda plain: hook(plain, kind)


def _read_job(plain: Any, _: object) -> Job:
    """Few of its fields are stored, and its constructor would convert all the others too."""
    fields = {name: _job_field(name)(plain[name]) for name in plain}
    return amended(_BLANK_JOB, **{"name": fields.get("id", ""), **fields})


converter.register_structure_hook(Job, _read_job)


class _PerThread(threading.local):
    """Making a packer takes longer than packing most values."""

    def __init__(self) -> None:
        self.pack = msgpack.Packer(datetime=True).pack


_PACKER = _PerThread()


def pack_plain(plain: Any) -> bytes:
    return _PACKER.pack(plain)


def unpack_plain(data: bytes) -> Any:
    try:
        return msgpack.unpackb(data, timestamp=3)
    except ValueError as error:
        raise _damaged() from error


def _damaged() -> Damaged:
    return Damaged("a row of the store is damaged; restore the file from a backup")


def pack(value: Any) -> bytes:
    return pack_plain(converter.unstructure(value))


def pack_groups(groups: Sequence[TaskGroup]) -> bytes:
    """For groups that are seen only once."""
    return pack_plain([*map(_plain_group, groups)])


def unpack(data: bytes, kind: type[T]) -> T:
    try:
        return converter.structure(unpack_plain(data), kind)
    except (KeyError, TypeError, ValueError) as error:
        raise _damaged() from error
