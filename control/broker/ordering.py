"""Serving the jobs outside the queues in an embedder's order."""

from collections.abc import Collection, Mapping
from datetime import datetime
from heapq import nsmallest
from typing import Any

import numpy as np

from ...scheduler.order import Order, place_in
from ...state.columns.fleet import Ints
from ...state.columns.waits import RANK, WaitColumns
from ...state.snapshot import Snapshot
from ...state.tables.alloc_reads import JobKey
from ...state.tables.evals import all_due, jobs_of
from ...structs import Evaluation
from ...structs.frozen import keep_newest

_SPARE, _READ_AHEAD = 4096, 256


class Places:
    """What the order has said. It lasts from cycle to cycle."""

    def __init__(self) -> None:
        self.by_eval: dict[str, tuple[Any, ...]] = {}
        """By the ID of an open evaluation, its job's place."""
        self.of_waits: tuple[object, Ints] = None, np.zeros(0, np.int64)
        """The owners of the waits, and the rank of each position."""


class Ordering:
    """Sorts one cycle's evaluations by priority, then by their jobs' keys, and then by age."""

    def __init__(self, order: Order, snapshot: Snapshot, places: Places) -> None:
        self._order, self._snapshot, self._kept = order, snapshot, places
        self._places = places.by_eval

    def place_of(self, eval_id: str) -> tuple[Any, ...]:
        if eval_id not in self._places:
            self._learn(jobs_of(self._snapshot, [eval_id]))
        return self._places.get(eval_id, ())

    def _learn(self, jobs: Mapping[str, JobKey]) -> None:
        view, new = self._snapshot, [each for each in jobs.items() if each[0] not in self._places]
        for start in range(0, len(new), _READ_AHEAD):
            view.read_ahead({key for _, key in new[start : start + _READ_AHEAD]})
            for eval_id, key in new[start : start + _READ_AHEAD]:
                self._places[eval_id] = place_in(self._order, view.find_job(key))

    def due(self, now: datetime, limit: int, waiting: Collection[object]) -> list[Evaluation]:
        """List the first of the evaluations whose time has come. Others may be `waiting`."""
        due = all_due(self._snapshot, now)
        if len(self._places) > 2 * (most := len(due) + len(waiting) + _SPARE):
            keep_newest(self._places, most)
        self._learn({eval_id: key for eval_id, _, key in due})
        first = nsmallest(limit, due, key=lambda each: (-each[1], self._places[each[0]]))
        return [self._snapshot.evaluation(eval_id) for eval_id, *_ in first]

    def sorted(self, waits: WaitColumns, positions: Ints) -> Ints:
        """Put some positions among the waits in order."""
        owners, (known, ranks) = waits.owners, self._kept.of_waits
        if known is not owners or len(ranks) != len(owners):
            unknown = [eval_id for *_, eval_id in owners if eval_id not in self._places]
            self._learn(jobs_of(self._snapshot, unknown))
            by_age = waits.columns[RANK].argsort(kind="stable").tolist()
            keys = [(-priority, self._places.get(eval_id, ())) for priority, _, eval_id in owners]
            ranks = np.array(sorted(by_age, key=keys.__getitem__), np.int64).argsort()
            self._kept.of_waits = owners, ranks
        return positions[ranks[positions].argsort()]
