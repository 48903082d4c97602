"""Whether each node has room for an allocation."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...state.columns.fleet import (
    ALLOCS,
    CORES,
    CPU,
    NAMED,
    NETWORK,
    Column,
    Fleet,
    Floats,
    Ints,
    Mask,
    per_hardware,
    per_row,
)
from ...state.columns.table import Load, NodeTable
from ...structs import DeviceRequest, Node
from ...structs.resources import AMOUNTS, Item
from ...structs.syntax.targets import is_target
from ..interface import Verdict, passing
from ..resources import free_cards, free_ports
from ..resources.ask import Ask
from ..resources.devices import describe, reads_ids, shortage_rule
from ..resources.grant import Grant, grant
from ..resources.items import Shortage
from ..resources.ports import dynamic_ports


class Room(NamedTuple):
    """The verdicts on room, and the figures behind them, which the scorers use again."""

    verdicts: list[Verdict]
    load: Load
    wanted: Sequence[Any]
    """What `Ask.wanted_on_each` returns."""
    device_scores: Floats | None
    """By row, if its devices have affinities."""


def judge_room(ask: Ask, table: NodeTable, rows: Mask, *, measured: bool = False) -> Room:
    """Check each resource on every node; but ports, devices and cores only on `rows`.

    Unless it is `measured`, a verdict need not say by how much a node falls short.
    """
    fleet, load = table.fleet, table.held
    device_scores = np.zeros(len(fleet)) if ask.device_weight else None
    verdicts = _named_verdicts(ask, table, rows, device_scores, measured) if ask.itemised else []
    if fleet.limits_allocs:
        free = fleet.capacity[ALLOCS] - load.amounts[ALLOCS]
        found = partial(_free_of, fleet, load, ALLOCS, "allocation slots")
        rule, short = "max allocation exceeded", 1.0 - free if measured else None
        verdicts.append(Verdict(rule, free > 0, "1 allocation slots", found, False, short))
    free, wanted = table.free, ask.wanted_on_each(fleet)
    cpu = f"the MHz of {ask.cores} whole cores" if ask.cores else f"{ask.cpu:,} MHz"
    for column, text in enumerate((cpu, f"{ask.memory:,} MB", f"{ask.disk:,} MB")):
        has, amount = free[column], wanted[column]
        short = 1 - has / np.maximum(amount, 1) if measured else None
        found = partial(_free_of, fleet, load, column, "MHz" if column == CPU else "MB")
        verdicts.append(Verdict(AMOUNTS[column], has >= amount, text, found, False, short))
    return Room(verdicts, load, wanted, device_scores)


def large_enough(ask: Ask, fleet: Fleet, rows: Mask) -> Mask:
    """Narrow some nodes down to those that would have room, were they empty."""
    for column, amount in enumerate(ask.wanted_on_each(fleet)):
        rows = rows & (fleet.capacity[column] >= amount)
    if ask.itemised:
        return passing(rows, _named_verdicts(ask, NodeTable.unused(fleet), rows, None, False))
    return rows


def _named_verdicts(
    ask: Ask, table: NodeTable, rows: Mask, device_scores: Floats | None, measured: bool
) -> list[Verdict]:
    """Check what is booked by name: on the columns as far as they can tell, and else by trying."""
    has_ports = free_ports.surely_free(table, ask.group_ports) if ask.group_ports else None
    if not (ask.is_plain and all(map(free_cards.is_simple, ask.devices))):
        return _item_verdicts(ask, table, rows, has_ports, device_scores)
    verdicts = []
    if has_ports is not None and np.count_nonzero(in_doubt := rows & ~has_ports):
        verdicts, rows = _item_verdicts(ask, table, in_doubt, has_ports, None), rows & has_ports
    for request in ask.devices:
        verdicts += _card_verdicts(ask, request, table, rows, measured)
    return verdicts


def _free_of(fleet: Fleet, load: Load, column: int, unit: str, row: int) -> str:
    capacity = fleet.capacity[column, row]
    return f"{max(0, capacity - load.amounts[column, row]):,} of {capacity:,} {unit} free"


def _attempt(ask: Ask, table: NodeTable, row: int) -> Grant | Shortage:
    return grant(ask, table.fleet.nodes[row], table.held_on(row).items)


def _found(ask: Ask, table: NodeTable, row: int) -> str:
    found = result.found if isinstance(result := _attempt(ask, table, row), Shortage) else "enough"
    return found if isinstance(found, str) else found()


def _card_verdicts(
    ask: Ask, request: DeviceRequest, table: NodeTable, rows: Mask, measured: bool
) -> list[Verdict]:
    """What `_item_verdicts` would say, though shared cards make nearly every node its own kind."""
    fleet, load, found = table.fleet, table.held, partial(_found, ask, table)
    enough = free_cards.most_with_room(fleet, free_cards.with_room(fleet, load, request))
    enough = enough >= request.count
    rules, wanted = _shortage_rules(fleet), describe(request)
    if len(rules) == 1 and not measured:
        return [Verdict(rules[0][0], enough, wanted, found, False)]
    short = free_cards.shortfall(fleet, load, request) if measured else None
    refused = rows & ~enough
    return [
        Verdict(rule, ~own, wanted, found, False, None if short is None else own * short)
        for rule, nodes in rules
        if np.count_nonzero(own := nodes & refused)
    ]


@per_hardware
def _shortage_rules(fleet: Fleet) -> list[tuple[str, Mask]]:
    """Each with the nodes to which it applies."""
    rules = _shortage_column(fleet)
    return [(rule, rules.marking(rule)) for rule in rules.values]


@per_row
def _shortage_column(fleet: Fleet) -> Column[str]:
    return Column.of(map(shortage_rule, fleet.nodes))


def _item_verdicts(
    ask: Ask, table: NodeTable, rows: Mask, has_ports: Mask | None, device_scores: Floats | None
) -> list[Verdict]:
    """Try `grant` on one node of each kind, and spread its answer over the others."""
    tried, found, verdicts = np.flatnonzero(rows), partial(_found, ask, table), []
    _, first, kinds = np.unique(_kinds(ask, table, has_ports)[tried], True, True)
    results = [_attempt(ask, table, row) for row in tried[first].tolist()]
    if device_scores is not None:
        scores = [each.device_score if isinstance(each, Grant) else 0.0 for each in results]
        device_scores[tried] = np.array(scores)[kinds]
    shortages = [each if isinstance(each, Shortage) else None for each in results]
    for problem in dict.fromkeys(each[:2] for each in shortages if each):
        short = [each.shortfall if each and each[:2] == problem else 0.0 for each in shortages]
        shortfall = np.zeros(len(rows))
        shortfall[tried] = np.array(short)[kinds]
        verdicts.append(Verdict(problem[0], shortfall == 0, problem[1], found, False, shortfall))
    return verdicts


def _kinds(ask: Ask, table: NodeTable, has_ports: Mask | None) -> Ints:
    """A number that two nodes share only if `grant` must give both the same answer."""
    fleet, load = table.fleet, table.held
    kinds, alone = hardware_column(fleet).codes, np.zeros(len(fleet), bool)
    if ask.cores:
        free = fleet.capacity[CORES] - load.amounts[CORES]
        kinds = _refined(kinds, np.clip(free, 0, ask.cores))
    if ask.named:
        users = np.flatnonzero(load.amounts[NAMED])
        for name, amount in ask.named.items():
            free = named_amounts(fleet, name).copy()
            free[users] -= _amounts_held(table, users, ("resource", name, ""))
            kinds = _refined(kinds, np.unique(np.minimum(free, amount), return_inverse=True)[1])
    if ask.devices:
        cards = fleet.cards
        busy = cards.by_node(cards.healthy & (load.cards.millicores > 0))
        kinds = _refined(kinds, busy)
        alone[cards.row[load.cards.holders > 0]] = True
        if cards.used_outside is not None:
            alone |= (cards.by_node(cards.used_outside > 0) > 0) & (busy > 0)
        alone |= (_has_mixed_devices(fleet) & (busy > 0)) | any(map(reads_ids, ask.devices))
    if ask.ports or ask.task_networks:
        in_use = load.amounts[NETWORK]
        if has_ports is not None and not ask.task_networks:
            alone |= (in_use > 0) & ~has_ports
        elif any(p.static for p in ask.ports) or any(n.mbits for n in ask.task_networks):
            alone |= in_use > 0
        else:
            alone |= (in_use > 0) & (in_use + len(ask.ports) > _port_counts(fleet))
        alone |= any(is_target(port.host_network) for port in ask.ports)
    return np.where(alone, -1 - np.arange(len(fleet)), kinds)


def _amounts_held(table: NodeTable, rows: Ints, item: Item) -> Ints:
    return np.array([table.held_on(row).items.get(item, 0) for row in rows.tolist()], np.int64)


def _refined(kinds: Ints, counts: Ints) -> Ints:
    return kinds * (counts.max(initial=0) + 1) + counts


@per_row
def _has_mixed_devices(fleet: Fleet) -> Mask:
    return np.array([len(node.devices) > 1 for node in fleet.nodes], bool)


@per_row
def named_amounts(fleet: Fleet, name: str) -> Ints:
    """Return how much each node has of a resource that is counted by name."""
    return np.array([node.named.get(name, 0) for node in fleet.nodes], np.int64)


@per_row
def _port_counts(fleet: Fleet) -> Ints:
    return np.array([len(dynamic_ports(node)) for node in fleet.nodes], np.int64)


@per_row
def hardware_column(fleet: Fleet) -> Column[Hashable]:
    """Tell nodes apart by what `grant` looks at, but for addresses and device IDs."""
    return Column.of(map(_hardware, fleet.nodes))


def _hardware(node: Node) -> Hashable:
    devices = tuple(
        (g.key, g.attributes, g.shares, g.policy, sum(each.healthy for each in g.instances))
        for g in node.devices
    )
    outside = tuple(
        (g.key, *[g.used_memory.get(each.id, 0) for each in g.instances if each.healthy])
        for g in node.devices
        if g.used_memory
    )
    return devices, outside, free_ports.networks_of(node), node.cores, node.named
