"""Exact, incremental ranking: every feasible node is scored once, and again only if it changes."""

from collections.abc import Sequence

import numpy as np

from ...state.columns.fleet import Mask
from ...state.tables.rows import AllocRow
from ...structs.volume import sticky_sources
from ..feasibility.query import GroupQuery
from ..feasibility.result import FilterResult
from ..reconcile.changes import Slot
from .board import CLOSED, Board, Extras
from .evictions import EvictionBoard, evicting_boards
from .node_fit import Fit, NodeFitter
from .scorers import FOR_RANKING, SCORE, SpreadScorer, reschedule_penalty


class Ranking:
    """Chooses a node for each of a group's allocations, and follows the plan as it grows.

    Ties go to the lowest row: the node that registered first.
    """

    def __init__(self, filtered: FilterResult) -> None:
        self._stack = stack = filtered.stack
        self._builder, self._allowed = stack.builder, stack.allowed
        self._fitter = fitter = NodeFitter(filtered, FOR_RANKING)
        self._spread = SpreadScorer(stack) if stack.ask.spreads else None
        self._free = Board(filtered.roomy, fitter.scores, fitter.score)
        self._evicting: tuple[Board, EvictionBoard] | tuple[()] | None = None
        """They are made once an allocation needs them."""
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
        if not (preempts and self._stack.may_preempt):
            return None
        if self._stack.neighbourhood:
            extras = self._extras(slot, among, evicting=True)
        boards = self._boards_that_evict(extras)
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
            if self._allowed[row]:
                self._free.rescore(row)
                for board in self._evicting or ():
                    board.rescore(row)
        self._seen = len(touched)

    def _extras(self, slot: Slot, among: Mask | None, *, evicting: bool = False) -> Extras | None:
        stack, scores = self._stack, []
        if slot.previous or self._spread:
            query = GroupQuery(self._builder, stack.ask, slot.number, slot.previous)
            scores = [*reschedule_penalty(query), *(self._spread(query) if self._spread else ())]
        if hooks := self._fitter.query.hooks:
            scores += hooks.varying()
        if (
            stack.varies
            and (passes := stack.open_to(slot.number, evicting=evicting)) is not stack.allowed
        ):
            among = passes if among is None else passes & among
        return Extras(among, scores) if scores or among is not None else None

    def _home_of(self, previous: AllocRow) -> int | None:
        """The row of the node that has its data, which is tried alone first."""
        job, group, was = self._stack.ask.job, self._stack.ask.group, previous.job
        has_data = group.disk.sticky or group.disk.migrate or sticky_sources(job, group.name)
        unmoved = (was.node_pool, was.datacenters) == (job.node_pool, job.datacenters)
        return self._builder.fleet.rows.get(previous.node_id) if has_data and unmoved else None

    def _best(self, board: Board, extras: Extras | None, salt: int) -> Fit | None:
        while True:
            row, expected = board.best(extras)
            if expected == CLOSED:
                return None
            # The choice of victims depends on those taken elsewhere, so the score may have fallen.
            fit = self._at(board, row, extras, salt)
            if fit and fit.scores[SCORE] >= expected:
                return fit

    def _at(self, board: Board, row: int, extras: Extras | None, salt: int) -> Fit | None:
        passes = self._allowed if extras is None or extras.passes is None else extras.passes
        if not (passes[row] and self._allowed[row]):
            return None
        if board is not self._free:
            fit = board.chosen(row, salt)
        elif board.is_open(row):
            scored = board.fits.get(row) or board.note(row, self._fitter.as_first_scored(row))
            fit = (scored and self._fitter.granted(scored, salt)) or board.note(row, None)
        else:
            return None
        return fit.with_terms(extras.scores) if fit and extras and extras.scores else fit

    def _boards_that_evict(self, extras: Extras | None) -> Sequence[Board]:
        """Releasing room is used before new victims, but only by a job that could take some.

        A gang always may, as what one member could take depends on where the others went.
        """
        if self._evicting is None:
            self._evicting = evicting_boards(self._stack, self._fitter)
        boards, passes = self._evicting, extras.passes if extras else None
        return (
            boards if boards and (self._stack.ask.job.gang or boards[1].could_win(passes)) else ()
        )
