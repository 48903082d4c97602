"""What follows for the jobs that plans evict from, and for those that evict."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from ...scheduler.interface import NewId
from ...scheduler.placement.reasons import NO_CAPACITY
from ...scheduler.queues.pool import resting
from ...state.tables.alloc_reads import JobKey
from ...state.tables.backoff import Backoff
from ...state.tables.queued import PENDING_JOBS, note_jobs
from ...state.transaction import Transaction
from ...structs import Allocation, EvalStatus, Evaluation, Job, Trigger, Waiting
from ...structs.evaluation import canceled, evaluation_for
from ...structs.frozen import FrozenDict, amended


def note_claimant(tx: Transaction, job: Job) -> None:
    """Record that a job has evicted others, so that it backs off if it is evicted in turn."""
    _remember(tx, job, lambda own: own._replace(has_evicted=True))


def _remember(tx: Transaction, job: Job, change: Callable[[Backoff], Backoff]) -> Backoff:
    tally, row = tx.tallies[job.key], tx.job_row(job.key)
    assert row is not None
    after = change(Backoff.of(row.setbacks if tally.setbacks is None else tally.setbacks))
    tally.setbacks = after.body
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
    if job.gang or changing or any(e.status != "blocked" or not e.waiting for e in others):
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
