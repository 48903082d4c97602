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
    """Add terms to each node's sum, and their weights to its count. Either may be one number."""
    for _, values, _, skips_zero, weight in scores:
        if isinstance(values, np.ndarray) or values or not skips_zero:
            counted: Any = values != 0 if skips_zero else 1
            if weight != 1:
                values, counted = np.multiply(values, weight), counted * weight
            total = values if total is None else total + values
            count = count + counted
    return total, count


class Board:
    """Every node's score, for one way of fitting the allocation."""

    def __init__(
        self, rows: Mask, scores: Iterable[Score], refit: Callable[[int, int], Fit | None]
    ) -> None:
        """Start with some terms on the rows that are open. `refit` takes a row and a salt."""
        self._rows, self._refit = rows, refit
        self._first = total, count = _added(None, 0, scores)
        self._mean = np.where(rows, total / count, CLOSED)
        self._sums: Floats | None = None
        """The sum and the count of each node's terms, once any have had to be added to."""
        self.fits: dict[int, Fit | None] = {}
        """The latest fit of each row that was scored alone."""

    def means(self, extras: Extras | None) -> Floats:
        """Return each node's final score."""
        if extras is None:
            return self._mean
        means = self._mean
        if extras.scores:
            total, count = self._all_sums() if self._sums is None else self._sums
            means = np.divide(*_added(total, count, extras.scores))
        return means if extras.passes is None else np.where(extras.passes, means, CLOSED)

    def _all_sums(self) -> Floats:
        self._sums = sums = np.empty((2, len(self._rows)))
        sums[0], sums[1] = np.where(self._rows, self._first[0], CLOSED), self._first[1]
        for row, fit in self.fits.items():
            self.note(row, fit)
        return sums

    def best(self, extras: Extras | None) -> tuple[int, float]:
        """Return the first row that has the highest score, and that score."""
        means = self.means(extras)
        row = int(means.argmax())
        return row, means.item(row)

    def is_open(self, row: int) -> bool:
        return self._mean.item(row) != CLOSED

    def rescore(self, row: int, salt: int = 0) -> Fit | None:
        return self.note(row, self._refit(row, salt))

    def chosen(self, row: int, salt: int) -> Fit | None:
        """Return the fit to take on a node."""
        return self.rescore(row, salt)

    def note(self, row: int, fit: Fit | None) -> Fit | None:
        self.fits[row] = fit
        self._mean[row] = fit.scores[SCORE] if fit else CLOSED
        if self._sums is not None:
            self._sums[:, row] = (fit.total, fit.weight) if fit else (CLOSED, 1)
        return fit
