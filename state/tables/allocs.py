"""Writing allocations, and all that follows from them: use, summaries, claims, timers, ledger."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import sqlalchemy as sa

from ...structs import Allocation, Job
from ...structs.alloc import ENDED, Phase
from ...structs.resources import Footprint, Usage, usage_from, with_booked
from ...structs.volume import claims_of
from ...structs.waits import job_changed, volume_changed
from ..db import schema as s
from ..db.link import among
from ..view import NODE_ALLOCATIONS, WritableView
from .alloc_writes import Once, delete_rows, write_rows
from .holdings import net_charges, shift_holdings
from .ledger import writes as ledger
from .queued import RUNNING_JOBS, note_jobs, note_outside_event
from .residents import note_residents
from .rows import INTERRUPTED, TIMED_OUT, AllocRow, pack_usage
from .settings import queue_tree
from .summaries import summary_fields
from .timers import cancel_timers, set_timers
from .volumes import claim_volumes
from .waiting import note_capacity_events

_Olds = Sequence[AllocRow | None]
"""For each allocation that is written, the row that it replaces."""
MAX_RUNTIME = "max-runtime"
"""The kind of timer, by allocation ID."""
_BOOKED, _RELEASING, _GONE = Phase.BOOKED, Phase.RELEASING, Phase.GONE
"""Looking up an enum's member is slow enough to show."""

_SAVE_USAGE = s.upsert(s.usage), ("node_id", "body")
_DROP_CLAIMS = sa.delete(s.claims).where(among(s.claims.c.alloc_id))
_ADD_CLAIM = sa.insert(s.claims)


def shifted(usage: Usage, footprint: Footprint, phase: int, times: int) -> Usage:
    """Return a node's use with an allocation in a phase added, or with `times` -1, taken away."""
    if phase == _BOOKED and times == 1:
        return with_booked(usage, footprint)
    if phase == _BOOKED:
        return usage_from((usage.booked.plus(footprint, times), usage.releasing))
    if phase == _RELEASING:
        return usage_from((usage.booked, usage.releasing.plus(footprint, times)))
    return usage


def save_allocs(
    tx: WritableView,
    allocs: Sequence[Allocation],
    before: Mapping[str, AllocRow],
    usage: Mapping[str, Usage] | None = None,
) -> Collection[Job]:
    """Store allocations as they are, and return the versions that they run or ran.

    `before` has the stored row of each that is not new. `usage` is the resulting use of their
    nodes, if the caller has already worked it out.
    """
    if not (ids := [alloc.id for alloc in allocs]):
        return ()
    tx.log("allocation", dict.fromkeys(ids))
    olds = [*map(before.get, ids)]
    replaced = [*filter(None, olds)]
    tx.log(NODE_ALLOCATIONS, dict.fromkeys([each.node_id for each in (*allocs, *replaced)]))
    write_rows(tx, allocs, olds)
    _save_usage(tx, _changed_usage(tx, allocs, before) if usage is None else usage)
    jobs = _tally(tx, allocs, olds)
    if any(group.volumes for job in jobs for group in job.groups):
        _save_claims(tx, allocs, before)
    if queued := {(*job.key, job.queue) for job in jobs if job.queue}:
        note_jobs(tx, RUNNING_JOBS, sorted(queued))
        shift_holdings(tx, net_charges(allocs, replaced, queue_tree(tx).models))
    if any(job.max_runtime or group.max_run_duration for job in jobs for group in job.groups):
        _keep_deadlines(tx, allocs, olds)
    if replaced:
        _note_easing(tx, allocs, olds)
        ledger.note_allocs(tx, allocs, olds)
    note_residents(tx, allocs, olds)
    return jobs


def _note_easing(tx: WritableView, allocs: Sequence[Allocation], olds: _Olds) -> None:
    eased, by_itself = list[AllocRow](), False
    for new, old in zip(allocs, olds, strict=True):
        if old is None:
            continue
        # Another version may be an easier victim, which matters to those who may preempt.
        if new.phase > old.phase or new.job.job_modify_index != old.job.job_modify_index:
            eased.append(old)
            by_itself |= new.desired_status == "run" and new.ended and not old.terminal
    if by_itself:
        note_outside_event(tx)
    jobs = {id(job := each.job): job for each in eased}.values()
    volumes = (each for job in jobs for group in job.groups for each in group.volumes.values())
    keys = [*(job_changed(job.key) for job in jobs), *(volume_changed(v.source) for v in volumes)]
    note_capacity_events(tx, [each.node_id for each in eased], keys=keys)


def _keep_deadlines(tx: WritableView, allocs: Sequence[Allocation], olds: _Olds) -> None:
    """Time their limits. Only a new version resets one, as a clock jump may have moved it."""
    due, over = {}, []
    for alloc, old in zip(allocs, olds, strict=True):
        is_over = alloc.terminal or alloc.overran or alloc.timed_out
        if not is_over and (longest := alloc.time_limit):
            was = None if old is None or old.terminal else old.job.job_modify_index
            if was != alloc.job.job_modify_index:
                due[alloc.id] = min(alloc.create_time or tx.now, tx.now) + longest
        elif old and old.job.time_limit(old.group):
            over.append(alloc.id)
    set_timers(tx, MAX_RUNTIME, due)
    cancel_timers(tx, MAX_RUNTIME, over)


def delete_allocs(tx: WritableView, rows: Sequence[AllocRow]) -> None:
    """Forget allocations that hold nothing. Their jobs' summaries go on counting them."""
    assert all(row.phase == Phase.GONE for row in rows)
    tx.log("allocation", {row.id: row.modify_index for row in rows}, deleted=True)
    tx.log(NODE_ALLOCATIONS, dict.fromkeys([row.node_id for row in rows]))
    delete_rows(tx, rows)
    if rows:
        tx.head["collected_index"] = tx.index
    for row in rows:
        for field in summary_fields(row.client_status, row.flags):
            tx.tallies[row.job.key].collected[row.job.create_index, row.group, field] += 1


def _changed_usage(
    tx: WritableView, allocs: Sequence[Allocation], before: Mapping[str, AllocRow]
) -> dict[str, Usage]:
    usage = tx.usage_of({each.node_id for each in (*allocs, *before.values())})
    after = dict(usage)
    for alloc in allocs:
        if old := before.get(alloc.id):
            after[old.node_id] = shifted(after[old.node_id], old.footprint, old.phase, -1)
        use = after[alloc.node_id]
        after[alloc.node_id] = shifted(use, alloc.resources.footprint, alloc.phase, 1)
    return {node_id: use for node_id, use in after.items() if use != usage[node_id]}


def _save_usage(tx: WritableView, usage: Mapping[str, Usage]) -> None:
    if usage:
        packed = Once(pack_usage)
        tx.link.write_tuples(*_SAVE_USAGE, [(key, packed(use)) for key, use in usage.items()])
        tx.note_usage(usage)


def _save_claims(
    tx: WritableView, allocs: Sequence[Allocation], before: Mapping[str, AllocRow]
) -> None:
    tx.link.rows_among(_DROP_CLAIMS, [alloc.id for alloc in allocs if alloc.id in before])
    claims = []
    for alloc in allocs:
        if alloc.phase is not Phase.GONE:
            since = before[alloc.id].full.create_index if alloc.id in before else tx.index
            claims += [each._asdict() | {"create_index": since} for each in claims_of(alloc)]
    tx.link.write(_ADD_CLAIM, claims)
    claim_volumes(tx, (each for each in allocs if each.id not in before))


def _tally(tx: WritableView, allocs: Sequence[Allocation], olds: _Olds) -> Collection[Job]:
    """Count the changes for their jobs' summaries, and return the versions that they run or ran."""
    jobs: dict[int, Job] = {}
    changes: defaultdict[tuple[int, str, str, str, int], int] = defaultdict(int)
    for alloc, old in zip(allocs, olds, strict=True):
        jobs[own := id(alloc.job)] = alloc.job
        flags = TIMED_OUT if alloc.timed_out else INTERRUPTED if alloc.interrupted else 0
        changes[own, alloc.group, alloc.client_status, alloc.desired_status, flags] += 1
        if old is None:
            changes[own, alloc.group, "queued", "", 0] -= 1
        else:
            jobs[own := id(old.job)] = old.job
            flags = old.flags & (INTERRUPTED | TIMED_OUT)
            changes[own, old.group, old.client_status, old.desired_status, flags] -= 1
    for (job_id, group, status, desired, flags), change in changes.items():
        job = jobs[job_id]
        tally = tx.tallies[job.key]
        for field in summary_fields(status, flags):
            tally.counts[job.create_index, group, field] += change
        if desired == "run" and status not in ENDED:
            tally.live += change
    return jobs.values()
