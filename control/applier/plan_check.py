"""A plan, checked against the store as it is now: which parts stand, and what they would write."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...scheduler.plan.overlay import is_playing
from ...state.tables.alloc_reads import JobKey
from ...state.transaction import Transaction
from ...structs import Allocation, Node, Plan
from ...structs.alloc import ENDED, Phase
from ...structs.frozen import amended
from ...structs.resources import Footprint, Usage
from ..simulated import Player
from .neighbour_check import NeighbourCheck, note_written, residents_for
from .node_check import NodePlan, check_node, check_windows, must_wait_for
from .queue_check import QueueCheck
from .volume_check import VolumeCheck


def _stored_ids(plan: Plan) -> set[str]:
    """Of the stored allocations that it changes."""
    ids = {each.id if each.create_index else each.previous_allocation for each in plan.placed}
    if plan.node_update or plan.node_preemptions:
        ids.update([each.id for each in (*plan.stopped, *plan.preempted)])
    ids.discard("")
    return ids


def _involves_gangs_or_queues(plan: Plan) -> bool:
    """In placing or evicting. Then no part of the plan may commit without the others."""
    if plan.job and plan.job.gang and plan.node_allocation:
        return True
    return bool(plan.node_preemptions) and any(a.job.gang or a.job.queue for a in plan.preempted)


class PlanBatch:
    """The plans of one operation: what they read, and what those checked so far would leave."""

    def __init__(self, tx: Transaction, plans: Sequence[Plan]) -> None:
        if plans[1:]:
            tx.read_ahead([plan.evaluation.job_key for plan in plans])
        self.usage = tx.usage_of({key for plan in plans for key in plan.node_ids})
        self.stored_ids = {id(plan): _stored_ids(plan) for plan in plans}
        self.rows = tx.rows_by_id(set().union(*self.stored_ids.values()))
        tx.read_ahead({row.job.key for row in self.rows.values()})
        self.queues, self.player = QueueCheck(tx), Player(tx.now)
        self.residents = residents_for(tx)
        self.changed: dict[str, list[Allocation]] = {}
        """By node ID."""
        self.ids: set[str] = set()
        """Of the stored allocations among them."""
        self.jobs: set[JobKey] = set()
        """Those of which any stored allocation is."""

    def add(self, check: "PlanCheck") -> None:
        self.usage.update(check.usage)
        if self.residents:
            note_written(self.residents, check.accepted)
        self.ids.update(check.before)
        self.jobs.update(row.job.key for row in check.before.values())
        for part in check.accepted if check.before else ():
            self.changed.setdefault(part.node_id, []).extend(part.changed)


class PlanCheck:
    """Splits a plan by node, and rejects each part that no longer fits or depends on one such."""

    def __init__(self, tx: Transaction, plan: Plan, batch: PlanBatch) -> None:
        self._tx, self._plan, self._batch = tx, plan, batch
        fleet, usage = tx.fleet, batch.usage
        self.before = {
            key: row for key in batch.stored_ids[id(plan)] if (row := batch.rows.get(key))
        }
        self._is_whole = plan.all_at_once or _involves_gangs_or_queues(plan)
        self._is_wanted = plan.job is not None and not plan.job.stop
        self._player = batch.player
        self._waits: dict[str, list[str]] = {}
        self.parts = [self._part(key, fleet.get(key), usage[key]) for key in plan.node_ids]
        self._rivals: dict[str, list[str]] = {}
        while (
            self._reject_dependents() or self._reject_for_volumes() or self._reject_for_neighbours()
        ):
            pass
        for alloc_id, rivals in self._rivals.items():
            self._waits[alloc_id] = [*self._waits.get(alloc_id, ()), *rivals]
        if self._is_whole or (plan.job and plan.job.queue) or plan.node_preemptions:
            accepted = self.accepted
            if accepted and (rejection := batch.queues.rejection(plan, accepted, self.before)):
                for part in accepted:
                    part.rejection = rejection
        self.usage = {p.node_id: p.usage for p in self.parts if p.usage and not p.rejection}
        """Of the nodes of the accepted parts, once they are written."""

    @property
    def accepted(self) -> list[NodePlan]:
        return [part for part in self.parts if not part.rejection]

    @property
    def rejections(self) -> dict[str, str]:
        return {part.node_id: part.rejection for part in self.parts if part.rejection}

    def _part(self, node_id: str, node: Node | None, usage: Usage) -> NodePlan:
        plan, part = self._plan, NodePlan(node_id, [], [])
        changes = node_id in plan.node_update or node_id in plan.node_preemptions
        for each in plan.node_allocation.get(node_id, ()):
            if each.create_index:
                changes = True
            elif self._is_wanted:
                part.placed.append(each)
        if changes:
            self._merge(part)
        for each in part.changed + part.placed:
            if each.node_id != node_id:
                part.rejection = "an allocation is listed under another node"
        if is_playing(node):
            part.changed = [self._player.play(each) for each in part.changed]
            part.placed = [self._player.play(each) for each in part.placed]
        if node and node.windows:
            part.rejection = part.rejection or check_windows(part, node, self._tx.now)
        part.rejection = part.rejection or check_node(plan, part, node, usage, self.before)
        return part

    def _merge(self, part: NodePlan) -> None:
        plan, node_id, before = self._plan, part.node_id, self.before
        changes = [*plan.node_update.get(node_id, ())]
        for victim in plan.node_preemptions.get(node_id, ()):
            if (row := before.get(victim.id)) and not row.terminal:
                changes.append(victim)
                if self._has_moved_on(victim):
                    part.rejection = "a victim has changed since the snapshot"
        for update in plan.node_allocation.get(node_id, ()):
            if update.create_index:
                changes.append(update)
        for planned in changes:
            if row := before.get(planned.id):
                part.changed.append(merged(row.full, planned))

    def _has_moved_on(self, victim: Allocation) -> bool:
        """Its own job's plan may have raised its priority, or added to its history.

        Or it has been resized, which its queue's share and the choice of victims rest on. Or it
        has been marked to stop, perhaps for good, and so must not be moved.
        """
        stored = self.before[victim.id].full
        facts = [(a.job.job_modify_index, a.history, a.charge, a.migrate) for a in (stored, victim)]
        return facts[0] != facts[1]

    def _reject_dependents(self) -> bool:
        """A successor must not start while the stop of its predecessor is rejected."""
        rejected = [part for part in self.parts if part.rejection]
        if not rejected:
            return False
        everything = self._is_whole
        per_node = self._plan.job is not None and self._plan.job.type.on_every_node
        names = set() if per_node else {(a.job.key, a.name) for p in rejected for a in p.changed}
        dependents = [
            part
            for part in self.accepted
            if everything
            or any(
                (a.job.key, a.name) in names and not a.terminal
                for a in (*part.placed, *part.changed)
            )
        ]
        for part in dependents:
            part.rejection = "it depends on a part of the plan that was rejected"
        return bool(dependents)

    def _reject_for_volumes(self) -> bool:
        plan = self._plan
        jobs = {id(a.job): a.job for a in plan.placed}.values() if plan.node_preemptions else ()
        if not any(group.volumes for job in (plan.job, *jobs) if job for group in job.groups):
            return False
        check = VolumeCheck(self._tx, self.accepted)
        for part in self.accepted:
            part.rejection = next(filter(None, map(check.rejection, part.placed)), "")
            if part.rejection:
                return True
        self._waits = check.waits
        return False

    def _reject_for_neighbours(self) -> bool:
        if not (self._batch.residents and self._plan.node_allocation):
            return False
        accepted = self.accepted
        check = NeighbourCheck(self._tx, self._plan, self._batch.residents.after(), accepted)
        for part in accepted:
            part.rejection = check.rejection(part, self.before)
        self._rivals = check.waits
        return any(part.rejection for part in accepted)

    def allocations(self) -> list[Allocation]:
        """List what the accepted parts write: changes, then new allocations by name."""
        accepted = self.accepted
        placed = sorted(self._placed(accepted), key=lambda a: (a.group, len(a.name), a.name))
        if not self.before:
            return placed
        changed = {each.id: each for part in accepted for each in part.changed}
        for alloc in placed:
            if row := self.before.get(alloc.previous_allocation):
                changed[row.id] = amended(changed.get(row.id) or row.full, next_allocation=alloc.id)
        return [*changed.values(), *placed]

    def _placed(self, accepted: list[NodePlan]) -> Iterable[Allocation]:
        crowded = [part for part in accepted if part.crowded]
        if crowded or self._waits:
            return self._waiting(crowded)
        return [alloc for part in accepted for alloc in part.placed]

    def _waiting(self, crowded: list[NodePlan]) -> Iterator[Allocation]:
        releasing: dict[str, dict[str, Footprint]] = {part.node_id: {} for part in crowded}
        for row in self._tx.releasing(releasing):
            releasing[row.node_id][row.id] = row.footprint
        earlier = self._batch.changed
        for alloc in (a for p in crowded for a in (*earlier.get(p.node_id, ()), *p.changed)):
            releasing[alloc.node_id].pop(alloc.id, None)
            if alloc.phase is Phase.RELEASING:
                releasing[alloc.node_id][alloc.id] = alloc.resources.footprint
        for part in self.accepted:
            if not (part.crowded or self._waits):
                yield from part.placed
                continue
            for_room = must_wait_for(part, releasing.get(part.node_id, {}))
            for alloc, waits in zip(part.placed, for_room, strict=True):
                awaited = [*alloc.waits_for, *waits, *self._waits.get(alloc.id, ())]
                waits_for = tuple(dict.fromkeys(awaited))
                yield amended(alloc, waits_for=waits_for) if waits_for else alloc


def merged(stored: Allocation, planned: Allocation) -> Allocation:
    """Apply a planned change. The node, the resources and whatever was reported since stay."""
    # Few fields are set, as a value that holds only those is quicker to copy and to drop.
    fields: dict[str, Any] = {"history": planned.history}
    if planned.next_allocation != stored.next_allocation:
        fields["next_allocation"] = planned.next_allocation
    if planned.follow_up_eval_id != stored.follow_up_eval_id:
        fields["follow_up_eval_id"] = planned.follow_up_eval_id
    ended = stored.client_status in ENDED
    if planned.desired_status == "run":
        fields |= {"job": planned.job, "eval_id": planned.eval_id}
        if planned.job.job_modify_index != stored.job.job_modify_index:
            fields |= {"deployment_id": planned.deployment_id, "canary": False}
            fields["healthy"] = None if planned.deployment_id else stored.healthy
    elif stored.desired_status == "run":
        fields["desired_status"], fields["interrupted"] = planned.desired_status, not ended
        fields["desired_description"] = planned.desired_description
        if planned.preempted_by or planned.eviction_cause:
            fields["preempted_by"] = planned.preempted_by
            fields["eviction_cause"] = planned.eviction_cause
    if planned.interrupted and planned.desired_status != "run":
        fields["interrupted"] = True
    if not ended and _sets_client_status(stored, planned):
        fields["client_status"] = planned.client_status
        if planned.client_description != stored.client_description:
            fields["client_description"] = planned.client_description
    return amended(stored, **fields)


def _sets_client_status(stored: Allocation, planned: Allocation) -> bool:
    """A plan that sets one adds it to the history; any other is merely what it saw."""
    status = planned.client_status
    return status == "lost" or (status == "unknown" and planned.history != stored.history)
