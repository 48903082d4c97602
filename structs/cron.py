"""When a periodic job launches. Nomad's sixth field is a year, and a seventh puts seconds first."""

import re
from calendar import monthrange
from collections.abc import Collection
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from . import limits
from .faults import brief
from .job import Periodic

_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_YEARS = range(1970, 2100)
_YEAR_TERM = re.compile(r"(?:\*|([0-9]{4})(?:-([0-9]{4}))?)(?:/([1-9][0-9]{0,2}))?")
_NEAREST_WEEKDAY = re.compile(r"(?:0?[1-9]|[12][0-9]|3[01])[Ww]")
_WRAPPING = re.compile(r"\b([0-9]{1,2})-([0-9]{1,2})\b")


class Cron(NamedTuple):
    within_year: tuple[str, ...]
    """Always with seconds. Then cronsim reads the wall clock as Nomad does, and not as Debian's
    cron: a time that daylight saving skips is skipped, and one that it repeats matches twice."""
    years: Collection[int]


class _Matches(CronSim):
    """With Nomad's rules for days: `15W`, and either field will do unless one is a plain `*`."""

    def __init__(self, fields: tuple[str, ...], after: datetime) -> None:
        terms = fields[3].split(",")
        self._near = {int(each[:-1]) for each in terms if _NEAREST_WEEKDAY.fullmatch(each)}
        plain = [each for each in terms if not _NEAREST_WEEKDAY.fullmatch(each)]
        super().__init__(" ".join([*fields[:3], ",".join(plain or ["1"]), *fields[4:]]), after)
        if not plain:
            self.days = set()
        self.day_and = "*" in (fields[3], fields[5])

    def match_dom(self, d: date) -> bool:
        return super().match_dom(d) or any(d.day == _nearest_weekday(d, n) for n in self._near)


def _nearest_weekday(month: date, day: int) -> int | None:
    """It never leaves the month."""
    first, length = monthrange(month.year, month.month)
    weekdays = (each for each in range(1, length + 1) if (first + each - 1) % 7 < 5)
    return min(weekdays, key=lambda each: abs(each - day)) if day <= length else None


def parse_cron(text: str) -> Cron:
    """Raises ValueError."""
    fields = _NICKNAMES.get(text.strip(), text).replace("?", "*").split()
    if len(fields) not in (5, 6, 7):
        raise ValueError(f'"{brief(text)}" is not a cron expression, which has 5 to 7 fields')
    if len(text) > limits.CRON_LENGTH:
        raise ValueError(f"must be at most {limits.CRON_LENGTH:,} characters long")
    try:
        years = _years(fields.pop()) if len(fields) > 5 else _YEARS
        within_year = ("0", *fields)[-6:]
        _Matches(within_year, datetime.min.replace(tzinfo=UTC))
    except (CronSimError, ValueError) as error:
        wraps = any(int(first) > int(last) for first, last in _WRAPPING.findall(text))
        hint = "; a range cannot wrap around, so write 22-2 as 22-23,0-2" if wraps else ""
        raise ValueError(f'"{brief(text)}" is not a cron expression: {error}{hint}') from None
    return Cron(within_year, years)


def _years(field: str) -> set[int]:
    years: set[int] = set()
    for term in field.split(","):
        span = range(0)
        if match := _YEAR_TERM.fullmatch(term):
            first, last, step = match.groups()
            end = last or (first if first and not step else _YEARS[-1])
            span = range(int(first or _YEARS[0]), int(end) + 1, int(step or 1))
        if not span or span[0] not in _YEARS or span[-1] not in _YEARS:
            raise ValueError(f"its last field is no year from {_YEARS[0]} to {_YEARS[-1]}")
        years.update(span)
    return years


def zone_of(name: str) -> tzinfo:
    """`Local` is UTC too: every process that shares a store must agree on the launch times."""
    return UTC if name in ("UTC", "Local") else ZoneInfo(name)


def next_launch(periodic: Periodic, after: datetime) -> datetime | None:
    if not periodic.enabled:
        return None
    local = after.astimezone(zone_of(periodic.time_zone))
    matches = (_next_match(parse_cron(each), local) for each in periodic.crons)
    return min((each.astimezone(UTC) for each in matches if each), default=None)


def _next_match(cron: Cron, after: datetime) -> datetime | None:
    while year := min((each for each in cron.years if each >= after.year), default=None):
        if year > after.year:
            after = datetime(year, 1, 1, tzinfo=after.tzinfo) - timedelta(seconds=1)
        match = next(_Matches(cron.within_year, after), None)
        if match is None or match.year in cron.years:
            return match
        after = match
    return None
