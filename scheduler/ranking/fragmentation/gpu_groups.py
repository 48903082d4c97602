"""The GPUs of each node as the `fragmentation` algorithm sees them, kept up to date."""

from typing import NamedTuple

import numpy as np

from ....state.columns.fleet import Fleet, per_fleet
from ....state.columns.table import Follower, NodeTable
from ....structs.limits import WHOLE_DEVICE
from ....structs.resources import Footprint, Item
from ....structs.settings import GPU

KIND, CORE_MHZ, FREE_CPU, FREE_MEMORY, FREE_CARDS = 0, 1, 2, 3, slice(4, None)
"""The columns of a GPU group's state. Its kind is its code in `Cards.groups`.

The free millicores of its cards come in rising order, after a 0 for each that it lacks.
"""
State = tuple[int, ...]
NodeState = tuple[State, ...]
_SPARE_CODES = 8192


class GpuGroup(NamedTuple):
    """The healthy GPUs of one group on one node."""

    kind: int
    core_mhz: int
    cpu: int
    memory: int
    cards: list[Item]


class GpuGroups:
    """Every node's healthy GPUs, by device group."""

    def __init__(self, fleet: Fleet) -> None:
        self.on: list[list[GpuGroup]] = [[] for _ in fleet.nodes]
        """By row."""
        cards, groups = fleet.cards, fleet.cards.groups
        wanted = np.flatnonzero(cards.healthy & groups.where(lambda g: g.type == GPU))
        found: dict[tuple[int, int], list[Item]] = {}
        keys = zip(cards.row[wanted].tolist(), groups.codes[wanted].tolist(), strict=True)
        for (row, kind), position in zip(keys, wanted.tolist(), strict=True):
            item = "device", groups.values[kind].key, cards.ids[position]
            found.setdefault((row, kind), []).append(item)
        for (row, kind), items in found.items():
            node = fleet.nodes[row]
            self.on[row].append(GpuGroup(kind, node.core_mhz, *node.usable[:2], items))
        self.width = max(map(len, found.values()), default=1)

    def state(self, row: int, held: Footprint) -> NodeState:
        states, used = [], held.items.get
        for kind, mhz, cpu, memory, cards in self.on[row]:
            free = [WHOLE_DEVICE - n if (n := used(c, 0)) < WHOLE_DEVICE else 0 for c in cards]
            free += [0] * (self.width - len(cards))
            free.sort()
            states.append((kind, mhz, cpu - held.cpu, memory - held.memory, *free))
        return tuple(states)


gpu_groups_of = per_fleet(GpuGroups)


class NodeStates:
    """A code for each node, which equal states share. Few change from job to job."""

    def __init__(self, groups: GpuGroups) -> None:
        self._groups = groups
        self.most_codes = 2 * len(groups.on) + _SPARE_CODES
        self.codes = np.zeros(len(groups.on), np.int64)
        self.by_code: list[NodeState] = []
        """It is replaced whenever the codes get new meanings."""
        self._known: dict[NodeState, int] = {}
        self._follower = Follower(len(groups.on))

    def catch_up(self, table: NodeTable) -> None:
        rows = self._follower.changed(table)
        if len(self.by_code) + len(rows) > self.most_codes:
            self._known, self.by_code, rows = {}, [], range(len(self.codes))
        for row in rows:
            state = self._groups.state(row, table.usage[row].held)
            self.codes[row] = code = self._known.setdefault(state, len(self.by_code))
            if code == len(self.by_code):
                self.by_code.append(state)
