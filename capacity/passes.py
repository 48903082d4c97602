"""A capacity pass: a pure function from a snapshot and the time to the nodes to start and stop."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from ..scheduler.interface import Context
from ..state.tables.capacity import Inventory, busy_nodes
from ..structs import CapacityPlan, CapacityRequest, Granted, ManagedNode, Unmet
from ..structs.capacity import LEAVING, NodeState, UnmetReason
from . import lifecycle
from .buckets import number_of
from .forecast import IN_THE_WAY, Forecast
from .lacking import store_of


class PassResult(NamedTuple):
    """The inventory before and after a pass, and its plan."""

    before: Inventory
    after: Inventory
    plan: CapacityPlan


def run_pass(context: Context) -> PassResult:
    """Work out which nodes to start and stop."""
    forecast = Forecast(context)
    unmet = forecast.serve_everything()
    if forecast.for_minimum and forecast.for_demand:
        # The nodes that the minimums need in any case may spare demand some of its own.
        forecast = Forecast(context, first=forecast.for_minimum)
        unmet = forecast.serve_everything()
    after = _with_way_made(context, forecast.scaled_down(), unmet)
    nodes = in_order(after)
    plan = CapacityPlan(
        start=[node for node in nodes if node.state is NodeState.PLANNED],
        stop=[node for node in nodes if node.state in LEAVING],
        unmet=unmet,
        again_at=lifecycle.next_deadline(after, store_of(context), context.now),
    )
    return PassResult(forecast.before, after, plan)


def _with_way_made(context: Context, after: Inventory, unmet: Sequence[Unmet]) -> Inventory:
    """Stop the idle nodes of a `min_count`, if work could use others of their array instead.

    They would otherwise keep the work under a limit for good, though they are of no use to it.
    """
    is_limited = any(each.reason is UnmetReason.LIMIT and not each.array for each in unmet)
    # A node that is leaving anyway may make the room.
    if not is_limited or any(n.state in LEAVING and not n.stop_error for n in after.nodes.values()):
        return after
    if not (spare := lifecycle.long_idle(after, busy_nodes(store_of(context)), context.now)):
        return after
    leaving = {n.id: lifecycle.moved(n, NodeState.STOPPING, context.now, IN_THE_WAY) for n in spare}
    if not (arrays := _gaining(context, leaving, unmet)):
        return after
    fewer = {key: node for key, node in leaving.items() if node.array in arrays}
    if fewer and (fewer == leaving or _gaining(context, fewer, unmet)):
        leaving = fewer
    return after._replace(nodes={**after.nodes, **leaving})


def _gaining(context: Context, gone: Mapping[str, ManagedNode], unmet: Sequence[Unmet]) -> set[str]:
    """The arrays that work would get nodes of were these gone, if it gains and no minimum loses."""
    trial = Forecast(context, gone)
    (work, nodes), (work_now, nodes_now) = map(_totals, (trial.serve_everything(), unmet))
    if work >= work_now or nodes > nodes_now:
        return set()
    return {node.array for node in trial.for_demand}


def _totals(unmet: Sequence[Unmet]) -> tuple[int, int]:
    """The slots that work lacks, and the nodes that the arrays' minimums lack."""
    nodes = sum(each.count for each in unmet if each.array)
    return sum(each.count for each in unmet) - nodes, nodes


def allocate(context: Context, request: CapacityRequest) -> tuple[Inventory, Inventory, Granted]:
    """The store's inventory, what is to replace it, and what the request then holds."""
    forecast = Forecast(context)
    want, granted = forecast.serve_one(request)
    if not want.got or (want.got < want.count and (request.all_or_nothing or request.colocated)):
        return forecast.before, forecast.before, granted
    held = attrs.evolve(request, **{"node_count" if want.scatter else "slot_count": want.got})
    after = forecast.inventory()
    return forecast.before, after._replace(requests={**after.requests, request.id: held}), granted


def in_order(inventory: Inventory) -> list[ManagedNode]:
    """Sort the nodes by array and number."""
    arrays = {each.name: n for n, each in enumerate(inventory.config.arrays)}
    return sorted(inventory.nodes.values(), key=lambda n: (arrays.get(n.array, -1), number_of(n)))
