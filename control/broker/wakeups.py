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

_FIRST_PAGE = 256


class BlockedEval(NamedTuple):
    priority: int
    create_index: int
    id: str
    waits: list[tuple[int, int, int, bool, str]]


class Wakeups:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self.due = snapshot, waiting.anyone_to_wake(snapshot)
        if self.due:
            self._openings = waiting.new_openings(snapshot)
            self._failed: set[tuple[object, ...]] = set()
            self._kinds: set[str] = set()
            self._measured: tuple[NodeTable, int] | None = None

    def blocked_evals(self, table: Callable[[], NodeTable]) -> Iterator[BlockedEval]:
        """Best first, a page at a time: the first few mostly take the room, or fail for all."""
        size, seen, changed = _FIRST_PAGE, set(), self.due and self._openings.node_changed
        while self.due:
            free = self._most_free(table())
            waiters = waiting.waiters(self._snapshot, free, changed, self._kinds, size)
            page = [
                BlockedEval(priority, create_index, eval_id, [each.wait for each in rows])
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
        """The most cpu, memory and disk that any of the opened nodes has free."""
        if waiting.EVERYWHERE in self._openings.node_ids:
            return [NO_LIMIT] * 3
        if (table, len(table.journal)) != self._measured:
            fleet = table.fleet
            rows = [
                fleet.rows[n.id] for n in map(fleet.get, self._openings.node_ids) if n and n.ready
            ]
            self._free = table.free[:, rows].max(axis=1, initial=0).tolist()
            self._measured = table, len(table.journal)
        return self._free

    def could_fit(self, blocked: BlockedEval, table: NodeTable) -> bool:
        cpu, memory, disk = self._most_free(table)
        return any(
            wait[0] <= cpu
            and wait[1] <= memory
            and wait[2] <= disk
            and (self._openings.node_changed or not wait[3])
            and tuple(wait) not in self._failed
            for wait in blocked.waits
        )

    def note_failures(self, waits: Sequence[Wait]) -> None:
        """Others that wait for exactly the same need not be tried."""
        if self.due:
            self._failed.update(attrs.astuple(each) for each in waits if each.shape)
            self._kinds.update(waiting.kind_of(each) for each in waits if each.shape)
