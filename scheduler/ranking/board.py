"""Every node's score for one allocation, kept up to date row by row."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...state.columns.fleet import Floats, Mask
from ..interface import Score
from .node_fit import Fit
from .scorers import SCORE

CLOSED = -np.inf
"""The score of a node on which the allocation does not fit."""


class Extras(NamedTuple):
    """What differs from one allocation to the next, on many nodes at once."""

    passes: Mask | None
    scores: Sequence[Score]


def _added(total: Any, count: Any, scores: Iterable[Score]) -> tuple[Any, Any]:
    """Add terms to each node's sum, and to the count of those in it."""
    for _, values, _, skips_zero in scores:
        total, count = total + values, count + (values != 0 if skips_zero else 1)
    return total, count


class Board:
    """Every node's score, for one way of fitting the allocation."""

    def __init__(
        self, rows: Mask, scores: Iterable[Score], refit: Callable[[int, int], Fit | None]
    ) -> None:
        """Start with some terms on the rows that are open. `refit` takes a row and a salt."""
        total, count = _added(0.0, 0.0, scores)
        self._total, self._refit = np.where(rows, total, CLOSED), refit
        self._count = np.zeros(len(rows)) + count
        self._mean = self._total / self._count
        self.fits: dict[int, Fit | None] = {}
        """The latest fit of each row that was scored alone."""

    def means(self, extras: Extras | None) -> Floats:
        """Return each node's final score."""
        if extras is None:
            return self._mean
        means = self._mean
        if extras.scores:
            means = np.divide(*_added(self._total, self._count, extras.scores))
        return means if extras.passes is None else np.where(extras.passes, means, CLOSED)

    def best(self, extras: Extras | None) -> tuple[int, float]:
        """Return the first row that has the highest score, and that score."""
        means = self.means(extras)
        row = int(means.argmax())
        return row, means.item(row)

    def is_open(self, row: int) -> bool:
        return self._mean.item(row) != CLOSED

    def rescore(self, row: int, salt: int = 0) -> Fit | None:
        return self.note(row, self._refit(row, salt))

    def note(self, row: int, fit: Fit | None) -> Fit | None:
        self.fits[row] = fit
        if fit is None:
            self._total[row] = self._mean[row] = CLOSED
        else:
            self._total[row], self._count[row] = fit.total, len(fit.scores) - 1
            self._mean[row] = fit.scores[SCORE]
        return fit
