"""How much an allocation would be charged, and how many would fit on each node."""

import numpy as np

from ...state.columns.fleet import ALLOCS, CHARGED, CPU, Fleet, Ints
from ...state.columns.table import NodeTable
from ...structs import DeviceRequest, Node
from ...structs.resources import WHOLE_DEVICE, Charge
from ..interface import passing
from ..resources import free_cards
from ..resources.ask import GroupQuery
from ..resources.devices import offers
from .distinct import distinct_hosts, property_codes
from .room import core_mhz, hardware_column, judge_room
from .stack import Stack


def charge_for(stack: Stack) -> Charge:
    """The least on any node that it may use. Cores and shared cards cost more on some."""
    return stack.remember("charge", lambda: _least_charge(stack))


def _least_charge(stack: Stack) -> Charge:
    ask = stack.ask
    if stack.allowed.any() and (ask.cores or ask.gpus):
        return Charge(*charges_on(stack)[:, stack.allowed].min(axis=1).tolist())
    gpu = sum(each.count * (each.millicores or WHOLE_DEVICE) for each in ask.gpus)
    return Charge(ask.cpu, ask.memory, gpu)


def charges_on(stack: Stack) -> Ints:
    """The least that it could be charged on each node, by part of a `Charge` and row."""
    ask, fleet = stack.ask, stack.builder.fleet
    hardware = hardware_column(fleet).codes
    _, first, kinds = np.unique(hardware, return_index=True, return_inverse=True)
    gpu = [sum(_least_millicores(fleet.nodes[row], each) for each in ask.gpus) for row in first]
    cpu = ask.cpu + ask.cores * core_mhz(fleet)
    return np.array([cpu, np.full_like(cpu, ask.memory), np.array(gpu, np.int64)[kinds]])


def _least_millicores(node: Node, request: DeviceRequest) -> int:
    parts = (each.share.millicores for each in offers(node, request))
    return request.count * min(parts, default=request.millicores or WHOLE_DEVICE)


def unused(table: NodeTable) -> Ints:
    """What is free of each part of a `Charge`, by part and row."""
    return table.fleet.chargeable - table.held.amounts[CHARGED]


def count_slots(stack: Stack, table: NodeTable | None = None) -> Ints:
    """Never too few, though ports, named resources and mixed devices can make it too many.

    It counts on the draft, or else on a table that has none of the job's allocations.
    """
    ask, fleet = stack.ask, stack.builder.fleet
    apart = list(distinct_hosts(GroupQuery(stack.builder, ask))) if ask.distinct else []
    room = judge_room(ask, on := table or stack.builder.table, stack.allowed)
    fits = passing(stack.allowed, room.verdicts + ([] if table else apart))
    if apart or any(port.static and not port.ignore_collision for port in ask.ports):
        return fits.astype(np.int64)
    slots = on.free // np.maximum(ask.column, 1)
    slots[CPU] = on.free[CPU] // np.maximum(room.cpu, 1)
    slots = np.minimum(slots.min(axis=0), fleet.capacity[ALLOCS] - room.load.amounts[ALLOCS])
    for name, amount in ask.named.items():
        slots = np.minimum(slots, fleet.remember(("named", name), _named, fleet, name) // amount)
    for request in filter(free_cards.is_simple, ask.devices):
        slots = np.minimum(slots, _card_slots(on, request))
    return np.where(fits, slots, 0)


def _named(fleet: Fleet, name: str) -> Ints:
    return np.array([node.named.get(name, 0) for node in fleet.nodes], np.int64)


def most_members(stack: Stack, slots: Ints) -> int:
    """How many of these slots the group could fill, given each `distinct_property`."""
    rules = property_codes(GroupQuery(stack.builder, stack.ask))
    spread = (np.minimum(np.bincount(codes, slots), limit).sum() for codes, limit in rules)
    return int(min([slots.sum(), *spread]))


def _card_slots(table: NodeTable, request: DeviceRequest) -> Ints:
    fleet, load = table.fleet, table.held
    at = np.flatnonzero(free_cards.with_room(fleet, load, request))
    share = WHOLE_DEVICE - free_cards.limits_of(fleet, request).millicores[at]
    holders = (WHOLE_DEVICE - load.cards.millicores[at]) // share
    return np.bincount(fleet.cards.row[at], holders, len(fleet)).astype(np.int64) // request.count
