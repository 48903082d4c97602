"""How full a disk is, and which files take its room."""

import math
import os
from collections.abc import Container, Iterable
from contextlib import suppress
from heapq import heappop, heappush
from itertools import takewhile
from time import monotonic
from typing import NamedTuple

MB = 1 << 20


def is_short(path: str, part: float, most: int) -> bool:
    """Whether less is free than a part of the disk, or of its inodes. `most` bytes are enough."""
    disk = os.statvfs(path)
    lacks_bytes = disk.f_bavail < min(disk.f_blocks * part, most / disk.f_frsize)
    return lacks_bytes or disk.f_favail < min(disk.f_files * part, most / disk.f_frsize)


def is_nearly_full(path: str) -> bool:
    """Whether so little is left that tasks are held to their `ephemeral_disk`."""
    return is_short(path, 0.05, 512 * MB)


def is_full(path: str) -> bool:
    """Whether what is left is needed for the tasks that run already."""
    return is_short(path, 0.01, 32 * MB)


class StoredFile(NamedTuple):
    """A file or a folder, with the bytes that it takes."""

    path: str
    size: int

    @classmethod
    def of(cls, path: str, status: os.stat_result) -> "StoredFile":
        return cls(path, max(status.st_blocks * 512, 4096))


def changed_files(
    mounts: Container[str], folders: Iterable[str], since: float = 0, seconds: float = math.inf
) -> dict[int, StoredFile]:
    """Find, by inode, what has changed under some folders since a time, the newest folders first.

    It follows no link, enters none of the `mounts`, and gives up after so many seconds.
    """
    found, deadline = dict[int, StoredFile](), monotonic() + seconds
    left = sorted((-math.inf, each) for each in folders)
    entered = {each for _, each in left}
    while left and monotonic() < deadline:
        with suppress(OSError), os.scandir(heappop(left)[1]) as entries:
            for entry in takewhile(lambda _: monotonic() < deadline, entries):
                with suppress(OSError):
                    if entry.path in mounts or entry.path in entered:
                        continue
                    if (status := entry.stat(follow_symlinks=False)).st_ctime >= since:
                        found[status.st_ino] = StoredFile.of(entry.path, status)
                    if entry.is_dir(follow_symlinks=False):
                        heappush(left, (-status.st_ctime, entry.path))
    return found
