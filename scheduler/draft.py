"""A plan in the making, and the cluster as it would be if that plan committed."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..state.allocs import shifted
from ..state.fleet import Ints
from ..state.rows import AllocRow
from ..state.table import NodeTable
from ..structs import (
    Allocation,
    ClientStatus,
    DesiredStatus,
    Evaluation,
    NodePool,
    Plan,
    StatusChange,
)
from ..structs.alloc import Phase
from ..structs.footprint import Usage
from ..structs.frozen import amended
from ..structs.plan import plan_from
from ..structs.volume import claims_of
from .changes import tallies
from .claims import ClaimBook
from .interface import Context


class _Overlay(dict[int, Usage]):
    """By row, the use that differs from the table's. Reading any other row gives the table's."""

    __slots__ = ("_under",)

    def __init__(self, under: Sequence[Usage]) -> None:
        self._under = under

    def __missing__(self, row: int) -> Usage:
        return self._under[row]


class Draft:
    """`usage` holds each node's proposed allocations: what this plan stops is gone from it."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.snapshot = snapshot = context.snapshot
        self._table = snapshot.table
        self.fleet = self._table.fleet
        self.usage = _Overlay(self._table.usage)
        self.touched: list[int] = []
        """The row of each change so far, so that a ranking can catch up."""
        self._table_is_at = 0

        pool = context.job and snapshot.find_setting(NodePool, context.job.node_pool)
        self.config = snapshot.scheduler_config().for_pool(pool)
        self.rows = snapshot.job_rows(context.evaluation.job_key)
        self.proposed = tallies()
        """The job's allocations that hold room, by group and row."""
        self._live = tallies()
        self._arrays: dict[tuple[str | None, bool], Ints] = {}
        for stored in self.rows:
            self._count_stored(stored, 1)

        self.released: set[str] = set()
        self._claims: ClaimBook | None = None
        self.preempted: defaultdict[tuple[str, str, str], int] = defaultdict(int)
        self.evicting_on: set[str] = set()
        self.follow_ups: list[Evaluation] = []
        self._placed: defaultdict[str, list[Allocation]] = defaultdict(list)
        self._updates: dict[str, Allocation] = {}
        self._stopped: dict[str, Allocation] = {}
        self._evicted: dict[str, Allocation] = {}

    @property
    def table(self) -> NodeTable:
        if self._table_is_at < len(self.touched):
            changed = {row: self.usage[row] for row in self.touched[self._table_is_at :]}
            self._table, self._table_is_at = self._table.with_usage(changed), len(self.touched)
        return self._table

    @property
    def claims(self) -> ClaimBook:
        self._claims = self._claims or ClaimBook(self.snapshot)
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
        for counts in (self.proposed[group], self._live[group])[: 1 + live]:
            counts[row] = counts.get(row, 0) + change
        if self._arrays:
            for key in ((group, False), (None, False), (group, True), (None, True))[
                : 4 if live else 2
            ]:
                if key in self._arrays:
                    self._arrays[key][row] += change

    def _count_stored(self, stored: AllocRow, change: int) -> None:
        if stored.phase != Phase.GONE and (row := self.fleet.rows.get(stored.node_id)) is not None:
            self._count(stored.group, row, change, not stored.terminal)

    def _shift(self, stored: AllocRow, change: int) -> None:
        group = stored.job.group(stored.group)
        if group and group.volumes and stored.phase != Phase.GONE:
            self.claims.note(claims_of(stored.full), change)
        if (row := self.fleet.rows.get(stored.node_id)) is not None:
            self.usage[row] = shifted(self.usage[row], stored.footprint, stored.phase, change)
            self.touched.append(row)
            if stored.job.key == self.context.evaluation.job_key:
                self._count_stored(stored, change)

    def release(self, stored: AllocRow) -> None:
        """Set an allocation aside, so that its room and claims are free."""
        if stored.id not in self.released:
            self.released.add(stored.id)
            self._shift(stored, -1)

    def restore(self, stored: AllocRow) -> None:
        self.released.remove(stored.id)
        self._shift(stored, 1)

    def stop(self, stored: AllocRow, description: str, *, lost: bool = False) -> None:
        self.release(stored)
        alloc = self._updates.pop(stored.id, None) or stored.full
        fields: dict[str, Any] = {}
        if stored.desired_status is DesiredStatus.RUN:
            fields |= {"desired_status": DesiredStatus.STOP, "desired_description": description}
        if lost:
            change = StatusChange(ClientStatus.LOST, self.context.now)
            fields |= {"client_status": ClientStatus.LOST, "history": (*alloc.history, change)}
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
            )

    def place(self, row: int, alloc: Allocation, *, has_volumes: bool) -> None:
        booked, releasing = self.usage[row]
        self.usage[row] = Usage(booked.plus(alloc.resources.footprint), releasing)
        self.touched.append(row)
        self._count(alloc.group, row, 1, True)
        self._placed[alloc.node_id].append(alloc)
        if has_volumes:
            self.claims.note(claims_of(alloc), 1)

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
        fields["follow_ups"] = tuple(self.follow_ups)
        return plan_from(fields)


def _by_node(allocs: dict[str, Allocation]) -> dict[str, list[Allocation]]:
    by_node: dict[str, list[Allocation]] = {}
    for alloc in allocs.values():
        by_node.setdefault(alloc.node_id, []).append(alloc)
    return by_node
