"""Which nodes surely have the ports that a group asks for, for the whole fleet at once."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from ...state.columns.fleet import NETWORK, Column, Fleet, Ints, Mask, per_row
from ...state.columns.table import NodeTable
from ...structs import Node, Port
from ...structs.frozen import EMPTY
from ...structs.syntax.targets import is_target
from .items import Shortage, Taken
from .ports import dynamic_ports, pick_group_ports


def surely_free(table: NodeTable, ports: Sequence[Port]) -> Mask:
    """Mark nodes on which `pick_group_ports` cannot fail. On the others, it has to be tried."""
    fleet, in_use = table.fleet, table.held.amounts[NETWORK]
    asked = tuple([(each.static, each.host_network, each.ignore_collision) for each in ports])
    sure = in_use <= _spare(fleet, asked)
    if numbers := [each.static for each in ports if each.static and not each.ignore_collision]:
        addresses, rows = _addresses(fleet), (sure & (in_use > 0)).nonzero()[0].tolist()
        for number in numbers:
            sure[[r for r in rows if _is_held(table, r, addresses.item(r), number)]] = False
    return sure


def _is_held(table: NodeTable, row: int, addresses: Sequence[str], number: int) -> bool:
    booked, releasing = table.usage[row]
    for address in addresses:
        if (item := ("port", address, number)) in booked.items or item in releasing.items:
            return True
    return False


@per_row
def _spare(fleet: Fleet, asked: Sequence[tuple[int, str, bool]]) -> Ints:
    """How many dynamic ports each node has beyond these; -1 if even an idle one would fail."""
    ports = [Port("", static, 0, network, shared) for static, network, shared in asked]

    def spare(node: Node) -> int:
        fails = isinstance(pick_group_ports(node, ports, Taken(EMPTY, ports), 0), Shortage)
        return -1 if fails else len(dynamic_ports(node)) - len(ports)

    by_node = any(is_target(each.host_network) for each in ports)
    kinds = np.arange(len(fleet)) if by_node else _network_kinds(fleet).codes
    _, first, inverse = np.unique(kinds, return_index=True, return_inverse=True)
    return np.array([spare(fleet.nodes[row]) for row in first], np.int64)[inverse]


@per_row
def _addresses(fleet: Fleet) -> NDArray[np.object_]:
    return np.fromiter(([each.address for each in n.networks] for n in fleet.nodes), object)


@per_row
def _network_kinds(fleet: Fleet) -> Column[Hashable]:
    return Column.of(map(networks_of, fleet.nodes))


def networks_of(node: Node) -> Hashable:
    """Return all that picking ports looks at on a node, but for the addresses themselves."""
    addresses = [each.address for each in node.networks]
    links = tuple((n.name, n.device, n.mbits, addresses.index(n.address)) for n in node.networks)
    return links, node.min_dynamic_port, node.max_dynamic_port, node.reserved.ports
