"""The cheapest mix of new nodes for some slots. It packs first, and lets price decide.

It never costs more than a plan of one bucket that grants as much, but it may miss the optimum.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from fractions import Fraction
from heapq import heappop, heappush
from itertools import accumulate
from operator import or_
from typing import NamedTuple

import numpy as np

from ..state.columns.fleet import Fleet, Ints
from ..structs.resources import AMOUNTS, Footprint, free_on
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

    def repeats(self, left: Sequence[int]) -> int:
        """Count the nodes that could take it, from the slots that are left."""
        return min([left[at] // count for at, count in self.taken.items()])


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


_MOST_RUNGS, _SLOTS_PER_LAG = 512, 64
_Ladder = tuple[list[int], list[int]]
"""Rising amounts; and before the first and after each, the slots that may need no more."""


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
        prices = {b: float(_price(b)) for b in {b for own in choices.values() for b in own}}

        def worth(slot: Requirement) -> Fraction:
            counts = {b: min(slot.buckets[b], most_on_node) for b in choices[slot]}
            cheapest = min(counts, key=lambda bucket: prices[bucket] / counts[bucket])
            return _price(cheapest) / counts[cheapest]

        fractions = {slot: worth(slot) for slot in choices}
        self._scale = scale = math.lcm(*{each.denominator for each in fractions.values()})
        worths = {slot: int(each * scale) for slot, each in fractions.items()}
        self.slots = sorted(choices, key=worths.__getitem__, reverse=True)
        self._worths = [worths[slot] for slot in self.slots]
        suited, alike = defaultdict(list), defaultdict(list)
        for at, slot in enumerate(self.slots):
            alike[_items_of(slot)].append(at)
            for bucket in choices[slot]:
                suited[bucket].append(at)
        self._suited: Mapping[Bucket, Ints] = {b: np.array(own) for b, own in suited.items()}
        self._suits = {bucket: _bits(own) for bucket, own in suited.items()}
        self._alike = {at: bits for own in alike.values() for bits in [_bits(own)] for at in own}
        """For each slot, those that book the same by name."""
        asks = [[getattr(slot.ask, name) for slot in self.slots] for name in AMOUNTS]
        self._amounts, self._ladders = np.array(asks, np.float64), [*map(_ladder, asks)]

    def cheapest(self, wanted: Mapping[Requirement, int], *, only_whole: bool = False) -> Mix:
        """With `only_whole`, a mix that falls short need not be the best of those that do."""
        counts = [wanted.get(slot, 0) for slot in self.slots]
        buckets, total = [each for each in self._suits if each.is_open], sum(counts)
        best, array = self._greedy(buckets, counts, None), np.array(counts)
        for bucket in buckets if buckets[1:] else ():
            budget = best.cost if best.granted == total else None
            nodes = self._fewest_nodes(bucket, array, total if only_whole else best.granted)
            if nodes <= bucket.room and (budget is None or nodes * _price(bucket) <= budget):
                own = self._greedy([bucket], counts, budget)
                best = min(best, own, key=lambda each: each.rating)
        return best

    def _fewest_nodes(self, bucket: Bucket, counts: Ints, goal: int) -> float:
        """How many nodes so many of the smallest slots would need, were those all one node."""
        suited, nodes = self._suited[bucket], 0.0
        if counts[suited].sum() < goal:
            return math.inf
        for amounts, has in zip(self._amounts, self._fleet.nodes[bucket.row].usable, strict=True):
            rising = suited[amounts[suited].argsort()]
            taken = np.diff(np.minimum(counts[rising].cumsum(), goal), prepend=0)
            nodes = max(nodes, (taken * amounts[rising]).sum() / max(has, 1))
        return math.ceil(nodes * (1 - 1e-9))  # rounding must not raise it

    def _greedy(self, buckets: Sequence[Bucket], counts: list[int], budget: Fraction | None) -> Mix:
        """Plan the best load, again and again. It gives up once it has spent more than the budget.

        A load that has lost slots to others is filled afresh when it is next in line, and all are
        every `lag` steps. The more sizes there are, the less each step changes what is best.
        """
        left, steps, cost = counts.copy(), [], Fraction(0)
        lag = 1 + len(counts) // _SLOTS_PER_LAG
        alive = _bits([at for at, count in enumerate(left) if count])
        loads = sorted(filter(None, (self._fill(each, left, alive) for each in buckets)))
        while loads and (budget is None or cost <= budget):
            best = heappop(loads)
            if not (room := best.bucket.room):
                continue
            if times := min(room, best.repeats(left)):
                best.bucket.charge(times)
                steps.append((best, times))
                cost += _price(best.bucket) * times
                for at, count in best.taken.items():
                    left[at] -= count * times
                    if not left[at]:
                        alive ^= 1 << at
            if load := self._fill(best.bucket, left, alive):
                heappush(loads, load)
            if times and len(steps) % lag == 0:
                fresh = (e if e.repeats(left) else self._fill(e.bucket, left, alive) for e in loads)
                loads = sorted(filter(None, fresh))
        for load, times in steps:
            load.bucket.charge(-times)
        return Mix(sum(counts) - sum(left), cost, steps)

    def _fill(self, bucket: Bucket, left: Sequence[int], alive: int) -> NewNodeLoad | None:
        """One trial node, highest worth first."""
        node, held, taken, worth = self._fleet.nodes[bucket.row], bucket.base, {}, 0
        untried = alive & self._suits[bucket]
        while untried:
            at = (untried & -untried).bit_length() - 1
            untried, ask = untried ^ 1 << at, self.slots[at].ask
            if not (most := min(ask.copies_on(node, held), left[at], self._most)):
                continue
            count, held = fit(ask, self._fleet, bucket.row, held, most)
            if count < most:
                untried &= ~self._alike[at]
            if count:
                taken[at], worth = count, worth + count * self._worths[at]
                for (rungs, within), free in zip(self._ladders, free_on(node, held), strict=False):
                    untried &= within[bisect_right(rungs, free)]
        if not taken:
            return None
        # Slots that a free bucket could take are worth nothing, even once it has no room.
        price = _price(bucket)
        above, below = price.numerator * self._scale, price.denominator * worth
        if not worth:
            above, below = price.numerator, price.denominator * sum(taken.values())
        rating = bool(above) and not worth, above / below, Fraction(above, below), bucket.number
        return NewNodeLoad(rating, bucket, taken, held)


def _bits(positions: Sequence[int]) -> int:
    marked = np.zeros(max(positions, default=0) + 1, bool)
    marked[positions] = True
    return int.from_bytes(np.packbits(marked, bitorder="little").tobytes(), "little")


def _items_of(slot: Requirement) -> Hashable:
    ask = slot.ask
    cores = tuple([task.resources.cores for task in ask.group.tasks])
    return ask.devices_by_task, cores, *ask.group_ports, *ask.task_networks, *ask.named.items()


def _ladder(amounts: Sequence[int]) -> _Ladder:
    """Slots of nearly the same amount share a rung, or the sets would take too much memory."""
    rising = sorted(range(len(amounts)), key=amounts.__getitem__)
    size = -(-len(rising) // _MOST_RUNGS)
    rungs = [rising[start : start + size] for start in range(0, len(rising), size)]
    return [amounts[each[0]] for each in rungs], [0, *accumulate(map(_bits, rungs), or_)]
