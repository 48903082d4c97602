"""Narrowing nodes down by verdicts, while counting what each rule refuses."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ...state.columns.fleet import Mask
from ...structs.frozen import EMPTY, FrozenDict
from ..interface import Verdict


class Sieve(NamedTuple):
    """The nodes that are left, and how many of the others each rule was the first to refuse."""

    rows: Mask
    left: int
    refused: Mapping[str, int] = EMPTY

    @classmethod
    def of(cls, rows: Mask) -> "Sieve":
        return cls(rows, int(np.count_nonzero(rows)))

    def through(self, verdicts: Iterable[Verdict]) -> "Sieve":
        """Apply some more verdicts, in order."""
        rows, left, refused = self
        for verdict in verdicts:
            if not left:
                break
            passed = rows & verdict.fits
            if lost := left - int(np.count_nonzero(passed)):
                named = {verdict.rule: lost}
                if verdict.rule_at:
                    named = Counter(map(verdict.rule_at, np.flatnonzero(rows & ~passed).tolist()))
                refused = {**refused}
                for rule, count in named.items():
                    refused[rule] = refused.get(rule, 0) + count
                rows, left = passed, left - lost
        return self if left == self.left else Sieve(rows, left, FrozenDict(refused))
