"""How much of a node's free GPU capacity the typical task could use. The rest is fragments."""

from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from ....state.columns.fleet import Fleet, Floats, Ints, Mask, per_hardware
from ....state.columns.table import Follower, NodeTable
from ....state.tables.demand import task_of
from ....structs import DeviceRequest
from ....structs.limits import WHOLE_DEVICE
from ....structs.resources import Footprint, Item
from ....structs.settings import GPU
from ...resources.devices import IDS, suits

KIND, CORE_MHZ, FREE_CPU, FREE_MEMORY, FREE_CARDS = 0, 1, 2, 3, slice(4, None)
"""The columns of a GPU group's state. Its kind is its code in `Cards.groups`.

The free millicores of its cards come in rising order, after a 0 for each that it lacks.
"""
State = tuple[int, ...]
NodeState = tuple[State, ...]
_SPARE_CODES = 8192
_NO_CODE = -1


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
        self._nodes, self._cards = fleet.nodes, fleet.cards
        self._known: dict[int, list[GpuGroup]] = {}
        cards, groups = fleet.cards, fleet.cards.groups
        self._wanted = wanted = cards.healthy & groups.where(lambda g: g.type == GPU)
        pairs = (cards.row * len(groups.values) + groups.codes)[wanted]
        self.width = int(np.unique(pairs, return_counts=True)[1].max(initial=1))

    def __len__(self) -> int:
        return len(self._nodes)

    def on(self, row: int) -> list[GpuGroup]:
        if (known := self._known.get(row)) is None:
            node, cards, by_kind = self._nodes[row], self._cards, dict[int, list[Item]]()
            for item, offset in cards.offsets[row].items():
                if self._wanted.item(position := cards.first.item(row) + offset):
                    by_kind.setdefault(cards.groups.codes.item(position), []).append(item)
            amounts = node.core_mhz, *node.usable[:2]
            known = self._known[row] = [GpuGroup(k, *amounts, own) for k, own in by_kind.items()]
        return known

    def state(self, row: int, held: Footprint) -> NodeState:
        states, used = [], held.items.get
        for kind, mhz, cpu, memory, cards in self.on(row):
            free = [WHOLE_DEVICE - n if (n := used(c, 0)) < WHOLE_DEVICE else 0 for c in cards]
            free += [0] * (self.width - len(cards))
            free.sort()
            states.append((kind, mhz, cpu - held.cpu, memory - held.memory, *free))
        return tuple(states)


gpu_groups_of = per_hardware(GpuGroups)


class NodeStates:
    """A code for each node, which equal states share. Few change from job to job."""

    def __init__(self, groups: GpuGroups) -> None:
        self._groups = groups
        self.most_codes = 2 * len(groups) + _SPARE_CODES
        self.codes = np.full(len(groups), _NO_CODE)
        self.by_code: list[NodeState] = []
        """It is replaced whenever the codes get new meanings."""
        self._known: dict[NodeState, int] = {}
        self._follower = Follower(len(groups))

    def catch_up(self, table: NodeTable, wanted: Mask) -> None:
        """Give each of these nodes a true code. Others that have changed are left with none."""
        self.codes[self._follower.changed(table)] = _NO_CODE
        rows = np.flatnonzero(wanted & (self.codes == _NO_CODE))
        if len(self.by_code) + len(rows) > self.most_codes:
            self._known, self.by_code, rows = {}, [], np.flatnonzero(wanted)
            self.codes.fill(_NO_CODE)
        for row in rows.tolist():
            state = self._groups.state(row, table.usage[row].held)
            self.codes[row] = code = self._known.setdefault(state, len(self.by_code))
            if code == len(self.by_code):
                self.by_code.append(state)


Singles = NDArray[np.float32]
"""Half as wide as `Floats`, which nearly halves the time."""

_NEXT_TO_NOTHING = 1e-9
_HALF, _ONE = np.float32(0.5), np.float32(1)
_MOST_PRESENT = 50_000
_AT_A_TIME = 128
"""So many states keep the arrays in the processor's cache."""


@per_hardware
def millicores_by_kind(fleet: Fleet, request: DeviceRequest) -> Ints:
    """Work out what a request books on a card of each kind, or 0 where it does not suit."""
    # A kind stands for many groups, so it has no IDs to test.
    rules = [each for each in request.constraints if IDS not in (each.attribute, each.value)]
    general = attrs.evolve(request, constraints=rules)
    shares = [suits(group, general) for group in fleet.cards.groups.values]
    return np.array([each.millicores if each else 0 for each in shares], np.int64)


class Workload:
    """The typical tasks as columns. Those that differ only in the models they allow are a class."""

    def __init__(self, fleet: Fleet, counts: Mapping[bytes, int]) -> None:
        kinds = len(fleet.cards.groups.values)
        wants = np.array(_rows(fleet, counts), np.int64).reshape(-1, 3 + kinds)
        shape, kind = np.nonzero(wants[:, 3:])
        pairs = np.column_stack([wants[shape, :3], wants[shape, 3 + kind]])
        first, of_pair = _distinct_rows(pairs)
        needs = np.maximum(pairs[first, :2].T, _NEXT_TO_NOTHING)
        self._cpu, self._memory = needs.astype(np.float32, order="C")
        parts = _parts(wants, list(counts.values()))[shape]
        weights = np.bincount(kind * len(first) + of_pair, parts, kinds * len(first))
        self._weights = weights.reshape(kinds, len(first)).astype(np.float32)
        asks = pairs[first, 2:]
        first, self._ask = _distinct_rows(asks)
        count, millicores = asks[first].T
        self._count = count.astype(np.float32)
        free, width = np.arange(WHOLE_DEVICE + 1)[:, None], gpu_groups_of(fleet).width
        fits = free >= millicores
        narrowest = np.min_scalar_type(width * WHOLE_DEVICE)
        self._by_free = np.stack([fits, fits * free, free // millicores], 1).astype(narrowest)
        """By a card's free millicores, for each ask: 1 if it fits, on how much, and how often."""
        self._present: dict[State, float] = {}
        self._columns = FREE_CARDS.start + width

    def judge(
        self, present: Iterable[State], possible: list[int]
    ) -> tuple[Mapping[State, float], list[float]]:
        """Work out `usable` for present states, and for possible ones written end to end.

        The first kind is remembered, as every ask meets them.
        """
        if len(self._present) > _MOST_PRESENT:
            self._present = {}
        known = self._present
        new = [each for each in present if each not in known]
        numbers = array("q", [*possible, *chain.from_iterable(new)])
        states = np.frombuffer(numbers, np.int64).reshape(-1, self._columns)
        usable = []
        for start in range(0, len(states), _AT_A_TIME):
            usable += self.usable(states[start : start + _AT_A_TIME]).tolist()
        known.update(zip(new, usable[len(usable) - len(new) :], strict=True))
        return known, usable

    def usable(self, states: Ints) -> Singles:
        """Work out for each state the free millicores that the next task's class could use.

        Those are the millicores on the cards that fit it. They have room for some number of such
        tasks, and lose value if the free CPU and memory could not feed that number. The square
        root makes the last task that they could feed worth the most. No amount may be negative.
        """
        each = self._by_free.take(states[:, FREE_CARDS].T, axis=0)
        totals = np.add.reduce(each, dtype=each.dtype).transpose(1, 0, 2)
        cards, millicores, room = totals.astype(np.float32, order="C")
        millicores *= cards >= self._count
        room /= self._count
        room = np.maximum(np.floor(room, out=room), _ONE, out=room).take(self._ask, axis=1)
        free = states.astype(np.float32)
        free += _HALF  # so that a node with none left can feed tasks that need none
        fed = free[:, FREE_CPU, None] / self._cpu
        np.minimum(fed, free[:, FREE_MEMORY, None] / self._memory, out=fed)
        np.minimum(np.floor(fed, out=fed), room, out=fed)
        fed /= room
        np.sqrt(fed, out=fed)
        fed *= millicores.take(self._ask, axis=1)
        fed *= self._weights.take(states[:, KIND], axis=0)
        return np.add.reduce(fed, axis=1)


def _parts(wants: Ints, counts: Sequence[int]) -> Floats:
    """Each shape's weight. Small tasks count for more, as it is they that fill the last gaps."""
    size = wants[:, 2] * wants[:, 3:].max(axis=1, initial=0)
    tasks = np.where(size > 0, counts / np.sqrt(np.maximum(size, 1)), 0)
    return tasks / (tasks.sum() or 1)


def _rows(fleet: Fleet, shapes: Collection[bytes]) -> list[list[int]]:
    mhz = int(fleet.core_mhz.sum()) // (len(fleet) or 1)
    return [
        [t.cpu + t.cores * mhz, t.memory, t.device.count, *millicores_by_kind(fleet, t.device)]
        for t in map(task_of, shapes)
    ]


def _distinct_rows(matrix: Ints) -> tuple[Ints, Ints]:
    """One position for each distinct row, and which of them each row equals."""
    _, first, inverse = np.unique(matrix, axis=0, return_index=True, return_inverse=True)
    return first, inverse.reshape(-1)
