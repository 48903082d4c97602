"""Holding to their queues' bounds the changes that do not wait for a queue's turn."""

from ...state.tables.holdings import net_charges
from ...state.tables.rows import AllocRow
from ...structs.frozen import amended
from ...structs.job import Job
from ..feasibility.stack import Stack
from ..plan.builder import PlanBuilder
from .usage import NetCharges, QueueUsage, combined


class QueueQuotas:
    """Judges one plan's updates in place and repairs. Each admitted one counts against the next."""

    def __init__(self, builder: PlanBuilder) -> None:
        self._builder, self._job = builder, builder.context.job
        self._pools: dict[str, QueueUsage] = {}
        self.net: NetCharges = {}
        """What those that it has admitted do to their queues."""

    def admits_update(self, row: AllocRow) -> bool:
        """Say whether an allocation may move to the present version's queue and terms."""
        job = self._job
        if not (job and job.queue) or (row.job.queue, row.job.evictable) == (
            job.queue,
            job.evictable,
        ):
            return True
        return self._admits(job, net_charges([amended(row.full, job=job)], [row]))

    def admits_repair(self, stack: Stack) -> bool:
        """Say whether an earlier version's queue can afford one more, once the job has left it.

        While the job is in a queue, its repairs wait for their turn like any other unit.
        """
        version = stack.ask.job
        if not version.queue or (self._job and self._job.queue):
            return True
        self.net = self.net or net_charges((), self._builder.released.values())
        return self._admits(version, {(version.queue, not version.evictable): stack.charge})

    def _admits(self, job: Job, more: NetCharges) -> bool:
        if (pool := job.node_pool) not in self._pools:
            self._pools[pool] = QueueUsage(self._builder.snapshot, pool)
        if self._pools[pool].refusal(net := combined(self.net, more)):
            return False
        self.net = net
        return True
