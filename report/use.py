"""What is booked on nodes, and what state they are in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .. import control
from ..control.values import NodeLoad
from ..structs import Node
from ..structs.limits import WHOLE_DEVICE
from ..structs.node import DeviceGroup, DeviceInstance, NodeStatus
from . import words

STATES = (
    *("down", "disconnected", "draining", "maintenance", "ineligible", "initializing"),
    *("reserved", "ready"),
)
"""The most troubling first."""
OPEN = STATES[-2:]
"""Those in which a node takes work."""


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

    def __init__(self, cluster: control.Reader) -> None:
        self.holders = {n: each.job_id for each in cluster.reservations() for n in each.node_ids}
        """By node ID, the job that it is reserved for."""
        self.loads = cluster.node_loads()
        self.nodes = [each.node for each in self.loads]
        self.states = [state_of(node, node.id in self.holders) for node in self.nodes]

    def open_use(self, rows: Sequence[int]) -> dict[str, Use]:
        """Add up those of some nodes that take work. The others' room is free for nobody."""
        return use_of([self.loads[row] for row in rows if self.states[row] in OPEN])


def use_of(loads: Sequence[NodeLoad]) -> dict[str, Use]:
    """Add up some nodes. Unhealthy GPUs count neither as booked nor as capacity."""
    cpu, memory, gpus, *has = map(sum, zip((0,) * 6, *[each[1:7] for each in loads], strict=True))
    return {
        "gpu": Use("gpu", gpus / WHOLE_DEVICE, has[2] // WHOLE_DEVICE),
        "cpu": Use("cpu", cpu, has[0]),
        "memory": Use("memory", memory, has[1]),
    }


def card_bookings(load: NodeLoad) -> list[CardBooking]:
    """List a node's cards."""
    cards = ((group, each) for group in load.node.devices for each in group.instances)
    return [CardBooking(*card, n / WHOLE_DEVICE) for card, n in zip(cards, load.cards, strict=True)]


def state_of(node: Node, is_reserved: bool) -> str:
    """Give a node one of `STATES`."""
    if node.ready:
        return "reserved" if is_reserved else "ready"
    if node.window:
        return "maintenance"
    if node.status is not NodeStatus.READY:
        return str(node.status)
    return "draining" if node.drain else "ineligible"
