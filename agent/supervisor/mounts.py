"""Which of the machine's own disks a path or an open file is on. No disk is asked."""

import os
import re
from typing import NamedTuple

from .processes import read_proc

_COUNTED = b"ext2 ext3 ext4 xfs btrfs f2fs bcachefs overlay".split()
_LOCAL = [*_COUNTED, b"tmpfs", b"zfs"]
"""A call to any other kind, such as NFS, may wait for a server, and the supervisor with it."""
_ESCAPE = re.compile(rb"\\([0-7]{3})")


class Disk(NamedTuple):
    """A local file system."""

    path: str
    """One place at which it is mounted."""
    mount_ids: frozenset[int]
    counts_writes: bool
    """Whether the kernel counts what a process writes to it as `write_bytes`."""
    folders: list[str]
    """Those of the given ones that it holds."""
    mounts: frozenset[str]
    """The places at which any file system is mounted."""


class _Mount(NamedTuple):
    id: int
    device: bytes
    path: str
    kind: bytes


def local_disks(*folders: str) -> list[Disk]:
    """List, once each, the local disks that hold some folders. No path may have a link in it."""
    mounts = [*map(_mount, filter(None, read_proc("self", "mountinfo").split(b"\n")))]
    places, disks = frozenset(each.path for each in mounts), dict[bytes, Disk]()
    for folder in folders:
        if (holder := _holder(folder, mounts)) and holder.kind in _LOCAL:
            ids = frozenset(each.id for each in mounts if each.device == holder.device)
            disk = Disk(holder.path, ids, holder.kind in _COUNTED, [], places)
            disks.setdefault(holder.device, disk).folders.append(folder)
    return [*disks.values()]


def _mount(line: bytes) -> _Mount:
    own, _, rest = line.partition(b" - ")
    number, _, device, _, path, *_ = own.split(b" ")
    path = _ESCAPE.sub(lambda found: bytes([int(found[1], 8)]), path)
    return _Mount(int(number), device, os.fsdecode(path), rest.partition(b" ")[0])


def _holder(path: str, mounts: list[_Mount]) -> _Mount | None:
    """Find the deepest mount above a path. Of two at one place, the later hides the earlier."""
    above = (
        each for each in reversed(mounts) if f"{path}/".startswith(each.path.rstrip("/") + "/")
    )
    return max(above, key=lambda each: len(each.path), default=None)
