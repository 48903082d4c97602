"""Times as columns hold them, in the database and in memory: microseconds since 1970."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


def to_column(moment: datetime) -> int:
    """Turn a time into microseconds."""
    return (moment - _EPOCH) // _MICROSECOND


@lru_cache(maxsize=256)  # the rows of one operation share theirs
def from_column(microseconds: int) -> datetime:
    """Turn microseconds into a time."""
    return _EPOCH + microseconds * _MICROSECOND
