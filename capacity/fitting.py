"""How many allocations fit on one node, beside what it holds."""

from ..scheduler.resources.ask import Ask
from ..scheduler.resources.grant import Grant, grant
from ..state.columns.fleet import Fleet
from ..structs.resources import NOTHING, Charge, Footprint


def fit(ask: Ask, fleet: Fleet, row: int, held: Footprint, most: int) -> tuple[int, Footprint]:
    """How many allocations, up to `most`, a node has room for; and its use with them."""
    most = min(most, ask.copies_on(fleet.nodes[row], held))
    if most <= 0:
        return 0, held
    if not ask.itemised:
        return most, held.plus(ask.amounts.footprint, most)
    for count in range(most):
        if not isinstance(granted := grant(ask, fleet.nodes[row], held.items), Grant):
            return count, held
        held = held.plus(granted.resources.footprint)
    return most, held


def charge_on(ask: Ask, fleet: Fleet, row: int) -> Charge:
    """Work out what one allocation would cost its queue on an empty node that it fits."""
    granted = grant(ask, fleet.nodes[row], NOTHING.items)
    assert isinstance(granted, Grant)
    return granted.resources.charge
