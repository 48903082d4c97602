"""Choosing the victims that would make room for an allocation on one node.

On shared cards, parts that are freed on different cards never add up.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from operator import sub
from typing import NamedTuple

from ...state.tables.rows import AllocRow
from ...structs import DeviceRequest, Network, Node, Port, Resources
from ...structs.limits import WHOLE_DEVICE
from ...structs.node import HostNetwork
from ...structs.resources import (
    CARD_MEMORY,
    HOLDERS,
    WHOLE,
    Footprint,
    Item,
    free_on,
    how_many,
    total,
)
from ..resources.ask import Ask
from ..resources.devices import Offer, free_in, has_room, memory_left, offers, pick_devices, sources
from ..resources.grant import Grant, grant, lacking
from ..resources.items import Shortage, Taken
from ..resources.ports import networks_for, pick_group_ports, pick_task_network

_PENALTY = 50
Preempted = Mapping[tuple[str, str, str], int]


class Eviction(NamedTuple):
    """The victims on one node, and what the allocation gets once they have gone."""

    victims: Sequence[AllocRow]
    grant: Grant
    scored: Footprint
    """The use that the bin-pack term sees: those evicted for cpu, memory or disk still count."""


def pace_of(row: AllocRow) -> int:
    """Say how many of an allocation's group may migrate at once, or 0 if that has no limit."""
    group = row.job.group(row.group)
    return group.migrate.max_parallel if group and group.migrate else 0


def find_victims(
    ask: Ask,
    node: Node,
    booked: Footprint,
    candidates: Sequence[AllocRow],
    preempted: Preempted,
    salt: int = 0,
) -> Eviction | None:
    """Choose candidates whose going makes room, if any do. Releasing room is taken as free."""
    if not ask.copies_on(node, booked.minus(_amounts(candidates))):
        return None
    search = _Search(ask, node, booked, candidates, preempted)
    found = search.eviction(salt)
    if found is None:
        # It takes one need after another, and neither dynamic ports nor a node's cap.
        return _trimmed(ask, node, booked, search.candidates, salt)
    # With parts of things, it can overshoot.
    overshoots = ask.named or _meets_sharing(ask, node, booked)
    return _trimmed(ask, node, booked, found.victims, salt) if overshoots else found


def _meets_sharing(ask: Ask, node: Node, booked: Footprint) -> bool:
    parts = any(offer.share != WHOLE for each in ask.devices for offer in offers(node, each))
    return parts or bool(ask.devices and any(item[0] == HOLDERS for item in booked.items))


def _trimmed(
    ask: Ask, node: Node, booked: Footprint, victims: Sequence[AllocRow], salt: int
) -> Eviction | None:
    """Those of the victims that are needed, if all of them together are enough."""
    taken = Taken({})
    taken.own = dict(booked.items)
    shift(taken, victims, -1)

    def attempt(gone: Sequence[AllocRow]) -> Grant | None:
        if not ask.copies_on(node, booked.minus(_amounts(gone))):
            return None
        given = grant(ask, node, taken.own, salt)
        return given if isinstance(given, Grant) else None

    if attempt(victims) is None:
        return None
    needed = needed_of(victims, taken, lambda gone: attempt(gone) is not None)
    given = attempt(needed)
    return given and Eviction(needed, given, booked.minus(total(row.footprint for row in needed)))


class _Search:
    def __init__(
        self,
        ask: Ask,
        node: Node,
        booked: Footprint,
        candidates: Sequence[AllocRow],
        preempted: Preempted,
    ) -> None:
        self.ask, self.node, self.held, self._preempted = ask, node, booked, preempted
        # Ties go to the newest allocation, as every choice below takes the first of equals.
        self.candidates = sorted(candidates, key=lambda row: (row.job.priority, -row.seq))
        self.left = self.candidates
        self.victims: list[AllocRow] = []
        self._own: dict[Item, int] = {}
        self._in_task: set[tuple[str, str]] = set()

    def eviction(self, salt: int) -> Eviction | None:
        ask, node = self.ask, self.node
        if ask.itemised and not self.free_items():
            return None
        scored = self.held
        if not self.free_amounts() or not ask.copies_on(node, self.held):
            return None
        given = grant(ask, node, self.held.items, salt)
        return None if isinstance(given, Shortage) else Eviction(self.victims, given, scored)

    def _take(self, victims: Sequence[AllocRow]) -> None:
        self.victims += victims
        self.left = [row for row in self.left if row not in victims]
        self.held = self.held.minus(total(row.footprint for row in victims))

    def _taken(self, without: Sequence[AllocRow] = ()) -> Taken:
        held = self.held.minus(total(row.footprint for row in without))
        taken = Taken(held.items, self.ask.ports)
        taken.own, taken.in_task = dict(self._own), set(self._in_task)
        return taken

    def _secure(
        self, pick: Callable[[Taken], object], options: Callable[[], Sequence[Sequence[AllocRow]]]
    ) -> bool:
        """Pick something as things stand, or else after the first option that allows it."""
        return self._try(pick, ()) or any(self._try(pick, each) for each in options())

    def _try(self, pick: Callable[[Taken], object], victims: Sequence[AllocRow]) -> bool:
        taken = self._taken(without=victims)
        if isinstance(pick(taken), Shortage):
            return False
        self._own, self._in_task = taken.own, taken.in_task
        self._take(victims)
        return True

    def _penalty(self, row: AllocRow) -> int:
        """Spare a group that has already lost as many as it may migrate at once."""
        lost = self._preempted.get((*row.job.key, row.group))
        allowed = pace_of(row) if lost else 0
        return _PENALTY * (lost + 1 - allowed) if lost and 0 < allowed <= lost else 0

    def free_items(self) -> bool:
        """Group ports, named resources, each task's networks and devices, and then cores."""
        return (
            all(self._free_port(port) for port in self.ask.group_ports if port.static)
            and all(self._free_named(*each) for each in self.ask.named.items())
            and all(self._free_task(task.resources) for task in self.ask.group.tasks)
            and (not self.ask.cores or self._free_cores())
        )

    def _free_task(self, wants: Resources) -> bool:
        self._in_task = set()
        return all(map(self._free_link, wants.networks)) and all(
            map(self._free_devices, wants.devices)
        )

    def _free_cores(self) -> bool:
        def cores(row: AllocRow) -> int:
            return _cores_in(row.footprint)

        needed = self.ask.cores - (self.node.cores - _cores_in(self.held))
        self._take(victims := _fewest(self.left, cores, needed))
        return sum(map(cores, victims)) >= needed

    def _free_named(self, name: str, amount: int) -> bool:
        item = "resource", name, ""
        needed = self.held.amount(item) + amount - self.node.named.get(name, 0)
        return self._secure(
            lambda taken: lacking(self.node, name, amount, taken),
            lambda: [_fewest(self.left, lambda row: row.footprint.amount(item), needed)],
        )

    def _free_port(self, port: Port) -> bool:
        return self._secure(
            lambda taken: pick_group_ports(self.node, [port], taken, 0),
            lambda: [self._port_holders(each, [port]) for each in networks_for(self.node, port)],
        )

    def _free_link(self, ask: Network) -> bool:
        return self._secure(
            lambda taken: pick_task_network(self.node, ask, taken, 0),
            lambda: [self._link_holders(each, ask) for each in self.node.networks],
        )

    def _free_devices(self, request: DeviceRequest) -> bool:
        return self._secure(
            lambda taken: pick_devices(self.node, request, taken),
            lambda: self._device_options(request),
        )

    def _port_holders(self, network: HostNetwork, ports: Sequence[Port]) -> list[AllocRow]:
        wanted = {("port", network.address, p.static) for p in ports if not p.ignore_collision}
        return [row for row in self.left if not wanted.isdisjoint(row.footprint.items)]

    def _link_holders(self, network: HostNetwork, ask: Network) -> list[AllocRow]:
        link, certain = ("bandwidth", network.device, ""), self._port_holders(network, ask.ports)
        needed = ask.mbits - (network.mbits - self._taken(without=certain)[link])
        if not ask.mbits:
            return certain

        def held(row: AllocRow) -> int:
            return row.footprint.amount(link)

        def distance(row: AllocRow) -> float:
            return abs(ask.mbits - held(row)) / ask.mbits

        others = [row for row in self.left if held(row) and row not in certain]
        others.sort(key=lambda row: (row.job.priority, distance(row) + self._penalty(row)))
        chosen = sorted(_prefix(others, held, needed), key=distance, reverse=True)
        return certain + _prefix(chosen, held, needed)

    def _device_options(self, request: DeviceRequest) -> list[list[AllocRow]]:
        """The victims in each source of devices: one group before several, then cheapest first."""
        found = offers(self.node, request)
        options = [(len(each) > 1, self._device_holders(each, request)) for each in sources(found)]
        cost = self._cost if self._is_shared(found) else _sum_of_priorities
        options.sort(key=lambda option: (option[0], cost(option[1])))
        return [victims for _, victims in options]

    def _device_holders(self, source: list[Offer], request: DeviceRequest) -> list[AllocRow]:
        items = {("device", offer.group.key, each) for offer in source for each in offer.ids}
        needed = request.count - len(free_in(source, self._taken()))

        if self._is_shared(source):
            return shared_device_victims(
                source, request.count, self._taken(), self.left, self._cost
            )
        return _fewest(self.left, lambda row: len(items.intersection(row.footprint.items)), needed)

    def _is_shared(self, source: list[Offer]) -> bool:
        holders = ((HOLDERS, offer.group.key, card) for offer in source for card in offer.ids)
        return any(offer.share != WHOLE for offer in source) or any(map(self.held.amount, holders))

    def _cost(self, victims: Sequence[AllocRow]) -> tuple[int, int, int]:
        highest = max((row.job.priority for row in victims), default=0)
        return highest, len(victims), sum(map(self._penalty, victims))

    def free_amounts(self) -> bool:
        """Take the closest matches of the lowest priority, and then spare the needless ones."""
        asked, held = self.ask.wanted_on(self.node)[:3], self.held

        def is_enough(victims: Sequence[AllocRow]) -> bool:
            return bool(how_many(free_on(self.node, held.minus(_amounts(victims))), asked))

        chosen, left = list[AllocRow](), list(self.left)
        while not is_enough(chosen):
            if not left:
                return False
            need = [*map(sub, asked, _amounts(chosen)[:3])]
            lowest = [row for row in left if row.job.priority == left[0].job.priority]
            best = min(lowest, key=lambda row, need=need: _distance(need, row) + self._penalty(row))
            left.remove(best)
            chosen.append(best)
        chosen.sort(key=lambda row: _distance(asked, row), reverse=True)
        self._take(next(filter(is_enough, (chosen[:n] for n in range(len(chosen) + 1)))))
        return True


def _amounts(rows: Sequence[AllocRow]) -> Footprint:
    """What they hold together, but for the things that are booked by name."""
    cpu = memory = disk = 0
    for row in rows:
        own = row.footprint
        cpu, memory, disk = cpu + own.cpu, memory + own.memory, disk + own.disk
    return Footprint(cpu, memory, disk, len(rows))


def _cores_in(footprint: Footprint) -> int:
    return sum(item[0] == "core" for item in footprint.items)


def _sum_of_priorities(victims: Sequence[AllocRow]) -> int:
    return sum({row.job.priority for row in victims})


def _fewest(
    rows: Sequence[AllocRow], held: Callable[[AllocRow], int], needed: int
) -> list[AllocRow]:
    """Those from the front that hold what is needed, less any that the larger make needless."""
    chosen = _prefix([row for row in rows if held(row)], held, needed)
    return _prefix(sorted(chosen, key=held, reverse=True), held, needed)


def _prefix(
    rows: Sequence[AllocRow], held: Callable[[AllocRow], int], needed: int
) -> list[AllocRow]:
    """The fewest from the front that hold what is needed; all of them if that is too little."""
    chosen = []
    for row in rows:
        if needed <= 0:
            break
        chosen.append(row)
        needed -= held(row)
    return chosen


def _distance(need: Sequence[int], row: AllocRow) -> float:
    pairs = zip(need, row.footprint[:3], strict=True)
    return math.sqrt(sum(((wanted - held) / wanted) ** 2 for wanted, held in pairs if wanted > 0))


Cost = Callable[[Sequence[AllocRow]], tuple[int, ...]]


def shift(taken: Taken, rows: Iterable[AllocRow], sign: int) -> None:
    """Add what some allocations hold to what is taken, or with `sign` -1, take it away."""
    for row in rows:
        for item, amount in row.footprint.items.items():
            taken.add(item, sign * amount)


def needed_of(
    victims: Sequence[AllocRow], taken: Taken, enough: Callable[[Sequence[AllocRow]], bool]
) -> list[AllocRow]:
    """Spare, most important first, each that the others make needless.

    `taken` is without all of `victims`, and ends up without those returned.
    """
    needed = list(victims)
    for row in sorted(victims, key=lambda each: each.job.priority)[::-1]:
        others = [each for each in needed if each is not row]
        shift(taken, [row], 1)
        if enough(others):
            needed = others
        else:
            shift(taken, [row], -1)
    return needed


def shared_device_victims(
    source: list[Offer], count: int, taken: Taken, candidates: Sequence[AllocRow], cost: Cost
) -> list[AllocRow]:
    """Clear the cheapest card until enough have room, or no more can. It uses up `taken`."""
    cards = {("device", o.group.key, card): (o, card) for o in source for card in o.ids}
    holders = {item: [r for r in candidates if item in r.footprint.items] for item in cards}
    ways = {item: _clearing(*cards[item], holders[item], taken) for item in cards}
    chosen: list[AllocRow] = []
    while len(free_in(source, taken)) < count and any(ways.values()):
        best = min(filter(None, ways.values()), key=cost)
        shift(taken, best, -1)
        chosen += best
        for item in {item for row in best for item in row.footprint.items} & cards.keys():
            holders[item] = [row for row in holders[item] if row not in best]
            ways[item] = _clearing(*cards[item], holders[item], taken)
    return chosen


def _clearing(offer: Offer, card: str, holders: list[AllocRow], taken: Taken) -> list[AllocRow]:
    """The victims that make room on a card; none if it has room, or if none would do."""
    is_clear = partial(has_room, offer, card, taken)
    relief, gone = _relief(offer, card, taken), []
    for row in sorted(holders, key=lambda each: (each.job.priority, -relief(each))):
        if is_clear():
            break
        shift(taken, [row], -1)
        gone.append(row)
    cleared = is_clear()
    if cleared:
        gone = needed_of(gone, taken, lambda _: is_clear())
    shift(taken, gone, 1)
    return gone if cleared else []


def _relief(offer: Offer, card: str, taken: Taken) -> Callable[[AllocRow], float]:
    """How much of what the card is short of an allocation holds."""
    at, share = (offer.group.key, card), offer.share
    short = {
        ("device", *at): taken["device", *at] + share.millicores - WHOLE_DEVICE,
        (CARD_MEMORY, *at): share.memory - memory_left(offer.group, card, taken[CARD_MEMORY, *at]),
    }
    return lambda row: sum(min(1, row.footprint.amount(i) / n) for i, n in short.items() if n > 0)
