"""Writing allocations, and all that follows from them: use, summaries, claims and timers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Generic, TypeVar

import sqlalchemy as sa

from ...structs import Allocation, Job, PlacementMetrics
from ...structs.alloc import ENDED, Phase
from ...structs.codec.packing import pack, pack_plain
from ...structs.resources import Footprint, Usage, usage_from, with_booked
from ...structs.volume import claims_of
from ...structs.waits import job_changed, volume_changed
from ..db import schema as s
from ..db.link import Row, among, matching
from ..view import NODE_ALLOCATIONS, WritableView
from .alloc_reads import ROWS_READ, UNPLACED
from .holdings import net_charges, shift_holdings
from .queued import RUNNING_JOBS, note_jobs, note_outside_event
from .rows import DIGEST_BYTES, AllocRow, body_packer, digest, flags_of, pack_usage
from .summaries import summary_field
from .timers import cancel_timers, set_timers
from .versions import save_spec
from .volumes import claim_volumes
from .waiting import note_capacity_events

T = TypeVar("T")
_Olds = Sequence[AllocRow | None]
"""For each allocation that is written, the row that it replaces."""
MAX_RUNTIME = "max-runtime"
"""The kind of timer, by allocation ID."""
_BATCH, _PAGE = 5000, 4096
_BOOKED, _RELEASING, _GONE = Phase.BOOKED, Phase.RELEASING, Phase.GONE
"""Looking up an enum's member is slow enough to show."""

_FIXED, _CHANGING = s.allocs.c.keys()[1:4], s.allocs.c.keys()[4:]
_INSERT = sa.insert(s.allocs), (*_FIXED, *_CHANGING)
_UPDATE = sa.update(s.allocs).where(matching(s.allocs, "seq")), (*_CHANGING, "the_seq")
_STATE = ("desired_status", "client_status", "phase", "flags", "modify_index", "modify_time")
_RESTATE = _UPDATE[0], (*_STATE, "body", "the_seq")
_DELETE = sa.delete(s.allocs).where(among(s.allocs.c.seq))
_INDEX = sa.bindparam("the_index", type_=sa.BigInteger)
_KEEP_PAST = sa.insert(s.past_allocs).from_select(
    s.past_allocs.c.keys(),
    sa.select(s.allocs, _INDEX).where(
        among(s.allocs.c.seq), s.allocs.c.modify_index <= sa.bindparam("the_written_by")
    ),
)
_SAVE_METRICS = s.upsert(s.metrics), ("ref", "unused_index", "body")
_SAVE_USAGE = s.upsert(s.usage), ("node_id", "body")
_DROP_CLAIMS = sa.delete(s.claims).where(among(s.claims.c.alloc_id))
_ADD_CLAIM = sa.insert(s.claims)


class _Once(Generic[T]):
    """Encode each object once, however many allocations share it.

    The driver binds a bytearray directly, but looks for an adapter for each `bytes`.
    """

    def __init__(self, encode: Callable[[T], bytes]) -> None:
        self._encode = encode
        self._known: dict[int, bytearray] = {}

    def __call__(self, value: T) -> bytearray:
        known = self._known.get(id(value))
        if known is None:
            known = self._known[id(value)] = bytearray(self._encode(value))
        return known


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
    ids = [alloc.id for alloc in allocs]
    tx.log("allocation", dict.fromkeys(ids))
    olds = [*map(before.get, ids)]
    replaced = [*filter(None, olds)]
    tx.log(NODE_ALLOCATIONS, dict.fromkeys([each.node_id for each in (*allocs, *replaced)]))
    # A row that this same operation wrote was never seen by anyone.
    _keep_past(tx, [old.seq for old in replaced], tx.index - 1)
    _save_rows(tx, allocs, olds)
    _save_usage(tx, _changed_usage(tx, allocs, before) if usage is None else usage)
    jobs = _tally(tx, allocs, olds)
    if any(group.volumes for job in jobs for group in job.groups):
        _save_claims(tx, allocs, before)
    if queued := {(*job.key, job.queue) for job in jobs if job.queue}:
        note_jobs(tx, RUNNING_JOBS, sorted(queued))
        shift_holdings(tx, net_charges(allocs, replaced))
    if any(job.max_runtime for job in jobs):
        _keep_deadlines(tx, allocs, olds)
    if replaced:
        _note_easing(tx, allocs, olds)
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
    """Time maximum runtimes. Only a new version resets one, as a clock jump may have moved it."""
    due, over = {}, []
    for alloc, old in zip(allocs, olds, strict=True):
        if (longest := alloc.job.max_runtime) and not (alloc.terminal or alloc.overran):
            was = None if old is None or old.terminal else old.job.job_modify_index
            if was != alloc.job.job_modify_index:
                due[alloc.id] = min(alloc.create_time or tx.now, tx.now) + longest
        elif old and old.job.max_runtime:
            over.append(alloc.id)
    set_timers(tx, MAX_RUNTIME, due)
    cancel_timers(tx, MAX_RUNTIME, over)


def delete_allocs(tx: WritableView, rows: Sequence[AllocRow]) -> None:
    """Forget allocations that hold nothing. Their jobs' summaries go on counting them."""
    assert all(row.phase == Phase.GONE for row in rows)
    tx.log("allocation", {row.id: row.modify_index for row in rows}, deleted=True)
    tx.log(NODE_ALLOCATIONS, dict.fromkeys([row.node_id for row in rows]))
    _keep_past(tx, [row.seq for row in rows], tx.index)
    tx.link.rows_among(_DELETE, [row.seq for row in rows])
    if rows:
        tx.head["collected_index"] = tx.index
    for row in rows:
        key = row.job.create_index, row.group, summary_field(row.client_status)
        tx.tallies[row.job.key].collected[key] += 1


def _keep_past(tx: WritableView, seqs: Sequence[int], written_by: int) -> None:
    """Copy rows for the change log, before they are changed or deleted."""
    ROWS_READ.entries(tx).clear()
    tx.link.rows_among(_KEEP_PAST, seqs, index=tx.index, written_by=written_by)


def _metrics_column(tx: WritableView, metrics: PlacementMetrics | None, sharers: int) -> bytes:
    """Pack metrics for the rows that have them, or store them once if those would fill a page."""
    body = pack(metrics) if metrics else b""
    if len(body) * sharers <= _PAGE and len(body) != DIGEST_BYTES:
        return body
    tx.link.write_tuples(*_SAVE_METRICS, [(ref := digest(body), None, body)])
    return ref


def _save_rows(tx: WritableView, allocs: Sequence[Allocation], olds: _Olds) -> None:
    make_row, pack_body, index, now = _row_maker(tx, allocs, olds), body_packer(), tx.index, tx.time
    for start in range(0, len(allocs), _BATCH):
        new, rewritten, restated = [], [], []
        some = slice(start, start + _BATCH)
        for alloc, old in zip(allocs[some], olds[some], strict=True):
            # With no task states, the time of an ended allocation is all that says when it ended.
            ended_at = alloc.modify_time if old and old.phase == _GONE else None
            state = (
                str(alloc.desired_status),
                str(alloc.client_status),
                int(alloc.phase),
                flags_of(alloc),
                index,
                s.to_column(ended_at) if ended_at else now,
            )
            body = bytearray(pack_body(alloc))
            if old is None:
                new.append((alloc.id, index, now, *make_row(alloc, state), body))
            elif old.is_restated_by(alloc):
                restated.append((*state, body, old.seq))
            else:
                rewritten.append((*make_row(alloc, state), body, old.seq))
        tx.link.write_tuples(*_INSERT, new)
        tx.link.write_tuples(*_UPDATE, rewritten)
        tx.link.write_tuples(*_RESTATE, restated)


def _row_maker(
    tx: WritableView, allocs: Sequence[Allocation], olds: _Olds
) -> Callable[[Allocation, Row], Row]:
    """Make a function that gives the columns from `namespace` to `charge`."""
    stored = {id(old.job): old.spec for old in olds if old}
    spec = _Once(lambda job: stored.get(id(job)) or save_spec(tx, job))
    sharers = Counter([id(alloc.metrics) for alloc in allocs])
    metrics = _Once(lambda each: _metrics_column(tx, each, sharers[id(each)]))
    resources, uncharged = _Once(pack), bytearray()
    charge = _Once(lambda each: pack_plain(each.charge))

    def make_row(alloc: Allocation, state: Row) -> Row:
        job, given = alloc.job, alloc.resources
        return (
            *(job.namespace, job.id, alloc.group, alloc.name),
            *(alloc.node_id, s.node_key(alloc.node_id), alloc.eval_id),
            *(job.priority, *state, spec(job), metrics(alloc.metrics)),
            *(resources(given), charge(given) if job.queue else uncharged),
        )

    return make_row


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
        packed = _Once(pack_usage)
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
    changes: defaultdict[tuple[int, str, str, str], int] = defaultdict(int)
    for alloc, old in zip(allocs, olds, strict=True):
        jobs[own := id(alloc.job)] = alloc.job
        changes[own, alloc.group, alloc.client_status, alloc.desired_status] += 1
        if old is None:
            changes[own, alloc.group, "queued", ""] -= 1
        else:
            jobs[own := id(old.job)] = old.job
            changes[own, old.group, old.client_status, old.desired_status] -= 1
    unplaced = UNPLACED.entries(tx)
    for (job_id, group, status, desired), change in changes.items():
        job = jobs[job_id]
        tally = tx.tallies[key := job.key]
        unplaced.pop(key, None)
        tally.counts[job.create_index, group, summary_field(status)] += change
        if desired == "run" and status not in ENDED:
            tally.live += change
    return jobs.values()
