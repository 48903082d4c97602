"""When a periodic job launches. Nomad's sixth field is a year, and a seventh puts seconds first."""

import re
from bisect import bisect_left
from calendar import monthrange
from collections.abc import Collection
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from .. import limits
from ..errors import brief
from ..policies import Periodic

_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_MONTHS = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
_WEEKDAYS = "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY"
_FIELDS = ("second", "minute", "hour", "day-of-month", "month", "day-of-week")
_LARGEST_STEPS = (59, 59, 23, 31, 12, 6)
_YEARS = range(1970, 2100)
_YEAR_TERM = re.compile(r"(?:\*|([0-9]{4})(?:-([0-9]{4}))?)(?:/0?([1-9][0-9]{0,2}))?")
_WEEKDAY_SPAN = re.compile(r"(?:\*|0*([0-7])(?:-0*([0-7]))?)(/[0-9]+)?")
_NEAREST_WEEKDAY = re.compile(r"(?:0?[1-9]|[12][0-9]|3[01])W")
_RANGE = re.compile(r"\b([0-9]{1,2})-([0-9]{1,2})\b")
_SECOND = timedelta(seconds=1)


class Cron(NamedTuple):
    """A parsed cron expression."""

    within_year: tuple[str, ...]
    """Six fields, seconds first, with numbers in place of names."""
    years: Collection[int]


class _Matches(CronSim):
    """With Nomad's rules for days: `15W`, and either field will do unless one lists `*`."""

    def __init__(self, fields: tuple[str, ...], after: datetime) -> None:
        terms = fields[3].split(",")
        self._near = {int(each[:-1]) for each in terms if _NEAREST_WEEKDAY.fullmatch(each)}
        plain = [each for each in terms if not _NEAREST_WEEKDAY.fullmatch(each)]
        super().__init__(" ".join([*fields[:3], ",".join(plain or ["1"]), *fields[4:]]), after)
        if not plain:
            self.days = set()
        self.day_and = "*" in (*terms, *fields[5].split(","))

    def match_dom(self, d: date) -> bool:
        return super().match_dom(d) or any(d.day == _nearest_weekday(d, n) for n in self._near)


def _nearest_weekday(month: date, day: int) -> int | None:
    """Find the weekday nearest to a day, without leaving the month."""
    first, length = monthrange(month.year, month.month)
    weekdays = (each for each in range(1, length + 1) if (first + each - 1) % 7 < 5)
    return min(weekdays, key=lambda each: abs(each - day)) if day <= length else None


def parse_cron(text: str) -> Cron:
    """Read an expression that is being submitted. Raises ValueError."""
    cron = _read(text)
    for name, largest, field in zip(_FIELDS, _LARGEST_STEPS, cron.within_year, strict=True):
        for start, step in re.findall(r"([^,]+)/([0-9]+)", field):
            if start.startswith("L"):
                raise _refusal(text, f"{start} is one day, and takes no step")
            if int(step) > largest:
                why = f"a step counts within its field, so in the {name} it is at most {largest}"
                raise _refusal(text, why)
    return cron


def _read(text: str) -> Cron:
    """Read any expression that a store may hold, which includes those with too large a step."""
    given = _NICKNAMES.get(text.strip(), text).replace("?", "*").upper().split()
    if len(given) not in (5, 6, 7):
        raise ValueError(f'"{brief(text)}" is not a cron expression, which has 5 to 7 fields')
    if len(text) > limits.CRON_LENGTH:
        raise ValueError(f"must be at most {limits.CRON_LENGTH:,} characters long")
    fields = [",".join(filter(None, each.split(","))) or each for each in given]
    *times, days, months, weekdays, years = fields if len(fields) > 5 else [*fields, "*"]
    weekdays = ",".join(map(_weekday_term, _numbered(weekdays, _WEEKDAYS, 0).split(",")))
    within_year = ("0", *times, days, _numbered(months, _MONTHS, 1), weekdays)[-6:]
    try:
        _Matches(within_year, datetime.min.replace(tzinfo=UTC))
        return Cron(within_year, _years(years))
    except (CronSimError, ValueError) as error:
        wraps = any(int(low) > int(high) for low, high in _RANGE.findall(" ".join(within_year)))
        hint = "; a range cannot wrap around, so write 22-2 as 22-23,0-2" if wraps else ""
        raise _refusal(text, f"{error}{hint}") from None


def _refusal(text: str, why: str) -> ValueError:
    return ValueError(f'"{brief(text)}" is not a cron expression: {why}')


def _numbered(field: str, names: str, first: int) -> str:
    """Put numbers in place of names, whole or of three letters. An `L` may follow one."""
    for number, name in enumerate(names.split(), first):
        field = re.sub(rf"(?<![^,-])(?:{name}|{name[:3]})(?=L?\b)", str(number), field)
    return field


def _weekday_term(term: str) -> str:
    """Spell out a span of weekdays: Sunday is 0 at its start and 7 at its end.

    A step that names no end stops on Saturday.
    """
    span = _WEEKDAY_SPAN.fullmatch(term)
    if not span or not (span[2] or span[3]):
        return term
    first, last = int(span[1] or 0), int(span[2] or 6)
    if first != last:
        first, last = first % 7, last or 7
    return f"{first}-{last}{span[3] or ''}"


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
    """Find a time zone. `Local` is UTC, as all that share a store must agree on launch times."""
    return UTC if name in ("UTC", "Local") else ZoneInfo(name)


def next_launch(periodic: Periodic, after: datetime) -> datetime | None:
    """The first match of the zone's wall clock after this time, in UTC.

    A time that daylight saving skips never matches, and one that it repeats matches twice.
    """
    if not periodic.enabled:
        return None
    local = after.astimezone(zone_of(periodic.time_zone))
    folds = (0,) if local.tzinfo is UTC else (0, 1)
    crons = map(_read, periodic.crons)
    launches = (_next_instant(cron, local, fold) for cron in crons for fold in folds)
    return min(filter(None, launches), default=None)


def _next_instant(cron: Cron, after: datetime, fold: int) -> datetime | None:
    """The next match, where a repeated time counts on its first pass (`fold` 0) or its second."""
    now = after.astimezone(UTC)
    wall = now + (after.replace(fold=fold).utcoffset() or timedelta())
    while wall := _next_match(cron, wall):
        match = wall.replace(tzinfo=after.tzinfo, fold=fold)
        if skipped := _seconds_skipped(match):
            wall += (skipped - 1) * _SECOND
        elif match.astimezone(UTC) > now:
            return match.astimezone(UTC)
    return None


def _seconds_skipped(time: datetime) -> int:
    """How far it is from this time to one that the wall clock shows; 0 if it shows this one."""

    def is_shown(seconds: int) -> bool:
        later = time + seconds * _SECOND
        return later.astimezone(UTC).astimezone(time.tzinfo) == later

    return 0 if is_shown(0) else bisect_left(range(86_400), True, key=is_shown)


def _next_match(cron: Cron, after: datetime) -> datetime | None:
    """The next match of a wall clock's reading, held as UTC so that no change of offset applies."""
    while year := min((each for each in cron.years if each >= after.year), default=None):
        if year > after.year:
            after = datetime(year, 1, 1, tzinfo=UTC) - _SECOND
        match = next(_Matches(cron.within_year, after), None)
        if match is None or match.year in cron.years:
            return match
        after = match
    return None
