"""What the functions in `tables/` work on: one transaction's connection, and what it has cached."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

import attrs
import sqlalchemy as sa

from ..structs import Job, Node
from ..structs.caches import Newest, size_of
from ..structs.codec.packing import pack, unpack, unpack_plain
from ..structs.frozen import keep_newest
from ..structs.resources import UNUSED, Usage
from .columns.fleet import Fleet
from .columns.table import NodeTable
from .db import schema as s
from .db.link import Link, among
from .tables.rows import unpack_usage

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
Specs = Newest[bytes, Job]
"""Job versions by digest. A digest never changes its meaning, so a store's views share them."""
CachedRows = defaultdict["RowCache[Any, Any]", dict[Any, Any]]
"""Each cache's entries at one index. They pass from view to view until another process writes."""
Counts = dict[tuple[int, str, str], int]
"""Allocations by their job's create index, their group and their summary field."""
_LONGEST_KEY = 1024
"""Nothing that is stored has a longer name, but a caller may ask for one."""

_SPECS = sa.select(s.specs.c.ref, s.specs.c.body).where(among(s.specs.c.ref))
_SINCE = sa.bindparam("the_since")
_NEW_NODES = sa.select(s.nodes.c.seq, s.nodes.c.body).where(s.nodes.c.modify_index > _SINCE)
_DELETED_NODES = sa.select(s.changes.c["keys"]).where(
    s.changes.c.op_index > _SINCE, s.changes.c.kind == "node", s.changes.c.deleted
)
_USAGE = sa.select(s.usage.c.node_id, s.usage.c.body)
_NEW_USAGE = _USAGE.where(s.usage.c.modify_index > _SINCE)
_USAGE_OF = _USAGE.where(among(s.usage.c.node_id))


class RowCache(Generic[K, V]):
    """Keeps what `read` gives for each key, and drops the oldest once it has `most` entries.

    A table's module declares it, and must replace or drop an entry whenever it writes those rows.
    Views share the values, so none may be altered.
    """

    def __init__(self, read: Callable[["View", K], V], most: int = 1) -> None:
        self.read, self._most = read, most

    def get(self, view: "View", key: K) -> V:
        try:
            return view.cached[self][key]
        except KeyError:
            value = self.read(view, key)
            if value or size_of(key) <= _LONGEST_KEY:
                self.put(view, {key: value})
            return value

    def put(self, view: "View", entries: Mapping[K, V]) -> None:
        if len(own := view.cached[self]) >= self._most:
            keep_newest(own, self._most // 4)
        own.update(entries)

    def entries(self, view: "View") -> dict[K, V]:
        """Return what is cached, to look at or to drop from."""
        return view.cached[self]


class Columns(NamedTuple):
    """The latest fleet and node table that a process has read. The table may lag the fleet."""

    fleet: Fleet
    table: NodeTable


class View:
    """The store at one index: a connection, the job versions and rows read, and the node table."""

    def __init__(
        self, link: Link, head: s.Head, columns: Columns, specs: Specs, cached: CachedRows
    ) -> None:
        self.link, self.head, self.columns = link, head, columns
        self._specs, self.cached = specs, cached
        self.known_usage: dict[str, Usage] = {}
        """The use that a transaction has read or written, which need not be decoded again."""

    @property
    def index(self) -> int:
        """The index of the last operation that this view includes."""
        return self.head["last_index"]

    @property
    def trimmed_index(self) -> int:
        """The index after which the change log is whole."""
        return self.head["trimmed_index"]

    @property
    def nodes_index(self) -> int:
        """The index at which a node last changed."""
        return self.head["nodes_index"]

    def specs(self, refs: Collection[bytes]) -> dict[bytes, Job]:
        """Return job versions by digest."""
        found = {ref: job for ref in refs if (job := self._specs.get(ref))}
        if len(found) < len(refs):
            for ref, body in self.link.rows_among(_SPECS, set(refs) - found.keys()):
                found[ref] = self.remember_spec(ref, unpack(body, Job), len(body))
        return found

    def spec(self, ref: bytes) -> Job:
        return self._specs.get(ref) or self.specs([ref])[ref]

    def remember_spec(self, ref: bytes, job: Job, size: int = 0) -> Job:
        """Cache a job version. `size` is that of its packed form, if the caller has it."""
        if known := self._specs.get(ref):
            return known
        if not self._specs.has_room(size := size or len(pack(job))):
            self.cached.clear()  # rows grow with their jobs, so this bounds them in bytes too
        return self._specs.add(ref, job, size)

    def usage_of(self, node_ids: Collection[str]) -> dict[str, Usage]:
        """Return what nodes hold. One that holds nothing may be left out."""
        return self._usage_from(self.link.rows_among(_USAGE_OF, node_ids))

    def _usage_from(self, rows: Sequence[Any]) -> dict[str, Usage]:
        return {key: self.known_usage.get(key) or unpack_usage(body) for key, body in rows}

    @property
    def fleet(self) -> Fleet:
        """The nodes as columns, caught up with whatever any process has written."""
        fleet, index = self.columns.fleet, self.head["nodes_index"]
        if fleet.index < index:
            if fleet.index < self.trimmed_index:
                fleet = Fleet()  # the log cannot say which nodes have left
            rows = sorted(self.link.rows(_NEW_NODES, since=fleet.index))
            deleted = self._deleted_nodes(fleet.index) if fleet.nodes else ()
            fleet = fleet.updated((unpack(body, Node) for _, body in rows), deleted, index)
            self.columns = self.columns._replace(fleet=fleet)
        return fleet

    def _deleted_nodes(self, since: int) -> Iterator[str]:
        for keys in self.link.column(_DELETED_NODES, since=since):
            yield from unpack_plain(keys)

    @property
    def table(self) -> NodeTable:
        """The fleet with what each node holds, caught up likewise."""
        fleet, table, index = self.fleet, self.columns.table, self.head["usage_index"]
        if table.fleet is not fleet or table.index < index:
            changed = self._usage_from(self.link.rows(_NEW_USAGE, since=table.index))
            if table.index and table.fleet is not fleet:
                # A node that was purged and came back may still hold allocations.
                changed |= self.usage_of(fleet.rows.keys() - table.fleet.rows.keys())
            table = table.updated(fleet, changed, index)
            self.columns = self.columns._replace(table=table)
        return table


@attrs.define
class Tally:
    """What one operation did to one job, from which its row is updated at the end."""

    counts: Counts = attrs.Factory(lambda: defaultdict(int))
    collected: Counts = attrs.Factory(lambda: defaultdict(int))
    queued: Mapping[str, int] | None = None
    planned: bool = False
    """Plans that were made before this operation are stale."""
    rewritten: bool = False
    live: bool | None = None
    """Whether it has a live allocation, if known. This and `evaluated` only spare a query."""
    evaluated: bool = False
    backoff: bytes | None = None


class WritableView(View):
    """A view that holds the write lock, with what its present operation has written."""

    now: datetime
    """The time of the present operation."""
    time: int
    """The same, as a column holds it."""
    tallies: defaultdict[tuple[str, str], Tally]
    _log: dict[tuple[str, bool], dict[Any, Any]] | None = None

    def log(self, kind: str, bodies: Mapping[Any, Any], *, deleted: bool = False) -> None:
        """Note what is written, by key. Call it first, so that half a write cannot be committed."""
        assert self._log is not None, "writes belong inside an operation"
        if bodies:
            self._log.setdefault((kind, deleted), {}).update(bodies)

    def usage_of(self, node_ids: Collection[str]) -> dict[str, Usage]:
        known, table = self.known_usage, self.columns.table
        if table.index == self.head["usage_index"]:
            rows = table.fleet.rows
            known |= {k: table.usage[rows[k]] for k in node_ids if k in rows and k not in known}
        if unread := [key for key in node_ids if key not in known]:
            known |= dict.fromkeys(unread, UNUSED) | super().usage_of(unread)
        return {key: known[key] for key in node_ids}
