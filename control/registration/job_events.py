"""Jobs that are registered, scaled, reverted or stopped, and the evaluations that follow."""

from collections.abc import Mapping
from typing import Any

import attrs

from ...scheduler.interface import NewId
from ...state.snapshot import Snapshot
from ...state.tables import schedules
from ...state.tables.evals import save_evals
from ...state.tables.jobs import delete_job, look_for, save_job, save_scaling, set_tag
from ...state.transaction import Transaction
from ...structs import (
    Conflict,
    Evaluation,
    Job,
    JobSource,
    JobStatus,
    NotFound,
    ScalingEvent,
    TaskGroup,
    Trigger,
    VersionTag,
)
from ...structs.evaluation import canceled, evaluation_for
from ...structs.validation.faults import brief, suggest
from ...structs.validation.job import prepare_job
from .admission import admit, completed


@attrs.frozen(kw_only=True)
class Submission:
    job: Job
    """As stored."""
    evaluation: Evaluation | None
    """None for a periodic or parameterized job, which is never scheduled itself."""


def register(
    tx: Transaction,
    job: Job,
    new_id: NewId,
    trigger: Trigger = Trigger.JOB_REGISTER,
    check_index: int | None = None,
    source: JobSource | None = None,
) -> Submission:
    look_for(tx, [job.key])
    return _submitted(tx, store(tx, job, check_index, source), trigger, new_id)


def store(
    tx: Transaction, job: Job, check_index: int | None = None, source: JobSource | None = None
) -> Job:
    """Store a job that is prepared and completed. One that equals the last adds no version."""
    current = admit(tx, job)
    found = current.job_modify_index if current else 0
    if check_index is not None and check_index != found:
        state = f"it is at index {found}" if current else "it does not exist"
        raise Conflict(f'Enforcing job modify index {check_index} for job "{job.id}": {state}')
    same = current is not None and current.spec() == job.spec()
    return current if current and same else _save(tx, job, current, source)


def _save(tx: Transaction, job: Job, current: Job | None, source: JobSource | None) -> Job:
    stored = save_job(tx, job, source)
    # A launch that is already due must survive a change that leaves the schedule alone.
    if not (current and (current.periodic, current.stop) == (job.periodic, job.stop)):
        schedules.schedule(tx, stored)
    return stored


def _submitted(tx: Transaction, job: Job, trigger: Trigger, new_id: NewId) -> Submission:
    evaluation = None if job.is_parent else evaluate(tx, job, trigger, new_id)
    return Submission(job=job, evaluation=evaluation)


def evaluate(tx: Transaction, job: Job, trigger: Trigger, new_id: NewId) -> Evaluation:
    if job.is_parent:
        raise Conflict(f'job "{job.id}" is periodic or parameterized, so it is never evaluated')
    return save_evals(tx, [evaluation_for(job, new_id(), trigger)])[0]


def group_of(job: Job, name: str) -> TaskGroup:
    if (group := job.group(name)) is None:
        hint = suggest(name, (each.name for each in job.groups))
        raise NotFound(f'job "{job.id}" has no group "{brief(name)}"{hint}')
    return group


def scale(
    tx: Transaction, job: Job, name: str, count: int, new_id: NewId, **note: Any
) -> Submission:
    """`note` has further fields of the scaling event."""
    group = group_of(job, name)
    if job.stop:
        raise Conflict(f'job "{job.id}" is stopped; start it before scaling it')
    groups = [attrs.evolve(g, count=count) if g is group else g for g in job.groups]
    scaled, source = prepare_job(attrs.evolve(job, groups=groups)), _source_of(tx, job)
    # A service may always shrink, whatever rules have come since. Batch work would run again.
    if count < group.count and not job.type.finishes and job.status is not JobStatus.DEAD:
        stored = _save(tx, scaled, job, source)
    else:
        stored = store(tx, completed(tx, scaled), source=source)
    done = _submitted(tx, stored, Trigger.JOB_SCALING, new_id)
    eval_id = done.evaluation.id if done.evaluation else ""
    note_scaling(tx, job, name, count, {**note, "eval_id": eval_id})
    return done


def note_scaling(
    tx: Transaction, job: Job, name: str, count: int | None, note: Mapping[str, Any]
) -> None:
    previous = group_of(job, name).count
    save_scaling(
        tx, job.key, ScalingEvent(group=name, count=count, previous_count=previous, **note)
    )


def _source_of(snapshot: Snapshot, job: Job) -> JobSource | None:
    return snapshot.job_source(job.id, job.version, namespace=job.namespace)


def start(tx: Transaction, job: Job, new_id: NewId) -> Submission:
    if not job.stop:
        raise Conflict(f'job "{job.id}" is not stopped')
    started = completed(tx, attrs.evolve(job, stop=False))
    return register(tx, started, new_id, source=_source_of(tx, job))


def stop(tx: Transaction, job: Job, new_id: NewId, *, purge: bool) -> Evaluation | None:
    # No timer may outlive the job, and wake another that takes its name.
    waiting = tx.open_evaluations(job.key)
    save_evals(tx, [canceled(each, "canceled because the job was stopped") for each in waiting])
    if purge:
        delete_job(tx, job)
    elif not job.stop:
        save_job(tx, attrs.evolve(job, stop=True), _source_of(tx, job))
    schedules.unschedule(tx, job)
    return None if job.is_parent else evaluate(tx, job, Trigger.JOB_DEREGISTER, new_id)


def find_version(snapshot: Snapshot, job: Job, version: int | str) -> Job:
    """By its number or its tag."""
    kept = snapshot.job_versions(job.id, namespace=job.namespace)
    for each in kept:
        if version == each.version or (each.tag and version == each.tag.name):
            return each
    if isinstance(version, str):
        hint = suggest(version, (each.tag.name for each in kept if each.tag))
        raise NotFound(f'job "{job.id}" has no version tagged "{brief(version)}"{hint}')
    numbers = brief(", ".join(str(each.version) for each in kept))
    raise NotFound(f'job "{job.id}" has no version {version}; those kept are {numbers}')


def revert(tx: Transaction, job: Job, version: int | str, new_id: NewId) -> Submission:
    target = find_version(tx, job, version)
    if target.version == job.version:
        raise Conflict(f'job "{job.id}" is at version {job.version} already')
    return restore(tx, target, new_id, Trigger.JOB_REGISTER)


def restore(tx: Transaction, earlier: Job, new_id: NewId, trigger: Trigger) -> Submission:
    """Copy an earlier version forward, even if it equals the present one."""
    job = completed(tx, earlier.spec())
    stored = _save(tx, job, admit(tx, job), _source_of(tx, earlier))
    return _submitted(tx, stored, trigger, new_id)


def tag(tx: Transaction, job: Job, name: str, version: int | None, description: str) -> None:
    """A version has one tag, which a new one replaces. A tag never moves to another version."""
    kept = tx.job_versions(job.id, namespace=job.namespace)
    target = job if version is None else find_version(tx, job, version)
    for each in kept:
        if each.tag and each.tag.name == name and each.version != target.version:
            problem = f'version {each.version} of job "{job.id}" has the tag "{each.tag.name}"'
            raise Conflict(f"{problem}; remove that first")
    label = VersionTag(name=name, description=description, time=tx.now)
    set_tag(tx, job.key, target.version, label)
