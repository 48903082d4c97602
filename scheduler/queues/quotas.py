"""Keeping the work that takes no turn, such as an update in place, within its queue's bounds."""

from ...state.tables.rows import AllocRow
from ...structs import Job
from ...structs.frozen import amended
from ..feasibility.stack import Stack
from ..plan.builder import PlanBuilder
from .gpu_models import model_ask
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
        return self._admits(job, self._queues_of(job).net([amended(row.full, job=job)], [row]))

    def admits_repair(self, stack: Stack) -> bool:
        """Say whether an earlier version's queue can afford one more, once the job has left it.

        While the job is in a queue, its repairs wait for their turn like any other unit.
        """
        version = stack.ask.job
        if not version.queue or (self._job and self._job.queue):
            return True
        queues = self._queues_of(version)
        self.net = self.net or queues.net((), self._builder.released.values())
        cards = model_ask([(stack, 1)], queues.models).possible
        return self._admits(version, queues.net_of(version, stack.charge, cards))

    def _queues_of(self, job: Job) -> QueueUsage:
        if (pool := job.node_pool) not in self._pools:
            self._pools[pool] = QueueUsage(self._builder.snapshot, pool)
        return self._pools[pool]

    def _admits(self, job: Job, more: NetCharges) -> bool:
        if self._queues_of(job).refusal(net := combined(self.net, more)):
            return False
        self.net = net
        return True
