"""How many allocations fit on one node, beside what it holds."""

from ..scheduler.resources.ask import Ask
from ..scheduler.resources.grant import Grant, grant_on
from ..state.columns.fleet import Fleet
from ..structs.resources import NOTHING, Charge, Footprint


def fit(ask: Ask, fleet: Fleet, row: int, held: Footprint, most: int) -> tuple[int, Footprint]:
    """How many allocations, up to `most`, a node has room for; and its use with them."""
    node = fleet.nodes[row]
    cpu, memory, disk = node.usable
    for free, wanted in (
        (cpu - held.cpu, ask.cpu_on(node)),
        (memory - held.memory, ask.memory),
        (disk - held.disk, ask.disk),
        (node.max_allocs - held.allocs, node.max_allocs > 0),
    ):
        if wanted and free < wanted * most:
            most = free // wanted
    if most <= 0:
        return 0, held
    if not ask.itemised:
        return most, held.plus(ask.amounts.footprint, most)
    for count in range(most):
        if not isinstance(granted := grant_on(ask, fleet, row, held), Grant):
            return count, held
        held = held.plus(granted.resources.footprint)
    return most, held


def charge_on(ask: Ask, fleet: Fleet, row: int) -> Charge:
    """What one allocation would cost its queue on an empty node that it fits."""
    granted = grant_on(ask, fleet, row, NOTHING)
    assert isinstance(granted, Grant)
    return granted.resources.charge
