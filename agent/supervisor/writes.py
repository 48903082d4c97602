"""What processes write to a disk, as far as /proc shows that."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from .mounts import Disk
from .processes import Process, read_proc


class Writing(NamedTuple):
    """What some processes were writing at one moment."""

    files: dict[str, int]
    """The bytes of each file on the disk that they had open for writing, by its path."""
    total: int
    """The bytes that they and their ended children had written, to any file or pipe."""

    def since(self, earlier: "Writing") -> int:
        """Estimate the most bytes by which they have filled the disk between the two moments.

        Files that were made and closed in between are not seen. So processes that leave files
        behind are taken to have put all that they wrote into such.
        """
        written = max(0, self.total - earlier.total)
        if any(map(os.path.exists, earlier.files.keys() - self.files.keys())):
            return written
        new = sum(size for path, size in self.files.items() if path not in earlier.files)
        kept = self.files.keys() & earlier.files.keys()
        return min(new, written) + sum(self.files[each] - earlier.files[each] for each in kept)


def writes_of(processes: Iterable[Process], disk: Disk) -> Writing:
    """Look at what processes are writing now."""
    pids = [each.pid for each in processes]
    files = {path: size for pid in pids for path, size in _open_files(pid, disk)}
    return Writing(files, sum(map(_written, pids)))


def _written(pid: int) -> int:
    counts = _fields(pid, "io")  # only the second has what is written through mmap
    return max(int(counts.get(each, 0)) for each in (b"wchar", b"write_bytes"))


def _open_files(pid: int, disk: Disk) -> Iterator[tuple[str, int]]:
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as handles:
        for each in handles:
            with suppress(OSError):
                may_write = each.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
                if may_write and _mount_id(pid, each.name) in disk.mount_ids:
                    yield os.readlink(each), each.stat().st_blocks * 512


def _mount_id(pid: int, handle: str) -> int:
    return int(_fields(pid, f"fdinfo/{handle}").get(b"mnt_id", -1))


def _fields(pid: int, name: str) -> dict[bytes, bytes]:
    parts = (line.partition(b":") for line in read_proc(pid, name).splitlines())
    return {key: value for key, _, value in parts}
