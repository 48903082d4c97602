"""Nodes in the HTTP API's shapes. A stub is what a list gives."""

from fractions import Fraction
from typing import NamedTuple

from .. import limits
from ..codec.nomad_json import without_unset, write
from ..node import DeviceGroup, Drain, HostNetwork, Node, NodePlugin
from ..resources import CARD_MEMORY, HOLDERS, TILE_HOLDERS, Footprint, tile_kind
from ..syntax.operators import parse_quantity
from .api_allocs import Json


def node_stub(node: Node) -> Json:
    """Write a node for a list. `Simulated` is an addition to Nomad's fields."""
    volumes = {
        name: {"Name": name, "Path": each.path, "ReadOnly": each.read_only}
        for name, each in node.host_volumes.items()
    }
    return {
        "ID": node.id,
        "Name": node.name,
        "Address": node.networks[0].address if node.networks else "",
        "Datacenter": node.datacenter,
        "NodePool": node.pool,
        "NodeClass": node.node_class,
        "Version": node.attributes.get("nomad.version", ""),
        "Status": node.status.value,
        "StatusDescription": node.trouble,
        "SchedulingEligibility": "eligible" if node.eligible else "ineligible",
        "Drain": node.drain is not None,
        "LastDrain": write(node.last_drain),
        "Drivers": write(node.drivers),
        "HostVolumes": volumes or None,
        "Simulated": node.simulated,
        **({"Windows": write(node.windows)} if node.windows else {}),
        "CreateIndex": node.create_index,
        "ModifyIndex": node.modify_index,
    }


def node_json(node: Node) -> Json:
    """Write a whole node."""
    kept, plugins = node.reserved, node.csi_plugins
    modes = [{"Mode": each} for each in node.network_modes if each != "host"]
    controllers = {
        n: {"PluginID": n, "Healthy": p.healthy} for n, p in plugins.items() if p.controller
    }
    return node_stub(node) | {
        "Attributes": dict(node.attributes),
        "Meta": dict(node.meta),
        "ComputedClass": node.computed_class,
        "DrainStrategy": node.drain and _drain(node.drain),
        "HeartbeatTTL": write(node.heartbeat_ttl),
        **({} if node.features is None else {"Features": list(node.features)}),
        **({"Users": list(node.users)} if node.users else {}),
        **({"DisabledCards": write(node.disabled)} if node.disabled else {}),
        "NodeMaxAllocs": node.max_allocs,
        "NodeResources": {
            **_amounts(node.cpu, node.memory, node.disk),
            "Cpu": {"CpuShares": node.cpu, "TotalCpuCores": node.cores},
            "Networks": [*map(_network, node.networks), *modes] or None,
            "NodeNetworks": [_named_network(each) for each in node.networks] or None,
            "MinDynamicPort": node.min_dynamic_port,
            "MaxDynamicPort": node.max_dynamic_port,
            "Devices": [_devices(each) for each in node.devices] or None,
            "Named": dict(node.named) or None,
        },
        # Nomad's older form, which its exporters still read.
        "Resources": {"CPU": node.cpu, "MemoryMB": node.memory, "DiskMB": node.disk, "IOPS": 0},
        "Reserved": {"CPU": kept.cpu, "MemoryMB": kept.memory, "DiskMB": kept.disk, "IOPS": 0},
        "ReservedResources": {
            **_amounts(kept.cpu, kept.memory, kept.disk),
            "Networks": {"ReservedHostPorts": kept.ports},
        },
        "CSINodePlugins": {name: _plugin(name, node, p) for name, p in plugins.items()} or None,
        "CSIControllerPlugins": controllers or None,
    }


def _drain(drain: Drain) -> Json:
    """Write a drain. In Nomad's form a deadline of 0 means none, and forcing is negative."""
    return write(drain) | {"Deadline": 0 if drain.deadline is None else write(drain.deadline) or -1}


def booked_json(node: Node, booked: Footprint) -> Json:
    """What a node's allocations take up. Nomad leaves this sum to its clients."""
    devices = {each.key: devices_booked(each, booked) for each in node.devices}
    return {
        **_amounts(booked.cpu, booked.memory, booked.disk),
        "Allocations": booked.allocs,
        "Devices": devices or None,
        "Cards": {each.key: _cards_booked(each, booked) for each in node.devices} or None,
        "Named": {name: booked.amount(("resource", name, "")) for name in node.named} or None,
    }


class CardUse(NamedTuple):
    """What is booked on one card."""

    millicores: int
    memory: int
    holders: int
    tiles: list[int]


def card_use(used: Footprint, key: str, card: str, group: DeviceGroup | None = None) -> CardUse:
    """Work out a card's use. A whole booking has only millicores, so the group tells the rest."""
    millicores, holders = used.amount(("device", key, card)), used.amount((HOLDERS, key, card))
    if millicores and not holders:
        return CardUse(millicores, group.memory if group else 0, 1, [])
    numbers = range(limits.TILES_IN_CARD if used.amount((TILE_HOLDERS, key, card)) else 0)
    tiles = [number for number in numbers if used.amount((tile_kind(number), key, card))]
    return CardUse(millicores, used.amount((CARD_MEMORY, key, card)), holders, tiles)


def _cards_booked(group: DeviceGroup, booked: Footprint) -> Json:
    uses = {each.id: card_use(booked, group.key, each.id, group) for each in group.instances}
    return {
        card: {
            "Millicores": use.millicores,
            "MemoryMB": use.memory,
            "Holders": use.holders,
            "Tiles": use.tiles or None,
        }
        for card, use in uses.items()
    }


def devices_booked(group: DeviceGroup, booked: Footprint) -> float:
    """Add up what is booked of a group, in cards."""
    shares = sum(booked.amount(("device", group.key, each.id)) for each in group.instances)
    return _number(Fraction(shares, limits.WHOLE_DEVICE))


def _number(value: Fraction) -> float:
    return int(value) if value.denominator == 1 else float(value)


def _amounts(cpu: int, memory: int, disk: int) -> Json:
    return {"Cpu": {"CpuShares": cpu}, "Memory": {"MemoryMB": memory}, "Disk": {"DiskMB": disk}}


def _network(network: HostNetwork) -> Json:
    return {"Mode": "host", "Device": network.device, "IP": network.address, "MBits": network.mbits}


def _named_network(network: HostNetwork) -> Json:
    plain = {"Mode": "host", "Device": network.device, "Speed": network.mbits}
    return plain | {"Addresses": [{"Alias": network.name, "Address": network.address}]}


def _devices(group: DeviceGroup) -> Json:
    plain = without_unset(write(group), ["UsedMemory"])
    attributes = {name: _attribute(text) for name, text in group.attributes.items()}
    return plain | {"Instances": plain["Instances"] or [], "Attributes": attributes or None}


def _attribute(text: str) -> Json:
    """A typed value: `80 GiB` is the `Int` 80 with a `Unit`."""
    value = parse_quantity(text).value
    if isinstance(value, bool):
        return {"Bool": value, "Unit": ""}
    if isinstance(value, Fraction) and abs(value) < 2**63:
        digits = text.rstrip("BEGHKMPTWikmsz/ ")
        number, unit = _number(Fraction(digits)), text[len(digits) :].strip()
        return {"Int" if isinstance(number, int) else "Float": number, "Unit": unit}
    return {"String": text, "Unit": ""}


def _plugin(name: str, node: Node, plugin: NodePlugin) -> Json:
    topology = {"Segments": dict(plugin.topology)} if plugin.topology else None
    return {
        "PluginID": name,
        "Healthy": plugin.healthy,
        "RequiresControllerPlugin": plugin.requires_controller,
        "NodeInfo": {
            "ID": node.name,
            "MaxVolumes": plugin.max_volumes,
            "AccessibleTopology": topology,
        },
    }
