"""Values as msgpack, for the calls of a `Client` and their replies.

What msgpack lacks becomes a map, with its class's name under the key `b""`. A record has those of
its fields that are not at their defaults, and anything else has its content under `b"v"`. In a
reply each record is numbered under `b"#"`, and if it comes again that number takes the name's
place. A request repeats it, so that its size bounds the work of checking it.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from enum import Enum
from functools import cache, partial
from importlib import import_module
from operator import attrgetter
from typing import Any

import attrs
import msgpack

from ..structs.errors import Fault, InvalidInput, SteppeError, brief
from ..structs.frozen import FrozenDict, FrozenList

_CLASS, _CONTENT, _NUMBER = b"", b"v", b"#"
_PACKAGE = __name__.partition(".")[0]
_STRUCTS = f"{_PACKAGE}.structs"
_OTHER_HOMES = [f"{_PACKAGE}.control.{each}" for each in ("values", "diff", "plans")]
_PACKAGES_OF_VALUES = f"{_STRUCTS}.", f"{_OTHER_HOMES[0]}."
_MICROSECOND = timedelta(microseconds=1)
_Tagged = dict[Any, Any]
_PLAIN: dict[str, Callable[..., Any]] = {
    "tuple": tuple,
    "set": lambda items: frozenset(map(sys.intern, items)),
    "FrozenDict": FrozenDict,
    "FrozenList": FrozenList,
    "timedelta": lambda count: count * _MICROSECOND,
}
"""What makes each of the classes that any message may hold."""


class Unintelligible(ValueError):
    """A message that is not of this version's making."""


def encode(value: object, *, sharing: bool = False) -> bytes:
    """Encode values. With `sharing`, a record that occurs several times is sent once."""
    simplify = partial(_shared, {}) if sharing else _simplified
    try:
        options = {"strict_types": True, "datetime": True, "unicode_errors": "surrogatepass"}
        return msgpack.Packer(default=simplify, **options).pack(value)
    except (TypeError, ValueError, OverflowError) as error:
        if isinstance(error, SteppeError):
            raise
        raise InvalidInput("the call", [Fault("", str(error))]) from None


def decode(data: bytes, allowed: Mapping[str, type] | None = None) -> Any:
    """Decode a reply, or else a request that may hold only the `allowed` classes."""
    find = value_class if allowed is None else allowed.get
    records: dict[int, Any] = {}

    def restore(plain: _Tagged) -> Any:
        if (name := plain.pop(_CLASS, None)) is None:
            return plain
        if allowed is None and type(name) is int:
            return records[name]
        make: Callable[..., Any] | None = _PLAIN.get(name) or find(name)
        if make is None:
            if value_class(name):
                raise InvalidInput("the call", [Fault("", f"it takes no value of type {name}")])
            raise Unintelligible(f'it holds a value of the unknown type "{brief(str(name))}"')
        if _CONTENT in plain:
            return make(plain[_CONTENT])
        number = plain.pop(_NUMBER, 0)
        records[number] = record = make(**plain)
        return record

    try:
        return msgpack.unpackb(
            data,
            object_hook=restore,
            timestamp=3,
            strict_map_key=allowed is not None,
            unicode_errors="surrogatepass",
        )
    except InvalidInput:
        raise
    except Exception as error:  # a class's converters may raise anything
        raise Unintelligible(brief(str(error)) or "it is not msgpack") from None


def value_class(name: str) -> type | None:
    """Find a class of values by its name. More is imported only if it is not yet at hand."""
    for module in () if name in _known else _homes():
        members = [*vars(import_module(module)).values()]
        _known.update({e.__name__: e for e in members if isinstance(e, type) and is_value(e)})
        if name in _known:
            break
    return _known.get(name)


_known: dict[str, type] = {}


def _homes() -> Iterator[str]:
    """Name the modules that may hold values: first those at hand, then those most wanted."""
    yield from filter(_is_home, [*sys.modules])
    yield from (_OTHER_HOMES[0], f"{_STRUCTS}.access", *_OTHER_HOMES)
    from pkgutil import walk_packages

    found = walk_packages(import_module(_STRUCTS).__path__, f"{_STRUCTS}.")
    yield from (each.name for each in found)


def _is_home(module: str) -> bool:
    return module.startswith(_PACKAGES_OF_VALUES) or module in _OTHER_HOMES


def is_value(kind: type) -> bool:
    """Whether it is one of Steppe's records, enums or kinds of text, which cross by name."""
    is_plain = attrs.has(kind) or issubclass(kind, Enum | str) or hasattr(kind, "_fields")
    return is_plain and _is_home(kind.__module__) and not kind.__name__.startswith("_")


def _simplified(value: Any) -> Any:
    return _simplifier(type(value))(value)


def _shared(seen: dict[int, tuple[int, Any]], value: Any) -> Any:
    """Simplify a value. `seen` keeps the records, so that no other takes the place of one."""
    if known := seen.get(id(value)):
        return {_CLASS: known[0]}
    plain = _simplifier(type(value))(value)
    if type(plain) is dict and _CLASS in plain and _CONTENT not in plain:
        plain[_NUMBER] = number = len(seen) + 1
        seen[id(value)] = number, value
    return plain


def _tagging(name: str, content: Callable[[Any], Any]) -> Callable[[Any], _Tagged]:
    return lambda value: {_CLASS: name, _CONTENT: content(value)}


def _refuse(value: object) -> None:
    if isinstance(value, datetime):
        raise TypeError(f"the time {value} has no zone")
    if isinstance(value, int):
        raise TypeError("it holds a whole number of more than 64 bits")
    raise TypeError(f"a value of type {type(value).__name__} cannot be sent to a server")


_SIMPLIFIERS: dict[Any, Callable[[Any], Any]] = {
    FrozenDict: _tagging("FrozenDict", dict),
    FrozenList: _tagging("FrozenList", list),
    tuple: _tagging("tuple", list),
    set | frozenset: _tagging("set", list),
    timedelta: _tagging("timedelta", lambda span: span // _MICROSECOND),
    Enum: attrgetter("value"),
    str: str.__str__,
    float: float,
    Mapping: dict,
    Iterable: list,
    object: _refuse,
}


@cache
def _simplifier(kind: type) -> Callable[[Any], Any]:
    """Return what takes a value one level down. A caller's subclass goes as Steppe's own class."""
    if (own := next(filter(is_value, kind.__mro__), None)) is None:
        return next(each for base, each in _SIMPLIFIERS.items() if issubclass(kind, base))
    if issubclass(own, Enum | str):
        return _tagging(own.__name__, attrgetter("value") if issubclass(own, Enum) else str.__str__)
    name = own.__name__
    if attrs.has(own):
        defaults = [(each.name, each.default) for each in attrs.fields(own)]
    else:
        defaults = [(each, attrs.NOTHING) for each in vars(own)["_fields"]]

    def simplify(record: Any) -> _Tagged:
        plain: _Tagged = {_CLASS: name}
        for field, default in defaults:
            if (held := getattr(record, field)) is not default:
                plain[field] = held
        return plain

    return simplify
