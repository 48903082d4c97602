"""Dates and times as tables hold them. Whether the day or the month is first is never guessed.

dateutil reads them. It is slow, so it gets each distinct day and each distinct hour only once, and
it would make a date of almost anything, so it gets only what has the shape of one.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone

from dateutil import parser

from ..structs.caches import cached
from ..structs.errors import brief
from .table_numbers import LONGEST_CELL

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY, _YEAR = r"[0-9]{1,2}", r"(?:[0-9]{4}|[0-9]{2})"
_NTH = rf"{_DAY}(?:st|nd|rd|th|\.)?"
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
    rf"(?P<day>[0-9]{{4}}[-/.]{_DAY}[-/.]{_DAY}|{_DAY}\. ?{_DAY}\. ?{_YEAR}"
    rf"|(?:{_NTH}[-/ ]?{_MONTH}\.?[-/, ]*|{_MONTH}\.?[-/ ]{_NTH}[-/, ]+){_YEAR}"
    # With hyphens and a short year, the year could be first as well.
    rf"|(?P<unordered>{_DAY}/{_DAY}[-/]{_YEAR}|{_DAY}-{_DAY}-[0-9]{{4}}))"
    r"(?:(?:t|,? +(?:at )?)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})"
    r"(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]+))?)? *(?P<half>[ap]\.?m\.?)?"
    r" *(?P<utc>z|utc|gmt)? *(?P<offset>[+-][0-9]{1,2}(?::?[0-5][0-9])?)?(?: utc)?)?"
)
_COMPACT = re.compile(r"[0-9]{8}T[0-9]{4}")


class _FixedCentury(parser.parserinfo):
    """Reads a short year as POSIX does. dateutil's own rule depends on today's date."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if century_specified or year > 99 else year + (2000 if year < 69 else 1900)


_parse = parser.parser(_FixedCentury()).parse


def _match(cell: str) -> re.Match[str] | None:
    if len(cell) > LONGEST_CELL or cell.isdecimal():
        return None
    if _COMPACT.match(cell):
        with suppress(ValueError):
            cell = datetime.fromisoformat(cell).isoformat()
    return _DATE.fullmatch(cell.lower())


@cached(50_000)
def _day(text: str, day_first: bool) -> date | None:
    """Read a day in one order. dateutil tries other orders too, so its answer is checked."""
    words = re.findall(rf"[0-9]+|{_MONTH}", text)
    numbers = [int(each) for each in words if each.isdecimal()]
    is_year_first = text[:4].isdecimal()
    try:
        day = _parse("/".join(words), dayfirst=day_first and not is_year_first).date()
    except ValueError:
        return None
    day_at, year_at = (2, 0) if is_year_first else (0 if day_first else 1, -1)
    return day if (day.day, day.year % 100) == (numbers[day_at], numbers[year_at] % 100) else None


@cached(1000)
def _hour(hour: str, half: str, offset: str) -> time:
    def zone(_: str | None, seconds: int | None) -> timezone | None:
        return None if seconds is None else timezone(timedelta(seconds=seconds))

    return _parse(f"{hour}:00 {half} {offset}", tzinfos=zone).timetz()


def is_date(cell: str) -> bool:
    """Say whether a cell is written as a date, even as one that does not exist."""
    return _match(cell) is not None


def is_day_first(cells: Iterable[str]) -> bool | None:
    """Tell the order from dates such as 25/04/2026. None if there are none, or they disagree."""
    shown = set()
    for text in {match["unordered"] for match in map(_match, cells) if match} - {None}:
        orders = [order for order in (True, False) if _day(text, order)]
        shown.update(orders if len(orders) == 1 else ())
    return shown.pop() if len(shown) == 1 else None


def read_date(cell: str, day_first: bool | None) -> datetime:
    """Read a date, which has a time zone only if the cell does. Raises ValueError."""
    if not (match := _match(cell)):
        raise ValueError(
            f'"{brief(cell)}" is not a date, though others are; write it as 2026-04-03 09:30:00'
        )
    parts = match.groupdict("")
    # No country that writes dots puts the month first, and a month's name leaves no doubt.
    day = _day(parts["day"], True)
    if parts["unordered"] and (other := _day(parts["day"], False)) and other != day:
        if day and day_first is None:
            either = " or ".join(f"{each.day} {each:%B}" for each in (day, other))
            raise ValueError(f'"{cell}" could be {either}; write dates as YYYY-MM-DD')
        day = day if day and day_first else other
    with suppress(ValueError):
        # Beside UTC or GMT, dateutil would turn an offset's sign, as POSIX does.
        hour = _hour(parts["hour"] or "0", parts["half"], parts["offset"] or (parts["utc"] and "Z"))
        minute, second = int(parts["minute"] or 0), int(parts["second"] or 0)
        clock = time(
            hour.hour, minute, second, int(parts["fraction"][:6].ljust(6, "0")), hour.tzinfo
        )
        if day:
            return datetime.combine(day, clock)
    raise ValueError(f'"{cell}" is not a date and time that exists')
