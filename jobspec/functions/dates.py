"""Timestamps, which are RFC 3339 text."""

import re
from datetime import datetime

from ...structs.syntax.duration import parse_duration
from ..hcl.calls import Caller, Function
from ..hcl.source import quote
from ..hcl.values import Value, to_string

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)", re.ASCII)
_PIECE = re.compile(r"''|'((?>(?:[^']|'')*))'|'|([A-Za-z])\2*+")
# Not from `calendar`, whose names follow the locale.
_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"


def _to_time(value: Value) -> datetime:
    text = to_string(value)
    if not _TIMESTAMP.fullmatch(text):
        raise ValueError(f'{quote(text)} is not a timestamp such as "2030-01-31T08:00:00Z"')
    return datetime.fromisoformat(text)


def write_time(moment: datetime) -> str:
    """Write a time as RFC 3339 does, to the second."""
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


def _timeadd(caller: Caller, moment: datetime, duration: str) -> str:
    caller.spend(len(duration) // 4)
    try:
        return write_time(moment + parse_duration(duration))
    except OverflowError:
        raise ValueError("the result is outside the years 1 to 9999") from None


def _fields(moment: datetime) -> dict[str, str]:
    month, day = _MONTHS.split()[moment.month - 1], _DAYS.split()[moment.weekday()]
    zone, half = moment.isoformat()[-6:], "AM" if moment.hour < 12 else "PM"
    numbers = {"M": moment.month, "D": moment.day, "h": moment.hour, "H": moment.hour % 12 or 12}
    numbers |= {"m": moment.minute, "s": moment.second}
    return {
        **{letter * width: f"{n:0{width}}" for letter, n in numbers.items() for width in (1, 2)},
        "YYYY": f"{moment.year:04}",
        "YY": f"{moment.year % 100:02}",
        "MMMM": month,
        "MMM": month[:3],
        "EEEE": day,
        "EEE": day[:3],
        "AA": half,
        "aa": half.lower(),
        "ZZZZZ": zone,
        "ZZZZ": zone.replace(":", ""),
        "ZZZ": zone.replace(":", "") if moment.utcoffset() else "UTC",
        "Z": zone if moment.utcoffset() else "Z",
        "''": "'",
    }


def _formatdate(caller: Caller, pattern: str, moment: datetime) -> str:
    caller.spend(2 + len(pattern) // 8)
    fields = _fields(moment)

    def fill(piece: re.Match[str]) -> str:
        if piece[1] is not None:
            return piece[1].replace("''", "'")
        if piece[0] not in fields:
            raise ValueError(f"{quote(piece[0])} is not a date field; put literal text in '...'")
        return fields[piece[0]]

    return _PIECE.sub(fill, pattern)


FUNCTIONS = {
    "formatdate": Function(_formatdate, (to_string, _to_time), takes_caller=True),
    "timeadd": Function(_timeadd, (_to_time, to_string), takes_caller=True),
}
