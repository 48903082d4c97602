"""Queues and topologies from API JSON.

A faulty field is noted and left out, so that the rest can still be checked in the same go. Unknown
keys are faults here: a misspelt limit that was ignored would be no limit.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

import attrs

from ...queues import RESOURCES, UNLIMITED, Allotment, Queue
from ...syntax.duration import NEVER
from ...topology import Level, Topology
from ...validation.faults import Faults, brief
from ...validation.queues import check_queue, check_topology
from ..known_keys import as_list, known_items
from ..reading import read
from .nomad_json import api_name, converter, lookup, read_never

Entry = Queue | Topology
LISTS: dict[str, type[Entry]] = {"Queues": Queue, "Topologies": Topology}
"""The keys of an object that holds several."""

_SET_BY_STORE = ("CreateIndex", "ModifyIndex", "Status")


def label(kind: type[Entry], name: str) -> str:
    """How the path of a fault begins, here and in `Cluster.apply_queues`."""
    return f'{kind.__name__.lower()} "{brief(name)}"'


def entries(plain: Any, faults: Faults) -> Iterator[tuple[type[Entry], str, Any]]:
    """What is in `{"Queues": [...], "Topologies": [...]}`: each kind, path and JSON."""
    for key, listed in known_items(plain, list(LISTS), faults):
        for at, each in faults.each(key, as_list(listed, faults.at(key))):
            yield LISTS[key], at.path, each


def read_entry(plain: Any, kind: type[Entry], faults: Faults, path: str = "") -> Entry | None:
    """Adds the faults of its types and of its values. One with no name is known by its `path`."""
    name = lookup(plain, "Name")
    named = isinstance(name, str) and bool(name)
    at = faults.at(label(kind, name) if named else path)
    fields = _fields(plain, kind, at, _SET_BY_STORE)
    if "name" not in fields or not named:
        at.refuse(isinstance(plain, Mapping) and name in (None, ""), "name", "is required")
        return None
    if isinstance(entry := kind(**fields), Queue):
        check_queue(at, entry)
    else:
        check_topology(at, entry)
    return entry


def _fields(plain: Any, kind: type, at: Faults, ignored: Sequence[str] = ()) -> dict[str, Any]:
    known = {api_name(kind, each.name): each for each in attrs.fields(kind)}
    values = {
        known[key].name: _value(value, known[key], at.at(known[key].name))
        for key, value in known_items(plain, [*known, *ignored], at)
        if key not in ignored
    }
    return {name: value for name, value in values.items() if value is not None}


def _value(plain: Any, field: attrs.Attribute, at: Faults) -> Any:
    if field.name in RESOURCES:
        return Allotment(**_fields(plain, Allotment, at))
    if field.name == "levels":
        levels = (_fields(each, Level, here) for here, each in at.each("", as_list(plain, at)))
        return [Level(each.get("name", ""), each.get("meta", "")) for each in levels]
    if field.name in ("quota", "limit") and plain == "unlimited":
        return UNLIMITED
    plain = read_never(plain) if field.name == "reserve_after" else plain
    value = read(converter, plain, field.type or Any, at)
    if isinstance(value, timedelta) and abs(value) > NEVER:
        return at.add("", f"must be at most {NEVER.days:,} days")
    return value
