"""The operations on a stored job and on its versions."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import attrs

from ...state.tables.jobs import save_scaling
from ...state.tables.versions import find_version, get_version, mark_stable, set_tag
from ...state.transaction import Transaction
from ...structs.access import current_actor
from ...structs.errors import Conflict, NotFound, brief
from ...structs.evaluation import Evaluation, Trigger
from ...structs.explanation import Explanation
from ...structs.faults import suggest
from ...structs.frozen import EMPTY, amended
from ...structs.history import ScalingEvent
from ...structs.job import Job, JobStatus, VersionTag
from ...structs.validation.job import prepare_job
from ...structs.validation.notes import validate_note
from ...structs.validation.typecheck import require_type
from ..diff import JobDiff, diff_jobs
from ..registration import job_events
from ..registration.admission import completed
from ..registration.ownership import require_owner
from ..values import Submission
from ..watchers import reports
from .core import CoreOperations, submitting
from .planning import dry_run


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
                raise Conflict(f'job "{job.id}" is not stopped', "job", job.id, job.namespace)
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
                raise Conflict(
                    f"job scaling blocked due to active deployment {active.id}",
                    "deployment",
                    active.id,
                    active.namespace,
                )
            if job.stop:
                raise Conflict(
                    f'job "{job.id}" is stopped; start it before scaling it',
                    "job",
                    job.id,
                    job.namespace,
                )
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
            self._guard.warn_of_forecast(snapshot)
            return dry_run(self._worker, snapshot, job, node_id)[1]


def _scaling_event(
    job: Job, name: str, count: int | None, message: str, meta: Mapping[str, Any], index: int | None
) -> ScalingEvent:
    """Check a request to scale, and make its record."""
    validate_note(
        "the scaling", group=(name, str), message=(message, str), meta=(meta, Mapping[str, Any])
    )
    job_events.require_index(job, job, index)
    if (group := job.group(name)) is None:
        hint = suggest(name, (each.name for each in job.groups))
        raise NotFound(
            f'job "{job.id}" has no group "{brief(name)}"{hint}', "group", name, job.namespace
        )
    before = group.count
    return ScalingEvent(group=name, count=count, previous_count=before, message=message, meta=meta)


def _scaled(tx: Transaction, job: Job, event: ScalingEvent) -> Job:
    """Store the version that has an event's count."""
    groups = [
        attrs.evolve(g, count=event.count) if g.name == event.group else g for g in job.groups
    ]
    scaled = amended(prepare_job(attrs.evolve(job, groups=groups), job), user=job.user)
    source = job_events.source_of(tx, job)
    # A service may always shrink, whatever rules have come since. Batch work would run again.
    shrinks = (event.count or 0) < event.previous_count
    if shrinks and not job.type.finishes and job.status is not JobStatus.DEAD:
        return job_events.save_version(tx, scaled, job, source)
    return job_events.store(tx, completed(tx, scaled), source=source)


class VersionOperations(CoreOperations):
    """Working with the versions that are kept of a job. One is given by its number or its tag."""

    def job_diffs(
        self, job_id: str, *, namespace: str = "default", against: int | str | None = None
    ) -> list[JobDiff]:
        """Compare each version, newest first, with the one before it or `against` another."""
        kept = self.job_versions(job_id, namespace=namespace)
        if against is None:
            return [diff_jobs(older, newer) for newer, older in pairwise(kept)]
        base = self.job_version(job_id, against, namespace=namespace)
        return [diff_jobs(base, each) for each in kept]

    @submitting
    def revert_job(
        self,
        job_id: str,
        version: int | str,
        *,
        namespace: str = "default",
        check_version: int | None = None,
    ) -> Submission:
        """Copy an earlier version forward. With `check_version`, only if that is the latest."""
        require_type(version, int | str, "the version")
        with self._writing("register") as (tx, new_id):
            latest = (job := tx.job(job_id, namespace=namespace)).version
            if check_version not in (None, latest):
                raise Conflict(
                    f'job "{job_id}" is at version {latest}, not {check_version}',
                    "job",
                    job_id,
                    namespace,
                )
            if (target := get_version(tx, job, version)).version == latest:
                raise Conflict(
                    f'job "{job_id}" is at version {latest} already', "job", job_id, namespace
                )
            require_owner(current_actor(), target)
            return job_events.restore(tx, target, new_id, Trigger.JOB_REGISTER)

    def tag_version(
        self,
        job_id: str,
        name: str,
        *,
        namespace: str = "default",
        version: int | None = None,
        description: str = "",
    ) -> Job:
        """Name a version, the latest unless one is given, and so keep it. Returns that version.

        A version has one tag, which a new one replaces. A tag never moves to another version.
        """
        validate_note("the tag", name=(name, str), description=(description, str))
        require_type(version, int | None, "the version")
        with self._engine.transaction() as tx:
            job = tx.job(job_id, namespace=namespace)
            target = job if version is None else get_version(tx, job, version)
            if (holder := find_version(tx, job, name)) and holder.version != target.version:
                problem = f'version {holder.version} of job "{job_id}" has the tag "{name}"'
                raise Conflict(f"{problem}; remove that first", "job", job_id, namespace)
            with self._writing("tag"):
                tag = VersionTag(name=name, description=description, time=tx.now)
                set_tag(tx, target.key, target.version, tag)
            return get_version(tx, tx.job(job_id, namespace=namespace), name)

    def untag_version(self, job_id: str, name: str, *, namespace: str = "default") -> None:
        """Remove a tag from the version that has it."""
        require_type(name, str, "the tag")
        with self._writing("tag") as (tx, _):
            tagged = get_version(tx, tx.job(job_id, namespace=namespace), name)
            set_tag(tx, tagged.key, tagged.version, None)

    def set_version_stable(
        self, job_id: str, version: int | str, stable: bool = True, *, namespace: str = "default"
    ) -> None:
        """Say whether a version is one that a failed deployment may revert to."""
        validate_note("the mark", version=(version, int | str), stable=(stable, bool))
        with self._writing("tag") as (tx, _):
            target = get_version(tx, tx.job(job_id, namespace=namespace), version)
            mark_stable(tx, target.key, target.version, stable)
