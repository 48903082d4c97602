"""Finding, weighing and signalling processes, through /proc."""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

_TICKS, _PAGE = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
_OWN_SHARE = (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")


class Process(NamedTuple):
    """A process as it was when it was looked at."""

    pid: int
    parent: int
    session: int
    born: int
    """In clock ticks since the boot. It tells a process from a later one with its ID."""
    resident: int
    """In bytes, with all that it shares."""
    is_zombie: bool


def read_proc(pid: int | str, name: str) -> bytes:
    """Read one of a process's files. It is empty if the process has gone, or is not ours to see."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


@cache
def this_boot() -> str:
    """Return the ID that the kernel took when it started."""
    return read_proc("sys", "kernel/random/boot_id").decode().strip()


def this_tick() -> int:
    """Return the time, as `Process.born` counts it."""
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * _TICKS)


def look_at(pid: int | str) -> Process | None:
    """Describe a process, if it exists."""
    if not (fields := read_proc(pid, "stat").rpartition(b")")[2].split()):
        return None
    parent, session, threads, born, pages = (int(fields[each]) for each in (1, 3, 17, 19, 21))
    is_zombie = fields[0] == b"Z" and threads <= 1
    return Process(int(pid), parent, session, born, pages * _PAGE, is_zombie)


def all_processes() -> list[Process]:
    """Describe every process of the machine."""
    return [found for each in os.listdir("/proc") if each.isdecimal() and (found := look_at(each))]


def descendants(ancestors: Iterable[int], among: Iterable[Process]) -> list[Process]:
    """List the children of some processes, and theirs."""
    children, found = defaultdict(list), list[Process]()
    for each in among:
        children[each.parent].append(each)
    for pid in ancestors:
        found += children.pop(pid, ())
    for each in found:
        found += children.pop(each.pid, ())
    return found


class Offspring:
    """Lists this process's descendants again and again, and looks at a stranger only once."""

    def __init__(self) -> None:
        self._strangers = set[tuple[str, int]]()
        """Each one's ID, and the inode of its folder, which a later process would not share."""

    def list(self) -> list[Process]:
        with os.scandir("/proc") as entries:
            present = {(each.name, each.inode()) for each in entries if each.name.isdecimal()}
        self._strangers &= present
        seen = {key: found for key in present - self._strangers if (found := look_at(key[0]))}
        own = descendants([os.getpid()], seen.values())
        # One whose parent ended during the look is judged the next time.
        placed = {0, *(int(name) for name, _ in self._strangers), *(p.pid for p in seen.values())}
        placed -= {os.getpid(), *(each.pid for each in own)}
        self._strangers |= {key for key, each in seen.items() if each.parent in placed}
        return own


def send(number: int, processes: Iterable[Process]) -> int:
    """Signal processes, and never a later one with the same ID. Count those that it reached."""
    reached = 0
    for each in processes:
        with suppress(ProcessLookupError, PermissionError):
            handle = os.pidfd_open(each.pid)
            try:
                if (now := look_at(each.pid)) and now.born == each.born:
                    signal.pidfd_send_signal(handle, number)
                    reached += 1
            finally:
                os.close(handle)
    return reached


def memory_above(limit: int, processes: Collection[Process]) -> int:
    """Return the bytes that processes use if that is above a limit, and else 0.

    Pages that they share count once, and those of files, which the kernel can drop, not at all.
    """
    if sum(each.resident for each in processes) <= limit:
        return 0
    used = sum(map(_own_share, processes))
    return used if used > limit else 0


def _own_share(process: Process) -> int:
    lines = read_proc(process.pid, "smaps_rollup").splitlines()
    kibibytes = [int(line.split()[1]) for line in lines if line.startswith(_OWN_SHARE)]
    return sum(kibibytes) << 10 if kibibytes else process.resident
