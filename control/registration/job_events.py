"""Jobs that are registered, reverted or stopped, and the evaluations that follow."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import attrs

from ...scheduler.interface import NewId
from ...state.snapshot import Snapshot
from ...state.tables.evals import save_evals
from ...state.tables.garbage import Ages, is_idle_since
from ...state.tables.jobs import delete_job, look_for
from ...state.tables.ledger.past_jobs import forget_past_job
from ...state.tables.timers import schedule, unschedule
from ...state.tables.versions import Rerun, has_tag, save_job
from ...state.transaction import Transaction
from ...structs import Conflict, Evaluation, Job, JobSource
from ...structs.evaluation import Trigger, canceled, evaluation_for
from ..values import Submission
from .admission import admit, completed
from .ownership import copied_spec


class Admitted(NamedTuple):
    """A job that is prepared and completed, and that the cluster will take."""

    job: Job
    current: Job | None
    source: JobSource | None


def register(
    tx: Transaction, job: Job, new_id: NewId, source: JobSource | None = None
) -> Submission:
    """Store a job that is prepared and completed, and evaluate it."""
    look_for(tx, [job.key])
    return submitted(tx, store(tx, job, source), Trigger.JOB_REGISTER, new_id)


def register_all(tx: Transaction, jobs: Sequence[Admitted], new_id: NewId) -> list[Evaluation]:
    """Store different jobs, and evaluate those that do not only launch children."""
    look_for(tx, [each.job.key for each in jobs])
    wanted = [job for job in (_keep(tx, *each) for each in jobs) if not job.is_parent]
    return save_evals(tx, [evaluation_for(job, new_id(), Trigger.JOB_REGISTER) for job in wanted])


def store(tx: Transaction, job: Job, source: JobSource | None = None) -> Job:
    """Admit and store a job that is prepared and completed."""
    return _keep(tx, job, admit(tx, job), source)


def _keep(tx: Transaction, job: Job, current: Job | None, source: JobSource | None) -> Job:
    if rerun := rerun_on_submitting(tx, job, current, tx.now):
        return save_version(tx, job, current, source, rerun)
    return current or job


def rerun_on_submitting(
    snapshot: Snapshot, job: Job, current: Job | None, now: datetime
) -> Rerun | None:
    """Say what a submitted job's new version runs again. None if it gets no new version."""
    if current is None or current.spec() != job.spec():
        return "changed"
    return "all" if _is_spent(snapshot, current, now) else None


def _is_spent(snapshot: Snapshot, job: Job, now: datetime) -> bool:
    """Whether a batch job ended so long ago that submitting it again, as each night, reruns it.

    Such a job is kept only for a retry or for its output, and may as well have been collected.
    """
    has_ended = job.type == "batch" and job.outcome is not None and not job.stop
    is_old = has_ended and is_idle_since(snapshot, job.key, now - Ages().job)
    return is_old and not has_tag(snapshot, job)


def require_index(job: Job, current: Job | None, index: int | None) -> None:
    """Raise Conflict if an index is given, and is not the stored job's; 0 if there is none."""
    if index not in (None, found := current.job_modify_index if current else 0):
        state = f"it is at index {found}" if current else "it does not exist"
        raise Conflict(
            f'Enforcing job modify index {index} for job "{job.id}": {state}',
            "job",
            job.id,
            job.namespace,
            index=found,
        )


def save_version(
    tx: Transaction,
    job: Job,
    current: Job | None,
    source: JobSource | None,
    rerun: Rerun = "changed",
) -> Job:
    """Store a new version of a job, unchecked, and keep its schedule in step."""
    stored = save_job(tx, job, source, rerun)
    # A launch that is already due must survive a change that leaves the schedule alone.
    if not (current and (current.periodic, current.stop) == (job.periodic, job.stop)):
        schedule(tx, stored)
    return stored


def submitted(tx: Transaction, job: Job, trigger: Trigger, new_id: NewId) -> Submission:
    """Evaluate a stored job, unless it only launches children."""
    evaluation = None if job.is_parent else evaluate(tx, job, trigger, new_id)
    return Submission(job=job, evaluation=evaluation)


def evaluate(tx: Transaction, job: Job, trigger: Trigger, new_id: NewId) -> Evaluation:
    """Store a new evaluation of a job."""
    if job.is_parent:
        raise Conflict(
            f'job "{job.id}" is periodic or parameterized, so it is never evaluated',
            "job",
            job.id,
            job.namespace,
        )
    return save_evals(tx, [evaluation_for(job, new_id(), trigger)])[0]


def look_again(
    tx: Transaction, job: Job, new_id: NewId, trigger: Trigger = Trigger.JOB_REGISTER
) -> Evaluation:
    """Have a job evaluated again, where it stands in line. A plan that is under way is dropped.

    Outside the queues, its place is that of its blocked evaluation.
    """
    tx.tallies[job.key].planned = True
    blocked = [each for each in tx.open_evaluations(job.key) if each.status == "blocked"]
    if job.queue or not blocked:
        return evaluate(tx, job, trigger, new_id)
    return save_evals(tx, [attrs.evolve(blocked[-1], wait_until=tx.now)])[0]


def source_of(snapshot: Snapshot, job: Job) -> JobSource | None:
    """Return the file that a version was made from, if that is kept."""
    return snapshot.job_source(job.id, job.version, namespace=job.namespace)


def stop(tx: Transaction, job: Job, new_id: NewId, *, purge: bool) -> Evaluation | None:
    """Stop or purge a job, and cancel what it waits for."""
    # No timer may outlive the job, and wake another that takes its name.
    waiting = tx.open_evaluations(job.key)
    save_evals(tx, [canceled(each, "canceled because the job was stopped") for each in waiting])
    if purge:
        delete_job(tx, job)
        forget_past_job(tx, job.key)
    elif not job.stop:
        save_job(tx, attrs.evolve(job, stop=True), source_of(tx, job))
    unschedule(tx, job)
    return None if job.is_parent else evaluate(tx, job, Trigger.JOB_DEREGISTER, new_id)


def restore(
    tx: Transaction, earlier: Job, new_id: NewId, trigger: Trigger, rerun: Rerun = "changed"
) -> Submission:
    """Copy an earlier version forward, even if it equals the present one."""
    job = completed(tx, copied_spec(earlier))
    stored = save_version(tx, job, admit(tx, job), source_of(tx, earlier), rerun)
    return submitted(tx, stored, trigger, new_id)
