"""Queues and topologies from API JSON.

A faulty field is noted and left out, so that the rest can still be checked in the same go. Unknown
keys are faults here: a misspelt limit that was ignored would be no limit.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from difflib import get_close_matches
from typing import Any

import attrs

from .duration import NEVER
from .faults import Faults, brief
from .nomad_json import api_name, converter, lookup, read_never
from .queue_validation import check_queue, check_topology
from .queues import RESOURCES, UNLIMITED, Allotment, Queue
from .reading import describe, read
from .topology import Level, Topology

Entry = Queue | Topology
LISTS: dict[str, type[Entry]] = {"Queues": Queue, "Topologies": Topology}
"""The keys of an object that holds several."""

_SET_BY_STORE = ("CreateIndex", "ModifyIndex", "Status")
_MOST_HINTS = 100


def label(kind: type[Entry], name: str) -> str:
    """How the path of a fault begins, here and in `Cluster.apply_queues`."""
    return f'{kind.__name__.lower()} "{brief(name)}"'


def entries(plain: Any, faults: Faults) -> Iterator[tuple[type[Entry], str, Any]]:
    """What is in `{"Queues": [...], "Topologies": [...]}`: each kind, path and JSON."""
    for key, listed in _known(plain, list(LISTS), faults):
        for at, each in faults.each(key, _list(listed, faults.at(key))):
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


def _known(plain: Any, keys: Sequence[str], at: Faults) -> Iterator[tuple[str, Any]]:
    """Keys match in any case, and null is as if absent."""
    if not isinstance(plain, Mapping):
        at.add("", f"must be an object, got {describe(plain)}")
        return
    spelt, seen = {key.lower(): key for key in keys}, set()
    for given, value in plain.items():
        if (key := spelt.get(given.lower())) is None:
            at.add(brief(given), "unknown field" + _hint(given, spelt, at))
        elif key in seen:
            at.add(given, "is given twice")
        elif value is not None:
            seen.add(key)
            yield key, value


def _hint(given: str, spelt: Mapping[str, str], at: Faults) -> str:
    # Finding a close name is slow, and a request may hold a million keys.
    close = len(at.found) < _MOST_HINTS and get_close_matches(given[:60].lower(), spelt, n=1)
    return f'; did you mean "{spelt[close[0]]}"?' if close else ""


def _list(plain: Any, at: Faults) -> list[Any]:
    if isinstance(plain, list):
        return plain
    at.add("", f"must be a list, got {describe(plain)}")
    return []


def _fields(plain: Any, kind: type, at: Faults, ignored: Sequence[str] = ()) -> dict[str, Any]:
    known = {api_name(kind, each.name): each for each in attrs.fields(kind)}
    values = {
        known[key].name: _value(value, known[key], at.at(known[key].name))
        for key, value in _known(plain, [*known, *ignored], at)
        if key not in ignored
    }
    return {name: value for name, value in values.items() if value is not None}


def _value(plain: Any, field: attrs.Attribute, at: Faults) -> Any:
    if field.name in RESOURCES:
        return Allotment(**_fields(plain, Allotment, at))
    if field.name == "levels":
        levels = (_fields(each, Level, here) for here, each in at.each("", _list(plain, at)))
        return [Level(each.get("name", ""), each.get("meta", "")) for each in levels]
    if field.name in ("quota", "limit") and plain == "unlimited":
        return UNLIMITED
    plain = read_never(plain) if field.name == "reserve_after" else plain
    value = read(converter, plain, field.type or Any, at)
    if isinstance(value, timedelta) and abs(value) > NEVER:
        return at.add("", f"must be at most {NEVER.days:,} days")
    return value
