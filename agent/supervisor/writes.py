"""What processes write, as far as /proc shows that."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from .disk import StoredFile
from .mounts import Disk
from .processes import Process, read_proc


class Writing(NamedTuple):
    """What some processes were writing at one moment."""

    files: dict[int, StoredFile]
    """Those on one disk that they had open for writing, by inode."""
    total: int
    """The bytes that they and their ended children had written, to whichever disk."""


def writes_of(processes: Iterable[Process], disk: Disk) -> Writing:
    """Look at what processes are writing now."""
    pids = [each.pid for each in processes]
    counter = b"write_bytes" if disk.counts_writes else b"wchar"  # which has pipes too
    files = {inode: file for pid in pids for inode, file in _open_files(pid, disk)}
    return Writing(files, sum(int(_fields(pid, "io").get(counter, 0)) for pid in pids))


def _open_files(pid: int, disk: Disk) -> Iterator[tuple[int, StoredFile]]:
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as handles:
        for each in handles:
            with suppress(OSError):
                may_write = each.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
                if may_write and _mount_id(pid, each.name) in disk.mount_ids:
                    yield (found := each.stat()).st_ino, StoredFile.of(os.readlink(each), found)


def _mount_id(pid: int, handle: str) -> int:
    return int(_fields(pid, f"fdinfo/{handle}").get(b"mnt_id", -1))


def _fields(pid: int, name: str) -> dict[bytes, bytes]:
    parts = (line.partition(b":") for line in read_proc(pid, name).splitlines())
    return {key: value for key, _, value in parts}
