"""Registering many jobs at once."""

from collections.abc import Iterable, Sequence

from ..state.jobs import look_for
from ..structs import InvalidJob, Job
from ..structs.faults import Faults
from ..structs.job_validation import prepare_job
from .collector import collector_paused
from .job_events import Submission, register
from .worker import Worker

_IN_OPERATION = 128
"""Few enough that the memo holds them, and that one entry of the change log stays small."""


def submit_all(worker: Worker, given: Iterable[Job]) -> list[Submission]:
    with collector_paused():
        jobs = [prepare_job(each) for each in given]
        faults = Faults()
        faults.distinct("", ("/".join(job.key) for job in jobs), "job")
        faults.raise_any("the list of jobs", InvalidJob)
        with worker.engine.attempt():
            starts = range(0, len(jobs), _IN_OPERATION)
            return [
                done for at in starts for done in _submit(worker, jobs[at : at + _IN_OPERATION])
            ]


def _submit(worker: Worker, jobs: Sequence[Job]) -> list[Submission]:
    with worker.engine.operation("register") as tx:
        look_for(tx, [job.key for job in jobs])
        new_id = worker.ids(tx.index)
        registered = [register(tx, job, new_id) for job in jobs]
    # A job's status is worked out when its operation ends.
    return [
        Submission(job=tx.find_job(each.job.key) or each.job, evaluation=each.evaluation)
        for each in registered
    ]
