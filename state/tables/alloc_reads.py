"""Reading allocations: as values, or as slim rows for the schedulers and the applier."""

from collections.abc import Collection, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from ...structs import Allocation, Job
from ...structs.alloc import Phase
from ..db import schema as s
from ..db.link import Row, among, matching
from ..view import RowCache, View
from .nodes import get_node
from .queries import found, narrowed, text
from .rows import ALLOC_COLUMNS, DIGEST_BYTES, HEALTHY, UNHEALTHY, AllocRow

JobKey = tuple[str, str]

SELECT_ALLOCS = sa.select(*ALLOC_COLUMNS)
_METRICS = sa.select(s.metrics.c.ref, s.metrics.c.body).where(among(s.metrics.c.ref))
_OF_JOB = SELECT_ALLOCS.where(matching(s.allocs, "namespace", "job_id"))
_HOLDING_OF_JOB = _OF_JOB.where(s.IS_HOLDING)
_GONE_OF_JOB = sa.select(s.allocs.c.seq).where(matching(s.allocs, "namespace", "job_id"), s.IS_GONE)
_COUNT_GONE = _GONE_OF_JOB.with_only_columns(sa.func.count())
_BY_INDEX = s.allocs.c.task_group, sa.func.length(s.allocs.c.name), s.allocs.c.name
_FIRST_GONE = _GONE_OF_JOB.order_by(*_BY_INDEX, s.allocs.c.seq.desc()).limit(
    sa.bindparam("the_limit")
)
_BY_ID = SELECT_ALLOCS.where(among(s.allocs.c.id))
_BY_SEQ = SELECT_ALLOCS.where(among(s.allocs.c.seq))
_ON_NODES = among(s.allocs.c.node_key)
_HELD_SPECS = (
    sa.select(sa.func.min(s.allocs.c.seq), s.allocs.c.spec)
    .where(_ON_NODES, s.IS_HOLDING)
    .group_by(s.allocs.c.spec)
)
# The sum keeps SQLite on the index of nodes, and off that of priorities.
_IS_OUTRANKED = s.allocs.c.priority + 0 <= sa.bindparam("the_priority")
_HOLDERS = SELECT_ALLOCS.where(_ON_NODES, s.IS_HOLDING, _IS_OUTRANKED)
# The concatenation keeps SQLite on the index of nodes, and off that of jobs.
_OF_JOB_ON = SELECT_ALLOCS.where(
    matching(s.allocs, "node_key"),
    s.IS_BOOKED,
    s.allocs.c.namespace + "/" + s.allocs.c.job_id == sa.bindparam("the_job"),
)
_FINISHES = sa.exists().where(s.of_job(s.allocs), s.jobs.c.type.in_(["batch", "sysbatch"]))
_UNANSWERED = SELECT_ALLOCS.where(
    s.IS_HOLDING,
    ~s.IS_BOOKED
    | (s.allocs.c.client_status != "running")
    | ((s.allocs.c.flags.bitwise_and(HEALTHY | UNHEALTHY) == 0) & ~_FINISHES),
)
_LOWEST_PRIORITY = sa.select(sa.func.min(s.allocs.c.priority)).where(s.IS_HOLDING)
_RELEASING = SELECT_ALLOCS.where(_ON_NODES, s.allocs.c.phase == int(Phase.RELEASING))
_SEQ = attrgetter("seq")

ALLOC_IDS = RowCache[JobKey, tuple[str, ...]](
    lambda view, key: tuple([row.id for row in job_rows(view, key)]), 8192
)
"""Oldest first, for the small jobs that this process has known since they had no allocations."""
ROWS_READ = RowCache[str, AllocRow](lambda view, key: rows_by_id(view, [key])[key], 16_384)
"""By ID, those that were just written, or that a scheduler read and the applier will want."""
LOWEST_PRIORITY = RowCache[None, int | None](lambda view, _: view.link.value(_LOWEST_PRIORITY))


def alloc_rows(view: View, rows: Sequence[Row]) -> list[AllocRow]:
    """Wrap rows of `SELECT_ALLOCS`, which start with a job version and metrics. Oldest first."""
    if not rows:
        return []
    jobs = view.specs({row[0] for row in rows})
    shared = {row[1] for row in rows if len(row[1]) == DIGEST_BYTES}
    metrics = dict(view.link.rows_among(_METRICS, shared)).get
    return sorted([AllocRow(jobs[r[0]], metrics(r[1], r[1]), *r) for r in rows], key=_SEQ)


def get_allocation(view: View, alloc_id: str) -> Allocation:
    """Return the allocation with this ID."""
    return found(rows_by_id(view, [text(alloc_id)]).get(alloc_id), "allocation", alloc_id).full


def list_allocations(
    view: View,
    job_id: str | None = None,
    *,
    namespace: str = "default",
    eval_id: str | None = None,
    live: bool = False,
) -> list[Allocation]:
    """List allocations, oldest first. With `live`, the terminal ones are left out, and not read."""
    rows = rows_where(view, namespace, live=live, job_id=job_id, eval_id=eval_id)
    return [row.full for row in rows]


def node_allocations(view: View, id_or_name: str, *, live: bool = False) -> list[Allocation]:
    """List the allocations of every namespace on one node, oldest first, or only the `live`."""
    return [row.full for row in rows_where(view, live=live, node_id=get_node(view, id_or_name).id)]


def rows_where(
    view: View, namespace: str = "*", *, live: bool = False, **columns: str | None
) -> list[AllocRow]:
    """List those whose columns have these values. None matches anything."""
    query, the = (only_live if live else narrowed)(SELECT_ALLOCS, s.allocs, namespace, **columns)
    return alloc_rows(view, view.link.rows(query, **the))


def first_job_rows(view: View, key: JobKey, limit: int) -> tuple[list[AllocRow], int]:
    """List a job's allocations that hold room, and the first others by index. Count them all."""
    of_job = {"namespace": text(key[0]), "job_id": text(key[1])}
    holding = alloc_rows(view, view.link.rows(_HOLDING_OF_JOB, **of_job))
    lacking = min(limit - len(holding), 2**62)
    seqs = view.link.column(_FIRST_GONE, limit=lacking, **of_job) if lacking > 0 else ()
    total = len(holding) + view.link.value(_COUNT_GONE, **of_job)
    return [*holding, *rows_by_seq(view, seqs)], total


def only_live(
    query: Any, table: sa.Table, namespace: str, **equal: str | None
) -> tuple[Any, dict[str, Any]]:
    """Do as `narrowed` does, for the live allocations. It passes over none that has ended."""
    if equal.get("node_id") is None and (namespace == "*" or equal.get("job_id") is None):
        anywhere = namespace if namespace == "*" else "*"  # it may be a `Within`
        query, the = narrowed(_live_anywhere(query, namespace != "*"), table, anywhere, **equal)
        return query, the | ({} if namespace == "*" else {"within": text(namespace)})
    return narrowed(_booked(query), table, namespace, **equal)


@cache
def _booked(query: Any) -> Any:
    return query.where(s.IS_BOOKED)


@cache
def _live_anywhere(query: Any, in_namespace: bool) -> Any:
    """Read through the index of priorities, which has only the allocations that hold room."""
    query = query.where(s.IS_HOLDING, s.IS_BOOKED, s.allocs.c.priority.between(0, 2**31 - 1))
    return (
        query.where(s.allocs.c.namespace + "" == sa.bindparam("the_within"))
        if in_namespace
        else query
    )


def job_rows(view: View, key: JobKey) -> list[AllocRow]:
    """List a job's allocations, with those of any purged job that had its ID."""
    if (ids := ALLOC_IDS.entries(view).get(key)) is not None:
        return [*rows_by_id(view, ids).values()] if ids else []
    return alloc_rows(view, view.link.rows(_OF_JOB, namespace=key[0], job_id=key[1]))


def is_unplaced(view: View, key: JobKey) -> bool:
    """Say whether a job is known to have no allocations."""
    return ALLOC_IDS.entries(view).get(key) == ()


def job_rows_on(view: View, key: JobKey, node_id: str) -> list[AllocRow]:
    """List a job's live allocations on one node."""
    rows = view.link.rows(_OF_JOB_ON, node_key=s.node_key(node_id), job="/".join(key))
    return alloc_rows(view, rows)


def rows_by_id(view: View, ids: Collection[str]) -> dict[str, AllocRow]:
    """Return those of these allocations that exist, oldest first."""
    cached = ROWS_READ.entries(view)
    known = {key: row for key in ids if (row := cached.get(key))} if cached else {}
    rows = [*known.values()]
    if len(known) < len(ids):
        rows += alloc_rows(view, view.link.rows_among(_BY_ID, [k for k in ids if k not in known]))
    return {row.id: row for row in sorted(rows, key=_SEQ)}


def rows_by_seq(view: View, seqs: Collection[int]) -> list[AllocRow]:
    """List allocations by their row numbers, and keep them for the applier."""
    rows = alloc_rows(view, view.link.rows_among(_BY_SEQ, seqs))
    ROWS_READ.put(view, {row.id: row for row in rows})
    return rows


def versions_on(view: View, node_ids: Collection[str]) -> list[Job]:
    """List the job versions that hold room on these nodes, by their oldest allocation there."""
    rows = sorted(view.link.rows_among(_HELD_SPECS, s.node_keys(node_ids)))
    refs = dict.fromkeys([ref for _, ref in rows])
    return [*map(view.specs(refs).__getitem__, refs)]


def holders(view: View, node_ids: Collection[str], max_priority: int = 2**31) -> list[AllocRow]:
    """List the allocations whose room on these nodes is booked or releasing."""
    keys = s.node_keys(node_ids)
    return alloc_rows(view, view.link.rows_among(_HOLDERS, keys, priority=max_priority))


def releasing(view: View, node_ids: Collection[str]) -> list[AllocRow]:
    """List the allocations on these nodes that were stopped, and have not confirmed their end."""
    return alloc_rows(view, view.link.rows_among(_RELEASING, s.node_keys(node_ids)))


def unanswered(view: View) -> list[AllocRow]:
    """List the allocations that wait for an executor to start them, stop them or judge them."""
    return alloc_rows(view, view.link.rows(_UNANSWERED))


def lowest_priority(view: View) -> int | None:
    """Return the lowest priority among all the allocations that hold room."""
    return LOWEST_PRIORITY.get(view, None)
