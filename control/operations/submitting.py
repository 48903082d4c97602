"""Registering many jobs at once."""

from collections.abc import Iterable, Iterator, Sequence

from ...state.tables.evals import save_evals
from ...state.tables.jobs import look_for
from ...structs import InvalidJob, Job, Trigger
from ...structs.evaluation import evaluation_for
from ...structs.validation.faults import Faults
from ...structs.validation.job import prepare_job
from ..broker.worker import Worker
from ..collector import collector_paused
from ..registration.admission import received
from ..registration.job_events import Submission, store

_IN_OPERATION = 128
"""Few enough that the memo holds them, and that one entry of the change log stays small."""


def submit_all(worker: Worker, given: Iterable[Job]) -> list[Submission]:
    with collector_paused():
        jobs = [prepare_job(each) for each in given]
        faults = Faults()
        faults.distinct("", ("/".join(job.key) for job in jobs), "job")
        faults.raise_any("the list of jobs", InvalidJob)
        with worker.engine.attempt() as tx:
            jobs = [received(tx, job) for job in jobs]
            return submit_prepared(worker, jobs)


def submit_prepared(worker: Worker, jobs: Sequence[Job]) -> list[Submission]:
    """For distinct jobs that have been through `prepare_job`."""
    return [done for some in _operations(jobs) for done in _submit(worker, some)]


def _operations(jobs: Sequence[Job]) -> Iterator[Sequence[Job]]:
    """A queue serves the jobs that share an index by ID, so only those in that order may."""
    start, last = 0, ("", "")
    for at, job in enumerate(jobs):
        if at - start == _IN_OPERATION or (job.queue and (job.id, job.namespace) < last):
            yield jobs[start:at]
            start, last = at, ("", "")
        last = (job.id, job.namespace) if job.queue else last
    if jobs:
        yield jobs[start:]


def _submit(worker: Worker, jobs: Sequence[Job]) -> list[Submission]:
    with worker.engine.operation("register") as tx:
        look_for(tx, [job.key for job in jobs])
        new_id = worker.ids(tx.index)
        stored = [store(tx, job) for job in jobs]
        wanted = (job for job in stored if not job.is_parent)
        evaluations = [evaluation_for(job, new_id(), Trigger.JOB_REGISTER) for job in wanted]
        by_job = {each.job_key: each for each in save_evals(tx, evaluations)}
    # A job's status is worked out when its operation ends.
    return [
        Submission(job=tx.find_job(job.key) or job, evaluation=by_job.get(job.key))
        for job in stored
    ]
