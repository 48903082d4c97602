"""A plan in the making, and the cluster as it would be if that plan committed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache
from typing import Any

import attrs
import numpy as np

from ...state.columns.fleet import Ints
from ...state.columns.table import NodeTable
from ...state.tables.allocs import shifted
from ...state.tables.rows import AllocRow
from ...structs.alloc import Allocation, ClientStatus, DesiredStatus, Phase, StatusChange
from ...structs.evaluation import Evaluation
from ...structs.frozen import amended
from ...structs.job import Job
from ...structs.plan import Plan, plan_from
from ...structs.resources import Footprint, Usage
from ...structs.settings import NodePool
from ...structs.volume import claims_of
from ...structs.waiting import Waiting
from ..interface import Context
from ..reconcile.allocs import JobAllocs, read_allocs
from ..reconcile.changes import OVERRAN, TIMED_OUT, tallies
from .claims import PlannedClaims
from .residents import PlannedResidents

_BOOKED, _GONE, _STOP, _LOST = Phase.BOOKED, Phase.GONE, DesiredStatus.STOP, ClientStatus.LOST
_EVICTED = {
    "preemption": "Preempted by",
    "reclaim": "Reclaimed by",
    "consolidation": "Moved to make room for",
    "reservation": "Evicted from a node reserved for",
}


PRIORITY_GAP = 10
"""By how much a job outside the queues must outrank an allocation to preempt it."""


class PlanBuilder:
    """Collects a plan's changes, and keeps the nodes' use and the volumes' claims in step.

    What the plan stops is gone from them at once, so its room can serve a replacement.
    """

    def __init__(
        self, context: Context, allocs: JobAllocs | None = None, host: "PlanBuilder | None" = None
    ) -> None:
        """Start an empty plan. With a `host`, the two share their room and claims."""
        self.context, self._key = context, context.evaluation.job_key
        self.snapshot = snapshot = context.snapshot
        self.allocs = allocs or read_allocs(context)
        self.fleet, self.usage = snapshot.fleet, host.usage if host else PlanUsage(snapshot.table)
        self.released: dict[str, AllocRow] = host.released if host else {}
        """By ID, the stored allocations whose room is free: stopped, evicted or set aside."""
        self.residents: PlannedResidents = (
            host.residents if host else PlannedResidents(snapshot.residents)
        )
        """What each node holds. Those that are `released` are gone from it."""
        self._claims: PlannedClaims | None = host.claims if host else None
        pool = context.job and snapshot.find_setting(NodePool, context.job.node_pool)
        self.config = snapshot.scheduler_config().for_pool(pool)
        self.more_holding, self._more_live = tallies(), tallies()
        """By group and row, what the plan adds to the counts in `allocs`."""
        self._counts: dict[tuple[str | None, bool], Ints] = {}
        for stored in self.released.values():
            self._count_stored(stored, -1)
        self.look_again: datetime | None = None
        """When the first minimum runtime ends that has kept it from a victim."""
        self.preempted: defaultdict[tuple[str, str, str], int] = defaultdict(int)
        self.evicting_on: set[str] = set()
        self.victims_wait: dict[str, Waiting] = {}
        self.follow_ups: list[Evaluation] = []
        self._placed: defaultdict[str, list[Allocation]] = defaultdict(list)
        self._updates: dict[str, Allocation] = {}
        self._stopped: dict[str, Allocation] = {}
        self._evicted: dict[str, Allocation] = {}

    @property
    def table(self) -> NodeTable:
        return self.usage.table

    @property
    def changes_stored(self) -> bool:
        return bool(self._stopped or self._updates)

    def rebase(self) -> None:
        """Follow the cycle's overlay, which has since booked this plan's changes and others'."""
        self.usage.rebase()
        self.residents.rebase()

    def of_other(self, job: Job) -> "PlanBuilder":
        """Make a builder for trying where another job's allocations would go, on the same room."""
        evaluation = amended(self.context.evaluation, namespace=job.namespace, job_id=job.id)
        return PlanBuilder(attrs.evolve(self.context, evaluation=evaluation, job=job), host=self)

    @property
    def claims(self) -> PlannedClaims:
        self._claims = self._claims or PlannedClaims(self.snapshot)
        return self._claims

    def counts(self, group: str | None, *, live: bool) -> Ints:
        """Count by node a group's or the job's allocations that hold room, or only the live."""
        if (array := self._counts.get((group, live))) is None:
            array = self._counts[group, live] = np.zeros(len(self.fleet), np.int64)
            for name, stored in (self.allocs.live if live else self.allocs.holding).items():
                if group in (None, name):
                    array += stored
            for name, more in (self._more_live if live else self.more_holding).items():
                if more and group in (None, name):
                    array[[*more]] += [*more.values()]
        return array

    def _count(self, group: str, row: int, change: int, is_live: bool) -> None:
        self.more_holding[group][row] += change
        if is_live:
            self._more_live[group][row] += change
        for (scope, live), array in self._counts.items():
            if (scope is None or scope == group) and (is_live or not live):
                array[row] += change

    def _count_stored(self, stored: AllocRow, change: int) -> None:
        row = self.fleet.rows.get(stored.node_id)
        if stored.phase != _GONE and row is not None and stored.job.key == self._key:
            self._count(stored.group, row, change, stored.phase == _BOOKED)

    def _shift(self, stored: AllocRow, change: int, frees_room: bool = True) -> None:
        group = stored.job.group(stored.group)
        if group and group.volumes and stored.phase != _GONE:
            self.claims.note(claims_of(stored.full), change)
        self._count_stored(stored, change)
        self.residents.note(stored, stored.phase if change > 0 else _GONE)
        row = self.fleet.rows.get(stored.node_id) if frees_room else None
        # Room on a node that is down matters only to an explanation.
        if row is not None and (self.fleet.nodes[row].status != "down" or self.context.witness):
            self.usage.shift(row, stored.footprint, stored.phase, change)

    def with_nodes_emptied(self) -> "PlanBuilder":
        """Make a builder in which all room is free, with the claims that this one's stops leave."""
        empty = self.snapshot.with_table(NodeTable.unused(self.fleet, self.snapshot.index))
        builder = PlanBuilder(attrs.evolve(self.context, snapshot=empty), self.allocs)
        for row in (each for each in self.released.values() if each.job.key == self._key):
            builder.release(row, frees_room=False)
        return builder

    def release(self, stored: AllocRow, *, frees_room: bool = True) -> None:
        """Set an allocation aside, so that its room and claims are free."""
        if stored.id not in self.released:
            self.released[stored.id] = stored
            self._shift(stored, -1, frees_room)

    def restore(self, stored: AllocRow) -> None:
        """Give an allocation that was set aside its room and claims again."""
        del self.released[stored.id]
        self._shift(stored, 1)

    @contextmanager
    def setting_aside(self, rows: Iterable[AllocRow]) -> Iterator[None]:
        """Free the room and claims of some allocations for the length of a block."""
        aside = [row for row in rows if row.id not in self.released]
        for row in aside:
            self.release(row)
        try:
            yield
        finally:
            for row in aside:
                self.restore(row)

    def stop(self, stored: AllocRow, description: str, *, lost: bool = False) -> None:
        """Add a stop to the plan. One that is `lost` will never be confirmed by its node."""
        self.release(stored)
        alloc = self._updates.pop(stored.id, None) or stored.full
        fields: dict[str, Any] = {}
        if stored.desired_status == "run":
            if alloc.timed_out or alloc.overran:
                description = TIMED_OUT if alloc.timed_out else OVERRAN
            fields = {"desired_status": _STOP, "desired_description": description}
        if lost:
            fields["client_status"] = _LOST
            fields["history"] = alloc.history + _loss_at(self.context.now)
        self._stopped[stored.id] = amended(alloc, **fields)

    def update(self, stored: AllocRow, **fields: Any) -> None:
        """Add new values for some fields of a stored allocation to the plan."""
        among = self._stopped if stored.id in self._stopped else self._updates
        among[stored.id] = amended(among.get(stored.id) or stored.full, **fields)
        if "job" in fields and stored.id not in self.released:
            self.residents.note(stored, _GONE)
            self.residents.note(among[stored.id], stored.phase)

    def evict(self, victims: Sequence[AllocRow], by: Allocation) -> None:
        """Add evictions to the plan, and let it use the releasing room on that node."""
        self.evicting_on.add(by.node_id)
        for victim in victims:
            self.release(victim)
            self.preempted[*victim.job.key, victim.group] += 1
            self._evicted[victim.id] = amended(
                victim.full,
                desired_status=DesiredStatus.EVICT,
                desired_description=f"Preempted by alloc ID {by.id}",
                preempted_by=by.id,
                eviction_cause="preemption",
            )

    def give_cause(self, victims: Sequence[AllocRow], cause: str) -> None:
        """Record which of a queue's actions evicted these."""
        for victim in victims:
            alloc = self._evicted[victim.id]
            words = f"{_EVICTED[cause]} alloc ID {alloc.preempted_by}"
            self._evicted[victim.id] = amended(
                alloc, desired_description=words, eviction_cause=cause
            )

    def book(self, row: int, alloc: Allocation, times: int, has_volumes: bool) -> None:
        """Give a new allocation its room, or with `times` -1, take that back."""
        self.usage.shift(row, alloc.resources.footprint, _BOOKED, times)
        self.residents.note(alloc, _BOOKED if times > 0 else _GONE)
        if alloc.job.key == self._key:
            self._count(alloc.group, row, times, True)
        if has_volumes:
            self.claims.note_new(alloc, times)

    def place(self, row: int, alloc: Allocation, *, has_volumes: bool) -> None:
        """Add a new allocation to the plan."""
        self.book(row, alloc, 1, has_volumes)
        self._placed[alloc.node_id].append(alloc)

    def build(self, evaluation: Evaluation, **fields: Any) -> Plan:
        """Make the plan, which leaves its evaluation as given."""
        allocations = _by_node(self._updates)
        for node_id, placed in self._placed.items():
            allocations.setdefault(node_id, []).extend(placed)
        fields |= {"evaluation": evaluation, "job": self.context.job}
        fields |= {"snapshot_index": self.snapshot.index, "node_allocation": allocations}
        if self._stopped or self.evicting_on:
            fields["node_update"] = _by_node(self._stopped)
            fields["node_preemptions"] = _by_node(self._evicted)
            fields["evicting_on"] = frozenset(self.evicting_on)
            fields["victims_wait"] = self.victims_wait
        fields["follow_ups"] = tuple(self.follow_ups)
        return plan_from(fields)


@lru_cache(maxsize=1)
def _loss_at(now: datetime) -> tuple[StatusChange]:
    """Those that are lost together share it, so it is encoded once."""
    return (StatusChange(_LOST, now),)


def _by_node(allocs: dict[str, Allocation]) -> dict[str, list[Allocation]]:
    by_node: dict[str, list[Allocation]] = {}
    for alloc in allocs.values():
        by_node.setdefault(alloc.node_id, []).append(alloc)
    return by_node


class PlanUsage(dict[int, Usage]):
    """Each node's use by row. It stores those that the plan has changed, over a node table."""

    def __init__(self, table: NodeTable) -> None:
        self._base = self._table = table
        self.touched: list[int] = []
        """The row of each change so far, so that a ranking can catch up."""
        self.evicts = False
        """Whether releasing room is taken as free. `evicting` sets it."""
        self._table_is_at, self._journal_is_at = 0, len(table.journal)

    def __missing__(self, row: int) -> Usage:
        return self._base.usage[row]

    @property
    def table(self) -> NodeTable:
        """The same use, as columns."""
        if self._table_is_at < len(self.touched):
            changed = {row: self[row] for row in self.touched[self._table_is_at :]}
            self._table, self._table_is_at = self._table.with_usage(changed), len(self.touched)
        return self._table.once_released() if self.evicts else self._table

    def held_on(self, row: int) -> Footprint:
        """Return what a new allocation would find in use on a node."""
        booked, releasing = self[row]
        return booked.plus(releasing) if releasing.allocs and not self.evicts else booked

    def shift(self, row: int, footprint: Footprint, phase: int, times: int) -> None:
        """Add an allocation's room to a node, or with `times` -1, take it away."""
        self[row] = shifted(self[row], footprint, phase, times)
        self.touched.append(row)

    @contextmanager
    def evicting(self, evicts: bool = True) -> Iterator[None]:
        """Take releasing room as free for the length of a block, as a plan that evicts may."""
        before, self.evicts = self.evicts, evicts
        try:
            yield
        finally:
            self.evicts = before

    def rebase(self) -> None:
        """Follow the cycle's overlay, which has since booked this plan's changes and others'."""
        journal = self._base.journal
        self.touched += [*self, *journal[self._journal_is_at :]]
        self.clear()
        self._table = self._base
        self._table_is_at, self._journal_is_at = len(self.touched), len(journal)
