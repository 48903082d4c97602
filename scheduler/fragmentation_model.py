"""How much of a node's free GPU capacity the typical task could use. The rest is fragments."""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from ..state.demand import task_of
from ..state.fleet import Fleet, Ints
from ..structs import DeviceRequest
from ..structs.cards import WHOLE_DEVICE
from .banks import FREE_CARDS, FREE_CPU, FREE_MEMORY, KIND, banks_of
from .devices import IDS, suits

Singles = NDArray[np.float32]
"""Half as wide as `Floats`, which nearly halves the time."""

_NEXT_TO_NOTHING = 1e-9
_KEPT_CLASSES = 8


def millicores_by_kind(fleet: Fleet, request: DeviceRequest) -> Ints:
    """What the request books on a card of each kind, or 0 where it does not suit."""

    def judge() -> Ints:
        # A kind stands for many groups, so it has no IDs to test.
        rules = [each for each in request.constraints if IDS not in (each.attribute, each.value)]
        general = attrs.evolve(request, constraints=rules)
        shares = [suits(group, general) for group in fleet.cards.groups.values]
        return np.array([each.millicores if each else 0 for each in shares], np.int64)

    return fleet.remember(("millicores by kind", request), judge)


class _Classes:
    """Task shapes as columns. Shapes that differ only in the models they allow share a class."""

    def __init__(self, fleet: Fleet, shapes: Sequence[bytes]) -> None:
        self.kinds = len(fleet.cards.groups.values)
        known: dict[bytes, Ints] = fleet.remember("gpu task shapes", dict)
        if len(known) > 8 * len(shapes) + 1024:
            known.clear()
        rows = [known[k] if k in known else known.setdefault(k, _row(fleet, k)) for k in shapes]
        wants = np.array(rows, np.int64).reshape(-1, 3 + self.kinds)
        size = wants[:, 2] * wants[:, 3:].max(axis=1, initial=0)
        self.emphasis = np.where(size > 0, 1 / np.sqrt(np.maximum(size, 1)), 0)
        """Small tasks count for more, as it is they that fill the last gaps."""
        self.shape, kind = np.nonzero(wants[:, 3:])
        """For each pair of a shape and a kind that suits it, the shape."""
        pairs = np.column_stack([wants[self.shape, :3], wants[self.shape, 3 + kind]])
        first, of_pair = _distinct_rows(pairs)
        self.cell = of_pair * self.kinds + kind
        """For each pair, its place in a matrix of classes by kinds."""
        needs = np.maximum(pairs[first, :2].T, _NEXT_TO_NOTHING)
        self.cpu, self.memory = needs.astype(np.float32)[..., None]
        asks = pairs[first, 2:]
        first, self.ask = _distinct_rows(asks)
        count, millicores = asks[first].T
        self.count = count.astype(np.float32)[:, None]
        free = np.arange(WHOLE_DEVICE + 1)[:, None]
        fits = free >= millicores
        narrowest = np.min_scalar_type(banks_of(fleet).cards.shape[1] * WHOLE_DEVICE)
        self.by_free = np.stack([fits, fits * free, free // millicores], 1).astype(narrowest)
        """By a card's free millicores, for each ask: 1 if it fits, on how much, and how often."""


def _classes_of(fleet: Fleet, shapes: tuple[bytes, ...]) -> _Classes:
    """Only a few are kept: each can take megabytes, and every new shape makes another."""
    kept: dict[tuple[bytes, ...], _Classes] = fleet.remember("gpu task classes", dict)
    if (classes := kept.get(shapes)) is None:
        if len(kept) >= _KEPT_CLASSES:
            kept.clear()
        classes = kept[shapes] = _Classes(fleet, shapes)
    return classes


def _row(fleet: Fleet, shape: bytes) -> Ints:
    task = task_of(shape)
    mhz = fleet.remember("mean core mhz", lambda: int(np.mean([n.core_mhz for n in fleet.nodes])))
    amounts = [task.cpu + task.cores * mhz, task.memory, task.device.count]
    return np.concatenate([amounts, millicores_by_kind(fleet, task.device)])


def _distinct_rows(matrix: Ints) -> tuple[Ints, Ints]:
    """One position for each distinct row, and which of them each row equals."""
    _, first, inverse = np.unique(matrix, axis=0, return_index=True, return_inverse=True)
    return first, inverse.reshape(-1)


class Workload:
    """The typical tasks, each weighted by its part of all the tasks that want GPUs."""

    def __init__(self, fleet: Fleet, counts: Mapping[bytes, int]) -> None:
        self._classes = own = _classes_of(fleet, tuple(counts))
        tasks = np.fromiter(counts.values(), np.float64, len(counts)) * own.emphasis
        cells = np.bincount(own.cell, tasks[own.shape], len(own.ask) * own.kinds)
        self._weights = (cells / (tasks.sum() or 1)).reshape(-1, own.kinds).astype(np.float32)

    def usable(self, states: Ints) -> Singles:
        """For each state of a bank, the free millicores that the next task's class could use.

        Those are the millicores on the cards that fit it. They have room for some number of such
        tasks, and lose value if the free CPU and memory could not feed that number. The square
        root makes the last task that they could feed worth the most.
        """
        own = self._classes
        each = own.by_free.take(states[:, FREE_CARDS].T, axis=0)
        totals = np.add.reduce(each, dtype=each.dtype).transpose(1, 2, 0)
        cards, millicores, shares = totals.astype(np.float32, order="C")
        room = np.maximum(np.floor(shares / own.count), 1)
        millicores *= cards >= own.count
        # The half lets a node with none left feed tasks that need none.
        free = np.maximum(states[:, FREE_CPU : FREE_MEMORY + 1].T, 0) + 0.5
        cpu, memory = free.astype(np.float32, order="C")
        fed = cpu / own.cpu
        np.floor(np.minimum(fed, memory / own.memory, out=fed), out=fed)
        fed /= room.take(own.ask, axis=0)
        np.minimum(fed, 1, out=fed)
        np.sqrt(fed, out=fed)
        fed *= millicores.take(own.ask, axis=0)
        fed *= self._weights.take(states[:, KIND], axis=1)
        return np.add.reduce(fed)
