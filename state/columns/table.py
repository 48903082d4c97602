"""The node table: the fleet and what is in use on it, at one index.

Only a `WritableTable` ever changes one, and then only its own.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress, count, repeat
from operator import is_not
from typing import Any, NamedTuple

import attrs
import numpy as np

from ...structs import Allocation
from ...structs.frozen import EMPTY
from ...structs.resources import (
    CARD_MEMORY,
    HOLDERS,
    MANY,
    TILE,
    TILE_HOLDERS,
    UNUSED,
    Footprint,
    Item,
    Usage,
    free_on,
    with_booked,
)
from .fleet import ALLOCS, Fleet, Ints, per_hardware

_FIELDS = {"device": 0, CARD_MEMORY: 1, HOLDERS: 2, TILE_HOLDERS: 3}
_TILES = 4


def how_many_on_each(free: Ints, wanted: Iterable[Ints | int]) -> Ints:
    """Count how often some amounts fit on each node. This is the vector form of `how_many`.

    `free` is by resource and row. `wanted` has an amount for each resource, or a row of them.
    """
    counts = np.full(free.shape[1], MANY)
    for has, each in zip(free, wanted, strict=True):
        if isinstance(each, np.ndarray):
            np.minimum(counts, has // np.maximum(each, 1), out=counts, where=each > 0)
        elif each:
            np.minimum(counts, has // each, out=counts)
    return np.maximum(counts, 0)


class CardLoad(NamedTuple):
    """What is in use on each card, by its position among the fleet's cards."""

    millicores: Ints
    memory: Ints
    holders: Ints
    tile_holders: Ints
    tiles: Ints
    """A bit for each that is taken."""


@attrs.define(eq=False, slots=False)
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
        cards = self.cards._asdict()
        for name in other.touched:
            # A successor may be given the tile of the allocation that it waits for.
            join = np.bitwise_or if name == "tiles" else np.add
            cards[name] = join(cards[name], getattr(other.cards, name))
        return Load(self.amounts + other.amounts, CardLoad(**cards), self.touched | other.touched)

    def replacing(self, fleet: Fleet, changes: Mapping[int, tuple[Footprint, Footprint]]) -> "Load":
        """`changes` has the old and the new footprint of some rows."""
        if not changes:
            return self
        copy = Load(self.amounts.copy(), self.cards, self.touched)
        copy.replace(fleet, changes, shared=self.cards)
        return copy

    def replace(
        self,
        fleet: Fleet,
        changes: Mapping[int, tuple[Footprint, Footprint]],
        shared: CardLoad,
    ) -> None:
        """Change some rows in place. An array that it has in common with `shared` is copied."""
        cards, by_row = fleet.cards, self.amounts.T
        vars(self).pop("empty", None)
        for row, (old, new) in changes.items():
            by_row[row] = *_amounts(new), fleet.gpus_in(row, new)
            if (old.items or new.items) and (offsets := cards.offsets[row]):
                for field, offset, change in _card_changes(old.items, new.items, offsets):
                    self._own(field, shared)[cards.first.item(row) + offset] += change

    def gathered(self, fleet: Fleet, rows: Ints, positions: Ints) -> "Load":
        """Make a fleet's load from these rows and cards. Where either is -1, nothing is in use."""
        idle = _unused(fleet)[1]
        if self.empty:
            return idle
        cards = {name: _gathered(getattr(self.cards, name), positions) for name in self.touched}
        return Load(_gathered(self.amounts, rows), idle.cards._replace(**cards), self.touched)

    def _own(self, field: int, shared: CardLoad) -> Ints:
        if self.cards[field] is shared[field]:
            name = CardLoad._fields[field]
            self.cards = self.cards._replace(**{name: shared[field].copy()})
            self.touched |= {name}
        return self.cards[field]


def _gathered(array: Ints, at: Ints) -> Ints:
    return np.concatenate([array, np.zeros((*array.shape[:-1], 1), array.dtype)], -1).take(at, -1)


def _card_changes(
    old: Mapping[Item, int], new: Mapping[Item, int], offsets: Mapping[Item, int]
) -> Iterator[tuple[int, int, int]]:
    """Each as the field of a `CardLoad`, the card's offset on its node, and what to add."""
    for item in {item for item, _ in old.items() ^ new.items()}:
        kind, key, card = item
        if (offset := offsets.get(("device", key, card))) is None:
            continue
        if kind in _FIELDS:
            yield _FIELDS[kind], offset, new.get(item, 0) - old.get(item, 0)
        elif kind.startswith(TILE):
            yield _TILES, offset, ((item in new) - (item in old)) << int(kind[len(TILE) :])


def _amounts(footprint: Footprint) -> tuple[int, ...]:
    if not footprint.items:
        return *footprint[:4], 0, 0, 0
    kinds = [item[0] for item in footprint.items]
    network = kinds.count("port") + kinds.count("bandwidth")
    return *footprint[:4], kinds.count("core"), network, kinds.count("resource")


@attrs.frozen(eq=False, slots=False)
class NodeTable:
    """The nodes and their use, both as values by row and as columns."""

    fleet: Fleet
    usage: list[Usage]
    booked: Load
    releasing: Load
    index: int = 0
    journal: list[int] = attrs.Factory(list)
    """The rows that its `WritableTable` has booked on, if it has one."""
    counts_releasing: bool = True
    """If False, releasing room is taken as free, as it is by a plan that evicts."""

    @classmethod
    def unused(cls, fleet: Fleet, index: int = 0) -> "NodeTable":
        """Make a table in which nothing is in use. Given an index, it passes for that one's."""
        usage, zeros = _unused(fleet)
        return cls(fleet, usage, zeros, zeros, index)

    @cached_property
    def held(self) -> Load:
        if not self.counts_releasing or self.releasing.empty:
            return self.booked
        return self.booked + self.releasing

    def held_on(self, row: int) -> Footprint:
        return self.usage[row].held if self.counts_releasing else self.usage[row].booked

    def once_released(self) -> "NodeTable":
        same = self.releasing.empty or not self.counts_releasing
        return self if same else attrs.evolve(self, counts_releasing=False)

    @cached_property
    def free(self) -> Ints:
        """The cpu, memory and disk that is neither booked nor releasing, by column and row."""
        return self.fleet.capacity[:3] - self.held.amounts[:3]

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
        )

    def updated(self, fleet: Fleet, changed: Mapping[str, Usage], index: int) -> "NodeTable":
        """A copy for a later fleet, with new use by node ID."""
        table, rows = self if fleet is self.fleet else self._moved_to(fleet), fleet.rows
        return table.with_usage({rows[k]: use for k, use in changed.items() if k in rows}, index)

    def _moved_to(self, fleet: Fleet) -> "NodeTable":
        """Carry the use over by node ID. Only a node whose cards may differ is booked afresh."""
        old, new = self.fleet.cards, fleet.cards
        if old is new:
            return NodeTable(fleet, self.usage, self.booked, self.releasing, self.index)
        was_at = [*map(self.fleet.rows.get, fleet.rows, repeat(-1))]
        offsets = map([*old.offsets, None].__getitem__, was_at)
        afresh = {}
        for row in compress(count(), map(is_not, offsets, new.offsets)):
            if was_at[row] >= 0:
                afresh[row], was_at[row] = self.usage[was_at[row]], -1
        rows = np.array(was_at, np.int64)
        shifts = (_gathered(old.first, rows) - new.first)[new.row]
        positions = np.where(rows[new.row] < 0, -1, np.arange(len(new.row)) + shifts)
        booked = self.booked.gathered(fleet, rows, positions)
        releasing = self.releasing.gathered(fleet, rows, positions)
        usage = [*map([*self.usage, UNUSED].__getitem__, was_at)]
        return NodeTable(fleet, usage, booked, releasing, self.index).with_usage(afresh)


@per_hardware
def _unused(fleet: Fleet) -> tuple[list[Usage], Load]:
    wide = np.zeros(len(fleet.cards.row), np.int64)
    narrow: Any = wide.astype(np.int32)  # for the fields that each placement reads
    cards = CardLoad(narrow, wide, narrow, narrow, wide)
    return [UNUSED] * len(fleet), Load(np.zeros((8, len(fleet)), np.int64), cards)


class WritableTable:
    """A table that one scheduling cycle books on in place, as a copy costs more than a plan."""

    def __init__(self, start: NodeTable) -> None:
        self._start = start
        booked, releasing = (
            Load(each.amounts.copy(), each.cards, each.touched)
            for each in (start.booked, start.releasing)
        )
        own = {"usage": start.usage.copy(), "booked": booked, "releasing": releasing}
        self.table = attrs.evolve(start, **own, journal=[])
        self._free = self.table.free.T

    def book(self, allocs: Iterable[Allocation], eased: Mapping[int, Usage] = EMPTY) -> None:
        """Give these new allocations their room, once some rows have taken another use."""
        table, changed = self.table, dict(eased)
        for alloc in allocs:
            if (row := table.fleet.rows.get(alloc.node_id)) is not None:
                usage = changed.get(row) or table.usage[row]
                changed[row] = with_booked(usage, alloc.resources.footprint)
        self._write(changed)

    def _write(self, changed: Mapping[int, Usage]) -> None:
        table, booked, releasing = self.table, {}, {}
        for row, new in changed.items():
            old, table.usage[row] = table.usage[row], new
            booked[row] = old.booked, new.booked
            if new.releasing is not old.releasing:
                releasing[row] = old.releasing, new.releasing
        table.booked.replace(table.fleet, booked, self._start.booked.cards)
        if releasing:
            table.releasing.replace(table.fleet, releasing, self._start.releasing.cards)
        if table.held is not table.booked or releasing:
            del vars(table)["held"]
        for row, new in changed.items():
            self._free[row] = free_on(table.fleet.nodes[row], new.held)[:3]
        table.journal.extend(changed)


class Follower:
    """Tells which rows differ between the tables of one fleet that it is shown."""

    def __init__(self, rows: int) -> None:
        self._seen: list[Usage | None] = [None] * rows
        self._last: tuple[list[int] | None, int] = None, 0

    def changed(self, table: NodeTable) -> Sequence[int]:
        (journal, read), self._last = self._last, (table.journal, len(table.journal))
        if journal is table.journal:
            rows = table.journal[read:]
        else:
            rows = list(compress(count(), map(is_not, self._seen, table.usage)))
        for row in rows:
            self._seen[row] = table.usage[row]
        return rows
