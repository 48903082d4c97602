"""Entries of a node file, turned into nodes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from .. import limits
from ..codec.reader import converter, salvage
from ..errors import brief
from ..faults import Faults
from ..fields import JsonObject, UnknownKeys, between, field
from ..fields.declaration import input_fields
from ..fields.scalars import expect
from ..frozen import EMPTY, amended
from ..node import (
    PCI_ADDRESS,
    CardPolicy,
    DeviceGroup,
    DeviceInstance,
    Driver,
    HostNetwork,
    Node,
    derived_id,
)
from .defaults import CNI_PLUGINS
from .node import PER_VALUE, Scales, check_node, check_nodes_size

_ATTRIBUTES = {"kernel.name": "linux", "nomad.version": "1.11.3", "nomad.service_discovery": "true"}
# A job in bridge mode asks for these, and a node that offers the mode has them.
_BRIDGE_ATTRIBUTES = {f"plugins.cni.version.{name}": "0.4.0" for name in CNI_PLUGINS}
_SUBJECT = "the node file"
_PATH_BYTES = 4096
_BY_CARD = ("unhealthy", "files", "mounts", "pci_addresses", "used_memory")


class _Reason(str):
    """Why a card is unhealthy. In a map of `str`, `false` would pass for one."""


def _read_reasons(plain: Any) -> Mapping[str, str]:
    expect(plain, Mapping | list | tuple, "a list of ids, or an object with a reason for each")
    if isinstance(plain, Mapping):
        return converter.structure(plain, Mapping[str, _Reason])
    return dict.fromkeys(converter.structure(plain, Sequence[str]), "")


class _Devices(JsonObject, unknown=UnknownKeys.FORBIDDEN, snake_case=True):
    vendor: str
    type: str
    name: str
    count: int | None = field(None, between(0, limits.DEVICES_IN_GROUP))
    ids: Sequence[str] = ()
    unhealthy: Mapping[str, str] = field(EMPTY, parse=_read_reasons)
    files: Mapping[str, Sequence[str]] = EMPTY
    mounts: Mapping[str, Sequence[str]] = EMPTY
    pci_addresses: Mapping[str, str] = EMPTY
    used_memory: Mapping[str, int] = EMPTY
    attributes: Mapping[str, Any] = EMPTY
    shares: int | None = None
    policy: CardPolicy = CardPolicy.PACKED

    def ids_on(self, node_name: str) -> Sequence[str]:
        return self.ids or [f"{node_name}-{self.name}-{n}" for n in range(self.count or 0)]


class _Copies(JsonObject, beside=Node, snake_case=True):
    """What an entry has beside the fields of `Node`, or in another shape."""

    id: str = ""
    count: int = field(1, between(1, limits.NODES_IN_FILE))
    drivers: Sequence[str] = ("docker", "exec", "raw_exec")
    address: str = HostNetwork().address
    host_networks: Mapping[str, str] = EMPTY
    devices: Sequence[_Devices] = ()


class _Entry(NamedTuple):
    at: Faults
    model: Node
    copies: _Copies


ENTRY_FIELDS = tuple(input_fields(Node))


def nodes_from_entries(entries: Sequence[Mapping[str, Any]]) -> list[Node]:
    """Expand entries into nodes. Raises InvalidInput with every fault, at paths like `[3].cpu`."""
    faults = Faults()
    nodes = [node for entry in _read_entries(faults, entries) for node in _expand(*entry)]
    faults.distinct("", (node.name for node in nodes), "the name")
    if not faults.found:
        faults.distinct("", (node.id for node in nodes), "the ID")
    faults.raise_any(_SUBJECT)
    return nodes


def _read_entries(faults: Faults, entries: Sequence[object]) -> list[_Entry]:
    """Read those that are sound. Raises InvalidInput if they would expand past a limit."""
    sound, scales, size = [], Scales(), 0
    for at, plain in faults.each("", entries):
        # Entries may share their parts, so even reading them can be too much.
        size += (written := scales.weigh(plain))
        if size > limits.NODES_BYTES:
            break
        known = len(faults.found)
        model, copies = salvage(Node, plain, at), salvage(_Copies, plain, at)
        if len(faults.found) == known:
            _check_entry(at, model.name, copies)
        if len(faults.found) == known:
            sound.append(_Entry(at, model, copies))
            size += copies.count * (written + _made_up_bytes(model.name, copies)) - written
    if not _within_limits(faults, [each.copies for each in sound], size):
        faults.raise_any(_SUBJECT)
    return sound


def _made_up_bytes(name: str, entry: _Copies) -> int:
    """Weigh the device IDs that are made up for one node."""
    counted = (each for each in entry.devices if each.count and not each.ids)
    stem = PER_VALUE + len(name.encode())
    return sum((each.count or 0) * (stem + len(each.name.encode())) for each in counted)


def _check_entry(at: Faults, name: str, entry: _Copies) -> None:
    if entry.count > 1:
        at.refuse("{i}" not in name, "name", 'needs "{i}" in it, as count is more than 1')
        at.refuse(entry.id, "id", "cannot be given when count is more than 1")
    if entry.address != HostNetwork().address:
        other = entry.host_networks.get("default", entry.address) != entry.address
        at.refuse(other, "address", 'differs from that of "default" in host_networks; give one')
    for here, group in at.each("devices", entry.devices):
        if group.count is None:
            here.refuse(not group.ids, "count", "is required, unless ids are given")
        else:
            wrong = group.ids and len(group.ids) != group.count
            here.refuse(wrong, "count", f"is {group.count}, but {len(group.ids)} ids are given")
        for key, value in group.attributes.items():
            scalar = isinstance(value, str | int | float)
            here.refuse(not scalar, f"attributes.{key}", "must be a string, number or boolean")
        _check_cards(here, group)


def _check_cards(at: Faults, group: _Devices) -> None:
    for card, reason in group.unhealthy.items():
        too_long = f"must be at most {limits.NOTE_BYTES:,} characters"
        at.refuse(len(reason) > limits.NOTE_BYTES, f'unhealthy["{brief(card)}"]', too_long)
    for card, amount in group.used_memory.items():
        at.between(f'used_memory["{brief(card)}"]', amount, 0)
    for card, address in group.pci_addresses.items():
        wanted = f'must be such as 0000:3b:00.0, got "{brief(address)}"'
        at.refuse(
            not PCI_ADDRESS.fullmatch(address.lower()), f'pci_addresses["{brief(card)}"]', wanted
        )
    for key in ("files", "mounts"):
        for card, paths in getattr(group, key).items():
            for here, path in at.each(f'{key}["{brief(card)}"]', paths):
                wanted = f'must be an absolute path with no "..", got {brief(path)!r}'
                here.refuse(not _is_plain_path(path), "", wanted)


def _is_plain_path(path: str) -> bool:
    is_text = path.isprintable() and len(path.encode()) <= _PATH_BYTES
    return is_text and path.startswith("/") and ".." not in path.split("/")


def _within_limits(faults: Faults, entries: list[_Copies], size: int) -> bool:
    nodes = sum(entry.count for entry in entries)
    devices = sum(e.count * (d.count or len(d.ids)) for e in entries for d in e.devices)
    known = len(faults.found)
    for found, most, what in [
        (nodes, limits.NODES_IN_FILE, "nodes"),
        (devices, limits.DEVICES_IN_FILE, "devices"),
    ]:
        faults.refuse(found > most, "", f"describes {found:,} {what}; the most is {most:,}")
    if len(faults.found) == known:
        check_nodes_size(faults, size)
    return len(faults.found) == known


def _expand(at: Faults, model: Node, entry: _Copies) -> Iterator[Node]:
    addresses = {"default": entry.address, **entry.host_networks}
    drivers = {f"driver.{name}": "1" for name in entry.drivers}
    bridging = _BRIDGE_ATTRIBUTES if "bridge" in model.network_modes else {}
    # All the copies share the containers that this freezes.
    model = attrs.evolve(
        model,
        attributes={**_ATTRIBUTES, **drivers, **bridging, **model.attributes},
        drivers=dict.fromkeys(entry.drivers, Driver()),
        network_modes=dict.fromkeys(["host", *model.network_modes]),
        networks=[HostNetwork(name=name, address=each) for name, each in addresses.items()],
    )
    names = [model.name.replace("{i}", str(number + 1)) for number in range(entry.count)]
    nodes = [
        amended(
            model,
            name=name,
            id=entry.id or (model.id if name == model.name else derived_id(name)),
            devices=tuple(_device_group(each, name) for each in entry.devices),
        )
        for name in names
    ]
    check_node(at, nodes[-1])  # the one with the longest name
    for here, group in at.each("devices", entry.devices):
        _check_ids(here, group, names)
    return iter(nodes)


def _check_ids(at: Faults, group: _Devices, node_names: Sequence[str]) -> None:
    by_id = {name: getattr(group, name) for name in _BY_CARD}
    if any(by_id.values()):
        ids = {each for name in node_names for each in group.ids_on(name)}
        for key, given in by_id.items():
            for unknown in sorted(given.keys() - ids):
                at.add(key, f'"{brief(unknown)}" is not an id of this group')


def _instance(group: _Devices, card: str) -> DeviceInstance:
    return DeviceInstance(
        card,
        healthy=card not in group.unhealthy,
        reason=group.unhealthy.get(card, ""),
        files=group.files.get(card, ()),
        mounts=group.mounts.get(card, ()),
        pci_address=group.pci_addresses.get(card, "").lower(),
    )


def _device_group(group: _Devices, node_name: str) -> DeviceGroup:
    ids = group.ids_on(node_name)
    return DeviceGroup(
        vendor=group.vendor,
        type=group.type,
        name=group.name,
        shares=group.shares,
        policy=group.policy,
        used_memory={card: amount for card in ids if (amount := group.used_memory.get(card))},
        instances=[_instance(group, each) for each in ids],
        attributes={
            key: str(value).lower() if isinstance(value, bool) else str(value)
            for key, value in group.attributes.items()
        },
    )
