"""Place or refuse: for a caller that would rather hear no than wait."""

from collections import Counter
from collections.abc import Sequence

import attrs

from ..scheduler.changes import is_outdated
from ..scheduler.reconcile import has_finished
from ..state.rows import AllocRow
from ..state.transaction import Transaction
from ..structs import Allocation, Conflict, EvalStatus, Explanation, Job
from . import job_events
from .dry_run import plan_job
from .queue_events import with_default_queue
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


class _FallsShort(Exception):
    """Takes the attempt back."""


def place(worker: Worker, job: Job) -> Placement:
    """It holds the write lock throughout, so a refusal explains the state that caused it."""
    if job.is_parent:
        raise Conflict(f'job "{job.id}" is periodic or parameterized, so it is never placed itself')
    with worker.engine.transaction() as tx:
        job = with_default_queue(tx, job)
        try:
            with worker.engine.attempt():
                return _placed(worker, tx, job)
        except _FallsShort:
            return Placement(job=None, refusal=plan_job(worker, tx, job).explanation)


def _placed(worker: Worker, tx: Transaction, job: Job) -> Placement:
    with worker.engine.operation("register"):
        evaluation = job_events.register(tx, job, worker.ids(tx.index)).evaluation
    assert evaluation is not None
    worker.process(evaluation.id)
    done, job = tx.evaluation(evaluation.id), tx.job(job.id, namespace=job.namespace)
    if done.status is not EvalStatus.COMPLETE or done.failed or any(done.queued.values()):
        raise _FallsShort
    rows = tx.job_rows(job.key)
    if done.deployment_id and any(is_outdated(row, job) and not row.terminal for row in rows):
        advice = "submit it, or set max_parallel to 0"
        raise Conflict(f'a deployment would update job "{job.id}" in several steps; {advice}')
    if not (job.stop or job.type.on_every_node or _is_at_count(job, rows)):
        raise _FallsShort
    live = [row.full for row in rows if not row.terminal]
    new = (each for each in live if each.create_index > evaluation.create_index)
    victims = tx.rows_by_id([key for each in new for key in each.preempted_allocations])
    return Placement(job=job, allocations=live, preempted=[row.full for row in victims.values()])


def _is_at_count(job: Job, rows: Sequence[AllocRow]) -> bool:
    """A halted deployment, or a failure that awaits its retry, leaves it short with none queued."""

    def serves(row: AllocRow) -> bool:
        return not row.terminal or (job.type.finishes and has_finished(row))

    serving = {(row.group, row.name) for row in rows if serves(row) and not is_outdated(row, job)}
    counts = Counter(group for group, _ in serving)
    return all(counts[group.name] >= group.count for group in job.groups)
