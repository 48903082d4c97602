"""The msgpack form of values, as the store keeps them.

Keys are field names, and a field at its default is left out. So renaming a field or changing a
default changes the store's format, while adding a field with a default does not.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import Any, TypeVar

import cattrs
import msgpack

from .frozen import FrozenDict, freeze
from .node import Driver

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
_driver = cache(Driver)
converter.register_structure_hook_func(
    lambda kind: kind == Mapping[str, Driver],
    lambda plain, _: FrozenDict({name: _driver(**each) for name, each in plain.items()}),
)


def pack_plain(plain: Any) -> bytes:
    return msgpack.packb(plain, datetime=True)  # pyright: ignore[reportReturnType]


def unpack_plain(data: bytes) -> Any:
    return msgpack.unpackb(data, timestamp=3)


def pack(value: Any) -> bytes:
    return pack_plain(converter.unstructure(value))


def unpack(data: bytes, kind: type[T]) -> T:
    return converter.structure(unpack_plain(data), kind)
