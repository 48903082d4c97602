"""Turning allocations into rows, and keeping the rows that those replace for the change log."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from ...structs import AllocatedResources, Allocation, Job, PlacementMetrics
from ...structs.alloc import Phase
from ...structs.codec.packing import pack, pack_plain
from ..db import schema as s
from ..db.link import Row, among, matching
from ..times import to_column
from ..view import RowCache, WritableView
from .alloc_reads import ALLOC_IDS, LOWEST_PRIORITY, ROWS_READ
from .rows import DIGEST_BYTES, AllocRow, digest, flags_of, pack_body
from .versions import save_spec

T = TypeVar("T")
_BATCH, _PAGE = 2000, 4096
_MOST_CACHED = 256
"""The rows of a larger write are not kept, as few would be wanted before they are dropped."""
_SMALL_JOB, _JOB_KEY = 32, attrgetter("job.namespace", "job.id")
_GONE = int(Phase.GONE)

_NAMES = tuple(s.allocs.c.keys())
_INSERT = sa.insert(s.allocs), _NAMES
_UPDATE = sa.update(s.allocs).where(matching(s.allocs, "seq")), (*_NAMES[4:], "the_seq")
_STATE = ("desired_status", "client_status", "phase", "flags", "modify_index", "modify_time")
_RESTATE = _UPDATE[0], (*_STATE, "body", "the_seq")
_DELETE = sa.delete(s.allocs).where(among(s.allocs.c.seq))
_KEEP_PAST = sa.insert(s.past_allocs).from_select(
    s.past_allocs.c.keys(),
    sa.select(s.allocs, sa.bindparam("the_index", type_=sa.BigInteger)).where(
        among(s.allocs.c.seq), s.allocs.c.modify_index <= sa.bindparam("the_written_by")
    ),
)
_SAVE_METRICS = s.upsert(s.metrics), ("ref", "unused_index", "body")
_HIGHEST = sa.select(sa.func.max(s.allocs.c.seq)).where(s.allocs.c.seq > 0)
_LAST_SEQ = RowCache[None, int](lambda view, _: view.link.value(_HIGHEST) or 0)


class Once(Generic[T]):
    """Encodes each object once, however many allocations share it.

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


class _Parts:
    """Encodes what the allocations of one write may share: job, metrics, resources and charge."""

    def __init__(
        self, tx: WritableView, allocs: Sequence[Allocation], replaced: Sequence[AllocRow]
    ) -> None:
        stored = {id(old.job): old.spec for old in replaced}
        sharers = Counter([id(alloc.metrics) for alloc in allocs])
        self._spec = Once[Job](lambda job: stored.get(id(job)) or save_spec(tx, job))
        self._metrics = Once[Any](lambda each: _metrics_column(tx, each, sharers[id(each)]))
        self._resources = Once(pack)
        self._charge = Once[AllocatedResources](lambda each: pack_plain(each.charge))

    def of(self, alloc: Allocation) -> Row:
        job, given = alloc.job, alloc.resources
        charge = self._charge(given) if job.queue else _UNCHARGED
        return self._spec(job), self._metrics(alloc.metrics), self._resources(given), charge


_UNCHARGED = bytearray()


def _metrics_column(tx: WritableView, metrics: PlacementMetrics | None, sharers: int) -> bytes:
    """Pack metrics for the rows that have them, or store them once if those would fill a page."""
    body = pack(metrics) if metrics else b""
    if len(body) * sharers <= _PAGE and len(body) != DIGEST_BYTES:
        return body
    tx.link.write_tuples(*_SAVE_METRICS, [(ref := digest(body), None, body)])
    return ref


def write_rows(
    tx: WritableView, allocs: Sequence[Allocation], olds: Sequence[AllocRow | None]
) -> None:
    """Store allocations, each in place of its old row if it has one."""
    replaced, index, now = [*filter(None, olds)], tx.index, tx.time
    # A row that this same operation wrote was never seen by anyone.
    _keep_past(tx, replaced, index - 1)
    seq = _LAST_SEQ.get(tx, None) if len(replaced) < len(allocs) else 0
    parts = None
    cached: dict[str, AllocRow] | None = {} if len(allocs) <= _MOST_CACHED else None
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
                to_column(ended_at) if ended_at else now,
            )
            body = bytearray(pack_body(alloc))
            if old and old.is_restated_by(alloc):
                restated.append((*state, body, old.seq))
                own = old.parts
            else:
                job, parts = alloc.job, parts or _Parts(tx, allocs, replaced)
                where = alloc.node_id, s.node_key(alloc.node_id), alloc.eval_id, job.priority
                own = parts.of(alloc)
                row = job.namespace, job.id, alloc.group, alloc.name, *where, *state, *own, body
                if old:
                    rewritten.append((*row, old.seq))
                else:
                    new.append((seq := seq + 1, alloc.id, index, now, *row))
            if cached is not None:
                origin = old.origin if old else (seq, index, now)
                cached[alloc.id] = AllocRow.written(alloc, tx.spec, origin, state, own)
        tx.link.write_tuples(*_INSERT, new)
        tx.link.write_tuples(*_UPDATE, rewritten)
        tx.link.write_tuples(*_RESTATE, restated)
    if seq:
        _LAST_SEQ.put(tx, {None: seq})
    if cached:
        ROWS_READ.put(tx, cached)
    _update_ids(tx, allocs, olds)
    _update_lowest_priority(tx, allocs, replaced)


def _update_ids(
    tx: WritableView, allocs: Sequence[Allocation], olds: Sequence[AllocRow | None]
) -> None:
    """Keep that cache true for the jobs that stay small, and drop the others."""
    cached = ALLOC_IDS.entries(tx)
    added = (alloc for alloc, old in zip(allocs, olds, strict=True) if old is None)
    for key, some in groupby(added, _JOB_KEY):
        ids = cached.pop(key, None)
        if ids is not None and len(ids := (*ids, *[each.id for each in some])) <= _SMALL_JOB:
            cached[key] = ids


def _update_lowest_priority(
    tx: WritableView, allocs: Sequence[Allocation], replaced: Sequence[AllocRow]
) -> None:
    """Keep that cache true, unless the last holder of its priority may have gone."""
    if None in (cached := LOWEST_PRIORITY.entries(tx)):
        lowest = cached.pop(None)
        holding = {each.job.priority for each in allocs if not each.ended}
        if lowest in holding or all(old.job.priority != lowest for old in replaced):
            cached[None] = min(holding if lowest is None else {lowest, *holding}, default=None)


def delete_rows(tx: WritableView, rows: Sequence[AllocRow]) -> None:
    """Delete the rows of allocations that hold nothing."""
    _keep_past(tx, rows, tx.index)
    tx.link.rows_among(_DELETE, [row.seq for row in rows])
    _LAST_SEQ.entries(tx).clear()
    for row in rows:
        ALLOC_IDS.entries(tx).pop(row.job.key, None)


def _keep_past(tx: WritableView, rows: Sequence[AllocRow], written_by: int) -> None:
    """Copy rows for the change log, before they are changed or deleted."""
    cached = ROWS_READ.entries(tx)
    for row in rows:
        cached.pop(row.id, None)
    tx.link.rows_among(_KEEP_PAST, [row.seq for row in rows], index=tx.index, written_by=written_by)
