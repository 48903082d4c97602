"""Exact, incremental ranking: every feasible node is scored once, and again only if it changes."""

from collections.abc import Callable, Collection, Iterator, Mapping
from heapq import heappop, heapreplace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ...state.columns.fleet import ALLOCS, CPU, MEMORY, Column, Floats, Mask
from ...structs import ClientStatus
from ...structs.frozen import FrozenDict
from ...structs.volume import sticky_sources
from ..feasibility.result import FilterResult
from ..feasibility.stack import Stack
from ..interface import passing
from ..reconcile.changes import Slot
from .node_fit import Fit, NodeFitter
from .scoring import FitScores, SpreadScorer

CLOSED = -np.inf
_SIZE = attrgetter("usable", "max_allocs")


class Choice(NamedTuple):
    fit: Fit
    scores: dict[str, float]


class _Extras(NamedTuple):
    """What differs from one allocation to the next on many nodes at once. A 0 does not count."""

    passes: Mask | None
    terms: dict[str, Floats]


class _Board:
    """Each node's sum of terms and how many there are. A node that does not fit is CLOSED."""

    def __init__(self, total: Floats, terms: int, refit: Callable[[int, int], Fit | None]) -> None:
        self.total, self.count, self.refit = total, np.empty(len(total), np.int16), refit
        self.count.fill(terms)
        self.final = total.copy() if terms == 1 else total / terms
        self.known: dict[int, Fit] = {}
        """The latest fit of each row that was scored alone."""

    def scores(self, extras: _Extras | None) -> Floats:
        if extras is None:
            return self.final
        total, count = self.total, self.count
        for term in extras.terms.values():
            total, count = total + term, count + (term != 0)
        final = total / count
        return final if extras.passes is None else np.where(extras.passes, final, CLOSED)


def _spread_scorers(stack: Stack) -> list[SpreadScorer]:
    fleet, ask = stack.builder.fleet, stack.ask
    weights = sum(each.weight for each in ask.spreads) or 1
    return [
        SpreadScorer(fleet, each, ask.group.count, each.weight / weights, stack.allowed)
        for each in ask.spreads
    ]


class Ranking:
    """Ties go to the lowest row: the node that registered first."""

    def __init__(self, filtered: FilterResult) -> None:
        self._stack = stack = filtered.stack
        self._builder, self._ask = builder, ask = stack.builder, stack.ask
        self._fitter = NodeFitter(stack)
        self._seen = len(builder.touched)
        self._allowed = stack.allowed
        self._preferences = stack.preferences()
        self._spreads = _spread_scorers(stack) if ask.spreads else ()
        self._free = self._first_board(filtered)
        self._evicting: list[_Board] | None = None
        self._winnable: list[int] = []

    def _first_board(self, filtered: FilterResult) -> _Board:
        """The terms of `NodeFitter`, for all nodes at once and in the same order."""
        builder, ask, room = self._builder, self._ask, filtered.room
        fits = filtered.roomy
        if packing := self._fitter.packing:
            total = packing.everywhere(room.load)
        elif fragmentation := self._fitter.fragmentation:
            total = fragmentation.everywhere(fits)
        else:
            cpu, memory = room.load.amounts[CPU] + room.cpu, room.load.amounts[MEMORY] + ask.memory
            fleet, algorithm = builder.fleet, builder.config.algorithm
            scores = fleet.remember((FitScores, algorithm), FitScores, algorithm, fleet.capacity)
            total = scores(cpu, memory)
        if room.device_scores is not None:
            total += room.device_scores
        own = self._fitter.repelled_by
        rows = None
        if own:
            rows, copies = (np.fromiter(each, np.int64, len(own)) for each in (own, own.values()))
            rows, copies = rows[copies > 0], copies[copies > 0]
            total[rows] += -(copies + 1) / max(ask.group.count, 1)
        terms = self._preferences.values()
        total = np.where(fits, sum(terms, total), CLOSED)
        board = _Board(total, 1 + bool(ask.device_weight) + len(terms), self._fitter.fit)
        if rows is not None:
            board.count[rows] += 1
            board.final[rows] = total[rows] / board.count[rows]
        return board

    def _rescore(self, board: _Board, row: int, salt: int = 0) -> Fit | None:
        fit = board.refit(row, salt) if self._allowed[row] else None
        if fit is None:
            board.total[row] = board.final[row] = CLOSED
            board.known.pop(row, None)
            return None
        for name, values in self._preferences.items():
            fit.terms[name] = float(values[row])
        total = 0.0
        for term in fit.terms.values():  # not `sum`, which rounds otherwise from Python 3.12
            total += term
        count = len(fit.terms)
        board.total[row], board.count[row], board.final[row] = total, count, total / count
        board.known[row] = fit
        return fit

    def _catch_up(self) -> None:
        touched = self._builder.touched
        for row in dict.fromkeys(touched[self._seen :]):
            self._rescore(self._free, row)
            for board in self._evicting or ():
                self._rescore(board, row)
        self._seen = len(touched)

    def _extras(self, number: int, avoid: Collection[int]) -> _Extras | None:
        stack, terms = self._stack, {}
        if not (stack.varies or avoid or self._spreads):
            return None
        if avoid:
            terms["node-reschedule-penalty"] = penalty = np.zeros(len(self._allowed))
            penalty[list(avoid)] = -1
        if self._spreads:
            placed = self._builder.counts(self._ask.group.name, live=True)
            first, *others = (each.scores(placed) for each in self._spreads)
            terms["allocation-spread"] = sum(others, first)
        passes = passing(stack.allowed, stack.varying(number)) if stack.varies else None
        return _Extras(passes, terms)

    @property
    def behind(self) -> int:
        """How many changes to nodes it has yet to score."""
        return len(self._builder.touched) - self._seen

    def choose_for(
        self, slot: Slot, salt: int, *, among: Mask | None = None, preempts: bool = True
    ) -> Choice | None:
        """A replacement avoids the nodes on which it failed, and may prefer its disk's."""
        if (previous := slot.previous) is None:
            return self.choose(slot.number, salt, among=among, preempts=preempts)
        rows, job, disk = self._builder.fleet.rows, self._ask.job, self._ask.group.disk
        failed_on = {each.previous_node_id for each in previous.full.reschedule_events}
        if previous.client_status is ClientStatus.FAILED:
            failed_on.add(previous.node_id)
        was = previous.job
        unmoved = (was.node_pool, was.datacenters) == (job.node_pool, job.datacenters)
        has_data = disk.sticky or disk.migrate or sticky_sources(job, self._ask.group.name)
        return self.choose(
            slot.number,
            salt,
            avoid=[rows[each] for each in failed_on if each in rows],
            prefer=rows.get(previous.node_id) if has_data and unmoved else None,
            among=among,
            preempts=preempts,
        )

    def choose(
        self,
        number: int,
        salt: int,
        *,
        avoid: Collection[int] = (),
        prefer: int | None = None,
        among: Mask | None = None,
        preempts: bool = True,
    ) -> Choice | None:
        """The best node for one allocation. `prefer` is tried alone first; `avoid` is penalised."""
        if not len(self._allowed):
            return None
        self._catch_up()
        extras = self._extras(number, avoid)
        if among is not None:
            passes, terms = extras or (None, {})
            extras = _Extras(among if passes is None else among & passes, terms)
        if prefer is not None and (choice := self._at(self._free, prefer, extras, salt)):
            return choice
        if choice := self._best(self._free, extras, salt):
            return choice
        for board in self._evicting_boards(extras) if preempts and self._stack.may_preempt else ():
            if choice := self._best(board, extras, salt):
                return choice
        return None

    @property
    def can_streak(self) -> bool:
        """Whether a node's score follows from its own size and amounts alone."""
        fitter, stack = self._fitter, self._stack
        others = self._spreads or fitter.packing or fitter.fragmentation or self._ask.group.volumes
        return not (self._ask.itemised or stack.varies or others)

    def streak(self, most: int) -> Iterator[tuple[int, Mapping[str, float]]]:
        """The rows and scores that `choose` would give to new allocations, while room is free.

        Each must be booked before the next is asked for. Nodes that are alike are scored once.
        """
        self._catch_up()
        final, known = self._free.final, {}
        best = np.argsort(-final, kind="stable")[:most]
        best = best[final[best] > CLOSED]
        heap = [*zip((-final[best]).tolist(), best.tolist(), strict=True)]
        fleet, held_on = self._builder.fleet, self._builder.overlay.held_on
        sizes = fleet.remember("sizes", lambda: Column.of(map(_SIZE, fleet.nodes)).codes.tolist())
        copies, wishes = self._fitter.repelled_by, [*self._preferences.values()]

        def scores_at(row: int) -> Mapping[str, float]:
            liked = tuple([each.item(row) for each in wishes]) if wishes else None
            key = sizes[row], held_on(row)[:4], copies.get(row), liked
            if (scores := known.get(key)) is None:
                self._free.known.pop(row, None)
                choice = self._at(self._free, row, None, 0)
                scores = known[key] = FrozenDict(choice.scores if choice else ())
            return scores

        while heap:
            row = heap[0][1]
            yield row, scores_at(row)
            if after := scores_at(row):
                heapreplace(heap, (-after["normalized-score"], row))
            else:
                heappop(heap)

    def at(self, row: int, number: int, salt: int) -> Choice | None:
        """One given node, if the allocation fits there without preemption."""
        return self._at(self._free, row, self._extras(number, ()), salt)

    def top(self, limit: int, number: int) -> list[Choice]:
        """The best nodes on which it fits without preemption."""
        extras = self._extras(number, ()) if len(self._allowed) else None
        rows = np.argsort(-self._free.scores(extras), kind="stable")[:limit].tolist()
        return [choice for row in rows if (choice := self._at(self._free, row, extras, 0))]

    def _best(self, board: _Board, extras: _Extras | None, salt: int) -> Choice | None:
        while True:
            scores = board.scores(extras)
            row = int(scores.argmax())
            if (expected := scores[row]) == CLOSED:
                return None
            # The choice of victims depends on those taken elsewhere, so the score may have fallen.
            choice = self._at(board, row, extras, salt)
            if choice and choice.scores["normalized-score"] >= expected:
                return choice

    def _at(self, board: _Board, row: int, extras: _Extras | None, salt: int) -> Choice | None:
        if extras and extras.passes is not None and not extras.passes[row]:
            return None
        # Ports depend on the salt, and victims on those taken elsewhere.
        known = board.known.pop(row, None) if board is self._free and not salt else None
        if (fit := known or self._rescore(board, row, salt)) is None:
            return None
        scores, total = fit.terms, float(board.total[row])
        for name, term in extras.terms.items() if extras else ():
            if value := float(term[row]):
                scores[name], total = value, total + value
        scores["normalized-score"] = total / len(scores)
        return Choice(fit, scores)

    def _evicting_boards(self, extras: _Extras | None) -> list[_Board]:
        """Releasing room is used before new victims, but only by a job that could take some.

        A gang always may, as what one member could take depends on where the others went.
        """
        if self._evicting is None:
            self._evicting = self._survey()
        passes = extras.passes if extras and not self._ask.job.gang else None
        return self._evicting if passes is None or passes[self._winnable].any() else []

    def _survey(self) -> list[_Board]:
        table, allowed = self._builder.table, self._stack.allowed
        stopping = allowed & (table.releasing.amounts[ALLOCS] > 0)
        used = stopping | (allowed & (table.booked.amounts[ALLOCS] > 0))
        self._winnable = self._fitter.survey(np.flatnonzero(used).tolist())
        if not (self._winnable or self._ask.job.gang):
            return []
        return [
            self._board(np.flatnonzero(stopping).tolist(), self._without_victims),
            self._board(self._fitter.outranked, self._fitter.evict),
        ]

    def _without_victims(self, row: int, salt: int) -> Fit | None:
        fit = self._fitter.evict(row, salt) if self._builder.usage[row].releasing.allocs else None
        return None if fit is None or fit.victims else fit

    def _board(self, rows: Collection[int], refit: Callable[[int, int], Fit | None]) -> _Board:
        board = _Board(np.full(len(self._allowed), CLOSED), 1, refit)
        for row in rows:
            self._rescore(board, row)
        return board
