"""Gaps: spans of time in which a heartbeat could not be taken, and which count against no node.

A process notes its own long writes, failed writes and pauses, and adds them to a row of the store
with its next commit. Gaps that overlap are merged, so several processes may note the same one.
One that takes no heartbeats keeps its pauses to itself, since they held up none.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar

from ...structs import StoreError
from ...structs.clock import Clock, ManualClock
from ...structs.codec.packing import pack_plain, unpack_plain
from ..db.beacon import Beacon, Sign
from ..db.named_rows import read_named, write_named
from ..pulse import PAUSE, Pulse
from ..times import from_column, to_column
from ..view import View, WritableView
from .capacity import read_config
from .timers import HEARTBEAT, any_timer

T = TypeVar("T")
EVER = from_column(0)
"""The start of a gap whose length is not known. After it, each node has its whole TTL."""
SKEW = timedelta(seconds=5)
"""How far another machine's clock may be ahead. Beyond that, this clock was set back."""
LONG_WRITE = timedelta(seconds=0.5)
_MOST_GAPS = 256


class Gap(NamedTuple):
    """A span of time in which no heartbeat could be taken."""

    start: datetime
    end: datetime


def merged(gaps: Iterable[Gap]) -> list[Gap]:
    """Join those that overlap, and return the latest in order."""
    result: list[Gap] = []
    for gap in sorted(gaps):
        if result and gap.start <= result[-1].end:
            result[-1] = Gap(result[-1].start, max(gap.end, result[-1].end))
        else:
            result.append(gap)
    return result[-_MOST_GAPS:]


def after_listening(span: timedelta, start: datetime, gaps: Sequence[Gap]) -> datetime:
    """Return when `span` will have passed since `start`, not counting these merged gaps."""
    end = start + span
    for gap in gaps:
        if gap.start >= end:
            break
        if gap.end > start:
            end += gap.end - max(gap.start, start)
    return end


def _stored_gaps(view: View) -> list[Gap]:
    body = read_named(view.link, "gaps").get("")
    return [Gap(*map(from_column, each)) for each in unpack_plain(body)] if body else []


def past_gaps(view: View, now: datetime, more: Iterable[Gap] = ()) -> list[Gap]:
    """Merge the stored gaps with `more`, without those from before the clock was set back."""
    return merged(gap for gap in [*_stored_gaps(view), *more] if gap.end <= now + SKEW)


def add_gaps(tx: WritableView, gaps: Iterable[Gap], now: datetime) -> None:
    """Store these too, if any node may be waited for. All of them then end by `now`."""
    if any_timer(tx, HEARTBEAT) or read_config(tx).arrays:
        past = (Gap(a, min(b, now)) for a, b in [*_stored_gaps(tx), *gaps] if a < now)
        body = pack_plain([[*map(to_column, each)] for each in merged(past)])
        write_named(tx.link, "gaps", {"": body})


class Gaps:
    """Notes the gaps of one process. What concerns the present write needs the write lock."""

    def __init__(self, clock: Clock, beacon: Beacon[Any]) -> None:
        self._clock, self.beacon = clock, beacon
        self.is_real = not isinstance(clock, ManualClock)
        """Another thread may move a manual clock at any moment, which makes no write a long one."""
        self.takes_heartbeats = False
        self._pulse = Pulse(self._note_pause, self._renew_beacon)
        self._shown = Gap(EVER, EVER)
        """It stays once it is stored, since another process may still read an older snapshot."""
        self._private: list[Gap] = []
        self._guard = threading.Lock()
        self._unstored: list[Gap] = []
        self._in_commit: Sequence[Gap] = ()
        self._asked: datetime | None = None
        self._held_since: datetime | None = None
        self._failing_since: datetime | None = None

    def watch_for_pauses(self) -> None:
        if self.is_real:
            self._pulse.start()

    def close(self) -> None:
        self._pulse.stop()
        self.beacon.put_out()

    def light_beacon(self) -> None:
        """Let other processes see when this one is paused."""
        if self.is_real and not self.beacon.is_lit:
            self.beacon.light(self._sign())

    def _renew_beacon(self) -> None:
        if self.beacon.is_lit:
            self.beacon.renew(self._sign())

    def _sign(self) -> Sign:
        now = self._clock.now()
        self._pulse.feel()  # so that no pause before `now` is left out
        return Sign(now, *self._shown)

    def of_others(self, view: View) -> list[Gap]:
        """List the pauses that others' beacons show. One that goes on lasts a little more."""
        now, signs = self._clock.now(), self.beacon.others(view.link) if self.is_real else []
        paused = [each.running_at for each in signs if now - each.running_at > PAUSE]
        over = [Gap(each.paused_from, each.paused_until) for each in signs]
        return [*over, *(Gap(since, now + PAUSE) for since in paused)]

    @contextmanager
    def timing(self, write: AbstractContextManager[T]) -> Iterator[T]:
        """Enter a write transaction, and note a gap if it is long or if the store fails."""
        self._asked = self._clock.now() if self.is_real else None
        try:
            with write as opened:
                self._held_since = self._asked and self._clock.now()
                yield opened
        except StoreError:
            self._failing_since = self._failing_since or self._asked or self._clock.now()
            raise
        else:
            self._failing_since = None
            if self._in_commit:
                with self._guard:
                    self._unstored = [gap for gap in self._unstored if gap not in self._in_commit]
        finally:
            self._note(self._of_this_write())
            self._held_since, self._in_commit = None, ()

    def count_batch(self) -> None:
        """Time the present write on a manual clock too, since its own thread may move that."""
        self._held_since = self._held_since or self._clock.now()

    def count_wait(self) -> None:
        """Also time the present write's wait for the lock, whose holder may not have committed."""
        self._held_since = self._asked or self._held_since

    def store(self, tx: WritableView) -> None:
        """Add what has been noted to a transaction that is about to commit."""
        if gaps := self.unstored(writing=True):
            add_gaps(tx, gaps, self._clock.now())
            self._in_commit = gaps

    def unstored(self, *, writing: bool) -> list[Gap]:
        """List what is noted and not yet committed; if `writing`, also the present write."""
        self._pulse.feel()
        if not writing:
            return self._unstored
        failing = [Gap(self._failing_since, self._clock.now())] if self._failing_since else []
        return [*self._unstored, *self._of_this_write(), *failing]

    def known(self, *, writing: bool) -> list[Gap]:
        """List those, and the pauses that this process keeps to itself."""
        return [*self.unstored(writing=writing), *self._private]

    def _of_this_write(self) -> list[Gap]:
        if (since := self._held_since) and (now := self._clock.now()) - since > LONG_WRITE:
            return [Gap(since, now)]
        return []

    def _note_pause(self, length: timedelta) -> None:
        pause = Gap((now := self._clock.now()) - length, now)
        if self.takes_heartbeats:
            is_pending = any(gap.start < self._shown.end <= gap.end for gap in self._unstored)
            self._shown = Gap(min(self._shown.start, pause.start), now) if is_pending else pause
            self._note([pause])
        else:  # those from before the clock was set back would swallow it
            self._private = merged([*(gap for gap in self._private if gap.end <= now), pause])

    def _note(self, gaps: Sequence[Gap]) -> None:
        if gaps:
            with self._guard:
                self._unstored = merged([*self._unstored, *gaps])
