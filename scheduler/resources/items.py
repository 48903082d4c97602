"""The named things that are taken on one node while an allocation's share is picked."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ...structs import Port
from ...structs.resources import Item


class Shortage(NamedTuple):
    """Why a node cannot hand something out. `reason` is the name in the metrics."""

    reason: str
    wanted: str
    found: str | Callable[[], str]
    """A function, where the words would cost more than the try."""
    shortfall: float = 1.0


class Taken:
    """What others hold, and what this allocation has been given so far."""

    def __init__(self, held: Mapping[Item, int], ports: Sequence[Port] = ()) -> None:
        """`ports` are all that the allocation asks for, in the group and in its tasks."""
        self._held = held
        self.spoken_for = [port.static for port in ports]
        """The numbers that no dynamic port may take, even before they are given."""
        self.own: dict[Item, int] = {}
        self.in_task: set[tuple[str, str]] = set()
        """The cards that the present task has. No task is given one twice."""

    def __getitem__(self, item: Item) -> int:
        return self._held.get(item, 0) + self.own.get(item, 0)

    def add(self, item: Item, amount: int = 1) -> None:
        self.own[item] = self.own.get(item, 0) + amount

    def copy(self) -> "Taken":
        """Of the amounts alone."""
        other = Taken(self._held)
        other.own = dict(self.own)
        return other
