"""The applier: the only way in which a plan reaches the store. It trusts no scheduler."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..scheduler.interface import NewId
from ..state.allocs import save_allocs
from ..state.evals import save_evals
from ..state.transaction import Transaction
from ..structs import Allocation, Deployment, DesiredStatus, EvalStatus, Evaluation, Plan, Trigger
from ..structs.evaluation import canceled, evaluation_for
from ..structs.footprint import Usage
from ..structs.frozen import EMPTY
from . import deployments, drains
from .review import Review
from .simulated import keep_time

SUPERSEDED = "canceled after more recent eval was processed"
_TELL_QUEUED = (EvalStatus.COMPLETE, EvalStatus.BLOCKED)


class Applied(NamedTuple):
    evaluation: Evaluation | None = None
    """As stored, if the whole plan committed."""
    stale: bool = False
    """Nothing committed, because the job or the evaluation moved on after the snapshot."""
    rejections: Mapping[str, str] = EMPTY
    """By node ID."""
    written: int = 0
    created: Sequence[Evaluation] = ()
    pending: Sequence[Evaluation] = ()
    """The job's other pending evaluations."""


class _Checked(NamedTuple):
    plan: Plan
    others: list[Evaluation]
    """The job's other open evaluations."""
    review: Review | None
    allocs: list[Allocation]
    rejections: Mapping[str, str]

    @property
    def deployment(self) -> Deployment | None:
        return self.plan.deployment if self.allocs or not self.rejections else None


def apply_plans(tx: Transaction, plans: Sequence[Plan], new_id: NewId) -> list[Applied]:
    """Commit what still fits, and stop after the first plan that does not commit whole.

    A plan is checked against the room that those before it book, but not their other effects.
    So all but the last must touch no other job, and each must be for a job of its own.
    """
    usage = tx.usage_of({key for plan in plans for key in plan.node_ids})
    checked, ending = [], []
    for plan in plans:
        if (each := _check(tx, plan, usage)) is None:
            ending = [Applied(stale=True)]
            break
        checked.append(each)
        if each.rejections:
            break
    for each in checked:
        if each.deployment:
            deployments.save_planned(tx, each.deployment, each.plan.job, whole=not each.rejections)
    watching = _save_allocs(tx, checked, new_id)
    for each in checked:
        if each.deployment:
            watching += deployments.promote_if_ready(tx, each.deployment.id, new_id)
    return _close(tx, checked, watching, new_id) + ending


def _check(tx: Transaction, plan: Plan, usage: dict[str, Usage]) -> _Checked | None:
    """None if it is stale. It adds what the plan would book to `usage`."""
    others = {each.id: each for each in tx.open_evaluations(plan.evaluation.job_key)}
    if _is_stale(tx, plan, others.pop(plan.evaluation.id, None)):
        return None
    if plan.empty:
        return _Checked(plan, [*others.values()], None, [], {})
    review = Review(tx, plan, usage)
    usage.update(review.usage)
    return _Checked(plan, [*others.values()], review, review.allocations(), review.rejections)


def _is_stale(tx: Transaction, plan: Plan, stored: Evaluation | None) -> bool:
    """So two processes that take the same evaluation, or the same job, cannot both place it."""
    if stored is None or stored.modify_index > plan.snapshot_index:
        return True
    job = tx.find_job(stored.job_key)
    if (job and job.job_modify_index) != (plan.job and plan.job.job_modify_index):
        return True
    row = tx.job_row(stored.job_key)
    return row is not None and row.plan_index > plan.snapshot_index


def _save_allocs(tx: Transaction, checked: Sequence[_Checked], new_id: NewId) -> list[Evaluation]:
    """Return the evaluations that deployments ask for, as simulated nodes are healthy at once."""
    if not (allocs := [alloc for each in checked for alloc in each.allocs]):
        return []
    before, usage = {}, {}
    for review in filter(None, (each.review for each in checked)):
        before |= review.before
        usage |= review.usage
    save_allocs(tx, allocs, before, usage)
    for job in {id(each.job): each.job for each in allocs}.values():
        tx.tallies[job.key].planned = True
    fleet = tx.fleet
    simulated = {key for key in usage if (node := fleet.get(key)) and node.simulated}
    keep_time(tx, (each for each in allocs if each.node_id in simulated))
    drains.note_allocs(tx, allocs)
    updates = deployments.note_allocs(tx, allocs, before, new_id)
    return [each.evaluation for each in updates if each.evaluation]


def _close(
    tx: Transaction, checked: Sequence[_Checked], watching: list[Evaluation], new_id: NewId
) -> list[Applied]:
    """An evaluation's new status goes in only with its whole plan."""
    created = [_created_by(tx, each, new_id) for each in checked]
    saving = []
    for each, own in zip(checked, created, strict=True):
        if each.rejections:
            saving += own
            continue
        evaluation = each.plan.evaluation
        saving += [evaluation, *own, *_outdated_blocks(each.plan, each.others)]
        if evaluation.status in _TELL_QUEUED:
            tx.tallies[evaluation.job_key].queued = evaluation.queued
    stored = {each.id: each for each in save_evals(tx, saving)}
    return [
        _outcome(each, stored, [stored[new.id] for new in own], watching)
        for each, own in zip(checked, created, strict=True)
    ]


def _created_by(tx: Transaction, checked: _Checked, new_id: NewId) -> list[Evaluation]:
    plan = checked.plan
    victims_of = (
        _preemption_evals(tx, plan, checked.allocs, new_id) if plan.node_preemptions else []
    )
    return victims_of if checked.rejections else [*plan.follow_ups, *victims_of]


def _outcome(
    checked: _Checked,
    stored: Mapping[str, Evaluation],
    created: list[Evaluation],
    watching: Sequence[Evaluation],
) -> Applied:
    evaluation, written = checked.plan.evaluation, len(checked.allocs)
    created += [each for each in watching if each.job_key == evaluation.job_key]
    if checked.rejections:
        return Applied(rejections=checked.rejections, written=written, created=created)
    pending = [each for each in checked.others if each.status is EvalStatus.PENDING]
    return Applied(stored[evaluation.id], written=written, created=created, pending=pending)


def _preemption_evals(
    tx: Transaction, plan: Plan, allocs: Sequence[Allocation], new_id: NewId
) -> list[Evaluation]:
    victims = {each.id for each in plan.preempted}
    evicted = (a for a in allocs if a.id in victims and a.desired_status is DesiredStatus.EVICT)
    jobs = map(tx.find_job, dict.fromkeys(each.job.key for each in evicted))
    return [evaluation_for(job, new_id(), Trigger.PREEMPTION) for job in jobs if job]


def _outdated_blocks(plan: Plan, others: Sequence[Evaluation]) -> list[Evaluation]:
    """A job keeps only its newest blocked evaluation, and none once nothing waits."""
    if not others:
        return []
    evaluation = plan.evaluation
    blocks = any(each.status is EvalStatus.BLOCKED for each in (evaluation, *plan.follow_ups))
    if not blocks and evaluation.status is not EvalStatus.COMPLETE:
        return []
    reason = (
        f'existing blocked evaluation exists for job "{evaluation.job_id}"'
        if blocks
        else SUPERSEDED
    )
    return [canceled(each, reason) for each in others if each.status is EvalStatus.BLOCKED]
