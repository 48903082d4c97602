"""When a task must be killed for the room that it takes. Each watch's `look` says why, or ""."""

import os
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from .disk import MB, is_nearly_full
from .writes import Writing

_RESERVE = 4096 * MB
"""The last bytes of a disk, for which tasks answer. Of a small disk, it is the second half."""
_GREED = 3
"""How many times what it leaves of the reserve a task may take, within its `ephemeral_disk`."""
_STEPS = 32
"""A task's writes are weighed each time that the free room has changed by one part in so many."""
_FASTEST = 16_000 * MB
"""Bytes a second, which no writer is expected to reach."""
_SOONEST, _SOONEST_AT_REST, _LATEST = 0.003, 0.02, 1.0
_GRACE = 2.0
"""Seconds for which a folder that does not grow is spared, so that one that does goes first."""


class FillingWatch:
    """Tells, while there is room left, that a task is filling a disk, in whatever folder."""

    def __init__(self, path: str, limit: int, weigh: Callable[[], Writing]) -> None:
        """`limit` is the task's `ephemeral_disk`, in MB."""
        self._path, self._limit, self._weigh = path, limit * MB, weigh
        self.due = 0.0
        """The time for the next `look`. The less is free, the sooner that is."""
        self._taken = 0
        self._last: tuple[int, Writing] | None = None
        """What was free when its writes were last weighed, and those."""

    def look(self) -> str:
        self.due = monotonic() + _LATEST
        with suppress(OSError):
            disk = os.statvfs(self._path)
            free, size = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
            has_taken = self._account(free, min(size // 2, _RESERVE))
            soonest = _SOONEST if has_taken else _SOONEST_AT_REST
            self.due = monotonic() + min(max(free / _FASTEST, soonest), _LATEST)
            if has_taken and self._taken > min(max(free, self._limit), _GREED * free):
                return self._charge(free)
        return ""

    def _account(self, free: int, reserve: int) -> bool:
        """Add its share of what the reserve has lost. Say whether it has had one."""
        if free >= reserve:
            self._taken, self._last = 0, None
        elif self._last is None:
            self._last = free, self._weigh()
        elif abs(lost := self._last[0] - free) > free // _STEPS:
            earlier, self._last = self._last[1], (free, self._weigh())
            share = min(lost, self._last[1].since(earlier))
            self._taken = max(0, self._taken + share)
            return share > 0
        return False

    def _charge(self, free: int) -> str:
        files = self._last[1].files if self._last else {}
        where = f', and was writing "{max(files, key=files.__getitem__)}"' if files else ""
        amounts = f"{self._taken // MB:,} MB of its last room, with {free // MB:,} MB left"
        return f"the disk at {self._path} was nearly full: it took {amounts}{where}"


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
