"""Lengths of time as tables hold them: `5400`, `90m`, `1h 30min`, `01:30:00`, `PT1H30M`."""

import re
from datetime import timedelta
from decimal import Decimal

from ..structs.validation.faults import brief
from .table_numbers import LONGEST_CELL, NUMBER, is_bare_number, read_number

SECONDS = {
    name: Decimal(worth)
    for names, worth in {
        "ms millis millisecond milliseconds": "0.001",
        "s sec secs second seconds": "1",
        "m min mins minute minutes": "60",
        "h hr hrs hour hours": "3600",
        "d day days": "86400",
        "w week weeks": "604800",
    }.items()
    for name in names.split()
}
MAX_YEARS = 100
_YEAR = 365 * 86400
_TERM = re.compile(rf"(?![+,-])((?>{NUMBER})) *([a-z]++)[, ]*+")
_CLOCK = re.compile(
    r"(?:([0-9]+)(?:[-.]| *d(?:ays?)?,? *))?([0-9]+):([0-5]?[0-9]):([0-5]?[0-9](?:[.,][0-9]+)?)"
)
_ISO = re.compile(r"p([0-9.]+[wd])?(?:t((?:[0-9.]++[hms])+))?")


def read_span(cell: str, mark: str, unit: str) -> timedelta:
    """Read a length of time. A bare number is in `unit`, or else in seconds."""
    seconds = _seconds(cell.lower(), mark, unit) if len(cell) <= LONGEST_CELL else None
    if cell.startswith(("-", "\N{MINUS SIGN}")) and seconds != 0:
        raise ValueError(f'must not be negative, got "{brief(cell)}"')
    if seconds is None:
        raise ValueError(
            f'"{brief(cell)}" is not a length of time; write seconds, 90m, 1h30m or 01:30:00'
        )
    if seconds > MAX_YEARS * _YEAR:
        raise ValueError(f'must be at most {MAX_YEARS} years, got "{cell}"')
    return timedelta(microseconds=round(seconds * 10**6))


def _seconds(text: str, mark: str, unit: str) -> Decimal | None:
    if is_bare_number(text):
        return read_number(text, mark) * SECONDS[unit or "s"]
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, rest = (Decimal(n.replace(",", ".")) for n in clock.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + rest
    if re.fullmatch(r"[0-9]+:[0-9]{2}", text):
        raise ValueError(
            f'"{text}" could be hours and minutes, or minutes and seconds; '
            f"write {text}:00 or 00:{text}"
        )
    if iso := _ISO.fullmatch(text):
        text, mark = "".join(iso.groups("")), "."
    terms = _TERM.findall(text)
    if not terms or _TERM.sub("", text) or any(name not in SECONDS for _, name in terms):
        return None
    return sum((read_number(number, mark) * SECONDS[name] for number, name in terms), Decimal(0))
