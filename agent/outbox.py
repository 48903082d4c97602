"""The allocations on which the cluster has yet to hear the latest."""

import math
import threading
from time import monotonic

from ..structs import Report
from .alloc_run import AllocRun

_SETTLING = 0.1
"""Seconds that other news than an end waits. A task that ends sooner costs the store one write."""
_LINGER = 0.01
"""Seconds that an end waits for tasks that have only just started. If they are as brief, all share
one commit and one scheduling cycle."""


class Outbox:
    """Gathers news into batches. Use it with the lock held."""

    def __init__(self, lock: threading.RLock) -> None:
        self._changed = threading.Condition(lock)
        self._ended: dict[str, tuple[float, AllocRun]] = {}
        self._live: dict[str, tuple[float, AllocRun]] = {}
        """Each with the time since which it has waited. The oldest is first."""
        self._told: dict[str, Report] = {}
        self._wake_at = math.inf
        self._is_closed = False

    def put(self, run: AllocRun, *, again: bool = False) -> None:
        """Have it reported, unless nothing is new by then. With `again`, in any case."""
        if again:
            self._told.pop(run.id, None)
        if run.has_ended:
            self._live.pop(run.id, None)
        (self._ended if run.has_ended else self._live).setdefault(run.id, (monotonic(), run))
        if (due := self._due()) < self._wake_at:
            self._wake_at = due
            self._changed.notify()

    def _due(self) -> float:
        ended, live = (
            next(iter(each.values()), [math.inf])[0] for each in (self._ended, self._live)
        )
        return min(ended + _LINGER * bool(self._live), live + _SETTLING)

    def take(self) -> list[Report]:
        """Wait for the next batch. Once it is closed, that is empty."""
        while not self._is_closed:
            self._wake_at = self._due()
            if (wait := self._wake_at - (now := monotonic())) > 0:
                self._changed.wait(min(wait, threading.TIMEOUT_MAX))
                continue
            ripe = [key for key, (since, _) in self._live.items() if since < now - _SETTLING / 2]
            batch, self._ended = [*self._ended.values(), *map(self._live.pop, ripe)], {}
            reports = (run.report() for _, run in batch)
            if news := [each for each in reports if each != self._told.get(each.alloc_id)]:
                self._told.update((each.alloc_id, each) for each in news)
                return news
        return []

    def forget(self, alloc_id: str) -> None:
        for each in (self._ended, self._live, self._told):
            each.pop(alloc_id, None)

    def close(self) -> None:
        self._is_closed = True
        self._changed.notify()
