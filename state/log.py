"""Reading the change log: what each operation wrote, as it was then."""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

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
from ..structs.codec.packing import unpack, unpack_plain
from ..structs.validation.faults import Faults, brief
from .db import schema as s
from .db.link import among, matching
from .snapshot import Snapshot
from .tables.rows import ALLOC_COLUMNS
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
    return [each.commit() for each in entries(snapshot, since, kinds, limit)]


def entries(
    snapshot: Snapshot, since: int, kinds: Collection[str] | None, limit: int
) -> Iterator["Entry"]:
    """Give the same writes as `commits`, but read each only when it is wanted."""
    check_start(snapshot, since, kinds, limit)
    indexes, rows = _queries(frozenset(KINDS if kinds is None else kinds))
    for index in snapshot.link.column(indexes, since=since, limit=limit):
        yield Entry(snapshot, snapshot.link.records(rows, op_index=index))


@lru_cache(maxsize=64)
def _queries(kinds: frozenset[str]) -> tuple[sa.Select[Any], sa.Select[Any]]:
    wanted, since = s.changes.c.kind.in_(sorted(kinds)), sa.bindparam("the_since")
    indexes = sa.select(_AT).where(since < _AT, wanted).distinct().order_by(_AT)
    rows = sa.select(s.changes).where(matching(s.changes, "op_index"), wanted)
    return indexes.limit(sa.bindparam("the_limit")), rows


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


class _Part(NamedTuple):
    """What one write did to one kind."""

    kind: str
    deleted: bool
    keys: list[Any]
    bodies: list[Any]


class Entry:
    """One write in the log. Its events are decoded on demand, so it can be read in slices."""

    def __init__(self, snapshot: Snapshot, rows: Sequence[Any]) -> None:
        self._snapshot, self._cause, self._time = snapshot, rows[0].cause, rows[0].time
        self.index: int = rows[0].op_index
        self._parts = [
            _Part(row.kind, row.deleted, unpack_plain(row.keys), unpack_plain(row.bodies))
            for row in sorted(rows, key=lambda row: (_RANK[row.kind], row.deleted))
        ]
        self.size = sum(len(each.keys) for each in self._parts)
        """How many events it has."""

    def commit(self, start: int = 0, stop: int | None = None) -> Commit:
        """Decode a slice of its events, or all of them."""
        events, stop = [], self.size if stop is None else stop
        for part in self._parts:
            own = slice(max(start, 0), max(stop, 0))
            events += self._events(part._replace(keys=part.keys[own], bodies=part.bodies[own]))
            start, stop = start - len(part.keys), stop - len(part.keys)
        time = s.from_column(self._time)
        return Commit(index=self.index, time=time, cause=self._cause, events=events)

    def _events(self, part: _Part) -> list[Event]:
        kind, deleted, keys, bodies = part
        if kind == "allocation":
            values = _allocations(self._snapshot, keys, [each or self.index for each in bodies])
        elif kind == "job":
            values = self._snapshot.jobs_from(bodies)
        else:
            values = [unpack(body, KINDS[kind]) for body in bodies]
        return [
            Event(
                kind=kind, key=key if isinstance(key, str) else key[1], value=value, deleted=deleted
            )
            for key, value in zip(keys, values, strict=True)
        ]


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
