"""The operations on nodes: registering them, setting their status, and draining them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Self

import numpy as np

from ...scheduler.ranking.fragmentation.model import millicores_by_kind
from ...scheduler.reconcile.changes import node_status
from ...state.columns.fleet import CPU, MEMORY
from ...state.columns.table import NodeTable
from ...state.snapshot import Snapshot
from ...state.tables import listing
from ...state.tables.alloc_reads import unanswered
from ...state.tables.nodes import save_nodes
from ...state.tables.rows import AllocRow
from ...structs import Allocation, Node, TypicalTask
from ...structs.alloc import Phase
from ...structs.frozen import EMPTY
from ...structs.job import JobType
from ...structs.limits import WHOLE_DEVICE
from ...structs.names import NodeStatusName
from ...structs.node import NodeStatus
from ...structs.validation.node import validate_nodes
from ...structs.validation.notes import validate_note
from ...structs.validation.typecheck import require_type
from ..simulated import answers
from ..values import DrainForecast, Fate, JobKey, Prospect
from ..watchers import drains, node_events, windows
from ..watchers.reports import apply_reports
from .core import CoreOperations
from .jobs import JobOperations
from .maintenance import MaintenanceOperations
from .planning import end_grace_periods


class NodeOperations(CoreOperations):
    """Registering, steering and forgetting nodes."""

    def register_nodes(self, nodes: Iterable[Node]) -> list[Node]:
        """Add nodes, or update those that are known, which keep their status and allocations."""
        validate_nodes(listed := list(nodes))
        with self._writing("register") as (tx, new_id):
            self._listener.hear(tx, listed)
            return node_events.register_nodes(tx, listed, new_id)

    def set_node_status(self, node: str, status: NodeStatus | NodeStatusName) -> Node:
        """Set a node's status. `ready` is also the heartbeat of one that has a `heartbeat_ttl`."""
        require_type(status, NodeStatus, "the node's status")
        with self._writing("node-status") as (tx, new_id):
            found, said = tx.node(node), NodeStatus(status)
            self._listener.hear(tx, [found] if said is NodeStatus.READY else [])
            return node_events.set_status(tx, found, said, new_id)

    def set_node_eligibility(self, node: str, eligible: bool) -> Node:
        """Open a node to new work, or close it. It keeps the work that it has."""
        require_type(eligible, bool, "the node's eligibility")
        with self._writing("eligibility") as (tx, new_id):
            return node_events.set_eligibility(tx, tx.node(node), eligible, new_id)

    def evaluate_node(self, node: str) -> Node:
        """Have the jobs on a node, and those that run on every node, looked at again."""
        with self._writing("evaluate") as (tx, new_id):
            return node_events.save(tx, [tx.node(node)], new_id)[0]

    def purge_node(self, node: str) -> None:
        """Forget a node. Its allocations are lost, and replaced."""
        with self._writing("deregister") as (tx, new_id):
            node_events.purge(tx, tx.node(node), new_id)

    def gpu_fragmentation(self, tasks: Sequence[TypicalTask]) -> float:
        """Return the part of the ready nodes' healthy GPUs that is free, but of no use to a task.

        The task is drawn from these by weight, and asks for `cpu` and not for `cores`.
        """
        require_type(tasks, Sequence[TypicalTask], "the typical tasks")
        with self._snapshot() as snapshot:
            return _useless_part(snapshot.table, tasks)


def _useless_part(table: NodeTable, tasks: Sequence[TypicalTask]) -> float:
    """Measure it as Weng et al. do, in "Beware of Fragmentation", USENIX ATC 2023."""
    fleet, cards, total = table.fleet, table.fleet.cards, sum(each.weight for each in tasks)
    offered = fleet.gpus & cards.healthy & fleet.ready[cards.row]
    if not (total and offered.any()):
        return 0.0
    shapes = defaultdict(list)
    for each in tasks:
        shapes[each.device].append((each.cpu, each.memory, each.weight))
    free, usable = (WHOLE_DEVICE - table.held.cards.millicores) * offered, 0.0
    for request, own in shapes.items():
        cpu, memory, weights = np.array(own).T[:, :, None]
        needed = millicores_by_kind(fleet, request)[cards.groups.codes]
        fits = (needed > 0) & (free >= needed)
        by_node = np.bincount(cards.row, free * fits, len(fleet))
        by_node *= cards.by_node(fits) >= request.count
        fed = (table.free[CPU] >= cpu) & (table.free[MEMORY] >= memory)
        usable += float(((fed * weights).sum(axis=0) * by_node).sum())
    return max(0.0, float(free.sum()) - usable / total) / (offered.sum().item() * WHOLE_DEVICE)


_USUAL_DEADLINE = timedelta(hours=1)


class DrainOperations(MaintenanceOperations, JobOperations):
    """Draining nodes."""

    def drain_node(
        self,
        node: str,
        *,
        deadline: timedelta | None = _USUAL_DEADLINE,
        ignore_system_jobs: bool = False,
        meta: Mapping[str, str] = EMPTY,
    ) -> Node:
        """Close a node and move its work. With no deadline it waits; at 0 or less it forces."""
        validate_note(
            "the drain",
            deadline=(deadline, timedelta | None),
            ignore_system_jobs=(ignore_system_jobs, bool),
            meta=(meta, Mapping[str, str]),
        )
        with self._writing("drain") as (tx, new_id):
            # With a window's drain under way, this only changes its terms.
            found = found if (found := tx.node(node)).drain else windows.kept_closed(found)
            draining = drains.start(tx, found, deadline, ignore_system_jobs, meta)
            node_events.note_closed(tx, [draining], new_id)
            return draining

    def cancel_drain(
        self, node: str, *, eligible: bool = True, meta: Mapping[str, str] = EMPTY
    ) -> Node:
        """End a node's drain, if it has one, and reopen it unless `eligible` is False.

        Windows that have yet to begin stay booked.
        """
        validate_note("the drain", eligible=(eligible, bool), meta=(meta, Mapping[str, str]))
        with self._writing("drain") as (tx, new_id):
            if (found := tx.node(node)).drain:
                (found,) = save_nodes(tx, [drains.ended(tx, found, "canceled", meta)])
            return node_events.set_eligibility(tx, found, eligible or found.eligible, new_id)

    def plan_drain(
        self,
        nodes: Sequence[str],
        *,
        deadline: timedelta | None = _USUAL_DEADLINE,
        ignore_system_jobs: bool = False,
    ) -> DrainForecast:
        """Say what draining these nodes would do, by doing it to a throwaway copy.

        Time stands still: it supposes that every new allocation is healthy, and none finishes.
        A gang that the drain breaks is taken to the end of its grace period.
        """
        require_type(nodes, Sequence[str], "the list of nodes")
        found = [*map(self.node, nodes)]
        trial: Self = self.fork(ledger=False)
        with trial:
            # What is pending is done first, so that it is not put down to the drain.
            trial.settle()
            with trial._snapshot() as snapshot:
                waiting = unanswered(snapshot)
            trial._play_out(waiting)
            return trial._try_drain(found, deadline, ignore_system_jobs)

    def _play_out(self, rows: Sequence[AllocRow] = ()) -> None:
        """Settle a throwaway copy, and answer for these allocations and all that it then writes."""
        while True:
            with self._writing("report") as (tx, new_id):
                up = (row for row in rows if node_status(tx.fleet, row) is NodeStatus.READY)
                apply_reports(tx, answers(row for row in up if row.phase != Phase.GONE), new_id)
            since = self.index
            self.settle()
            with self._snapshot() as snapshot:
                if not (rows := listing.allocs_written_after(snapshot, since)):
                    return

    def _try_drain(self, nodes: list[Node], span: timedelta | None, spare: bool) -> DrainForecast:
        """Drain these nodes of a throwaway copy, and say what became of the work."""
        ids = [each.id for each in nodes]
        with self._engine.snapshot() as before:
            since, queued = before.index, _queued(before)
            allocs = {row.id: row.full for row in before.holders(ids) if not row.terminal}
            residents = [*allocs]
            allocs |= self._drain_through(ids, span, spare, since)
            early = {key for key, alloc in allocs.items() if alloc.terminal}
            if span and span > timedelta(0):
                # Forcing does what the deadline would, without an hour of other timers.
                unfinished = [each for each in ids if self.node(each).drain]
                allocs |= self._drain_through(unfinished, timedelta(0), spare, since)
            ended = before.rows_by_id([each.id for each in allocs.values() if each.terminal])
        with self._engine.snapshot() as after:
            short = [key for key, count in _queued(after).items() if count > queued.get(key, 0)]
        affected = dict.fromkeys([*residents, *(k for k, row in ended.items() if not row.terminal)])
        return DrainForecast(
            nodes=nodes,
            deadline=span,
            ignore_system_jobs=spare,
            prospects=[_prospect(allocs[each], allocs, early, short, spare) for each in affected],
            no_room=[self.explain(job_id, namespace=namespace) for namespace, job_id in short],
        )

    def _drain_through(
        self, ids: list[str], deadline: timedelta | None, spare: bool, since: int
    ) -> dict[str, Allocation]:
        """Drain nodes as far as that goes now, and return what was written after an index."""
        for each in ids:
            self.drain_node(each, deadline=deadline, ignore_system_jobs=spare)
        self._play_out()
        while end_grace_periods(self._engine, since):
            self._play_out()
        return {each.id: each for each in self.activity(since).allocations}


def _queued(snapshot: Snapshot) -> dict[JobKey, int]:
    keys = {each.job_key: None for each in snapshot.evaluations(namespace="*", status="blocked")}
    summaries = {key: snapshot.job_summary(key[1], namespace=key[0]) for key in keys}
    return {key: sum(each.queued for each in groups.values()) for key, groups in summaries.items()}


def _prospect(
    alloc: Allocation,
    allocs: Mapping[str, Allocation],
    early: Collection[str],
    short: Collection[JobKey],
    spare: bool,
) -> Prospect:
    """Judge one allocation. `early` had stopped before the deadline, and `short` lack room."""
    heir = allocs.get(alloc.next_allocation)
    while heir and heir.terminal:  # it was preempted in its turn
        heir = allocs.get(heir.next_allocation)
    if heir:
        fate = Fate.MOVES
    elif not alloc.terminal:
        fate = Fate.STAYS if spare and alloc.job.type is JobType.SYSTEM else Fate.WAITS
    else:
        wants_room = alloc.preempted_by or not (alloc.drained or alloc.job.type.on_every_node)
        fate = Fate.NO_ROOM if wants_room and alloc.job.key in short else Fate.STOPS
    late, preempted = alloc.terminal and alloc.id not in early, bool(alloc.preempted_by)
    return Prospect(alloc=alloc, fate=fate, to=heir, at_deadline=late, preempted=preempted)
