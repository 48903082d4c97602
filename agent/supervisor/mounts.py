"""Which of the machine's own disks a path or an open file is on. No disk is asked."""

import os
import re
from typing import NamedTuple

from .processes import read_proc

_LOCAL = b"ext2 ext3 ext4 xfs btrfs zfs f2fs bcachefs tmpfs overlay".split()
"""A call to any other kind, such as NFS, may wait for a server, and the supervisor with it."""
_ESCAPE = re.compile(rb"\\([0-7]{3})")


class Disk(NamedTuple):
    """A local file system."""

    path: str
    """One place at which it is mounted."""
    mount_ids: frozenset[int]


class _Mount(NamedTuple):
    id: int
    device: bytes
    path: str
    is_local: bool


def local_disks(*paths: str) -> list[Disk]:
    """List, once each, the local disks that hold some paths. These must have no link in them."""
    mounts = [*map(_mount, read_proc("self", "mountinfo").splitlines())]
    holders = {each.device: each for path in paths if (each := _holder(path, mounts))}
    return [
        Disk(holder.path, frozenset(each.id for each in mounts if each.device == device))
        for device, holder in holders.items()
        if holder.is_local
    ]


def _mount(line: bytes) -> _Mount:
    own, _, rest = line.partition(b" - ")
    number, _, device, _, path, *_ = own.split()
    path = _ESCAPE.sub(lambda found: bytes([int(found[1], 8)]), path)
    return _Mount(int(number), device, os.fsdecode(path), rest.split()[0] in _LOCAL)


def _holder(path: str, mounts: list[_Mount]) -> _Mount | None:
    """Find the deepest mount above a path. Of two at one place, the later hides the earlier."""
    above = (
        each for each in reversed(mounts) if f"{path}/".startswith(each.path.rstrip("/") + "/")
    )
    return max(above, key=lambda each: len(each.path), default=None)
