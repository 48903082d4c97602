"""Checking a value that a caller built against its declarations: its types, and then its bounds.

A field of the wrong type would be written, and then fail every later read of it. Each class has
its checkers generated when it is first met. They pass over fields at their defaults, and build a
path only for a fault.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import attrs

from ..codec.packing import pack_plain
from ..errors import Fault, InvalidInput, brief
from ..faults import Faults, join_path
from ..fields import DeclaredField, declared
from ..fields.scalars import free_form, is_ascii_map
from ..frozen import freeze
from ..syntax.duration import NEVER

_Seen = set[tuple[int, Any]]
"""The parts that are checked already, as thousands of nodes share most of theirs."""
_Found = str | Sequence[Fault] | None
"""What is wrong with a value itself, or the faults inside it."""
_Checker = Callable[[Any, _Seen], _Found]
_BoundsChecker = Callable[[Any], _Found]


def require_type(
    value: Any, kind: Any, subject: str, error: type[InvalidInput] = InvalidInput
) -> None:
    """Raise an error that lists every field of the wrong type, however deep."""
    if found := _checker(kind)(value, set()):
        raise error(subject, dict.fromkeys(_under("", found)))


def check_bounds(at: Faults, value: object, but: Collection[str] = ()) -> None:
    """Add a fault for each field, however deep, that is outside its declared bounds.

    The value's types must be sound. `but` names fields of its own to pass over.
    """
    if found := _bounds_checker(type(value), *but)(value):
        for fault in _under("", found):
            at.add(*fault)


def _under(step: str, found: str | Sequence[Fault]) -> list[Fault]:
    faults = [Fault("", found)] if isinstance(found, str) else found
    return [Fault(join_path(step, path), why) for path, why in faults]


def _for_fields(
    checks: Mapping[str, tuple[Any, Callable[..., _Found]]], more: str = "", when: str = "True"
) -> Callable[..., _Found]:
    """Generate a function that checks each of these fields, unless it has the value given with it.

    `more` are the function's parameters after the value, which each check gets too. `when` is
    a further condition on the value `held`.
    """
    scope: dict[str, Any] = {"under": _under}
    lines = [f"def check(value, {more}):", "  found = []"]
    for name, (sound, check) in checks.items():
        scope |= {f"sound_{name}": sound, f"check_{name}": check}
        lines += [
            f"  if (held := value.{name}) is not sound_{name} and {when}:",
            f"    if own := check_{name}(held, {more}): found += under('{name}', own)",
        ]
    exec("\n".join([*lines, "  return found"]), scope)
    return scope["check"]


@cache
def _bounds_checker(kind: type, *but: str) -> _BoundsChecker:
    def sound(field: DeclaredField) -> Any:
        default = field.default
        is_value = default is not attrs.NOTHING and type(default) is not attrs.Factory
        return default if is_value and not field.out_of_bounds(default) else None

    fields = (each for each in _bounded(kind) if each.name not in but)
    return _for_fields({f.name: (sound(f), _bounds_of(f)) for f in fields}, when="held is not None")


@cache
def _bounded(kind: type) -> list[DeclaredField]:
    """List the fields that have bounds, or hold some."""
    fields = (each for each in declared(kind) if each.checked)
    return [
        each for each in fields if each.bound or each.most or (each.inner and _bounded(each.inner))
    ]


def _bounds_inside(value: object) -> _Found:
    return _bounds_checker(type(value))(value)


def _bounds_of(field: DeclaredField) -> _BoundsChecker:
    inside = _bounds_inside if field.inner else lambda _: None
    check, container = field.bound or inside, field.container
    if container is None:
        return check

    def check_items(held: Any) -> _Found:
        if field.most and (why := field.too_many(held)):
            return why
        found = []
        for key, each in held.items() if container is Mapping else enumerate(held):
            if own := check(each):
                found += _under(f'["{key}"]' if container is Mapping else f"[{key}]", own)
        return found

    return check_items


def _wrong(wanted: str, value: Any) -> _Found:
    plain = isinstance(value, str | float | None) or (isinstance(value, int) and abs(value) < 2**70)
    found = brief(repr(value)) if plain else f"a value of type {type(value).__name__}"
    return f"must be {wanted}, got {found}"


def _text(value: Any, _: object, wanted: str = "a string") -> _Found:
    is_text = isinstance(value, str)
    if is_text and (value.isascii() or value.encode(errors="ignore").decode() == value):
        return ()
    return _wrong(f"{wanted} of valid Unicode" if is_text else wanted, value)


def _whole(value: Any, _: object) -> _Found:
    return () if type(value) is int and abs(value) < 2**63 else _wrong("a whole number", value)


def _any(value: Any, _: object) -> _Found:
    try:
        free_form(value)
        pack_plain(freeze(value))
    except ValueError as error:
        return str(error)
    except OverflowError:
        return "holds a whole number of more than 64 bits"
    return ()


def _scalar(wanted: str, test: Callable[[Any], bool]) -> _Checker:
    return lambda value, _: () if test(value) else _wrong(wanted, value)


# Unions that differ only in order are equal, and the order decides the message.
_CHECKERS: dict[tuple[Any, Any], _Checker] = {
    (str, None): _text,
    (int, None): _whole,
    (Any, None): _any,
    (bool, None): _scalar("True or False", lambda value: isinstance(value, bool)),
    (float, None): _scalar("a number", lambda value: type(value) in (int, float)),
    (bytes, None): _scalar("bytes", lambda value: isinstance(value, bytes)),
    (timedelta, None): _scalar(
        f"a timedelta of at most {NEVER.days:,} days",
        lambda value: isinstance(value, timedelta) and abs(value) <= NEVER,
    ),
    (datetime, None): _scalar(
        "a datetime with a zone", lambda value: isinstance(value, datetime) and bool(value.tzinfo)
    ),
}


def _checker(kind: Any) -> _Checker:
    key = kind, getattr(kind, "__args__", None)
    return _CHECKERS.get(key) or _CHECKERS.setdefault(key, _build(kind))


def _build(kind: Any) -> _Checker:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return _union(arguments)
    if isinstance(kind, TypeVar):
        return _union(kind.__constraints__ or [kind.__bound__])
    if origin is Literal:
        return _scalar("one of " + ", ".join(arguments), arguments.__contains__)
    if origin in (Collection, Iterable):
        return _sequence(_checker(arguments[0]), (list, tuple, set, frozenset))
    if origin in (Mapping, dict):
        return _mapping(_checker(arguments[1]), keyed=arguments[1] is not Any)
    if origin is tuple and arguments[1:] and ... not in arguments:
        return _tuple([*map(_checker, arguments)])
    if origin in (Sequence, list, tuple):
        return _sequence(_checker(arguments[0]))
    if issubclass(kind, Enum):
        return _scalar("one of " + ", ".join(each.value for each in kind), list(kind).__contains__)
    return _instance(kind)


def _union(kinds: Sequence[Any]) -> _Checker:
    checks = {each: _checker(each) for each in kinds if each is not NoneType}
    first, optional = next(iter(checks.values())), NoneType in kinds
    return lambda value, seen: (
        () if value is None and optional else checks.get(type(value), first)(value, seen)
    )


def _mapping(check: _Checker, *, keyed: bool) -> _Checker:
    def check_mapping(value: Any, seen: _Seen) -> _Found:
        if not isinstance(value, (dict, Mapping)):
            return _wrong("a mapping", value)
        if (key := (id(value), check_mapping)) in seen:
            return ()
        seen.add(key)
        if check in (_text, _any) and is_ascii_map(value):
            return ()
        found = []
        for name, each in value.items():
            if own := _text(name, seen, "keyed by strings"):
                found += _under("", own)
            if own := check(each, seen):
                found += _under(f'["{name}"]' if keyed else "", own)
        return found

    return check_mapping


def _sequence(check: _Checker, kinds: tuple[type, ...] = (list, tuple)) -> _Checker:
    def check_sequence(value: Any, seen: _Seen) -> _Found:
        if not isinstance(value, kinds):
            return _wrong("a sequence", value)
        found = []
        for number, each in enumerate(value):
            if own := check(each, seen):
                found += _under(f"[{number}]", own)
        return found

    return check_sequence


def _tuple(checks: Sequence[_Checker]) -> _Checker:
    def check_tuple(value: Any, seen: _Seen) -> _Found:
        if not isinstance(value, list | tuple) or len(value) != len(checks):
            return _wrong(f"a sequence of {len(checks)}", value)
        found = (check(each, seen) for check, each in zip(checks, value, strict=True))
        return [fault for at, own in enumerate(found) if own for fault in _under(f"[{at}]", own)]

    return check_tuple


@cache
def _types_checker(kind: type) -> _Checker:
    checks = {each.name: (each.default, _checker(each.type)) for each in attrs.fields(kind)}
    return _for_fields(checks, "seen")


def _instance(kind: type) -> _Checker:
    def check_instance(value: Any, seen: _Seen) -> _Found:
        if not isinstance(value, kind):
            return _wrong(f"of type {kind.__name__}", value)
        if (key := (id(value), kind)) in seen:
            return ()
        seen.add(key)
        return _types_checker(kind)(value, seen)

    return check_instance
