"""Reading the change log: what each operation wrote, as it was then."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from ..structs import (
    Allocation,
    Commit,
    Conflict,
    CSIVolume,
    Deployment,
    Evaluation,
    Event,
    HostVolume,
    Job,
    Namespace,
    Node,
    NodePool,
    Queue,
    Reservation,
    SchedulerConfig,
    Topology,
)
from ..structs.faults import Faults, brief
from ..structs.packing import unpack, unpack_plain
from . import schema as s
from .link import among, matching
from .rows import ALLOC_COLUMNS
from .snapshot import Snapshot
from .view import SELECT_ALLOCS

KINDS: dict[str, type] = {
    "namespace": Namespace,
    "node_pool": NodePool,
    "scheduler_config": SchedulerConfig,
    "queue": Queue,
    "topology": Topology,
    "node": Node,
    "csi_volume": CSIVolume,
    "host_volume": HostVolume,
    "job": Job,
    "deployment": Deployment,
    "allocation": Allocation,
    "evaluation": Evaluation,
    "reservation": Reservation,
}
"""In the order in which a commit lists them. The log's other kinds only wake blocking queries."""
_RANK = {kind: number for number, kind in enumerate(KINDS)}
_AT = s.changes.c.op_index
_PRESENT = SELECT_ALLOCS.where(among(s.allocs.c.id), matching(s.allocs, "modify_index"))
_PAST = sa.select(*(s.past_allocs.c[each.name] for each in ALLOC_COLUMNS)).where(
    among(s.past_allocs.c.id), matching(s.past_allocs, "modify_index")
)
_LAST_CHANGE = sa.select(sa.func.max(_AT)).where(matching(s.changes, "kind"))


def commits(
    snapshot: Snapshot, since: int = 0, *, kinds: Collection[str] | None = None, limit: int = 100
) -> list[Commit]:
    """The first `limit` writes after an index that changed any of these kinds, oldest first.

    From 0 it starts at the oldest that is kept. From any other index it leaves nothing out, and
    raises Conflict if it would have to.
    """
    check_start(snapshot, since, kinds, limit)
    query = _commits_of(frozenset(KINDS if kinds is None else kinds))
    rows = snapshot.link.records(query, since=since, limit=limit)
    return [_commit(snapshot, list(own)) for _, own in groupby(rows, lambda row: row.op_index)]


@lru_cache(maxsize=64)
def _commits_of(kinds: frozenset[str]) -> sa.Select[Any]:
    wanted, since = s.changes.c.kind.in_(sorted(kinds)), sa.bindparam("the_since")
    indexes = sa.select(_AT).where(since < _AT, wanted).distinct().order_by(_AT)
    chosen = _AT.in_(indexes.limit(sa.bindparam("the_limit")))
    return sa.select(s.changes).where(chosen, wanted).order_by(_AT)


def check_start(
    snapshot: Snapshot, since: int, kinds: Collection[str] | None, limit: int = 1
) -> None:
    faults = Faults()
    faults.between("limit", limit, 1)
    faults.between("since", since, 0, 2**63 - 1)
    if isinstance(kinds, str):
        faults.add("kinds", f'must be a collection, such as ["{brief(kinds)}"]')
    else:
        for kind in kinds or ():
            faults.one_of("kinds", str(kind), KINDS)
    faults.raise_any("the request for changes")
    if since > snapshot.index:
        latest = f"it is at {snapshot.index}, so it is another store or an earlier copy"
        raise Conflict(f"the store has never reached index {since}: {latest}")
    if 0 < since < (oldest := snapshot.head["trimmed_index"]):
        raise Conflict(
            f"the changes after index {since} are no longer kept, only those after {oldest}; "
            "read the present state, and follow from its index"
        )


def _commit(snapshot: Snapshot, rows: Sequence[Any]) -> Commit:
    events = [
        Event(kind=row.kind, key=key, value=value, deleted=row.deleted)
        for row in sorted(rows, key=lambda row: (_RANK[row.kind], row.deleted))
        for key, value in _values(snapshot, row)
    ]
    first = rows[0]
    time = s.from_column(first.time)
    return Commit(index=first.op_index, time=time, cause=first.cause, events=events)


def _values(snapshot: Snapshot, row: Any) -> list[tuple[str, Any]]:
    keys, bodies = unpack_plain(row.keys), unpack_plain(row.bodies)
    if row.kind == "allocation":
        values = _allocations(snapshot, keys, [each or row.op_index for each in bodies])
    elif row.kind == "job":
        values = snapshot.jobs_from(bodies)
    else:
        values = [unpack(body, KINDS[row.kind]) for body in bodies]
    names = (key if isinstance(key, str) else key[1] for key in keys)
    return list(zip(names, values, strict=True))


def _allocations(snapshot: Snapshot, ids: list[str], indexes: list[int]) -> list[Allocation]:
    """Each as it was written at its index."""
    rows = []
    for index, pairs in groupby(sorted(zip(indexes, ids, strict=True)), lambda pair: pair[0]):
        own = [alloc_id for _, alloc_id in pairs]
        for query in (_PRESENT, _PAST):
            rows += snapshot.link.rows_among(query, own, modify_index=index)
    by_id = {row.id: row.full for row in snapshot.alloc_rows(rows)}
    return [by_id[each] for each in ids]


def last_change(snapshot: Snapshot, kind: str) -> int:
    """An index after which nothing of a kind has changed."""
    return snapshot.link.value(_LAST_CHANGE, kind=kind) or snapshot.head["trimmed_index"] or 1
