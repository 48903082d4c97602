"""IP networks."""

import ipaddress
from contextlib import suppress

from ..hcl.calls import Caller, Function
from ..hcl.source import quote
from ..hcl.values import List, Value, describe, to_integer, to_number, to_string

_Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def _to_network(value: Value) -> _Network:
    text = to_string(value)
    if text.partition("/")[2].isdecimal():
        with suppress(ValueError):
            return ipaddress.ip_network(text, strict=False)
    raise ValueError(f'{quote(text)} is not a network such as "10.0.0.0/16"')


def _cidrhost(network: _Network, number: Value) -> str:
    count = network.num_addresses
    if not (isinstance(number, int) and -count <= number < count):
        raise ValueError(f"{network} has no host number {describe(number)}; use a larger network")
    return str(network[number])


def _subnet_size(network: _Network, bits: int) -> int:
    free = network.max_prefixlen - network.prefixlen
    if not 0 <= bits <= free:
        raise ValueError(f"{network} can be extended by at most {free} bits, got {bits}")
    return 2 ** (free - bits)


def _cidrsubnet(network: _Network, bits: int, number: Value) -> str:
    size = _subnet_size(network, bits)
    if not (isinstance(number, int) and 0 <= number < 2**bits):
        raise ValueError(f"{bits} more bits leave no room for subnet {describe(number)}; add bits")
    return f"{network[number * size]}/{network.prefixlen + bits}"


def _cidrsubnets(caller: Caller, network: _Network, *extensions: int) -> List:
    caller.spend(len(extensions))
    subnets, used = [], 0
    for bits in extensions:
        size = _subnet_size(network, bits)
        number = -(-used // size)
        subnets.append(_cidrsubnet(network, bits, number))
        used = (number + 1) * size
    return List(subnets)


FUNCTIONS = {
    "cidrhost": Function(_cidrhost, (_to_network, to_number)),
    "cidrnetmask": Function(lambda network: str(network.netmask), (_to_network,)),
    "cidrsubnet": Function(_cidrsubnet, (_to_network, to_integer, to_number)),
    "cidrsubnets": Function(_cidrsubnets, (_to_network,), to_integer, takes_caller=True),
}
