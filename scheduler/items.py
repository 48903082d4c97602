"""The named things that are taken on one node while an allocation's share is picked."""

from collections.abc import Mapping
from typing import NamedTuple

from ..structs.footprint import Item


class Shortage(NamedTuple):
    """Why a node cannot hand something out. `reason` is the name in the metrics."""

    reason: str
    wanted: str
    found: str
    shortfall: float = 1.0


class Taken:
    """What others hold, and what this allocation has been given so far."""

    def __init__(self, held: Mapping[Item, int]) -> None:
        self._held = held
        self.own: dict[Item, int] = {}

    def __getitem__(self, item: Item) -> int:
        return self._held.get(item, 0) + self.own.get(item, 0)

    def add(self, item: Item, amount: int = 1) -> None:
        self.own[item] = self.own.get(item, 0) + amount
