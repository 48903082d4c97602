"""Reading single JSON values, with no coercion: `"3"` is no number. Each may raise ValueError."""

from collections.abc import Mapping
from enum import Enum
from functools import cache
from math import isfinite
from typing import Any

from .. import limits
from ..errors import brief

OBJECT = (dict, Mapping)
"""What a JSON object may be. The first spares most the slow test of the second."""


def describe(value: Any) -> str:
    """Name a JSON value in a fault."""
    if isinstance(value, Mapping):
        return "an object"
    if isinstance(value, list | tuple):
        return "a list"
    if isinstance(value, str):
        return f'"{brief(value)}"'
    return "null" if value is None else brief(str(value).lower())


def expect(value: Any, kind: Any, words: str) -> Any:
    """Give the value back if it is of this kind. `words` complete "must be"."""
    if not isinstance(value, kind):
        raise ValueError(f"must be {words}, got {describe(value)}")
    return value


def whole_number(value: Any, _: object = None) -> int:
    """Read an integer of 64 bits, which may be written as `4.0`."""
    if type(value) is not int:
        is_whole = value.is_integer() if isinstance(value, float) else isinstance(value, int)
        if isinstance(value, bool) or not is_whole:
            raise ValueError(f"must be a whole number, got {describe(value)}")
        value = int(value)
    if abs(value) >= 2**63:
        raise ValueError("is too large")
    return value


def number(value: Any, _: object = None) -> float:
    """Read a number, whole or not."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"must be a number, got {describe(value)}")
    return value if isinstance(value, float) else float(whole_number(value))


def text(value: Any, kind: type = str) -> Any:
    """Read a string that can be stored, or the member of a StrEnum."""
    if kind is not str and issubclass(kind, Enum):
        if not (isinstance(value, str) and value in (members := _members(kind))):
            raise ValueError(f"must be one of {', '.join(_members(kind))}, got {describe(value)}")
        return members[value]
    if not (isinstance(value, str) and value.isascii()):
        try:
            expect(value, str, "a string").encode()
        except UnicodeEncodeError:
            raise ValueError("is not valid Unicode text") from None
    return value


@cache
def _members(kind: type[Enum]) -> dict[str, Any]:
    return {each.value: each for each in kind}


def is_ascii_map(value: Mapping[Any, Any]) -> bool:
    """Whether all its keys and values are ASCII text, as most maps' are. It takes no loop."""
    try:
        return "".join(value).isascii() and "".join(value.values()).isascii()
    except TypeError:
        return False


def free_form(value: Any, depth: int = 0) -> Any:
    """Copy free-form JSON, if it can be stored."""
    if depth > limits.NESTING:
        raise ValueError(f"is nested more than {limits.NESTING} levels deep")
    if isinstance(value, str):
        return text(value)
    if isinstance(value, OBJECT):
        return {text(key): free_form(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [free_form(each, depth + 1) for each in value]
    if isinstance(value, int) and abs(value) >= 2**63:
        # As in Nomad, whose JSON numbers are floats. The cut keeps `float` from overflowing.
        value = float(value) if abs(value) < 10**308 else float("inf")
    if isinstance(value, float) and not isfinite(value):
        raise ValueError("holds a number that is not finite")
    return expect(value, int | float | None, "plain JSON")
