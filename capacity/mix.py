"""The cheapest mix of new nodes for some slots. It packs first, and lets price decide.

It never costs more than a plan of one bucket that grants as much, but it may miss the optimum.
"""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import accumulate
from operator import or_
from typing import NamedTuple

from ..state.columns.fleet import Fleet
from ..structs.resources import AMOUNTS, Footprint
from .buckets import UNLIMITED, Bucket
from .slot import Requirement, fit


class NewNodeLoad(NamedTuple):
    """What one new node would take."""

    rating: tuple[bool, float, Fraction, int]
    """The lower the better: its price over the worth that it takes, then its declaration.

    The float only spares most of the exact comparisons.
    """
    bucket: Bucket
    taken: Mapping[int, int]
    """By position among the slots."""
    held: Footprint


class Mix(NamedTuple):
    """A choice of new nodes, with how much it grants and costs."""

    granted: int
    cost: Fraction
    steps: Sequence[tuple[NewNodeLoad, int]]
    """Each load, and how many nodes take it."""

    @property
    def rating(self) -> tuple[int, Fraction, int, list[int]]:
        declared = sorted({load.bucket.number for load, _ in self.steps})
        return -self.granted, self.cost, sum(times for _, times in self.steps), declared


NO_MIX = Mix(0, Fraction(0), ())


class _Trial(NamedTuple):
    """A trial node part of the way to full. Most fills begin as some earlier one did."""

    held: Footprint
    may_fit: int
    """The slots that its free amounts allow."""
    after: dict[int, tuple[int, "_Trial | None"]]
    """By slot, how many fit and what they leave. It is None if none does."""


def _price(bucket: Bucket) -> Fraction:
    assert bucket.price is not None
    return bucket.price


class Mixer:
    """Sets of slots are the bits of a number, so that a node finds the next that fits at once."""

    def __init__(
        self,
        fleet: Fleet,
        choices: Mapping[Requirement, Sequence[Bucket]],
        most_on_node: int = UNLIMITED,
    ) -> None:
        """`choices` has the buckets of each slot, all of which have a price."""
        self._fleet, self._most = fleet, most_on_node
        worths = {
            slot: min(_price(b) / min(slot.buckets[b], most_on_node) for b in buckets)
            for slot, buckets in choices.items()
        }
        self.slots = sorted(choices, key=worths.__getitem__, reverse=True)
        self._scale = scale = math.lcm(*(each.denominator for each in worths.values()))
        self._worths = [int(worths[slot] * scale) for slot in self.slots]
        self._suits: dict[Bucket, int] = {}
        for at, slot in enumerate(self.slots):
            for bucket in choices[slot]:
                self._suits[bucket] = self._suits.get(bucket, 0) | 1 << at
        self._rising = [
            sorted((getattr(slot.ask, name), at) for at, slot in enumerate(self.slots))
            for name in AMOUNTS
        ]
        self._ladders = [*map(_ladder, self._rising)]
        self._empty = {b: _Trial(b.base, suits, {}) for b, suits in self._suits.items()}

    def cheapest(self, wanted: Mapping[Requirement, int], *, only_whole: bool = False) -> Mix:
        """With `only_whole`, a mix that falls short need not be the best of those that do."""
        counts = [wanted.get(slot, 0) for slot in self.slots]
        buckets, total = [each for each in self._suits if each.is_open], sum(counts)
        best = self._greedy(buckets, counts, None)
        for bucket in buckets if buckets[1:] else ():
            if self._could_grant(bucket, counts, total if only_whole else best.granted):
                own = self._greedy([bucket], counts, best.cost if best.granted == total else None)
                best = min(best, own, key=lambda each: each.rating)
        return best

    def _could_grant(self, bucket: Bucket, counts: Sequence[int], goal: int) -> bool:
        """Whether all of its room, as one node, would take so many of the smallest slots."""
        suits, room = self._suits[bucket], bucket.room
        for pairs, has in zip(self._rising, self._fleet.nodes[bucket.row].usable, strict=True):
            lacking, free = goal, has * room
            for amount, at in pairs:
                if suits >> at & 1:
                    count = min(counts[at], lacking)
                    lacking, free = lacking - count, free - count * amount
            if lacking or free < 0:
                return False
        return True

    def _greedy(self, buckets: Sequence[Bucket], counts: list[int], budget: Fraction | None) -> Mix:
        """It gives up once it has spent more than the budget."""
        left, steps, cost = counts.copy(), [], Fraction(0)
        alive = sum(1 << at for at, count in enumerate(left) if count)
        loads = {b: load for b in buckets if (load := self._fill(b, left, alive))}
        while loads and (budget is None or cost <= budget):
            best = min(loads.values(), key=lambda each: each.rating)
            if not (room := best.bucket.room):
                del loads[best.bucket]
                continue
            # The choice stands until some load needs more of a slot than is left.
            times = min(room, _repeats(best, loads, left))
            best.bucket.charge(times)
            steps.append((best, times))
            cost += _price(best.bucket) * times
            for at, count in best.taken.items():
                left[at] -= count * times
                if not left[at]:
                    alive &= ~(1 << at)
            self._refill(loads, best, left, alive)
        for load, times in steps:
            load.bucket.charge(-times)
        return Mix(sum(counts) - sum(left), cost, steps)

    def _refill(
        self, loads: dict[Bucket, NewNodeLoad], chosen: NewNodeLoad, left: list[int], alive: int
    ) -> None:
        spoilt = {
            bucket: None
            for at in chosen.taken
            for bucket, load in loads.items()
            if load.taken.get(at, 0) > left[at]
        }
        for bucket in spoilt:
            if load := self._fill(bucket, left, alive):
                loads[bucket] = load
            else:
                del loads[bucket]

    def _fill(self, bucket: Bucket, left: Sequence[int], alive: int) -> NewNodeLoad | None:
        """One trial node, highest worth first."""
        trial, taken, worth = self._empty[bucket], {}, 0
        untried = alive & trial.may_fit
        while untried:
            at = (untried & -untried).bit_length() - 1
            untried &= untried - 1
            if (known := trial.after.get(at)) is None or known[0] > left[at]:
                known = self._add(trial, bucket.row, at, left[at])
            count, fuller = known
            if fuller:
                trial, taken[at], worth = fuller, count, worth + count * self._worths[at]
                untried &= trial.may_fit
        if not taken:
            return None
        # Slots that a free bucket could take are worth nothing, even once it has no room.
        price = _price(bucket)
        above, below = price.numerator * self._scale, price.denominator * worth
        if not worth:
            above, below = price.numerator, price.denominator * sum(taken.values())
        rating = bool(above) and not worth, above / below, Fraction(above, below), bucket.number
        return NewNodeLoad(rating, bucket, taken, trial.held)

    def _add(self, trial: _Trial, row: int, at: int, left: int) -> tuple[int, _Trial | None]:
        count, held = fit(self.slots[at].ask, self._fleet, row, trial.held, min(left, self._most))
        fuller = None
        if count:
            may_fit, usable = trial.may_fit, self._fleet.nodes[row].usable
            for (amounts, within), has, used in zip(self._ladders, usable, held[:3], strict=True):
                may_fit &= within[bisect_right(amounts, has - used)]
            fuller = _Trial(held, may_fit, {})
        if count < left:
            trial.after[at] = count, fuller
        return count, fuller


def _ladder(pairs: Sequence[tuple[int, int]]) -> tuple[list[int], list[int]]:
    """The amounts that are asked for, rising; and the slots that need no more than each."""
    return [amount for amount, _ in pairs], [0, *accumulate((1 << at for _, at in pairs), or_)]


def _repeats(chosen: NewNodeLoad, loads: Mapping[Bucket, NewNodeLoad], left: Sequence[int]) -> int:
    return 1 + min(
        (left[at] - max([load.taken.get(at, 0) for load in loads.values()])) // count
        for at, count in chosen.taken.items()
    )
