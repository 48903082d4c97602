"""The state of one evaluation while it is planned, which every type of scheduler shares."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import attrs

from ...state.tables.rows import AllocRow
from ...structs.alloc import Allocation, PlacementMetrics, RescheduleEvent, allocation_from
from ...structs.evaluation import EvalStatus, Evaluation, Trigger
from ...structs.frozen import EMPTY, FrozenDict, amended
from ...structs.job import Job
from ...structs.plan import GroupChanges, Plan
from ...structs.waiting import Reason, Waiting
from ...structs.waits import Wait, job_changed
from ..feasibility.result import FilterResult
from ..feasibility.stack import Stack
from ..feasibility.wait_rules import NOWHERE
from ..interface import Context
from ..plan.builder import PlanBuilder
from ..reconcile.allocs import JobAllocs
from ..reconcile.changes import Changes
from ..reconcile.gangs import left_behind
from ..reconcile.recovery import events_after
from ..reconcile.rollout import Rollout
from ..reconcile.updates import UpdateKinds
from .trial import Spot


def refusal(context: Context, refused: Collection[Trigger]) -> Plan | None:
    """Make the plan that fails an evaluation, if a scheduler does not handle its trigger."""
    evaluation = context.evaluation
    if evaluation.triggered_by not in refused:
        return None
    reason = f"scheduler cannot handle '{evaluation.triggered_by}' evaluation reason"
    failed = attrs.evolve(evaluation, status=EvalStatus.FAILED, status_description=reason)
    return Plan(evaluation=failed, job=context.job, snapshot_index=context.snapshot.index)


def salt_of(alloc_id: str) -> int:
    """Say where the search for an allocation's dynamic ports starts."""
    return int.from_bytes(alloc_id[:8].encode()) % 1_000_003


class EvalState:
    """One evaluation's plan so far, its deployment, and what has found no place.

    A scheduler calls `begin` with what its reconciler says, places what it can, and `finish`es.
    """

    def __init__(self, context: Context, allocs: JobAllocs | None = None) -> None:
        self.context, job = context, context.job
        self.builder = PlanBuilder(context, allocs)
        self.rollout = Rollout(context, self.builder.allocs)
        self.changes = Changes()
        self.queued = {group.name: 0 for group in job.groups} if job and not job.stop else {}
        """By group, how many allocations are yet to be placed."""
        self.failed: dict[str, PlacementMetrics] = {}
        self.waits: list[Wait] = []
        self.withheld: Waiting | None = None
        """Why some that it lacks are not even `queued`."""
        self._queue = job.queue if job and not job.stop else ""
        self._stacks: dict[tuple[str, int], Stack] = {}

    @property
    def job(self) -> Job:
        assert self.context.job is not None, "a purged job has nothing to place or update"
        return self.context.job

    def stack(self, group_name: str, version: Job | None = None) -> Stack:
        """Return the feasibility stack of a group, in the present version or an earlier one."""
        job = version or self.job
        if (stack := self._stacks.get(key := (group_name, job.version))) is None:
            group = job.group(group_name)
            assert group is not None
            stack = self._stacks[key] = Stack(self.builder, job, group)
        return stack

    def begin(
        self,
        changes: Changes,
        excused: Collection[str] = (),
        admits: Callable[[AllocRow], bool] = bool,
    ) -> dict[str, list[AllocRow]]:
        """Apply all that needs no new node. Return, by group, the allocations to replace.

        A deployment does not wait for those whose IDs are `excused`. `admits` has the last word
        on each update in place.
        """
        self.changes = changes
        for row, fields in changes.notes:
            self.builder.update(row, **fields)
        for row, description, lost in changes.stops:
            self.builder.stop(row, description, lost=lost)
        self.rollout.begin({*self.builder.released, *excused}, updates=bool(changes.outdated))
        replace: dict[str, list[AllocRow]] = {}
        if not changes.outdated:
            return replace
        kinds = UpdateKinds(self.job)
        outdated = sorted(changes.outdated, key=lambda each: each.group)

        def stays(row: AllocRow) -> bool:
            if kinds.destructive(row.job, row.group):
                return False
            return self.stack(row.group).may_stay(row) and admits(row)

        as_one = all(map(stays, outdated)) if self.job.gang else None
        for row in outdated:
            if stays(row) if as_one is None else as_one:
                self._update_in_place(row)
                if row.id not in excused:
                    self.rollout.carry_over(row)
            else:
                replace.setdefault(row.group, []).append(row)
        return replace

    def _update_in_place(self, row: AllocRow) -> None:
        fields = {"job": self.job, "eval_id": self.context.evaluation.id}
        self.builder.update(row, **fields | {"deployment_id": ""} | self.rollout.join(row.group))
        self.changes.counts[row.group]["in_place"] += 1

    def fill(self, spot: Spot, more: Mapping[str, Any] = EMPTY) -> Allocation:
        """Place one of the reconciler's slots, and stop what it replaces."""
        slot, job, group = spot.slot, spot.stack.ask.job, spot.stack.ask.group
        fields = {**more} if slot.job else {**more, **self.rollout.join(group.name)}
        if previous := slot.previous:
            if slot.stop_previous:
                self.builder.stop(previous, slot.stop_previous)
            if events := self.attempts_used(spot):
                fields.setdefault("reschedule_events", events)
        if slot.canary:
            fields["canary"] = True
        self.queued[group.name] -= 1
        return self.place(spot, f"{job.id}.{group.name}[{slot.number}]", fields)

    def attempts_used(self, spot: Spot) -> tuple[RescheduleEvent, ...]:
        """Give a new allocation's record. A new run clears that, but losing a node does not."""
        slot, ask = spot.slot, spot.stack.ask
        if (previous := slot.previous) is None:
            return ()
        if slot.delay is not None:
            return events_after(previous.full, ask.group.reschedule, slot.delay, self.context.now)
        is_same_run = ask.job.resumes(previous.job, previous.group)
        return previous.full.reschedule_events if is_same_run else ()

    def place(self, spot: Spot, name: str, more: Mapping[str, Any] = EMPTY) -> Allocation:
        """Add a new allocation to the plan, and evict its victims. `more` has further fields."""
        stack, slot, alloc_id, fit, metrics = spot
        builder, group = self.builder, stack.ask.group
        node = builder.fleet.nodes[fit.row]
        fields = {
            "id": alloc_id,
            "name": name,
            "job": stack.ask.job,
            "group": group.name,
            "eval_id": self.context.evaluation.id,
            "node_id": node.id,
            "node_name": node.name,
            "resources": fit.resources,
            "scores": fit.scores,
            "metrics": metrics,
            **more,
        }
        if slot.previous:
            fields["previous_allocation"] = slot.previous.id
        if victims := fit.victims:
            if not self._queue:
                victims = [*victims, *left_behind(builder.snapshot, victims, builder.released)]
            fields["preempted_allocations"] = tuple(each.id for each in victims)
            self.changes.counts[group.name]["preemptions"] += len(victims)
        alloc = allocation_from(fields)
        if victims is not None:
            builder.evict(victims, alloc)
        builder.place(fit.row, alloc, has_volumes=bool(group.volumes))
        return alloc

    def fail(self, filtered: FilterResult, failures: int) -> None:
        """Record why some of a group's allocations found no node."""
        self.failed[filtered.stack.ask.group.name] = filtered.metrics(failures)
        if self.context.witness:
            self.context.witness(filtered)

    def follow_up(self, trigger: Trigger, description: str = "", **fields: Any) -> Evaluation:
        """Add a later evaluation of the job to the plan."""
        created = self.context.evaluation.follow_up(self.context.new_id(), trigger, description)
        priority = self.context.job.priority if self.context.job else created.priority
        created = amended(created, priority=priority, queue=self._queue, **fields)
        self.builder.follow_ups.append(created)
        return created

    def finish(
        self,
        *,
        link: bool = True,
        waiting: Waiting | None = None,
        waiting_on: str = "",
        all_at_once: bool = False,
        next_eval: str = "",
    ) -> Plan:
        """Build the plan, which closes the evaluation and leaves a blocked one if anything waits.

        With `link`, the evaluation names that one. `waiting_on` is a node that it waits for.
        """
        evaluation, job, waits = self.context.evaluation, self.context.job, tuple(self.waits)
        if self.withheld:
            waiting = waiting if waits else self._dated(self.withheld)
            waits += (Wait(rules=NOWHERE, keys=[job_changed(evaluation.job_key)]),)
        deployment_id, deployment = self.rollout.outcome()
        outcome = {
            "deployment_id": deployment_id,
            "queued": FrozenDict(self.queued),
            "failed": FrozenDict(self.failed),
            "snapshot_index": self.builder.snapshot.index,
            "waiting": waiting,
            "waits": waits,
        }
        blocked = {"status": EvalStatus.BLOCKED, "wait_until": self.builder.look_again}
        ending = {"status": EvalStatus.COMPLETE, "blocked_eval": "", "next_eval": next_eval}
        if waits and evaluation.status is EvalStatus.BLOCKED and evaluation.queue == self._queue:
            ending |= blocked
        elif waits:
            why = "created to place remaining allocations"
            new = self.follow_up(
                Trigger.QUEUED_ALLOCS, why, node_id=waiting_on, **blocked | outcome
            )
            ending["blocked_eval"] = new.id if link else ""
        return self.builder.build(
            amended(evaluation, **ending | outcome),
            deployment=deployment,
            all_at_once=all_at_once or bool(job and job.all_at_once),
            annotations=self._annotations() if evaluation.annotate else None,
        )

    def _dated(self, withheld: Waiting) -> Waiting:
        """A hold keeps the time since which the job has waited. A throttle is no wait for room."""
        if withheld.reason is not Reason.HELD:
            return withheld
        others = self.builder.snapshot.open_evaluations(self.job.key)
        known = (each.waiting.since for each in others if each.waiting)
        return amended(withheld, since=next(filter(None, known), None))

    def _annotations(self) -> dict[str, GroupChanges]:
        counts = self.changes.counts
        return {name: GroupChanges(**counts[name]) for name in (*self.queued, *counts)}
