"""What the functions in `tables/` work on: one transaction's connection, and what it has cached."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

import attrs
import sqlalchemy as sa

from ..structs import Job, Node
from ..structs.caches import Newest, size_of
from ..structs.codec.packing import unpack
from ..structs.frozen import EMPTY, keep_newest
from ..structs.resources import UNUSED, Usage
from .caches import Caches
from .columns.fleet import Fleet
from .columns.residents import Residents
from .columns.table import NodeTable
from .db import schema as s
from .db.changes import Changes, Keys, changed_at, keys_after, keys_at, label
from .db.link import Link, among
from .tables.rows import base_of, unpack_spec, unpack_usage

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
Specs = Newest[bytes, Job]
"""Job versions by reference. One never changes its meaning, so a store's views share them."""
CachedRows = defaultdict["RowCache[Any, Any]", dict[Any, Any]]
"""Each cache's entries at one index. They pass from view to view until another process writes."""
Counts = dict[tuple[int, str, str], int]
"""Allocations by their job's create index, their group and their summary field."""
NODE_ALLOCATIONS = "node_allocations"
"""The kind in the change log for the nodes on which an allocation was written or deleted."""
_LONGEST_KEY = 1024
"""Nothing that is stored has a longer name, but a caller may ask for one."""

SPEC_BODIES = sa.select(s.specs.c.ref, s.specs.c.body).where(among(s.specs.c.ref))
_NEW_NODES = sa.select(s.nodes.c.seq, s.nodes.c.body).where(
    s.nodes.c.modify_index > sa.bindparam("the_since")
)
_USAGE = sa.select(s.usage.c.node_id, s.usage.c.body)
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


LATEST_KEYS = RowCache[int, Keys](lambda view, index: keys_at(view.link, index), 256)
"""What the last few operations logged, by index. None between them is missing."""


class Columns(NamedTuple):
    """The latest fleet and node table that a process has read. The table may lag the fleet."""

    fleet: Fleet
    table: NodeTable
    written: Mapping[str, Usage] = EMPTY
    """The use that this process has written since, which the table takes in when next read."""
    written_index: int = 0
    residents: Residents | None = None
    """What each node holds, once a rule has asked. It may lag too."""

    @property
    def residents_index(self) -> int:
        return self.residents.index if self.residents else -1

    @property
    def usage_index(self) -> int:
        """The index up to which the table and `written` have every node's use."""
        return max(self.table.index, self.written_index)

    def is_as_new_as(self, other: "Columns") -> bool:
        return (
            self.fleet.index >= other.fleet.index
            and self.table.index >= other.table.index
            and self.usage_index >= other.usage_index
            and (self.residents is other.residents or self.residents_index >= other.residents_index)
        )


class View:
    """The store at one index: a connection, the job versions and rows read, and the node table."""

    _log: Changes | None = None
    """What the present operation has written, if one is open."""

    def __init__(
        self,
        link: Link,
        head: s.Head,
        columns: Columns,
        specs: Specs,
        cached: CachedRows,
        caches: Caches,
    ) -> None:
        self.link, self.head, self.columns = link, head, columns
        self._specs, self.cached, self.caches = specs, cached, caches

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

    def has_logged(self, kind: str) -> bool:
        """Say whether anything of a kind has ever been written."""
        return changed_at(self.head, kind) > 0 or kind in (self._log or EMPTY)

    def logged_keys(self, kind: str, since: int, *, deleted: bool = False) -> list[Any]:
        """List the keys of a kind that were written, or deleted, after an index, in order.

        Those of an open operation always count. The log is whole only after `trimmed_index`.
        """
        name, latest = label(kind, deleted), LATEST_KEYS.entries(self)
        last = changed_at(self.head, name)
        if last <= since or since + 1 in latest:
            logged = [latest[index] for index in range(since + 1, last + 1)]
        else:
            logged = keys_after(self.link, since, name).values()
        return [key for keys in (*logged, self._log or EMPTY) for key in keys.get(name, ())]

    def specs(self, refs: Collection[bytes]) -> dict[bytes, Job]:
        """Return job versions by reference."""
        found = self.decoded_specs(refs)
        if len(found) < len(refs):
            for ref, body in self.link.rows_among(SPEC_BODIES, set(refs) - found.keys()):
                base = self.spec(base_of(ref)) if base_of(ref) != ref else None
                found[ref] = self.remember_spec(ref, unpack_spec(body, base), len(body))
        return found

    def decoded_specs(self, refs: Collection[bytes]) -> dict[bytes, Job]:
        """Return those of some job versions that this process has at hand."""
        return {ref: job for ref in refs if (job := self._specs.get(ref))}

    def spec(self, ref: bytes) -> Job:
        return self._specs.get(ref) or self.specs([ref])[ref]

    def remember_spec(self, ref: bytes, job: Job, size: int) -> Job:
        """Cache a job version whose stored form has this size. A child keeps its base alive."""
        if known := self._specs.get(ref):
            return known
        if not self._specs.has_room(size := size + self._specs.size(base_of(ref))):
            self.cached.clear()  # rows grow with their jobs, so this bounds them in bytes too
        return self._specs.add(ref, job, size)

    def usage_of(self, node_ids: Collection[str]) -> dict[str, Usage]:
        """Return what each of these nodes holds."""
        known, columns = {}, self.columns
        if columns.usage_index >= self.head["usage_index"]:
            written, rows, usage = columns.written, columns.table.fleet.rows, columns.table.usage
            known = {key: written.get(key) or usage[rows[key]] for key in node_ids if key in rows}
        if len(known) < len(node_ids):
            known |= self._read_usage([key for key in node_ids if key not in known])
        return known

    def _read_usage(self, node_ids: Collection[str]) -> dict[str, Usage]:
        rows = self.link.rows_among(_USAGE_OF, node_ids)
        return dict.fromkeys(node_ids, UNUSED) | {key: unpack_usage(body) for key, body in rows}

    @property
    def fleet(self) -> Fleet:
        """The nodes as columns, caught up with whatever any process has written."""
        fleet, index = self.columns.fleet, self.head["nodes_index"]
        if fleet.index < index:
            if fleet.index < self.trimmed_index:
                fleet = Fleet()  # the log cannot say which nodes have left
            rows = sorted(self.link.rows(_NEW_NODES, since=fleet.index))
            deleted = self.logged_keys("node", fleet.index, deleted=True) if fleet.nodes else ()
            fleet = fleet.updated((unpack(body, Node) for _, body in rows), deleted, index)
            self.columns = self.columns._replace(fleet=fleet)
        return fleet

    @property
    def table(self) -> NodeTable:
        """The fleet with what each node holds, caught up likewise."""
        fleet, columns, index = self.fleet, self.columns, self.head["usage_index"]
        table, since = columns.table, columns.usage_index
        if table.fleet is fleet and table.index >= index and not columns.written:
            return table
        if not table.fleet.rows or since < min(index, self.trimmed_index):
            changed = {key: unpack_usage(body) for key, body in self.link.rows(_USAGE)}
        else:
            unknown = set(self.logged_keys(NODE_ALLOCATIONS, since) if since < index else ())
            if since and table.fleet.rows is not fleet.rows:
                # A node that was purged and came back may still hold allocations.
                unknown |= fleet.rows.keys() - table.fleet.rows.keys()
            changed = {**columns.written, **self._read_usage(unknown)}
        self.columns = Columns(
            fleet, table.updated(fleet, changed, index), EMPTY, 0, columns.residents
        )
        return self.columns.table


@attrs.define
class Tally:
    """What one operation did to one job, from which its row is updated at the end."""

    counts: Counts = attrs.Factory(lambda: defaultdict(int))
    collected: Counts = attrs.Factory(lambda: defaultdict(int))
    queued: Mapping[str, int] | None = None
    planned: bool = False
    """Plans that were made before this operation are stale."""
    rewritten: bool = False
    live: int = 0
    """The change in its number of live allocations."""
    evaluated: bool = False
    backoff: bytes | None = None


class WritableView(View):
    """A view that holds the write lock, with what its present operation has written."""

    now: datetime
    """The time of the present operation."""
    time: int
    """The same, as a column holds it."""
    tallies: defaultdict[tuple[str, str], Tally]

    def log(self, kind: str, bodies: Mapping[Any, Any], *, deleted: bool = False) -> None:
        """Note what is written, by key. Call it first, so that half a write cannot be committed."""
        assert self._log is not None, "writes belong inside an operation"
        if bodies:
            self._log.setdefault(label(kind, deleted), {}).update(bodies)

    def note_usage(self, usage: Mapping[str, Usage]) -> None:
        """Note the use that is written for some nodes, so that it need not be read back."""
        if (columns := self.columns).usage_index >= self.head["usage_index"]:
            written = {**columns.written, **usage}
            self.columns = Columns(*columns[:2], written, self.index, columns.residents)
        self.head["usage_index"] = self.index
