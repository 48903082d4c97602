"""The rules of a `Wait`: what a node must pass, in a form that needs no job to be read.

They have only as much of the stack as keeps most hopeless tries away. To leave one out is safe.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import attrs

from ...structs import DeviceRequest, Port
from ...structs.blocks.features import features_of
from ...structs.caches import cached
from ...structs.codec.packing import pack, pack_plain, unpack, unpack_plain
from ...structs.neighbours import JobSelector
from ...structs.resources import free_on
from ...structs.syntax.operators import DISTINCT, holds
from ...structs.syntax.targets import reader
from ..resources.ask import Ask
from ..resources.devices import pick_devices
from ..resources.grant import lacking
from ..resources.items import Shortage, Taken
from ..resources.ports import pick_group_ports
from . import checks
from .barriers import Barrier, BarrierKind
from .offers import ANYONE, NodeOffer, Test

Rule = tuple[Any, ...]
"""A name in `_TESTS`, and its terms. They are stored, so neither may change its meaning."""


NOWHERE = pack_plain([("nowhere",)])


def node_rules(ask: Ask) -> Iterator[Rule]:
    """Yield the rules about a node itself, those that jobs are least likely to share first."""
    for rule in dict.fromkeys([*ask.constraints, *ask.job.constraints]):
        if rule.operator not in DISTINCT:
            yield "constraint", rule.attribute, rule.operator, rule.value
    yield "location", ask.job.node_pool, *ask.job.datacenters
    yield from {("driver", task.driver): None for task in ask.group.tasks}
    yield from (("feature", name) for name in features_of(ask.job, ask.group))
    if ask.job.user:
        yield "user", ask.job.user


def room_rules(ask: Ask) -> Iterator[Rule]:
    """Yield the rules about what is free on a node, but for the amounts that a `Wait` has."""
    for port in ask.ports:
        if port.static and not port.ignore_collision:
            yield "static port", port.static, port.host_network if port in ask.group_ports else ""
    yield from (("named", name, amount) for name, amount in ask.named.items())
    yield from (("bandwidth", each.mbits) for each in ask.task_networks if each.mbits)
    yield from (("cards", _least_of(each)) for each in ask.devices if each.count > 0)
    if dynamic := [port.host_network for port in ask.group_ports if not port.static]:
        yield "dynamic ports", *dynamic
    if ask.cores:
        yield "cores", ask.cores, ask.cpu
    yield ("slot",)


def barrier_rule(barrier: Barrier) -> Rule:
    """Write down a rule about other jobs."""
    kind, (namespace, keys, values, within), job = barrier
    return "other jobs", kind.value, namespace, job and job[1], within, len(keys), *keys, *values


@cached(256)
def _least_of(request: DeviceRequest) -> bytes:
    """Without the size of its share, so that requests for all sizes have one rule."""
    is_sized = request.millicores or request.memory
    least = {"millicores": 1, "memory": 1 if request.memory else None} if is_sized else {}
    return pack(attrs.evolve(request, affinities=(), **least))


def pack_rules(rules: Iterable[Rule]) -> bytes:
    """Encode rules for a `Wait`."""
    return pack_plain([*rules])


def compile_rules(packed: bytes) -> Sequence[Test]:
    """Turn a wait's rules into tests. Waits that have a rule in common mostly share its test."""
    return [_test(*rule) for rule in unpack_plain(packed)]


@cached(1024)
def _test(name: str, *terms: Any) -> Test:
    return _TESTS[name](*terms)


def _constraint(left: str, operator: str, right: str) -> Test:
    first, second = reader(left), reader(right)
    return lambda at: holds(first(at.node), operator, second(at.node))


def _location(pool: str, *globs: str) -> Test:
    return lambda at: all(each.fits[at.row] for each in checks.located(at.fleet, pool, globs))


def _static_port(number: int, network: str) -> Test:
    name = reader(network)

    def test(at: NodeOffer) -> bool:
        for each in at.node.networks:
            is_free = ("port", each.address, number) not in at.held.items
            if is_free and (not network or each.name == name(at.node)):
                return True
        return False

    return test


def _dynamic_ports(*networks: str) -> Test:
    ports = [Port(host_network=each) for each in networks]
    return lambda at: _is_granted(pick_group_ports(at.node, ports, Taken(at.held.items), 0))


def _bandwidth(mbits: int) -> Test:
    return lambda at: any(
        each.mbits - at.held.amount(("bandwidth", each.device, "")) >= mbits
        for each in at.node.networks
    )


def _cards(packed: bytes) -> Test:
    request = unpack(packed, DeviceRequest)
    return lambda at: _is_granted(pick_devices(at.node, request, Taken(at.held.items)))


def _cores(count: int, cpu: int) -> Test:
    def test(at: NodeOffer) -> bool:
        free = at.node.cores - [item[0] for item in at.held.items].count("core")
        return free >= count and free_on(at.node, at.held)[0] >= cpu + count * at.node.core_mhz

    return test


def _other_jobs(
    kind: str, namespace: str, job_id: str | None, within: str, size: int, *meta: str
) -> Test:
    selector = JobSelector(namespace, meta[:size], meta[size:], within)
    barrier = Barrier(BarrierKind(kind), selector, (namespace, job_id) if job_id else None)

    def test(at: NodeOffer) -> bool:
        if barrier.is_local and at.audience is not ANYONE:
            return True  # whoever is in the way may be a victim
        hosts = barrier.hosts(residents := at.residents())
        if within and hosts:
            return barrier.passing(residents, at.fleet, hosts)[at.row]
        return residents.includes(hosts, at.node.id) == (barrier.kind is BarrierKind.NEAR)

    return test


def _is_granted(result: object) -> bool:
    return not isinstance(result, Shortage)


_TESTS: dict[str, Callable[..., Test]] = {
    "constraint": _constraint,
    "location": _location,
    "driver": lambda name: lambda at: checks.has_driver(at.node, name),
    "feature": lambda name: lambda at: checks.has_feature(at.node.features, name),
    "user": lambda name: lambda at: checks.takes_user(at.node.users, name),
    "declares": lambda volume: lambda at: volume in at.node.host_volumes,
    "static port": _static_port,
    "dynamic ports": _dynamic_ports,
    "bandwidth": _bandwidth,
    "named": lambda name, n: lambda at: not lacking(at.node, name, n, Taken(at.held.items)),
    "cards": _cards,
    "cores": _cores,
    "other jobs": _other_jobs,
    "slot": lambda: lambda at: free_on(at.node, at.held)[3] > 0,
    "nowhere": lambda: lambda _: False,
}
