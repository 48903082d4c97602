"""The ends of a period as people write them: a day, or a time, as in ISO 8601."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from ..errors import brief


def parse_bound(text: str, zone: tzinfo | None, *, is_end: bool = False) -> datetime:
    """Read a period's start, or its end, which includes a whole day. Raises ValueError.

    What names no zone is in `zone`, and None is this machine's.
    """
    try:
        moment = datetime.fromisoformat(text)
        with suppress(ValueError):
            moment = datetime.combine(date.fromisoformat(text) + timedelta(days=is_end), time())
        return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
    except (ValueError, OverflowError):
        forms = "a day such as 2026-03-31, or a time such as 2026-03-31T09:00+01:00"
        raise ValueError(f'"{brief(text)}" is not a date; write {forms}') from None


def format_moment(moment: datetime) -> str:
    """Write a time for a message that may be read in any zone."""
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def read_moment(plain: object) -> datetime:
    """Read a time of the API's, as in RFC 3339, or raise ValueError. It must name its zone."""
    with suppress(ValueError, OverflowError):
        if isinstance(plain, str) and (moment := datetime.fromisoformat(plain)).tzinfo:
            return moment.astimezone(UTC)
    wanted = 'a time with a zone, such as "2027-03-06T08:00:00Z"'
    raise ValueError(f'must be {wanted}, got "{brief(str(plain))}"')
