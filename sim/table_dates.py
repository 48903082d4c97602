"""Dates and times as tables hold them. Whether the day or the month is first is never guessed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone

from ..structs.validation.faults import brief
from .table_numbers import LONGEST_CELL

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
_DAY = r"(?P<day>[0-9]{1,2})"
_MONTH = r"(?P<month>[0-9]{1,2})"
_NAME = r"(?P<month>[a-z]{3,9})\.?"
_YEAR = r"(?P<year>[0-9]{4}|[0-9]{2})"
_NTH = r"(?:st|nd|rd|th|\.)?"
_TIME = (
    r"(?:(?:t|,? +(?:at )?)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})"
    r"(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]+))?)? *(?:(?P<half>[ap])\.?m\.?)?"
    r" *(?P<utc>z|utc|gmt)? *(?:(?P<sign>[+-])(?P<hours>[0-9]{1,2}):?(?P<minutes>[0-5][0-9])?)?"
    r"(?: utc)?)?"
)
_FORMS = [
    re.compile(form + _TIME)
    for form in (
        rf"(?P<year>[0-9]{{4}})[-/.]{_MONTH}[-/.]{_DAY}",
        # No country that writes dots puts the month first.
        rf"{_DAY}\. ?{_MONTH}\. ?{_YEAR}",
        rf"{_DAY}{_NTH}[-/ ]?{_NAME}[-/, ]*{_YEAR}",
        rf"{_NAME}[-/ ]{_DAY}{_NTH}[-/, ]+{_YEAR}",
        # With hyphens and a short year, the year could be first as well.
        rf"(?P<one>[0-9]{{1,2}})(?:/|-(?=[0-9]+-[0-9]{{4}}))(?P<two>[0-9]{{1,2}})[-/]{_YEAR}",
    )
]
_COMPACT = re.compile(r"[0-9]{8}T[0-9]{4}")
_Parts = dict[str, str]


def _parts(cell: str) -> _Parts | None:
    if len(cell) > LONGEST_CELL or cell.isdecimal():
        return None
    if _COMPACT.match(cell):
        with suppress(ValueError):
            cell = datetime.fromisoformat(cell).isoformat()
    text = _WEEKDAY.sub("", cell.lower())
    return next((match.groupdict("") for form in _FORMS if (match := form.fullmatch(text))), None)


def is_date(cell: str) -> bool:
    return _parts(cell) is not None


def is_day_first(cells: Iterable[str]) -> bool | None:
    """What dates such as 25/04/2026 show. None if there are none, or if they disagree."""
    shown = set()
    for parts in map(_parts, cells):
        if parts and "one" in parts:
            one, two = int(parts["one"]) > 12, int(parts["two"]) > 12
            shown.update([one] if one != two else [])
    return shown.pop() if len(shown) == 1 else None


def read_date(cell: str, day_first: bool | None) -> datetime:
    """It has a time zone only if the cell does."""
    if not (parts := _parts(cell)):
        raise ValueError(
            f'"{brief(cell)}" is not a date, though others are; write it as 2026-04-03 09:30:00'
        )
    if "one" in parts:
        parts["day"], parts["month"] = _day_and_month(cell, parts, day_first)
    try:
        return datetime.combine(_date(parts), _time(parts))
    except ValueError:
        raise ValueError(f'"{cell}" is not a date and time that exists') from None


def _day_and_month(cell: str, parts: _Parts, day_first: bool | None) -> tuple[str, str]:
    one, two = int(parts["one"]), int(parts["two"])
    if max(one, two) > 12 or one == two or not (one and two):
        day_first = one > 12
    elif day_first is None:
        raise ValueError(
            f'"{cell}" could be {one} {_MONTHS[two - 1].title()} or {two} '
            f"{_MONTHS[one - 1].title()}; write dates as YYYY-MM-DD"
        )
    return (parts["one"], parts["two"]) if day_first else (parts["two"], parts["one"])


def _date(parts: _Parts) -> date:
    year, month = int(parts["year"]), parts["month"]
    if len(parts["year"]) == 2:
        year += 2000 if year < 69 else 1900
    number = next((n for n, name in enumerate(_MONTHS, 1) if name.startswith(month)), month)
    return date(year, int(number), int(parts["day"]))


def _time(parts: _Parts) -> time:
    hour, minute, second = (int(parts[key] or 0) for key in ("hour", "minute", "second"))
    if parts["half"]:
        if hour > 12:
            raise ValueError
        hour = hour % 12 + (12 if parts["half"] == "p" else 0)
    zone = UTC if parts["utc"] else None
    if parts["sign"]:
        offset = timedelta(hours=int(parts["hours"]), minutes=int(parts["minutes"] or 0))
        zone = timezone(-offset if parts["sign"] == "-" else offset)
    return time(hour, minute, second, int(parts["fraction"][:6].ljust(6, "0")), zone)
