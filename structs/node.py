"""A node: a machine that offers resources. Units are MHz, MB and Mbit/s."""

import re
import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from fractions import Fraction
from functools import cached_property
from hashlib import blake2b

import attrs

from . import limits
from .caches import MIB, cached, weigh_ports
from .frozen import map_field, tuple_field
from .syntax.quantities import parse_quantity

_NODE_IDS = uuid.UUID("6f1d3c52-7b0e-4d8a-9c41-5e2a8b7d0f13")
MAX_PORT = 65535
PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


def derived_id(name: str) -> str:
    """The ID of a node that gives none."""
    return str(uuid.uuid5(_NODE_IDS, name))


class NodeStatus(StrEnum):
    INITIALIZING = "initializing"
    READY = "ready"
    DISCONNECTED = "disconnected"
    DOWN = "down"


@attrs.frozen(kw_only=True)
class Drain:
    """An order to empty a node."""

    deadline: timedelta | None = None
    ignore_system_jobs: bool = False
    started_at: datetime | None = None
    force_at: datetime | None = None
    """When whatever is left is stopped."""


@attrs.frozen(kw_only=True)
class DrainRecord:
    """A node's latest drain, which is `draining`, `complete` or `canceled`."""

    status: str
    started_at: datetime
    updated_at: datetime
    meta: Mapping[str, str] = map_field()


@attrs.frozen(kw_only=True)
class Reserved:
    """What the node keeps for itself. `ports` reads like `22,8000-8010`."""

    cpu: int = 0
    memory: int = 0
    disk: int = 0
    ports: str = ""


@attrs.frozen(kw_only=True)
class Driver:
    detected: bool = True
    healthy: bool = True


@attrs.frozen(kw_only=True)
class HostNetwork:
    """One address of a node. Ports ask for it by `name`."""

    name: str = "default"
    address: str = "192.0.2.1"
    device: str = "eth0"
    mbits: int = 1000


@attrs.frozen
class DeviceInstance:
    id: str
    healthy: bool = True
    reason: str = ""
    files: Sequence[str] = tuple_field()
    """The device files that its holder needs, such as `/dev/dri/card0`."""
    mounts: Sequence[str] = tuple_field()
    """The paths that its holder gets read-only."""
    pci_address: str = ""
    """Such as `0000:3b:00.0`. Level Zero counts a task's cards in this order."""


class CardPolicy(StrEnum):
    """Which of a node's cards an ask gets. Ties go to the one listed first."""

    PACKED = "packed"
    BALANCED = "balanced"
    NONE = "none"


@attrs.frozen(kw_only=True)
class DeviceGroup:
    """Devices of one model. An attribute such as `80 GiB` is read as a number and a unit."""

    vendor: str
    type: str
    name: str
    instances: Sequence[DeviceInstance] = tuple_field()
    attributes: Mapping[str, str] = map_field()
    shares: int | None = None
    """The most holders that a card may have. A plain ask then books one such share."""
    policy: CardPolicy = attrs.field(default=CardPolicy.PACKED, converter=CardPolicy)

    @cached_property
    def memory(self) -> int:
        """Each card's, in whole MiB; 0 if the attribute is missing or is no amount of bytes."""
        return _whole(self.attributes.get("memory", ""), "bytes", 2**20)

    @cached_property
    def tiles(self) -> int:
        return _whole(self.attributes.get("tiles", ""), "number", 1) or 1

    @property
    def kind(self) -> str:
        """What `key` starts with, for every model."""
        return f"{self.vendor}/{self.type}/"

    @cached_property
    def key(self) -> str:
        return f"{self.vendor}/{self.type}/{self.name}"


@cached(1024)
def _whole(text: str, dimension: str, unit: int) -> int:
    found = parse_quantity(text)
    is_amount = found.dimension == dimension and isinstance(found.value, Fraction)
    return max(0, min(int(Fraction(found.value) / unit), limits.AMOUNT)) if is_amount else 0


@attrs.frozen(kw_only=True)
class NodeVolume:
    """A host volume that is part of the node's own description."""

    path: str = ""
    read_only: bool = False


@attrs.frozen(kw_only=True)
class NodePlugin:
    """A CSI plugin as one node runs it. A `max_volumes` of 0 means no limit."""

    healthy: bool = True
    max_volumes: int = 0
    topology: Mapping[str, str] = map_field()
    requires_controller: bool = False
    controller: bool = False


@attrs.frozen(kw_only=True, slots=False)
class Node:
    name: str
    id: str = attrs.Factory(lambda self: derived_id(self.name), takes_self=True)
    cpu: int
    memory: int
    disk: int
    cores: int = 1
    max_allocs: int = 0
    reserved: Reserved = Reserved()
    datacenter: str = "dc1"
    pool: str = "default"
    node_class: str = ""
    attributes: Mapping[str, str] = map_field()
    meta: Mapping[str, str] = map_field()
    drivers: Mapping[str, Driver] = map_field()
    network_modes: Sequence[str] = tuple_field(["host"])
    networks: Sequence[HostNetwork] = tuple_field([HostNetwork()])
    min_dynamic_port: int = 20000
    max_dynamic_port: int = 32000
    devices: Sequence[DeviceGroup] = tuple_field()
    named: Mapping[str, int] = map_field()
    """What it counts by name, such as licences, and how many it has of each."""
    host_volumes: Mapping[str, NodeVolume] = map_field()
    csi_plugins: Mapping[str, NodePlugin] = map_field()
    simulated: bool = False
    heartbeat_ttl: timedelta | None = None
    status: NodeStatus = attrs.field(default=NodeStatus.READY, converter=NodeStatus)
    eligible: bool = True
    drain: Drain | None = None
    last_drain: DrainRecord | None = None
    create_index: int = 0
    modify_index: int = 0

    @property
    def ready(self) -> bool:
        """Whether it takes new work."""
        return self.status is NodeStatus.READY and self.eligible and self.drain is None

    @cached_property
    def usable(self) -> tuple[int, int, int]:
        """Cpu, memory and disk, less what is reserved."""
        kept = self.reserved
        return self.cpu - kept.cpu, self.memory - kept.memory, self.disk - kept.disk

    @property
    def core_mhz(self) -> int:
        return self.cpu // self.cores if self.cores else 0

    @property
    def computed_class(self) -> str:
        """A digest that nodes share when only their `unique.` keys tell them apart."""
        shared = [
            sorted(item for item in each.items() if not item[0].startswith("unique."))
            for each in (self.attributes, self.meta)
        ]
        devices = sorted((each.key, sorted(each.attributes.items())) for each in self.devices)
        facts = (self.datacenter, self.node_class, self.pool, shared, devices)
        return "v1:" + blake2b(repr(facts).encode(), digest_size=8).hexdigest()


@cached(256, budget=16 * MIB, weigh=weigh_ports)
def parse_ports(text: str) -> frozenset[int]:
    """Read a list such as `22,8000-8010`, or raise ValueError."""
    ports: set[int] = set()
    end = 0
    for span in sorted(port_spans(text), key=lambda each: each.start):
        ports.update(range(max(span.start, end), span.stop))
        end = max(end, span.stop)
    return frozenset(ports)


def port_spans(text: str) -> list[range]:
    """The same list as ranges, which is quick however many ports they hold."""
    spans = []
    for part in filter(None, (each.strip() for each in text.split(","))):
        match = re.fullmatch(r"([0-9]{1,5})(?:\s*-\s*([0-9]{1,5}))?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or span.start < 1 or span[-1] > MAX_PORT:
            raise ValueError(f'"{part}" is not a port or a range of ports from 1 to {MAX_PORT}')
        spans.append(span)
    return spans
