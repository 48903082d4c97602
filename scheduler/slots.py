"""How much an allocation would be charged, and how many would fit on each node."""

import numpy as np

from ..state.fleet import ALLOCS, CHARGED, CPU, Ints
from ..state.table import NodeTable
from ..structs import DeviceRequest
from ..structs.cards import WHOLE_DEVICE
from ..structs.charge import Charge
from . import free_cards
from .ask import GroupQuery
from .devices import offers
from .distinct import distinct_hosts, property_codes
from .room import core_mhz, hardware_column, judge_room
from .stack import Stack
from .verdict import passing


def charge_for(stack: Stack) -> Charge:
    """The least on any node that it may use. Cores and shared cards cost more on some."""
    return stack.remember("charge", lambda: _least_charge(stack))


def _least_charge(stack: Stack) -> Charge:
    ask, fleet = stack.ask, stack.draft.fleet
    mhz = core_mhz(fleet)[stack.allowed] if ask.cores else ()
    gpu = sum(each.count * _least_millicores(stack, each) for each in ask.gpus)
    return Charge(ask.cpu + ask.cores * int(min(mhz, default=0)), ask.memory, gpu)


def _least_millicores(stack: Stack, request: DeviceRequest) -> int:
    fleet, rows = stack.draft.fleet, np.flatnonzero(stack.allowed)
    kinds = rows[np.unique(hardware_column(fleet).codes[rows], return_index=True)[1]]
    parts = (each.share.millicores for row in kinds for each in offers(fleet.nodes[row], request))
    return min(parts, default=request.millicores or WHOLE_DEVICE)


def unused(table: NodeTable) -> Ints:
    """What is free of each part of a `Charge`, by part and row."""
    return table.fleet.chargeable - table.held.amounts[CHARGED]


def count_slots(stack: Stack, table: NodeTable | None = None) -> Ints:
    """Never too few, though ports and mixed devices can make it too many.

    It counts on the draft, or else on a table that has none of the job's allocations.
    """
    ask, fleet = stack.ask, stack.draft.fleet
    apart = list(distinct_hosts(GroupQuery(stack.draft, ask))) if ask.distinct else []
    room = judge_room(ask, on := table or stack.draft.table, stack.allowed)
    fits = passing(stack.allowed, room.verdicts + ([] if table else apart))
    if apart or any(port.static and not port.ignore_collision for port in ask.ports):
        return fits.astype(np.int64)
    slots = on.free // np.maximum(ask.column, 1)
    slots[CPU] = on.free[CPU] // np.maximum(room.cpu, 1)
    slots = np.minimum(slots.min(axis=0), fleet.capacity[ALLOCS] - room.load.amounts[ALLOCS])
    for request in filter(free_cards.is_simple, ask.devices):
        slots = np.minimum(slots, _card_slots(on, request))
    return np.where(fits, slots, 0)


def most_members(stack: Stack, slots: Ints) -> int:
    """How many of these slots the group could fill, given each `distinct_property`."""
    rules = property_codes(GroupQuery(stack.draft, stack.ask))
    spread = (np.minimum(np.bincount(codes, slots), limit).sum() for codes, limit in rules)
    return int(min([slots.sum(), *spread]))


def _card_slots(table: NodeTable, request: DeviceRequest) -> Ints:
    fleet, load = table.fleet, table.held
    at = np.flatnonzero(free_cards.with_room(fleet, load, request))
    share = WHOLE_DEVICE - free_cards.terms_of(fleet, request).millicores[at]
    holders = (WHOLE_DEVICE - load.cards.millicores[at]) // share
    return np.bincount(fleet.cards.row[at], holders, len(fleet)).astype(np.int64) // request.count
