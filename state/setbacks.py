"""What a queued job remembers of evictions, so that they cannot go round in a loop."""

from datetime import datetime, timedelta
from typing import NamedTuple

from ..structs.packing import pack_plain, unpack_plain

_FIRST_BACKOFF, _LONGEST_BACKOFF = timedelta(seconds=30), timedelta(minutes=10)
_SHORT_RUN = timedelta(minutes=1)
_FIRST_REST, _LONGEST_REST = timedelta(minutes=10), timedelta(hours=1)


class Setbacks(NamedTuple):
    has_evicted: bool = False
    """Since it was last evicted itself."""
    strikes: int = 0
    """How often it was evicted after evicting."""
    barred_index: int = 0
    barred_until: datetime | None = None
    """It may evict again once this has passed, and an outside event has followed that index."""
    short_runs: int = 0
    """How many times in a row it was reclaimed just after it started."""
    rests_until: datetime | None = None
    """Till then it borrows nothing that a queue below its share is waiting for."""

    @classmethod
    def of(cls, body: bytes) -> "Setbacks":
        return cls(*unpack_plain(body)) if body else _NONE

    @property
    def body(self) -> bytes:
        return b"" if self == _NONE else pack_plain(self)

    def evicted(self, index: int, now: datetime) -> "Setbacks":
        if not self.has_evicted:
            return self
        until = now + _doubled(_FIRST_BACKOFF, self.strikes, _LONGEST_BACKOFF)
        return Setbacks(False, self.strikes + 1, index, until, *self[4:])

    def reclaimed(self, started: datetime, now: datetime) -> "Setbacks":
        runs = self.short_runs + 1 if now - started < _SHORT_RUN else 0
        until = now + _doubled(_FIRST_REST, runs - 2, _LONGEST_REST) if runs > 1 else None
        # Jobs whose rests end together can share a line.
        until = until and until.replace(second=0, microsecond=0)
        return Setbacks(*self[:4], runs, until)


_NONE = Setbacks()


def _doubled(first: timedelta, times: int, longest: timedelta) -> timedelta:
    return min(first * 2 ** min(times, 16), longest)
