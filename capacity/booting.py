"""Telling a job that waits for nodes to boot from one that no node could ever hold."""

from functools import cached_property

import attrs

from ..scheduler.feasibility.stack import Stack
from ..scheduler.interface import Context
from ..scheduler.plan.builder import PlanBuilder
from ..state.columns.table import NodeTable
from ..state.tables.capacity import read_config, read_nodes
from ..structs import ExpectedStart, Explanation, Job, Node, Waiting
from ..structs.capacity import NodeState
from ..structs.evaluation import Trigger, evaluation_for
from ..structs.explanation import Outlook
from ..structs.frozen import amended
from ..structs.node import NodeStatus
from ..structs.waiting import Reason
from .buckets import bucket_key, templates_by_bucket
from .lacking import store_of

_NEVER = Waiting(reason=Reason.NEVER_FITS)


class BootingNodes:
    """The nodes that an array has planned or is booting, and those that are `initializing`."""

    def __init__(self, context: Context) -> None:
        self._context, self._snapshot = context, store_of(context)

    def corrected(self, key: tuple[str, str], waiting: Waiting, job: Job | None = None) -> Waiting:
        """Return a job's reason, or `booting` if it never fits only for want of these nodes.

        `job` is the version that is meant, if that is not the stored one.
        """
        if waiting.reason is not Reason.NEVER_FITS or not self._nodes:
            return waiting
        job = job or self._snapshot.find_job(key)
        if not (job and (nodes := self._suiting(job))):
            return waiting
        detail = "1 node that suits it is" if nodes == 1 else f"{nodes:,} nodes that suit it are"
        return amended(waiting, reason=Reason.BOOTING, detail=detail)

    def explained(self, job: Job, explanation: Explanation) -> Explanation:
        """Correct an explanation likewise. That of a job with no queue has only outlooks."""
        outlooks = {each.outlook for each in explanation.groups if each.unplaced}
        is_hopeless = bool(outlooks) and outlooks <= {Outlook.NEVER, Outlook.UNAVAILABLE}
        if waiting := explanation.waiting or (is_hopeless and _NEVER):
            waiting = self.corrected(job.key, waiting, job)
            if waiting.reason is Reason.BOOTING:
                return attrs.evolve(explanation, waiting=waiting)
        return explanation

    def expected(self, start: ExpectedStart) -> ExpectedStart:
        """Correct likewise the news that a job is not expected to start."""
        key = start.namespace, start.job_id
        for each in self._snapshot.open_evaluations(key) if start.reason and self._nodes else ():
            is_hopeless = each.waits and all(wait.needs_node for wait in each.waits)
            if self._is_booting(key, each.waiting or (_NEVER if is_hopeless else None)):
                return attrs.evolve(start, reason="", awaits_boot=True)
        return start

    def _is_booting(self, key: tuple[str, str], waiting: Waiting | None) -> bool:
        return waiting is not None and self.corrected(key, waiting).reason is Reason.BOOTING

    @cached_property
    def _nodes(self) -> list[Node]:
        """Each as it will be once it is ready."""
        fleet = self._snapshot.fleet
        rows = fleet.field("status").marking(NodeStatus.INITIALIZING).nonzero()[0].tolist()
        nodes = [amended(fleet.nodes[row], status=NodeStatus.READY) for row in rows]
        known = {each.name for each in nodes}
        for each in read_nodes(self._snapshot).values():
            if each.state in (NodeState.PLANNED, NodeState.BOOTING) and each.name not in known:
                template = self._templates.get(bucket_key(each))
                nodes += [amended(template, id=each.id, name=each.name)] if template else []
        return nodes

    @cached_property
    def _templates(self) -> dict[tuple[str, str, str], Node]:
        return templates_by_bucket(read_config(self._snapshot))

    @cached_property
    def _once_ready(self) -> Context:
        fleet = self._snapshot.fleet
        table = NodeTable.unused(fleet.updated(self._nodes, (), fleet.index))
        return attrs.evolve(self._context, snapshot=self._snapshot.with_table(table))

    def _suiting(self, job: Job) -> int:
        """Count those that could hold a part of a job, if each of its groups would then fit."""
        evaluation = evaluation_for(job, "", Trigger.JOB_REGISTER)
        builder = PlanBuilder(attrs.evolve(self._once_ready, job=job, evaluation=evaluation))
        suiting = ~builder.fleet.everywhere
        for group in (each for each in job.groups if each.count):
            copies = Stack(builder, job, group).copies_if_empty
            if copies.clip(max=group.count).sum() < (group.minimum if job.gang else 1):
                return 0
            suiting |= copies > 0
        return int((suiting & builder.fleet.mask(each.id for each in self._nodes)).sum())
