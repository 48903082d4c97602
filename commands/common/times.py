"""A time to come, as people type it. What could mean two moments is refused."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from ...structs.syntax.duration import parse_span

_FORMS = 'write a time such as "2027-03-06 08:00", "tomorrow 8am", "sat 22:00 UTC" or "in 2h"'
_FROM_NOW = re.compile(r"(?:in +|(?:now *)?\+ *)(.+)", re.IGNORECASE)
_PARTS = re.compile(
    r"(?:(?P<day>.+?)(?:,? +(?:at +)?|T))??"
    r"(?P<hour>[0-9]{1,2})(?=:| *[ap]m\b)(?::(?P<minute>[0-9]{2}))?(?::(?P<second>[0-9]{2}))?"
    r"(?: *(?P<half>[ap]m)\b)?(?: *(?P<zone>[a-z+-]\S*))?",
    re.IGNORECASE,
)
_WEEK = "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"


def parse_time(text: str, now: datetime) -> datetime:
    """Read a moment. It is in this machine's zone, unless it names one. Raises ValueError."""
    text = " ".join(text.split())
    try:
        if relative := _FROM_NOW.fullmatch(text):
            return now + parse_span(relative[1].replace(" ", ""))
        with suppress(ValueError):
            if (moment := datetime.fromisoformat(text)).tzinfo:
                return moment.astimezone(UTC)
        if not (parts := _PARTS.fullmatch(text)):
            return _in_zone(datetime.combine(_day(text, now.astimezone().date()), time()), None)
        zone = _zone(parts["zone"]) if parts["zone"] else None
        day = _day(parts["day"] or "today", now.astimezone(zone).date())
        return _in_zone(datetime.combine(day, _clock(parts)), zone)
    except OverflowError:
        raise ValueError(f'"{text}" is too far off') from None


def _zone(name: str) -> tzinfo:
    """An abbreviation will not do: CST is both Chicago's and Shanghai's."""
    with suppress(ValueError, ZoneInfoNotFoundError, OSError):
        if name.upper() in ("Z", "UTC", "GMT"):
            return UTC
        if name[0] in "+-" and (offset := time.fromisoformat(f"00:00{name}").tzinfo):
            return offset
        if "/" in name:
            return ZoneInfo(name)
    raise ValueError(f'"{name}" is not a sure zone; write one such as UTC, +01:00 or Europe/Berlin')


def _day(text: str, today: date) -> date:
    if (word := text.lower()) in ("today", "tomorrow"):
        return today + timedelta(days=word == "tomorrow")
    for number, name in enumerate(_WEEK):
        if word in (name, name[:3]):
            if number == today.weekday():
                raise ValueError(f'today is a {name.title()}; write "today", or a date')
            return today + timedelta(days=(number - today.weekday()) % 7)
    with suppress(ValueError):
        return date.fromisoformat(text)
    from ...sim.table_times import is_date, read_date

    if not is_date(text) or ":" in text:
        raise ValueError(f'"{text}" is not a day; {_FORMS}')
    return read_date(text, None).date()


def _clock(parts: re.Match[str]) -> time:
    hour, minute, second = (int(parts[name] or 0) for name in ("hour", "minute", "second"))
    if (half := parts["half"]) and not 1 <= hour <= 12:
        raise ValueError(f"with {half}, the hour must be from 1 to 12")
    return time(hour % 12 + 12 * (half.lower() == "pm") if half else hour, minute, second)


def _in_zone(naive: datetime, zone: tzinfo | None) -> datetime:
    first, second = (naive.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    if first != second:
        raise ValueError(
            f"the clocks change at about {naive:%Y-%m-%d %H:%M}, which so comes twice or never; "
            "add an offset, such as +01:00"
        )
    return first
