"""The reconciler for service and batch jobs. It takes values, and has no store or clock."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from enum import IntEnum, auto
from heapq import merge
from itertools import chain, count, filterfalse
from operator import attrgetter
from typing import NamedTuple

import attrs

from ...state.columns.fleet import Fleet
from ...state.tables.rows import (
    CANARY,
    CANCELLED,
    DRAINED,
    MIGRATE,
    OUT_OF_CONTACT,
    REPLACED,
    RESCHEDULE,
    TIMED_OUT,
    AllocRow,
)
from ...structs.alloc import ClientStatus
from ...structs.evaluation import Trigger
from ...structs.job import Job, TaskGroup
from ...structs.node import NodeStatus
from ...structs.policies import DisconnectStrategy
from ...structs.volume import has_own_volumes
from . import changes as why
from .allocs import JobAllocs
from .changes import Changes, Slot, Wake, is_left_behind, is_outdated, node_status, unknown_since
from .lazy import LazyQueue
from .recovery import DUE_WINDOW, failure_time, next_retry, original_survives
from .roles import (
    DELAYED,
    DUE,
    FAILURES,
    FINISHED,
    FREE,
    IDLE,
    OUTDATED,
    OWED,
    SPENT,
    UNSETTLED,
    ended_role,
    has_failed,
    has_finished,
    is_done,
)
from .slot_table import SettledSlots
from .updates import UpdateKinds

_NO_STRATEGY = DisconnectStrategy()
_LEAST_KILL_TIMEOUT = timedelta(seconds=5)


class _Fate(IntEnum):
    """How an allocation holds its slot. When there are too many, the lowest give theirs up."""

    STRANDED = auto()
    """Lost, but its node may not have stopped it yet."""
    UNKNOWN = auto()
    MIGRATING = auto()
    FAILED = auto()
    KEPT = auto()
    FINISHED = auto()


class _Holder(NamedTuple):
    fate: _Fate
    number: int
    row: AllocRow


def reconcile(
    job: Job | None,
    allocs: JobAllocs,
    fleet: Fleet,
    *,
    eval_id: str,
    now: datetime,
    canary_quotas: Mapping[str, int],
    held: Collection[str],
) -> Changes:
    """Say what must change. Once that is applied, asking again proposes no further work.

    Canaries are reconciled apart, as a group of their own. `held` names the groups that their
    deployment keeps from growing, for which it matters that a new allocation replaces a lost one.
    """
    changes, rows = Changes(), allocs.rows
    active = job if job and not job.stop else None
    groups = [group for group in active.groups if group.count] if active else []
    by_group: dict[str, list[AllocRow]] = {group.name: [] for group in groups}
    canaries: dict[str, list[AllocRow]] = {name: [] for name in canary_quotas}
    for key, settled in allocs.sets.items():
        name, are_canaries = key
        if name not in by_group or (are_canaries and name not in canaries):
            allocs.unsettle(settled, settled.held())
    for row in rows:
        changes.lose_if_stranded(row, fleet)
        is_canary = row.flags & CANARY
        if not is_canary and row.group in by_group:
            by_group[row.group].append(row)
        elif is_canary and active and row.group in canaries and not is_outdated(row, active):
            canaries[row.group].append(row)
        elif not row.terminal:
            changes.stop(row, why.UNNEEDED, lost=node_status(fleet, row) is NodeStatus.DOWN)
        elif active and has_failed(row) and not active.type.finishes:
            # It would otherwise be kept for a retry, and claim its slot if the group came back.
            changes.stop(row, why.UNNEEDED)
    goes_on = _versions_that_go_on(active, rows) if active and active.gang else ()
    for group in groups:
        assert active is not None
        name = group.name
        own = _Group(active, group, allocs, fleet, changes, eval_id, now, goes_on)
        own.fill(own.reconcile(by_group[name]), held=name in held)
        changes.absent[name] = len(changes.slots[name]) + own.idle
        if own.spent:
            changes.spent[name] = own.spent
        if name in canaries:
            trial = attrs.evolve(group, count=canary_quotas[name])
            own = _Group(active, trial, allocs, fleet, changes, eval_id, now)
            taken = changes.canaries[name] = LazyQueue.of(own.reconcile(canaries[name]))
            taken += LazyQueue(own.settled.held(), own.settled.holders)
    return changes


def _versions_that_go_on(gang: Job, rows: Sequence[AllocRow]) -> set[int]:
    """By index, those whose members are updated in place. Their finished ones still count."""
    kinds, live = UpdateKinds(gang), [r for r in rows if not r.terminal and is_outdated(r, gang)]
    if any(kinds.destructive(row.job, row.group) for row in live):
        return set()
    return {r.job.job_modify_index for r in live if r.job.create_index == gang.create_index}


def _departure(row: AllocRow) -> tuple[bool, int]:
    """Orders allocations by when they left their slots. One still live leaves in this plan."""
    return not row.terminal, row.modify_index


class _Group:
    """First each allocation gets a fate, or None if it holds no slot. Then the slots are tended."""

    def __init__(
        self,
        job: Job,
        group: TaskGroup,
        allocs: JobAllocs,
        fleet: Fleet,
        changes: Changes,
        eval_id: str,
        now: datetime,
        goes_on: Collection[int] = (),
    ) -> None:
        self.job, self.group, self.fleet, self.changes = job, group, fleet, changes
        self.eval_id, self.now = eval_id, now
        self.disconnect = group.disconnect or _NO_STRATEGY
        self.finishes = job.type.finishes
        self._halting = DRAINED | RESCHEDULE | (MIGRATE if job.run_once else 0)
        self.kinds = UpdateKinds(job)
        self.holders: list[_Holder] = []
        self._given_up: set[str] = set()
        self._goes_on = goes_on
        is_whole = job.group(group.name) is group  # and not only its canaries
        self._allocs, self.settled = allocs, allocs.settled((group.name, not is_whole))
        self._is_sweep = self.finishes and not job.gang
        by_index = has_own_volumes(group) or self._is_sweep
        self._end = group.count if is_whole and by_index else math.inf
        """No index from here on is kept in place of a lower one, which has other data or work."""
        self.idle = self.spent = 0
        """How many hold a slot in which nothing runs, and how many of them for good."""
        self.returning: list[AllocRow] = []
        self.vacated: dict[int, AllocRow] = {}
        """By index, the latest allocation that left its slot and has no successor."""

    def reconcile(self, rows: Sequence[AllocRow]) -> set[int]:
        """Return the indexes that are taken, other than the settled ones."""
        allocs, settled = self._allocs, self.settled
        if self._end < len(settled.roles):
            for role in (FINISHED, *FAILURES) if self._is_sweep else (FINISHED,):
                settled.forget(role, self.group.count)
            rows = [*rows, *allocs.unsettle(settled, settled.held(self.group.count))]
        self._give_fates(rows)
        if self.returning:
            self._reconnect_all()
        # A surplus may cost any allocation its slot.
        if settled.holders + len({each.number for each in self.holders}) > self.group.count:
            self._give_fates(allocs.unsettle(settled, settled.held()))
        holders = self._without_surplus() if self.holders else ()
        for holder in holders:
            self._tend(holder)
        if due := settled.counts[DUE]:
            tended = self.changes.slots[self.group.name]
            retries = _retries(allocs.rows_of(settled, settled.numbers(DUE)), self.group, self.now)
            in_order = merge(tended, retries, key=attrgetter("number"))
            self.changes.slots[self.group.name] = LazyQueue(in_order, len(tended) + due)
            self.changes.counts[self.group.name]["place"] += due
        if ignored := settled.holders - settled.counts[OUTDATED] - due:
            self.changes.counts[self.group.name]["ignore"] += ignored
        self.idle += settled.counts[DELAYED] + settled.counts[SPENT]
        self.spent += settled.counts[SPENT]
        return {holder.number for holder in holders}

    def _give_fates(self, rows: Sequence[AllocRow]) -> None:
        for row in rows:
            if fate := self._ended(row) if row.terminal else self._live(row):
                self.holders.append(_Holder(fate, row.index, row))

    def _ended(self, row: AllocRow) -> _Fate | None:
        if row.client_status is ClientStatus.LOST and self._may_still_run(row):
            return _Fate.STRANDED
        if self.finishes and is_left_behind(row, self.job) and not is_done(row, self.job):
            if not (row.job.job_modify_index in self._goes_on and has_finished(row)):
                return None
            self.changes.notes.append((row, {"job": self.job}))
            return _Fate.FINISHED
        role = ended_role(row, self.job, self.kinds)
        if role is FINISHED:
            return _Fate.FINISHED
        if role is not IDLE:
            return _Fate.FAILED if role in (UNSETTLED, SPENT) else self._vacate(row)
        if row.flags & REPLACED and row.flags & OUT_OF_CONTACT and has_failed(row):
            self.changes.stop(row, why.UNNEEDED)
        return None

    def _live(self, row: AllocRow) -> _Fate | None:
        node = node_status(self.fleet, row)
        if row.flags & (CANCELLED | TIMED_OUT) and is_done(row, self.job):
            self.changes.stop(row, why.CANCELLED, lost=node is NodeStatus.DOWN)
            return _Fate.FINISHED
        if row.flags & self._halting and not is_left_behind(row, self.job):
            return self._halt(row, node)
        if row.client_status is ClientStatus.UNKNOWN:
            return self._unknown(row, unknown_since(row, self.now), node)
        if node is NodeStatus.DISCONNECTED:
            return self._cut_off(row, node)
        if row.flags & MIGRATE and not row.flags & REPLACED:
            return _Fate.MIGRATING
        if node is NodeStatus.DOWN:
            return self._lose(row) if self.disconnect.replace else self._cut_off(row, node)
        if not row.flags & OUT_OF_CONTACT:
            return _Fate.KEPT
        if node is NodeStatus.READY:
            self.returning.append(row)
            return None
        return None if row.flags & REPLACED else _Fate.KEPT

    def _halt(self, row: AllocRow, node: NodeStatus) -> _Fate | None:
        """Batch work, or work that runs once, that stops now and is replaced later or never."""
        self.changes.stop(row, why.MIGRATING, lost=node is NodeStatus.DOWN)
        if row.flags & REPLACED:
            return None
        for_good = row.flags & DRAINED and not row.flags & RESCHEDULE
        return _Fate.FINISHED if for_good else _Fate.FAILED

    def _cut_off(self, row: AllocRow, node: NodeStatus) -> _Fate | None:
        may_wait = self.disconnect.lost_after and self.fleet.get(row.node_id)
        if not may_wait or row.client_status is not ClientStatus.RUNNING:
            return self._lose(row)
        self.changes.disconnect(row, self.now)
        return self._unknown(row, self.now, node)

    def _unknown(self, row: AllocRow, since: datetime, node: NodeStatus) -> _Fate | None:
        expiry = since + self.disconnect.lost_after
        given_up = node is NodeStatus.DOWN and self.disconnect.replace
        if expiry <= self.now or given_up or not self.fleet.get(row.node_id):
            return self._lose(row)
        self.changes.wakes.append(Wake(expiry, Trigger.MAX_DISCONNECT_TIMEOUT, row))
        return None if row.flags & REPLACED else _Fate.UNKNOWN

    def _lose(self, row: AllocRow) -> _Fate | None:
        self.changes.stop(row, why.LOST, lost=True)
        if self.job.run_once and not (is_left_behind(row, self.job) or row.flags & REPLACED):
            return _Fate.FAILED
        return _Fate.STRANDED if self._may_still_run(row) else self._vacate(row)

    def _vacate(self, row: AllocRow) -> None:
        """The oldest is not always the first to leave: an original can outlive its stand-in."""
        if row.flags & REPLACED:
            return
        earlier = self.vacated.get(number := row.index)
        if earlier is None or _departure(row) >= _departure(earlier):
            self.vacated[number] = row

    def _may_still_run(self, row: AllocRow) -> bool:
        """Whether a lost allocation's node is yet to stop it. If so, wake when it has."""
        patience = self.disconnect.stop_on_client_after
        is_last = self.job.run_once and not is_left_behind(row, self.job)
        if not patience or row.flags & REPLACED or is_last:
            return False
        losses = [each.time for each in row.full.history if each.status is ClientStatus.LOST]
        if row.terminal and not losses:
            return False
        kill = max([_LEAST_KILL_TIMEOUT, *(task.kill_timeout for task in self.group.tasks)])
        safe_at = max(losses, default=self.now) + patience + kill
        if safe_at > self.now:
            self.changes.wakes.append(Wake(safe_at, Trigger.MAX_DISCONNECT_TIMEOUT, row))
        return safe_at > self.now

    def _reconnect_all(self) -> None:
        by_number: defaultdict[int, list[_Holder]] = defaultdict(list)
        for holder in self.holders:
            by_number[holder.number].append(holder)
        # The newest first, so that each meets only what replaced it.
        for row in reversed(self.returning):
            by_number[row.index] = self._reconnect(row, by_number[row.index])
        self.holders = [holder for holders in by_number.values() for holder in holders]

    def _reconnect(self, row: AllocRow, rivals: list[_Holder]) -> list[_Holder]:
        """Decide between a returning allocation and those with its name. Return who stays."""
        marked = row.flags & MIGRATE or row.full.force_reschedule
        if marked or is_outdated(row, self.job) or any(self._beats(each, row) for each in rivals):
            self._stop_loser(row, rivals)
            self._vacate(row)
            return rivals
        winner = [_Holder(_Fate.KEPT, row.index, row)]
        for rival in rivals:
            if rival.fate is not _Fate.STRANDED:
                self._stop_loser(rival.row, winner)
        self.changes.reconnect(row, self.now)
        return winner

    def _beats(self, rival: _Holder, row: AllocRow) -> bool:
        if rival.fate is not _Fate.KEPT:
            return rival.fate is _Fate.FINISHED
        # A stand-in can be cut off too, and return to find its original back.
        if rival.row.seq < row.seq:
            return original_survives(rival.row.full, row.full, self.disconnect.reconcile)
        return not original_survives(row.full, rival.row.full, self.disconnect.reconcile)

    def _stop_loser(self, row: AllocRow, winners: Sequence[_Holder]) -> None:
        stood_in = any(each.row.seq < row.seq for each in winners)
        self.changes.stop(row, why.RECONNECTED if stood_in else why.UNNEEDED)

    def _without_surplus(self) -> list[_Holder]:
        """Drop second holders of a name, then the surplus.

        One that is out of contact is never stopped, and is no reason to stop another.
        """
        kept: dict[int, _Holder] = {}
        # A promoted canary wins its name from the earlier version.
        best_first = sorted(
            self.holders,
            key=lambda each: (-each.fate, each.number, -each.row.job.job_modify_index),
        )
        for holder in best_first:
            namesake = kept.get(holder.number)
            if namesake is None and len(kept) < self.group.count and holder.number < self._end:
                kept[holder.number] = holder
            elif self._is_sweep and holder.row.terminal and holder.number >= self._end:
                continue  # it counts again if the count is raised
            elif _Fate.UNKNOWN < holder.fate < _Fate.FINISHED:
                self._stop_surplus(holder.row, namesake)
        return [kept[number] for number in sorted(kept)]

    def _stop_surplus(self, row: AllocRow, namesake: _Holder | None) -> None:
        # A batch allocation may have finished while it was out of contact.
        stood_in = namesake is not None and namesake.row.full.next_allocation == row.id
        lost = not row.terminal and node_status(self.fleet, row) is NodeStatus.DOWN
        self.changes.stop(row, why.RECONNECTED if stood_in else why.UNNEEDED, lost=lost)

    def _tend(self, holder: _Holder) -> None:
        fate, number, row = holder
        changes, slots = self.changes, self.changes.slots[self.group.name]
        if fate is _Fate.MIGRATING:
            lost = node_status(self.fleet, row) is NodeStatus.DOWN
            changes.stop(row, why.MIGRATING, lost=lost, kind="migrate")
            slots.append(Slot(number, row))
        elif slot := self._retry(holder):
            slots.append(slot)
            changes.counts[row.group]["place"] += 1
        elif self._needs_update(holder):
            changes.outdated.append(row)
        else:
            changes.ignore(row)
            self.idle += fate in (_Fate.FAILED, _Fate.STRANDED)
            self.spent += fate is _Fate.FAILED and row.id in self._given_up

    def _needs_update(self, holder: _Holder) -> bool:
        row = holder.row
        if not is_outdated(row, self.job):
            return False
        # The applier takes no update in place for a node that is initializing.
        if holder.fate is _Fate.KEPT and node_status(self.fleet, row) is NodeStatus.READY:
            return True
        replaceable = holder.fate in (_Fate.KEPT, _Fate.FAILED)
        return replaceable and self.kinds.destructive(row.job, row.group)

    def _retry(self, holder: _Holder) -> Slot | None:
        """The replacement for a failed or unknown allocation, if it is due."""
        fate, number, row = holder
        if fate is _Fate.FAILED:
            since = failure_time(row.full, self.now)
            description = "" if row.flags & RESCHEDULE else why.RESCHEDULED
        elif fate is _Fate.UNKNOWN and self.disconnect.replace:
            just_now = row.client_status is not ClientStatus.UNKNOWN
            since, description = self.now if just_now else unknown_since(row, self.now), ""
        else:
            return None
        policy = None if self.job.run_once else self.group.reschedule
        if (retry := next_retry(row.full, policy, since)) is None:
            self._given_up.add(row.id)
            return None
        soon = self.now + min(DUE_WINDOW, retry.delay / 2)
        if retry.due <= soon or row.full.follow_up_eval_id == self.eval_id:
            return Slot(number, row, description, retry.delay)
        self.changes.wakes.append(Wake(retry.due, Trigger.ALLOC_RESCHEDULE, row))
        return None

    def fill(self, taken: set[int], *, held: bool) -> None:
        """Add a slot for each allocation that the group lacks."""
        if (missing := self.group.count - self.settled.holders - len(taken)) <= 0:
            return
        if held:
            self._give_fates(self._allocs.unsettle(self.settled, self.settled.numbers(FREE)))
        slots, name, vacated = self.changes.slots, self.group.name, self.vacated
        owed = sorted([n for n, row in vacated.items() if self._is_owed_a_successor(row, held)])
        empty = _empty_slots(self._allocs, self.settled, vacated, owed, taken, self._end)
        tended = slots.get(name, ())
        slots[name] = LazyQueue(chain(tended, empty), len(tended) + missing)
        self.changes.counts[name]["place"] += missing

    def _is_owed_a_successor(self, row: AllocRow, held: bool) -> bool:
        """What ended under an earlier version may have been surplus."""
        if row.terminal and is_left_behind(row, self.job):
            return held and row.full.desired_description != why.UNNEEDED
        return True


def _retries(rows: Iterable[AllocRow], group: TaskGroup, now: datetime) -> Iterator[Slot]:
    """Yield the replacements of failed allocations whose next attempts are due."""
    for row in rows:
        if retry := next_retry(row.full, group.reschedule, failure_time(row.full, now)):
            yield Slot(row.index, row, why.RESCHEDULED, retry.delay)


def _empty_slots(
    allocs: JobAllocs,
    settled: SettledSlots,
    vacated: Mapping[int, AllocRow],
    owed: Sequence[int],
    taken: set[int],
    end: float,
) -> Iterator[Slot]:
    """Replacements keep the names that they replace; new ones take the lowest free."""
    if owed or settled.roles:
        first = (n for n in merge(owed, settled.numbers(OWED)) if n < end)
        for number, row in allocs.read(settled, chain(first, settled.numbers(FREE))):
            if number not in taken:
                taken.add(number)
                yield Slot(number, row or vacated.get(number))
    for number in filterfalse(taken.__contains__, count(len(settled.roles))):
        yield Slot(number, vacated.get(number))
