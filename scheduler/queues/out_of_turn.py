"""Planning one queued job as if it were its turn: for a dry run, for `place`, and in a harness."""

from contextlib import ExitStack
from functools import partial

from ...state.tables.alloc_reads import JobKey
from ...state.tables.backoff import Backoff
from ...structs.job import Job
from ...structs.plan import Plan
from ...structs.resources import NO_CHARGE, Charge
from ...structs.waiting import Reason, Waiting
from ..interface import Context
from .actions import Actions
from .equivalence import EquivalenceClass, PendingJob, PendingUnit
from .job import QueuedJob
from .pending import PendingQueue, is_served
from .pool import Action, PoolState


def plan_out_of_turn(context: Context, job: Job) -> Plan:
    """Run the queues' actions for one job alone, until none places any more of it."""
    row = context.snapshot.job_row(job.key)
    entry = PendingJob(
        job, context.evaluation, Backoff.of(row.setbacks if row else b""), context.now
    )
    queued = QueuedJob(context, entry.backoff)
    if not is_served(context.snapshot, job):
        detail = f'its pool has no queue "{job.queue}" that takes jobs'
        return queued.units.close(Waiting(reason=Reason.NEVER_FITS, detail=detail))
    with ExitStack() as borrowed:
        alone, pool = PendingQueue(), PoolState(context, job.node_pool, borrowed)
        alone.list(context, entry, queued.units.lacking, queued.units.needed)
        pool.queues.shift_all(queued.quotas.net)
        _divide(pool, PendingQueue.of(context, borrowed), alone, job.key)
        while True:
            lacking, classes = queued.units.lacking, alone.classes_of(job.node_pool)
            for each in classes:
                each.measure(context)
                each.replaces = True  # only the job itself can tell what its units ask for
            actions = Actions(pool, classes, lambda _: queued)
            for action in filter(actions.is_needed, Action):
                if queued.units.lacking == lacking:
                    actions.run(action, partial(_serve, pool, queued))
            if queued.units.lacking == lacking:
                return queued.units.close(actions.reason(classes[0]) if classes else None)
            alone.list(context, entry, queued.units.lacking, queued.units.needed)


def _serve(
    pool: PoolState, queued: QueuedJob, action: Action, unit: PendingUnit, _: EquivalenceClass
) -> Waiting | bool:
    served = queued.serve(pool, unit.group, action)
    return served if isinstance(served, Waiting) else True


def _divide(pool: PoolState, pending: PendingQueue, alone: PendingQueue, key: JobKey) -> None:
    """Work out the shares with what the job wants now, in place of what is on record for it."""
    less: dict[str, Charge] = {}
    for unit, own in entry.wants if (entry := pending.entries.get(key)) else ():
        own.measure(pool.context)
        less[own.queue] = less.get(own.queue, NO_CHARGE).plus(own.demand(unit), -1)
    pool.divide([*pending.classes_of(pool.queues.pool_name), *alone.classes.values()], less)
