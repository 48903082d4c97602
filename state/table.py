"""The node table: the fleet and what is in use on it, at one index. It never changes."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress, count
from operator import is_not
from typing import NamedTuple

import attrs
import numpy as np

from ..structs import Allocation
from ..structs.footprint import (
    CARD_MEMORY,
    HOLDERS,
    TILE,
    TILE_HOLDERS,
    UNUSED,
    Footprint,
    Item,
    Usage,
)
from .fleet import ALLOCS, Fleet, Ints

_LINES = {"device": 0, CARD_MEMORY: 1, HOLDERS: 2, TILE_HOLDERS: 3}
_TILES = 4


class CardLoad(NamedTuple):
    """By position among the fleet's cards."""

    millicores: Ints
    memory: Ints
    holders: Ints
    tile_holders: Ints
    tiles: Ints
    """A bit for each that is taken."""


@attrs.frozen(eq=False, slots=False)
class Load:
    """Footprints as arrays. `amounts` is by column and row."""

    amounts: Ints
    cards: CardLoad
    touched: frozenset[str] = frozenset()
    """The fields of `cards` that may hold anything but zeros."""

    @cached_property
    def empty(self) -> bool:
        return not self.amounts[ALLOCS].any()

    def __add__(self, other: "Load") -> "Load":
        if other.empty:
            return self
        sums = [own + added for own, added in zip(self.cards, other.cards, strict=True)]
        # A successor may be given the tile of the allocation that it waits for.
        sums[_TILES] = self.cards.tiles | other.cards.tiles
        return Load(self.amounts + other.amounts, CardLoad(*sums), self.touched | other.touched)

    def replacing(self, fleet: Fleet, changes: Mapping[int, tuple[Footprint, Footprint]]) -> "Load":
        """`changes` has the old and the new footprint of some rows."""
        if not changes:
            return self
        amounts, lines, touched = self.amounts.copy(), list(self.cards), self.touched
        amounts.T[list(changes)] = [_amounts(new) for _, new in changes.values()]
        positions = fleet.cards.positions
        for row, (old, new) in changes.items():
            if (old.items or new.items) and row in positions:
                for line, position, change in _card_changes(old.items, new.items, positions[row]):
                    if lines[line] is self.cards[line]:
                        lines[line] = lines[line].copy()
                        touched |= {CardLoad._fields[line]}
                    lines[line][position] += change
        return Load(amounts, CardLoad(*lines), touched)


def _card_changes(
    old: Mapping[Item, int], new: Mapping[Item, int], positions: Mapping[Item, int]
) -> Iterator[tuple[int, int, int]]:
    """Each as the line of a `CardLoad`, the card's position, and what to add."""
    for item in {item for item, _ in old.items() ^ new.items()}:
        kind, key, card = item
        if (position := positions.get(("device", key, card))) is None:
            continue
        if kind in _LINES:
            yield _LINES[kind], position, new.get(item, 0) - old.get(item, 0)
        elif kind.startswith(TILE):
            yield _TILES, position, ((item in new) - (item in old)) << int(kind[len(TILE) :])


def _amounts(footprint: Footprint) -> tuple[int, ...]:
    if not footprint.items:
        return *footprint[:4], 0, 0, 0
    kinds = [item[0] for item in footprint.items]
    network = kinds.count("port") + kinds.count("bandwidth")
    return *footprint[:4], kinds.count("core"), network, kinds.count("resource")


@attrs.frozen(eq=False)
class NodeTable:
    fleet: Fleet
    usage: list[Usage]
    booked: Load
    releasing: Load
    index: int = 0
    made_from: tuple[Sequence[Usage], Collection[int]] = ((), ())
    """The `usage` of the table before it, and the rows that differ."""

    @classmethod
    def unused(cls, fleet: Fleet) -> "NodeTable":
        cards = CardLoad(*np.zeros((5, len(fleet.cards.row)), np.int64))
        zeros = Load(np.zeros((7, len(fleet)), np.int64), cards)
        return cls(fleet, [UNUSED] * len(fleet), zeros, zeros)

    @property
    def held(self) -> Load:
        return self.booked + self.releasing

    def with_usage(self, changed: Mapping[int, Usage], index: int = 0) -> "NodeTable":
        """A copy in which these rows have this use."""
        usage = self.usage.copy()
        booked, releasing = {}, {}
        for row, new in changed.items():
            old, usage[row] = usage[row], new
            if new.booked != old.booked:
                booked[row] = old.booked, new.booked
            if new.releasing != old.releasing:
                releasing[row] = old.releasing, new.releasing
        return NodeTable(
            self.fleet,
            usage,
            self.booked.replacing(self.fleet, booked),
            self.releasing.replacing(self.fleet, releasing),
            index or self.index,
            (self.usage, list(changed)),
        )

    def changed_since(self, earlier: Sequence[Usage | None]) -> Collection[int]:
        """The rows that may differ from the `usage` of another table of this fleet."""
        if earlier is self.usage:
            return ()
        if earlier is self.made_from[0]:
            return self.made_from[1]
        return list(compress(count(), map(is_not, earlier, self.usage)))

    def updated(self, fleet: Fleet, changed: Mapping[str, Usage], index: int) -> "NodeTable":
        """A copy for a later fleet, with new use by node ID."""
        table = self
        if fleet is not self.fleet:
            table = NodeTable.unused(fleet)
            changed = {**dict(zip(self.fleet.rows, self.usage, strict=True)), **changed}
        rows = fleet.rows
        return table.with_usage({rows[k]: use for k, use in changed.items() if k in rows}, index)

    def booking(self, allocs: Iterable[Allocation]) -> "NodeTable":
        """A copy in which these new allocations have their room."""
        changed: dict[int, Usage] = {}
        for alloc in allocs:
            if (row := self.fleet.rows.get(alloc.node_id)) is not None:
                booked, releasing = changed.get(row) or self.usage[row]
                changed[row] = Usage(booked.plus(alloc.resources.footprint), releasing)
        return self.with_usage(changed)
