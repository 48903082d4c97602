"""The operations that take a whole job: registering it, or asking what that would do."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from ...state.tables.evals import save_evals
from ...state.tables.jobs import look_for
from ...structs import InvalidJob, Job, JobSource, TaskGroup
from ...structs.evaluation import Trigger, evaluation_for
from ...structs.faults import Faults
from ...structs.validation.job import prepare_job
from ...structs.validation.notes import validate_source
from ...structs.validation.typecheck import require_type
from ..registration import job_events, sent_back
from ..registration.admission import check_rules, received
from ..values import Submission
from .core import CoreOperations, submitting
from .planning import JobPlan, Placement, place_now, plan_job

_IN_OPERATION = 128
"""Few enough that the store's cache holds them, and that an entry of its log stays small."""


class SubmitOperations(CoreOperations):
    """Registering jobs."""

    def submit(
        self,
        job: Job,
        *,
        check_index: int | None = None,
        source: JobSource | None = None,
        preserve_counts: bool = False,
        preserve_resources: bool = False,
    ) -> Submission:
        """Register a job. With `check_index`, only if that is its `job_modify_index`; 0 if new.

        The two `preserve_` options keep the stored job's counts, and its tasks' resources.
        """
        if preserve_counts or preserve_resources:
            require_type(job, Job, "the job", InvalidJob)
            with self._engine.transaction() as tx:
                old = tx.find_job(job.key) or job
                groups = [
                    _preserving(each, old.group(each.name), preserve_counts, preserve_resources)
                    for each in job.groups
                ]
                job = attrs.evolve(job, groups=groups)
                return self.submit(job, check_index=check_index, source=source)
        job = prepare_job(job)
        require_type(check_index, int | None, "the index to check")
        validate_source(source)
        return self._register(job, check_index, source)

    @submitting
    def _register(self, job: Job, index: int | None, source: JobSource | None) -> Submission:
        with self._writing("register") as (tx, ids):
            return job_events.register(tx, received(tx, job), ids, check_index=index, source=source)

    def submit_all(self, jobs: Iterable[Job]) -> list[Submission]:
        """Register all of these jobs, in order, or none. It is quicker than a `submit` for each."""
        prepared, faults = [prepare_job(each) for each in jobs], Faults()
        faults.distinct("", ("/".join(job.key) for job in prepared), "job")
        faults.raise_any("the list of jobs", InvalidJob)
        with self._engine.attempt() as tx:
            completed = [received(tx, job) for job in prepared]
            return [done for some in _sharing(completed) for done in self._register_all(some)]

    def _register_all(self, jobs: Sequence[Job]) -> list[Submission]:
        with self._writing("register") as (tx, new_id):
            look_for(tx, [job.key for job in jobs])
            stored = [job_events.store(tx, job) for job in jobs]
            wanted = (job for job in stored if not job.is_parent)
            evaluations = [evaluation_for(job, new_id(), Trigger.JOB_REGISTER) for job in wanted]
            by_job = {each.job_key: each for each in save_evals(tx, evaluations)}
        # A job's status is worked out when its operation ends.
        return [
            Submission(job=tx.find_job(job.key) or job, evaluation=by_job.get(job.key))
            for job in stored
        ]

    def place(self, job: Job) -> Placement:
        """Register a job and place it at once, or else write nothing and say why."""
        return place_now(self._worker, prepare_job(job))

    def plan(self, job: Job) -> JobPlan:
        """Say what `submit` and its evaluation would do with a job. It writes nothing."""
        job = prepare_job(job)
        with self._snapshot() as snapshot:
            return plan_job(self._worker, snapshot, job)

    def validate(self, job: Job) -> None:
        """Raise InvalidJob for a job's own faults, and for what its namespace forbids."""
        job, faults = prepare_job(job), Faults()
        with self._snapshot() as snapshot:
            check_rules(faults, snapshot, received(snapshot, job))
        faults.raise_any(f'job "{job.id}"', InvalidJob)

    def mend_job(self, job: Job, sent: Mapping[str, Any]) -> Job:
        """Give a job back the fields that a client of Nomad dropped from its JSON, `sent`."""
        if not sent_back.may_lack_own_fields(sent):
            return job
        with self._snapshot() as snapshot:
            return sent_back.mended(snapshot, job, sent)


def _preserving(new: TaskGroup, old: TaskGroup | None, count: bool, resources: bool) -> TaskGroup:
    if old is None:
        return new
    kept = {task.name: task.resources for task in old.tasks if resources}
    tasks = [attrs.evolve(t, resources=kept.get(t.name, t.resources)) for t in new.tasks]
    return attrs.evolve(new, count=old.count if count else new.count, tasks=tasks)


def _sharing(jobs: Sequence[Job]) -> Iterator[Sequence[Job]]:
    """Cut jobs into runs that may share an index. A queue serves those in order of ID."""
    start, last = 0, ("", "")
    for at, job in enumerate(jobs):
        if at - start == _IN_OPERATION or (job.queue and (job.id, job.namespace) < last):
            yield jobs[start:at]
            start, last = at, ("", "")
        last = (job.id, job.namespace) if job.queue else last
    if jobs:
        yield jobs[start:]
