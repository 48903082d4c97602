"""The node table: the fleet and what is in use on it, at one index. It never changes."""

from collections.abc import Iterable, Mapping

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

_SHARING = {CARD_MEMORY: 0, HOLDERS: 1, TILE_HOLDERS: 2}
_TILES = 3


@attrs.frozen(eq=False)
class Load:
    """Footprints as arrays: `amounts` by column and row, `cards` by position among the cards."""

    amounts: Ints
    cards: Ints
    """Millicores."""
    sharing: Ints
    """For each card: memory in use, holders, holders of tiles, and a bit for each tile taken."""

    def __add__(self, other: "Load") -> "Load":
        if not other.amounts[ALLOCS].any():
            return self
        sharing = self.sharing + other.sharing
        # A successor may be given the tile of the allocation that it waits for.
        sharing[_TILES] = self.sharing[_TILES] | other.sharing[_TILES]
        return Load(self.amounts + other.amounts, self.cards + other.cards, sharing)

    def replacing(self, fleet: Fleet, footprints: Mapping[int, Footprint]) -> "Load":
        if not footprints:
            return self
        amounts, cards, sharing = self.amounts.copy(), self.cards, self.sharing
        amounts[:, list(footprints)] = np.array([_amounts(each) for each in footprints.values()]).T
        positions = fleet.cards.positions
        if rows := footprints.keys() & positions.keys():
            cards, sharing = cards.copy(), sharing.copy()
        for row in rows:
            items, own = footprints[row].items, positions[row]
            at = list(own.values())
            cards[at], sharing[:, at] = [items.get(each, 0) for each in own], 0
            _add_sharing(sharing, items, own)
        return Load(amounts, cards, sharing)


def _add_sharing(sharing: Ints, items: Mapping[Item, int], positions: Mapping[Item, int]) -> None:
    for (kind, key, card), amount in items.items():
        line = _TILES if kind.startswith(TILE) else _SHARING.get(kind)
        if line is not None and (position := positions.get(("device", key, card))) is not None:
            sharing[line, position] += 1 << int(kind[len(TILE) :]) if line == _TILES else amount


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

    @classmethod
    def unused(cls, fleet: Fleet) -> "NodeTable":
        cards = len(fleet.cards.row)
        zeros = Load(
            np.zeros((7, len(fleet)), np.int64),
            np.zeros(cards, np.int64),
            np.zeros((4, cards), np.int64),
        )
        return cls(fleet, [UNUSED] * len(fleet), zeros, zeros)

    def with_usage(self, changed: Mapping[int, Usage], index: int = 0) -> "NodeTable":
        """A copy in which these rows have this use."""
        usage = self.usage.copy()
        booked, releasing = {}, {}
        for row, new in changed.items():
            old, usage[row] = usage[row], new
            if new.booked != old.booked:
                booked[row] = new.booked
            if new.releasing != old.releasing:
                releasing[row] = new.releasing
        return NodeTable(
            self.fleet,
            usage,
            self.booked.replacing(self.fleet, booked),
            self.releasing.replacing(self.fleet, releasing),
            index or self.index,
        )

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
