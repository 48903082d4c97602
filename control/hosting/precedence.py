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


class Precedence:
    """What the writer is doing, and the scheduler's waits for it."""

    def __init__(self) -> None:
        self.idle, self._resting = Event(), Event()
        """The writer keeps `idle` set while it has no writes."""
        self.idle.set()
        self._resting.set()
        self._until, self._plans = 0.0, 0

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Mark the block in which the writer runs writes, which ends before it commits them."""
        self._resting.clear()
        try:
            yield
        finally:
            self._resting.set()

    def before_cycle(self) -> None:
        """Wait until no write is left. After a full cycle scheduling is behind, and does not."""
        patience = 0 if self._plans >= MOST_JOBS else _PATIENCE
        self._until, self._plans = monotonic() + patience, 0
        self.idle.wait(patience)

    def before_plan(self) -> None:
        """Wait while the writer runs writes."""
        self._plans += 1
        if not self._resting.is_set():
            self._resting.wait(self._until - monotonic())
