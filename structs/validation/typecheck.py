"""Checking a value that a caller built against its annotations, before anything is stored.

A field of the wrong type would be written, and then fail every later read of it.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from enum import Enum
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import attrs

from ..codec.packing import pack_plain
from ..codec.reading import free_form
from ..errors import Fault, InvalidInput
from ..frozen import freeze
from .faults import brief

_Found = Sequence[tuple[str, str]]
"""Each fault's path inside the value, and its message."""
_Checker = Callable[[Any, set[tuple[int, int]]], _Found]
"""The set has the parts that are checked already, as thousands of nodes share most of theirs."""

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
    if found := _checker(kind)(value, set()):
        raise error(subject, dict.fromkeys(Fault(path.lstrip("."), why) for path, why in found))


def _encodes(text: str) -> bool:
    return text.encode(errors="ignore").decode() == text


def _wrong(wanted: str, value: Any) -> _Found:
    plain = isinstance(value, str | float | None) or (isinstance(value, int) and abs(value) < 2**70)
    found = brief(repr(value)) if plain else f"a value of type {type(value).__name__}"
    return [("", f"must be {wanted}, got {found}")]


def _under(step: str, found: _Found) -> _Found:
    return [(step + path, why) for path, why in found]


# Unions that differ only in order are equal, and the order decides the message.
_CHECKERS: dict[tuple[Any, Any], _Checker] = {}


def _checker(kind: Any) -> _Checker:
    """Each annotation is read once, and turned into a function."""
    key = kind, getattr(kind, "__args__", None)
    return _CHECKERS.get(key) or _CHECKERS.setdefault(key, _build(kind))


def _build(kind: Any) -> _Checker:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in _SCALARS:
        return _scalar(*_SCALARS[kind])
    if kind is Any:
        return _once(_any)
    if origin is UnionType:
        return _union(arguments)
    if origin is Mapping:
        return _once(_mapping(_checker(arguments[1]), keyed=arguments[1] is not Any))
    if origin in (Sequence, tuple):
        return _once(_sequence(_checker(arguments[0])))
    if issubclass(kind, Enum):
        return _scalar("one of " + ", ".join(each.value for each in kind), list(kind).__contains__)
    return _once(_instance(kind))


def _once(check: _Checker) -> _Checker:
    def check_once(value: Any, seen: set[tuple[int, int]]) -> _Found:
        if (key := (id(value), id(check))) in seen:
            return ()
        seen.add(key)
        return check(value, seen)

    return check_once


def _scalar(wanted: str, test: Callable[[Any], bool]) -> _Checker:
    return lambda value, _: () if test(value) else _wrong(wanted, value)


def _any(value: Any, _: object) -> _Found:
    try:
        free_form(value)
        pack_plain(freeze(value))
    except ValueError as error:
        return [("", str(error))]
    except OverflowError:
        return [("", "holds a whole number of more than 64 bits")]
    return ()


def _union(kinds: Sequence[Any]) -> _Checker:
    checks = {each: _checker(each) for each in kinds if each is not NoneType}
    first, optional = next(iter(checks.values())), NoneType in kinds
    return lambda value, seen: (
        () if value is None and optional else checks.get(type(value), first)(value, seen)
    )


def _mapping(check: _Checker, *, keyed: bool) -> _Checker:
    def check_mapping(value: Any, seen: set[tuple[int, int]]) -> _Found:
        if not isinstance(value, Mapping):
            return _wrong("a mapping", value)
        found = []
        for key, each in value.items():
            if not _SCALARS[str][1](key):
                found += _wrong("keyed by strings", key)
            if own := check(each, seen):
                found += _under(f'["{key}"]' if keyed else "", own)
        return found

    return check_mapping


def _sequence(check: _Checker) -> _Checker:
    def check_sequence(value: Any, seen: set[tuple[int, int]]) -> _Found:
        if not isinstance(value, (list, tuple)):
            return _wrong("a sequence", value)
        found = []
        for number, each in enumerate(value):
            if own := check(each, seen):
                found += _under(f"[{number}]", own)
        return found

    return check_sequence


def _instance(kind: type) -> _Checker:
    fields = [(each.name, each.default, _checker(each.type)) for each in attrs.fields(kind)]

    def check_instance(value: Any, seen: set[tuple[int, int]]) -> _Found:
        if not isinstance(value, kind):
            return _wrong(f"of type {kind.__name__}", value)
        found = []
        for name, default, check in fields:
            if (field := getattr(value, name)) is not default and (own := check(field, seen)):
                found += _under(f".{name}", own)
        return found

    return check_instance
