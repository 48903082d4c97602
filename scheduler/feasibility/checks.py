"""The filters that depend only on the job and the nodes.

The fleet remembers their verdicts. So these refer to its nodes and never to the fleet itself, or
an outdated one would stay in memory until the cycle collector came.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import re2

from ...state.columns.fleet import Fleet, Floats
from ...structs import Constraint, DeviceRequest, Job, Node, Port
from ...structs.frozen import EMPTY
from ...structs.settings import ALL_POOLS
from ...structs.syntax.operators import DISTINCT
from ..interface import Verdict, having
from ..resources.ask import GroupQuery
from ..resources.devices import describe, inventory, pick_all, reads_ids
from ..resources.items import Shortage, Taken
from ..resources.targets import is_target, matches, reader, target_column
from .room import hardware_column

_TRUE = re.compile("1|t|T|true|True|TRUE")


def location(fleet: Fleet, job: Job) -> list[Verdict]:
    """The node pool and the datacenters."""
    pools, datacenters = fleet.field("pool"), fleet.field("datacenter")

    def judge() -> list[Verdict]:
        globs = (".*".join(map(re2.escape, each.split("*"))) for each in job.datacenters)
        pattern = re2.compile("|".join(globs))
        in_pool = pools.where(lambda pool: job.node_pool in (pool, ALL_POOLS))
        in_datacenter = datacenters.where(lambda name: job.datacenters and pattern.fullmatch(name))
        return [
            Verdict("node pool", in_pool, job.node_pool, pools.at),
            Verdict("datacenter", in_datacenter, " or ".join(job.datacenters), datacenters.at),
        ]

    return fleet.remember(("location", job.node_pool, job.datacenters), judge)


def readiness(fleet: Fleet) -> Verdict:
    nodes = fleet.nodes

    def found(row: int) -> str:
        node = nodes[row]
        usable = "draining" if node.drain else "eligible" if node.eligible else "ineligible"
        return f"status {node.status}, {usable}"

    return Verdict("node status", fleet.ready, "a ready, eligible node", found, lasting=False)


def job_constraints(query: GroupQuery) -> Iterable[Verdict]:
    return _constraints(query.builder.fleet, query.ask.job.constraints)


def group_constraints(query: GroupQuery) -> Iterable[Verdict]:
    """The group's own, and then its tasks'."""
    return _constraints(query.builder.fleet, query.ask.constraints)


def _constraints(fleet: Fleet, rules: Sequence[Constraint]) -> Iterator[Verdict]:
    nodes = fleet.nodes
    for rule in dict.fromkeys(rules):
        if rule.operator in DISTINCT:
            continue

        def found(row: int, rule: Constraint = rule) -> str:
            targets = [side for side in (rule.attribute, rule.value) if is_target(side)]
            if not targets:
                return f"no say, as both sides are plain text; did you mean ${{{rule.attribute}}}?"
            values = ((each, reader(each)(nodes[row])) for each in targets)
            return " and ".join(f"no {t}" if v is None else f'{t} = "{v}"' for t, v in values)

        yield Verdict(str(rule), matches(fleet, rule), str(rule).strip(), found)


def _has_driver(node: Node, name: str) -> bool:
    if driver := node.drivers.get(name):
        return driver.detected and driver.healthy
    return bool(_TRUE.fullmatch(node.attributes.get(f"driver.{name}", "")))


def drivers(query: GroupQuery) -> Iterator[Verdict]:
    fleet, nodes = query.builder.fleet, query.nodes

    def found(row: int) -> str:
        node = nodes[row]
        return having("drivers", (name for name in node.drivers if _has_driver(node, name)))

    for name in dict.fromkeys(task.driver for task in query.ask.group.tasks):
        has = fleet.column(("driver", name), lambda node, name=name: _has_driver(node, name))
        yield Verdict("missing drivers", has.where(bool), f"the {name} driver", found)


def devices(query: GroupQuery) -> Iterator[Verdict]:
    """Enough healthy devices and named resources, whoever holds them."""
    fleet, nodes = query.builder.fleet, query.nodes
    by_task = tuple(
        asks
        for task in query.group.tasks
        if (asks := tuple(each for each in task.resources.devices if each.count > 0))
    )
    if requests := [each for asks in by_task for each in asks]:
        short = fleet.remember(("devices", by_task), lambda: _device_shortfall(fleet, by_task))
        yield Verdict(
            "missing devices",
            short == 0,
            " and ".join(map(describe, requests)),
            lambda row: inventory(nodes[row], *requests),
            shortfall=short,
        )
    for name, amount in query.ask.named.items():
        has = fleet.column(("named", name), lambda node, name=name: node.named.get(name, 0))
        yield Verdict(
            f"missing resource {name}",
            has.where(amount.__le__),
            f"{amount:,} {name}",
            lambda row, has=has: f"{has.at(row):,} in all",
        )


def _device_shortfall(fleet: Fleet, by_task: Sequence[Sequence[DeviceRequest]]) -> Floats:
    def shortfall(node: Node) -> float:
        picks = pick_all(node, by_task, Taken(EMPTY)).values()
        return next((each.shortfall for each in picks if isinstance(each, Shortage)), 0.0)

    by_id = any(reads_ids(each) for asks in by_task for each in asks)
    kinds = np.arange(len(fleet)) if by_id else hardware_column(fleet).codes
    _, first, inverse = np.unique(kinds, return_index=True, return_inverse=True)
    return np.array([shortfall(fleet.nodes[row]) for row in first])[inverse]


def networks(query: GroupQuery) -> Iterator[Verdict]:
    fleet = query.builder.fleet
    for mode in dict.fromkeys([each.mode for each in query.ask.group.networks] or ["host"]):
        if mode != "none":
            yield _network_mode(fleet, mode or "host")
    for port in query.ask.group_ports:
        yield from _host_network(fleet, port)


def _network_mode(fleet: Fleet, mode: str) -> Verdict:
    modes = fleet.field("network_modes")
    return Verdict(
        "missing network",
        fleet.remember(("mode", mode), lambda: modes.where(lambda offered: mode in offered)),
        f"the network mode {mode}",
        lambda row: having("modes", modes.at(row)),
    )


def _host_network(fleet: Fleet, port: Port) -> Iterator[Verdict]:
    target, resolve, nodes = port.host_network, reader(port.host_network), fleet.nodes

    def found(row: int) -> str:
        return having("host networks", (each.name for each in nodes[row].networks))

    def rule(name: str | None) -> str:
        return f'missing host network "{name}" for port "{port.label}"'

    if is_target(target):
        yield Verdict(
            f'invalid host network "{target}" template for port "{port.label}"',
            target_column(fleet, target).where(lambda name: name is not None),
            f"{target} to be set",
            lambda row: f"{target} = {resolve(nodes[row]) or 'nothing'}",
        )
    has = fleet.column(
        ("host network", target), lambda node: any(n.name == resolve(node) for n in node.networks)
    )
    yield Verdict(
        rule(target),
        has.where(bool),
        f'the host network "{target}"',
        found,
        rule_at=(lambda row: rule(resolve(nodes[row]))) if is_target(target) else None,
    )
