"""The terms of a node's score. The final score is the mean of those that count."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...state.columns.fleet import Fleet, Floats, Ints, Mask
from ...structs import Algorithm, Spread
from ..interface import Score
from ..resources.ask import GroupQuery
from ..resources.targets import matches, target_column

OTHER_TERMS = (
    *("binpack", "devices", "job-anti-affinity", "preemption", "node-reschedule-penalty"),
    *("allocation-spread", "fragmentation", "gpu-pack", "normalized-score"),
)
"""The names that no scorer may take."""
_FEW = 8


def fit_score(algorithm: Algorithm, cpu: int, memory: int, usable: Sequence[int]) -> float:
    """How well a node is packed, or with the spread algorithm, how empty it is."""
    free = 10.0 ** (1 - cpu / (usable[0] or 1)) + 10.0 ** (1 - memory / (usable[1] or 1))
    score = 20 - free if algorithm is Algorithm.BINPACK else free - 2
    return 0.0 if score < 0 else 1.0 if score > 18 else score / 18


def fit_scores(algorithm: Algorithm, cpu: Ints, memory: Ints, capacity: Ints) -> Floats:
    """`fit_score` for every node, equal to the last bit so that ties stay ties.

    `float_power` calls the same C function as Python does; `power` may use vector code instead.
    """
    used = np.stack([cpu, memory]) / np.maximum(capacity[:2], 1)
    free = np.float_power(10.0, 1 - used).sum(axis=0)
    return np.clip(20 - free if algorithm is Algorithm.BINPACK else free - 2, 0, 18) / 18


class FitScores:
    """`fit_scores` for one fleet. Few nodes differ from one job to the next of its size."""

    def __init__(self, algorithm: Algorithm, capacity: Ints) -> None:
        self._algorithm, self._capacity = algorithm, capacity
        self._last: tuple[Ints, Ints, Floats] | None = None

    def __call__(self, cpu: Ints, memory: Ints) -> Floats:
        last = self._last  # other threads may replace it
        rows = ((cpu != last[0]) | (memory != last[1])).nonzero()[0] if last else ()
        if last is None or len(rows) > len(cpu) // 2:
            scores = fit_scores(self._algorithm, cpu, memory, self._capacity)
        else:
            scores, sizes = last[2].copy(), self._capacity[:2, rows]
            if len(rows) > _FEW:
                scores[rows] = fit_scores(self._algorithm, cpu[rows], memory[rows], sizes)
            else:
                each = zip(cpu[rows].tolist(), memory[rows].tolist(), sizes.T.tolist(), strict=True)
                scores[rows] = [fit_score(self._algorithm, *own) for own in each]
        self._last = cpu, memory, scores
        return scores.copy()


def affinities(query: GroupQuery) -> Iterator[Score]:
    if wishes := query.ask.affinities:
        fleet = query.builder.fleet
        matched = sum((matches(fleet, each) * each.weight for each in wishes), np.zeros(len(fleet)))
        yield Score("node-affinity", matched / (sum(abs(each.weight) for each in wishes) or 1))


def preemption_score(priorities: Sequence[int]) -> float:
    """Close to 1, and lower for more victims and for more important ones."""
    highest = max(priorities)
    burden = highest + sum(priorities) / highest if highest else 0
    return 1 / (1 + math.exp(min(0.0048 * (burden - 2048), 700)))


class SpreadScorer:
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
