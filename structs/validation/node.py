"""Everything for which a node is refused."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from ipaddress import ip_address

from .. import limits
from ..node import MAX_PORT, Node, port_spans
from ..resources import AMOUNTS, WHOLE_DEVICE
from ..settings import ALL_POOLS
from ..sizes import Scales
from .faults import Faults, brief
from .settings import check_short_name
from .typecheck import require_type

_parse_address = lru_cache(maxsize=16)(ip_address)


def validate_nodes(nodes: Sequence[Node]) -> None:
    require_type(nodes, Sequence[Node], "the list of nodes")
    faults, scales = Faults(), Scales()
    check_nodes_size(faults, sum(scales.weigh(part) for n in nodes for part in _free_form(n)))
    faults.raise_any("the list of nodes")
    for at, node in faults.each("", nodes):
        check_node(at, node)
    for mode in {mode for node in nodes for mode in node.network_modes} - {
        "host",
        "bridge",
        "none",
    }:
        wanted = f'must hold host, bridge, none or cni/NAME, got "{brief(mode)}"'
        faults.refuse(not mode.startswith("cni/"), "network_modes", wanted)
    faults.distinct("", (node.id for node in nodes), "the ID")
    faults.raise_any("the list of nodes")


def _free_form(node: Node) -> list[object]:
    """The parts that have no limit of their own, and that many nodes may share in memory."""
    parts = [node.node_class, node.attributes, node.meta, node.host_volumes, node.csi_plugins]
    return [each for each in (*parts, *(group.attributes for group in node.devices)) if each]


def check_nodes_size(at: Faults, size: int) -> None:
    if size > limits.NODES_BYTES:
        most = f"{limits.NODES_BYTES >> 20} MiB"
        at.add("", f"expands to {size:,} bytes of nodes or more; the most at one time is {most}")


def check_node(at: Faults, node: Node) -> None:
    at.name("name", node.name)
    at.name("id", node.id, forbidden=" ")
    at.name("datacenter", node.datacenter, forbidden="*")
    check_short_name(at, "pool", node.pool)
    at.refuse(node.pool == ALL_POOLS, "pool", f'"{ALL_POOLS}" is for jobs; no node may be in it')
    for name in AMOUNTS:
        has = getattr(node, name)
        at.between(name, has, 1)
        if isinstance(has, int) and has > 0:
            at.between(f"reserved.{name}", getattr(node.reserved, name), 0, has)
    at.between("cores", node.cores, 1, limits.CORES_IN_NODE)
    at.between("max_allocs", node.max_allocs, 0)
    if node.heartbeat_ttl is not None and node.heartbeat_ttl.total_seconds() <= 0:
        at.add("heartbeat_ttl", "must be more than 0s")
    for name, plugin in node.csi_plugins.items():
        at.between(f'csi_plugins["{name}"].max_volumes', plugin.max_volumes, 0, 2**62)
    _check_networks(at, node)
    _check_devices(at, node)
    check_named(at, node.named, least=0)


def check_named(at: Faults, named: Mapping[str, int], *, least: int) -> None:
    if len(named) > limits.NAMED_RESOURCES:
        at.add("named", f"must be at most {limits.NAMED_RESOURCES}, got {len(named):,}")
        return
    for name, amount in named.items():
        check_short_name(at, "named", name)
        at.between(f"named.{brief(name)}", amount, least)


def _check_networks(at: Faults, node: Node) -> None:
    at.parses("reserved.ports", port_spans, node.reserved.ports)
    at.between("min_dynamic_port", node.min_dynamic_port, 1, MAX_PORT)
    at.between("max_dynamic_port", node.max_dynamic_port, node.min_dynamic_port, MAX_PORT)
    for network in node.networks:
        field = "address" if network.name == "default" else f"host_networks.{network.name}"
        at.parses(field, _parse_address, network.address)


def _check_devices(at: Faults, node: Node) -> None:
    at.distinct("devices", (group.key for group in node.devices), "the group")
    owners: dict[tuple[str, str], str] = {}
    for here, group in at.each("devices", node.devices):
        here.name("vendor", group.vendor, forbidden="/")
        here.name("type", group.type, forbidden="/")
        here.name("name", group.name)
        if group.shares is not None:
            here.between("shares", group.shares, 1, WHOLE_DEVICE)
        if (tiles := group.attributes.get("tiles")) is not None:
            sound = tiles.strip() == str(group.tiles) and group.tiles <= limits.TILES_IN_CARD
            wanted = f'a whole number from 1 to {limits.TILES_IN_CARD}, got "{brief(tiles)}"'
            here.refuse(not sound, "attributes.tiles", f"must be {wanted}")
        here.distinct("ids", (each.id for each in group.instances), "the id")
        # Each driver's monitoring group has the one ID `all`.
        for each in group.instances if group.type != "monitoring" else ():
            if (owner := owners.setdefault((group.kind, each.id), group.name)) != group.name:
                here.add("ids", f'the id "{each.id}" is also in the group {owner}')
