"""What each operator of a constraint or affinity means, on text, versions and quantities.

None stands for a missing side.
"""

import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import re2

from ..caches import cached, size_of

_NUMBERS = r"v?(?P<numbers>[0-9]{1,18}(?:\.[0-9]{1,18})*)"
_LABEL = r"[0-9A-Za-z~-]+(?:\.[0-9A-Za-z~-]+)*"
# `version` also reads `1.2rc1`; `semver` insists on the hyphen.
_LOOSE = re.compile(rf"{_NUMBERS}(?:(?:-|(?=[A-Za-z]))(?P<pre>{_LABEL}))?(?:\+{_LABEL})?")
_STRICT = re.compile(rf"{_NUMBERS}(?:-(?P<pre>{_LABEL}))?(?:\+{_LABEL})?")
ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SIGNS = {**ORDERINGS, "=": operator.eq, "!=": operator.ne, "~>": operator.ge}


class _Version(NamedTuple):
    numbers: tuple[int, ...]
    prerelease: tuple[str, ...]

    def padded(self, length: int) -> tuple[int, ...]:
        return self.numbers + (0,) * (length - len(self.numbers))

    def rank(self, length: int) -> tuple[Any, ...]:
        """SemVer's precedence: a prerelease comes first, and its numbers before its words."""
        labels = [
            (0, len(digits := label.lstrip("0")), digits) if label.isdigit() else (1, 0, label)
            for label in self.prerelease
        ]
        return self.padded(length), not labels, labels


def _parse(text: str, strict: bool) -> _Version | None:
    match = (_STRICT if strict else _LOOSE).fullmatch(text)
    if not match:
        return None
    numbers = tuple(map(int, match["numbers"].split(".")))
    return _Version(numbers, tuple(match["pre"].split(".")) if match["pre"] else ())


@cached(1024)
def parse_clauses(text: str, strict: bool) -> tuple[tuple[str, _Version], ...]:
    """Read `>= 1.2, < 2`, or raise ValueError."""
    clauses = []
    for clause in (each.strip() for each in text.split(",")):
        sign = max(filter(clause.startswith, _SIGNS), key=len, default="")
        if sign == "~>" and strict:
            raise ValueError('semver has no "~>"; use the "version" operator, or give two bounds')
        version = _parse(clause.removeprefix(sign).strip(), strict)
        if version is None:
            raise ValueError(f'"{clause}" is not a version clause, such as ">= 1.2.0"')
        clauses.append((sign or "=", version))
    return tuple(clauses)


def satisfies(text: str, clauses: str, *, strict: bool) -> bool:
    """Whether a version meets every clause. False if either cannot be read."""
    try:
        parsed = parse_clauses(clauses, strict)
    except ValueError:
        return False
    version = _parse(text, strict)
    return version is not None and all(_holds(version, *each, strict) for each in parsed)


def _holds(version: _Version, sign: str, bound: _Version, strict: bool) -> bool:
    length = max(len(version.numbers), len(bound.numbers))
    ordering = sign not in ("=", "!=")
    same_release = bound.prerelease and version.padded(length) == bound.padded(length)
    if version.prerelease and ordering and not strict and not same_release:
        return False
    fixed = len(bound.numbers) - 1
    if sign == "~>" and version.padded(length)[:fixed] != bound.numbers[:fixed]:
        return False
    return _SIGNS[sign](version.rank(length), bound.rank(length))


EQUAL = ("=", "==", "is")
UNEQUAL = ("!=", "not")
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
    "version": lambda left, right: satisfies(left, right, strict=False),
    "semver": lambda left, right: satisfies(left, right, strict=True),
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


_BYTES = {
    **{f"{prefix}iB": 1024**power for power, prefix in enumerate("KMGTPE", 1)},
    **{f"{prefix}B": 1000**power for power, prefix in enumerate("KMGTPE", 1)},
    "kB": 1000,
}
_UNITS: dict[str, tuple[str, int]] = {
    "": ("number", 1),
    **{unit: ("bytes", size) for unit, size in _BYTES.items()},
    **{f"{unit}/s": ("byte rate", size) for unit, size in _BYTES.items()},
    "MHz": ("frequency", 1),
    "GHz": ("frequency", 1000),
    **{unit: ("power", 1000**power) for power, unit in enumerate(["mW", "W", "kW", "MW", "GW"])},
}
_NUMBER = re.compile(
    r"([+-]?(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,3})?) *(.*)"
)
_BOOLEANS = {
    **dict.fromkeys(("t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("f", "F", "false", "False", "FALSE"), False),
}


class Quantity(NamedTuple):
    """A device attribute's value. Only those of one dimension can be compared."""

    dimension: str
    value: Fraction | bool | str


@cached(4096)
def parse_quantity(text: str) -> Quantity:
    """Read an attribute as a number with a unit, a boolean or text."""
    if (match := _NUMBER.fullmatch(text)) and match[2] in _UNITS:
        dimension, size = _UNITS[match[2]]
        return Quantity(dimension, Fraction(match[1]) * size)
    if text in _BOOLEANS:
        return Quantity("boolean", _BOOLEANS[text])
    return Quantity("text", text)


def holds_typed(left: str | None, sign: str, right: str | None) -> bool:
    """`holds`, for the attributes of a device."""
    equality = sign in EQUAL or sign in UNEQUAL
    if left is None or right is None or not (equality or sign in ORDERINGS):
        return holds(left, sign, right)
    first, second = parse_quantity(left), parse_quantity(right)
    if first.dimension != second.dimension:
        return False
    if equality:
        return (first == second) == (sign in EQUAL)
    return first.dimension != "boolean" and ORDERINGS[sign](first.value, second.value)
