"""When a periodic job launches. Nomad's sixth field is a year, and a seventh puts seconds first."""

import re
from collections.abc import Collection
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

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


class Cron(NamedTuple):
    within_year: str
    years: Collection[int]


def parse_cron(text: str) -> Cron:
    """Raises ValueError."""
    fields = _NICKNAMES.get(text.strip(), text).replace("?", "*").split()
    if len(fields) not in (5, 6, 7):
        raise ValueError(f'"{brief(text)}" is not a cron expression, which has 5 to 7 fields')
    try:
        years = _years(fields.pop()) if len(fields) > 5 else _YEARS
        CronSim(" ".join(fields), datetime.min.replace(tzinfo=UTC))
    except (CronSimError, ValueError) as error:
        raise ValueError(f'"{brief(text)}" is not a cron expression: {error}') from None
    return Cron(" ".join(fields), years)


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
        match = next(CronSim(cron.within_year, after), None)
        if match is None or match.year in cron.years:
            return match
        after = match
    return None
