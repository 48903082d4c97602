"""Whether each node has room for an allocation."""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import NamedTuple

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
from ...structs.resources import AMOUNTS
from ..interface import Verdict
from ..resources import free_cards
from ..resources.ask import Ask
from ..resources.devices import describe, reads_ids, shortage_rule
from ..resources.grant import Grant, grant
from ..resources.items import Shortage
from ..resources.ports import dynamic_ports
from ..resources.targets import is_target


class Room(NamedTuple):
    """The verdicts on room, and the figures behind them, which the scorers use again."""

    verdicts: list[Verdict]
    load: Load
    wanted: Ints
    """What `Ask.wanted_on_each` returns."""
    device_scores: Floats


def judge_room(ask: Ask, table: NodeTable, rows: Mask, *, measured: bool = False) -> Room:
    """Check each resource on every node; but ports, devices and cores only on `rows`.

    Unless it is `measured`, a verdict need not say by how much a node falls short.
    """
    fleet, load = table.fleet, table.held
    verdicts, device_scores = [], np.zeros(len(fleet) * ask.itemised)
    if (request := ask.only_device) and free_cards.is_simple(request):
        verdicts = _card_verdicts(ask, request, table, load, rows, measured)
    elif ask.itemised:
        verdicts += _item_verdicts(ask, table, load, rows, device_scores)
    if fleet.limits_allocs:
        free = fleet.capacity[ALLOCS] - load.amounts[ALLOCS]
        found = partial(_free_of, fleet, load, ALLOCS, "allocation slots")
        rule, short = "max allocation exceeded", 1.0 - free if measured else None
        verdicts.append(Verdict(rule, free > 0, "1 allocation slots", found, False, short))
    free, wanted = table.free, ask.wanted_on_each(fleet)
    enough = free >= wanted
    cpu = f"the MHz of {ask.cores} whole cores" if ask.cores else f"{ask.cpu:,} MHz"
    for column, text in enumerate((cpu, f"{ask.memory:,} MB", f"{ask.disk:,} MB")):
        short = 1 - free[column] / np.maximum(wanted[column], 1) if measured else None
        found = partial(_free_of, fleet, load, column, "MHz" if column == CPU else "MB")
        verdicts.append(Verdict(AMOUNTS[column], enough[column], text, found, False, short))
    return Room(verdicts, load, wanted, device_scores)


def _free_of(fleet: Fleet, load: Load, column: int, unit: str, row: int) -> str:
    capacity = fleet.capacity[column, row]
    return f"{max(0, capacity - load.amounts[column, row]):,} of {capacity:,} {unit} free"


def _attempt(ask: Ask, table: NodeTable, row: int) -> Grant | Shortage:
    return grant(ask, table.fleet.nodes[row], table.held_on(row).items)


def _found(ask: Ask, table: NodeTable, row: int) -> str:
    return result.found if isinstance(result := _attempt(ask, table, row), Shortage) else "enough"


def _card_verdicts(
    ask: Ask, request: DeviceRequest, table: NodeTable, load: Load, rows: Mask, measured: bool
) -> list[Verdict]:
    """What `_item_verdicts` would say, though shared cards make nearly every node its own kind."""
    fleet, found = table.fleet, partial(_found, ask, table)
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
    ask: Ask, table: NodeTable, load: Load, rows: Mask, device_scores: Floats
) -> Iterator[Verdict]:
    """Try `grant` on one node of each kind, and spread its answer over the others."""
    nodes, tried = table.fleet.nodes, np.flatnonzero(rows)
    attempt, found = partial(_attempt, ask, table), partial(_found, ask, table)
    _, first, kinds = np.unique(
        _kinds(ask, table.fleet, load)[tried], return_index=True, return_inverse=True
    )
    results = [attempt(row) for row in tried[first].tolist()]
    scores = [each.device_score if isinstance(each, Grant) else 0.0 for each in results]
    device_scores[tried] = np.array(scores)[kinds]
    shortages = [each if isinstance(each, Shortage) else None for each in results]
    for problem in dict.fromkeys(each[:2] for each in shortages if each):
        short = [each.shortfall if each and each[:2] == problem else 0.0 for each in shortages]
        shortfall = np.zeros(len(nodes))
        shortfall[tried] = np.array(short)[kinds]
        yield Verdict(problem[0], shortfall == 0, problem[1], found, False, shortfall)


def _kinds(ask: Ask, fleet: Fleet, load: Load) -> Ints:
    """A number that two nodes share only if `grant` must give both the same answer."""
    hardware = hardware_column(fleet)
    kinds, alone = hardware.codes, np.zeros(len(fleet), bool)
    if ask.cores:
        kinds = _refined(kinds, load.amounts[CORES])
    if ask.named:
        alone |= load.amounts[NAMED] > 0
    if ask.devices:
        cards = fleet.cards
        busy = cards.by_node(cards.healthy & (load.cards.millicores > 0))
        kinds = _refined(kinds, busy)
        alone[cards.row[load.cards.holders > 0]] = True
        alone |= (_has_mixed_devices(fleet) & (busy > 0)) | any(map(reads_ids, ask.devices))
    if ask.ports or ask.task_networks:
        in_use = load.amounts[NETWORK]
        if any(p.static for p in ask.ports) or any(n.mbits for n in ask.task_networks):
            alone |= in_use > 0
        else:
            alone |= (in_use > 0) & (in_use + len(ask.ports) > _port_counts(fleet))
        alone |= any(is_target(port.host_network) for port in ask.ports)
    return np.where(alone, -1 - np.arange(len(fleet)), kinds)


def _refined(kinds: Ints, counts: Ints) -> Ints:
    return kinds * (counts.max(initial=0) + 1) + counts


@per_row
def _has_mixed_devices(fleet: Fleet) -> Mask:
    return np.array([len(node.devices) > 1 for node in fleet.nodes], bool)


@per_row
def _port_counts(fleet: Fleet) -> Ints:
    return np.array([len(dynamic_ports(node)) for node in fleet.nodes], np.int64)


@per_row
def hardware_column(fleet: Fleet) -> Column[Hashable]:
    """Tell nodes apart by what `grant` looks at, but for addresses and device IDs."""
    return Column.of(map(_hardware, fleet.nodes))


def _hardware(node: Node) -> Hashable:
    addresses = [each.address for each in node.networks]
    return (
        tuple(
            (g.key, g.attributes, g.shares, g.policy, sum(each.healthy for each in g.instances))
            for g in node.devices
        ),
        tuple((n.name, n.device, n.mbits, addresses.index(n.address)) for n in node.networks),
        (node.cores, node.min_dynamic_port, node.max_dynamic_port, node.reserved.ports),
        node.named,
    )
