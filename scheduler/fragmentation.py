"""The `fragmentation` algorithm: place where the GPU capacity that goes to waste grows least.

It builds on Weng et al., "Beware of Fragmentation", USENIX ATC 2023. See docs/fragmentation.md.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import attrs
import numpy as np

from ..state.demand import commonest_shapes, shapes_of
from ..state.fleet import CPU, MEMORY, Floats, Ints, Mask
from ..structs import Affinity, Constraint, DeviceGroup, DeviceRequest
from ..structs.cards import WHOLE_DEVICE
from ..structs.footprint import Footprint
from ..structs.packing import pack
from ..structs.settings import is_for_gpus
from .ask import Ask
from .devices import suits
from .draft import Draft
from .fragmentation_model import (
    FREE_CARDS,
    FREE_CPU,
    FREE_MEMORY,
    KIND,
    Workload,
    banks_of,
    distinct_rows,
    millicores_by_kind,
)

NEUTRAL = 0.5
"""The score of a placement that changes nothing."""
_ANY_CARD = 0


class Option(NamedTuple):
    score: float
    cards: list[str]
    """To take first, before the fullest that fit."""


class _Outcomes(NamedTuple):
    """For each bank, if the allocation comes to its node. Gains are in millicores."""

    passed_over: Floats
    """The gain if it takes none of this bank's cards."""
    serves: Mask
    gain: Floats
    """Where it serves, that of the best option."""
    card: Ints
    """The free millicores of the card that this option takes, if it had a choice."""


def score_of(gain: Floats) -> Floats:
    """The steps make near-equal gains tie, so that the same nodes are filled first."""
    return np.floor(100 / (1 + np.exp(np.minimum(-np.rint(gain) / WHOLE_DEVICE, 50)))) / 100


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
        return stored | {k: max(stored.get(k, 0), group.count) for k in shapes_of(group)}

    def everywhere(self, fits: Mask, used_cpu: Ints) -> Floats:
        """The score of each node on which it fits. The use includes the new allocation's."""
        scores, banks = np.full(len(fits), NEUTRAL), self._banks
        if not (wanted := np.flatnonzero(fits[banks.row])).size:
            return scores
        table, rows, cards = self._draft.table, banks.row[wanted], banks.cards[wanted]
        load = table.booked + table.releasing
        free = self._fleet.capacity[:2, rows] - load.amounts[:2, rows]
        on_cards = np.where(cards < 0, 0, np.maximum(WHOLE_DEVICE - load.cards[cards], 0))
        states = np.column_stack([banks.kind[wanted], *free, np.sort(on_cards)])
        cpu = (used_cpu - load.amounts[CPU])[rows]
        outcomes = self._outcomes(states, cpu, crowded=bool((rows[1:] == rows[:-1]).any()))
        gains, _ = self._by_node(rows, states, outcomes)
        scores[rows] = score_of(gains[rows])
        return scores

    def at(self, row: int, held: Footprint) -> Option:
        """The score of one node with this in use, and the card that earns it."""
        fleet, banks = self._fleet, self._banks
        if not (own := range(banks.start[row], banks.start[row + 1])):
            return Option(NEUTRAL, [])
        node, items = fleet.nodes[row], fleet.cards.positions[row]
        free = {at: max(WHOLE_DEVICE - held.items.get(item, 0), 0) for item, at in items.items()}
        amounts = [node.usable[CPU] - held.cpu, node.usable[MEMORY] - held.memory]
        cards = banks.cards[own.start : own.stop].tolist()
        states = np.array(
            [
                [banks.kind[bank], *amounts, *sorted(free.get(at, 0) for at in positions)]
                for bank, positions in zip(own, cards, strict=True)
            ]
        )
        score, bank, card = self._judge(states, self._ask.cpu_on(node))
        chosen = [at for at in cards[bank] if card != _ANY_CARD and free.get(at) == card]
        return Option(score, [fleet.cards.ids[at] for at in chosen])

    def _judge(self, states: Ints, cpu: int) -> tuple[float, int, int]:
        """A large group meets the same few states again and again, so they are remembered."""
        key = states.tobytes() + cpu.to_bytes(16)
        if (known := self._known.get(key)) is None:
            rows = np.zeros(len(states), np.int64)
            outcomes = self._outcomes(states, rows + cpu, crowded=len(states) > 1)
            gains, serving = self._by_node(rows, states, outcomes)
            bank = int(serving[0]) if serving.size else 0
            known = self._known[key] = float(score_of(gains)[0]), bank, int(outcomes.card[bank])
        return known

    def _by_node(self, rows: Ints, states: Ints, outcomes: _Outcomes) -> tuple[Floats, Ints]:
        """Each row's gain, and the banks that serve: on each node, the one `grant` tries first."""
        serving = np.flatnonzero(outcomes.serves)
        if (rows[serving[1:]] == rows[serving[:-1]]).any():
            serving = serving[np.lexsort((self._turns[states[serving, KIND]], rows[serving]))]
            serving = serving[np.unique(rows[serving], return_index=True)[1]]
        gains = outcomes.passed_over.copy()
        gains[serving] = outcomes.gain[serving]
        return np.bincount(rows, gains), serving  # pyright: ignore[reportReturnType]

    @cached_property
    def _turns(self) -> Ints:
        """For each kind, its place in the order of `devices.offers`."""
        groups, request = self._fleet.cards.groups.values, self._requests[0]
        keys = [(-_affinity(group, request), group.key) for group in groups]
        return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))

    def _outcomes(self, states: Ints, cpu: Ints, *, crowded: bool) -> _Outcomes:
        """`crowded` says that some node has several banks."""
        first, inverse = distinct_rows(np.column_stack([states, cpu]))
        before = states[first]
        idle = before.copy()
        idle[:, FREE_CPU] -= cpu[first]
        idle[:, FREE_MEMORY] -= self._ask.memory
        bank, card, after = self._options(idle)
        serves = np.zeros(len(before), bool)
        serves[bank] = True
        passed = np.flatnonzero(crowded | ~serves)
        # Fragments are what is free less what is usable.
        every = np.concatenate([before, after, idle[passed]])
        waste = every[:, FREE_CARDS].sum(axis=1) - self._workload.usable(every).astype(np.float64)
        gains = waste[np.concatenate([bank, passed])] - waste[len(before) :]
        gain, passed_over, chosen = np.zeros(len(before)), np.zeros(len(before)), first * 0
        passed_over[passed] = gains[len(bank) :]
        # Of repeated positions the last is kept: the best score, and then the fullest card.
        order = np.lexsort((-card, score_of(gains[: len(bank)])))
        gain[bank[order]], chosen[bank[order]] = gains[order], card[order]
        return _Outcomes(passed_over[inverse], serves[inverse], gain[inverse], chosen[inverse])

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
        bank, place = np.nonzero(fits)
        after = idle[bank]
        after[:, FREE_CARDS][np.arange(len(bank)), place] -= wanted[bank]
        return bank, free[bank, place], after

    def _fitting(self, states: Ints, request: DeviceRequest) -> tuple[Ints, Mask]:
        wanted = millicores_by_kind(self._fleet, request)[states[:, KIND]]
        return wanted, (states[:, FREE_CARDS] >= wanted[:, None]) & (wanted > 0)[:, None]
