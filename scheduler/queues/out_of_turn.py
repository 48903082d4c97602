"""Planning one queued job as if no other were waiting ahead of it."""

from contextlib import ExitStack

from ...state.tables.queued import Backoff
from ...structs import Job, Plan, Waiting
from ...structs.waiting import Reason
from ..interface import Context
from ..reconcile.rollout import priority_bound
from .backlog import DEMAND, PendingJob
from .job import QueuedJob, Served
from .pending import PendingQueue, is_served
from .pool import Action, PoolState


def plan_out_of_turn(context: Context, job: Job) -> Plan:
    """Run the queues' actions for one job alone, until none places any more of it."""
    row = context.snapshot.job_row(job.key)
    backoff = Backoff.of(row.backoff if row else b"")
    queued = QueuedJob(context, backoff)
    units = queued.units
    if not is_served(context.snapshot, job):
        detail = f'its pool has no queue "{job.queue}" that takes jobs'
        return units.close(Waiting(reason=Reason.NEVER_FITS, detail=detail))
    with ExitStack() as borrowed:
        pool = PoolState(context, job.node_pool, borrowed)
        pool.queues.shift_all(queued.quotas.net)
        entry = PendingJob(job, context.evaluation, backoff, context.now)
        _divide(pool, PendingQueue.of(context, borrowed), entry, queued)
        while wants := units.wants():
            lacking, refusals = units.lacking, {want: [] for want in wants}
            could_fit = [*filter(units.could_ever_fit, wants)]
            for action in pool.actions(priority_bound(job), holds=pool.is_holder(job)):
                for want in could_fit if units.lacking == lacking else ():
                    refusals[want] += _serve(pool, queued, want, action)
            if units.lacking == lacking:
                return units.close(queued.why_not(pool, wants[0], refusals[wants[0]]))
        return units.close(None)


def _serve(pool: PoolState, queued: QueuedJob, want: str, action: Action) -> list[Waiting]:
    """Place as many units as one action can, and list its refusal of the next, if there is one."""
    while queued.units.has_want(want):
        if not isinstance(served := queued.serve(pool, want, action), Served):
            return [served] if served else []
    return []


def _divide(pool: PoolState, pending: PendingQueue, entry: PendingJob, queued: QueuedJob) -> None:
    """Work out the shares with what the job wants now, in place of what is on record for it."""
    context, job, alone = pool.context, entry.job, PendingQueue()
    alone.enlist(context, entry, queued.units.lacking, queued.units.needed)
    backlog, own = (each.backlog(pool.view, job.node_pool) for each in (pending, alone))
    demand = backlog.demand(context)
    demand[job.queue] = demand[job.queue].plus(own.demand(context)[job.queue])
    recorded = pending.entries.get(job.key)
    if recorded and recorded.job.node_pool == job.node_pool:
        for unit in recorded.wants:
            name = recorded.job.queue
            demand[name] = demand[name].plus(backlog.charge(unit, DEMAND), -1)
    pool.queues.divide(demand)
