"""Picking ports and bandwidth on one node."""

from collections.abc import Sequence

from ...structs import AllocatedPort, Network, Node, Port
from ...structs.alloc import AllocatedNetwork
from ...structs.caches import MIB, cached, weigh_ports
from ...structs.limits import MAX_PORT
from ...structs.node import HostNetwork, parse_ports
from ...structs.syntax.targets import is_target, reader
from ..interface import listed
from .items import Shortage, Taken


@cached(256, budget=16 * MIB, weigh=weigh_ports)
def _reserved(text: str) -> frozenset[int] | None:
    """None if it cannot be read, on a node that was written straight to the store."""
    try:
        return parse_ports(text)
    except ValueError:
        return None


@cached(64, budget=16 * MIB, weigh=weigh_ports)
def _unreserved(low: int, high: int, reserved: str) -> Sequence[int]:
    kept, span = _reserved(reserved), range(low, high + 1)
    if kept is None:
        return ()
    return span if kept.isdisjoint(span) else [port for port in span if port not in kept]


def dynamic_ports(node: Node) -> Sequence[int]:
    """List the ports of a node's dynamic range that it has not reserved."""
    return _unreserved(node.min_dynamic_port, node.max_dynamic_port, node.reserved.ports)


def networks_for(node: Node, port: Port) -> list[HostNetwork]:
    """List a node's addresses on a port's host network."""
    name = reader(port.host_network)(node) if is_target(port.host_network) else port.host_network
    return [each for each in node.networks if each.name == name]


def pick_group_ports(
    node: Node, ports: Sequence[Port], taken: Taken, salt: int
) -> list[AllocatedPort] | Shortage:
    """Pick a group's ports. Static ones go first, so that a collision is told first."""
    given = []
    for port in _static_first(ports):
        result = None
        for network in networks_for(node, port):
            if not isinstance(result := _pick_port(node, network, port, taken, salt), Shortage):
                break
        if result is None:
            return Shortage(
                f"network: no addresses available for {port.host_network} network",
                f'an address on the host network "{port.host_network}"',
                listed(each.name for each in node.networks),
            )
        if isinstance(result, Shortage):
            return result
        given.append(result)
    return given


def _static_first(ports: Sequence[Port]) -> list[Port]:
    return [each for each in ports if each.static] + [each for each in ports if not each.static]


def pick_task_network(
    node: Node, ask: Network, taken: Taken, salt: int
) -> AllocatedNetwork | Shortage:
    """The first of the node's links that has both the bandwidth and the ports."""
    result = Shortage("network: no networks available", "a network", "none")
    for network in node.networks:
        before = dict(taken.own)
        if not isinstance(result := _pick_link(node, network, ask, taken, salt), Shortage):
            break
        taken.own = before
    return result


def _pick_link(
    node: Node, network: HostNetwork, ask: Network, taken: Taken, salt: int
) -> AllocatedNetwork | Shortage:
    link = ("bandwidth", network.device, "")
    free = max(0, network.mbits - taken[link])
    if ask.mbits > free:
        found = f"{free:,} of {network.mbits:,} Mbit/s free"
        return Shortage(
            "network: bandwidth exceeded", f"{ask.mbits:,} Mbit/s", found, 1 - free / ask.mbits
        )
    taken.add(link, ask.mbits)
    ports = []
    for port in _static_first(ask.ports):
        if isinstance(given := _pick_port(node, network, port, taken, salt), Shortage):
            return given
        ports.append(given)
    return AllocatedNetwork(
        device=network.device, address=network.address, mbits=ask.mbits, ports=ports
    )


def _pick_port(
    node: Node, network: HostNetwork, port: Port, taken: Taken, salt: int
) -> AllocatedPort | Shortage:
    if _reserved(node.reserved.ports) is None:
        found = f'the reserved ports "{node.reserved.ports}"'
        return Shortage("network: invalid node", "a node whose reserved ports can be read", found)
    address = network.address
    number = (
        _static(node, address, port, taken) if port.static else _dynamic(node, address, taken, salt)
    )
    if isinstance(number, Shortage):
        return number
    shared = bool(port.static) and port.ignore_collision  # a dynamic port is always its own
    if not shared:
        taken.add(("port", address, number))
    return AllocatedPort(
        label=port.label,
        value=number,
        address=address,
        to=number if port.to == -1 else port.to,
        ignore_collision=shared,
    )


def _static(node: Node, address: str, port: Port, taken: Taken) -> int | Shortage:
    number, wanted = port.static, f"port {port.static}"
    if not 0 < number <= MAX_PORT:
        return Shortage(f"network: invalid port {number} (out of range)", wanted, "no such port")
    reserved = number in parse_ports(node.reserved.ports)
    if (reserved or taken["port", address, number]) and not port.ignore_collision:
        found = f"{wanted} {'reserved by the node' if reserved else 'in use'}"
        return Shortage(f"network: reserved port collision {port.label}={number}", wanted, found)
    return number


def _dynamic(node: Node, address: str, taken: Taken, salt: int) -> int | Shortage:
    """Start anywhere in the range, so that a successor rarely has to wait for its port."""
    ports = dynamic_ports(node)
    for step in range(len(ports)):
        number = ports[(salt + step) % len(ports)]
        if not taken["port", address, number] and number not in taken.spoken_for:
            return number
    found = f"too few free from {node.min_dynamic_port} to {node.max_dynamic_port}"
    return Shortage(
        "network: dynamic port selection failed", "a dynamic port for each label", found
    )
