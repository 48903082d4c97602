"""Writing values as Nomad's JSON, by their fields' declarations, and finding things in it."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from enum import Enum
from typing import Any

import attrs

from ..blocks.job import own_fields
from ..fields import declared, form_of
from ..frozen import thaw
from ..job import Job
from ..syntax.duration import ENDLESS, NEVER, to_nanoseconds
from .reader import fields_of

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FREE_FORM = Mapping[str, Any]
OPTIONAL_IN_JOB = tuple(each.json for each in own_fields(Job))
"""Nomad has none of these keys, so a job that does not set one is written without it."""


def lookup(plain: Any, *path: str) -> Any:
    """Follow keys, in any letter case, through free-form JSON. None if there is no such path."""
    for key in path:
        plain = fields_of(plain).get(key.lower()) if isinstance(plain, Mapping) else None
    return plain


def objects(plain: Any, *path: str) -> list[Mapping[str, Any]]:
    """List the objects in the list at such a path."""
    found = lookup(plain, *path) if plain else None
    return [each for each in found if isinstance(each, Mapping)] if isinstance(found, list) else []


def without_unset(plain: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    """Leave out those of these keys that hold null."""
    return {key: value for key, value in plain.items() if value is not None or key not in keys}


def unix_nanoseconds(moment: datetime | None) -> int:
    """Write a time as Nomad's integer, which is 0 for none."""
    return to_nanoseconds(moment - _EPOCH) if moment else 0


def rfc3339(moment: datetime | None) -> str | None:
    """Write a time in UTC, as RFC 3339 does."""
    return moment and moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def write(value: Any) -> Any:
    """Write a value as JSON, field by field. As in Nomad, an empty list or map is null."""
    if value is None or type(value) in (str, int, bool):
        return value
    if attrs.has(type(value)):
        return _write_object(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, timedelta):
        return to_nanoseconds(value)
    if isinstance(value, datetime):
        return rfc3339(value)
    if isinstance(value, bytes):
        return b64encode(value).decode() or None
    if isinstance(value, Mapping):
        return {key: write(each) for key, each in value.items()} or None
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [write(each) for each in value] or None
    return value


def _write_object(value: Any) -> dict[str, Any]:
    kind, plain = type(value), {}
    for field in declared(kind):
        held = getattr(value, field.name)
        if field.type == _FREE_FORM:
            plain[field.json] = thaw(held) or None
        elif field.unix:
            plain[field.json] = unix_nanoseconds(held)
        elif field.shown:
            plain[field.json] = ENDLESS if field.endless and held == NEVER else write(held)
    plain |= plain.pop("Extra", None) or {}
    for field in own_fields(kind):
        if getattr(value, field.name) == field.default:
            plain[field.json] = None
    return reshape(plain) if (reshape := form_of(kind).write) else plain
