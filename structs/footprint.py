"""The one definition of fit: what allocations take up, and whether a node has that much."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from .cards import WHOLE_DEVICE
from .frozen import EMPTY
from .node import Node, parse_ports

Item = tuple[str, str, Any]
"""A thing on a node that is booked by name:

    ("port", address, number)      ("core", "", number)
    ("device", group key, ID)      ("bandwidth", network device, "")
    ("resource", name, "")

A device is booked in millicores. A shared card also has items of the kinds below, and one for each
tile that is taken, all with its group key and ID.
"""
CARD_MEMORY, HOLDERS, TILE_HOLDERS = "device memory", "device holders", "device tile holders"
TILE = "device tile #"
_UNLIMITED = 2**62


def tile_kind(number: int) -> str:
    return f"{TILE}{number}"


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
                if left := items.get(item, 0) + amount * times:
                    items[item] = left
                else:
                    items.pop(item, None)
        cpu, memory = cpu + other[0] * times, memory + other[1] * times
        sums = cpu, memory, disk + other[2] * times, allocs + other[3] * times, items
        return tuple.__new__(Footprint, sums)  # quicker than the constructor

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
usage_from = partial(tuple.__new__, Usage)
"""Of a pair. It is quicker than the constructor."""
_last_booking = UNUSED, NOTHING, UNUSED


def with_booked(usage: Usage, footprint: Footprint) -> Usage:
    """A large plan books the same on many nodes that are alike, which so share one result."""
    global _last_booking
    last = _last_booking
    if usage is not last[0] or footprint is not last[1]:
        after = usage_from((usage.booked.plus(footprint), usage.releasing))
        last = _last_booking = usage, footprint, after
    return last[2]


class Overage(NamedTuple):
    """One way in which a footprint is too large for a node."""

    of: str | Item
    used: int
    capacity: int
    mixed: bool = False
    """It is no want of room: a card has holders both of tiles and of other parts."""

    @property
    def what(self) -> str:
        if isinstance(self.of, str):
            return self.of
        return " ".join(str(part) for part in self.of if part != "")


def overages(node: Node, used: Footprint) -> list[Overage]:
    """Everything of which `used` takes more than the node has. Equality fits."""
    found, (cpu, memory, disk) = [], node.usable
    if used.cpu > cpu or used.memory > memory or used.disk > disk:
        amounts = zip(AMOUNTS, used[:3], node.usable, strict=True)
        found = [Overage(name, amount, most) for name, amount, most in amounts if amount > most]
    if 0 < node.max_allocs < used.allocs:
        found.append(Overage("allocs", used.allocs, node.max_allocs))
    for item, amount in used.items.items():
        if amount > (capacity := _capacity(node, item)):
            found.append(Overage(item, amount, capacity))
        elif item[0] == HOLDERS and 0 < (tiled := used.amount((TILE_HOLDERS, *item[1:]))) < amount:
            found.append(Overage(item, amount, tiled, mixed=True))
    return found


def _capacity(node: Node, item: Item) -> int:
    kind, where, which = item
    if kind == "port":
        return int(which not in parse_ports(node.reserved.ports))
    if kind == "core":
        return int(0 <= which < node.cores)
    if kind == "bandwidth":
        return max((each.mbits for each in node.networks if each.device == where), default=0)
    if kind == "resource":
        return node.named.get(where, 0)
    return WHOLE_DEVICE if kind == "device" else _card_capacity(node, kind, where)


def _card_capacity(node: Node, kind: str, key: str) -> int:
    """A card that fails or vanishes keeps its holders, so neither is a matter of fit."""
    group = next((each for each in node.devices if each.key == key), None)
    if kind.startswith(TILE):
        return int(group is None or int(kind.removeprefix(TILE)) < group.tiles)
    limits = {CARD_MEMORY: group.memory, HOLDERS: group.shares} if group else {}
    return limits.get(kind) or _UNLIMITED
