"""Dates, times and lengths of time as tables hold them.

Whether the day or the month is first is never guessed.

dateutil reads them. It is slow, so it gets each distinct day and each distinct hour only once, and
it would make a date of almost anything, so it gets only what has the shape of one.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

from dateutil import parser

from ..structs.caches import cached
from ..structs.errors import brief
from .table_numbers import LONGEST_CELL, NUMBER, is_bare_number, read_number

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
        microsecond = int(parts["fraction"][:6].ljust(6, "0"))
        if day:
            return datetime.combine(day, time(hour.hour, minute, second, microsecond, hour.tzinfo))
    raise ValueError(f'"{cell}" is not a date and time that exists')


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
_SECONDS_IN_YEAR = 365 * 86400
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
    if seconds > MAX_YEARS * _SECONDS_IN_YEAR:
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
