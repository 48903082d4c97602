"""The waits of all blocked evaluations as columns, so that one step tests a node against them."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from ...structs.caches import MIB
from ...structs.codec.packing import unpack_plain
from ...structs.waits import Wait, called
from ..tables import waiting
from ..view import View
from .fleet import NO_LIMIT, Ints, Mask

AMOUNTS = slice(5)
GPUS, MEMBERS, OUTRANKS, RULES, SHAPE, IS_NARROWED, SEEN, RANK = range(5, 13)
"""The columns. Rules and shapes are numbered, with 0 for none. The lowest rank goes first."""
GANG = [0, 1, GPUS, MEMBERS]
"""A member's charge, and how many there are."""
AUDIENCE = [MEMBERS, OUTRANKS, IS_NARROWED]
_ANY_CHANGE = [Wait().fields]
_LEAST_DROPPED, _LEAST_GROWTH = 64, 2 * MIB


class WaitColumns:
    """Each wait has a position, which it keeps until the columns are read afresh."""

    def __init__(self) -> None:
        self._index = -1
        self._clear()

    def _clear(self) -> None:
        self._spare: Ints = np.zeros((RANK + 1, 0), np.int64)
        self.columns = self._spare
        """By column and position."""
        self.owners: list[tuple[int, int, str]] = []
        """For each position, its evaluation's priority, create index and ID."""
        self.rules: list[bytes] = [b""]
        self.compiled: dict[int, Any] = {}
        """A place for what a reader makes of the rules, by their number."""
        self.shapes: dict[str, int] = {"": 0}
        self._numbers: dict[bytes, int] = {b"": 0}
        self._positions: dict[str, range] = {}
        self._by_name: defaultdict[str, list[int]] = defaultdict(list)
        self._dropped = self._bytes = self._first_bytes = 0

    @property
    def _is_worn(self) -> bool:
        """Whether so much may have been dropped, in number or in size, that a fresh read pays."""
        if self._dropped and self._bytes > 2 * self._first_bytes + _LEAST_GROWTH:
            return True
        return self._dropped > max(_LEAST_DROPPED, len(self.owners) // 2)

    def catch_up(self, view: View) -> None:
        """Read what any process has changed since the last call."""
        if self._is_worn or self._index < view.trimmed_index:
            self._clear()
            self._add(waiting.stored_waits(view))
            self._first_bytes = self._bytes
        elif changed := waiting.changed_waits(view, self._index):
            for old in filter(None, (self._positions.pop(each, None) for each in changed)):
                self.columns[SEEN, old.start : old.stop] = NO_LIMIT
                self._dropped += len(old)
            self._add(waiting.stored_waits(view, changed))
        self._index = view.index

    def _add(self, stored: Iterable[waiting.StoredWaits]) -> None:
        owners, numbers, shapes, added = self.owners, self._numbers, self.shapes, []
        for eval_id, priority, create_index, seen, body, arrival in stored:
            first, rank = len(owners), arrival - (priority << 48)
            self._bytes += len(body)
            for *figures, rules, shape, nodes, keys, _ in (
                unpack_plain(body) if body else _ANY_CHANGE
            ):
                if (number := numbers.setdefault(rules, len(numbers))) == len(self.rules):
                    self.rules.append(rules)
                for name in (*keys, *(nodes or ())):
                    self._by_name[name].append(len(owners))
                kind = shapes.setdefault(shape, len(shapes))
                added.append((*figures, number, kind, nodes is not None, seen, rank))
                owners.append((priority, create_index, eval_id))
            self._positions[eval_id] = range(first, len(owners))
        if added:
            if len(owners) > self._spare.shape[1]:
                self._spare = np.pad(self.columns, [(0, 0), (0, len(owners))])
            self.columns = self._spare[:, : len(owners)]
            self.columns[:, -len(added) :] = np.array(added, np.int64).T

    def behind(self, index: int) -> Ints:
        """List the waits that have not seen an index, best first."""
        positions = np.flatnonzero(self.columns[SEEN] < index) if index else self.columns[SEEN, :0]
        return positions[self.columns[RANK, positions].argsort(kind="stable")]

    def naming(self, names: Collection[str]) -> Mask:
        """Mark the waits that have any of these among their keys or their only nodes."""
        marked = np.zeros(len(self.owners), bool)
        for name in called(self._by_name, names):
            marked[self._by_name[name]] = True
        return marked
