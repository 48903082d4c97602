"""Reading the change log: what each operation wrote, as it was then."""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import sqlalchemy as sa

from .. import structs
from ..structs.codec.packing import unpack, unpack_plain
from ..structs.errors import Conflict, brief
from ..structs.events import KINDS, Commit, Event, EventKind, event_of
from ..structs.faults import Faults
from .db import schema as s
from .db.changes import changed_at, has_any_of, keys_after, label
from .db.link import among, matching
from .tables.alloc_reads import SELECT_ALLOCS, alloc_rows
from .tables.jobs import jobs_from
from .tables.rows import ALLOC_COLUMNS
from .times import from_column
from .view import LATEST_KEYS, View

_AT = s.changes.c.op_index
_PRESENT = SELECT_ALLOCS.where(among(s.allocs.c.id), matching(s.allocs, "modify_index"))
_PAST = sa.select(*(s.past_allocs.c[each.name] for each in ALLOC_COLUMNS)).where(
    among(s.past_allocs.c.id), matching(s.past_allocs, "modify_index")
)
_ENTRY = sa.select(*s.changes.c["time", "cause", "actor", "keys", "bodies"]).where(
    matching(s.changes, "op_index")
)


class LoggedKeys(NamedTuple):
    """What one operation did to one kind. A key is an ID or a name, or a pair with a namespace."""

    op_index: int
    kind: str
    deleted: bool
    keys: Sequence[Any]


def changes(view: View, since: int = 0) -> list[LoggedKeys]:
    """List the keys that each operation after an index wrote or deleted, in order."""
    if since + 1 in (latest := LATEST_KEYS.entries(view)):
        logged = {index: keys for index, keys in latest.items() if index > since}
    else:
        logged = keys_after(view.link, since)
    return [
        LoggedKeys(index, name.removeprefix("-"), name.startswith("-"), own)
        for index, keys in logged.items()
        for name, own in keys.items()
    ]


def commits(
    view: View, since: int = 0, *, kinds: Collection[EventKind] | None = None, limit: int = 100
) -> list[Commit]:
    """List the first `limit` writes after an index that changed any of these kinds, oldest first.

    From 0 it starts at the oldest that is kept. From any other index it leaves nothing out, and
    raises Conflict if it would have to.
    """
    return [each.commit() for each in entries(view, since, kinds, limit)]


def entries(view: View, since: int, kinds: Collection[str] | None, limit: int) -> Iterator["Entry"]:
    """Give the same writes as `commits`, but read each only when it is wanted."""
    check_start(view, since, kinds, limit)
    wanted = frozenset(KINDS if kinds is None else kinds)
    if any(last_change(view, kind) > since for kind in wanted):
        for index in view.link.column(_indexes_of(wanted), since=since, limit=limit):
            yield Entry(view, index, wanted)


@lru_cache(maxsize=64)
def _indexes_of(kinds: frozenset[str]) -> sa.Select[Any]:
    indexes = sa.select(_AT).where(sa.bindparam("the_since") < _AT, has_any_of(kinds))
    return indexes.order_by(_AT).limit(sa.bindparam("the_limit"))


def check_start(view: View, since: int, kinds: Collection[str] | None, limit: int = 1) -> None:
    """Refuse a request for changes that is malformed, or that the log cannot answer in full."""
    faults = Faults()
    faults.between("limit", limit, 1)
    faults.between("since", since, 0, 2**63 - 1)
    if isinstance(kinds, str):
        faults.add("kinds", f'must be a collection, such as ["{brief(kinds)}"]')
    else:
        for kind in kinds or ():
            faults.one_of("kinds", str(kind), KINDS)
    faults.raise_any("the request for changes")
    if since > view.index:
        latest = f"it is at {view.index}, so it is another store or an earlier copy"
        raise Conflict(
            f"the store has never reached index {since}: {latest}",
            "commit",
            str(since),
            index=view.index,
        )
    if 0 < since < (oldest := view.trimmed_index):
        raise Conflict(
            f"the changes after index {since} are no longer kept, only those after {oldest}; "
            "read the present state, and follow from its index",
            "commit",
            str(since),
            index=oldest,
        )


class _Part(NamedTuple):
    """What one write did to one kind."""

    kind: EventKind
    deleted: bool
    keys: list[Any]
    bodies: list[Any]


class Entry:
    """One write in the log. Its events are decoded on demand, so it can be read in slices."""

    def __init__(self, view: View, index: int, kinds: Collection[str]) -> None:
        self._view, self.index = view, index
        ((self._time, self._cause, self._actor, *packed),) = view.link.rows(_ENTRY, op_index=index)
        keys, bodies = map(unpack_plain, packed)
        self._parts = [
            _Part(kind, deleted, keys[name], bodies[name])
            for kind in KINDS
            for deleted in (False, True)
            if kind in kinds and (name := label(kind, deleted)) in keys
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
        time = from_column(self._time)
        return Commit(
            index=self.index, time=time, cause=self._cause, actor=self._actor, events=events
        )

    def _events(self, part: _Part) -> list[Event]:
        kind, deleted, keys, bodies = part
        if kind == "allocation":
            values = _allocations(self._view, keys, [each or self.index for each in bodies])
        elif kind == "job":
            values = jobs_from(self._view, bodies)
        else:
            values = [unpack(body, KINDS[kind]) for body in bodies]
        ids = (key if isinstance(key, str) else key[1] for key in keys)
        pairs = zip(ids, values, strict=True)
        return [event_of(kind=kind, key=key, value=value, deleted=deleted) for key, value in pairs]


def _allocations(view: View, ids: list[str], indexes: list[int]) -> list[structs.Allocation]:
    """Read each allocation as it was written at its index."""
    rows = []
    for index, pairs in groupby(sorted(zip(indexes, ids, strict=True)), lambda pair: pair[0]):
        own = [alloc_id for _, alloc_id in pairs]
        for query in (_PRESENT, _PAST):
            rows += view.link.rows_among(query, own, modify_index=index)
    by_id = {row.id: row.full for row in alloc_rows(view, rows)}
    return [by_id[each] for each in ids]


def last_change(view: View, kind: str) -> int:
    """Return an index after which nothing of a kind has changed."""
    labels = kind, label(kind, deleted=True)
    return max(*(changed_at(view.head, each) for each in labels), view.trimmed_index, 1)
