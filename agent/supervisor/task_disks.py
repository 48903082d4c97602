"""The disks that one task writes to, and the watches on them."""

import math
import pwd
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, partial
from time import monotonic

from .disk import MB, StoredFile, changed_files, is_full
from .disk_watch import AllowanceWatch, FillingWatch
from .launch import SHARED, StartOrder, acting_as
from .mounts import Disk, local_disks
from .processes import Offspring
from .traces import Traces
from .writes import writes_of

_FIRST_LOOK = 0.02
"""Seconds. A task that ends sooner costs nothing here."""


class TaskDisks:
    """Watches those of its own folders, of its working folder and of /tmp."""

    def __init__(
        self, order: StartOrder, account: pwd.struct_passwd, work_dir: str, offspring: Offspring
    ) -> None:
        self._limit, self._account, self._offspring = order.disk, account, offspring
        self._own = [f"{order.folder}/{each}" for each in (SHARED, order.home)]
        self._folders = *self._own, work_dir, "/tmp"
        self._allowance = AllowanceWatch(order.folder, order.disk, self._megabytes)
        self.due = monotonic() + _FIRST_LOOK
        """The time for the next `look`."""
        self._has_filled_own = False

    def look(self) -> str:
        """Say why the task must be killed, if it must."""
        for watch, is_own in self._watches.items():
            if monotonic() >= watch.due and (charge := watch.look()):
                self.due, self._has_filled_own = math.inf, is_own
                return charge
        self.due = min(each.due for each in self._watches)
        return ""

    def last_look(self) -> str:
        """Say whether a task that has failed had filled the disk, between two looks."""
        self._has_filled_own = bool(charge := self._allowance.last_look())
        return charge

    def must_be_cleared(self) -> bool:
        """Whether it has filled the disk of its own folders, and those exceed their allowance."""
        return self._has_filled_own and self._megabytes() > self._limit

    def full_ones(self) -> list[str]:
        """Name those that are full."""
        with suppress(OSError):
            return [each.path for each in self._disks if is_full(each.path)]
        return []

    @cached_property
    def _disks(self) -> list[Disk]:
        return local_disks(*self._folders)

    @cached_property
    def _watches(self) -> dict[FillingWatch | AllowanceWatch, bool]:
        """Each with whether it is on the disk of its own folders."""
        watches: dict[FillingWatch | AllowanceWatch, bool] = {}
        for disk in self._disks:
            own = [each for each in disk.folders if each in self._own]
            traces = self._traces_on(disk, own, {*disk.folders} - {*own})
            watches[FillingWatch(disk.path, self._limit, traces)] = bool(own)
        return watches | {self._allowance: True}

    def _traces_on(self, disk: Disk, own: list[str], shared: set[str]) -> Traces:
        scan = partial(self._changed_files, disk.mounts)
        return Traces(lambda: writes_of(self._offspring.list(), disk), scan, own, shared)

    def _changed_files(
        self, mounts: frozenset[str], folders: Iterable[str], *bounds: float
    ) -> dict[int, StoredFile]:
        with acting_as(self._account):
            return changed_files(mounts, folders, *bounds)

    def _megabytes(self) -> int:
        return sum(each.size for each in self._changed_files(frozenset(), self._own).values()) // MB
