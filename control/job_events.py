"""Jobs that are registered, scaled, reverted or stopped, and the evaluations that follow."""

from collections.abc import Mapping
from typing import Any

import attrs

from ..scheduler.interface import NewId
from ..state import schedules
from ..state.evals import save_evals
from ..state.jobs import delete_job, look_for, save_job, save_scaling, set_tag
from ..state.snapshot import Snapshot
from ..state.transaction import Transaction
from ..structs import (
    Conflict,
    Evaluation,
    InvalidJob,
    Job,
    JobSource,
    Namespace,
    NodePool,
    NotFound,
    ScalingEvent,
    TaskGroup,
    Trigger,
    VersionTag,
)
from ..structs.evaluation import canceled, evaluation_for
from ..structs.faults import Faults, brief, suggest
from ..structs.job_validation import prepare_job
from . import queue_events


@attrs.frozen(kw_only=True)
class Submission:
    job: Job
    """As stored."""
    evaluation: Evaluation | None
    """None for a periodic or parameterized job, which is never scheduled itself."""


def admit(snapshot: Snapshot, job: Job) -> Job | None:
    """Refuse a valid job that this cluster cannot take. Return its present version."""
    faults, current = Faults(), snapshot.find_job(job.key)
    if snapshot.find_setting(Namespace, job.namespace) is None:
        known = (each.name for each in snapshot.namespaces())
        faults.add(
            "namespace", f'there is no namespace "{job.namespace}"{suggest(job.namespace, known)}'
        )
    if snapshot.find_setting(NodePool, job.node_pool) is None:
        known = (each.name for each in snapshot.node_pools())
        faults.add(
            "node_pool", f'there is no node pool "{job.node_pool}"{suggest(job.node_pool, known)}'
        )
    queue_events.check_job(faults, snapshot, job)
    if current and current.type is not job.type:
        faults.add("type", f"cannot change from {current.type} to {job.type}; purge the job first")
    for field in ("periodic", "parameterized") if current else ():
        if (getattr(current, field) is None) != (getattr(job, field) is None):
            faults.add(field, "cannot be added to or removed from a job; purge the job first")
    faults.raise_any(f'job "{job.id}"', InvalidJob)
    return current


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
    """`job` has been through `prepare_job`. One that equals the stored one adds no version."""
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
    scaled = prepare_job(attrs.evolve(job, groups=groups))
    done = register(tx, scaled, new_id, Trigger.JOB_SCALING, source=_source_of(tx, job))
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
    return register(tx, attrs.evolve(job, stop=False), new_id, source=_source_of(tx, job))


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
    stored = _save(tx, earlier.spec(), admit(tx, earlier), _source_of(tx, earlier))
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
