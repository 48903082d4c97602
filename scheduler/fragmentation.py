"""The `fragmentation` algorithm: place where the GPU capacity that goes to waste grows least.

It builds on Weng et al., "Beware of Fragmentation", USENIX ATC 2023. See docs/fragmentation.md.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import attrs
import numpy as np

from ..state.demand import commonest_shapes, shapes_of
from ..state.fleet import Floats, Ints, Mask
from ..state.table import NodeTable
from ..structs import Affinity, Constraint, DeviceGroup, DeviceRequest
from ..structs.cards import WHOLE_DEVICE
from ..structs.footprint import Footprint
from ..structs.packing import pack
from ..structs.settings import is_for_gpus
from .ask import Ask
from .banks import CORE_MHZ, FREE_CARDS, FREE_CPU, FREE_MEMORY, KIND, bank_states, banks_of
from .devices import suits
from .draft import Draft
from .fragmentation_model import Workload, millicores_by_kind

NEUTRAL = 0.5
"""The score of a placement that changes nothing."""
_ANY_CARD = 0


class Option(NamedTuple):
    score: float
    cards: list[str]
    """To take first, before the fullest that fit."""


class _Outcomes(NamedTuple):
    """For each state of a bank, if the allocation comes to its node. Gains are in millicores."""

    passed_over: Floats
    """The gain if it takes none of this bank's cards."""
    serves: Mask
    gain: Floats
    """Where it serves, that of the best option. Elsewhere it is `passed_over`."""
    card: Ints
    """The free millicores of the card that this option takes, if it had a choice."""


class _Judged(NamedTuple):
    """By node: the score, which of its banks serves, and the `card` of that bank's outcome."""

    score: Floats
    bank: Ints
    card: Ints


@cache
def _steps() -> Floats:
    """The least gain that earns each score from 0.01 to 1."""
    gains = np.arange(-5 * WHOLE_DEVICE, 40 * WHOLE_DEVICE, dtype=np.float64)
    percents = np.floor(100 / (1 + np.exp(-gains / WHOLE_DEVICE)))
    return gains[percents.searchsorted(np.arange(1, 101))]


def score_of(gain: Floats) -> Floats:
    """The steps make near-equal gains tie, so that the same nodes are filled first."""
    return _steps().searchsorted(np.rint(gain), "right") / 100


def _affinity(group: DeviceGroup, request: DeviceRequest) -> int:
    def meets(wish: Affinity) -> bool:
        rule = Constraint(wish.attribute, wish.operator, wish.value)
        return suits(group, DeviceRequest(name=request.name, constraints=[rule])) is not None

    return sum(wish.weight for wish in request.affinities if meets(wish))


class Fragmentation:
    """One group's scores. `everywhere` and `at` share their arithmetic, so they agree."""

    def __init__(self, draft: Draft, ask: Ask) -> None:
        self._draft, self._ask, self._fleet = draft, ask, draft.fleet
        self._banks = banks_of(draft.fleet)
        self._requests = [each for each in ask.devices if is_for_gpus(each.name)]
        self._known: dict[bytes, tuple[float, int, int]] = {}
        self._first: tuple[NodeTable, Mask, Ints, _Judged] | None = None
        """What `everywhere` was given, the rows with banks, and what it found for them."""

    @cached_property
    def _workload(self) -> Workload:
        return Workload(self._fleet, self._typical_tasks())

    def _typical_tasks(self) -> Mapping[bytes, int]:
        if given := self._draft.config.typical_tasks:
            counts: Counter[bytes] = Counter()
            for task in given:
                counts[pack(attrs.evolve(task, weight=1))] += task.weight
            return counts
        stored = commonest_shapes(self._draft.snapshot, self._ask.job.node_pool)
        # A new job's allocations are counted only once its first plan is stored.
        group = self._ask.group
        own = {
            shape: group.count for shape in shapes_of(group) if stored.get(shape, -1) < group.count
        }
        return {**stored, **own} if own else stored

    def everywhere(self, fits: Mask) -> Floats:
        """The score of each node on which it fits. Those of the others mean nothing."""
        scores, banks, table = np.full(len(fits), NEUTRAL), self._banks, self._draft.table
        if not np.count_nonzero(wanted := fits.take(banks.row)):
            return scores
        with bank_states(self._fleet, table.held) as known:
            states, own = known.distinct(wanted)
        rows, judged = self._by_node(banks.row, states, own)
        scores.put(rows, judged.score)
        self._first = table, fits, rows, judged
        return scores

    def at(self, row: int, held: Footprint) -> Option:
        """The score of one node with this in use, and the card that earns it."""
        fleet, banks = self._fleet, self._banks
        if not (own := range(banks.start[row], banks.start[row + 1])):
            return Option(NEUTRAL, [])
        items = fleet.cards.positions[row]
        free = {at: max(WHOLE_DEVICE - held.items.get(item, 0), 0) for item, at in items.items()}
        score, bank, card = self._recall(row, held) or self._judge(own, held, free)
        cards = banks.cards[own[bank]].tolist() if card != _ANY_CARD else ()
        return Option(score, [fleet.cards.ids[at] for at in cards if free.get(at) == card])

    def _recall(self, row: int, held: Footprint) -> tuple[float, int, int] | None:
        if self._first is None:
            return None
        table, fits, rows, (score, bank, card) = self._first
        if not fits[row] or table.usage[row].held != held:
            return None
        at = rows.searchsorted(row)
        return float(score[at]), int(bank[at]), int(card[at])

    def _judge(
        self, own: range, held: Footprint, free: Mapping[int, int]
    ) -> tuple[float, int, int]:
        """A large group meets the same few states again and again, so they are remembered."""
        states = self._banks.unused[own.start : own.stop].copy()
        states[:, FREE_CPU] -= held.cpu
        states[:, FREE_MEMORY] -= held.memory
        cards = self._banks.cards[own.start : own.stop].tolist()
        states[:, FREE_CARDS] = [sorted(free.get(at, 0) for at in each) for each in cards]
        if (known := self._known.get(key := states.tobytes())) is None:
            rows = np.zeros(len(states), np.int64)
            _, (score, bank, card) = self._by_node(rows, states, np.arange(len(states)))
            known = self._known[key] = float(score[0]), int(bank[0]), int(card[0])
        return known

    def _by_node(self, rows: Ints, states: Ints, own: Ints) -> tuple[Ints, _Judged]:
        """Each bank has a row, and its `own` place among the states. A node brings all its banks.

        Of those that could serve, the one does that `grant` tries first.
        """
        outcomes = self._outcomes(states)
        if not self._banks.crowded:
            return rows, _Judged(
                score_of(outcomes.gain).take(own), own * 0, outcomes.card.take(own)
            )
        nodes, first, of_node = np.unique(rows, return_index=True, return_inverse=True)
        serving = np.flatnonzero(outcomes.serves[own])
        if serving.size:
            serving = serving[np.lexsort((self._turns[states[own[serving], KIND]], rows[serving]))]
            serving = serving[np.unique(rows[serving], return_index=True)[1]]
        gains, chosen = outcomes.passed_over[own], first.copy()
        gains[serving], chosen[of_node[serving]] = outcomes.gain[own[serving]], serving
        scores = score_of(np.bincount(of_node, gains))  # pyright: ignore[reportArgumentType]
        return nodes, _Judged(scores, chosen - first, outcomes.card[own[chosen]])

    @cached_property
    def _turns(self) -> Ints:
        """For each kind, its place in the order of `devices.offers`."""
        groups, request = self._fleet.cards.groups.values, self._requests[0]
        keys = [(-_affinity(group, request), group.key) for group in groups]
        return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))

    def _outcomes(self, before: Ints) -> _Outcomes:
        ask, idle = self._ask, before.copy()
        idle[:, FREE_CPU] -= ask.cpu + ask.cores * before[:, CORE_MHZ] if ask.cores else ask.cpu
        idle[:, FREE_MEMORY] -= ask.memory
        bank, card, after = self._options(idle)
        serves = np.zeros(len(before), bool)
        serves[bank] = True
        passed = (self._banks.crowded | ~serves).nonzero()[0]
        # Fragments are what is free less what is usable.
        every = np.concatenate([before, after, idle.take(passed, axis=0)])
        waste = np.add.reduce(every[:, FREE_CARDS], axis=1) - self._workload.usable(every)
        gains = waste[np.concatenate([bank, passed])] - waste[len(before) :]
        passed_over, chosen = np.zeros(len(before)), np.zeros(len(before), np.int64)
        passed_over[passed] = gains[len(bank) :]
        # Of repeated positions the last is kept: the best score, and then the fullest card.
        order = np.lexsort((-card, score_of(gains[: len(bank)])))
        gain, best = passed_over.copy(), bank[order]
        gain[best], chosen[best] = gains[order], card[order]
        return _Outcomes(passed_over, serves, gain, chosen)

    def _options(self, idle: Ints) -> tuple[Ints, Ints, Ints]:
        """Each way to serve the ask: its bank, the free millicores of its card, the new state."""
        if len(self._requests) == 1 and self._requests[0].count == 1:
            return self._on_each_card(idle, self._requests[0])
        after, serves = idle.copy(), np.zeros(len(idle), bool)
        for requests in self._ask.devices_by_task:
            serves |= self._take_fullest(after, [r for r in requests if is_for_gpus(r.name)])
        bank = np.flatnonzero(serves)
        return bank, np.full(len(bank), _ANY_CARD), after[bank]

    def _take_fullest(self, states: Ints, requests: Sequence[DeviceRequest]) -> Mask:
        """Book one task's asks, which never share a card. Returns the banks that serve any."""
        taken = np.zeros_like(states[:, FREE_CARDS], bool)
        for request in requests:
            wanted, fits = self._fitting(states, request)
            fits &= ~taken
            enough = fits.sum(axis=1) >= request.count
            fullest = fits & (fits.cumsum(axis=1) <= request.count) & enough[:, None]
            states[:, FREE_CARDS] -= fullest * wanted[:, None]
            taken |= fullest
        states[:, FREE_CARDS] = np.sort(states[:, FREE_CARDS])
        return taken.sum(axis=1) > 0

    def _on_each_card(self, idle: Ints, request: DeviceRequest) -> tuple[Ints, Ints, Ints]:
        wanted, fits = self._fitting(idle, request)
        free = idle[:, FREE_CARDS]
        fits[:, 1:] &= free[:, 1:] != free[:, :-1]  # equal cards are one option
        bank, place = fits.nonzero()
        after = idle.take(bank, axis=0)
        after[:, FREE_CARDS][np.arange(len(bank)), place] -= wanted[bank]
        return bank, free[bank, place], after

    def _fitting(self, states: Ints, request: DeviceRequest) -> tuple[Ints, Mask]:
        wanted = millicores_by_kind(self._fleet, request)[states[:, KIND]]
        return wanted, (states[:, FREE_CARDS] >= wanted[:, None]) & (wanted > 0)[:, None]
