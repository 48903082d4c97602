"""Entries of a node file, turned into nodes."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

import attrs
from cattrs.errors import ClassValidationError
from cattrs.gen import make_dict_structure_fn

from .. import limits
from ..node import (
    PCI_ADDRESS,
    CardPolicy,
    DeviceGroup,
    DeviceInstance,
    Driver,
    HostNetwork,
    Node,
    NodePlugin,
    NodeVolume,
    Reserved,
)
from ..sizes import PER_VALUE, Scales
from ..syntax.duration import parse_duration
from ..validation.defaults import CNI_PLUGINS
from ..validation.faults import Faults, brief, suggest
from ..validation.node import check_node, check_nodes_size
from .reading import Hook, WrongFields, expect, faults_in, read, register_enums, strict_converter

_ATTRIBUTES = {"kernel.name": "linux", "nomad.version": "1.11.3", "nomad.service_discovery": "true"}
# A job in bridge mode asks for these, and a node that offers the mode has them.
_BRIDGE_ATTRIBUTES = {f"plugins.cni.version.{name}": "0.4.0" for name in CNI_PLUGINS}
_SUBJECT = "the node file"
_PATH_BYTES = 4096
_MOST_HINTS = 100


class _Reasons(dict[str, str]):
    """Why each of some cards is unhealthy. A plain list of IDs gives no reasons."""


@attrs.frozen(kw_only=True)
class _Devices:
    vendor: str
    type: str
    name: str
    count: int | None = None
    ids: Sequence[str] = ()
    unhealthy: _Reasons = attrs.Factory(_Reasons)
    files: Mapping[str, Sequence[str]] = attrs.Factory(dict)
    mounts: Mapping[str, Sequence[str]] = attrs.Factory(dict)
    pci_addresses: Mapping[str, str] = attrs.Factory(dict)
    attributes: Mapping[str, Any] = attrs.Factory(dict)
    shares: int | None = None
    policy: CardPolicy = CardPolicy.PACKED

    def ids_on(self, node_name: str) -> Sequence[str]:
        return self.ids or [f"{node_name}-{self.name}-{n}" for n in range(self.count or 0)]


@attrs.frozen(kw_only=True)
class _Entry:
    name: str
    cpu: int
    memory: int
    disk: int
    id: str = ""
    count: int = 1
    cores: int = 1
    max_allocs: int = 0
    simulated: bool = False
    heartbeat_ttl: timedelta | None = None
    datacenter: str = "dc1"
    pool: str = "default"
    node_class: str = ""
    reserved: Reserved = attrs.Factory(Reserved)
    attributes: Mapping[str, str] = attrs.Factory(dict)
    meta: Mapping[str, str] = attrs.Factory(dict)
    drivers: Sequence[str] = ("docker", "exec", "raw_exec")
    address: str = HostNetwork().address
    host_networks: Mapping[str, str] = attrs.Factory(dict)
    network_modes: Sequence[str] = ()
    min_dynamic_port: int = 20000
    max_dynamic_port: int = 32000
    devices: Sequence[_Devices] = ()
    named: Mapping[str, int] = attrs.Factory(dict)
    host_volumes: Mapping[str, NodeVolume] = attrs.Factory(dict)
    csi_plugins: Mapping[str, NodePlugin] = attrs.Factory(dict)


ENTRY_FIELDS = tuple(each.name.removeprefix("node_") for each in attrs.fields(_Entry))


def _reader(kind: type) -> Hook:
    structure = make_dict_structure_fn(kind, _converter)
    names = {each.name.removeprefix("node_"): each.name for each in attrs.fields(kind)}

    def hook(plain: Any, _: object) -> Any:
        faults, named = Faults(), {}
        for key, value in expect(plain, Mapping, "an object").items():
            if (name := names.get(word := str(key).lower())) is None:
                hint = suggest(word, names) if len(faults.found) < _MOST_HINTS else ""
                faults.add(brief(str(key)), f"unknown field{hint}")
            elif name in named:
                faults.add(key, "is given twice")
            elif value is not None:
                named[name] = str(value) if name == "ports" and type(value) is int else value
        try:
            value = structure(named, kind)
        except ClassValidationError as error:
            raise WrongFields([*faults.found, *faults_in(error)]) from None
        if faults.found:
            raise WrongFields(faults.found)
        return value

    return hook


def _reasons(plain: Any, _: object) -> _Reasons:
    expect(plain, Mapping | list | tuple, "a list of ids, or an object with a reason for each")
    if not isinstance(plain, Mapping):
        return _Reasons((each, "") for each in _converter.structure(plain, list[str]))
    # A map of text would take `false` for a reason, and so fail a card that was called healthy.
    return _Reasons(_converter.structure(plain, dict[str, str]))


_converter = strict_converter()
_converter.register_structure_hook(_Reasons, _reasons)
_converter.register_structure_hook_factory(attrs.has, _reader)
register_enums(_converter, CardPolicy)
_converter.register_structure_hook(
    timedelta, lambda text, _: parse_duration(expect(text, str, 'a duration such as "30s"'))
)


def nodes_from_entries(entries: Sequence[Mapping[str, Any]]) -> list[Node]:
    """Expand entries into nodes. Raises InvalidInput with every fault, at paths like `[3].cpu`."""
    faults = Faults()
    sound = _read_entries(faults, entries)
    nodes = [node for at, entry in sound for node in _expand(at, entry)]
    faults.distinct("", (node.name for node in nodes), "the name")
    if not faults.found:
        faults.distinct("", (node.id for node in nodes), "the ID")
    faults.raise_any(_SUBJECT)
    return nodes


def _read_entries(faults: Faults, entries: Sequence[object]) -> list[tuple[Faults, _Entry]]:
    """Those that are sound. Raises InvalidInput if they would expand past a limit."""
    sound, scales, size = [], Scales(), 0
    for at, plain in faults.each("", entries):
        # Entries may share their parts, so even reading them can be too much.
        size += (written := scales.weigh(plain))
        if size > limits.NODES_BYTES:
            break
        known = len(faults.found)
        if entry := read(_converter, plain, _Entry, at):
            _check_entry(at, entry)
            if len(faults.found) == known:
                sound.append((at, entry))
                size += entry.count * (written + _made_up_bytes(entry)) - written
    if not _within_limits(faults, [entry for _, entry in sound], size):
        faults.raise_any(_SUBJECT)
    return sound


def _made_up_bytes(entry: _Entry) -> int:
    """The size of the device IDs that are made up for one node."""
    counted = (each for each in entry.devices if each.count and not each.ids)
    stem = PER_VALUE + len(entry.name.encode())
    return sum((each.count or 0) * (stem + len(each.name.encode())) for each in counted)


def _check_entry(at: Faults, entry: _Entry) -> None:
    at.between("count", entry.count, 1, limits.NODES_IN_FILE)
    if entry.count > 1:
        at.refuse("{i}" not in entry.name, "name", 'needs "{i}" in it, as count is more than 1')
        at.refuse(entry.id, "id", "cannot be given when count is more than 1")
    if entry.address != HostNetwork().address:
        other = entry.host_networks.get("default", entry.address) != entry.address
        at.refuse(other, "address", 'differs from that of "default" in host_networks; give one')
    for here, group in at.each("devices", entry.devices):
        if group.count is None:
            here.refuse(not group.ids, "count", "is required, unless ids are given")
        else:
            here.between("count", group.count, 0, limits.DEVICES_IN_GROUP)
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
    for card, address in group.pci_addresses.items():
        wanted = f'must be such as 0000:3b:00.0, got "{brief(address)}"'
        at.refuse(
            not PCI_ADDRESS.fullmatch(address.lower()), f'pci_addresses["{brief(card)}"]', wanted
        )
    for field in ("files", "mounts"):
        for card, paths in getattr(group, field).items():
            for here, path in at.each(f'{field}["{brief(card)}"]', paths):
                wanted = f'must be an absolute path with no "..", got {brief(path)!r}'
                here.refuse(not _is_plain_path(path), "", wanted)


def _is_plain_path(path: str) -> bool:
    is_text = path.isprintable() and len(path.encode()) <= _PATH_BYTES
    return is_text and path.startswith("/") and ".." not in path.split("/")


def _within_limits(faults: Faults, entries: list[_Entry], size: int) -> bool:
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


def _expand(at: Faults, entry: _Entry) -> Iterator[Node]:
    copied = attrs.fields_dict(Node).keys() - {"id", "name", "devices"}
    shared: dict[str, Any] = {key: getattr(entry, key) for key in copied if hasattr(entry, key)}
    addresses = {"default": entry.address, **entry.host_networks}
    drivers = {f"driver.{name}": "1" for name in entry.drivers}
    bridging = _BRIDGE_ATTRIBUTES if "bridge" in entry.network_modes else {}
    shared |= {
        "attributes": {**_ATTRIBUTES, **drivers, **bridging, **entry.attributes},
        "drivers": dict.fromkeys(entry.drivers, Driver()),
        "network_modes": list(dict.fromkeys(["host", *entry.network_modes])),
        "networks": [HostNetwork(name=name, address=each) for name, each in addresses.items()],
    }
    # Take the frozen containers back from one node, so that all its copies share them.
    model = Node(name=entry.name, **shared)
    shared = {key: getattr(model, key) for key in shared}
    if entry.id:
        shared["id"] = entry.id
    names = [entry.name.replace("{i}", str(number + 1)) for number in range(entry.count)]
    nodes = [
        Node(name=name, devices=[_device_group(each, name) for each in entry.devices], **shared)
        for name in names
    ]
    check_node(at, nodes[-1])  # the one with the longest name
    for here, group in at.each("devices", entry.devices):
        _check_ids(here, group, names)
    return iter(nodes)


def _check_ids(at: Faults, group: _Devices, node_names: Sequence[str]) -> None:
    by_id = {key: getattr(group, key) for key in ("unhealthy", "files", "mounts", "pci_addresses")}
    if any(by_id.values()):
        ids = {each for name in node_names for each in group.ids_on(name)}
        for field, given in by_id.items():
            for unknown in sorted(given.keys() - ids):
                at.add(field, f'"{brief(unknown)}" is not an id of this group')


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
        instances=[_instance(group, each) for each in ids],
        attributes={
            key: str(value).lower() if isinstance(value, bool) else str(value)
            for key, value in group.attributes.items()
        },
    )
