"""Whether each node has room for an allocation."""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ..state.fleet import (
    ALLOCS,
    CORES,
    CPU,
    DISK,
    MEMORY,
    NAMED,
    NETWORK,
    Column,
    Fleet,
    Floats,
    Ints,
    Mask,
)
from ..state.table import Load, NodeTable
from ..structs import DeviceRequest, Node
from . import free_cards
from .ask import Ask
from .devices import describe, reads_ids, shortage_rule
from .grant import Grant, grant
from .items import Shortage
from .ports import dynamic_ports
from .targets import is_target
from .verdict import Verdict


class Room(NamedTuple):
    verdicts: list[Verdict]
    used_cpu: Ints
    """With the new allocation, like `used_memory`."""
    used_memory: Ints
    device_scores: Floats


def judge_room(ask: Ask, table: NodeTable, rows: Mask) -> Room:
    """Ports, devices and cores are judged only on `rows`. Releasing room counts as used."""
    fleet, load = table.fleet, table.booked + table.releasing
    verdicts, device_scores = [], np.zeros(len(fleet))
    if (request := ask.only_device) and free_cards.is_simple(request):
        verdicts += _card_verdicts(ask, request, table, load, rows)
    elif ask.itemised:
        verdicts += _item_verdicts(ask, table, load, rows, device_scores)
    cpu = ask.cpu + ask.cores * _core_mhz(fleet) if ask.cores else ask.cpu
    if fleet.remember("any alloc limit", lambda: any(node.max_allocs for node in fleet.nodes)):
        verdicts.append(
            _enough(fleet, load, ALLOCS, 1, "max allocation exceeded", "allocation slots")
        )
    verdicts += [
        _enough(fleet, load, CPU, cpu, "cpu", "MHz", ask.cores),
        _enough(fleet, load, MEMORY, ask.memory, "memory", "MB"),
        _enough(fleet, load, DISK, ask.disk, "disk", "MB"),
    ]
    return Room(verdicts, load.amounts[CPU] + cpu, load.amounts[MEMORY] + ask.memory, device_scores)


def _core_mhz(fleet: Fleet) -> Ints:
    return fleet.remember("core mhz", lambda: np.array([n.core_mhz for n in fleet.nodes], np.int64))


def _enough(
    fleet: Fleet, load: Load, column: int, wanted: int | Ints, rule: str, unit: str, cores: int = 0
) -> Verdict:
    capacity = fleet.capacity[column]
    free = capacity - load.amounts[column]
    return Verdict(
        rule=rule,
        fits=free >= wanted,
        wanted=f"the MHz of {cores} whole cores" if cores else f"{wanted:,} {unit}",
        found=lambda row: f"{max(0, free[row]):,} of {capacity[row]:,} {unit} free",
        lasting=False,
        shortfall=1 - free / np.maximum(wanted, 1),
    )


def _attempt(ask: Ask, table: NodeTable, row: int) -> Grant | Shortage:
    return grant(ask, table.fleet.nodes[row], table.usage[row].held.items)


def _found(ask: Ask, table: NodeTable, row: int) -> str:
    return result.found if isinstance(result := _attempt(ask, table, row), Shortage) else "enough"


def _card_verdicts(
    ask: Ask, request: DeviceRequest, table: NodeTable, load: Load, rows: Mask
) -> Iterator[Verdict]:
    """What `_item_verdicts` would say, though shared cards make nearly every node its own kind."""
    fleet = table.fleet
    short = free_cards.shortfall(fleet, load, request)
    rules = fleet.column("device shortage", shortage_rule)
    for rule in rules.tally(rows & (short > 0)):
        own = np.where(rows & rules.where(rule.__eq__), short, 0.0)
        yield Verdict(rule, own == 0, describe(request), partial(_found, ask, table), False, own)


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
        busy = np.bincount(cards.row[cards.healthy & (load.cards > 0)], minlength=len(fleet))
        mixed = fleet.remember(
            "mixed", lambda: np.array([len(n.devices) > 1 for n in fleet.nodes], bool)
        )
        kinds = _refined(kinds, busy)
        alone[cards.row[load.sharing[1] > 0]] = True
        alone |= (mixed & (busy > 0)) | any(map(reads_ids, ask.devices))
    if ask.ports or ask.task_networks:
        in_use = load.amounts[NETWORK]
        if any(p.static for p in ask.ports) or any(n.mbits for n in ask.task_networks):
            alone |= in_use > 0
        else:
            size = fleet.remember(
                "port range", lambda: np.array([len(dynamic_ports(n)) for n in fleet.nodes])
            )
            alone |= (in_use > 0) & (in_use + len(ask.ports) > size)
        alone |= any(is_target(port.host_network) for port in ask.ports)
    return np.where(alone, -1 - np.arange(len(fleet)), kinds)


def _refined(kinds: Ints, counts: Ints) -> Ints:
    return kinds * (counts.max(initial=0) + 1) + counts


def hardware_column(fleet: Fleet) -> Column[Hashable]:
    """What `grant` looks at on a node, but for addresses and device IDs."""
    return fleet.column("hardware", _hardware)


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
