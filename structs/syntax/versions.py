"""The `version` and `semver` operators."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ..caches import cached

_NUMBERS = r"v?(?P<numbers>[0-9]{1,18}(?:\.[0-9]{1,18})*)"
_LABEL = r"[0-9A-Za-z~-]+(?:\.[0-9A-Za-z~-]+)*"
# `version` also reads `1.2rc1`; `semver` insists on the hyphen.
_LOOSE = re.compile(rf"{_NUMBERS}(?:(?:-|(?=[A-Za-z]))(?P<pre>{_LABEL}))?(?:\+{_LABEL})?")
_STRICT = re.compile(rf"{_NUMBERS}(?:-(?P<pre>{_LABEL}))?(?:\+{_LABEL})?")
_SIGNS: dict[str, Callable[[Any, Any], bool]] = {
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "~>": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}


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
        sign = next((each for each in _SIGNS if clause.startswith(each)), "")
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
