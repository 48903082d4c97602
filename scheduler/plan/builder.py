"""A plan in the making, and the cluster as it would be if that plan committed."""

from collections import Counter, defaultdict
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
from ...structs import (
    Allocation,
    ClientStatus,
    DesiredStatus,
    Evaluation,
    Job,
    NodePool,
    Plan,
    StatusChange,
    Waiting,
)
from ...structs.alloc import Phase
from ...structs.frozen import amended
from ...structs.plan import plan_from
from ...structs.volume import claims_of
from ..interface import Context
from ..reconcile.changes import OVERRAN, tallies
from ..reconcile.unchanged import Unchanged
from .claims import PlannedClaims
from .usage import UsageOverlay

_BOOKED, _GONE, _STOP, _LOST = Phase.BOOKED, Phase.GONE, DesiredStatus.STOP, ClientStatus.LOST
_EVICTED = {
    "preemption": "Preempted by",
    "reclaim": "Reclaimed by",
    "consolidation": "Moved to make room for",
    "reservation": "Evicted from a node reserved for",
}


class PlanBuilder:
    """`usage` holds each node's proposed allocations: what this plan stops is gone from it."""

    def __init__(
        self,
        context: Context,
        host: "PlanBuilder | None" = None,
        unchanged: Unchanged | None = None,
    ) -> None:
        """With `unchanged`, those allocations are counted on their nodes, but are not in `rows`."""
        self.context = context
        self.snapshot = snapshot = context.snapshot
        self.overlay = host.overlay if host else UsageOverlay(snapshot.table)
        self.fleet, self.usage, self.touched = (
            snapshot.fleet,
            self.overlay.usage,
            self.overlay.touched,
        )
        self.released: set[str] = host.released if host else set()
        self._claims: PlannedClaims | None = host.claims if host else None

        pool = context.job and snapshot.find_setting(NodePool, context.job.node_pool)
        self.config = snapshot.scheduler_config().for_pool(pool)
        self.rows = unchanged.others if unchanged else snapshot.job_rows(context.evaluation.job_key)
        self.proposed = tallies()
        """The job's allocations that hold room, by group and row."""
        self._live = tallies()
        self._arrays: dict[tuple[str | None, bool], Ints] = {}
        self._key = context.evaluation.job_key
        for group, members in unchanged.groups.items() if unchanged else ():
            self.proposed[group].update(counts := Counter(members.node_rows))
            self._live[group].update(counts)
        for stored in self.rows:
            if stored.id not in self.released:
                self._count_stored(stored, 1)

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
        return self.overlay.table

    @property
    def changes_stored(self) -> bool:
        return bool(self._stopped or self._updates)

    def of_other(self, job: Job) -> "PlanBuilder":
        """For trying where another job's allocations would go. It shares this draft's room."""
        evaluation = amended(self.context.evaluation, namespace=job.namespace, job_id=job.id)
        return PlanBuilder(attrs.evolve(self.context, evaluation=evaluation, job=job), self)

    @property
    def claims(self) -> PlannedClaims:
        self._claims = self._claims or PlannedClaims(self.snapshot)
        return self._claims

    def counts(self, group: str | None, *, live: bool) -> Ints:
        """Per node, the proposed or only the non-terminal allocations of a group or the job."""
        if (array := self._arrays.get((group, live))) is None:
            array = self._arrays[group, live] = np.zeros(len(self.fleet), np.int64)
            source = self._live if live else self.proposed
            for counts in source.values() if group is None else [source[group]]:
                array[list(counts)] += np.array(list(counts.values()), np.int64)
        return array

    def _count(self, group: str, row: int, change: int, live: bool) -> None:
        self.proposed[group][row] += change
        if live:
            self._live[group][row] += change
        if self._arrays:
            for key in ((group, False), (None, False), (group, True), (None, True))[
                : 4 if live else 2
            ]:
                if key in self._arrays:
                    self._arrays[key][row] += change

    def _count_stored(self, stored: AllocRow, change: int) -> None:
        if stored.phase != _GONE and (row := self.fleet.rows.get(stored.node_id)) is not None:
            self._count(stored.group, row, change, stored.phase == _BOOKED)

    def _shift(self, stored: AllocRow, change: int) -> None:
        group = stored.job.group(stored.group)
        if group and group.volumes and stored.phase != _GONE:
            self.claims.note(claims_of(stored.full), change)
        if (row := self.fleet.rows.get(stored.node_id)) is not None:
            # Room on a node that is down matters only to an explanation.
            is_moot = self.fleet.nodes[row].status == "down" and not self.context.witness
            if not (self.overlay.waits_for_ledger or is_moot):
                self.usage[row] = shifted(self.usage[row], stored.footprint, stored.phase, change)
                self.touched.append(row)
            if stored.job.key == self._key:
                self._count_stored(stored, change)

    def with_nodes_emptied(self) -> "PlanBuilder":
        """A draft in which all room is free, with the claims that this one's stops leave."""
        unused = NodeTable.unused(self.fleet, self.snapshot.index)
        builder = PlanBuilder(attrs.evolve(self.context, snapshot=self.snapshot.with_table(unused)))
        builder.overlay.waits_for_ledger = True  # which keeps their room from being freed twice
        for row in (each for each in builder.rows if each.id in self.released):
            builder.release(row)
        builder.overlay.waits_for_ledger = False
        return builder

    def release(self, stored: AllocRow) -> None:
        """Set an allocation aside, so that its room and claims are free."""
        if stored.id not in self.released:
            self.released.add(stored.id)
            self._shift(stored, -1)

    def restore(self, stored: AllocRow) -> None:
        self.released.remove(stored.id)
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
        self.release(stored)
        alloc = self._updates.pop(stored.id, None) or stored.full
        fields: dict[str, Any] = {}
        if stored.desired_status == "run":
            description = OVERRAN if alloc.overran else description
            fields = {"desired_status": _STOP, "desired_description": description}
        if lost:
            fields["client_status"] = _LOST
            fields["history"] = alloc.history + _loss_at(self.context.now)
        self._stopped[stored.id] = amended(alloc, **fields)

    def update(self, stored: AllocRow, **fields: Any) -> None:
        among = self._stopped if stored.id in self._stopped else self._updates
        among[stored.id] = amended(among.get(stored.id) or stored.full, **fields)

    def evict(self, victims: Sequence[AllocRow], by: Allocation) -> None:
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
        for victim in victims:
            alloc = self._evicted[victim.id]
            words = f"{_EVICTED[cause]} alloc ID {alloc.preempted_by}"
            self._evicted[victim.id] = amended(
                alloc, desired_description=words, eviction_cause=cause
            )

    def book(self, row: int, alloc: Allocation, times: int, has_volumes: bool) -> None:
        """Give a new allocation its room, or with `times` -1, take that back."""
        if not self.overlay.waits_for_ledger:
            self.usage[row] = shifted(self.usage[row], alloc.resources.footprint, _BOOKED, times)
            self.touched.append(row)
        if alloc.job.key == self._key:
            self._count(alloc.group, row, times, True)
        if has_volumes:
            self.claims.note_new(alloc, times)

    def place(self, row: int, alloc: Allocation, *, has_volumes: bool) -> None:
        self.book(row, alloc, 1, has_volumes)
        self._placed[alloc.node_id].append(alloc)

    def plan(self, evaluation: Evaluation, **fields: Any) -> Plan:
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
