"""What the generic and system schedulers share: one run over one evaluation."""

from collections.abc import Collection, Mapping
from typing import Any

import attrs

from ...state.tables.rows import AllocRow
from ...structs import (
    AllocatedResources,
    Allocation,
    EvalStatus,
    Evaluation,
    GroupChanges,
    Job,
    PlacementMetrics,
    Plan,
    Trigger,
    Waiting,
)
from ...structs.alloc import allocation_from
from ...structs.evaluation import Wait
from ...structs.frozen import EMPTY, FrozenDict, amended
from ..feasibility.result import FilterResult
from ..feasibility.stack import Stack
from ..interface import Context
from ..plan.builder import PlanBuilder
from ..ranking.node_fit import Fit
from ..reconcile.changes import Changes
from ..reconcile.gangs import left_behind
from ..reconcile.rollout import Rollout
from ..reconcile.unchanged import Unchanged
from ..reconcile.updates import UpdateKinds


def refusal(context: Context, refused: Collection[Trigger]) -> Plan | None:
    """The plan that fails an evaluation whose trigger this scheduler does not handle."""
    evaluation = context.evaluation
    if evaluation.triggered_by not in refused:
        return None
    reason = f"scheduler cannot handle '{evaluation.triggered_by}' evaluation reason"
    failed = attrs.evolve(evaluation, status=EvalStatus.FAILED, status_description=reason)
    return Plan(evaluation=failed, job=context.job, snapshot_index=context.snapshot.index)


class EvalState:
    changes: Changes
    """Set by `begin`."""

    def __init__(self, context: Context, unchanged: Unchanged | None = None) -> None:
        self.context = context
        self.builder = PlanBuilder(context, unchanged=unchanged)
        flags = (
            {name: each.flags for name, each in unchanged.groups.items()} if unchanged else EMPTY
        )
        self.rollout = Rollout(context, self.builder.rows, flags)
        job = context.job
        self.queued = {group.name: 0 for group in job.groups} if job and not job.stop else {}
        self.failed: dict[str, PlacementMetrics] = {}
        self.waits: list[Wait] = []
        self.waiting: Waiting | None = None
        self._stack: Stack | None = None

    @property
    def job(self) -> Job:
        assert self.context.job is not None, "a purged job has nothing to place or update"
        return self.context.job

    @property
    def _queue(self) -> str:
        job = self.context.job
        return job.queue if job and not job.stop else ""

    def stack(self, group_name: str, version: Job | None = None) -> Stack:
        """Groups are dealt with one after another, so only the latest is kept."""
        job, stack = version or self.job, self._stack
        if stack is None or stack.ask.group.name != group_name or stack.ask.job is not job:
            group = job.group(group_name)
            assert group is not None
            stack = self._stack = Stack(self.builder, job, group)
        return stack

    def begin(self, changes: Changes, excused: Collection[str] = ()) -> dict[str, list[AllocRow]]:
        """Apply all that needs no new node. Return, by group, the allocations to replace.

        A deployment does not wait for the allocations whose IDs are `excused`.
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
            return not kinds.destructive(row.job, row.group) and self.may_update(row)

        as_one = all(map(stays, outdated)) if self.job.gang else None
        for row in outdated:
            if stays(row) if as_one is None else as_one:
                self._update_in_place(row)
                if row.id not in excused:
                    self.rollout.carry_over(row)
            else:
                replace.setdefault(row.group, []).append(row)
        return replace

    def may_update(self, row: AllocRow) -> bool:
        return self.stack(row.group).may_stay(row)

    def _update_in_place(self, row: AllocRow) -> None:
        fields = {"job": self.job, "eval_id": self.context.evaluation.id}
        self.builder.update(row, **fields | {"deployment_id": ""} | self.rollout.join(row.group))
        self.changes.counts[row.group]["in_place"] += 1

    def common_fields(
        self, stack: Stack, resources: AllocatedResources, metrics: PlacementMetrics
    ) -> dict[str, Any]:
        return {
            "job": stack.ask.job,
            "group": stack.ask.group.name,
            "eval_id": self.context.evaluation.id,
            "resources": resources,
            "metrics": metrics,
        }

    def place(
        self,
        stack: Stack,
        fit: Fit,
        metrics: PlacementMetrics,
        alloc_id: str,
        name: str,
        previous: AllocRow | None,
        more: Mapping[str, Any] = EMPTY,
    ) -> Allocation:
        builder, group = self.builder, stack.ask.group
        node = builder.fleet.nodes[fit.row]
        fields = self.common_fields(stack, fit.resources, metrics)
        fields |= {"id": alloc_id, "name": name, "node_id": node.id, "node_name": node.name}
        fields["scores"] = fit.scores
        fields |= more
        if previous:
            fields["previous_allocation"] = previous.id
        if victims := fit.victims:
            if not self.job.queue:
                victims = [*victims, *left_behind(builder.snapshot, victims, builder.released)]
            fields["preempted_allocations"] = tuple(each.id for each in victims)
            self.changes.counts[group.name]["preemptions"] += len(victims)
        alloc = allocation_from(fields)
        if victims is not None:
            builder.evict(victims, alloc)
        builder.place(fit.row, alloc, has_volumes=bool(group.volumes))
        return alloc

    def fail(self, filtered: FilterResult, failures: int) -> None:
        self.failed[filtered.stack.ask.group.name] = filtered.metrics(failures)
        if self.context.witness:
            self.context.witness(filtered)

    def follow_up(self, trigger: Trigger, description: str = "", **fields: Any) -> Evaluation:
        created = self.context.evaluation.follow_up(self.context.new_id(), trigger, description)
        priority = self.context.job.priority if self.context.job else created.priority
        if created.queue != self._queue:
            fields["queue"] = self._queue
        self.builder.follow_ups.append(created := amended(created, priority=priority, **fields))
        return created

    def finish(
        self, *, link: bool, waiting_on: str = "", all_at_once: bool = False, next_eval: str = ""
    ) -> Plan:
        """Close the evaluation, leaving one blocked evaluation if anything waits."""
        evaluation, job = self.context.evaluation, self.context.job
        deployment_id, deployment = self.rollout.outcome()
        outcome = {
            "deployment_id": deployment_id,
            "queued": FrozenDict(self.queued),
            "failed": FrozenDict(self.failed),
            "snapshot_index": self.builder.snapshot.index,
        }
        if self.waiting or evaluation.waiting:
            outcome["waiting"] = self.waiting
        status, blocked_eval, again = EvalStatus.COMPLETE, "", self.builder.look_again
        if (
            self.waits
            and evaluation.status is EvalStatus.BLOCKED
            and evaluation.queue == self._queue
        ):
            status = EvalStatus.BLOCKED
        elif self.waits:
            blocked = self.follow_up(
                Trigger.QUEUED_ALLOCS,
                "created to place remaining allocations",
                status=EvalStatus.BLOCKED,
                node_id=waiting_on,
                waits=tuple(self.waits),
                wait_until=again,
                **outcome,
            )
            blocked_eval = blocked.id if link else ""
        closed = amended(
            evaluation,
            status=status,
            blocked_eval=blocked_eval,
            next_eval=next_eval,
            waits=tuple(self.waits),
            wait_until=again if status is EvalStatus.BLOCKED else evaluation.wait_until,
            **outcome,
        )
        return self.builder.plan(
            closed,
            deployment=deployment,
            all_at_once=all_at_once or bool(job and job.all_at_once),
            annotations=self._annotations() if evaluation.annotate else None,
        )

    def _annotations(self) -> dict[str, GroupChanges]:
        counts = self.changes.counts
        return {name: GroupChanges(**counts[name]) for name in (*self.queued, *counts)}


def salt_of(alloc_id: str) -> int:
    """Where the search for a dynamic port starts."""
    return int.from_bytes(alloc_id[:8].encode()) % 1_000_003
