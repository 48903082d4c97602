"""What a queued job remembers of evictions, so that they cannot go round in a loop."""

from datetime import datetime, timedelta
from typing import NamedTuple

from ...structs.codec.packing import pack_plain, unpack_plain

_FIRST_BACKOFF, _LONGEST_BACKOFF = timedelta(seconds=30), timedelta(minutes=10)
_SHORT_RUN = timedelta(minutes=1)
_LONGEST_REST = timedelta(hours=1)


class Backoff(NamedTuple):
    """How long a queued job must refrain from evicting, and from borrowing."""

    has_evicted: bool = False
    """Since it was last evicted itself."""
    strikes: int = 0
    """How often it was evicted after evicting."""
    barred_index: int = 0
    barred_until: datetime | None = None
    """It may evict again once this has passed, and an outside event has followed that index."""
    reclaims: int = 0
    """How many times it was reclaimed, with only short runs in between."""
    rests_until: datetime | None = None
    """Till then it borrows nothing that a busy queue below its share is waiting for."""

    @classmethod
    def of(cls, body: bytes) -> "Backoff":
        return cls(*unpack_plain(body)) if body else _NONE

    @property
    def body(self) -> bytes:
        return b"" if self == _NONE else pack_plain(self)

    def evicted(self, index: int, now: datetime) -> "Backoff":
        if not self.has_evicted:
            return self
        until = now + min(_FIRST_BACKOFF * 2 ** min(self.strikes, 16), _LONGEST_BACKOFF)
        strikes = self.strikes + 1
        return self._replace(
            has_evicted=False, strikes=strikes, barred_index=index, barred_until=until
        )

    def reclaimed(self, started: datetime, now: datetime) -> "Backoff":
        times = self.reclaims + 1 if now - started < _SHORT_RUN else 1
        # Jobs whose rests end in the same minute can share an equivalence class.
        until = (now + _LONGEST_REST).replace(second=0, microsecond=0) if times > 1 else None
        return self._replace(reclaims=times, rests_until=until)


_NONE = Backoff()
