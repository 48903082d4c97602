"""The operations that take a whole job: registering it, or asking what that would do."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from contextvars import Context
from typing import Any, NamedTuple

import attrs

from ...state.tables.alloc_reads import JobKey
from ...state.tables.jobs import look_for
from ...state.transaction import Transaction
from ...structs import InvalidJob, Job, JobSource, TaskGroup
from ...structs.faults import Faults
from ...structs.validation.job import prepare_job
from ...structs.validation.notes import validate_source
from ...structs.validation.typecheck import require_type
from ..plans import JobPlan, Placement
from ..registration import job_events, sent_back
from ..registration.admission import admit, check_rules, received
from ..registration.dependencies import causes_first
from ..registration.job_events import Admitted
from ..values import JobRequest, Submission
from .core import CoreOperations
from .planning import (
    SomeFallShort,
    place_now,
    place_together,
    plan_job,
    refuse,
    refuse_if_too_large,
    require_no_room_freed,
)

_IN_OPERATION = 128
"""Few enough that the store's cache holds them, and that an entry of its log stays small."""


class PlaceRequest(NamedTuple):
    """A job to place, with its caller's context variables for the checks and scorers."""

    request: JobRequest
    variables: Context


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
        """Register all of these jobs, in order, or none. It is quicker than a `submit` for each.

        A job may be `after` any of the others, wherever that stands in the list.
        """
        requests = [each if isinstance(each, JobRequest) else JobRequest(each) for each in jobs]
        # Others may write meanwhile, unless a job takes something over from the stored one.
        with self._engine.transaction() if any(map(_preserves, requests)) else nullcontext():
            return self._submit_prepared([*map(self._prepared, requests)], requests)

    def _submit_prepared(
        self, jobs: Sequence[Job], requests: Sequence[JobRequest]
    ) -> list[Submission]:
        _require_distinct(jobs)
        with self._engine.transaction() as tx:
            admitted = [*_admitted(tx, jobs, requests)]
            ordered = [admitted[at] for at in causes_first(tx, jobs)]
            done = {e.job.key: e for some in _sharing(ordered) for e in self._register(some)}
            return [done[job.key] for job in jobs]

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

    def _place_all(self, arrivals: Sequence[PlaceRequest]) -> list[Placement]:
        """Place jobs that have arrived together. Of several, it raises if any needs to be alone."""
        if len(arrivals) == 1:
            ((request, variables),) = arrivals
            return [variables.run(self.place, request.job, check_index=request.check_index)]
        jobs = [(own.run(self._prepared, request), request, own) for request, own in arrivals]
        with self._engine.attempt() as tx:
            self._guard.require(tx)
            early = self._refused_early(tx, jobs)
            if placed := self._place_fitting([each for each in jobs if each[0].key not in early]):
                self._guard.remember(tx)
            if early:
                require_no_room_freed(placed.values())
            known = early | placed
            return [
                known[job.key] if job.key in known else own.run(refuse, self._worker, tx, job)
                for job, _, own in jobs
            ]

    def _refused_early(
        self, tx: Transaction, jobs: Sequence[tuple[Job, JobRequest, Context]]
    ) -> dict[JobKey, Placement]:
        _require_distinct([job for job, _, _ in jobs])
        tried = {
            job.key: own.run(refuse_if_too_large, self._worker, tx, job)
            for job, request, own in jobs
            if not request.check_index
        }
        return {key: each for key, each in tried.items() if each is not None}

    def _place_fitting(
        self, left: Sequence[tuple[Job, JobRequest, Context]]
    ) -> dict[JobKey, Placement]:
        """Place some jobs together. If any fall short, begin again without them."""
        while left:
            jobs, requests, variables = zip(*left, strict=True)
            try:
                with self._engine.attempt() as tx:
                    done = self._submit_prepared(jobs, requests)
                    placements = place_together(self._worker, tx, done, variables)
                return {job.key: each for job, each in zip(jobs, placements, strict=True)}
            except SomeFallShort as short:
                left = [each for each in left if each[0].key not in short.jobs]
        return {}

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


def _require_distinct(jobs: Sequence[Job]) -> None:
    (faults := Faults()).distinct("", ["/".join(job.key) for job in jobs], "job")
    faults.raise_any("the list of jobs", InvalidJob)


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
    beside = {job.key: job for job in jobs}
    for at, (job, request) in enumerate(zip(jobs, requests, strict=True)):
        if at % _IN_OPERATION == 0:
            look_for(tx, [each.key for each in jobs[at : at + _IN_OPERATION]])
        current = admit(tx, completed := received(tx, job), beside)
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
