"""Everything for which a node is refused."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from ipaddress import ip_address
from itertools import chain

import attrs

from .. import limits
from ..errors import brief
from ..faults import Faults
from ..fields.bounds import NETWORK_MODE, SHORT_NAME, parsed_by
from ..node import Node
from ..resources import AMOUNTS
from .typecheck import check_bounds, require_type

_ADDRESS = lru_cache(maxsize=16)(parsed_by(ip_address))


def validate_nodes(nodes: Sequence[Node]) -> None:
    """Raise InvalidInput, listing every fault, if these nodes cannot be registered."""
    require_type(nodes, Sequence[Node], "the list of nodes")
    faults, scales = Faults(), Scales()
    check_nodes_size(faults, sum(scales.weigh(part) for n in nodes for part in _free_form(n)))
    faults.raise_any("the list of nodes")
    for at, node in faults.each("", nodes):
        check_node(at, node)
    for mode in {mode for node in nodes for mode in node.network_modes}:
        faults.check("network_modes", mode, NETWORK_MODE)
    faults.distinct("", (node.id for node in nodes), "the ID")
    faults.raise_any("the list of nodes")


def _free_form(node: Node) -> list[object]:
    """List the parts that have no limit of their own, and that many nodes may share in memory."""
    parts = [node.node_class, node.attributes, node.meta, node.host_volumes, node.csi_plugins]
    return [each for each in (*parts, *(group.attributes for group in node.devices)) if each]


def check_nodes_size(at: Faults, size: int) -> None:
    """Refuse more bytes of nodes than one registration may have."""
    if size > limits.NODES_BYTES:
        most = f"{limits.NODES_BYTES >> 20} MiB"
        at.add("", f"expands to {size:,} bytes of nodes or more; the most at one time is {most}")


def check_node(at: Faults, node: Node) -> None:
    """Add the faults that one node has by itself."""
    check_bounds(at, node)
    for name in AMOUNTS:
        if (has := getattr(node, name)) > 0:
            at.between(f"reserved.{name}", getattr(node.reserved, name), 0, has)
    at.between("max_dynamic_port", node.max_dynamic_port, node.min_dynamic_port, limits.MAX_PORT)
    for network in node.networks:
        field = "address" if network.name == "default" else f"host_networks.{network.name}"
        at.check(field, network.address, _ADDRESS)
    _check_devices(at, node)
    check_named(at, node.named, least=0)


def check_named(at: Faults, named: Mapping[str, int], *, least: int) -> None:
    """Check the resources that a node counts by name, or that a task asks for."""
    if len(named) > limits.NAMED_RESOURCES:
        at.add("named", f"must be at most {limits.NAMED_RESOURCES}, got {len(named):,}")
        return
    for name, amount in named.items():
        at.check("named", name, SHORT_NAME)
        at.between(f"named.{brief(name)}", amount, least)


def _check_devices(at: Faults, node: Node) -> None:
    at.distinct("devices", (group.key for group in node.devices), "the group")
    owners: dict[tuple[str, str], str] = {}
    for here, group in at.each("devices", node.devices):
        if (tiles := group.attributes.get("tiles")) is not None:
            sound = tiles.strip() == str(group.tiles) and group.tiles <= limits.TILES_IN_CARD
            wanted = f'a whole number from 1 to {limits.TILES_IN_CARD}, got "{brief(tiles)}"'
            here.refuse(not sound, "attributes.tiles", f"must be {wanted}")
        here.distinct("ids", (each.id for each in group.instances), "the id")
        ids = {each.id for each in group.instances} if group.used_memory else ()
        for card, amount in group.used_memory.items():
            here.between(f'used_memory["{brief(card)}"]', amount, 0)
            here.refuse(
                card not in ids, "used_memory", f'"{brief(card)}" is not an id of this group'
            )
        # Each driver's monitoring group has the one ID `all`.
        for each in group.instances if group.type != "monitoring" else ():
            if (owner := owners.setdefault((group.kind, each.id), group.name)) != group.name:
                here.add("ids", f'the id "{each.id}" is also in the group {owner}')


PER_VALUE = 16
"""What each key and value counts besides its text, so that many small ones add up too."""


class Scales:
    """Weighs plain and attrs values. One that is met again counts again, but is walked once."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[object, int]] = {}

    def weigh(self, value: object, depth: int = 0) -> int:
        if value is None or isinstance(value, int | float) or depth > limits.NESTING:
            return PER_VALUE
        if isinstance(value, str) and value.isascii():
            return PER_VALUE + len(value)
        if (known := self._known.get(id(value))) is None:
            known = self._known[id(value)] = value, PER_VALUE + self._content(value, depth + 1)
        return known[1]

    def _content(self, value: object, depth: int) -> int:
        if isinstance(value, str):
            return len(value.encode(errors="surrogatepass"))
        if isinstance(value, list | tuple):
            parts = value
        elif isinstance(value, Mapping):
            parts = chain(value, value.values())
        else:
            parts = attrs.astuple(value, recurse=False) if attrs.has(type(value)) else ()  # pyright: ignore[reportArgumentType]
        return sum([self.weigh(each, depth) for each in parts])
