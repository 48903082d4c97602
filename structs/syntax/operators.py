"""What each operator of a constraint or affinity means. None stands for a missing side."""

import operator
import re
from collections.abc import Callable
from typing import Any

import re2

from ..caches import cached, size_of
from . import versions

EQUAL = ("=", "==", "is")
UNEQUAL = ("!=", "not")
ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
PRESENCE = ("is_set", "is_not_set")
DISTINCT = ("distinct_hosts", "distinct_property")

_INTEGER = re.compile(r"[+-]?0{0,1000}[0-9]{1,19}")
_FLOAT = re.compile(
    r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)|nan", re.IGNORECASE
)


@cached(256, weigh=lambda key, compiled: size_of(key) + 16 * compiled.programsize)
def compile_pattern(pattern: str) -> Any:
    """Compile with RE2, which matches in linear time, or raise ValueError."""
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0]
        words = reason.decode(errors="replace") if isinstance(reason, bytes) else reason
        raise ValueError(
            f"is not an RE2 pattern, which has no lookaround or backreferences: {words}"
        ) from None


def _matches(text: str, pattern: str) -> bool:
    try:
        return compile_pattern(pattern).search(text) is not None
    except ValueError:
        return False


def split_set(text: str) -> set[str]:
    """Read a list with commas as a set."""
    return {item.strip() for item in text.split(",")}


_ON_TEXT: dict[str, Callable[[str, str], bool]] = {
    "regexp": _matches,
    "version": lambda left, right: versions.satisfies(left, right, strict=False),
    "semver": lambda left, right: versions.satisfies(left, right, strict=True),
    "set_contains": lambda left, right: split_set(right) <= split_set(left),
    "set_contains_all": lambda left, right: split_set(right) <= split_set(left),
    "set_contains_any": lambda left, right: bool(split_set(right) & split_set(left)),
}
COMPARISONS = (*EQUAL, *UNEQUAL, *ORDERINGS, *_ON_TEXT)


def holds(left: str | None, sign: str, right: str | None) -> bool:
    """Say whether a constraint's comparison holds. None is a property that is not set."""
    if sign in PRESENCE:
        return (left is not None) == (sign == "is_set")
    if sign in UNEQUAL:
        return (left or "") != (right or "")
    if left is None or right is None:
        return False
    if sign in EQUAL:
        return left == right
    if sign in ORDERINGS:
        return ORDERINGS[sign](*_comparable(left, right))
    return sign in _ON_TEXT and _ON_TEXT[sign](left, right)


def _comparable(left: str, right: str) -> tuple[Any, Any]:
    """Convert both to integers, or else to floats, or else leave them as text."""
    if all(_INTEGER.fullmatch(each) and -(2**63) <= int(each) < 2**63 for each in (left, right)):
        return int(left), int(right)
    if _FLOAT.fullmatch(left) and _FLOAT.fullmatch(right):
        return float(left), float(right)
    return left, right
