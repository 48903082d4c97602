"""The checks that depend only on the job and the nodes.

Each verdict is cached by the rule that it stands for, so jobs that share a rule share the work.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import re2

from ...state.columns.fleet import Fleet, Floats, Ints, Mask, per_fleet, per_row
from ...structs import Constraint, DeviceRequest, Job, Node, Port
from ...structs.caches import cached
from ...structs.frozen import EMPTY
from ...structs.settings import ALL_POOLS
from ...structs.syntax.operators import DISTINCT
from ..interface import Verdict, having
from ..resources.devices import describe, inventory, pick_all, reads_ids
from ..resources.items import Shortage, Taken
from ..resources.targets import is_target, matches, reader, target_column
from .query import GroupQuery
from .room import hardware_column

_TRUE = re.compile("1|t|T|true|True|TRUE")


def location(fleet: Fleet, job: Job) -> Sequence[Verdict]:
    """Check the node pool and the datacenters."""
    return _location(fleet, job.node_pool, job.datacenters)


@per_fleet
def _location(fleet: Fleet, pool: str, globs: Sequence[str]) -> Sequence[Verdict]:
    pools, datacenters = fleet.field("pool"), fleet.field("datacenter")
    pattern = _any_of(globs)
    in_datacenter = datacenters.where(lambda name: globs and pattern.fullmatch(name))
    return (
        Verdict("node pool", pools.where(lambda own: pool in (own, ALL_POOLS)), pool, pools.at),
        Verdict("datacenter", in_datacenter, " or ".join(globs), datacenters.at),
    )


@cached(256)
def _any_of(globs: Sequence[str]) -> Any:
    return re2.compile("|".join(".*".join(map(re2.escape, each.split("*"))) for each in globs))


@per_fleet
def readiness(fleet: Fleet) -> Verdict:
    """Check that nodes are ready, eligible and not draining."""
    nodes = fleet.nodes

    def found(row: int) -> str:
        node = nodes[row]
        usable = "draining" if node.drain else "eligible" if node.eligible else "ineligible"
        return f"status {node.status}, {usable}"

    return Verdict("node status", fleet.ready, "a ready, eligible node", found, lasting=False)


def job_constraints(query: GroupQuery) -> Iterable[Verdict]:
    """Check the job's constraints."""
    return _constraints(query.fleet, query.job.constraints)


def group_constraints(query: GroupQuery) -> Iterable[Verdict]:
    """Check the group's constraints, and then its tasks'."""
    return _constraints(query.fleet, query.ask.constraints)


def _constraints(fleet: Fleet, rules: Sequence[Constraint]) -> list[Verdict]:
    return [_constraint(fleet, r) for r in dict.fromkeys(rules) if r.operator not in DISTINCT]


@per_fleet
def _constraint(fleet: Fleet, rule: Constraint) -> Verdict:
    nodes = fleet.nodes

    def found(row: int) -> str:
        targets = [side for side in (rule.attribute, rule.value) if is_target(side)]
        if not targets:
            return f"no say, as both sides are plain text; did you mean ${{{rule.attribute}}}?"
        values = ((each, reader(each)(nodes[row])) for each in targets)
        return " and ".join(f"no {t}" if v is None else f'{t} = "{v}"' for t, v in values)

    fits = matches(fleet, rule.attribute, rule.operator, rule.value)
    return Verdict(str(rule), fits, str(rule).strip(), found)


def drivers(query: GroupQuery) -> Iterable[Verdict]:
    """Check that each task's driver is there and healthy."""
    return [_driver(query.fleet, name) for name in {t.driver: None for t in query.group.tasks}]


@per_fleet
def _driver(fleet: Fleet, name: str) -> Verdict:
    nodes = fleet.nodes

    def found(row: int) -> str:
        node = nodes[row]
        return having("drivers", (each for each in node.drivers if _has_driver(node, each)))

    return Verdict("missing drivers", _with_driver(fleet, name), f"the {name} driver", found)


@per_row
def _with_driver(fleet: Fleet, name: str) -> Mask:
    return np.array([_has_driver(node, name) for node in fleet.nodes], bool)


def _has_driver(node: Node, name: str) -> bool:
    if driver := node.drivers.get(name):
        return driver.detected and driver.healthy
    return bool(_TRUE.fullmatch(node.attributes.get(f"driver.{name}", "")))


def devices(query: GroupQuery) -> Iterator[Verdict]:
    """Check that there are enough healthy devices and named resources, whoever holds them."""
    asks = (tuple([r for r in own if r.count > 0]) for own in query.ask.devices_by_task)
    if query.ask.devices and (by_task := tuple(filter(None, asks))):
        yield _devices(query.fleet, by_task)
    for name, amount in query.ask.named.items():
        has = named_amounts(query.fleet, name)
        yield Verdict(
            f"missing resource {name}",
            has >= amount,
            f"{amount:,} {name}",
            lambda row, has=has: f"{has[row]:,} in all",
        )


@per_row
def named_amounts(fleet: Fleet, name: str) -> Ints:
    """Return how much each node has of a resource that is counted by name."""
    return np.array([node.named.get(name, 0) for node in fleet.nodes], np.int64)


@per_fleet
def _devices(fleet: Fleet, by_task: Sequence[Sequence[DeviceRequest]]) -> Verdict:
    nodes, requests = fleet.nodes, [each for asks in by_task for each in asks]
    short = _short_of_devices(fleet, by_task)
    return Verdict(
        "missing devices",
        short == 0,
        " and ".join(map(describe, requests)),
        lambda row: inventory(nodes[row], *requests),
        shortfall=short,
    )


@per_row
def _short_of_devices(fleet: Fleet, by_task: Sequence[Sequence[DeviceRequest]]) -> Floats:
    def shortfall(node: Node) -> float:
        picks = pick_all(node, by_task, Taken(EMPTY)).values()
        return next((each.shortfall for each in picks if isinstance(each, Shortage)), 0.0)

    by_id = any(reads_ids(each) for asks in by_task for each in asks)
    kinds = np.arange(len(fleet)) if by_id else hardware_column(fleet).codes
    _, first, inverse = np.unique(kinds, return_index=True, return_inverse=True)
    return np.array([shortfall(fleet.nodes[row]) for row in first], np.float64)[inverse]


def networks(query: GroupQuery) -> Iterator[Verdict]:
    """Check the network modes, and the host network of each port."""
    for mode in dict.fromkeys([each.mode for each in query.group.networks] or ["host"]):
        if mode != "none":
            yield _network_mode(query.fleet, mode or "host")
    for port in query.ask.group_ports:
        yield from _host_network(query.fleet, port)


@per_fleet
def _network_mode(fleet: Fleet, mode: str) -> Verdict:
    modes = fleet.field("network_modes")
    return Verdict(
        "missing network",
        modes.where(lambda offered: mode in offered),
        f"the network mode {mode}",
        lambda row: having("modes", modes.at(row)),
    )


@per_row
def _has_host_network(fleet: Fleet, target: str) -> Mask:
    name = reader(target)
    return np.array([any(e.name == name(n) for e in n.networks) for n in fleet.nodes], bool)


def _host_network(fleet: Fleet, port: Port) -> Iterator[Verdict]:
    target, resolve, nodes = port.host_network, reader(port.host_network), fleet.nodes

    def rule(name: str | None) -> str:
        return f'missing host network "{name}" for port "{port.label}"'

    if is_target(target):
        yield Verdict(
            f'invalid host network "{target}" template for port "{port.label}"',
            target_column(fleet, target).where(lambda name: name is not None),
            f"{target} to be set",
            lambda row: f"{target} = {resolve(nodes[row]) or 'nothing'}",
        )
    yield Verdict(
        rule(target),
        _has_host_network(fleet, target),
        f'the host network "{target}"',
        lambda row: having("host networks", (each.name for each in nodes[row].networks)),
        rule_at=(lambda row: rule(resolve(nodes[row]))) if is_target(target) else None,
    )
