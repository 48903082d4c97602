"""The allocations on which the cluster has yet to hear the latest."""

import math
import threading
from time import monotonic

from ..structs import Report
from .alloc_run import AllocRun

_SETTLING = 0.1
"""Seconds that other news than an end waits. A task that ends sooner costs the store one write."""


class Outbox:
    """Gathers news into batches. Use it with the lock held."""

    def __init__(self, lock: threading.RLock) -> None:
        self._changed = threading.Condition(lock)
        self._waiting: dict[str, tuple[float, AllocRun]] = {}
        """Each with the time at which it is due."""
        self._told: dict[str, Report] = {}
        self._next = math.inf
        self._is_closed = False

    def put(self, run: AllocRun, *, again: bool = False) -> None:
        """Have it reported, unless nothing is new by then. With `again`, in any case."""
        if again:
            self._told.pop(run.id, None)
        due = monotonic() + (0 if run.has_ended else _SETTLING)
        if run.id not in self._waiting or due < self._waiting[run.id][0]:
            self._waiting[run.id] = due, run
        if due < self._next:
            self._next = due
            self._changed.notify()

    def take(self) -> list[Report]:
        """Wait for the next batch. Once it is closed, that is empty."""
        while not self._is_closed:
            self._next = min((due for due, _ in self._waiting.values()), default=math.inf)
            if (wait := self._next - (now := monotonic())) > 0:
                self._changed.wait(min(wait, threading.TIMEOUT_MAX))
                continue
            ripe = [key for key, (due, _) in self._waiting.items() if due <= now + _SETTLING / 2]
            reports = (self._waiting.pop(key)[1].report() for key in ripe)
            if news := [each for each in reports if each != self._told.get(each.alloc_id)]:
                self._told.update((each.alloc_id, each) for each in news)
                return news
        return []

    def forget(self, alloc_id: str) -> None:
        self._waiting.pop(alloc_id, None)
        self._told.pop(alloc_id, None)

    def close(self) -> None:
        self._is_closed = True
        self._changed.notify()
