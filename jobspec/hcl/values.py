"""HCL's values, and the conversions that happen without being asked for.

A value is None, a bool, a number, a str, a tuple or a dict (an object). `List`, `Set` and `Map`
mark collections whose elements share a type. A value of the wrong kind raises ValueError, and
whoever knows the place in the file reports it.
"""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import islice
from typing import Any, TypeAlias

from .numbers import OUT_OF_RANGE, Number, format_number, parse_number
from .source import quote

Value: TypeAlias = Any


class List(tuple[Value, ...]):
    """A tuple whose elements have one type."""

    __slots__ = ()


class Set(tuple[Value, ...]):
    """Sorted, with no repeats: build one with `make_set`."""

    __slots__ = ()


class Map(dict[str, Value]):
    """An object whose values have one type."""

    __slots__ = ()


_KINDS = {
    type(None): "null",
    bool: "bool",
    int: "number",
    Fraction: "number",
    str: "string",
    tuple: "tuple",
    List: "list",
    Set: "set",
    dict: "object",
    Map: "map",
}
_PIECE = re.compile(r".{1,256}[^\0-\x7f]{0,64}", re.DOTALL)
_BOOLS = {"true": True, "1": True, "false": False, "0": False}
_HTML_SAFE = {ord(each): f"\\u{ord(each):04x}" for each in "<>&\u2028\u2029"}


def kind(value: Value) -> str:
    """Name a value's type."""
    return _KINDS[type(value)]


def describe(value: Value) -> str:
    """Name a value in a message."""
    if isinstance(value, str):
        return f"the text {quote(value)}"
    if isinstance(value, tuple):
        return "a set" if isinstance(value, Set) else "a list"
    return "a map" if isinstance(value, dict) else to_json(value)[:60]


def normal(text: str) -> str:
    """HCL holds all text in Unicode's composed form."""
    if unicodedata.is_normalized("NFC", text):
        return text
    # In pieces, because the time is quadratic in a run of combining marks.
    return _PIECE.sub(lambda piece: unicodedata.normalize("NFC", piece[0]), text)


def to_string(value: Value) -> str:
    """Convert a string, a number or a boolean to text."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if kind(value) == "number":
        return format_number(value)
    advice = "; join() or jsonencode() makes text of it" if value is not None else ""
    raise ValueError(f"expected text, got {describe(value)}{advice}")


def to_number(value: Value) -> Number:
    """Convert a number, or text that holds one."""
    if kind(value) == "number":
        return value
    if not isinstance(value, str):
        raise ValueError(f"expected a number, got {describe(value)}")
    if value.startswith("${"):
        raise ValueError(
            f"expected a number, got {quote(value)}, which is not known until the task runs; "
            "write a number, or for a variable var.NAME"
        )
    return parse_number(value)


def to_integer(value: Value) -> int:
    """Convert to a whole number of 64 bits."""
    number = to_number(value)
    if not isinstance(number, int):
        raise ValueError(f"expected a whole number, got {describe(number)}")
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"{describe(number)} does not fit in 64 bits; use a smaller number")
    return number


def to_bool(value: Value) -> bool:
    """Convert a boolean, or text that holds one."""
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and value in _BOOLS:
        return _BOOLS[value]
    raise ValueError(f"expected true or false, got {describe(value)}")


def to_collection(value: Value) -> tuple[Value, ...]:
    """Take a tuple, a list or a set."""
    if not isinstance(value, tuple):
        advice = "" if value is None or isinstance(value, dict) else "; put it in [ ]"
        raise ValueError(f"expected a list, got {describe(value)}{advice}")
    return value


def to_sequence(value: Value) -> tuple[Value, ...]:
    """Take a tuple or a list."""
    if isinstance(value, Set):
        raise ValueError("a set has no order; make a list of it with [for x in SET : x]")
    return to_collection(value)


def to_strings(value: Value) -> list[str]:
    """Convert each element of a collection to text."""
    return [to_string(each) for each in to_collection(value)]


def to_mapping(value: Value) -> dict[str, Value]:
    """Take a map or an object."""
    if not isinstance(value, dict):
        raise ValueError(f"expected a map such as {{ key = 1 }}, got {describe(value)}")
    return value


def entries(value: Value) -> Iterable[tuple[Value, Value]]:
    """The keys and values that a loop visits."""
    if isinstance(value, dict):
        return ((key, value[key]) for key in sorted(value))
    if isinstance(value, tuple):
        return zip(value, value, strict=True) if isinstance(value, Set) else enumerate(value)
    raise ValueError(f"expected a list or map to loop over, got {describe(value)}")


def element(collection: Value, key: Value) -> Value:
    """Give the element at a key or an index."""
    if isinstance(collection, dict):
        name = to_string(key)
        if name not in collection:
            known = ", ".join(map(quote, islice(collection, 8))) or "none"
            raise ValueError(f"the map has no key {quote(name)}; its keys include {known}")
        return collection[name]
    if not isinstance(collection, tuple):
        raise ValueError(f"{describe(collection)} has no keys or elements to pick from")
    index = to_integer(key)
    if not 0 <= index < len(to_sequence(collection)):
        raise ValueError(f"index {index} is outside the list, which has {len(collection)} elements")
    return collection[index]


def identity(value: Value) -> object:
    """A hashable stand-in that is equal for exactly the values that `==` calls equal."""
    if isinstance(value, tuple):
        return type(value), *map(identity, value)
    if isinstance(value, dict):
        return type(value), frozenset(zip(value, map(identity, value.values()), strict=True))
    return isinstance(value, bool), value


def distinct(values: Iterable[Value]) -> list[Value]:
    """Drop the repeats, and keep the order."""
    return list({identity(each): each for each in values}.values())


def make_set(values: Sequence[Value]) -> Set:
    """Make a set, with its elements in HCL's order."""

    def order(value: Value) -> tuple[bool, Any]:
        simple = not (value is None or isinstance(value, tuple | dict))
        return value is None, value if simple else to_json(value)

    return Set(sorted(distinct(unify(values)), key=order))


def unify(values: Sequence[Value]) -> list[Value]:
    """Convert values to one type, as both arms of a conditional or the elements of a list are."""
    present = [each for each in values if each is not None]
    kinds = set(map(kind, present))
    if kinds <= {"number"} or kinds <= {"bool"} or kinds == {"string"}:
        return list(values)
    if "string" in kinds and kinds <= {"string", "number", "bool"}:
        unified = map(to_string, present)
    elif kinds <= {"tuple", "list", "set"}:
        unified = iter(_unify_sequences(present, kinds))
    elif kinds <= {"object", "map"}:
        unified = iter(_unify_mappings(present, kinds))
    else:
        raise ValueError(f"the values must have one type, not {' and '.join(sorted(kinds))}")
    return [None if each is None else next(unified) for each in values]


def _unify_sequences(values: list[Value], kinds: set[str]) -> list[Value]:
    if kinds == {"tuple"} and len(set(map(len, values))) == 1:
        columns = list(map(unify, zip(*values, strict=True)))
        return list(zip(*columns, strict=True)) or values
    pooled = iter(unify([inner for each in values for inner in each]))
    make = make_set if "set" in kinds and "list" not in kinds else List
    return [make(list(islice(pooled, len(each)))) for each in values]


def _unify_mappings(values: list[Value], kinds: set[str]) -> list[Value]:
    keys = values[0].keys()
    if kinds == {"object"} and all(each.keys() == keys for each in values):
        columns = map(unify, [[each[key] for each in values] for key in keys])
        return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)] or values
    pooled = iter(unify([inner for each in values for inner in each.values()]))
    return [Map(zip(each, islice(pooled, len(each)), strict=True)) for each in values]


def to_json(value: Value) -> str:
    """The text of `jsonencode()`: compact, with sorted keys."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).translate(_HTML_SAFE)
    if isinstance(value, tuple):
        return f"[{','.join(map(to_json, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join([f"{to_json(k)}:{to_json(value[k])}" for k in sorted(value)]) + "}"
    return "null" if value is None else to_string(value)


def to_plain(value: Value) -> Any:
    """The value as Python's `json` module would hold it."""
    if isinstance(value, tuple | list):
        return list(map(to_plain, value))
    if isinstance(value, dict):
        return dict(zip(value, map(to_plain, value.values()), strict=True))
    if isinstance(value, Fraction) or (isinstance(value, int) and abs(value) >= 2**63):
        try:
            return float(value)
        except OverflowError:
            raise ValueError(OUT_OF_RANGE) from None
    return value
