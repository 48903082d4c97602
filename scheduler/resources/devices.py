"""Picking devices, or parts of them, on one node."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from ...structs.alloc import AllocatedDevice, device_items
from ...structs.caches import cached
from ...structs.frozen import amended
from ...structs.job import Affinity, Constraint, DeviceRequest
from ...structs.limits import WHOLE_DEVICE
from ...structs.node import CardPolicy, DeviceGroup, Node
from ...structs.resources import (
    CARD_MEMORY,
    HOLDERS,
    TILE_HOLDERS,
    WHOLE,
    Share,
    card_share,
    spare_memory,
    tile_kind,
)
from ...structs.syntax.operators import EQUAL, UNEQUAL, holds, holds_typed, split_set
from ...structs.syntax.targets import is_target
from ..interface import listed
from .items import Shortage, Taken

IDS = "${device.ids}"
NEARLY = 0.99
Picked = tuple[tuple[AllocatedDevice, ...], float]
"""The instances, and the affinity weight that they meet on average."""


class Offer(NamedTuple):
    """A group that matches a request, its usable instances, and the affinity weights it meets."""

    group: DeviceGroup
    ids: list[str]
    weight: int
    share: Share
    """What the request books on each of them."""
    booking: AllocatedDevice
    """The same, as an allocation holds it, with no cards yet."""


def _resolve(group: DeviceGroup, text: str) -> str | None:
    if not is_target(text):
        return text
    if text == IDS:
        return ",".join(each.id for each in group.instances)
    if text.startswith("${device.attr."):
        return group.attributes.get(text.removeprefix("${device.attr.").removesuffix("}"))
    fields = {"vendor": group.vendor, "type": group.type, "model": group.name}
    return fields.get(text.removeprefix("${device.").removesuffix("}"))


def _meets(group: DeviceGroup, rule: Constraint | Affinity) -> bool:
    # Only attributes are typed: a model named `3090` is as much a name as `T4`.
    typed = any(side.startswith("${device.attr.") for side in (rule.attribute, rule.value))
    compare = holds_typed if typed else holds
    return compare(_resolve(group, rule.attribute), rule.operator, _resolve(group, rule.value))


@cached(1024)
def _is_named(vendor: str, kind: str, model: str, name: str) -> bool:
    parts = name.split("/", 2)
    return parts == ([kind] if len(parts) == 1 else [vendor, kind, model][: len(parts)])


def _id_allowed(instance: str, rule: Constraint) -> bool:
    """A constraint on the IDs also narrows which instances are handed out."""
    if IDS not in (rule.attribute, rule.value):
        return True
    other = rule.value if rule.attribute == IDS else rule.attribute
    if rule.operator.startswith("set_contains") or rule.operator in EQUAL:
        return instance in split_set(other)
    if rule.operator in UNEQUAL:
        return instance not in split_set(other)
    return rule.operator != "regexp" or holds(instance, "regexp", other)


def reads_ids(request: DeviceRequest) -> bool:
    """Say whether a request has a rule about the IDs of devices."""
    return any(IDS in (r.attribute, r.value) for r in (*request.constraints, *request.affinities))


def suits(group: DeviceGroup, request: DeviceRequest) -> Share | None:
    """Work out what a request would book on each card, if the group matches and they are enough."""
    named = _is_named(group.vendor, group.type, group.name, request.name)
    if not named or (
        request.constraints and not all(_meets(group, r) for r in request.constraints)
    ):
        return None
    return card_share(group, request)


def _allowed_ids(group: DeviceGroup, rules: Sequence[Constraint], share: Share) -> list[str]:
    ids = [each.id for each in group.instances if each.healthy]
    if used := group.used_memory:
        ids = [each for each in ids if used.get(each, 0) <= spare_memory(group, share)]
    for rule in rules:
        ids = [each for each in ids if _id_allowed(each, rule)]
    return ids


def offers(node: Node, request: DeviceRequest) -> list[Offer]:
    """List a node's groups that match a request, best first and then by name."""
    found = [
        Offer(group, _allowed_ids(group, request.constraints, terms[1]), *terms)
        for group in node.devices
        if (terms := _terms(group, request))
    ]
    return sorted(found, key=lambda each: (-each.weight, each.group.key)) if found[1:] else found


def _terms(group: DeviceGroup, request: DeviceRequest) -> tuple[int, Share, AllocatedDevice] | None:
    if (share := suits(group, request)) is None:
        return None
    weight = sum([each.weight for each in request.affinities if _meets(group, each)])
    return weight, share, _blank(group.vendor, group.type, group.name, share)


@cached(1024)
def _blank(vendor: str, kind: str, name: str, share: Share) -> AllocatedDevice:
    return AllocatedDevice(
        vendor=vendor, type=kind, name=name, millicores=share.millicores, memory=share.memory
    )


def sources(found: list[Offer]) -> list[list[Offer]]:
    """List what may serve a request: each group alone, then each vendor's groups together."""
    if len(found) == 1:
        return [found]
    by_vendor: dict[str, list[Offer]] = {}
    for offer in found:
        by_vendor.setdefault(offer.group.vendor, []).append(offer)
    return [[offer] for offer in found] + [each for each in by_vendor.values() if len(each) > 1]


def _free_tiles(group: DeviceGroup, card: str, taken: Taken) -> list[int]:
    return [n for n in range(group.tiles) if not taken[tile_kind(n), group.key, card]]


def memory_left(group: DeviceGroup, card: str, booked: int) -> int:
    """Work out a card's memory that is neither booked nor used from outside. It may be below 0."""
    return group.memory - booked - group.used_memory.get(card, 0)


def has_room(offer: Offer, card: str, taken: Taken) -> bool:
    """Say whether a card has room for an offer's share. `free_cards.py` says it of all at once."""
    group, share, key = offer.group, offer.share, offer.group.key
    if not (used := taken["device", key, card]):
        return True
    if used + share.millicores > WHOLE_DEVICE or (key, card) in taken.in_task:
        return False
    holders = taken[HOLDERS, key, card]
    return (
        holders < (group.shares or WHOLE_DEVICE)
        # A card that has stopped saying how much memory it has has none to add to what is booked.
        and share.memory <= memory_left(group, card, taken[CARD_MEMORY, key, card])
        and taken[TILE_HOLDERS, key, card] == (holders if share.tiles else 0)
        and (not share.tiles or len(_free_tiles(group, card, taken)) >= share.tiles)
    )


def free_in(source: list[Offer], taken: Taken) -> list[tuple[Offer, str]]:
    """List the cards that have room."""
    return [(offer, card) for offer in source for card in offer.ids if has_room(offer, card, taken)]


def pick_devices(
    node: Node, request: DeviceRequest, taken: Taken, prefer: Sequence[str] | None = None
) -> Picked | Shortage:
    """Pick the cards for one request. Those in `prefer` come first, and then the fullest."""
    if request.count < 1:
        return Shortage(
            "devices: invalid request of zero devices", describe(request), "no such ask"
        )
    found, most = offers(node, request), 0
    if len(found) == 1 and (whole := _first_unused(found[0], request.count, taken, prefer)):
        return whole
    with_room: set[tuple[int, str]] = set()
    for source in sources(found):
        free = free_in(source, taken)
        if len(free) >= request.count:
            if len(free) > request.count:
                free.sort(key=partial(_rank, source, taken, prefer))
            return _take(source, free[: request.count], taken)
        most = max(most, len(free))
        with_room.update([(id(offer), card) for offer, card in free])
    parts = [_part(o, c, taken) for o in found for c in o.ids if (id(o), c) not in with_room]
    shortfall = 1 - (most + min(NEARLY, max(parts, default=0))) / request.count
    have = partial(_scarcity, found, most, taken) if found else partial(inventory, node, request)
    return Shortage(shortage_rule(node), describe(request), have, shortfall)


def _first_unused(
    offer: Offer, count: int, taken: Taken, prefer: Sequence[str] | None
) -> Picked | None:
    """The commonest ask. Whole cards are all alike to a policy, so they need no ranking."""
    if prefer or offer.share != WHOLE:
        return None
    key = offer.group.key
    cards = [*islice((card for card in offer.ids if not taken["device", key, card]), count)]
    if len(cards) < count:
        return None
    for card in cards:
        taken.in_task.add((key, card))
        taken.add(("device", key, card), WHOLE_DEVICE)
    return (amended(offer.booking, ids=tuple(cards)),), float(offer.weight)


def _part(offer: Offer, card: str, taken: Taken) -> float:
    """The part of the ask's millicores that a card has free."""
    return max(0, WHOLE_DEVICE - taken["device", offer.group.key, card]) / offer.share.millicores


def pick_all(
    node: Node,
    by_task: Sequence[Sequence[DeviceRequest]],
    held: Taken,
    prefer: Sequence[str] | None = None,
) -> dict[tuple[int, int], Picked | Shortage]:
    """Pick for each task and request, up to the first shortage. `held` is left as it is.

    Parts of cards that do not fit in the order given, or under the policy, are tried again largest
    first on the fullest cards. That is a heuristic, and can still miss a way to fit them.
    """
    asks = {(t, n): each for t, own in enumerate(by_task) for n, each in enumerate(own)}
    picks = _pick_in_turn(node, asks, held.copy(), prefer)
    if len(asks) > 1 and _falls_short(picks):
        sizes = {at: [o.share.millicores for o in offers(node, each)] for at, each in asks.items()}
        if any(size < WHOLE_DEVICE for each in sizes.values() for size in each):
            order = sorted(asks, key=lambda at: (-max(sizes[at], default=0), -asks[at].count))
            again = _pick_in_turn(node, {at: asks[at] for at in order}, held.copy(), ())
            return picks if _falls_short(again) else again
    return picks


def _falls_short(picks: Mapping[tuple[int, int], Picked | Shortage]) -> bool:
    return any(isinstance(each, Shortage) for each in picks.values())


def _pick_in_turn(
    node: Node,
    asks: Mapping[tuple[int, int], DeviceRequest],
    taken: Taken,
    prefer: Sequence[str] | None,
) -> dict[tuple[int, int], Picked | Shortage]:
    picks, of_task = {}, defaultdict(set)
    for at, request in asks.items():
        taken.in_task = of_task[at[0]]
        picks[at] = pick_devices(node, request, taken, prefer)
        if isinstance(picks[at], Shortage):
            break
    return picks


def shortage_rule(node: Node) -> str:
    """Name a lack of devices as the metrics do."""
    return f"devices: no devices {'match request' if node.devices else 'available'}"


def _rank(
    source: list[Offer], taken: Taken, prefer: Sequence[str] | None, choice: tuple[Offer, str]
) -> tuple[int, int, int]:
    offer, card = choice
    turn, used = source.index(offer), taken["device", offer.group.key, card]
    if prefer is not None:
        return turn, card not in prefer, -used
    return turn, 0, {CardPolicy.PACKED: -used, CardPolicy.BALANCED: used}.get(offer.group.policy, 0)


def _scarcity(found: list[Offer], fitting: int, taken: Taken) -> str:
    """For a part of a card, what the emptiest card without room has left."""
    cards = [(offer, card) for offer in found for card in offer.ids]
    full = [each for each in cards if not has_room(*each, taken)]
    if not full or all(offer.share == WHOLE for offer in found):
        return f"{fitting} of {len(cards)} free"
    offer, card = min(full, key=lambda each: taken["device", each[0].group.key, each[1]])
    group, at = offer.group, (offer.group.key, card)
    left = [f"{max(0, WHOLE_DEVICE - taken['device', *at])} millicores"]
    if holders := taken[HOLDERS, *at]:
        memory = max(0, memory_left(group, card, taken[CARD_MEMORY, *at]))
        left += [f"{memory:,} MiB"] * bool(group.memory)
        left += [f"{max(0, group.shares - holders)} shares"] if group.shares else []
        if tiled := taken[TILE_HOLDERS, *at]:
            left.append(f"{len(_free_tiles(group, card, taken))} tiles, for tile asks only")
        elif offer.share.tiles and not tiled:
            left.append("no tiles while other asks hold it")
    why = "is this task's already" if at in taken.in_task else f"has left: {', '.join(left)}"
    after = ", after its earlier asks" if any(item[0] == "device" for item in taken.own) else ""
    return f"room on {fitting} of {len(cards)} cards{after} ({card} {why})"


def _take(source: list[Offer], chosen: list[tuple[Offer, str]], taken: Taken) -> Picked:
    given = []
    for offer in source:
        mine = {card for owner, card in chosen if owner is offer}
        if ids := [card for card in offer.ids if card in mine]:
            given.append(_booking(offer, ids, taken))
            taken.in_task.update((offer.group.key, card) for card in ids)
            for item, amount in device_items(given[-1]).items():
                taken.add(item, amount)
    return tuple(given), sum(offer.weight for offer, _ in chosen) / len(chosen)


def _booking(offer: Offer, ids: list[str], taken: Taken) -> AllocatedDevice:
    group, share = offer.group, offer.share
    tiles = [tuple(_free_tiles(group, card, taken)[: share.tiles]) for card in ids if share.tiles]
    return amended(offer.booking, ids=tuple(ids), tiles=tuple(tiles))


@cached(1024)
def describe(request: DeviceRequest) -> str:
    """Put a request into words."""
    units = {"millicores": request.millicores, "MiB": request.memory, "tiles": request.tiles}
    part = ", ".join(f"{amount:,} {unit}" for unit, amount in units.items() if amount)
    rules = " and ".join(str(rule).strip() for rule in request.constraints)
    text = f"{request.count} x {request.name}" + (f" ({part})" if part else "")
    return text + (f" with {rules}" if rules else "")


def inventory(node: Node, *requests: DeviceRequest) -> str:
    """The node's devices, with the attributes that these requests test."""
    tested = {r.attribute for each in requests for r in each.constraints if ".attr." in r.attribute}
    sized = (name for each in requests for name in ("memory", "tiles") if getattr(each, name))
    tested |= {f"${{device.attr.{name}}}" for name in sized}

    def entry(group: DeviceGroup) -> str:
        healthy = sum(each.healthy for each in group.instances)
        notes = [f"{each} is {_resolve(group, each) or 'not set'}" for each in sorted(tested)]
        if "${device.attr.memory}" in tested and "memory" in group.attributes and not group.memory:
            notes.append("that is no amount of bytes, such as 16 GiB")
        if used := [f"{n:,} MiB of {card}" for card, n in group.used_memory.items() if n]:
            notes.append(f"something else uses {listed(used)}")
        out = Counter(each.disabled for each in group.instances if not each.healthy)
        notes += [
            f"{n} more {'disabled' if by_hand else 'unhealthy'}" for by_hand, n in out.items()
        ]
        return f"{healthy} x {group.key}" + (f" ({'; '.join(notes)})" if notes else "")

    return listed(map(entry, node.devices)) if node.devices else "no devices"
