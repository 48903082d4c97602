"""How full a disk is, and how much of that is a folder's."""

import os
from contextlib import suppress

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
