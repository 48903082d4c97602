"""What becomes of a gang that has fallen below its minimum."""

from ...structs import NEVER, Trigger
from ...structs.evaluation import canceled
from ..reconcile.gangs import shortfall
from .evaluation import EvalState

BROKEN = "alloc not needed as its gang stayed below its minimum"
FAILED = "alloc not needed as its gang has no reschedule attempt left"


def watch_gang(state: EvalState, *, broken: bool, replaced: bool) -> bool:
    """Start, end or act on its grace period. Returns whether its survivors are stopped.

    A gang that waits to be `replaced` by a new version is judged by the version that it runs.
    """
    context, builder, job = state.context, state.builder, state.job
    assert job.gang is not None
    timers = [
        each
        for each in context.snapshot.open_evaluations(job.key)
        if each.triggered_by is Trigger.GANG_GRACE and each.wait_until
    ]
    rows = context.snapshot.job_rows(job.key) if broken or replaced else ()
    survivors = [row for row in rows if not (row.terminal or row.id in builder.released)]
    if replaced and survivors:
        broken = bool(shortfall(survivors[-1].job, rows, builder.released))
    in_grace = broken and bool(survivors)
    has_failed = any(g.count - state.changes.spent.get(g.name, 0) < g.minimum for g in job.groups)
    is_over = not job.gang.grace or any(
        e.wait_until and e.wait_until <= context.now for e in timers
    )
    if in_grace and not (has_failed or is_over):
        if not timers and job.gang.grace < NEVER:
            ends = context.now + job.gang.grace
            state.follow_up(Trigger.GANG_GRACE, "created as the gang is broken", wait_until=ends)
        return False
    others = (each for each in timers if each.id != context.evaluation.id)
    builder.follow_ups += [canceled(each, "the grace period is over") for each in others]
    if not in_grace:
        return False
    for row in survivors:
        builder.stop(row, FAILED if has_failed else BROKEN)
        state.changes.counts[row.group]["stop"] += 1
    state.follow_up(Trigger.QUEUED_ALLOCS, "created to place the gang again as a whole")
    return True
