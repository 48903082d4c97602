"""The reconciler for service and batch jobs. It takes values, and has no store or clock."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from enum import IntEnum, auto
from itertools import count, islice
from typing import NamedTuple

from ..state.fleet import Fleet
from ..state.rows import INTERRUPTED, MIGRATE, OUT_OF_CONTACT, REPLACED, AllocRow
from ..structs import (
    ClientStatus,
    DesiredStatus,
    DisconnectStrategy,
    Job,
    NodeStatus,
    TaskGroup,
    Trigger,
)
from . import changes as why
from .changes import Changes, Slot, Wake, is_outdated, node_status, unknown_since
from .reconnect import original_survives
from .reschedule import failure_time, next_retry
from .updates import UpdateKinds

_DUE_WINDOW = timedelta(seconds=1)
_LEAST_KILL_TIMEOUT = timedelta(seconds=5)


class _Fate(IntEnum):
    """How an allocation holds its slot. When there are too many, the lowest go first."""

    MIGRATING = auto()
    FAILED = auto()
    KEPT = auto()
    FINISHED = auto()
    STRANDED = auto()
    """Lost, but its node may not have stopped it yet."""
    UNKNOWN = auto()


class _Holder(NamedTuple):
    fate: _Fate
    number: int
    row: AllocRow


def reconcile(
    job: Job | None, rows: Sequence[AllocRow], fleet: Fleet, *, eval_id: str, now: datetime
) -> Changes:
    """Say what must change. Once that is applied, asking again proposes no further work."""
    changes = Changes()
    wanted = (
        {group.name: group for group in job.groups if group.count} if job and not job.stop else {}
    )
    by_group: dict[str, list[AllocRow]] = {name: [] for name in wanted}
    for row in rows:
        changes.lose_if_stranded(row, fleet)
        if row.group in wanted:
            by_group[row.group].append(row)
        elif not row.terminal:
            changes.stop(row, why.UNNEEDED, lost=node_status(fleet, row) is NodeStatus.DOWN)
    for name, group in wanted.items():
        assert job is not None
        _Group(job, group, fleet, changes, eval_id, now).reconcile(by_group[name])
    return changes


class _Group:
    def __init__(
        self,
        job: Job,
        group: TaskGroup,
        fleet: Fleet,
        changes: Changes,
        eval_id: str,
        now: datetime,
    ) -> None:
        self.job, self.group, self.fleet, self.changes = job, group, fleet, changes
        self.eval_id, self.now = eval_id, now
        self.disconnect = group.disconnect or DisconnectStrategy()
        self.kinds = UpdateKinds(job)
        self.holders: list[_Holder] = []
        self.returning: list[AllocRow] = []
        self.vacated: dict[int, AllocRow] = {}
        """By index, the latest allocation that left its slot and has no successor."""

    def reconcile(self, rows: Sequence[AllocRow]) -> None:
        for row in rows:
            if fate := self._ended(row) if row.terminal else self._live(row):
                self.holders.append(_Holder(fate, row.index, row))
        for row in self.returning:
            self._reconnect(row)
        holders = self._without_surplus()
        for holder in holders:
            self._tend(holder)
        self._fill({holder.number for holder in holders}, self.group.count - len(holders))

    def _ended(self, row: AllocRow) -> _Fate | None:
        if self.job.type.finishes and is_outdated(row, self.job):
            return None
        if (
            self.job.type.finishes
            and row.client_status is ClientStatus.COMPLETE
            and not row.flags & INTERRUPTED
        ):
            return _Fate.FINISHED
        failed = (
            row.client_status is ClientStatus.FAILED and row.desired_status is DesiredStatus.RUN
        )
        if row.flags & REPLACED:
            if failed and row.flags & OUT_OF_CONTACT:
                self.changes.stop(row, why.RECONNECTED)
            return None
        if row.job.create_index != self.job.create_index:
            return None
        if failed:
            return _Fate.FAILED
        if row.client_status is ClientStatus.LOST and self.disconnect.stop_on_client_after:
            lost_at = [each.time for each in row.full.history if each.status is ClientStatus.LOST]
            if lost_at and self._stranded(row, lost_at[-1]):
                return _Fate.STRANDED
        self.vacated[row.index] = row
        return None

    def _live(self, row: AllocRow) -> _Fate | None:
        node, rule = node_status(self.fleet, row), self.disconnect
        cut_off = node is NodeStatus.DISCONNECTED or (node is NodeStatus.DOWN and not rule.replace)
        if row.client_status is ClientStatus.UNKNOWN:
            return self._unknown(row, unknown_since(row, self.now), node)
        if cut_off and rule.lost_after and row.client_status is ClientStatus.RUNNING:
            self.changes.disconnect(row, self.now)
            return self._unknown(row, self.now, node)
        if node is NodeStatus.DISCONNECTED:
            return self._lose(row)
        if row.flags & MIGRATE and not row.flags & REPLACED:
            return _Fate.MIGRATING
        if node is NodeStatus.DOWN:
            return self._lose(row)
        if row.flags & OUT_OF_CONTACT and node is NodeStatus.READY:
            self.returning.append(row)
            return None
        return None if row.flags & REPLACED and row.flags & OUT_OF_CONTACT else _Fate.KEPT

    def _unknown(self, row: AllocRow, since: datetime, node: NodeStatus) -> _Fate | None:
        expiry = since + self.disconnect.lost_after
        given_up = node is NodeStatus.DOWN and self.disconnect.replace
        if expiry <= self.now or given_up or not self.fleet.get(row.node_id):
            return self._lose(row)
        self.changes.wakes.append(Wake(expiry, Trigger.MAX_DISCONNECT_TIMEOUT, row))
        return None if row.flags & REPLACED else _Fate.UNKNOWN

    def _lose(self, row: AllocRow) -> _Fate | None:
        self.changes.stop(row, why.LOST, lost=True)
        if row.flags & REPLACED:
            return None
        if self.disconnect.stop_on_client_after and self._stranded(row, self.now):
            return _Fate.STRANDED
        self.vacated[row.index] = row
        return None

    def _stranded(self, row: AllocRow, lost_at: datetime) -> bool:
        kill = max([_LEAST_KILL_TIMEOUT, *(task.kill_timeout for task in self.group.tasks)])
        safe_at = lost_at + (self.disconnect.stop_on_client_after or timedelta(0)) + kill
        if safe_at > self.now:
            self.changes.wakes.append(Wake(safe_at, Trigger.MAX_DISCONNECT_TIMEOUT, row))
        return safe_at > self.now

    def _reconnect(self, row: AllocRow) -> None:
        rivals = [each for each in self.holders if each.number == row.index]
        rule = self.disconnect.reconcile
        beaten = any(
            each.fate is _Fate.FINISHED
            or (each.fate is _Fate.KEPT and not original_survives(row.full, each.row.full, rule))
            for each in rivals
        )
        if beaten or row.flags & MIGRATE or is_outdated(row, self.job):
            self.changes.stop(row, why.RECONNECTED if rivals else why.UNNEEDED)
            self.vacated[row.index] = row
            return
        for each in rivals:
            self.holders.remove(each)
            if each.fate is not _Fate.STRANDED:
                self.changes.stop(each.row, why.RECONNECTED)
        self.changes.reconnect(row, self.now)
        self.holders.append(_Holder(_Fate.KEPT, row.index, row))

    def _without_surplus(self) -> list[_Holder]:
        """Drop second holders of a name, then the surplus. An `unknown` one is never stopped."""

        def rank(each: _Holder) -> tuple[int, int]:
            # A finished allocation keeps its slot, but is no reason to stop a lower index.
            return (_Fate.KEPT if each.fate is _Fate.FINISHED else each.fate), -each.number

        kept: dict[int, _Holder] = {}
        for holder in sorted(self.holders, key=rank, reverse=True):
            if holder.number not in kept and len(kept) < self.group.count:
                kept[holder.number] = holder
            elif holder.fate <= _Fate.KEPT:
                self.changes.stop(holder.row, why.UNNEEDED)
        return sorted(kept.values(), key=lambda each: each.number)

    def _tend(self, holder: _Holder) -> None:
        fate, number, row = holder
        changes, slots = self.changes, self.changes.slots[self.group.name]
        if fate is _Fate.MIGRATING:
            changes.stop(row, why.MIGRATING, kind="migrate")
            slots.append(Slot(number, row))
        elif slot := self._retry(holder):
            slots.append(slot)
            changes.counts[row.group]["place"] += 1
        elif self._needs_update(holder):
            changes.outdated.append(row)
        else:
            changes.ignore(row)

    def _needs_update(self, holder: _Holder) -> bool:
        row = holder.row
        if not is_outdated(row, self.job):
            return False
        if holder.fate is _Fate.FAILED:
            return self.kinds.destructive(row.job, row.group)
        # The applier takes no update for a node that is initializing.
        return holder.fate is _Fate.KEPT and node_status(self.fleet, row) is NodeStatus.READY

    def _retry(self, holder: _Holder) -> Slot | None:
        """The replacement for a failed or unknown allocation, if it is due."""
        fate, number, row = holder
        if fate is _Fate.FAILED:
            since, description = failure_time(row.full, self.now), why.RESCHEDULED
        elif fate is _Fate.UNKNOWN and self.disconnect.replace:
            just_now = row.client_status is not ClientStatus.UNKNOWN
            since, description = self.now if just_now else unknown_since(row, self.now), ""
        else:
            return None
        if (retry := next_retry(row.full, self.group.reschedule, since)) is None:
            return None
        if retry.due <= self.now + _DUE_WINDOW or row.full.follow_up_eval_id == self.eval_id:
            return Slot(number, row, description, retry.delay)
        if not self._needs_update(holder):
            self.changes.wakes.append(Wake(retry.due, Trigger.ALLOC_RESCHEDULE, row))
        return None

    def _fill(self, taken: set[int], missing: int) -> None:
        """Replacements keep the names of those lost just now; others take the lowest free."""
        if missing <= 0:
            return
        lost = sorted(n for n, row in self.vacated.items() if n not in taken and not row.terminal)[
            :missing
        ]
        taken = taken.union(lost)
        numbers = lost + list(islice((n for n in count() if n not in taken), missing - len(lost)))
        vacated = self.vacated
        self.changes.slots[self.group.name] += [Slot(n, vacated.get(n)) for n in numbers]
        self.changes.counts[self.group.name]["place"] += missing
