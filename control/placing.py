"""Place or refuse: for a caller that would rather hear no than wait."""

from collections.abc import Sequence

import attrs

from ..structs import Allocation, Conflict, EvalStatus, Explanation, Job
from . import job_events
from .dry_run import plan_job
from .worker import Worker


@attrs.frozen(kw_only=True)
class Placement:
    """It is true if the job was placed. If not, nothing was written."""

    job: Job | None
    """As stored, or None if it was refused."""
    allocations: Sequence[Allocation] = ()
    """All of the job's that are not terminal."""
    preempted: Sequence[Allocation] = ()
    refusal: Explanation | None = None

    def __bool__(self) -> bool:
        return self.refusal is None


def place(worker: Worker, job: Job) -> Placement:
    """It holds the write lock throughout, so the room that the trial finds is still there."""
    if job.is_parent:
        raise Conflict(f'job "{job.id}" is periodic or parameterized, so it is never placed itself')
    engine = worker.engine
    with engine.transaction() as tx:
        trial = plan_job(worker, tx, job)
        if trial.failed or any(each.unplaced for each in trial.explanation.groups):
            return Placement(job=None, refusal=trial.explanation)
        with engine.operation("register"):
            evaluation = job_events.register(tx, job, worker.ids(tx.index)).evaluation
        assert evaluation is not None
        worker.process(evaluation.id)
        done = tx.evaluation(evaluation.id)
        if done.status is not EvalStatus.COMPLETE or any(done.queued.values()):
            raise Conflict(f'job "{job.id}" fitted on trial, but its scheduler did not place it')
        live = [row.full for row in tx.job_rows(job.key) if not row.terminal]
        new = (each for each in live if each.create_index > evaluation.create_index)
        victims = tx.rows_by_id([key for each in new for key in each.preempted_allocations])
        return Placement(
            job=tx.job(job.id, namespace=job.namespace),
            allocations=live,
            preempted=[row.full for row in victims.values()],
        )
