"""The applier: the only way in which a plan reaches the store. It trusts no scheduler."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from ...scheduler.interface import NewId
from ...scheduler.placement.reasons import NO_CAPACITY
from ...scheduler.queues.pool import resting
from ...state.tables.alloc_reads import JobKey
from ...state.tables.allocs import save_allocs
from ...state.tables.evals import save_evals
from ...state.tables.queued import PENDING_JOBS, Backoff, note_jobs
from ...state.tables.residents import note_watchers
from ...state.tables.settings import delete_setting
from ...state.tables.waiting import place_in_line
from ...state.transaction import Transaction
from ...structs.alloc import Allocation, DesiredStatus
from ...structs.deployment import Deployment
from ...structs.evaluation import EvalStatus, Evaluation, Trigger, canceled, evaluation_for
from ...structs.frozen import EMPTY, FrozenDict, amended
from ...structs.job import Job
from ...structs.plan import Plan
from ...structs.queues import Reservation
from ...structs.waiting import Waiting
from ..news import tell_of_evictions
from ..simulated import keep_time
from ..watchers import deployments, drains
from .plan_check import PlanBatch, PlanCheck

SUPERSEDED = "canceled after more recent eval was processed"
_TELL_QUEUED = (EvalStatus.COMPLETE, EvalStatus.BLOCKED)


class Applied(NamedTuple):
    """What became of one plan."""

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
    check: PlanCheck | None
    allocs: list[Allocation]
    rejections: Mapping[str, str]

    @property
    def deployment(self) -> Deployment | None:
        return self.plan.deployment if self.allocs or not self.rejections else None


def apply_plans(tx: Transaction, plans: Sequence[Plan], new_id: NewId) -> list[Applied]:
    """Commit what still fits, and stop after the first plan that does not commit whole.

    A plan is checked against the room and the queues as those before it leave them, but not their
    volumes or deployments. Each must be for a job of its own, which none of the others evicts from.
    """
    batch = PlanBatch(tx, plans)
    checked, ending = [], []
    for plan in plans:
        if (each := _check(tx, plan, batch)) is None:
            ending = [Applied(stale=True)]
            break
        checked.append(each)
        if each.rejections:
            break
    watching = _save_allocs(tx, checked, new_id)
    _end_reservations(tx, checked)
    return _close(tx, checked, watching, new_id) + ending


def _check(tx: Transaction, plan: Plan, batch: PlanBatch) -> _Checked | None:
    """Check a plan, and add what it would do to the batch. None if it is stale."""
    others = {each.id: each for each in tx.open_evaluations(plan.evaluation.job_key)}
    if _is_stale(tx, plan, others.pop(plan.evaluation.id, None)):
        return None
    if batch.ids and (
        plan.evaluation.job_key in batch.jobs or batch.ids & batch.stored_ids[id(plan)]
    ):
        return None
    if plan.empty:
        return _Checked(plan, [*others.values()], None, [], {})
    check = PlanCheck(tx, plan, batch)
    allocs = check.allocations()
    batch.add(check)
    return _Checked(plan, [*others.values()], check, allocs, check.rejections)


def _is_stale(tx: Transaction, plan: Plan, stored: Evaluation | None) -> bool:
    """Whether its job or evaluation has moved on, so that two processes cannot both place it."""
    if stored is None or stored.modify_index > plan.snapshot_index:
        return True
    job = tx.find_job(stored.job_key)
    if (job and job.job_modify_index) != (plan.job and plan.job.job_modify_index):
        return True
    row = tx.job_row(stored.job_key)
    return row is not None and row.plan_index > plan.snapshot_index


def _save_allocs(tx: Transaction, checked: Sequence[_Checked], new_id: NewId) -> list[Evaluation]:
    """Return the evaluations that deployments ask for, as simulated nodes are healthy at once."""
    planned = {
        own.id: deployments.take_planned(tx, own, each.plan.job, whole=not each.rejections)
        for each in checked
        if (own := each.deployment)
    }
    if not ((allocs := [alloc for each in checked for alloc in each.allocs]) or planned):
        return []
    before, usage = {}, {}
    for check in filter(None, (each.check for each in checked)):
        before |= check.before
        usage |= check.usage
    for job in save_allocs(tx, allocs, before, usage):
        tx.tallies[job.key].planned = True
    fleet = tx.fleet
    simulated = {key for key in usage if (node := fleet.get(key)) and node.simulated}
    if simulated:
        keep_time(tx, (each for each in allocs if each.node_id in simulated))
    drains.note_allocs(tx, allocs)
    updates = deployments.note_allocs(tx, allocs, before, new_id, planned)
    return [each.evaluation for each in updates if each.evaluation]


def _close(
    tx: Transaction, checked: Sequence[_Checked], watching: list[Evaluation], new_id: NewId
) -> list[Applied]:
    """Store the evaluations. One's new status goes in only with its whole plan."""
    created = _created_by(tx, checked, new_id)
    saving = []
    for each, own in zip(checked, created, strict=True):
        if each.rejections:
            saving += own
            continue
        evaluation, kept = each.plan.evaluation, own
        if evaluation.waits:
            note_watchers(tx, evaluation.waits)
        if outdated := _outdated_blocks(each.plan, each.others):
            kept = [_in_place_of(tx, new, outdated[-1], each.plan.job) for new in own]
        saving += [evaluation, *kept, *outdated]
        if evaluation.status in _TELL_QUEUED:
            tx.tallies[evaluation.job_key].queued = evaluation.queued
    stored = {each.id: each for each in save_evals(tx, saving)}
    return [
        _outcome(each, stored, [stored[new.id] for new in own], watching)
        for each, own in zip(checked, created, strict=True)
    ]


def _created_by(
    tx: Transaction, checked: Sequence[_Checked], new_id: NewId
) -> list[list[Evaluation]]:
    """For each plan. A job that several evict from gets one evaluation, with the first."""
    victims = [_victims(each) if each.plan.node_preemptions else [] for each in checked]
    created = [[] if each.rejections else [*each.plan.follow_ups] for each in checked]
    if any(victims):
        tell_of_evictions(tx, chain(*victims))
        reasons = {name: why for each in checked for name, why in each.plan.victims_wait.items()}
        by_job = follow_ups(tx, [*chain(*victims)], reasons, new_id)
        for each, evicted, own in zip(checked, victims, created, strict=True):
            own += [new for alloc in evicted for new in by_job.pop(alloc.job.key, ())]
            if evicted and each.plan.job and each.plan.job.queue:
                note_claimant(tx, each.plan.job)
    return created


def _victims(checked: _Checked) -> list[Allocation]:
    ids = {each.id for each in checked.plan.preempted}
    return [a for a in checked.allocs if a.id in ids and a.desired_status is DesiredStatus.EVICT]


def _end_reservations(tx: Transaction, checked: Sequence[_Checked]) -> None:
    """Of the jobs that have started."""
    for each in checked:
        job = each.plan.job
        held = job and job.queue and tx.find_setting(Reservation, job.node_pool)
        if (
            held
            and job
            and held.job_key == job.key
            and any(not a.create_index for a in each.allocs)
        ):
            delete_setting(tx, held)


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
    others = () if evaluation.status is EvalStatus.PENDING else checked.others
    ended = {each.id for each in created}
    pending = [e for e in others if e.status is EvalStatus.PENDING and e.id not in ended]
    return Applied(stored[evaluation.id], written=written, created=created, pending=pending)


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


def _in_place_of(tx: Transaction, new: Evaluation, old: Evaluation, job: Job | None) -> Evaluation:
    """Outside the queues, a batch job keeps its place in line for as long as its run lasts."""
    is_heir = new.status is EvalStatus.BLOCKED and new.job_key == old.job_key and not new.queue
    if is_heir and job and job.keeps_place_of(old.create_index):
        return amended(new, place_in_line=place_in_line(tx, old.id))
    return new


def note_claimant(tx: Transaction, job: Job) -> None:
    """Record that a job has evicted others, so that it backs off if it is evicted in turn."""
    _remember(tx, job, lambda own: own._replace(has_evicted=True))


def _remember(tx: Transaction, job: Job, change: Callable[[Backoff], Backoff]) -> Backoff:
    tally, row = tx.tallies[job.key], tx.job_row(job.key)
    assert row is not None
    after = change(Backoff.of(row.backoff if tally.backoff is None else tally.backoff))
    tally.backoff = after.body
    note_jobs(tx, PENDING_JOBS, [job.key])
    return after


def follow_ups(
    tx: Transaction, victims: Sequence[Allocation], reasons: Mapping[str, Waiting], new_id: NewId
) -> dict[JobKey, list[Evaluation]]:
    """Make the evaluations to store for each job that lost these. Call it once they are saved."""
    by_job: defaultdict[JobKey, list[Allocation]] = defaultdict(list)
    for each in victims:
        by_job[each.job.key].append(each)
    tx.read_ahead(by_job)
    found = {}
    for key, lost in by_job.items():
        if job := tx.find_job(key):
            evaluation = evaluation_for(job, new_id(), Trigger.PREEMPTION)
            homeless = [each for each in lost if not each.next_allocation]
            if evaluation.queue and homeless:
                rests_until = _note_victim(tx, job, homeless).rests_until
                why = resting(rests_until) if rests_until else reasons.get(job.queue, NO_CAPACITY)
                found[key] = _blocked(tx, job, evaluation, homeless, why)
            else:
                found[key] = [evaluation]
    return found


def _note_victim(tx: Transaction, job: Job, lost: Sequence[Allocation]) -> Backoff:
    started = [a.create_time or tx.now for a in lost if a.eviction_cause == "reclaim"]

    def change(own: Backoff) -> Backoff:
        own = own.evicted(tx.index, tx.now)
        return own.reclaimed(min(started), tx.now) if started else own

    return _remember(tx, job, change)


def _blocked(
    tx: Transaction, job: Job, evaluation: Evaluation, lost: Sequence[Allocation], why: Waiting
) -> list[Evaluation]:
    """A victim has just lost to a better claim, so where it can, it is blocked at once."""
    others = tx.open_evaluations(job.key)
    changing = any(each.job.job_modify_index != job.job_modify_index for each in lost)
    if job.gang or job.run_once or job.held or job.is_throttled:
        return [evaluation]
    if changing or any(e.status != "blocked" or not e.waiting for e in others):
        return [evaluation]
    queued, since = Counter(each.group for each in lost), tx.now
    for each in others:
        queued.update(each.queued)
        since = (each.waiting and each.waiting.since) or since
    waiting = amended(why, since=since)
    blocked = amended(
        evaluation, status=EvalStatus.BLOCKED, queued=FrozenDict(queued), waiting=waiting
    )
    tx.tallies[job.key].queued = blocked.queued
    reason = f'existing blocked evaluation exists for job "{job.id}"'
    return [blocked, *(canceled(each, reason) for each in others)]
