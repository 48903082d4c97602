"""Which blocked evaluations are worth another try, given the room that has appeared."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import attrs

from ...state.columns.fleet import NO_LIMIT
from ...state.columns.table import NodeTable
from ...state.snapshot import Snapshot
from ...state.tables import waiting
from ...structs.evaluation import Wait
from ...structs.resources import how_many

_FIRST_PAGE = 256


class _Need(NamedTuple):
    """The fields of a `Wait`."""

    cpu: int
    memory: int
    disk: int
    needs_node: bool
    shape: str


class BlockedEval(NamedTuple):
    """A blocked evaluation in brief: its place in the order, and what it waits for."""

    priority: int
    create_index: int
    id: str
    waits: list[_Need]


class Wakeups:
    """Sifts the blocked evaluations for one cycle, by the capacity events since the last."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self.due = snapshot, waiting.anyone_to_wake(snapshot)
        if self.due:
            self._events = waiting.new_openings(snapshot)
            self._failed: set[tuple[object, ...]] = set()
            self._kinds: set[str] = set()
            self._measured: tuple[NodeTable, int] | None = None

    def blocked_evals(self, table: Callable[[], NodeTable]) -> Iterator[BlockedEval]:
        """Yield them best first, a page at a time: the first few mostly take all the room."""
        size, seen, changed = _FIRST_PAGE, set(), self.due and self._events.node_changed
        while self.due:
            free = self._most_free(table())
            waiters = waiting.waiters(self._snapshot, free, changed, self._kinds, size)
            page = [
                BlockedEval(priority, create_index, eval_id, [_Need(*each.wait) for each in rows])
                for (eval_id, priority, create_index), rows in groupby(waiters, lambda w: w[:3])
            ]
            is_last = len(waiters) < size
            # The end of the page may have cut off some of the last one's waits.
            for blocked in page if is_last else page[:-1]:
                if blocked.id not in seen:
                    seen.add(blocked.id)
                    yield blocked
            if is_last:
                return
            size *= 8

    def _most_free(self, table: NodeTable) -> list[int]:
        """The most cpu, memory and disk that the node of any event has free."""
        if waiting.EVERYWHERE in self._events.node_ids:
            return [NO_LIMIT] * 3
        if (table, len(table.journal)) != self._measured:
            fleet = table.fleet
            rows = [
                fleet.rows[n.id] for n in map(fleet.get, self._events.node_ids) if n and n.ready
            ]
            self._free = table.free[:, rows].max(axis=1, initial=0).tolist()
            self._measured = table, len(table.journal)
        return self._free

    def could_fit(self, blocked: BlockedEval, table: NodeTable) -> bool:
        """Say whether the new room might end any of an evaluation's waits."""
        free = self._most_free(table)
        return any(
            (self._events.node_changed or not need.needs_node)
            and need not in self._failed
            and how_many(free, (need.cpu, need.memory, need.disk))
            for need in blocked.waits
        )

    def note_failures(self, waits: Sequence[Wait]) -> None:
        """Note what has just found no room. Others that wait for the same are not tried."""
        if self.due:
            self._failed.update(attrs.astuple(each) for each in waits if each.shape)
            self._kinds.update(waiting.kind_of(each) for each in waits if each.shape)
