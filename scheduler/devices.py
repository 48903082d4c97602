"""Picking whole devices on one node."""

from typing import NamedTuple

from ..structs import Affinity, AllocatedDevice, Constraint, DeviceGroup, DeviceRequest, Node
from ..structs.footprint import WHOLE_DEVICE
from ..structs.operators import EQUAL, UNEQUAL, holds, split_set
from ..structs.quantities import holds_typed
from .items import Shortage, Taken
from .targets import is_target
from .verdict import listed

IDS = "${device.ids}"


class Offer(NamedTuple):
    """A group that matches a request, its healthy instances, and the affinity weights it meets."""

    group: DeviceGroup
    ids: list[str]
    weight: int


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


def _is_named(group: DeviceGroup, name: str) -> bool:
    parts = name.split("/", 2)
    return parts == (
        [group.type] if len(parts) == 1 else [group.vendor, group.type, group.name][: len(parts)]
    )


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
    return any(IDS in (r.attribute, r.value) for r in (*request.constraints, *request.affinities))


def offers(node: Node, request: DeviceRequest) -> list[Offer]:
    """Best first, and then by name."""
    rules = request.constraints
    found = [
        Offer(
            group,
            [
                i.id
                for i in group.instances
                if i.healthy and all(_id_allowed(i.id, r) for r in rules)
            ],
            sum(each.weight for each in request.affinities if _meets(group, each)),
        )
        for group in node.devices
        if _is_named(group, request.name) and all(_meets(group, rule) for rule in rules)
    ]
    return sorted(found, key=lambda offer: (-offer.weight, offer.group.key))


def sources(found: list[Offer]) -> list[list[Offer]]:
    """What may serve a request, in order: each group alone, then each vendor's groups together."""
    by_vendor: dict[str, list[Offer]] = {}
    for offer in found:
        by_vendor.setdefault(offer.group.vendor, []).append(offer)
    return [[offer] for offer in found] + [each for each in by_vendor.values() if len(each) > 1]


def free_in(source: list[Offer], taken: Taken) -> list[tuple[Offer, str]]:
    return [(o, each) for o in source for each in o.ids if not taken["device", o.group.key, each]]


def pick_devices(
    node: Node, request: DeviceRequest, taken: Taken
) -> tuple[list[AllocatedDevice], float] | Shortage:
    """The instances, and the affinity weight that they meet on average."""
    if request.count < 1:
        return Shortage(
            "devices: invalid request of zero devices", describe(request), "no such ask"
        )
    found, most = offers(node, request), 0
    for source in sources(found):
        free = free_in(source, taken)
        if len(free) >= request.count:
            return _take(source, free[: request.count], taken)
        most = max(most, len(free))
    reason = "no devices match request" if node.devices else "no devices available"
    have = (
        f"{most} of {sum(len(offer.ids) for offer in found)} free"
        if found
        else inventory(node, request)
    )
    return Shortage(f"devices: {reason}", describe(request), have, 1 - most / request.count)


def _take(
    source: list[Offer], chosen: list[tuple[Offer, str]], taken: Taken
) -> tuple[list[AllocatedDevice], float]:
    given = []
    for offer in source:
        group = offer.group
        if ids := [each for owner, each in chosen if owner is offer]:
            given.append(
                AllocatedDevice(vendor=group.vendor, type=group.type, name=group.name, ids=ids)
            )
        for each in ids:
            taken.add(("device", group.key, each), WHOLE_DEVICE)
    return given, sum(offer.weight for offer, _ in chosen) / len(chosen)


def describe(request: DeviceRequest) -> str:
    rules = " and ".join(str(rule).strip() for rule in request.constraints)
    return f"{request.count} x {request.name}" + (f" with {rules}" if rules else "")


def inventory(node: Node, *requests: DeviceRequest) -> str:
    """The node's devices, with the attributes that these requests test."""
    tested = {r.attribute for each in requests for r in each.constraints if ".attr." in r.attribute}

    def entry(group: DeviceGroup) -> str:
        healthy = sum(each.healthy for each in group.instances)
        notes = [f"{each} is {_resolve(group, each) or 'not set'}" for each in sorted(tested)]
        notes += [f"{len(group.instances) - healthy} more unhealthy"] * (
            healthy < len(group.instances)
        )
        return f"{healthy} x {group.key}" + (f" ({'; '.join(notes)})" if notes else "")

    return listed(map(entry, node.devices)) if node.devices else "no devices"
