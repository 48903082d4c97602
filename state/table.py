"""The node table: the fleet and what is in use on it, at one index. It never changes."""

from collections.abc import Iterable, Mapping

import attrs
import numpy as np

from ..structs import Allocation
from ..structs.footprint import UNUSED, Footprint, Usage
from .fleet import Fleet, Ints


@attrs.frozen(eq=False)
class Load:
    """Footprints as arrays: `amounts` by column and row, `cards` by position among the cards."""

    amounts: Ints
    cards: Ints

    def __add__(self, other: "Load") -> "Load":
        return Load(self.amounts + other.amounts, self.cards + other.cards)

    def replacing(self, fleet: Fleet, footprints: Mapping[int, Footprint]) -> "Load":
        if not footprints:
            return self
        amounts, cards = self.amounts.copy(), self.cards.copy()
        amounts[:, list(footprints)] = np.array([_amounts(each) for each in footprints.values()]).T
        positions = fleet.cards.positions
        for row in footprints.keys() & positions.keys():
            items = footprints[row].items
            cards[list(positions[row].values())] = [items.get(each, 0) for each in positions[row]]
        return Load(amounts, cards)


def _amounts(footprint: Footprint) -> tuple[int, ...]:
    if not footprint.items:
        return *footprint[:4], 0, 0
    kinds = [item[0] for item in footprint.items]
    return *footprint[:4], kinds.count("core"), kinds.count("port") + kinds.count("bandwidth")


@attrs.frozen(eq=False)
class NodeTable:
    fleet: Fleet
    usage: list[Usage]
    booked: Load
    releasing: Load
    index: int = 0

    @classmethod
    def unused(cls, fleet: Fleet) -> "NodeTable":
        zeros = Load(np.zeros((6, len(fleet)), np.int64), np.zeros_like(fleet.cards.row))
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
