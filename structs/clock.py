"""Where the time comes from."""

from datetime import UTC, datetime, timedelta
from typing import Protocol


class Clock(Protocol):
    """Where a cluster gets the time."""

    def now(self) -> datetime:
        """The present, with a time zone."""
        ...


class SystemClock:
    """The machine's clock."""

    def now(self) -> datetime:
        return datetime.now(UTC)


class ManualClock:
    """A clock that moves only when told to."""

    def __init__(self, start: datetime = datetime(2026, 1, 1, tzinfo=UTC)) -> None:
        if start.tzinfo is None:
            raise ValueError("the start of a clock needs a time zone, such as datetime.UTC")
        self._now = start

    def now(self) -> datetime:
        """Return the time at which it stands."""
        return self._now

    def advance(self, span: timedelta) -> None:
        """Move it on."""
        self._now += span
