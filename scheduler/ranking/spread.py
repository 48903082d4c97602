"""The score of `spread` blocks, which favours the values that have too few allocations."""

from collections.abc import Iterator

import numpy as np

from ...state.columns.fleet import Fleet, Floats, Ints, Mask
from ...structs import Spread
from ..feasibility.query import GroupQuery
from ..feasibility.stack import Stack
from ..interface import Score
from ..resources.targets import target_column


class SpreadScorer:
    """The scorer of a group's spread blocks. It is asked again for each allocation."""

    def __init__(self, stack: Stack) -> None:
        fleet, ask = stack.builder.fleet, stack.ask
        weights = sum(each.weight for each in ask.spreads) or 1
        self._blocks = [
            _Block(fleet, each, ask.group.count, each.weight / weights, stack.allowed)
            for each in ask.spreads
        ]

    def __call__(self, query: GroupQuery) -> Iterator[Score]:
        placed = query.builder.counts(query.group.name, live=True)
        first, *others = (each.scores(placed) for each in self._blocks)
        yield Score("allocation-spread", sum(others, first), skips_zero=True)


class _Block:
    """One spread block. It scores each value of its attribute, and nodes take their value's."""

    def __init__(
        self, fleet: Fleet, spread: Spread, count: int, share: float, allowed: Mask
    ) -> None:
        column = target_column(fleet, spread.attribute)
        self._codes, self._share = column.codes, share
        self._is_set = np.array([value is not None for value in column.values], bool)
        self._even = not spread.targets
        percents = {target.value: target.percent for target in spread.targets}
        leftover = percents.get("*", 100 - sum(percents.values()))
        self._listed = np.array([v != "*" and v in percents for v in column.values], bool)
        listed_percents = np.array([percents.get(value or "", 0) for value in column.values])
        self._desired = np.where(self._listed, listed_percents, leftover) * count / 100
        self._scored = self._is_set & (self._desired > 0)
        self._offered = self._scored & (
            np.bincount(column.codes[allowed], minlength=len(column.values)) > 0
        )

    def scores(self, placed: Ints) -> Floats:
        """`placed` counts the group's allocations on each node."""
        counts = np.where(self._is_set, np.bincount(self._codes, placed), 0.0)
        by_value = _even(counts) if self._even else self._targeted(counts)
        return np.where(self._is_set, by_value, -1.0)[self._codes]

    def _targeted(self, counts: Floats) -> Floats:
        counts = np.where(self._listed, counts, counts[~self._listed].sum())
        desired = np.where(self._scored, self._desired, 1)
        values = (desired - (counts + 1)) / desired * self._share
        # A target of 0% must never look better than one that is merely over its share.
        unwanted = np.where(self._listed, values[self._offered].min(initial=-1.0), -1.0)
        return np.where(self._scored, values, unwanted)


def _even(counts: Floats) -> Floats:
    used = counts[counts > 0]
    if not used.size:
        return np.zeros_like(counts)
    low, high = used.min(), used.max()
    return np.where(
        counts == low, -1.0 if low == high else (high - low) / low, (low - counts) / low
    )
