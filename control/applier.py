"""The applier: the only way in which a plan reaches the store. It trusts no scheduler."""

from collections.abc import Mapping, Sequence

import attrs

from ..scheduler.interface import NewId
from ..state.allocs import save_allocs
from ..state.evals import save_evals
from ..state.transaction import Transaction
from ..structs import Allocation, DesiredStatus, EvalStatus, Evaluation, Plan, Trigger
from ..structs.evaluation import canceled, evaluation_for
from . import deployments, drains
from .review import Review
from .simulated import keep_time

SUPERSEDED = "canceled after more recent eval was processed"


@attrs.frozen(kw_only=True)
class Applied:
    evaluation: Evaluation | None = None
    """As stored, if the whole plan committed."""
    stale: bool = False
    """Nothing committed, because the job or the evaluation moved on after the snapshot."""
    rejections: Mapping[str, str] = attrs.Factory(dict)
    """By node ID."""
    written: int = 0
    created: Sequence[Evaluation] = ()
    pending: Sequence[Evaluation] = ()
    """The job's other pending evaluations."""


def apply_plan(tx: Transaction, plan: Plan, new_id: NewId) -> Applied:
    """Commit what still fits. The evaluation's new status goes in only with the whole plan."""
    others = {each.id: each for each in tx.open_evaluations(plan.evaluation.job_key)}
    if _is_stale(tx, plan, others.pop(plan.evaluation.id, None)):
        return Applied(stale=True)
    review = None if plan.empty else Review(tx, plan)
    allocs, rejections = (review.allocations(), review.rejections) if review else ([], {})
    deployment = plan.deployment if allocs or not rejections else None
    if deployment:
        deployments.save_planned(tx, deployment, plan.job, whole=not rejections)
    watching = _save(tx, review, allocs, new_id) if review else []
    if deployment:
        watching += deployments.promote_if_ready(tx, deployment.id, new_id)
    victims_of = _preemption_evals(tx, plan, allocs, new_id)
    if rejections:
        created = [*save_evals(tx, victims_of), *watching]
        return Applied(rejections=rejections, written=len(allocs), created=created)
    evaluation, created = plan.evaluation, [*plan.follow_ups, *victims_of]
    stored = save_evals(tx, [evaluation, *created, *_outdated_blocks(plan, list(others.values()))])
    if evaluation.status in (EvalStatus.COMPLETE, EvalStatus.BLOCKED):
        tx.tallies[evaluation.job_key].queued = evaluation.queued
    return Applied(
        evaluation=stored[0],
        written=len(allocs),
        created=[*stored[1 : len(created) + 1], *watching],
        pending=[each for each in others.values() if each.status is EvalStatus.PENDING],
    )


def _is_stale(tx: Transaction, plan: Plan, stored: Evaluation | None) -> bool:
    """So two processes that take the same evaluation, or the same job, cannot both place it."""
    if stored is None or stored.modify_index > plan.snapshot_index:
        return True
    job = tx.find_job(stored.job_key)
    if (job and job.job_modify_index) != (plan.job and plan.job.job_modify_index):
        return True
    if (tally := tx.tallies.get(stored.job_key)) and tally.planned:
        return True  # by an earlier plan of this operation
    row = tx.job_row(stored.job_key)
    return row is not None and row.plan_index > plan.snapshot_index


def _save(
    tx: Transaction, review: Review, allocs: Sequence[Allocation], new_id: NewId
) -> list[Evaluation]:
    """Return the evaluations that deployments ask for, as simulated nodes are healthy at once."""
    usage = {part.node_id: part.usage for part in review.accepted if part.usage}
    save_allocs(tx, allocs, review.before, usage)
    for job in {id(each.job): each.job for each in allocs}.values():
        tx.tallies[job.key].planned = True
    fleet = tx.fleet
    simulated = {key for key in usage if (node := fleet.get(key)) and node.simulated}
    keep_time(tx, (each for each in allocs if each.node_id in simulated))
    drains.note_allocs(tx, allocs)
    updates = deployments.note_allocs(tx, allocs, review.before, new_id)
    return [each.evaluation for each in updates if each.evaluation]


def _preemption_evals(
    tx: Transaction, plan: Plan, allocs: Sequence[Allocation], new_id: NewId
) -> list[Evaluation]:
    victims = {each.id for each in plan.preempted}
    evicted = (a for a in allocs if a.id in victims and a.desired_status is DesiredStatus.EVICT)
    jobs = map(tx.find_job, dict.fromkeys(each.job.key for each in evicted) if victims else ())
    return [evaluation_for(job, new_id(), Trigger.PREEMPTION) for job in jobs if job]


def _outdated_blocks(plan: Plan, others: Sequence[Evaluation]) -> list[Evaluation]:
    """A job keeps only its newest blocked evaluation, and none once nothing waits."""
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
