"""What is booked on nodes, and what state they are in. It reads only the node table."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ..state.columns.fleet import CHARGED, Ints
from ..state.columns.table import NodeTable
from ..structs import DeviceGroup, DeviceInstance, Node, NodeStatus
from ..structs.queues import RESOURCES
from ..structs.resources import WHOLE_DEVICE
from . import words

STATES = ("down", "disconnected", "draining", "ineligible", "initializing", "reserved", "ready")
"""The most troubling first."""


class Use(NamedTuple):
    """In GPUs, MHz or MB."""

    resource: str
    booked: float
    capacity: float

    @property
    def part(self) -> float:
        return min(self.booked / self.capacity, 1) if self.capacity > 0 else 0

    def __str__(self) -> str:
        return words.part_of(self.booked, self.capacity, self.resource)


class Card(NamedTuple):
    group: DeviceGroup
    instance: DeviceInstance
    part: float


class Bookings:
    """Nodes are given by their rows."""

    def __init__(self, table: NodeTable, reserved: Collection[str]) -> None:
        fleet = table.fleet
        self.nodes = fleet.nodes
        self.states = [_state(node, node.id in reserved) for node in fleet.nodes]
        self.unhealthy: list[int] = fleet.cards.by_node(~fleet.cards.healthy).tolist()
        self._amounts: Ints = np.stack([table.booked.amounts[CHARGED], fleet.chargeable])
        self._parts: list[float] = (table.booked.cards.millicores / WHOLE_DEVICE).tolist()
        self._starts: list[int] = np.searchsorted(fleet.cards.row, range(len(fleet) + 1)).tolist()

    def use(self, rows: Sequence[int]) -> dict[str, Use]:
        """Unhealthy GPUs count neither as booked nor as capacity."""
        booked, capacity = self._amounts[:, :, rows].sum(axis=2, dtype=float).tolist()
        scales = (1, 1, WHOLE_DEVICE)
        return {
            resource: Use(resource, part / scale, whole / scale)
            for resource, part, whole, scale in zip(
                RESOURCES, booked, capacity, scales, strict=True
            )
        }

    def parts(self, row: int) -> list[float]:
        """How much of each of its cards is booked, from 0 to 1."""
        return self._parts[self._starts[row] : self._starts[row + 1]]

    def cards(self, row: int) -> list[Card]:
        own = ((group, each) for group in self.nodes[row].devices for each in group.instances)
        return [Card(*card, part) for card, part in zip(own, self.parts(row), strict=True)]


def _state(node: Node, reserved: bool) -> str:
    if node.status is not NodeStatus.READY:
        return str(node.status)
    if node.ready:
        return "reserved" if reserved else "ready"
    return "draining" if node.drain else "ineligible"
