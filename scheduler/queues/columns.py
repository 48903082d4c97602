"""Units and running work as columns, and the bound on whether they could fit on some nodes."""

from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

import numpy as np

from ...state.columns.fleet import ALLOCS, CHARGED, DISK, Fleet, Ints, Mask
from ...state.columns.table import Load
from ...structs.limits import WHOLE_DEVICE

AMOUNTS = 6
"""Room and needs have the three parts of a `Charge`, disk, slots, and millicores on one card."""
_SUMMED = slice(AMOUNTS - 1)
_PAIRS = 1 << 14
"""How many pairs of a need and a node are tested in one step."""


class Item(Protocol):
    """Something that knows its position in the columns."""

    at: int


T = TypeVar("T", bound=Item)


class ItemColumns(Generic[T]):
    """Some items, each with a number in every column. They are in no order."""

    def __init__(self, width: int) -> None:
        self.items: list[T] = []
        self._spare: Ints = np.zeros((width, 1), np.int64)

    @property
    def values(self) -> Ints:
        """By column and position."""
        return self._spare[:, : len(self.items)]

    def add(self, item: T, values: Sequence[int]) -> None:
        """Append an item. The columns that it has no values for are 0."""
        item.at = len(self.items)
        if item.at == self._spare.shape[1]:
            self._spare = np.hstack([self._spare, np.zeros_like(self._spare)])
        self.items.append(item)
        self._spare[: len(values), item.at] = values

    def remove(self, item: T) -> None:
        """Drop an item. The last one takes its position."""
        last, spare = self.items.pop(), self._spare
        if last is not item:
            spare[:, item.at] = spare[:, last.at]
            self.items[item.at], last.at = last, item.at
        spare[:, len(self.items)] = 0

    def widen(self, width: int) -> None:
        """See that there are at least so many columns."""
        if width > len(self._spare):
            self._spare = np.pad(self._spare, [(0, width - len(self._spare)), (0, 0)])


def room_beside(fleet: Fleet, load: Load, nodes: Mask) -> Ints:
    """Return what is free by amount and row, with nothing on any but these nodes."""
    room, cards = np.zeros((AMOUNTS, len(fleet)), np.int64), fleet.cards
    room[:3] = fleet.chargeable - load.amounts[CHARGED]
    room[3:5] = fleet.capacity[DISK : ALLOCS + 1] - load.amounts[DISK : ALLOCS + 1]
    used = load.cards.millicores
    if len(spare := np.flatnonzero((used < WHOLE_DEVICE) & cards.healthy)):
        np.maximum.at(room[5], cards.row[spare], WHOLE_DEVICE - used[spare].astype(np.int64))
    return np.maximum(room, 0) * nodes


def as_words(nodes: Mask) -> Ints:
    """Pack a mask, 64 nodes to a number."""
    packed = np.zeros(-(-len(nodes) // 64) * 64, bool)
    packed[: len(nodes)] = nodes
    return np.packbits(packed, bitorder="little").view("<i8")


def have_room(
    needs: Ints,
    room: Ints,
    members: Ints | None = None,
    allowed: Ints | None = None,
    but: Ints | None = None,
) -> Mask:
    """Say for each need whether the nodes have room for one, or for its `members`.

    `allowed` has the nodes that each may use, as words, and `but` a row that it may not.
    A no is certain, and a yes is not.
    """
    lacking = np.ones(needs.shape[1], np.int64) if members is None else members.copy()
    nodes = np.flatnonzero((room >= needs.min(axis=1, keepdims=True)).all(axis=0))
    if allowed is not None and len(nodes) > 1:
        nodes = nodes[_bits(np.bitwise_or.reduce(allowed, axis=1, keepdims=True), nodes)[:, 0]]
    if not len(nodes):
        return lacking <= 0
    left = np.flatnonzero((needs <= room[:, nodes].max(axis=1, keepdims=True)).all(axis=0))
    while len(left) and len(nodes):
        size = -(-_PAIRS // len(left))
        some, nodes = nodes[:size], nodes[size:]
        free, wanted = room[:, some, None], needs.take(left, axis=1)[:, None]
        copies = (free >= wanted).all(axis=0)
        if allowed is not None:
            copies &= _bits(allowed, some)[:, left]
        if but is not None:
            copies &= some[:, None] != but[left]
        if (most := lacking[left].max()) > 1:
            counts = free[_SUMMED] // np.maximum(wanted[_SUMMED], 1)
            copies = copies * counts.min(axis=0, where=wanted[_SUMMED] > 0, initial=most)
        lacking[left] -= copies.sum(axis=0)
        left = left[lacking[left] > 0]
    return lacking <= 0


def _bits(words: Ints, nodes: Ints) -> Mask:
    return words[nodes >> 6] & (1 << (nodes & 63))[:, None] != 0
