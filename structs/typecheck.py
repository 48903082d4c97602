"""Checking a value that a caller built against its annotations, before anything is stored.

A field of the wrong type would be written, and then fail every later read of it.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import attrs

from .errors import InvalidInput
from .faults import Faults, brief
from .reading import free_form

_LONGEST = timedelta(days=100_000)
_SCALARS: dict[Any, tuple[str, Callable[[Any], bool]]] = {
    bool: ("True or False", lambda value: isinstance(value, bool)),
    int: ("a whole number", lambda value: type(value) is int and abs(value) < 2**63),
    float: ("a number", lambda value: type(value) in (int, float)),
    str: (
        "a string",
        lambda value: isinstance(value, str) and (value.isascii() or _encodes(value)),
    ),
    bytes: ("bytes", lambda value: isinstance(value, bytes)),
    timedelta: (
        f"a timedelta of at most {_LONGEST.days:,} days",
        lambda v: isinstance(v, timedelta) and abs(v) <= _LONGEST,
    ),
    datetime: ("a datetime with a zone", lambda v: isinstance(v, datetime) and bool(v.tzinfo)),
}


def require_type(
    value: Any, kind: Any, subject: str, error: type[InvalidInput] = InvalidInput
) -> None:
    """Raise an error that lists every field of the wrong type, however deep."""
    faults = Faults()
    _Walk(faults).check(value, kind, "")
    faults.raise_any(subject, error)


def _encodes(text: str) -> bool:
    return text.encode(errors="ignore").decode() == text


@cache
def _fields(kind: type) -> list[tuple[str, Any, Any]]:
    return [(each.name, each.type, each.default) for each in attrs.fields(kind)]


class _Walk:
    def __init__(self, faults: Faults) -> None:
        self._faults = faults
        self._seen: set[tuple[int, int]] = set()

    def _wrong(self, path: str, wanted: str, value: Any) -> None:
        plain = isinstance(value, str | float | None) or (
            isinstance(value, int) and abs(value) < 2**70
        )
        found = brief(repr(value)) if plain else f"a value of type {type(value).__name__}"
        self._faults.add(path.lstrip("."), f"must be {wanted}, got {found}")

    def check(self, value: Any, kind: Any, path: str) -> None:
        if scalar := _SCALARS.get(kind):
            if not scalar[1](value):
                self._wrong(path, scalar[0], value)
        # Thousands of nodes or allocations share most of their parts.
        elif (key := (id(value), id(kind))) not in self._seen:
            self._seen.add(key)
            self._compound(value, kind, path)

    def _compound(self, value: Any, kind: Any, path: str) -> None:
        origin, arguments = get_origin(kind), get_args(kind)
        if kind is Any:
            self._faults.parses(path.lstrip("."), free_form, value)
        elif origin is UnionType:
            if value is not None or NoneType not in arguments:
                matching = (each for each in arguments if type(value) is each)
                self.check(value, next(matching, arguments[0]), path)
        elif origin is Mapping:
            self._mapping(value, arguments[1], path)
        elif origin in (Sequence, tuple):
            if not isinstance(value, list | tuple):
                return self._wrong(path, "a sequence", value)
            for number, each in enumerate(value):
                self.check(each, arguments[0], f"{path}[{number}]")
        elif issubclass(kind, Enum):
            if value not in list(kind):
                self._wrong(path, "one of " + ", ".join(each.value for each in kind), value)
        elif not isinstance(value, kind):
            self._wrong(path, f"of type {kind.__name__}", value)
        else:
            for name, annotation, default in _fields(kind):
                if (field := getattr(value, name)) is not default:
                    self.check(field, annotation, f"{path}.{name}")
        return None

    def _mapping(self, value: Any, kind: Any, path: str) -> None:
        if not isinstance(value, Mapping):
            return self._wrong(path, "a mapping", value)
        for key, each in value.items():
            if not _SCALARS[str][1](key):
                self._wrong(path, "keyed by strings", key)
            self.check(each, kind, f'{path}["{key}"]' if kind is not Any else path)
        return None
