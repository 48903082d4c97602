"""Ranking the nodes that a job could win by evicting, without reading those that cannot be best."""

from functools import partial

import numpy as np

from ...state.columns.fleet import ALLOCS, Floats, Mask
from ..feasibility.room import large_enough
from ..feasibility.stack import Stack
from ..interface import Score
from ..plan.builder import PlanBuilder
from ..preemption.survey import Survey
from ..preemption.victims import pace_of
from .board import CLOSED, Board, Extras
from .node_fit import Fit, NodeFitter

_GROWTH = 4
"""Each page of nodes is so many times as large as the last."""


class EvictionBoard(Board):
    """A node has the most that it could score until that is the best. Only then is it read."""

    def __init__(self, stack: Stack, fitter: NodeFitter, found: Survey) -> None:
        builder = stack.builder
        booked, releasing = builder.table.booked.amounts, builder.table.releasing.amounts
        used = stack.allowed & (booked[ALLOCS] + releasing[ALLOCS] > 0)
        self._unread = large_enough(stack.ask, builder.fleet, used) & found.outranks_any
        self._fitter, self._found, self._page = fitter, found, 1
        self._is_local = not (stack.ask.ports or stack.neighbourhood or stack.ask.job.gang)
        self._preempted = dict(builder.preempted)
        """A node is first scored as it would have been now, however late it is read."""
        ceilings = fitter.ceilings(self._unread, found.lowest_priority)
        super().__init__(self._unread, ceilings, partial(fitter.evict, found))

    def best(self, extras: Extras | None) -> tuple[int, float]:
        row, mean = super().best(extras)
        while mean != CLOSED and self._unread[row]:
            self._read_page(self.means(extras))
            row, mean = super().best(extras)
        return row, mean

    def rescore(self, row: int, salt: int = 0) -> Fit | None:
        return self.note(row, self.fit(row, salt))

    def chosen(self, row: int, salt: int) -> Fit | None:
        """The first search stands, unless victims that were taken elsewhere bear on it."""
        stands = self._is_local and not any(map(pace_of, self._found.outranked.get(row, ())))
        return (stands and self.fits.get(row)) or self.rescore(row, salt)

    def fit(self, row: int, salt: int) -> Fit | None:
        """Fit it on one node as the plan now stands, and leave that node's score as it is."""
        if self._unread[row]:
            self.read([row])
        return self._refit(row, salt)

    def could_win(self, among: Mask | None) -> bool:
        """Say whether it would fit on one of these nodes, were all gone that it outranks."""
        winnable = self._found.winnable
        while not (winnable if among is None else among[winnable].any()):
            if not self._read_page(self.means(Extras(among, ()))):
                return False
        return True

    def read(self, rows: list[int]) -> None:
        """Find out what some nodes hold, and give them their true scores."""
        found, rows = self._found, [row for row in rows if self._unread[row]]
        found.read(rows)
        self._unread[rows] = False
        for row in rows:
            has_victims = row in found.outranked
            self.note(
                row, self._fitter.evict(found, row, 0, self._preempted) if has_victims else None
            )

    def _read_page(self, means: Floats) -> bool:
        rows = np.flatnonzero(self._unread & (means != CLOSED))
        self.read(rows[np.argsort(-means[rows], kind="stable")[: self._page]].tolist())
        self._page = min(self._page * _GROWTH, len(means))
        return bool(len(rows))


def evicting_boards(stack: Stack, fitter: NodeFitter) -> tuple[Board, EvictionBoard] | tuple[()]:
    """Make the board on which releasing room is enough, and that on which it takes victims."""
    builder, found = stack.builder, Survey(stack.builder, stack.ask)
    if not (found.outranks_any or stack.ask.job.gang):
        return ()
    with_victims = EvictionBoard(stack, fitter, found)
    stopping = stack.allowed & (builder.table.releasing.amounts[ALLOCS] > 0)
    without = Board(stopping, [Score("", 0.0)], partial(_without_victims, builder, with_victims))
    with_victims.read(rows := np.flatnonzero(stopping).tolist())
    for row in rows:
        without.rescore(row)
    return without, with_victims


def _without_victims(builder: PlanBuilder, board: EvictionBoard, row: int, salt: int) -> Fit | None:
    fit = board.fit(row, salt) if builder.usage[row].releasing.allocs else None
    return None if fit is None or fit.victims else fit
