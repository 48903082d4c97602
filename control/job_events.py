"""Jobs that are registered, scaled, stopped or purged, and the evaluations that follow."""

import attrs

from ..scheduler.interface import NewId
from ..state.evals import save_evals
from ..state.jobs import delete_job, save_job
from ..state.snapshot import Snapshot
from ..state.transaction import Transaction
from ..structs import Conflict, Evaluation, InvalidJob, Job, Namespace, NodePool, NotFound, Trigger
from ..structs.evaluation import evaluation_for
from ..structs.faults import Faults, brief, suggest
from ..structs.job_validation import prepare_job
from .applier import canceled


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
) -> Submission:
    """`job` has been through `prepare_job`. One that equals the stored one adds no version."""
    current = admit(tx, job)
    found = current.job_modify_index if current else 0
    if check_index is not None and check_index != found:
        state = f"it is at index {found}" if current else "it does not exist"
        raise Conflict(f'Enforcing job modify index {check_index} for job "{job.id}": {state}')
    stored = current if current and current.spec() == job.spec() else save_job(tx, job)
    return Submission(
        job=stored, evaluation=None if job.is_parent else evaluate(tx, stored, trigger, new_id)
    )


def evaluate(tx: Transaction, job: Job, trigger: Trigger, new_id: NewId) -> Evaluation:
    if job.is_parent:
        raise Conflict(f'job "{job.id}" is periodic or parameterized, so it is never evaluated')
    return save_evals(tx, [evaluation_for(job, new_id(), trigger)])[0]


def scale(tx: Transaction, job: Job, group: str, count: int, new_id: NewId) -> Submission:
    if job.group(group) is None:
        hint = suggest(group, (each.name for each in job.groups))
        raise NotFound(f'job "{job.id}" has no group "{brief(group)}"{hint}')
    if job.stop:
        raise Conflict(f'job "{job.id}" is stopped; start it before scaling it')
    groups = [attrs.evolve(g, count=count) if g.name == group else g for g in job.groups]
    return register(tx, prepare_job(attrs.evolve(job, groups=groups)), new_id, Trigger.JOB_SCALING)


def start(tx: Transaction, job: Job, new_id: NewId) -> Submission:
    if not job.stop:
        raise Conflict(f'job "{job.id}" is not stopped')
    return register(tx, attrs.evolve(job, stop=False), new_id)


def stop(tx: Transaction, job: Job, new_id: NewId, *, purge: bool) -> Evaluation | None:
    # No timer may outlive the job, and wake another that takes its name.
    save_evals(
        tx,
        [
            canceled(each, "canceled because the job was stopped")
            for each in tx.open_evaluations(job.key)
        ],
    )
    if purge:
        delete_job(tx, job)
    elif not job.stop:
        save_job(tx, attrs.evolve(job, stop=True))
    return None if job.is_parent else evaluate(tx, job, Trigger.JOB_DEREGISTER, new_id)
