"""Nodes as `node status --json` prints them, Steppe's or Nomad's, read as copies for a what-if.

A copy is simulated, and needs no heartbeat. It takes work only if the original does.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import attrs

from ..agents import AGENT_ID
from ..codec.nomad_json import lookup
from ..codec.reader import salvage
from ..errors import Fault, InvalidInput
from ..faults import Faults
from ..fields import JsonObject, UnknownKeys, field, one_of
from ..fields.scalars import text
from ..frozen import EMPTY
from ..node import (
    CardMark,
    CardPolicy,
    DeviceGroup,
    DeviceInstance,
    DrainWindow,
    Driver,
    HostNetwork,
    Node,
    NodePlugin,
    NodeStatus,
    NodeVolume,
    Reserved,
)
from ..syntax.dates import read_moment
from ..validation.node import check_node, validate_nodes

_SUBJECT = "the node file"
_STUB = (
    "has no NodeResources, as in the list that `nomad node status -json` prints; save each node "
    "with `nomad node status -json ID`, and give all those files"
)


class _Part(JsonObject, unknown=UnknownKeys.PASSED, json_paths=True):
    """Of all that Nomad says of a node, only what decides placements is read."""


class _Cpu(_Part):
    cpu_shares: int = 0
    total_cpu_cores: int = 0


class _Memory(_Part):
    memory: int = field(0, json="MemoryMB")


class _Disk(_Part):
    disk: int = field(0, json="DiskMB")


class _Amounts(_Part):
    cpu: _Cpu = _Cpu()
    memory: _Memory = _Memory()
    disk: _Disk = _Disk()


class _Ports(_Part):
    reserved_host_ports: str = ""


class _Reserved(_Amounts):
    networks: _Ports = _Ports()


class _Link(_Part):
    mode: str = "host"
    device: str = "eth0"
    address: str = field("", json="IP")
    mbits: int = field(0, json="MBits")


class _Address(_Part):
    alias: str = "default"
    address: str = field("", required=True)


class _Interface(_Part):
    mode: str = "host"
    device: str = "eth0"
    speed: int = 0
    addresses: Sequence[_Address] = ()


class _Value(_Part):
    """A device's attribute, which has one of four types."""

    whole: int | None = field(None, json="Int")
    number: float | None = field(None, json="Float")
    text: str | None = field(None, json="String")
    truth: bool | None = field(None, json="Bool")
    unit: str = ""

    def __str__(self) -> str:
        if self.truth is not None:
            return str(self.truth).lower()
        given = (each for each in (self.whole, self.number, self.text) if each is not None)
        return f"{next(given, '')} {self.unit}".rstrip()


class _Card(_Part):
    id: str
    healthy: bool = True
    health_description: str = ""
    files: Sequence[str] = ()
    mounts: Sequence[str] = ()


class _Cards(_Part):
    vendor: str
    type: str
    name: str
    instances: Sequence[_Card] = ()
    attributes: Mapping[str, _Value] = EMPTY
    shares: int | None = None
    policy: CardPolicy = CardPolicy.PACKED
    used_memory: Mapping[str, int] = EMPTY


class _Resources(_Amounts):
    networks: Sequence[_Link] = ()
    node_networks: Sequence[_Interface] = ()
    min_dynamic_port: int = 0
    max_dynamic_port: int = 0
    devices: Sequence[_Cards] = ()
    named: Mapping[str, int] = EMPTY


class _Driver(_Part):
    detected: bool = False
    healthy: bool = False


class _Volume(_Part):
    path: str = ""
    read_only: bool = False


class _Segments(_Part):
    segments: Mapping[str, str] = EMPTY


class _PluginNode(_Part):
    max_volumes: float = 0
    """Nomad writes no limit as the largest whole number, which tools such as jq round up."""
    accessible_topology: _Segments = _Segments()


class _Plugin(_Part):
    healthy: bool = False
    requires_controller_plugin: bool = False
    node_info: _PluginNode = _PluginNode()


class _Window(_Part):
    start: datetime = field(parse=read_moment)
    end: datetime | None = field(None, parse=read_moment)
    deadline: timedelta | None = None
    ignore_system_jobs: bool = False
    meta: Mapping[str, str] = EMPTY
    begun: bool = False
    reopens: bool = False


class _Mark(_Part):
    since: datetime = field(parse=read_moment)
    message: str = ""
    fault: str | None = field(None, parse=text)


class _Printed(_Part):
    id: str
    name: str
    datacenter: str = "dc1"
    node_pool: str = "default"
    node_class: str = ""
    status: str = field("ready", one_of(*NodeStatus))
    scheduling_eligibility: str = field("eligible", one_of("eligible", "ineligible"))
    drain: bool = False
    attributes: Mapping[str, str] = EMPTY
    meta: Mapping[str, str] = EMPTY
    drivers: Mapping[str, _Driver] = EMPTY
    features: Sequence[str] | None = None
    node_max_allocs: int = 0
    node_resources: _Resources
    reserved_resources: _Reserved = _Reserved()
    host_volumes: Mapping[str, _Volume] = EMPTY
    plugins: Mapping[str, _Plugin] = field(EMPTY, json="CSINodePlugins")
    controllers: Mapping[str, _Plugin] = field(EMPTY, json="CSIControllerPlugins")
    windows: Sequence[_Window] = ()
    disabled_cards: Mapping[str, _Mark] = EMPTY


def is_printed(entry: Any) -> bool:
    """Tell a node that was printed from an entry of a node file."""
    return any(lookup(entry, key) is not None for key in ("NodeResources", "SchedulingEligibility"))


def copies_of(printed: Sequence[Any]) -> list[Node]:
    """Read nodes. Raises InvalidInput with every fault, at paths like `[3].NodeResources.Cpu`."""
    faults, nodes = Faults(), []
    for number, each in enumerate(printed):
        if is_printed(each) and lookup(each, "NodeResources") is None:
            raise InvalidInput(_SUBJECT, [Fault(f"[{number}]", _STUB)])
    for at, each in faults.each("", printed):
        known, read = len(faults.found), salvage(_Printed, each, at)
        if len(faults.found) == known:
            nodes.append(_copy(read))
            check_node(at, nodes[-1])
    faults.raise_any(_SUBJECT)
    validate_nodes(nodes)
    return nodes


def _copy(node: _Printed) -> Node:
    has, kept = node.node_resources, node.reserved_resources
    counted = node.attributes.get("cpu.numcores", "")
    modes = (each.mode for each in (*has.networks, *has.node_networks))
    ports = {name: getattr(has, name) for name in ("min_dynamic_port", "max_dynamic_port")}
    return Node(
        id=node.id,
        name=node.name,
        datacenter=node.datacenter,
        pool=node.node_pool,
        node_class=node.node_class,
        cpu=has.cpu.cpu_shares,
        cores=has.cpu.total_cpu_cores or (int(counted) if counted.isdecimal() else 1),
        memory=has.memory.memory,
        disk=has.disk.disk,
        max_allocs=node.node_max_allocs,
        reserved=Reserved(
            cpu=kept.cpu.cpu_shares,
            memory=kept.memory.memory,
            disk=kept.disk.disk,
            ports=kept.networks.reserved_host_ports,
        ),
        attributes={key: value for key, value in node.attributes.items() if key != AGENT_ID},
        meta=node.meta,
        drivers={
            k: Driver(detected=d.detected, healthy=d.healthy) for k, d in node.drivers.items()
        },
        features=node.features,
        network_modes=[*dict.fromkeys(["host", *modes])],
        networks=[*_networks(has)] or [HostNetwork()],
        **{name: port for name, port in ports.items() if port},
        devices=[*map(_group, has.devices)],
        named=has.named,
        host_volumes={key: NodeVolume(**vars(each)) for key, each in node.host_volumes.items()},
        csi_plugins={
            key: _plugin(own, node.controllers.get(key)) for key, own in node.plugins.items()
        },
        simulated=True,
        status=NodeStatus.READY if node.status == "ready" else NodeStatus.DOWN,
        eligible=node.scheduling_eligibility == "eligible" and not node.drain,
        windows=[DrainWindow(**attrs.asdict(each)) for each in node.windows],
        disabled={key: CardMark(**vars(each)) for key, each in node.disabled_cards.items()},
    )


def _networks(has: _Resources) -> Iterator[HostNetwork]:
    """Before host networks had names, Nomad listed only links."""
    speeds = {each.device: each.mbits for each in has.networks}
    named = [(own, each) for own in has.node_networks for each in own.addresses]
    for own, each in named:
        mbits = own.speed or speeds.get(own.device) or HostNetwork().mbits
        yield HostNetwork(name=each.alias, address=each.address, device=own.device, mbits=mbits)
    for link in () if named else (each for each in has.networks if each.address):
        yield HostNetwork(address=link.address, device=link.device, mbits=link.mbits)


def _group(cards: _Cards) -> DeviceGroup:
    instances = [
        DeviceInstance(each.id, each.healthy, each.health_description, each.files, each.mounts)
        for each in cards.instances
    ]
    attributes = {name: str(value) for name, value in cards.attributes.items()}
    return DeviceGroup(**vars(cards) | {"instances": instances, "attributes": attributes})


def _plugin(plugin: _Plugin, controller: _Plugin | None) -> NodePlugin:
    most = plugin.node_info.max_volumes
    return NodePlugin(
        healthy=plugin.healthy,
        max_volumes=int(most) if most < 2**62 else 0,
        topology=plugin.node_info.accessible_topology.segments,
        requires_controller=plugin.requires_controller_plugin,
        controller=controller is not None and controller.healthy,
    )
