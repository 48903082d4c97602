"""The nodes as columns: all that changes only when a node does. A node's position is its row."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, wraps
from operator import attrgetter
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

import attrs
import numpy as np
from numpy.typing import NDArray

from ...structs import Node
from ...structs.caches import MIB, size_of
from ...structs.limits import WHOLE_DEVICE
from ...structs.resources import Footprint, Item
from ...structs.settings import is_for_gpus

P = ParamSpec("P")
T = TypeVar("T")
Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

CPU, MEMORY, DISK, ALLOCS, CORES, NETWORK, NAMED, GPU = range(8)
"""The columns of capacity and use.

The last three count what is in use: ports and links, names, and the millicores of healthy GPUs.
"""
CHARGED = [CPU, MEMORY, GPU]
NO_LIMIT = 2**62
_MEMO_SIZES, _MEMO_CELLS, _MEMO_KEY_BYTES = (256, 2048), 1 << 24, 4 * MIB
"""An entry may have something for each node, so a larger fleet keeps fewer."""


class Column(NamedTuple, Generic[T]):
    """One property of every node: its distinct values, and which of them each node has."""

    values: Sequence[T]
    codes: Ints

    @classmethod
    def of(cls, values: Iterable[T]) -> "Column[T]":
        seen: dict[T, int] = {}
        codes = np.array([seen.setdefault(each, len(seen)) for each in values], dtype=np.int64)
        return cls(list(seen), codes)

    def at(self, row: int) -> T:
        return self.values[self.codes[row]]

    def where(self, test: Callable[[T], object]) -> Mask:
        """Judge each distinct value once, and spread the answers over the nodes."""
        return np.array([bool(test(each)) for each in self.values], dtype=bool)[self.codes]

    def tally(self, rows: Mask) -> dict[T, int]:
        if len(self.values) == 1:
            return {self.values[0]: count} if (count := int(np.count_nonzero(rows))) else {}
        counts = np.bincount(self.codes[rows])
        return {self.values[code]: int(counts[code]) for code in np.flatnonzero(counts).tolist()}


class Cards:
    """Every device instance in the fleet, end to end."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        cards = [
            (row, group, each)
            for row, node in enumerate(nodes)
            for group in node.devices
            for each in group.instances
        ]
        models = {id(g): attrs.evolve(g, instances=()) for node in nodes for g in node.devices}
        self.row = np.array([row for row, _, _ in cards], dtype=np.int64)
        self.healthy = np.array([each.healthy for _, _, each in cards], dtype=bool)
        self.ids = [each.id for _, _, each in cards]
        self.groups = Column.of(models[id(group)] for _, group, _ in cards)
        """Each card's group, one standing for all that differ only in their instances."""
        self.positions: dict[int, dict[Item, int]] = {}
        for position, (row, group, each) in enumerate(cards):
            self.positions.setdefault(row, {})["device", group.key, each.id] = position
        self._nodes = len(nodes)
        self.limits_shares = any(group.shares for group in self.groups.values)
        vendors = {group.vendor for group in self.groups.values}
        self.by_vendor = [self.groups.where(lambda g, own=own: g.vendor == own) for own in vendors]

    def by_node(self, marked: Mask) -> Ints:
        """How many of these cards each node has."""
        return np.bincount(self.row[marked], minlength=self._nodes)


class Fleet:
    """Nodes in the order in which they registered."""

    def __init__(self, nodes: Iterable[Node] = (), index: int = 0) -> None:
        self.nodes = tuple(nodes)
        self.index = index
        self.rows = {node.id: row for row, node in enumerate(self.nodes)}
        self._memo: dict[Hashable, Any] = {}
        self._key_bytes = 0
        least, most = _MEMO_SIZES
        self._memo_size = max(least, min(most, _MEMO_CELLS // (len(self.nodes) or 1)))

    def __len__(self) -> int:
        return len(self.nodes)

    def get(self, node_id: str) -> Node | None:
        row = self.rows.get(node_id)
        return None if row is None else self.nodes[row]

    def mask(self, node_ids: Iterable[str]) -> Mask:
        """Mark these nodes, passing over any that are gone."""
        mask = np.zeros(len(self), bool)
        mask[[self.rows[each] for each in node_ids if each in self.rows]] = True
        return mask

    def updated(self, changed: Iterable[Node], deleted: Iterable[str], index: int) -> "Fleet":
        nodes = {node.id: node for node in self.nodes}
        for node_id in deleted:
            nodes.pop(node_id, None)
        same_cards = "cards" in vars(self) and len(nodes) == len(self.nodes)
        for node in changed:
            same_cards = same_cards and node.id in nodes and nodes[node.id].devices == node.devices
            nodes[node.id] = node
        fleet = Fleet(nodes.values(), index)
        if same_cards:  # as after a change of status
            fleet.cards = self.cards
        return fleet

    @cached_property
    def capacity(self) -> Ints:
        """What each node can give, by column, then by row."""
        rows = [(*node.usable, node.max_allocs or NO_LIMIT, node.cores) for node in self.nodes]
        return np.array(rows, dtype=np.int64).reshape(-1, 5).T.copy()

    @cached_property
    def gpus(self) -> Mask:
        """Which of the cards are GPUs."""
        return self.cards.groups.where(lambda group: is_for_gpus(group.key))

    @cached_property
    def chargeable(self) -> Ints:
        """Each node's capacity for the parts of a `Charge`. Only healthy GPUs count."""
        millicores = self.cards.by_node(self.gpus & self.cards.healthy) * WHOLE_DEVICE
        return np.vstack([self.capacity[:2], millicores])

    @cached_property
    def _gpu_items(self) -> dict[int, frozenset[Item]]:
        usable = (self.gpus & self.cards.healthy).tolist()
        by_row = self.cards.positions.items()
        return {row: frozenset(i for i, at in own.items() if usable[at]) for row, own in by_row}

    def gpus_in(self, row: int, footprint: Footprint) -> int:
        """The millicores that it has of a node's healthy GPUs."""
        own = self._gpu_items.get(row) if footprint.items else None
        return sum([n for item, n in footprint.items.items() if item in own]) if own else 0

    @cached_property
    def ready(self) -> Mask:
        return np.array([node.ready for node in self.nodes], bool)

    @cached_property
    def core_mhz(self) -> Ints:
        return np.array([node.core_mhz for node in self.nodes], np.int64)

    @cached_property
    def limits_allocs(self) -> bool:
        return any(node.max_allocs for node in self.nodes)

    @cached_property
    def everywhere(self) -> Mask:
        return np.ones(len(self), bool)

    @cached_property
    def cards(self) -> Cards:
        return Cards(self.nodes)

    def remember(self, key: Hashable, compute: Callable[..., T], *arguments: Any) -> T:
        """Work something out once, for `per_fleet`. Callers must not alter it."""
        if (known := self._memo.get(key)) is None:
            known = compute(*arguments)
            self._key_bytes += (size := size_of(key))
            if len(self._memo) >= self._memo_size or self._key_bytes > _MEMO_KEY_BYTES:
                self._memo, self._key_bytes = {}, size
            self._memo[key] = known
        return known

    def field(self, name: str) -> Column[Any]:
        """Return one attribute of every node."""
        return self.remember(name, lambda: Column.of(map(attrgetter(name), self.nodes)))


def per_fleet(
    compute: Callable[Concatenate[Fleet, P], T],
) -> Callable[Concatenate[Fleet, P], T]:
    """Cache a function of a fleet and of hashable arguments, for as long as no node changes.

    A result may refer to the nodes but not to the fleet, or an outdated fleet would stay in memory
    until the cycle collector came.
    """

    @wraps(compute)
    def recall(fleet: Fleet, /, *arguments: P.args, **_: P.kwargs) -> T:
        return fleet.remember((compute, *arguments), compute, fleet, *arguments)

    return recall
