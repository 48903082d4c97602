"""When a task must be killed for the room that it takes. Each watch's `look` says why, or ""."""

import os
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from .disk import MB, is_nearly_full
from .traces import Traces

_RESERVE = 4096 * MB
"""The last bytes of a disk, for which tasks answer. Of a small disk, it is the second half."""
_GREED = 3
"""How many times what it leaves a task may take of that."""
_STEPS = 32
"""A task's writes are weighed each time that the free room has changed by one part in so many."""
_FASTEST = 16_000 * MB
"""Bytes a second, which no writer is expected to reach."""
_SOONEST, _SOONEST_AT_REST, _LATEST = 0.003, 0.02, 1.0
_LEAST_SEARCH, _LONGEST_SEARCH = 0.04, 2.0
"""In seconds. Between these, a search for files may take a quarter of the time that is left."""
_GRACE = 2.0
"""Seconds for which a folder that does not grow is spared, so that one that does goes first."""


class FillingWatch:
    """Tells, while there is room left, that a task is filling a disk, in whatever folder."""

    def __init__(self, path: str, limit: int, traces: Traces) -> None:
        """`limit` is the task's `ephemeral_disk`, in MB."""
        self._path, self._limit, self._traces = path, limit * MB, traces
        self.due = 0.0
        """The time for the next `look`. The less is free, the sooner that is."""
        self._most_free: int | None = None
        """The most that has been free since the reserve was broached, if it is."""
        self._broached_at, self._last_free = 0.0, 0
        """When that was, and what was free when its writes were last weighed."""

    def look(self) -> str:
        self.due = (now := monotonic()) + _LATEST
        with suppress(OSError):
            disk = os.statvfs(self._path)
            free, size = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
            is_suspect = self._follow(free, min(size // 2, _RESERVE), now)
            soonest = _SOONEST if is_suspect else _SOONEST_AT_REST
            self.due = now + min(max(free / _FASTEST, soonest), _LATEST)
            return self._judge(free, now) if is_suspect else ""
        return ""

    def _follow(self, free: int, reserve: int, now: float) -> bool:
        """Say whether the reserve has shrunk by another step, while the task wrote."""
        if free >= reserve:
            self._most_free = None
        elif self._most_free is None:
            self._most_free, self._last_free, self._broached_at = free, free, now
            self._traces.begin()
        elif abs(lost := self._last_free - free) > free // _STEPS:
            self._most_free, self._last_free = max(self._most_free, free), free
            return self._traces.update() and lost > 0
        return False

    def _judge(self, free: int, now: float) -> str:
        traces, lost = self._traces, (self._most_free or 0) - free
        booking_fits = 0 < self._limit - traces.written_in_all < free
        if booking_fits or min(lost, traces.written) <= _GREED * free:
            return ""
        seconds = (now - self._broached_at) * free / lost / 4
        taken, path = traces.taken(lost, min(max(seconds, _LEAST_SEARCH), _LONGEST_SEARCH))
        if taken <= _GREED * free:
            return ""
        amounts = f"it had written {traces.written_in_all // MB:,} MB, and {free // MB:,} were left"
        return f'it was filling the disk at {self._path}, in "{path}": {amounts}'


class AllowanceWatch:
    """Tells that a task's folders exceed its `ephemeral_disk` on a disk that is nearly full."""

    def __init__(self, folder: str, limit: int, measure: Callable[[], int]) -> None:
        """`measure` gives the MB that the task uses, and `limit` is those that it may."""
        self._folder, self._limit, self._measure = folder, limit, measure
        self.due = 0.0
        """The time for the next `look`."""
        self._first_excess: tuple[float, int] | None = None

    def look(self) -> str:
        now, used = monotonic(), self._excess()
        self.due = monotonic() + _LATEST
        if used and self._first_excess:
            since, used_then = self._first_excess
            return self._charge(used) if used > used_then or now >= since + _GRACE else ""
        self._first_excess = (now, used) if used else None
        return ""

    def last_look(self) -> str:
        """Judge a task that has ended, and so needs no grace."""
        return self._charge(used) if (used := self._excess()) else ""

    def _excess(self) -> int:
        with suppress(OSError):
            if is_nearly_full(self._folder) and (used := self._measure()) > self._limit:
                return used
        return 0

    def _charge(self, used: int) -> str:
        amounts = f"it used {used:,} MB, and its ephemeral_disk is {self._limit:,} MB"
        return f"the disk was nearly full: {amounts}"
