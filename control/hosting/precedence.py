"""Letting a server's writes go before its scheduling.

Threads that run Python at once gain nothing, and pay for each change of turn. So the scheduler uses
the time in which the writer waits, for requests or for the disk. In a burst its cycles then grow,
and more jobs share what a cycle and its commit cost. A lone job waits for nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event
from time import monotonic

from ...scheduler.plan.overlay import MOST_JOBS

_PATIENCE = 0.1
"""Seconds after which a cycle gives way no more."""
_GATHERED, _LULL = 7, 0.005
"""After a cycle that a write ran into, the next waits for so many commits, or for such a lull.

A client that sends one job after another leaves the writer idle after each, and would otherwise
get a cycle for each.
"""


class Precedence:
    """What the writer is doing, and the scheduler's waits for it."""

    def __init__(self) -> None:
        self.idle, self._resting = Event(), Event()
        """The writer keeps `idle` set while it has no writes."""
        self.idle.set()
        self._resting.set()
        self._until, self._plans, self._is_in_cycle = 0.0, 0, False
        self._commits, self._last_commit = 0, 0.0
        """The writer's commits since the last cycle began, and when it was last at one."""
        self._gathered = Event()
        """Clear while the next cycle is to wait for more of them."""
        self._gathered.set()

    def note_idle(self) -> None:
        """Mark that the writer has no writes left."""
        self._last_commit = monotonic()
        self.idle.set()
        if self._commits >= _GATHERED:
            self._gathered.set()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Mark the block in which the writer runs writes, which ends before it commits them."""
        self._resting.clear()
        try:
            yield
        finally:
            self._commits += 1
            self._resting.set()

    def before_cycle(self) -> None:
        """Wait until no write is left. After a full cycle scheduling is behind, and does not."""
        patience = 0 if self._plans >= MOST_JOBS else _PATIENCE
        self._until, self._plans = monotonic() + patience, 0
        while not self._gathered.is_set() and (left := self._left_to_gather()) > 0:
            self._gathered.wait(left)
        self._gathered.set()
        self.idle.wait(self._until - monotonic())
        self._commits, self._is_in_cycle = 0, True

    def after_cycle(self) -> None:
        """Note whether writes are streaming in. Whoever waits for each cycle sends none in it."""
        if self._is_in_cycle and (self._commits or not self.idle.is_set()):
            self._gathered.clear()
        self._is_in_cycle = False

    def _left_to_gather(self) -> float:
        now = monotonic()
        quiet_since = self._last_commit if self.idle.is_set() else now
        return min(self._until, quiet_since + _LULL) - now if self._commits < _GATHERED else 0

    def before_plan(self) -> None:
        """Wait while the writer runs writes."""
        self._plans += 1
        if not self._resting.is_set():
            self._resting.wait(self._until - monotonic())
