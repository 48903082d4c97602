"""What nodes, cards, volumes and queues have, and what is taken of that."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from ...structs import Allocation, Node
from ...structs.volume import Claim, CSIPlugin, CSIVolume, HostVolume

Volume = CSIVolume | HostVolume


@attrs.frozen(kw_only=True)
class VolumeStatus:
    """A volume, with where it is and who claims it."""

    volume: CSIVolume | HostVolume
    claims: Sequence[Claim]
    holders: Sequence[Allocation]
    """The allocations of the claims, if they were asked for."""
    plugin: CSIPlugin
    """Of a CSI volume. That of a host volume has no ID."""
    node: Node | None
    """Of a host volume, unless it has been purged."""


@attrs.frozen
class NodeAmounts:
    """Some of a node's room."""

    cpu: int
    """In MHz."""
    memory: int
    """In MB."""
    disk: int
    """In MB."""


@attrs.frozen
class CardAmounts:
    """Some of a card's room."""

    millicores: int
    """A whole card has 1,000."""
    memory: int
    """In MiB. A card that does not say how much it has counts as having 0."""
    tiles: int
    """A card that does not say how many it has counts as having 1."""


@attrs.frozen(kw_only=True)
class CardUsage:
    """What one card has, and what is taken of that."""

    id: str
    """The card's ID."""
    device: str
    """Its group's `vendor/type/model`."""
    healthy: bool
    """If it is not, nothing of it is free."""
    capacity: CardAmounts
    """All that it has."""
    booked: CardAmounts
    """What live allocations hold. One that has the whole card holds all of it."""
    releasing: CardAmounts
    """What stopped allocations hold until they have ended."""
    used_memory: int
    """The MiB that something other than an allocation uses."""
    free: CardAmounts
    """What is left beside all of those."""


@attrs.frozen(kw_only=True)
class NodeUsage:
    """What one node has, and what is taken of that."""

    node_id: str
    """The node's ID."""
    capacity: NodeAmounts
    """What it has, less what it reserves for itself."""
    booked: NodeAmounts
    """What live allocations hold."""
    releasing: NodeAmounts
    """What stopped allocations hold until they have ended."""
    free: NodeAmounts
    """What is neither booked nor releasing."""
    cards: Sequence[CardUsage]
    """One for each of its devices, in their order."""


class NodeLoad(NamedTuple):
    """A node, with what is booked on it and what it has, in MHz, MB and millicores."""

    node: Node
    cpu: int
    memory: int
    gpu: int
    """Only healthy GPUs count, here and in its capacity."""
    cpu_capacity: int
    memory_capacity: int
    gpu_capacity: int
    allocations: int
    unhealthy: int
    """How many of its cards are."""
    cards: Sequence[int]
    """What is booked of each of its devices, in their order."""


@attrs.frozen(kw_only=True)
class QueueLoad:
    """A queue's amounts, its descendants' included, by `cpu_mhz`, `memory_mb` and `gpus`."""

    queue: str
    """Its name."""
    share: Mapping[str, float]
    """What it is due now."""
    held: Mapping[str, float]
    """What its live allocations hold."""
    waiting: Mapping[str, float]
    """What its waiting work asks for, even beyond its limit."""


@attrs.frozen(kw_only=True)
class Totals:
    """The whole cluster in figures. Room and cards are those of the nodes that are not down."""

    nodes: Mapping[str, int]
    jobs: Mapping[str, int]
    evaluations: Mapping[str, int]
    deployments: Mapping[str, int]
    allocations: Mapping[str, int]
    """These five are by status. Allocations that have ended are left out."""
    capacity: Mapping[str, int]
    booked: Mapping[str, int]
    releasing: Mapping[str, int]
    """These three are by resource: `cpu_mhz`, `memory_mb` and `disk_mb`."""
    device_capacity: Mapping[str, float]
    device_unhealthy: Mapping[str, float]
    device_booked: Mapping[str, float]
    """These three are in cards, by `vendor/type/model`."""
