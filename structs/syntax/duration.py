"""Durations as Nomad writes them: `30s`, `1h15m`, `1.5h`."""

import re
from datetime import timedelta
from fractions import Fraction

NEVER = timedelta(days=100_000)
"""For a grace period or a `reserve_after` that does not end."""
ENDLESS = -1
"""`NEVER` in JSON, as it is also an unlimited amount."""
_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_TERM = rf"([0-9]{{1,30}}(?:\.[0-9]{{0,30}})?|\.[0-9]{{1,30}})({'|'.join(_NANOSECONDS)})"


def parse_nanoseconds(text: str) -> int:
    """Read a duration, or raise ValueError with advice."""
    if text in ("0", "+0", "-0"):
        return 0
    if not re.fullmatch(rf"[+-]?(?:{_TERM})+", text):
        raise ValueError(
            f'"{text}" is not a duration; write a number and a unit (ms, s, m or h), such as "90s"'
        )
    total = int(sum(Fraction(n) * _NANOSECONDS[unit] for n, unit in re.findall(_TERM, text)))
    if total >= 2**63:
        raise ValueError(f'the duration "{text}" is too long; the most is about 292 years')
    return -total if text.startswith("-") else total


def parse_duration(text: str) -> timedelta:
    """Read a duration such as `1h30m`."""
    return from_nanoseconds(parse_nanoseconds(text))


def parse_span(text: str) -> timedelta:
    """Read a duration as a person types it, which may begin with days: `30d`, `1d12h`."""
    if days := re.fullmatch("([0-9]{1,5})d([0-9].*)?", text):
        return timedelta(days=int(days[1])) + parse_duration(days[2] or "0")
    return parse_duration(text)


def from_nanoseconds(count: int) -> timedelta:
    """Convert a duration of the API's, rounding down to microseconds."""
    return timedelta(microseconds=count // 1000)


def to_nanoseconds(span: timedelta) -> int:
    """Convert a duration for the API."""
    return span // timedelta.resolution * 1000


def format_duration(span: timedelta) -> str:
    """Write the shortest form that `parse_duration` reads back."""
    if span < timedelta(0):
        return "-" + format_duration(-span)
    hours, rest = divmod(span, timedelta(hours=1))
    minutes, rest = divmod(rest, timedelta(minutes=1))
    seconds = f"{rest.total_seconds():.6f}".rstrip("0").rstrip(".")
    parts = zip((str(hours), str(minutes), seconds), "hms", strict=True)
    return "".join(amount + unit for amount, unit in parts if amount != "0") or "0s"
