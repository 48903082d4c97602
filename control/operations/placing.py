"""Place or refuse: for a caller that would rather hear no than wait."""

from collections import Counter
from collections.abc import Sequence

import attrs

from ...scheduler.reconcile.changes import is_outdated
from ...scheduler.reconcile.generic import has_finished
from ...state.tables.rows import AllocRow
from ...state.transaction import Transaction
from ...structs import Allocation, Conflict, EvalStatus, Explanation, Job
from ...structs.warning import collecting_warnings
from ..broker.worker import Worker
from ..registration import job_events
from ..registration.admission import received
from .dry_run import plan_job


@attrs.frozen(kw_only=True)
class Placement:
    """What `place` did: true if something of the job runs. If not, nothing was written."""

    job: Job | None
    """As stored, or None if it was refused."""
    allocations: Sequence[Allocation] = ()
    """All of the job's that are not terminal."""
    preempted: Sequence[Allocation] = ()
    refusal: Explanation | None = None

    def __bool__(self) -> bool:
        return self.refusal is None


class _FallsShort(Exception):
    """Takes the attempt back. Its text, if it has any, says why."""


def place(worker: Worker, job: Job) -> Placement:
    """Do `Cluster.place`, all under the write lock, so a refusal explains what caused it."""
    if job.is_parent:
        raise Conflict(f'job "{job.id}" is periodic or parameterized, so it is never placed itself')
    with worker.engine.transaction() as tx:
        job = received(tx, job)
        try:
            with worker.engine.attempt():
                return _placed(worker, tx, job)
        except _FallsShort as short:
            with collecting_warnings():  # they have been given
                refusal = plan_job(worker, tx, job).explanation
            note = refusal.note or str(short)
            return Placement(job=None, refusal=attrs.evolve(refusal, note=note))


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
    if not (live := [row.full for row in rows if not row.terminal]):
        raise _FallsShort(_why_nothing_runs(job, rows))
    new = (each for each in live if each.create_index > evaluation.create_index)
    victims = tx.rows_by_id([key for each in new for key in each.preempted_allocations])
    return Placement(job=job, allocations=live, preempted=[row.full for row in victims.values()])


def _why_nothing_runs(job: Job, rows: Sequence[AllocRow]) -> str:
    if job.stop or not any(group.count for group in job.groups):
        return "the job asks for no allocations"
    if job.type.finishes and rows:
        return "this version of the job has run already; give it another ID, or purge it first"
    return "no node takes the job"


def _is_at_count(job: Job, rows: Sequence[AllocRow]) -> bool:
    """Whether each group is whole. A halted deployment or a retry leaves it short unqueued."""

    def serves(row: AllocRow) -> bool:
        return not row.terminal or (job.type.finishes and has_finished(row))

    serving = {(row.group, row.name) for row in rows if serves(row) and not is_outdated(row, job)}
    counts = Counter(group for group, _ in serving)
    return all(counts[group.name] >= group.count for group in job.groups)
