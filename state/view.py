"""The base of a snapshot: one transaction's connection, and the node table at its index."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from ..structs import Job, Node
from ..structs.caches import MIB, Newest, size_of
from ..structs.codec.packing import pack, unpack, unpack_plain
from ..structs.frozen import keep_newest
from ..structs.resources import Usage
from .columns.fleet import Fleet
from .columns.table import NodeTable
from .db import schema as s
from .db.link import Link, among
from .tables.rows import ALLOC_COLUMNS, AllocRow, unpack_usage

T = TypeVar("T")
Memo = dict[Hashable, Any]
"""Small values at one index that the next steps will read again. Replace one; never alter it."""
_MEMO_SIZE, LARGEST_MEMO = 1024, 16_384
Specs = Newest[bytes, Job]
SPECS_KEPT, SPEC_BYTES = 16_384, 16 * MIB
_LONGEST_KEY = 1024
"""Nothing that is stored has a longer name, but a caller may ask for one."""

SELECT_ALLOCS = sa.select(*ALLOC_COLUMNS)
_SPECS = sa.select(s.specs.c.ref, s.specs.c.body).where(among(s.specs.c.ref))
_METRICS = sa.select(s.metrics.c.ref, s.metrics.c.body).where(among(s.metrics.c.ref))
_SINCE = sa.bindparam("the_since")
_NEW_NODES = sa.select(s.nodes.c.seq, s.nodes.c.body).where(s.nodes.c.modify_index > _SINCE)
_DELETED_NODES = sa.select(s.changes.c["keys"]).where(
    s.changes.c.op_index > _SINCE, s.changes.c.kind == "node", s.changes.c.deleted
)
_USAGE = sa.select(s.usage.c.node_id, s.usage.c.body)
_NEW_USAGE = _USAGE.where(s.usage.c.modify_index > _SINCE)
_USAGE_OF = _USAGE.where(among(s.usage.c.node_id))


class Columns(NamedTuple):
    """The latest fleet and node table that a process has read. The table may lag the fleet."""

    fleet: Fleet
    table: NodeTable

    @classmethod
    def empty(cls) -> "Columns":
        fleet = Fleet()
        return cls(fleet, NodeTable.unused(fleet))


class View:
    def __init__(
        self,
        link: Link,
        head: dict[str, int],
        columns: Columns,
        specs: Specs,
        memo: Memo,
    ) -> None:
        self.link = link
        self.head = head
        self.columns = columns
        self._specs = specs
        self.memo = memo

    def recall(self, key: Hashable, read: Callable[..., T], *arguments: Any) -> T:
        """Read something once. Whoever writes it must replace or drop its entry in the memo."""
        try:
            return self.memo[key]
        except KeyError:
            self.forget_oldest(LARGEST_MEMO)
            value = read(*arguments)
            if value or size_of(key) <= _LONGEST_KEY:
                self.memo[key] = value
            return value

    def forget_oldest(self, most: int = _MEMO_SIZE, keep: int = 0) -> None:
        """A large plan needs more, but each transaction copies what the last one leaves."""
        keep = min(max(keep, _MEMO_SIZE // 2), LARGEST_MEMO // 4)
        if len(self.memo) >= max(most, 2 * keep):
            keep_newest(self.memo, keep)

    @property
    def index(self) -> int:
        """The index of the last operation that this view includes."""
        return self.head["last_index"]

    def specs(self, refs: Collection[bytes]) -> dict[bytes, Job]:
        """Job versions by digest. A digest never changes its meaning, so views share a cache."""
        found = {ref: job for ref in refs if (job := self._specs.get(ref))}
        if len(found) < len(refs):
            for ref, body in self.link.rows_among(_SPECS, set(refs) - found.keys()):
                found[ref] = self.remember_spec(ref, unpack(body, Job), len(body))
        return found

    def spec(self, ref: bytes) -> Job:
        return self._specs.get(ref) or self.specs([ref])[ref]

    def remember_spec(self, ref: bytes, job: Job, size: int = 0) -> Job:
        """`size` is that of its packed form, if the caller has it."""
        if known := self._specs.get(ref):
            return known
        if not self._specs.has_room(size := size or len(pack(job))):
            self.memo.clear()  # what it has of jobs grows with their size
        return self._specs.add(ref, job, size)

    def alloc_rows(self, rows: Sequence[Any]) -> list[AllocRow]:
        """Wrap rows of `SELECT_ALLOCS`, oldest first."""
        if not rows:
            return []
        jobs = self.specs({row[0] for row in rows})
        metrics = dict(self.link.rows_among(_METRICS, {row[1] for row in rows} - {b""}))
        wrapped = [AllocRow(row, jobs[row[0]], metrics.get(row[1])) for row in rows]
        return sorted(wrapped, key=lambda row: row.seq)

    def usage_of(self, node_ids: Collection[str]) -> dict[str, Usage]:
        """A node that holds nothing may be left out."""
        return self._usage_from(self.link.rows_among(_USAGE_OF, node_ids))

    def _usage_from(self, rows: Sequence[Any]) -> dict[str, Usage]:
        return {key: unpack_usage(body) for key, body in rows}

    @property
    def fleet(self) -> Fleet:
        fleet, index = self.columns.fleet, self.head["nodes_index"]
        if fleet.index < index:
            if fleet.index < self.head["trimmed_index"]:
                fleet = Fleet()  # the log no longer says which nodes have left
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
        """The node table, caught up with whatever any process has written."""
        fleet, table, index = self.fleet, self.columns.table, self.head["usage_index"]
        if table.fleet is not fleet or table.index < index:
            changed = self._usage_from(self.link.rows(_NEW_USAGE, since=table.index))
            if table.index and table.fleet is not fleet:
                # A node that was purged and came back may still hold allocations.
                changed |= self.usage_of(fleet.rows.keys() - table.fleet.rows.keys())
            table = table.updated(fleet, changed, index)
            self.columns = self.columns._replace(table=table)
        return table
