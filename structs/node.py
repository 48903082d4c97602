"""A node: a machine that offers resources. Units are MHz, MB and Mbit/s."""

import re
import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from fractions import Fraction
from functools import cached_property
from hashlib import blake2b
from typing import Any

import attrs

from . import limits, names
from .caches import MIB, cached, weigh_ports
from .fields import UnknownKeys, at_least, between, declare, field, json_form, one_of, other_than
from .fields.bounds import NAME, POSITIVE, SHORT_NAME, name_without, parsed_by
from .fields.scalars import expect, text
from .frozen import EMPTY, as_tuple, map_field, tuple_field
from .limits import MAX_PORT, WHOLE_DEVICE
from .names import MYPY
from .settings import ALL_POOLS
from .syntax.duration import parse_duration
from .syntax.operators import parse_quantity

_NODE_IDS = uuid.UUID("6f1d3c52-7b0e-4d8a-9c41-5e2a8b7d0f13")
PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
IN_NODE_FILE = json_form(unknown=UnknownKeys.FORBIDDEN, snake_case=True)
FEATURES = (
    *("action", "artifact", "consul", "csi_plugin", "csi_volume", "dispatch_payload", "dns"),
    *("identity", "migrate_disk", "numa", "schedule", "secret", "service"),
    *("shutdown_delay", "stop_on_client_after", "task_user", "template", "vault", "volume_mount"),
)
"""The parts of a job that an executor may lack. `blocks/features.py` finds them."""
DISABLED = "disabled"
_NOT_ALL = other_than(ALL_POOLS, f'"{ALL_POOLS}" is for jobs; no node may be in it')
_ID_FROM_NAME = attrs.Factory(lambda node: derived_id(node.name), takes_self=True)


def derived_id(name: str) -> str:
    """Make the ID of a node that gives none."""
    return str(uuid.uuid5(_NODE_IDS, name))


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
    """Read such a list as ranges, which is quick however many ports they hold."""
    spans = []
    for part in filter(None, (each.strip() for each in text.split(","))):
        match = re.fullmatch(r"([0-9]{1,5})(?:\s*-\s*([0-9]{1,5}))?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or span.start < 1 or span[-1] > MAX_PORT:
            raise ValueError(f'"{part}" is not a port or a range of ports from 1 to {MAX_PORT}')
        spans.append(span)
    return spans


def _read_ports(plain: Any) -> str:
    return str(plain) if type(plain) is int else text(plain)


def _read_ttl(plain: Any) -> timedelta:
    return parse_duration(expect(plain, str, 'a duration such as "30s"'))


if MYPY:
    NodeStatus = names.NodeStatusName


class NodeStatus(StrEnum):
    """Whether a node is in contact, and ready for work."""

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
    force_at: datetime | None = field(None, json="ForceDeadline")
    """When whatever is left is stopped."""


@attrs.frozen(kw_only=True)
class DrainRecord:
    """A node's latest drain, which is `draining`, `complete` or `canceled`."""

    status: str
    started_at: datetime
    updated_at: datetime
    meta: Mapping[str, str] = map_field()


@attrs.frozen(kw_only=True)
class DrainWindow:
    """A time for which a node is booked for maintenance."""

    start: datetime
    """When its drain begins. Until then it takes only work whose time limit ends before."""
    end: datetime | None = None
    """When it takes work again. With None it stays closed, as after any drain."""
    deadline: timedelta | None = timedelta(0)
    """How long after the start whatever is left is stopped. With None, it is waited for."""
    ignore_system_jobs: bool = False
    """Whether system jobs run on."""
    meta: Mapping[str, str] = map_field()
    """What is recorded with its drain, such as a `message`."""
    begun: bool = False
    """Whether it is under way."""
    reopens: bool = False
    """Whether it is under way, and no operator has closed the node apart from it."""

    @property
    def next_time(self) -> datetime:
        """Its start, or once it has begun, its end."""
        return self.end if self.begun and self.end else self.start

    def overlaps(self, other: "DrainWindow") -> bool:
        """Say whether either starts within the other."""
        first, second = (self, other) if self.start <= other.start else (other, self)
        return second.start == first.start or second.start < (first.end or first.start)


@attrs.frozen(kw_only=True)
class CardMark:
    """An operator's order that a card be handed out no more."""

    since: datetime
    """When it was given."""
    message: str = ""
    """Why."""
    fault: str | None = None
    """If the node itself calls the card unhealthy too, its reason."""


@IN_NODE_FILE
@attrs.frozen(kw_only=True)
class Reserved:
    """What the node keeps for itself. `ports` reads like `22,8000-8010`."""

    cpu: int = 0
    memory: int = 0
    disk: int = 0
    ports: str = field("", parsed_by(port_spans), parse=_read_ports)


@attrs.frozen(kw_only=True)
class Driver:
    """A task driver, as one node reports it."""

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
    """One device, such as a card."""

    id: str
    healthy: bool = True
    reason: str = field("", json="HealthDescription")
    files: Sequence[str] = tuple_field()
    """The device files that its holder needs, such as `/dev/dri/card0`."""
    mounts: Sequence[str] = tuple_field()
    """The paths that its holder gets read-only."""
    pci_address: str = field("", shown=False)
    """Such as `0000:3b:00.0`. Level Zero counts a task's cards in this order."""

    @property
    def disabled(self) -> bool:
        """Whether it is not `healthy` because an operator has disabled it."""
        return not self.healthy and self.reason.partition(":")[0] == DISABLED


class CardPolicy(StrEnum):
    """Which of a node's cards an ask gets. Ties go to the one listed first."""

    PACKED = "packed"
    BALANCED = "balanced"
    NONE = "none"


@attrs.frozen(kw_only=True)
class DeviceGroup:
    """Devices of one model. An attribute such as `80 GiB` is read as a number and a unit."""

    vendor: str = attrs.field(metadata=declare(name_without("/")))
    type: str = attrs.field(metadata=declare(name_without("/")))
    name: str = attrs.field(metadata=declare(NAME))
    instances: Sequence[DeviceInstance] = tuple_field()
    attributes: Mapping[str, str] = map_field()
    shares: int | None = field(None, between(1, WHOLE_DEVICE))
    """The most holders that a card may have. A plain ask then books one such share."""
    policy: CardPolicy = attrs.field(default=CardPolicy.PACKED, converter=CardPolicy)
    used_memory: Mapping[str, int] = map_field()
    """By card ID, the MiB that something other than an allocation uses."""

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


@IN_NODE_FILE
@attrs.frozen(kw_only=True)
class NodeVolume:
    """A host volume that is part of the node's own description."""

    path: str = ""
    read_only: bool = False


@IN_NODE_FILE
@attrs.frozen(kw_only=True)
class NodePlugin:
    """A CSI plugin as one node runs it. A `max_volumes` of 0 means no limit."""

    healthy: bool = True
    """Whether it works on this node."""
    max_volumes: int = field(0, between(0, 2**62))
    """The most volumes that it can attach here."""
    topology: Mapping[str, str] = map_field()
    """Where the node is, in the plugin's own terms."""
    requires_controller: bool = False
    """Whether its volumes need a healthy controller somewhere."""
    controller: bool = False
    """Whether this node runs such a controller."""


@IN_NODE_FILE
@attrs.frozen(kw_only=True, slots=False)
class Node:
    """A machine that offers resources. A node file may give any field that is not `internal`."""

    name: str = attrs.field(metadata=declare(NAME))
    """For people to read. Wherever a node is meant, it will do for the ID."""
    id: str = field(_ID_FROM_NAME, name_without(" "), internal=True)
    """Unique in the cluster. By default it follows from the name."""
    cpu: int = attrs.field(metadata=declare(at_least(1)))
    """The MHz of all its cores together."""
    memory: int = attrs.field(metadata=declare(at_least(1)))
    """In MB."""
    disk: int = attrs.field(metadata=declare(at_least(1)))
    """In MB."""
    cores: int = field(1, between(1, limits.CORES_IN_NODE))
    """How many cores it has."""
    max_allocs: int = field(0, at_least(0))
    reserved: Reserved = Reserved()
    datacenter: str = field("dc1", name_without("*"))
    """The datacenter that it is in."""
    pool: str = field("default", SHORT_NAME, _NOT_ALL)
    """The node pool that it is in."""
    node_class: str = field("", json="class")
    """A label for its kind, which rules read as `${node.class}`."""
    attributes: Mapping[str, str] = map_field()
    """Facts about it, which rules read as `${attr.NAME}`."""
    meta: Mapping[str, str] = map_field()
    """Your own keys and values, which rules read as `${meta.NAME}`."""
    drivers: Mapping[str, Driver] = field(EMPTY, internal=True)
    features: Sequence[str] | None = attrs.field(
        default=None,
        converter=attrs.converters.optional(as_tuple),
        metadata=declare(one_of(*FEATURES)),
    )
    """The parts of a job that its executor acts on, such as `template`. None stands for all."""
    users: Sequence[str] = field((), NAME)
    """If there are any, it takes only the jobs that these users submitted."""
    network_modes: Sequence[str] = tuple_field(["host"])
    networks: Sequence[HostNetwork] = field((HostNetwork(),), internal=True)
    min_dynamic_port: int = field(20000, between(1, MAX_PORT))
    max_dynamic_port: int = 32000
    devices: Sequence[DeviceGroup] = field((), internal=True)
    """Its cards and other devices, in a group for each model."""
    named: Mapping[str, int] = map_field()
    """What it counts by name, such as licences, and how many it has of each."""
    host_volumes: Mapping[str, NodeVolume] = map_field()
    csi_plugins: Mapping[str, NodePlugin] = map_field()
    simulated: bool = False
    """Whether Steppe plays its executor."""
    heartbeat_ttl: timedelta | None = field(None, POSITIVE, parse=_read_ttl)
    """How long it may be silent before it is given up. With None, for ever."""
    status: NodeStatus = attrs.field(
        default=NodeStatus.READY, converter=NodeStatus, metadata=declare(internal=True)
    )
    """`initializing`, `ready`, `disconnected` or `down`."""
    eligible: bool = field(True, internal=True)
    """Whether it is open to new work."""
    trouble: str = field("", internal=True)
    """What keeps it from taking new work for now, as its executor has found."""
    drain: Drain | None = field(None, internal=True)
    """The order to empty it, while that lasts."""
    last_drain: DrainRecord | None = field(None, internal=True)
    windows: Sequence[DrainWindow] = field((), internal=True)
    """Its maintenance windows that have not ended, earliest first."""
    disabled: Mapping[str, CardMark] = field(EMPTY, internal=True)
    """The cards that an operator has disabled, by `vendor/type/ID`. They are not `healthy`."""
    create_index: int = field(0, internal=True)
    modify_index: int = field(0, internal=True)

    @property
    def ready(self) -> bool:
        """Whether it takes new work."""
        is_open = self.eligible and self.drain is None and not self.trouble
        return self.status is NodeStatus.READY and is_open

    @property
    def window(self) -> DrainWindow | None:
        """The maintenance window that is under way."""
        return self.windows[0] if self.windows and self.windows[0].begun else None

    @property
    def closes_at(self) -> datetime | None:
        """When its next maintenance window begins."""
        return next((w.start for w in self.windows if not w.begun), None) if self.windows else None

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
