"""The best way in which a node can take an allocation, by the fragments that each would leave."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from ....state.columns.fleet import Fleet
from ....structs import Affinity, Constraint, DeviceRequest
from ....structs.limits import WHOLE_DEVICE
from ....structs.node import DeviceGroup
from ....structs.settings import is_for_gpus
from ...resources.devices import suits
from .model import (
    CORE_MHZ,
    FREE_CARDS,
    FREE_CPU,
    FREE_MEMORY,
    KIND,
    NodeState,
    State,
    Workload,
    millicores_by_kind,
)

ANY_CARD = 0
_FIRST = FREE_CARDS.start


Move = tuple[int, int, int]
"""The score in percent, the GPU group that serves, and the free millicores of the card to take."""


@cache
def steps() -> list[float]:
    """The least gain that earns each score from 1 to 100, once it is rounded to a millicore.

    The steps make near-equal gains tie, so that the same nodes are filled first.
    """
    gains = np.arange(-5 * WHOLE_DEVICE, 40 * WHOLE_DEVICE, dtype=np.float64)
    percents = np.floor(100 / (1 + np.exp(-gains / WHOLE_DEVICE)))
    return (gains[percents.searchsorted(np.arange(1, 101))] - 0.5).tolist()


def _affinity(group: DeviceGroup, request: DeviceRequest) -> int:
    def meets(wish: Affinity) -> bool:
        rule = Constraint(wish.attribute, wish.operator, wish.value)
        return suits(group, DeviceRequest(name=request.name, constraints=[rule])) is not None

    return sum(wish.weight for wish in request.affinities if meets(wish))


class GpuAsk(NamedTuple):
    """All of an ask that its moves depend on."""

    cpu: int
    cores: int
    memory: int
    devices_by_task: Sequence[Sequence[DeviceRequest]]


class Mover:
    """Finds the best move of one ask on each state of a node."""

    def __init__(self, fleet: Fleet, ask: GpuAsk) -> None:
        self._ask = ask
        by_task = [[r for r in own if is_for_gpus(r.name)] for own in ask.devices_by_task]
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
        """Find for each node the move that scores best, and of equals, on the fullest card."""
        numbers: list[int] = []
        listed = [self._list(node, numbers) for node in nodes]
        now, later = workload.judge(chain.from_iterable(nodes), numbers)
        usable, least, moves = iter(later).__next__, steps(), []  # in the order of `_list`
        # Fragments are what is free less what is usable, so they shrink by what is booked too.
        for node, (serving, gain, cards) in zip(nodes, listed, strict=True):
            for gpus in node:
                gain -= now[gpus]
            for _ in range(len(node) - bool(cards)):
                gain += usable()
            best, chosen = -1, ANY_CARD
            for card in cards or (ANY_CARD,):
                if (percent := bisect_right(least, gain + usable() if cards else gain)) > best:
                    best, chosen = percent, card
            moves.append((best, serving, chosen))
        return moves

    def _list(self, node: NodeState, numbers: list[int]) -> tuple[int, int, list[int]]:
        """Write what would become of each group that is passed over, then the other's options.

        The one serves that `grant` tries first. Returns it, the millicores that it books, and the
        cards of its options, with the fullest first.
        """
        if len(node) == 1 and (options := self._options(node[0], numbers)):
            return 0, *options
        others, serving, options, last = list(range(len(node))), 0, None, []
        for serving in sorted(others, key=lambda at: self._turns[node[at][KIND]]):
            if options := self._options(node[serving], last):
                others.remove(serving)
                break
        for at in others:
            numbers += self._fed(node[at])
        numbers += last
        booked, cards = options or (0, [])
        return serving, booked, cards

    def _fed(self, gpus: State) -> list[int]:
        """Without the CPU and memory of the allocation."""
        after, ask = [*gpus], self._ask
        after[FREE_CPU] -= ask.cpu + ask.cores * gpus[CORE_MHZ]
        after[FREE_MEMORY] -= ask.memory
        return after

    def _options(self, gpus: State, numbers: list[int]) -> tuple[int, list[int]] | None:
        """It writes nothing unless the GPU group can serve. Equal cards are one option."""
        after = self._fed(gpus)
        if self._single is None:
            if not any(self._by_task):
                return None
            after[FREE_CARDS] = self._on_fullest(gpus[KIND], gpus[FREE_CARDS])
            if booked := sum(gpus[FREE_CARDS]) - sum(after[FREE_CARDS]):
                numbers += after
            return (booked, [ANY_CARD]) if booked else None
        if not 0 < (booked := self._single[gpus[KIND]]) <= gpus[-1]:
            return None
        cards, size, at = [], len(gpus), bisect_left(gpus, booked, _FIRST)
        while at < size:
            cards.append(gpus[at])
            numbers += after
            numbers[at - size] -= booked
            at = bisect_right(gpus, gpus[at], at)
        return booked, cards

    def _on_fullest(self, kind: int, before: State) -> list[int]:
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
        return free
