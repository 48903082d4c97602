"""The operations that take a whole job: registering it, or asking what that would do."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import attrs

from ...state.tables.jobs import look_for
from ...state.transaction import Transaction
from ...structs import InvalidJob, Job, JobSource, TaskGroup
from ...structs.faults import Faults
from ...structs.validation.job import prepare_job
from ...structs.validation.notes import validate_source
from ...structs.validation.typecheck import require_type
from ..registration import job_events, sent_back
from ..registration.admission import admit, check_rules, received
from ..registration.job_events import Admitted
from ..values import JobRequest, Submission
from .core import CoreOperations
from .planning import JobPlan, Placement, place_now, place_together, plan_job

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
        request = JobRequest(
            job,
            check_index=check_index,
            source=source,
            preserve_counts=preserve_counts,
            preserve_resources=preserve_resources,
        )
        return self.submit_all([request])[0]

    def submit_all(self, jobs: Iterable[Job | JobRequest]) -> list[Submission]:
        """Register all of these jobs, in order, or none. It is quicker than a `submit` for each."""
        requests = [each if isinstance(each, JobRequest) else JobRequest(each) for each in jobs]
        # Others may write meanwhile, unless a job takes something over from the stored one.
        with self._engine.transaction() if any(map(_preserves, requests)) else nullcontext():
            prepared, faults = [*map(self._prepared, requests)], Faults()
            faults.distinct("", ["/".join(job.key) for job in prepared], "job")
            faults.raise_any("the list of jobs", InvalidJob)
            with self._engine.transaction() as tx:
                admitted = [*_admitted(tx, prepared, requests)]
                return [done for some in _sharing(admitted) for done in self._register(some)]

    def _prepared(self, request: JobRequest) -> Job:
        job = request.job
        if _preserves(request):
            require_type(job, Job, "the job", InvalidJob)
            old = self.find_job(job.id, namespace=job.namespace) or job
            groups = [_preserving(each, old.group(each.name), request) for each in job.groups]
            job = attrs.evolve(job, groups=groups)
        job = prepare_job(job)
        if request.check_index is not None:
            require_type(request.check_index, int, "the index to check")
        validate_source(request.source)
        return job

    def _register(self, jobs: Sequence[Admitted]) -> list[Submission]:
        with self._writing("register") as (tx, new_id):
            by_job = {each.job_key: each for each in job_events.register_all(tx, jobs, new_id)}
        # A job's status is worked out when its operation ends.
        return [
            Submission(job=tx.find_job(job.key) or job, evaluation=by_job.get(job.key))
            for job, _, _ in jobs
        ]

    def place(self, job: Job, *, check_index: int | None = None) -> Placement:
        """Register a job and place it at once, or else write nothing and say why.

        With `check_index`, it raises Conflict unless that is its `job_modify_index`; 0 if new.
        """
        prepared = self._prepared(JobRequest(job, check_index=check_index))
        with self._engine.transaction() as tx:
            self._guard.require(tx)
            if placement := place_now(self._worker, prepared, check_index):
                self._guard.remember(tx)
            return placement

    def _place_all(self, requests: Sequence[JobRequest]) -> list[Placement]:
        """Place jobs that have arrived together. Of several, it raises unless all are placed."""
        if len(requests) == 1:
            return [self.place(requests[0].job, check_index=requests[0].check_index)]
        with self._engine.attempt() as tx:
            self._guard.require(tx)
            return place_together(self._worker, tx, self.submit_all(requests))

    def plan(self, job: Job) -> JobPlan:
        """Say what `submit` and its evaluation would do with a job. It writes nothing."""
        job = prepare_job(job)
        with self._snapshot() as snapshot:
            self._guard.warn_of_forecast(snapshot)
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


def _preserves(request: JobRequest) -> bool:
    return request.preserve_counts or request.preserve_resources


def _preserving(new: TaskGroup, old: TaskGroup | None, request: JobRequest) -> TaskGroup:
    if old is None:
        return new
    kept = {task.name: task.resources for task in old.tasks if request.preserve_resources}
    tasks = [attrs.evolve(t, resources=kept.get(t.name, t.resources)) for t in new.tasks]
    return attrs.evolve(new, count=old.count if request.preserve_counts else new.count, tasks=tasks)


def _admitted(
    tx: Transaction, jobs: Sequence[Job], requests: Sequence[JobRequest]
) -> Iterator[Admitted]:
    """Complete and admit each job. All refusals so come before the first write."""
    for at, (job, request) in enumerate(zip(jobs, requests, strict=True)):
        if at % _IN_OPERATION == 0:
            look_for(tx, [each.key for each in jobs[at : at + _IN_OPERATION]])
        current = admit(tx, completed := received(tx, job))
        job_events.require_index(job, current, request.check_index)
        yield Admitted(completed, current, request.source)


def _sharing(jobs: Sequence[Admitted]) -> Iterator[Sequence[Admitted]]:
    """Cut jobs into runs that may share an index. A queue serves those in order of ID."""
    start, last = 0, ("", "")
    for at, (job, _, _) in enumerate(jobs):
        if at - start == _IN_OPERATION or (job.queue and (job.id, job.namespace) < last):
            yield jobs[start:at]
            start, last = at, ("", "")
        last = (job.id, job.namespace) if job.queue else last
    if jobs:
        yield jobs[start:]
