"""Taking one job through every stage, outside any pass: to plan, to place, or with no queue."""

from contextlib import ExitStack

from ...structs import Plan, Reason, Waiting
from ...structs.resources import NO_CHARGE
from ..placement.placer import could_ever_fit
from ..placement.units import UnitRun
from ..reconcile.gangs import CORE
from .pending import PendingQueue, is_served
from .pool import Action, PoolState


def plan_alone(run: UnitRun) -> Plan:
    job = run.job
    if not job.queue:
        return run.close(_serve_all(run, None))
    if not is_served(run.context.snapshot, job):
        detail = f'its pool has no queue "{job.queue}" that takes jobs'
        return run.close(Waiting(reason=Reason.NEVER_FITS, detail=detail))
    with ExitStack() as borrowed:
        return run.close(_serve_all(run, _pool_of(run, borrowed)))


def _pool_of(run: UnitRun, borrowed: ExitStack) -> PoolState:
    """The job's demand is what it wants now, whatever the roster has for it."""
    context, job, lacking = run.context, run.job, run.lacking
    pending = borrowed.enter_context(context.caches.lend(PendingQueue, context.snapshot.index))
    pending.catch_up(context)
    more = {job.queue: NO_CHARGE}
    for want in run.wants():
        for name in (
            (lacking if want == CORE else [want]) if could_ever_fit(run.parts(want)) else ()
        ):
            more[job.queue] = more[job.queue].plus(run.stack(name).charge, lacking[name])
    for want, unit_class in entry.wants if (entry := pending.entries.get(job.key)) else ():
        unit_class.measure(context)
        more[unit_class.queue] = more.get(unit_class.queue, NO_CHARGE).plus(
            unit_class.demand(want), -1
        )
    pool = PoolState(context, job.node_pool, borrowed)
    for net in run.in_place.shifts if run.in_place else ():
        pool.queues.shift_all(net)
    pool.divide(pending.classes_of(job.node_pool), more)
    return pool


def _serve_all(run: UnitRun, pool: PoolState | None) -> Waiting | None:
    """Each want until it fails. Returns the first reason."""
    reasons: dict[str, Waiting] = {}
    while (want := next((each for each in run.wants() if each not in reasons), None)) is not None:
        if reason := _serve(run, pool, want):
            reasons[want] = reason
    return next(iter(reasons.values()), None)


def _serve(run: UnitRun, pool: PoolState | None, want: str) -> Waiting | None:
    if not run.could_ever_fit(want):
        return run.why_not(want, [], pool)
    refusals = []
    for action in Action if pool else [Action.ALLOCATE]:
        while run.has_want(want):
            done = run.serve(pool, want, action) if pool else run.serve_unqueued(want)
            if isinstance(done, Waiting):
                refusals.append(done)
                break
    return run.why_not(want, refusals, pool) if run.has_want(want) else None
