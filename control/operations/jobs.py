"""The operations on a stored job: stopping, starting, scaling, evaluating and explaining it."""

from collections.abc import Mapping
from typing import Any

import attrs

from ...state.tables.jobs import save_scaling
from ...state.transaction import Transaction
from ...structs import Conflict, Evaluation, Job, JobStatus, NotFound, ScalingEvent, Trigger
from ...structs.errors import brief
from ...structs.explanation import Explanation
from ...structs.frozen import EMPTY
from ...structs.validation.faults import suggest
from ...structs.validation.job import prepare_job
from ...structs.validation.notes import validate_note
from ..registration import job_events
from ..registration.admission import completed
from ..values import Submission
from ..watchers import reports
from . import dry_run
from .core import CoreOperations, submitting


class JobOperations(CoreOperations):
    """Steering stored jobs."""

    def stop_job(
        self, job_id: str, *, namespace: str = "default", purge: bool = False
    ) -> Evaluation | None:
        """Stop a job and its allocations. With `purge`, also forget it and its versions."""
        with self._writing("deregister") as (tx, new_id):
            return job_events.stop(tx, tx.job(job_id, namespace=namespace), new_id, purge=purge)

    @submitting
    def start_job(self, job_id: str, *, namespace: str = "default") -> Submission:
        """Start a stopped job again, as a new version."""
        with self._writing("register") as (tx, new_id):
            if not (job := tx.job(job_id, namespace=namespace)).stop:
                raise Conflict(f'job "{job.id}" is not stopped')
            started = completed(tx, attrs.evolve(job, stop=False))
            return job_events.register(tx, started, new_id, source=job_events.source_of(tx, job))

    @submitting
    def scale_job(
        self,
        job_id: str,
        group: str,
        count: int,
        *,
        namespace: str = "default",
        message: str = "",
        meta: Mapping[str, Any] = EMPTY,
        check_index: int | None = None,
        during_deployment: bool = True,
    ) -> Submission:
        """Set the count of one group. `message` and `meta` go into the job's scaling events.

        `check_index` is as for `submit`. Without `during_deployment`, an active one is a Conflict.
        """
        with self._writing("register") as (tx, new_id):
            job = tx.job(job_id, namespace=namespace)
            event = _scaling_event(job, group, count, message, meta, check_index)
            if not during_deployment and (active := tx.latest_deployment(job)) and active.active:
                # Autoscalers look for these words.
                raise Conflict(f"job scaling blocked due to active deployment {active.id}")
            if job.stop:
                raise Conflict(f'job "{job.id}" is stopped; start it before scaling it')
            done = job_events.submitted(tx, _scaled(tx, job, event), Trigger.JOB_SCALING, new_id)
            eval_id = done.evaluation.id if done.evaluation else ""
            save_scaling(tx, job.key, attrs.evolve(event, eval_id=eval_id))
            return done

    def note_scaling(
        self,
        job_id: str,
        group: str,
        *,
        namespace: str = "default",
        message: str = "",
        meta: Mapping[str, Any] = EMPTY,
        check_index: int | None = None,
        error: bool = False,
    ) -> None:
        """Add a scaling event that changes no count, such as an autoscaler's error."""
        with self._writing("register") as (tx, _):
            job = tx.job(job_id, namespace=namespace)
            event = _scaling_event(job, group, None, message, meta, check_index)
            save_scaling(tx, job.key, attrs.evolve(event, error=bool(error)))

    def evaluate(
        self, job_id: str, *, namespace: str = "default", force_reschedule: bool = False
    ) -> Evaluation:
        """Have a job looked at again. Forcing skips the delay and limit of a reschedule policy."""
        with self._writing("evaluate") as (tx, new_id):
            job = tx.job(job_id, namespace=namespace)
            evaluation = job_events.evaluate(tx, job, Trigger.JOB_REGISTER, new_id)
            if force_reschedule:
                reports.force_reschedule(tx, job)
            return evaluation

    def explain(
        self, job_id: str, *, namespace: str = "default", node: str | None = None
    ) -> Explanation:
        """Say why a job's groups can or cannot be placed now, in all or on one node."""
        with self._snapshot() as snapshot:
            job = snapshot.job(job_id, namespace=namespace)
            node_id = None if node is None else snapshot.node(node).id
            return dry_run.dry_run(self._worker, snapshot, job, node_id)[1]


def _scaling_event(
    job: Job, name: str, count: int | None, message: str, meta: Mapping[str, Any], index: int | None
) -> ScalingEvent:
    """Check a request to scale, and make its record."""
    validate_note(
        "the scaling", group=(name, str), message=(message, str), meta=(meta, Mapping[str, Any])
    )
    job_events.require_index(job.id, job, index)
    if (group := job.group(name)) is None:
        hint = suggest(name, (each.name for each in job.groups))
        raise NotFound(f'job "{job.id}" has no group "{brief(name)}"{hint}')
    before = group.count
    return ScalingEvent(group=name, count=count, previous_count=before, message=message, meta=meta)


def _scaled(tx: Transaction, job: Job, event: ScalingEvent) -> Job:
    """Store the version that has an event's count."""
    groups = [
        attrs.evolve(g, count=event.count) if g.name == event.group else g for g in job.groups
    ]
    scaled = prepare_job(attrs.evolve(job, groups=groups), job)
    source = job_events.source_of(tx, job)
    # A service may always shrink, whatever rules have come since. Batch work would run again.
    shrinks = (event.count or 0) < event.previous_count
    if shrinks and not job.type.finishes and job.status is not JobStatus.DEAD:
        return job_events.save_version(tx, scaled, job, source)
    return job_events.store(tx, completed(tx, scaled), source=source)
