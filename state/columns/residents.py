"""The allocations that hold room on each node, indexed for the rules about other jobs.

A `Residents` never changes. `changed` makes the next one, which shares all but the nodes that
differ. An index is brought up to date only when it is read, and then from those nodes alone.
A set of nodes is an integer, with a bit for each node's number.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, Generic, NamedTuple, TypeVar

import attrs
import numpy as np

from ...structs import Allocation
from ...structs.frozen import EMPTY, keep_newest
from ...structs.neighbours import Neighbour
from ..tables.rows import AllocRow
from .fleet import Fleet, Ints, Mask, per_row

Facet = Callable[..., Iterable[Hashable]]
"""Gives the values under which an index lists a `Neighbour`. It may take further arguments."""
_PART, _SHARDS, _MOST_INDEXES = 64, 256, 64


class Resident(NamedTuple):
    """An allocation that is live, or that was stopped and has yet to end."""

    neighbour: Neighbour
    is_live: bool
    source: AllocRow | Allocation

    @property
    def allocation(self) -> Allocation:
        return self.source.full if isinstance(self.source, AllocRow) else self.source


T = TypeVar("T")


class _ByNumber(Generic[T]):
    """Something of each node. It is kept in parts, so that a changed copy shares most of them."""

    __slots__ = ("_default", "_parts")

    def __init__(self, default: T, parts: Mapping[int, Mapping[int, T]] = EMPTY) -> None:
        self._default, self._parts = default, parts

    def __getitem__(self, number: int) -> T:
        return self._parts.get(number // _PART, EMPTY).get(number, self._default)

    def updated(self, changed: Mapping[int, T]) -> "_ByNumber[T]":
        copies = {at: {**self._parts.get(at, EMPTY)} for at in {n // _PART for n in changed}}
        for number, value in changed.items():
            copies[number // _PART][number] = value
        return _ByNumber(self._default, {**self._parts, **copies}) if changed else self


_NOBODY = _ByNumber[Mapping[str, Resident]](EMPTY)
_NO_VALUES = _ByNumber(frozenset[Hashable]())
Change = tuple[str, str, Resident | None]
"""The ID of a node, that of an allocation, and what is there now."""


class NodeNumbers:
    """Numbers nodes for good, where a row shifts whenever an earlier node leaves."""

    def __init__(self) -> None:
        self.known: dict[str, int] = {}
        self._next = count()

    def of(self, node_id: str) -> int:
        if (number := self.known.get(node_id)) is None:
            number = self.known.setdefault(node_id, next(self._next))
        return number


@per_row
def _numbers(fleet: Fleet, numbers: NodeNumbers) -> Ints:
    return np.array([numbers.of(node.id) for node in fleet.nodes], np.int64)


class NodeIndex(NamedTuple):
    """For each value of one facet, the nodes on which a resident has it."""

    version: int = 0
    on: _ByNumber[Mapping[str, Resident]] = _NOBODY
    """What it was made from."""
    by_number: _ByNumber[frozenset[Hashable]] = _NO_VALUES
    shards: Mapping[int, Mapping[Hashable, tuple[int, int]]] = EMPTY
    """A change copies only one. Each set of nodes is kept without the zeros below its first."""
    some: int = 0
    several: int = 0
    """The nodes with any value, and those with more than one."""

    def having(self, value: Hashable) -> int:
        shift, nodes = self.shards.get(hash(value) % _SHARDS, EMPTY).get(value, (0, 0))
        return nodes << shift

    def having_other(self, value: Hashable) -> int:
        return self.several | (self.some & ~self.having(value))

    def values(self) -> list[Any]:
        return [value for shard in self.shards.values() for value in shard]

    def flipped(self, flips: Mapping[Hashable, int]) -> Mapping[int, Any]:
        """Make the shards in which these nodes have gained or lost each value."""
        copies: dict[int, dict[Hashable, tuple[int, int]]] = {}
        for value, change in flips.items():
            if (shard := copies.get(at := hash(value) % _SHARDS)) is None:
                shard = copies[at] = {**self.shards.get(at, EMPTY)}
            if nodes := self.having(value) ^ change:
                shard[value] = (shift := (nodes & -nodes).bit_length() - 1), nodes >> shift
            else:
                del shard[value]
        shards = {**self.shards, **copies}
        for at in [at for at, shard in copies.items() if not shard]:
            del shards[at]
        return shards


@attrs.define(eq=False, repr=False, on_setattr=attrs.setters.NO_OP)
class Residents:
    """What every node holds: in the store at one index, or as some plans would leave that."""

    index: int = 0
    numbers: NodeNumbers = attrs.Factory(NodeNumbers)
    _version: int = 0
    _on: _ByNumber[Mapping[str, Resident]] = _NOBODY
    _changed_in: Ints = attrs.Factory(lambda: np.zeros(0, np.int64))
    """By a node's number, the version in which it last changed."""
    _indexes: dict[Hashable, NodeIndex] = attrs.Factory(dict)
    _base: "Residents | None" = None

    def on(self, node_id: str) -> Mapping[str, Resident]:
        """Return a node's residents, by their IDs."""
        number = self.numbers.known.get(node_id)
        return EMPTY if number is None else self._on[number]

    def among(self, nodes: int) -> Iterator[tuple[int, Iterable[Resident]]]:
        """Yield each node of a set, as a set of one, with its residents."""
        while nodes:
            first = nodes & -nodes
            nodes ^= first
            yield first, self._on[first.bit_length() - 1].values()

    def includes(self, nodes: int, node_id: str) -> bool:
        number = self.numbers.known.get(node_id)
        return number is not None and bool(nodes >> number & 1)

    def mask(self, nodes: int, fleet: Fleet) -> Mask:
        """Mark a set of nodes by their rows."""
        numbers = _numbers(fleet, self.numbers)
        size = max(len(self._changed_in), int(numbers.max(initial=0)) + 1) // 8 + 1
        packed = np.frombuffer(nodes.to_bytes(size, "little"), np.uint8)
        return np.unpackbits(packed, bitorder="little").view(bool).take(numbers)

    def changed(self, changes: Iterable[Change], base: "Residents | None" = None) -> "Residents":
        """Make the next one. If it is only planned, it keeps the indexes of its `base` warm."""
        by_number: dict[int, dict[str, Resident]] = {}
        for node_id, alloc_id, resident in changes:
            if (own := by_number.get(number := self.numbers.of(node_id))) is None:
                own = by_number[number] = {**self.on(node_id)}
            if resident:
                own[alloc_id] = resident
            else:
                own.pop(alloc_id, None)
        changed_in, version = self._changed_in.copy(), self._version + 1
        if (more := max(by_number, default=-1) + 1 - len(changed_in)) > 0:
            changed_in = np.concatenate([changed_in, np.zeros(more, np.int64)])
        for number in by_number:
            changed_in[number] = version
        on = self._on.updated(by_number)
        indexes = {} if base is self else self._indexes.copy()
        return Residents(self.index, self.numbers, version, on, changed_in, indexes, base)

    def by(self, facet: Facet, *arguments: Hashable, live: bool = False) -> NodeIndex:
        """Index the nodes by a facet of their residents, or of only the `live` ones."""
        known = self._indexes.get(key := (facet, arguments, live))
        if known is None:
            known = self._base.by(facet, *arguments, live=live) if self._base else NodeIndex()
            keep_newest(self._indexes, _MOST_INDEXES)
        if known.version < self._version:
            known = self._caught_up(known, facet, arguments, live)
        self._indexes[key] = known
        return known

    def _caught_up(
        self, known: NodeIndex, facet: Facet, arguments: Sequence[Hashable], live: bool
    ) -> NodeIndex:
        def values(residents: Iterable[Resident]) -> frozenset[Hashable]:
            found = set[Hashable]()
            for neighbour, is_live, _ in residents:
                if is_live or not live:
                    if (own := by_neighbour.get(id(neighbour))) is None:
                        own = by_neighbour[id(neighbour)] = frozenset(facet(neighbour, *arguments))
                    found |= own
            return frozenset(found)

        by_neighbour: dict[int, frozenset[Hashable]] = {}
        flips: dict[Hashable, int] = {}
        _, was, by_number, shards, some, several = known
        changed: dict[int, frozenset[Hashable]] = {}
        for number in (self._changed_in > known.version).nonzero()[0].tolist():
            before, now = was[number], self._on[number]
            added = [each for key, each in now.items() if before.get(key) is not each]
            old, only_added = by_number[number], len(before) + len(added) == len(now)
            if (new := old | values(added) if only_added else values(now.values())) == old:
                continue
            changed[number], node = new, 1 << number
            for value in old ^ new:
                flips[value] = flips.get(value, 0) | node
            some ^= node if bool(old) != bool(new) else 0
            several ^= node if (len(old) > 1) != (len(new) > 1) else 0
        shards = known.flipped(flips) if flips else shards
        return NodeIndex(self._version, self._on, by_number.updated(changed), shards, some, several)
