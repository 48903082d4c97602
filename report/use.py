"""What is booked on nodes, and what state they are in."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from .. import control
from ..structs import Node
from ..structs.limits import WHOLE_DEVICE
from ..structs.node import DeviceGroup, DeviceInstance, NodeStatus
from ..structs.resources import Footprint
from ..structs.settings import GPU
from . import words

STATES = ("down", "disconnected", "draining", "ineligible", "initializing", "reserved", "ready")
"""The most troubling first."""


class Use(NamedTuple):
    """How much of a resource is booked, in GPUs, MHz or MB."""

    resource: str
    booked: float
    capacity: float

    @property
    def part(self) -> float:
        return min(self.booked / self.capacity, 1) if self.capacity > 0 else 0

    def __str__(self) -> str:
        return words.part_of(self.booked, self.capacity, self.resource)


class CardBooking(NamedTuple):
    """A card, and the part of it that is booked."""

    group: DeviceGroup
    instance: DeviceInstance
    part: float


class Bookings:
    """What each of a cluster's nodes holds. A node is given by its row, or position, in `nodes`."""

    def __init__(self, cluster: control.Reader, reserved: Collection[str]) -> None:
        self.nodes = nodes = cluster.nodes()
        usage = cluster.usage_by_node([each.id for each in nodes])
        self.booked = [usage[each.id].booked for each in nodes]
        self.states = [_state(node, node.id in reserved) for node in nodes]
        self.cards = [*map(_cards, nodes, self.booked)]
        self.unhealthy = [sum(not each.instance.healthy for each in own) for own in self.cards]

    def use(self, rows: Sequence[int]) -> dict[str, Use]:
        """Add up some nodes. Unhealthy GPUs count neither as booked nor as capacity."""
        nodes, booked = [self.nodes[row] for row in rows], [self.booked[row] for row in rows]
        cards = (each for row in rows for each in self.cards[row] if each.instance.healthy)
        gpus = [each.part for each in cards if each.group.type == GPU]
        return {
            "cpu": Use("cpu", sum(b.cpu for b in booked), sum(n.usable[0] for n in nodes)),
            "memory": Use("memory", sum(b.memory for b in booked), sum(n.usable[1] for n in nodes)),
            "gpu": Use("gpu", round(sum(gpus), 3), len(gpus)),
        }


def _cards(node: Node, booked: Footprint) -> list[CardBooking]:
    return [
        CardBooking(group, each, booked.amount(("device", group.key, each.id)) / WHOLE_DEVICE)
        for group in node.devices
        for each in group.instances
    ]


def _state(node: Node, reserved: bool) -> str:
    if node.status is not NodeStatus.READY:
        return str(node.status)
    if node.ready:
        return "reserved" if reserved else "ready"
    return "draining" if node.drain else "ineligible"
