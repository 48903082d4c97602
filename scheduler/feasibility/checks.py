"""The checks that depend only on the job and the nodes.

Each verdict is cached by the rule that it stands for, so jobs that share a rule share the work.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import re2

from ...state.columns.fleet import Fleet, Floats, Mask, per_fleet, per_row
from ...structs import Constraint, DeviceRequest, Job, Node, TaskGroup
from ...structs.blocks.features import features_of
from ...structs.caches import cached
from ...structs.frozen import EMPTY, FrozenDict
from ...structs.settings import ALL_POOLS
from ...structs.syntax.dates import format_moment
from ...structs.syntax.operators import DISTINCT
from ...structs.syntax.targets import is_target, reader
from ..interface import Verdict, having, listed, passing
from ..resources import free_cards
from ..resources.ask import Ask
from ..resources.devices import describe, inventory, pick_all, reads_ids
from ..resources.items import Shortage, Taken
from ..resources.targets import matches, target_column
from .query import GroupQuery
from .room import hardware_column, named_amounts
from .sieve import Sieve

_TRUE = re.compile("1|t|T|true|True|TRUE")


def location(fleet: Fleet, job: Job) -> Sequence[Verdict]:
    """Check the node pool and the datacenters."""
    return located(fleet, job.node_pool, job.datacenters)


@per_fleet
def located(fleet: Fleet, pool: str, globs: Sequence[str]) -> Sequence[Verdict]:
    """Check that nodes are in a pool, and in a datacenter that matches one of some globs."""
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
        if node.window and node.window.end:
            usable = f"in maintenance until {format_moment(node.window.end)}"
        return f"status {node.status}, {node.trouble or usable}"

    return Verdict("node status", fleet.ready, "a ready, eligible node", found, lasting=False)


class Screening(NamedTuple):
    """What follows from a group's pool, datacenters, constraints, drivers and networks."""

    candidacy: Sequence[Verdict]
    """Of the pool, the datacenters and readiness."""
    candidates: Sieve
    by_datacenter: Mapping[str, int]
    """How many candidates each has."""
    verdicts: Sequence[Verdict]
    """Of the job's constraints, the executor, and the group's and its tasks' constraints."""
    passed: Sieve
    networks: Sequence[Verdict]
    """Of the network modes, and of each port's host network. They come after those on devices."""
    connected: Sieve
    """Those that have passed these too."""


def screen(fleet: Fleet, ask: Ask) -> Screening:
    """Apply the rules that have no amounts in them. Most jobs share theirs with many others."""
    job = ask.job
    modes = tuple([each.mode for each in own]) if (own := ask.group.networks) else ("host",)
    ports = tuple([(each.host_network, each.label) for each in ask.group_ports]) if own else ()
    rules = job.constraints, ask.drivers, ask.constraints, modes, ports
    needs = (features_of(job, ask.group), job.user) if _has_limited_executors(fleet) else None
    return _screen(fleet, job.node_pool, job.datacenters, *rules, needs)


@per_fleet
def _screen(
    fleet: Fleet,
    pool: str,
    globs: Sequence[str],
    of_job: Sequence[Constraint],
    drivers: Sequence[str],
    of_group: Sequence[Constraint],
    modes: Sequence[str],
    ports: Sequence[tuple[str, str]],
    needs: tuple[Sequence[str], str] | None,
) -> Screening:
    candidacy, candidates, by_datacenter = _candidates(fleet, pool, globs)
    with_drivers = [_driver(fleet, name) for name in dict.fromkeys(drivers)]
    with_drivers += _executors(fleet, *needs) if needs else ()
    verdicts = [*_constraints(fleet, of_job), *with_drivers, *_constraints(fleet, of_group)]
    networks = [_network_mode(fleet, m or "host") for m in dict.fromkeys(modes) if m != "none"]
    networks += [verdict for port in ports for verdict in _host_network(fleet, *port)]
    connected = (passed := candidates.through(verdicts)).through(networks)
    return Screening(candidacy, candidates, by_datacenter, verdicts, passed, networks, connected)


@per_fleet
def _candidates(
    fleet: Fleet, pool: str, globs: Sequence[str]
) -> tuple[Sequence[Verdict], Sieve, Mapping[str, int]]:
    verdicts = [*located(fleet, pool, globs), readiness(fleet)]
    rows = passing(fleet.everywhere, verdicts)
    return verdicts, Sieve.of(rows), FrozenDict(fleet.field("datacenter").tally(rows))


class NodeTerms(NamedTuple):
    """The commonest of a group's rules about nodes. They bound its choice at little cost."""

    pool: str
    datacenters: Sequence[str]
    constraints: Sequence[Constraint]
    devices_by_task: Sequence[Sequence[DeviceRequest]]

    @classmethod
    def of(cls, job: Job, group: TaskGroup) -> "NodeTerms":
        rules = [rule for each in (job, group, *group.tasks) for rule in each.constraints]
        devices = [task.resources.devices for task in group.tasks]
        return cls(job.node_pool, job.datacenters, (*rules,), (*devices,))


def meeting(fleet: Fleet, terms: NodeTerms) -> Mask:
    """Mark the nodes that meet some terms."""
    verdicts = [*located(fleet, *terms[:2]), *_constraints(fleet, terms.constraints)]
    return passing(fleet.everywhere, [*verdicts, *_devices(fleet, terms.devices_by_task)])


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


@per_fleet
def _driver(fleet: Fleet, name: str) -> Verdict:
    nodes = fleet.nodes

    def found(row: int) -> str:
        node = nodes[row]
        return having("drivers", (each for each in node.drivers if has_driver(node, each)))

    return Verdict("missing drivers", _with_driver(fleet, name), f"the {name} driver", found)


@per_row
def _with_driver(fleet: Fleet, name: str) -> Mask:
    return np.array([has_driver(node, name) for node in fleet.nodes], bool)


def has_driver(node: Node, name: str) -> bool:
    """Say whether a node has a driver, and it is healthy."""
    if driver := node.drivers.get(name):
        return driver.detected and driver.healthy
    return bool(_TRUE.fullmatch(node.attributes.get(f"driver.{name}", "")))


@per_fleet
def _has_limited_executors(fleet: Fleet) -> bool:
    features, users = fleet.field("features").values, fleet.field("users").values
    return any(each is not None for each in features) or any(users)


def _executors(fleet: Fleet, features: Sequence[str], user: str) -> list[Verdict]:
    """Check what executors can do, and whose jobs they take. A rule that all pass is left out."""
    verdicts = [*(_feature(fleet, name) for name in features), _user(fleet, user)]
    return [each for each in verdicts if not each.fits.all()]


@per_fleet
def _feature(fleet: Fleet, name: str) -> Verdict:
    fits = fleet.field("features").where(lambda own: has_feature(own, name))
    wanted = f'an executor that supports "{name}"'
    return Verdict(f"missing feature {name}", fits, wanted, lambda _: "one that does not")


def has_feature(features: Sequence[str] | None, name: str) -> bool:
    """Say whether a node's `features` include one."""
    return features is None or name in features


@per_fleet
def _user(fleet: Fleet, user: str) -> Verdict:
    users = fleet.field("users")
    whose = f'the jobs of "{user}"' if user else "jobs that have no user"
    return Verdict(
        "user",
        users.where(lambda own: takes_user(own, user)),
        f"a node that takes {whose}",
        lambda row: f"one that takes only those of {listed(users.at(row))}",
    )


def takes_user(users: Sequence[str], user: str) -> bool:
    """Say whether a node's `users` admit one."""
    return not users or user in users


def devices(query: GroupQuery) -> Iterator[Verdict]:
    """Check that there are enough healthy devices and named resources, whoever holds them."""
    if query.ask.devices:
        yield from _devices(query.fleet, query.ask.devices_by_task)
    for name, amount in query.ask.named.items():
        has = named_amounts(query.fleet, name)
        yield Verdict(
            f"missing resource {name}",
            has >= amount,
            f"{amount:,} {name}",
            lambda row, has=has: f"{has[row]:,} in all",
        )


@per_fleet
def _devices(fleet: Fleet, asks: Sequence[Sequence[DeviceRequest]]) -> Sequence[Verdict]:
    by_task = tuple(filter(None, (tuple([r for r in own if r.count > 0]) for own in asks)))
    nodes, requests = fleet.nodes, [each for own in by_task for each in own]
    if not requests:
        return ()
    if len(requests) == 1 and free_cards.is_simple(requests[0]):
        short = free_cards.shortfall_if_idle(fleet, requests[0])
    else:
        short = _short_of_devices(fleet, by_task)

    def found(row: int) -> str:
        return inventory(nodes[row], *requests)

    wanted = " and ".join(map(describe, requests))
    return [Verdict("missing devices", short == 0, wanted, found, shortfall=short)]


@per_row
def _short_of_devices(fleet: Fleet, by_task: Sequence[Sequence[DeviceRequest]]) -> Floats:
    def shortfall(node: Node) -> float:
        picks = pick_all(node, by_task, Taken(EMPTY)).values()
        return next((each.shortfall for each in picks if isinstance(each, Shortage)), 0.0)

    by_id = any(reads_ids(each) for asks in by_task for each in asks)
    kinds = np.arange(len(fleet)) if by_id else hardware_column(fleet).codes
    _, first, inverse = np.unique(kinds, return_index=True, return_inverse=True)
    return np.array([shortfall(fleet.nodes[row]) for row in first], np.float64)[inverse]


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


def _host_network(fleet: Fleet, target: str, label: str) -> Sequence[Verdict]:
    resolve, nodes = reader(target), fleet.nodes

    def rule(name: str | None) -> str:
        return f'missing host network "{name}" for port "{label}"'

    present = Verdict(
        rule(target),
        _has_host_network(fleet, target),
        f'the host network "{target}"',
        lambda row: having("host networks", (each.name for each in nodes[row].networks)),
    )
    if not is_target(target):
        return [present]
    valid = Verdict(
        f'invalid host network "{target}" template for port "{label}"',
        ~target_column(fleet, target).marking(None),
        f"{target} to be set",
        lambda row: f"{target} = {resolve(nodes[row]) or 'nothing'}",
    )
    return [valid, present._replace(rule_at=lambda row: rule(resolve(nodes[row])))]
