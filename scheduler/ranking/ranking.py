"""Exact, incremental ranking: every feasible node is scored once, and again only if it changes."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...state.columns.fleet import ALLOCS, Floats, Ints, Mask
from ...state.tables.rows import AllocRow
from ...structs.volume import sticky_sources
from ..feasibility.query import GroupQuery
from ..feasibility.result import FilterResult
from ..interface import Score
from ..preemption.survey import Survey, survey
from ..reconcile.changes import Slot
from .node_fit import Fit, NodeFitter
from .scorers import FOR_RANKING, SCORE, SpreadScorer, reschedule_penalty

_CLOSED = -np.inf
"""The score of a node on which the allocation does not fit."""
_Refit = Callable[[int, int], Fit | None]


class _Extras(NamedTuple):
    """What differs from one allocation to the next, on many nodes at once."""

    passes: Mask | None
    scores: Sequence[Score]


def _added(total: Any, count: Any, scores: Iterable[Score]) -> tuple[Floats, Ints]:
    """Add terms to each node's sum, and to the count of those in it."""
    for _, values, _, skips_zero in scores:
        total, count = total + values, count + (values != 0 if skips_zero else 1)
    return total, count


class _Board:
    """Every node's score, for one way of fitting the allocation."""

    def __init__(self, total: Floats, count: Ints | int, refit: _Refit) -> None:
        self._total, self._count, self._refit = total, np.full(len(total), count), refit
        self._mean = total / count
        self.fits: dict[int, Fit | None] = {}
        """The latest fit of each row that was scored alone."""

    def means(self, extras: _Extras | None) -> Floats:
        if extras is None:
            return self._mean
        means = self._mean
        if extras.scores:
            means = np.divide(*_added(self._total, self._count, extras.scores))
        return means if extras.passes is None else np.where(extras.passes, means, _CLOSED)

    def rescore(self, row: int, salt: int = 0) -> Fit | None:
        return self.note(row, self._refit(row, salt))

    def note(self, row: int, fit: Fit | None) -> Fit | None:
        self.fits[row] = fit
        if fit is None:
            self._total[row] = self._mean[row] = _CLOSED
        else:
            self._total[row], self._count[row] = fit.total, len(fit.scores) - 1
            self._mean[row] = fit.scores[SCORE]
        return fit


class Ranking:
    """Chooses a node for each of a group's allocations, and follows the plan as it grows.

    Ties go to the lowest row: the node that registered first.
    """

    def __init__(self, filtered: FilterResult) -> None:
        self._stack = stack = filtered.stack
        self._builder, self._allowed = stack.builder, stack.allowed
        self._fitter = fitter = NodeFitter(filtered, FOR_RANKING)
        self._spread = SpreadScorer(stack) if stack.ask.spreads else None
        total, count = _added(0.0, 0, fitter.scores)
        self._free = _Board(np.where(filtered.roomy, total, _CLOSED), count, fitter.score)
        self._boards = [self._free]
        """Those that evict are added once an allocation needs them."""
        self._survey: Survey | None = None
        self._seen = len(self._builder.usage.touched)

    @property
    def behind(self) -> int:
        """How many changes to nodes it has yet to score."""
        return len(self._builder.usage.touched) - self._seen

    def choose(
        self, slot: Slot, salt: int, *, among: Mask | None = None, preempts: bool = True
    ) -> Fit | None:
        """Find the best node for one allocation. It evicts only if no node has room."""
        if not len(self._allowed):
            return None
        self._catch_up()
        extras = self._extras(slot, among)
        home = self._home_of(slot.previous) if slot.previous else None
        if home is not None and (fit := self._at(self._free, home, extras, salt)):
            return fit
        if fit := self._best(self._free, extras, salt):
            return fit
        boards = self._evicting(extras) if preempts and self._stack.may_preempt else ()
        return next(filter(None, (self._best(each, extras, salt) for each in boards)), None)

    def at(self, row: int, slot: Slot, salt: int) -> Fit | None:
        """Fit the allocation on one given node, without preemption."""
        self._catch_up()
        return self._at(self._free, row, self._extras(slot, None), salt)

    def top(self, limit: int, slot: Slot) -> list[Fit]:
        """List the best nodes on which it fits without preemption."""
        extras = self._extras(slot, None) if len(self._allowed) else None
        rows = np.argsort(-self._free.means(extras), kind="stable")[:limit].tolist()
        return [fit for row in rows if (fit := self._at(self._free, row, extras, 0))]

    def _catch_up(self) -> None:
        touched = self._builder.usage.touched
        for row in {*touched[self._seen :]}:
            for board in self._boards if self._allowed[row] else ():
                board.rescore(row)
        self._seen = len(touched)

    def _extras(self, slot: Slot, among: Mask | None) -> _Extras | None:
        stack, scores = self._stack, []
        if slot.previous or self._spread:
            query = GroupQuery(self._builder, stack.ask, slot.number, slot.previous)
            scores = [*reschedule_penalty(query), *(self._spread(query) if self._spread else ())]
        if stack.varies:
            passes = stack.open_to(slot.number)
            among = passes if among is None else passes & among
        return _Extras(among, scores) if scores or among is not None else None

    def _home_of(self, previous: AllocRow) -> int | None:
        """The row of the node that has its data, which is tried alone first."""
        job, group, was = self._stack.ask.job, self._stack.ask.group, previous.job
        has_data = group.disk.sticky or group.disk.migrate or sticky_sources(job, group.name)
        unmoved = (was.node_pool, was.datacenters) == (job.node_pool, job.datacenters)
        return self._builder.fleet.rows.get(previous.node_id) if has_data and unmoved else None

    def _best(self, board: _Board, extras: _Extras | None, salt: int) -> Fit | None:
        while True:
            means = board.means(extras)
            row = int(means.argmax())
            if (expected := means.item(row)) == _CLOSED:
                return None
            # The choice of victims depends on those taken elsewhere, so the score may have fallen.
            fit = self._at(board, row, extras, salt)
            if fit and fit.scores[SCORE] >= expected:
                return fit

    def _at(self, board: _Board, row: int, extras: _Extras | None, salt: int) -> Fit | None:
        passes = self._allowed if extras is None or extras.passes is None else extras.passes
        if not (passes[row] and self._allowed[row]):
            return None
        if board is not self._free:
            fit = board.rescore(row, salt)  # its victims depend on those taken elsewhere
        elif scored := board.fits.get(row) or board.rescore(row):
            fit = self._fitter.granted(scored, salt) or board.note(row, None)
        else:
            return None
        if fit is None or not (extras and extras.scores):
            return fit
        values = ((each.name, np.asarray(each.values).item(row)) for each in extras.scores)
        return fit.with_terms({name: value for name, value in values if value})

    def _evicting(self, extras: _Extras | None) -> Sequence[_Board]:
        """Releasing room is used before new victims, but only by a job that could take some.

        A gang always may, as what one member could take depends on where the others went.
        """
        found, is_gang = self._survey or self._look_for_victims(), self._stack.ask.job.gang
        passes = extras.passes if extras and not is_gang else None
        return self._boards[1:] if passes is None or passes[found.winnable].any() else ()

    def _look_for_victims(self) -> Survey:
        builder, ask, table = self._builder, self._stack.ask, self._builder.table
        stopping = self._allowed & (table.releasing.amounts[ALLOCS] > 0)
        used = stopping | (self._allowed & (table.booked.amounts[ALLOCS] > 0))
        self._survey = found = survey(builder, ask, used)
        evict = partial(self._fitter.evict, found)

        def without_victims(row: int, salt: int) -> Fit | None:
            fit = evict(row, salt) if builder.usage[row].releasing.allocs else None
            return None if fit is None or fit.victims else fit

        ways = ((without_victims, np.flatnonzero(stopping).tolist()), (evict, found.outranked))
        for refit, rows in ways if found.winnable or ask.job.gang else ():
            self._boards.append(board := _Board(np.full(len(stopping), _CLOSED), 1, refit))
            for row in rows:
                board.rescore(row)
        return found
