"""The best way in which a node can take an allocation, by the fragments that each would leave."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from functools import cache

import numpy as np

from ..state.fleet import Fleet
from ..structs import Affinity, Constraint, DeviceGroup, DeviceRequest
from ..structs.cards import WHOLE_DEVICE
from ..structs.settings import is_for_gpus
from .ask import Needs
from .banks import CORE_MHZ, FREE_CARDS, FREE_CPU, FREE_MEMORY, KIND, NodeState, State
from .devices import suits
from .fragmentation_model import Workload, millicores_by_kind

ANY_CARD = 0
_FIRST = FREE_CARDS.start


Move = tuple[int, int, int]
"""The score in percent, the bank that serves, and the free millicores of the card to take."""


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
        fragments, moves = iter(workload.fragments(states)).__next__, []
        for serving, cards, others in choices:
            gain = sum([fragments() - fragments() for _ in range(others)]) if others else 0.0
            percent, best = percent_of(gain) if serving < 0 else -1, ANY_CARD
            gain += fragments() if cards else 0
            for card in cards:
                if (own := percent_of(gain - fragments())) > percent:
                    percent, best = own, card
            moves.append((percent, serving, best))
        return moves

    def _list(self, node: NodeState, states: list[State]) -> tuple[int, Collection[int], int]:
        """Add each bank that is passed over, before and after; then the other, and its options.

        The one serves that `grant` tries first. Returns it or -1, the cards of its options,
        fullest first, and how many are passed over.
        """
        serving, options = -1, {}
        for at, bank in enumerate(node):
            ahead = serving < 0 or self._turns[bank[KIND]] < self._turns[node[serving][KIND]]
            if ahead and (own := self._options(bank)):
                serving, options = at, own
        others = (
            [bank for at, bank in enumerate(node) if at != serving]
            if node[1:] or not options
            else ()
        )
        for bank in others:
            states += bank, tuple(self._fed(bank))
        if options:
            states += node[serving], *options.values()
        return serving, options, len(others)

    def _fed(self, bank: State) -> list[int]:
        """Without the CPU and memory of the allocation."""
        after, needs = [*bank], self._needs
        after[FREE_CPU] -= needs.cpu + needs.cores * bank[CORE_MHZ]
        after[FREE_MEMORY] -= needs.memory
        return after

    def _options(self, bank: State) -> dict[int, State]:
        """By the card that is taken, the state that follows. Equal cards are one option."""
        after = self._fed(bank)
        if self._single is None:
            left = self._on_fullest(bank[KIND], bank[FREE_CARDS])
            return {ANY_CARD: (*after[:_FIRST], *left)} if left != bank[FREE_CARDS] else {}
        options, wanted = {}, self._single[bank[KIND]]
        for at in range(bisect_left(bank, wanted, _FIRST), len(bank)) if wanted else ():
            if (card := bank[at]) not in options:
                after[at] = card - wanted
                options[card], after[at] = tuple(after), card
        return options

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
