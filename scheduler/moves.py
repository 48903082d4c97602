"""The best way in which a node can take an allocation, by the fragments that each would leave."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ..state.fleet import Fleet
from ..structs import Affinity, Constraint, DeviceGroup, DeviceRequest
from ..structs.cards import WHOLE_DEVICE
from ..structs.settings import is_for_gpus
from .ask import Needs
from .banks import FREE_CARDS, KIND, NodeState, State
from .devices import suits
from .fragmentation_model import Workload, millicores_by_kind

ANY_CARD = 0


class Move(NamedTuple):
    percent: int
    """The score."""
    bank: int
    card: int
    """The free millicores of the card to take, if there is a choice."""


@cache
def _steps() -> list[float]:
    """The least gain that earns each score from 1 to 100."""
    gains = np.arange(-5 * WHOLE_DEVICE, 40 * WHOLE_DEVICE, dtype=np.float64)
    percents = np.floor(100 / (1 + np.exp(-gains / WHOLE_DEVICE)))
    return gains[percents.searchsorted(np.arange(1, 101))].astype(np.int64).tolist()


def percent_of(gain: float) -> int:
    """The steps make near-equal gains tie, so that the same nodes are filled first."""
    return bisect_right(_steps(), round(gain))


def _affinity(group: DeviceGroup, request: DeviceRequest) -> int:
    def meets(wish: Affinity) -> bool:
        rule = Constraint(wish.attribute, wish.operator, wish.value)
        return suits(group, DeviceRequest(name=request.name, constraints=[rule])) is not None

    return sum(wish.weight for wish in request.affinities if meets(wish))


class Mover:
    """For one ask."""

    def __init__(self, fleet: Fleet, needs: Needs) -> None:
        self._needs = needs
        by_task = [[r for r in own if is_for_gpus(r.name)] for own in needs.devices_by_task]
        self._by_task = [
            [(each.count, millicores_by_kind(fleet, each).tolist()) for each in own]
            for own in by_task
        ]
        asks = [each for own in self._by_task for each in own]
        self._single = asks[0][1] if len(asks) == 1 and asks[0][0] == 1 else None
        """If it wants one card, the millicores that it books on each kind."""
        first = next((each for own in by_task for each in own), DeviceRequest())
        self._turns = [(-_affinity(each, first), each.key) for each in fleet.cards.groups.values]
        """By kind, the order of `devices.offers`."""

    def best(self, workload: Workload, nodes: Sequence[NodeState]) -> list[Move]:
        """For each node: the move that scores best, and of equals, on the fullest card."""
        states: list[State] = []
        choices = [self._list(node, states) for node in nodes]
        fragments = iter(workload.fragments(states))
        moves = []
        for node, (bank, cards) in zip(nodes, choices, strict=True):
            gain = 0.0
            for at in range(len(node)):
                gain += next(fragments) - (0 if at == bank else next(fragments))
            gains = [(percent_of(gain - next(fragments)), -card) for card in cards]
            percent, card = max(gains) if gains else (percent_of(gain), ANY_CARD)
            moves.append(Move(percent, bank, -card))
        return moves

    def _list(self, node: NodeState, states: list[State]) -> tuple[int, list[int]]:
        """Add each bank as it is and as it would be, and last each option of the one that serves.

        That is the one that `grant` tries first. Returns it, or -1, and the options' cards.
        """
        serving, options = -1, {}
        for at, bank in enumerate(node):
            ahead = serving < 0 or self._turns[bank[KIND]] < self._turns[node[serving][KIND]]
            if ahead and (own := self._options(bank[KIND], bank[FREE_CARDS])):
                serving, options = at, own
        for at, bank in enumerate(node):
            states.append(bank)
            if at != serving:
                states.append(self._fed(bank) + bank[FREE_CARDS])
        if options:
            fed = self._fed(node[serving])
            states += [fed + free for free in options.values()]
        return serving, [*options]

    def _fed(self, bank: State) -> State:
        (kind, mhz, cpu, memory), needs = bank[:4], self._needs
        return kind, mhz, cpu - needs.cpu - needs.cores * mhz, memory - needs.memory

    def _options(self, kind: int, free: State) -> dict[int, State]:
        """By the card that is taken, what is then free. Equal cards are one option."""
        if self._single is None:
            return {ANY_CARD: left} if (left := self._on_fullest(kind, free)) != free else {}
        wanted = self._single[kind]
        return {
            card: (*free[:at], card - wanted, *free[at + 1 :])
            for at, card in enumerate(free)
            if card >= wanted > 0
        }

    def _on_fullest(self, kind: int, before: State) -> State:
        free = list(before)
        for asks in self._by_task:
            taken: list[int] = []  # a task's asks never share a card
            for count, by_kind in asks:
                wanted = by_kind[kind]
                fits = [at for at, n in enumerate(free) if n >= wanted > 0 and at not in taken]
                for at in fits[:count] if len(fits) >= count else ():
                    free[at] -= wanted
                    taken.append(at)
            free.sort()
        return tuple(free)
