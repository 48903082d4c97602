"""The one definition of fit: what allocations take up, and whether a node has that much."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .frozen import EMPTY
from .node import Node, parse_ports

WHOLE_DEVICE = 1000
"""A device is booked in thousandths."""

Item = tuple[str, str, Any]
"""A thing on a node that is booked by name:

    ("port", address, number)      ("core", "", number)
    ("device", group key, ID)      ("bandwidth", network device, "")
"""

AMOUNTS = ("cpu", "memory", "disk")


class Footprint(NamedTuple):
    """What one allocation, or the sum of several, takes up on a node."""

    cpu: int = 0
    memory: int = 0
    disk: int = 0
    allocs: int = 0
    items: Mapping[Item, int] = EMPTY

    def plus(self, other: "Footprint", times: int = 1) -> "Footprint":
        if not other.allocs:
            return self
        cpu, memory, disk, allocs, items = self
        if other.items:
            items = dict(items)
            for item, amount in other.items.items():
                items[item] = items.get(item, 0) + amount * times
                if not items[item]:
                    del items[item]
        return Footprint(
            cpu + other.cpu * times,
            memory + other.memory * times,
            disk + other.disk * times,
            allocs + other.allocs * times,
            items,
        )

    def minus(self, other: "Footprint") -> "Footprint":
        return self.plus(other, -1)

    def amount(self, of: "str | Item") -> int:
        return getattr(self, of) if isinstance(of, str) else self.items.get(of, 0)


NOTHING = Footprint()


def total(footprints: Iterable[Footprint]) -> Footprint:
    result = NOTHING
    for each in footprints:
        result = result.plus(each)
    return result


class Usage(NamedTuple):
    """A node's use. Room is releasing while a stopped allocation awaits confirmation."""

    booked: Footprint = NOTHING
    releasing: Footprint = NOTHING

    @property
    def held(self) -> Footprint:
        return self.booked.plus(self.releasing)


UNUSED = Usage()


class Overage(NamedTuple):
    """One way in which a footprint is too large for a node."""

    of: str | Item
    used: int
    capacity: int

    @property
    def what(self) -> str:
        if isinstance(self.of, str):
            return self.of
        return " ".join(str(part) for part in self.of if part != "")


def overages(node: Node, used: Footprint) -> list[Overage]:
    """Everything of which `used` takes more than the node has. Equality fits."""
    found = [
        Overage(name, amount, capacity)
        for name, amount, capacity in zip(AMOUNTS, used[:3], node.usable, strict=True)
        if amount > capacity
    ]
    if 0 < node.max_allocs < used.allocs:
        found.append(Overage("allocs", used.allocs, node.max_allocs))
    for item, amount in used.items.items():
        if amount > (capacity := _capacity(node, item)):
            found.append(Overage(item, amount, capacity))
    return found


def _capacity(node: Node, item: Item) -> int:
    kind, where, which = item
    if kind == "port":
        return int(which not in parse_ports(node.reserved.ports))
    if kind == "core":
        return int(0 <= which < node.cores)
    if kind == "bandwidth":
        return max((each.mbits for each in node.networks if each.device == where), default=0)
    # A device that fails or vanishes keeps its holders, so its health is not a matter of fit.
    return WHOLE_DEVICE
