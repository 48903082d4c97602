"""How full a disk is, and how much of that is a folder's."""

import os
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

MB = 1 << 20
_FASTEST = 8000 * MB
"""Bytes a second, which no writer is expected to reach."""
_SOONEST, _LATEST = 0.02, 1.0
_GRACE = 2.0
"""Seconds for which a folder that does not grow is spared, so that one that does goes first."""


def is_short(path: str, part: float, most: int) -> bool:
    """Whether less is free than a part of the disk, or of its inodes. `most` bytes are enough."""
    disk = os.statvfs(path)
    lacks_bytes = disk.f_bavail < min(disk.f_blocks * part, most / disk.f_frsize)
    return lacks_bytes or disk.f_favail < min(disk.f_files * part, most / disk.f_frsize)


def is_nearly_full(path: str) -> bool:
    """Whether so little is left that tasks are held to their `ephemeral_disk`."""
    return is_short(path, 0.05, 2048 * MB)


def size_of(folder: str) -> int:
    """Add up the bytes under a folder, as far as they can be seen. No link is followed."""
    total, folders = 0, [folder]
    for each in folders:
        with suppress(OSError), os.scandir(each) as entries:
            for entry in entries:
                with suppress(OSError):
                    total += max(entry.stat(follow_symlinks=False).st_blocks * 512, 4096)
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
    return total


class DiskWatch:
    """Tells when a task is filling its disk. The less is free, the more often it looks."""

    def __init__(self, folder: str, limit: int, measure: Callable[[], int]) -> None:
        """`measure` gives the MB that the task uses, and `limit` is those that it may."""
        self._folder, self._limit, self._measure = folder, limit, measure
        self.due = monotonic() + _SOONEST
        """The time for the next `look`."""
        self._free, self._measure_at = 0, 0.0
        self._first_excess: tuple[float, int] | None = None

    def excess(self) -> int:
        """Return the MB that it uses, if that is above its limit on a disk that is nearly full."""
        with suppress(OSError):
            if is_nearly_full(self._folder) and (used := self._measure()) > self._limit:
                return used
        return 0

    def look(self) -> int:
        """Return its `excess` if the task must be killed for that, and else 0."""
        now, free_before = monotonic(), self._free
        with suppress(OSError):
            disk = os.statvfs(self._folder)
            self._free = disk.f_bavail * disk.f_frsize
        self.due = now + min(max(self._free / _FASTEST, _SOONEST), _LATEST)
        if self._free > free_before - MB and now < self._measure_at:
            return 0
        used, self._measure_at = self.excess(), monotonic() + _LATEST
        if used and self._first_excess:
            since, used_then = self._first_excess
            return used if used > used_then or now >= since + _GRACE else 0
        self._first_excess = (now, used) if used else None
        return 0
