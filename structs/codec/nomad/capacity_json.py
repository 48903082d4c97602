"""Node arrays and their limits from API JSON.

A faulty field is noted and left out, so that the rest can still be checked in the same go.
"""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, TypeVar

import attrs

from ... import limits
from ...capacity import CapacityConfig, ClusterLimit, Family, NodeArray, Region, Shape
from ...syntax.duration import from_nanoseconds, parse_duration
from ...validation.capacity import check_capacity
from ...validation.faults import Faults, brief
from ..known_keys import as_list, known_items
from ..node_file import ENTRY_FIELDS
from ..reading import describe, read, whole_number
from .nomad_json import api_name, converter, lookup

T = TypeVar("T")

LISTS: dict[str, type] = {
    "arrays": NodeArray,
    "shapes": Shape,
    "regions": Region,
    "families": Family,
}
_STAND_INS = {"cores": 1} | dict.fromkeys(("cpu", "memory", "disk"), limits.AMOUNT)
"""For the required fields that could not be read. They bring no further fault."""
_MILLISECOND = 10**6
_MOST_FAULTS = 1000
"""A request may hold millions, and other writes wait while it is read."""


def read_capacity(plain: Any, faults: Faults) -> CapacityConfig:
    """Adds the faults of its types and of its values. It is of no use if there are any."""
    config = _object(plain, CapacityConfig, faults)
    if len(faults.found) >= _MOST_FAULTS:
        faults.add("", "the rest was not read, as there are so many problems")
        return config
    if not faults.found and config == CapacityConfig():
        faults.add("", "there is no array, region or cluster in it")
    unread = {each.path for each in faults.found if each.path}
    check_capacity(checked := Faults(), config)
    for fault in checked.found:
        if unread.isdisjoint([fault.path, fault.path.rpartition(".")[0]]):
            faults.found.append(fault)
    return config


def _object(plain: Any, kind: type[T], at: Faults) -> T:
    fields = {api_name(kind, each.name): each for each in attrs.fields(kind)}
    # What a GET gave can be sent back.
    ignored = ["Status"] if kind is CapacityConfig else []
    own = _without_node_fields(plain, fields, at) if "Node" in fields else plain
    values = {
        fields[key].name: _value(value, fields[key], at.at(fields[key].name))
        for key, value in known_items(own, [*fields, *ignored], at)
        if key not in ignored
    }
    for key, field in fields.items():
        if field.default is attrs.NOTHING and values.get(field.name) is None:
            is_absent = isinstance(plain, Mapping) and lookup(plain, key) is None
            at.refuse(is_absent, field.name, "is required")
            values[field.name] = _STAND_INS.get(field.name, f"unnamed-{len(at.found)}")
    return kind(**{name: value for name, value in values.items() if value is not None})


def _objects(listed: list[Any], kind: type[T], at: Faults) -> list[T]:
    if len(listed) > limits.BUCKETS:
        at.add("", f"must be at most {limits.BUCKETS:,}, got {len(listed):,}")
        return []
    items = at.each("", listed)
    return [_object(each, kind, here) for here, each in items if len(at.found) < _MOST_FAULTS]


def _without_node_fields(plain: Any, own: Mapping[str, Any], at: Faults) -> Any:
    """HCL has them beside the other fields, so that is where people will put them."""
    if not isinstance(plain, Mapping):
        return plain
    strays = set(ENTRY_FIELDS) - {"id", "count", *_STAND_INS, *map(str.lower, own)}
    for key in (key for key in plain if key.lower() in strays):
        at.add(key, 'is a field of a node file; put it inside "Node"')
    return {key: value for key, value in plain.items() if key.lower() not in strays}


def _value(plain: Any, field: attrs.Attribute, at: Faults) -> Any:
    if kind := LISTS.get(field.name):
        return _objects(as_list(plain, at), kind, at)
    if field.name == "cluster":
        return _object(plain, ClusterLimit, at)
    try:
        if field.type is timedelta:
            return _duration(plain)
        if field.name == "price":
            return _price(plain)
    except ValueError as error:
        return at.add("", str(error))
    return read(converter, plain, field.type or Any, at)


def _duration(plain: Any) -> timedelta:
    if isinstance(plain, str):
        return parse_duration(brief(plain))
    if 0 < (count := whole_number(plain)) < _MILLISECOND:
        raise ValueError(
            f'is {count} nanoseconds, which is too short; for seconds write "{count}s"'
        )
    return from_nanoseconds(count)


def _price(plain: Any) -> float:
    if isinstance(plain, bool) or not isinstance(plain, int | float):
        raise ValueError(f"must be a number, got {describe(plain)}")
    return plain if isinstance(plain, float) else float(whole_number(plain))
