"""What a task or a group asks of its node."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from .. import limits
from ..fields import field
from ..fields.bounds import NAME, NETWORK_MODE, at_least, between, one_of
from ..frozen import EMPTY, tuple_field
from .rules import Affinity, Constraint


@attrs.frozen
class Port:
    """A host port: the number in `static`, or any free one if that is 0."""

    label: str = field("", NAME, label=True)
    """Its name within the group."""
    static: int = field(0, between(0, limits.MAX_PORT), json="Value")
    """The number that it must have, or 0 for any."""
    to: int = field(0, between(-1, limits.MAX_PORT))
    """The port inside the task that it is mapped to."""
    host_network: str = "default"
    """The name of the node's network on which it is opened."""
    ignore_collision: bool = False
    """Whether others may have the same static port."""


@attrs.frozen(kw_only=True)
class Network:
    """The ports and the bandwidth that a group or a task asks for."""

    mode: str = field("host", NETWORK_MODE)
    """Such as `host` or `bridge`."""
    mbits: int = field(0, at_least(0), json="MBits")
    """The bandwidth that it books. Only a task's own network books any."""
    ports: Sequence[Port] = field((), internal=True, unordered=True)
    """The host ports that it needs."""
    extra: Mapping[str, Any] = field(EMPTY, internal=True)
    """What only an executor reads, in Nomad's JSON form."""


@attrs.frozen(cache_hash=True)
class DeviceRequest:
    """An ask for devices named `type`, `vendor/type` or `vendor/type/model`.

    With `millicores`, `memory` (MiB) or `tiles`, it is for that much of each of `count` cards.
    """

    name: str = field("", NAME, label=True)
    """Which devices will do, such as `gpu` or `nvidia/gpu/A100`."""
    count: int = field(1, at_least(1))
    """How many distinct ones it needs."""
    constraints: Sequence[Constraint] = tuple_field()
    """Rules that each must meet."""
    affinities: Sequence[Affinity] = tuple_field()
    """Preferences among those that do."""
    millicores: int | None = field(None, between(1, limits.WHOLE_DEVICE), kw_only=True)
    """The part of each card, of 1,000."""
    memory: int | None = field(None, at_least(1), json="MemoryMB", kw_only=True)
    """The MiB of each card."""
    tiles: int | None = field(None, between(1, limits.TILES_IN_CARD), kw_only=True)
    """The tiles of each card."""


@attrs.frozen(kw_only=True, cache_hash=True)
class Resources:
    """What one task asks for. It gives `cpu` or `cores`, never both."""

    cores: int = field(0, at_least(0))
    """How many whole cores it has to itself."""
    cpu: int = field(attrs.Factory(lambda self: 0 if self.cores else 100, True), json="CPU")
    """In MHz. By default 100, or 0 with `cores`."""
    memory: int = field(300, at_least(10), json="MemoryMB")
    """The MB that are booked for it."""
    memory_max: int = field(0, at_least(-1), json="MemoryMaxMB")
    """With memory oversubscription, the MB that it may burst to; -1 for no limit."""
    networks: Sequence[Network] = tuple_field()
    """The task's own ports and bandwidth. Newer jobs give ports in the group."""
    devices: Sequence[DeviceRequest] = tuple_field()
    """The cards and other devices that it needs."""
    named: Mapping[str, int] = field(EMPTY)
    """Amounts of what nodes count by name, such as licences."""
    extra: Mapping[str, Any] = field(EMPTY, internal=True)
    """What only an executor reads, in Nomad's JSON form."""


@attrs.frozen(kw_only=True)
class EphemeralDisk:
    """The disk that a group's tasks share, and whether a replacement should find it again."""

    size: int = field(300, at_least(10), json="SizeMB")
    """In MB."""
    sticky: bool = False
    """Whether a replacement prefers the same node."""
    migrate: bool = False
    """Whether an executor is to bring the data to a replacement."""


@attrs.frozen(kw_only=True)
class VolumeRequest:
    """A group's ask for a `host` or `csi` volume."""

    name: str = field("", label=True)
    """What the group's tasks know it by."""
    type: str = field("host", one_of("host", "csi"))
    """`host` or `csi`."""
    source: str = field("", NAME)
    """The host volume's name, or the CSI volume's ID."""
    read_only: bool = False
    """Whether it only reads."""
    per_alloc: bool = False
    """Whether each index has its own volume, named as in `source[2]`."""
    sticky: bool = False
    """Whether each index keeps the host volume that it first got."""
    access_mode: str = ""
    """How it is shared, such as `single-node-writer`."""
    attachment_mode: str = ""
    """`file-system` or `block-device`."""
    extra: Mapping[str, Any] = field(EMPTY, internal=True)
    """What only an executor reads, in Nomad's JSON form."""

    def source_for(self, index: int) -> str:
        return f"{self.source}[{index}]" if self.per_alloc else self.source
