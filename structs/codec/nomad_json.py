"""Writing values as Nomad's JSON, by their fields' declarations, and finding things in it."""

from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from enum import Enum
from functools import cache
from operator import attrgetter
from types import NoneType
from typing import Any

import attrs

from ..blocks.job import own_fields
from ..fields import DeclaredField, declared, form_of
from ..fields.scalars import OBJECT
from ..frozen import thaw
from ..job import Job
from ..syntax.duration import ENDLESS, NEVER, to_nanoseconds
from .reader import fields_of

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FREE_FORM = Mapping[str, Any]
_AS_IS = frozenset({NoneType, str, int, bool, float})
_Writer = Callable[[Any], Any]
OPTIONAL_IN_JOB = tuple(each.json for each in own_fields(Job))
"""Nomad has none of these keys, so a job that does not set one is written without it."""


def lookup(plain: Any, *path: str) -> Any:
    """Follow keys, in any letter case, through free-form JSON. None if there is no such path."""
    for key in path:
        if not (plain and isinstance(plain, OBJECT)):
            return None
        plain = fields_of(plain).get(key.lower())
    return plain


def objects(plain: Any, *path: str) -> list[Mapping[str, Any]]:
    """List the objects in the list at such a path."""
    found = lookup(plain, *path) if plain else None
    return [each for each in found if isinstance(each, Mapping)] if isinstance(found, list) else []


def without_unset(plain: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    """Leave out those of these keys that hold null."""
    kept = plain.copy()
    for key in keys:
        if kept.get(key) is None:
            kept.pop(key, None)
    return kept


def unix_nanoseconds(moment: datetime | None) -> int:
    """Write a time as Nomad's integer, which is 0 for none."""
    return to_nanoseconds(moment - _EPOCH) if moment else 0


def rfc3339(moment: datetime | None) -> str | None:
    """Write a time in UTC, as RFC 3339 does."""
    return moment and moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def write(value: Any) -> Any:
    """Write a value as JSON, field by field. As in Nomad, an empty list or map is null."""
    return value if (kind := type(value)) in _AS_IS else _writer(kind)(value)


_WRITERS: dict[Any, _Writer] = {
    Enum: attrgetter("value"),
    timedelta: to_nanoseconds,
    datetime: rfc3339,
    bytes: lambda data: b64encode(data).decode() or None,
    str: str,
    Mapping: lambda held: {key: write(each) for key, each in held.items()} if held else None,
    Sequence: lambda held: [*map(write, held)] if held else None,
    object: lambda value: value,
}


@cache
def _writer(kind: type) -> _Writer:
    if attrs.has(kind):
        return _object_writer(kind)
    return next(writer for base, writer in _WRITERS.items() if issubclass(kind, base))


def _field_writer(field: DeclaredField) -> _Writer | None:
    if field.type == _FREE_FORM:
        return lambda held: thaw(held) if held else None
    if field.unix:
        return unix_nanoseconds
    if field.endless and field.shown:
        return lambda held: ENDLESS if held == NEVER else write(held)
    return write if field.shown else None


def _object_writer(kind: type) -> _Writer:
    fields = [(f.json, f.name, writer) for f in declared(kind) if (writer := _field_writer(f))]
    own = [(each.json, each.name, each.default) for each in own_fields(kind)]

    def write_object(value: Any) -> dict[str, Any]:
        plain = {key: writer(getattr(value, name)) for key, name, writer in fields}
        plain |= plain.pop("Extra", None) or {}
        for key, name, default in own:
            if getattr(value, name) == default:
                plain[key] = None
        return reshape(plain) if (reshape := form_of(kind).write) else plain

    return write_object
