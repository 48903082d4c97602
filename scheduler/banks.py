"""The GPUs of each node as the `fragmentation` algorithm sees them, kept up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ..state.fleet import Fleet, Ints, Mask
from ..state.table import Load
from ..structs.cards import WHOLE_DEVICE
from ..structs.settings import GPU
from .room import core_mhz

KIND, CORE_MHZ, FREE_CPU, FREE_MEMORY, FREE_CARDS = 0, 1, 2, 3, slice(4, None)
"""The columns of a bank's state. Its kind is its group's code in `Cards.groups`.

The free millicores of its cards come in rising order, after a 0 for each that it lacks.
"""
_SPARE_CODES = 1024


class Banks(NamedTuple):
    """A bank is the healthy GPUs of one group on one node. They are in the order of the nodes."""

    row: Ints
    cards: Ints
    """For each bank, positions among the fleet's cards, padded with -1."""
    start: list[int]
    """For each row, and one past the last, its first bank."""
    unused: Ints
    """The state of each when nothing runs on its node, but with the cards in the order above."""
    crowded: bool
    """Whether some node has several."""


def banks_of(fleet: Fleet) -> Banks:
    return fleet.remember("gpu banks", lambda: _gather(fleet))


def _gather(fleet: Fleet) -> Banks:
    cards = fleet.cards
    wanted = np.flatnonzero(cards.healthy & cards.groups.where(lambda g: g.type == GPU))
    found: dict[tuple[int, int], list[int]] = {}
    keys = zip(cards.row[wanted].tolist(), cards.groups.codes[wanted].tolist(), strict=True)
    for key, position in zip(keys, wanted.tolist(), strict=True):
        found.setdefault(key, []).append(position)
    width = max(map(len, found.values()), default=1)
    padded = [each + [-1] * (width - len(each)) for each in found.values()]
    positions = np.array(padded, np.int64).reshape(-1, width)
    row, kind = np.array(list(found), np.int64).reshape(-1, 2).T.copy()
    whole = np.where(positions < 0, 0, WHOLE_DEVICE)
    unused = np.column_stack([kind, core_mhz(fleet)[row], *fleet.capacity[:2, row], whole])
    start = np.searchsorted(row, np.arange(len(fleet) + 1)).tolist()
    return Banks(row, positions, start, unused, bool((row[1:] == row[:-1]).any()))


class BankStates:
    """Each bank's state, and a code that equal states share. Few differ from job to job."""

    def __init__(self, fleet: Fleet, load: Load) -> None:
        self._card_rows, self._banks = fleet.cards.row, banks_of(fleet)
        self.states = self._banks.unused.copy()
        self._codes = np.zeros(len(self.states), np.int64)
        self._known: dict[tuple[int, ...], int] = {}
        self._read(load, np.arange(len(self.states)))

    def catch_up(self, load: Load) -> None:
        if load is self._load:
            return
        differs = load.amounts[:2] != self._load.amounts[:2]
        changed = differs[0] | differs[1]
        changed[self._card_rows.compress(load.cards.millicores != self._load.cards.millicores)] = 1
        if len(self._known) > 2 * len(self.states) + _SPARE_CODES:
            self._known.clear()
            changed.fill(True)
        self._read(load, changed.take(self._banks.row).nonzero()[0])

    def _read(self, load: Load, banks: Ints) -> None:
        states, known = self._banks.unused[banks], self._known
        states[:, FREE_CPU : FREE_MEMORY + 1] -= load.amounts[:2].T[self._banks.row[banks]]
        # The padding reads the last card, and stays 0.
        free = np.maximum(
            states[:, FREE_CARDS] - load.cards.millicores[self._banks.cards[banks]], 0
        )
        free.sort()
        states[:, FREE_CARDS] = free
        self.states[banks], self._load = states, load
        self._codes[banks] = [known.setdefault(tuple(each), len(known)) for each in states.tolist()]

    def distinct(self, wanted: Mask) -> tuple[Ints, Ints]:
        """The distinct states of the wanted banks, and which of them each of those has.

        A bank that is not wanted gets any of them.
        """
        places, banks = np.zeros(len(self._known), np.int64), wanted.nonzero()[0]
        places.put(self._codes.take(banks), banks + 1)
        present = (places > 0).nonzero()[0]
        states = self.states.take(places.take(present) - 1, axis=0)
        places.put(present, np.arange(len(present)))
        return states, places.take(self._codes)


@contextmanager
def bank_states(fleet: Fleet, load: Load) -> Iterator[BankStates]:
    """Those of the last caller, if no other thread has them now."""
    spare: list[BankStates] = fleet.remember("gpu bank states", list)
    try:
        own = spare.pop()
    except IndexError:
        own = BankStates(fleet, load)
    own.catch_up(load)
    yield own
    spare.append(own)
