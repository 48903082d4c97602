"""How many allocations of a group would fit on each node, and what each would cost its queue."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from ...state.columns.fleet import ALLOCS, CHARGED, Fleet, Ints, Mask, per_row
from ...state.columns.table import NodeTable, how_many_on_each
from ...structs import DeviceRequest, Node
from ...structs.limits import WHOLE_DEVICE
from ..interface import passing
from ..resources import free_cards
from ..resources.ask import Ask
from ..resources.devices import offers
from .distinct import distinct_hosts, property_codes
from .query import GroupQuery
from .room import hardware_column, judge_room, named_amounts


def count_copies(query: GroupQuery, allowed: Mask, table: NodeTable | None) -> Ints:
    """Count by node. It is never too few; ports, named resources and mixed devices can add some.

    It counts on the plan's table, or else on one that has none of the job's allocations.
    """
    ask, fleet, apart = query.ask, query.fleet, list(distinct_hosts(query))
    room = judge_room(ask, on := table or query.builder.table, allowed)
    fits = passing(allowed, room.verdicts + ([] if table else apart))
    if apart or any(port.static and not port.ignore_collision for port in ask.ports):
        return fits.astype(np.int64)
    counts = [
        how_many_on_each(on.free, room.wanted),
        fleet.capacity[ALLOCS] - room.load.amounts[ALLOCS],
        *(named_amounts(fleet, name) // amount for name, amount in ask.named.items()),
        *(_by_cards(on, each) for each in ask.devices if free_cards.is_simple(each)),
    ]
    return np.where(fits, reduce(np.minimum, counts), 0)


def _by_cards(table: NodeTable, request: DeviceRequest) -> Ints:
    fleet, load = table.fleet, table.held
    at = np.flatnonzero(free_cards.with_room(fleet, load, request))
    share = WHOLE_DEVICE - free_cards.limits_of(fleet, request).millicores[at]
    holders = (WHOLE_DEVICE - load.cards.millicores[at]) // share
    return np.bincount(fleet.cards.row[at], holders, len(fleet)).astype(np.int64) // request.count


def most_members(query: GroupQuery, copies: Ints) -> int:
    """Count how many of these copies the group could place, given each `distinct_property`."""
    rules = property_codes(query)
    spread = (np.minimum(np.bincount(codes, copies), limit).sum() for codes, limit in rules)
    return int(min([copies.sum(), *spread]))


def uncharged(table: NodeTable) -> Ints:
    """Return what is free of each part of a `Charge`, by part and row."""
    return table.fleet.chargeable - table.held.amounts[CHARGED]


def charges_on(fleet: Fleet, ask: Ask) -> Ints:
    """Return the least that an allocation could be charged, by part of a `Charge` and row."""
    cpu = ask.cpu + ask.cores * fleet.core_mhz
    return np.array([cpu, np.full_like(cpu, ask.memory), _least_millicores(fleet, ask.gpus)])


@per_row
def _least_millicores(fleet: Fleet, requests: Sequence[DeviceRequest]) -> Ints:
    def least(node: Node, request: DeviceRequest) -> int:
        parts = (each.share.millicores for each in offers(node, request))
        return request.count * min(parts, default=request.millicores or WHOLE_DEVICE)

    _, first, kinds = np.unique(hardware_column(fleet).codes, True, True)
    sums = [sum(least(fleet.nodes[row], each) for each in requests) for row in first]
    return np.array(sums, np.int64)[kinds]
