"""What allocations take up on a node, whether that fits, and what a queue is charged for it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from .frozen import EMPTY
from .job import DeviceRequest
from .limits import WHOLE_DEVICE
from .node import DeviceGroup, Node, parse_ports
from .settings import is_for_gpus


class Share(NamedTuple):
    """What an ask books on one card. Amounts are for each card, and never pool."""

    millicores: int = WHOLE_DEVICE
    memory: int = 0
    """In MiB; 0 on a card that does not say how much it has."""
    tiles: int = 0


WHOLE = Share()


def card_share(group: DeviceGroup, request: DeviceRequest) -> Share | None:
    """Work out what a request books on each of a group's cards, or None if they are too small."""
    memory, tiles = request.memory or 0, request.tiles or 0
    if memory > group.memory or tiles > group.tiles:
        return None
    millicores = request.millicores or WHOLE_DEVICE // (group.shares or 1)
    if (memory or tiles) and not request.millicores:
        parts = (WHOLE_DEVICE * memory // (group.memory or 1), WHOLE_DEVICE * tiles // group.tiles)
        millicores = max(1, *parts)
    if millicores == WHOLE_DEVICE and not (memory or tiles):
        return WHOLE
    return Share(millicores, memory or group.memory * millicores // WHOLE_DEVICE, tiles)


def spare_memory(group: DeviceGroup, share: Share) -> int:
    """Work out how much of a card's memory a share leaves to others. A whole card leaves none."""
    return 0 if share == WHOLE else group.memory - share.memory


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
MANY = 2**31
"""How often an ask for nothing fits."""


def tile_kind(number: int) -> str:
    """Name the kind of item that stands for one tile of a card."""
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
    """Add footprints up."""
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
    """Add a booking to a node's use. Nodes that are alike and get the same share one result."""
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

    def shortage(self, wanted: int) -> str:
        """Say what is free, given how much of `used` is only wanted."""
        free = max(0, self.capacity - self.used + wanted)
        return f"{self.what}: it needs {wanted:,}, and finds {free:,} of {self.capacity:,} free"


def free_on(node: Node, held: Footprint) -> tuple[int, int, int, int]:
    """Return the cpu, memory, disk and count of allocations that a node has left beside `held`."""
    cpu, memory, disk = node.usable
    most = node.max_allocs or _UNLIMITED
    return cpu - held.cpu, memory - held.memory, disk - held.disk, most - held.allocs


def how_many(free: Iterable[int], wanted: Iterable[int]) -> int:
    """Count how often some amounts fit into what is free. This is the scalar form of fit.

    An amount that is not asked for sets no limit. `state/columns/table.py` has the vector form.
    """
    most = MANY
    for has, each in zip(free, wanted, strict=False):
        if has < each * most and each:
            most = has // each
    return most if most > 0 else 0


def overages(node: Node, used: Footprint) -> list[Overage]:
    """List everything of which `used` takes more than the node has."""
    found = []
    if min(free := free_on(node, used)) < 0:
        amounts = zip((*AMOUNTS, "allocs"), used[:4], free, strict=True)
        found = [Overage(name, amount, amount + left) for name, amount, left in amounts if left < 0]
    for item, amount in used.items.items():
        if amount > (capacity := _capacity(node, item)):
            found.append(Overage(item, amount, capacity))
        elif item[0] == HOLDERS and 0 < (tiled := used.amount((TILE_HOLDERS, *item[1:]))) < amount:
            found.append(Overage(item, amount, tiled, mixed=True))
    return found


def overages_for_new_work(node: Node, used: Footprint) -> list[Overage]:
    """List those too of the cards whose bookings do not fit beside their `used_memory`."""
    found = overages(node, used)
    for group in node.devices if used.items else ():
        for card, outside in group.used_memory.items():
            at = group.key, card
            if outside and (millicores := used.amount(item := ("device", *at))):
                is_whole = not used.amount((HOLDERS, *at))
                if is_whole or used.amount((CARD_MEMORY, *at)) + outside > group.memory:
                    found.append(Overage(item, millicores, 0))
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


def gpus_by_model(footprint: Footprint) -> Counter[str]:
    """Add up a footprint's millicores by the name of the GPUs' group, such as `H100`."""
    found = Counter[str]()
    for (kind, key, _), millicores in footprint.items.items():
        if kind == "device" and is_for_gpus(key):
            found[key.split("/", 2)[2]] += millicores
    return found


UNITS = (1, 1, WHOLE_DEVICE)
"""How much of each part of a charge makes one unit of a quota."""


class Charge(NamedTuple):
    """What a queue is charged, in the order of `RESOURCES`: MHz, MB and millicores."""

    cpu: int = 0
    memory: int = 0
    gpu: int = 0

    @classmethod
    def of(cls, footprint: Footprint) -> "Charge":
        """Work out what a queue is charged for a footprint."""
        items = footprint.items.items()
        gpu = sum([n for (kind, key, _), n in items if kind == "device" and is_for_gpus(key)])
        return cls(footprint.cpu, footprint.memory, gpu)

    def plus(self, other: "Charge", times: int = 1) -> "Charge":
        cpu, memory, gpu = other
        sums = self[0] + cpu * times, self[1] + memory * times, self[2] + gpu * times
        return _new(Charge, sums)

    def covers(self, other: "Charge") -> bool:
        return self[0] >= other[0] and self[1] >= other[1] and self[2] >= other[2]

    @property
    def whole(self) -> tuple[int, int, int]:
        """In the units of a quota. Parts of GPUs are rounded up."""
        return self[0], self[1], -(-self[2] // WHOLE_DEVICE)

    @property
    def asked(self) -> list[int]:
        """The positions of its resources."""
        return [at for at in range(3) if self[at] > 0]

    @property
    def size(self) -> tuple[int, int, int]:
        """Orders charges from small to large."""
        return self[2], self[0], self[1]


_new = tuple.__new__  # quicker than the constructor
NO_CHARGE = Charge()
