"""Deleting the folders of allocations that have ended."""

import logging
import os
import subprocess
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import islice

from .folder import AgentFolder, home_of
from .supervisor import disk
from .supervisor.launch import SHARED
from .supervisor.record import RECORD, TaskAttempt

log = logging.getLogger("steppe.agent")
_YOUNG = 60
"""Seconds for which a folder stays unless the disk is nearly full, as its output may be wanted."""
_ROUND = 3600
_AT_ONCE = 200


class Janitor:
    """Keeps a folder for `keep` seconds after its allocation's end, or until room is short."""

    def __init__(
        self, folder: AgentFolder, keep: float, busy: Callable[[], Collection[str]]
    ) -> None:
        self._folder, self._keep, self._busy = folder, keep, busy
        self._next_round = 0.0
        self.hogs: list[TaskAttempt] = []
        """Tasks that have filled the disk. Their files go first, but for their output."""

    def sweep(self) -> None:
        """Delete what is due. Only once in a while, or if room is short, does it look at each."""
        while self.hogs:
            folder = self._folder.of((hog := self.hogs.pop()).alloc_id)
            _delete([f"{folder}/{home_of(hog.task)}", f"{folder}/{SHARED}"])
        if time.monotonic() < self._next_round and not self._needs_room():
            return
        self._next_round = time.monotonic() + min(_ROUND, self._keep)
        ages = self._ages()
        expired = (path for path, age in ages if age > self._keep)
        while batch := [*islice(expired, _AT_ONCE)]:
            _delete(batch)
        kept, count = [(path, age) for path, age in ages if age <= self._keep], 1
        while kept and self._needs_room():
            least = 0 if disk.is_nearly_full(str(self._folder.allocs)) else _YOUNG
            _delete([path for path, age in kept[:count] if age >= least])
            kept, count = kept[count:], min(2 * count, _AT_ONCE)

    def _needs_room(self) -> bool:
        return disk.is_short(str(self._folder.allocs), 0.1, 10_240 * disk.MB)

    def _ages(self) -> list[tuple[str, float]]:
        """List the folders that are no longer needed, oldest first."""
        names = {each.name for each in self._folder.allocs.iterdir()}
        paths = map(self._folder.of, names.difference(self._busy()))
        return sorted(((each, _age(each)) for each in paths), key=lambda pair: -pair[1])


def _age(folder: str) -> float:
    for each in (f"{folder}/{RECORD}", folder):
        with suppress(OSError):
            return time.time() - os.lstat(each).st_mtime
    return 0


def _delete(paths: Sequence[str]) -> None:
    """Delete trees of any depth, and follow no link. Only root needs no right to write in them."""
    if not paths:
        return
    if (done := _run("rm", "-rf", "--", *paths)).returncode and os.geteuid() != 0:
        _run("chmod", "-R", "u+rwX", "--", *paths)
        done = _run("rm", "-rf", "--", *paths)
    if done.returncode:
        log.warning("an old folder stays: %s", done.stderr.partition("\n")[0])


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        env={"PATH": os.environ.get("PATH", os.defpath)},
        check=False,
    )
