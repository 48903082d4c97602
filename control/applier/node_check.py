"""The applier's check of one node's part of a plan."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cache

import attrs

from ...scheduler.feasibility.windows import runs_into_window
from ...state.tables.allocs import shifted
from ...state.tables.rows import AllocRow
from ...structs import Allocation, Job, Node, Plan
from ...structs.alloc import ClientStatus, Phase
from ...structs.frozen import by_identity
from ...structs.node import NodeStatus
from ...structs.resources import (
    Footprint,
    Item,
    Overage,
    Usage,
    overages,
    overages_for_new_work,
    total,
)


@attrs.define(on_setattr=attrs.setters.NO_OP)
class NodePlan:
    """All that a plan does on one node. It is accepted or rejected whole."""

    node_id: str
    placed: list[Allocation] = attrs.Factory(list)
    changed: list[Allocation] = attrs.Factory(list)
    """Stops, evictions and updates, already merged with what is stored."""
    rejection: str = ""
    crowded: Collection[str | Item] = ()
    """What would run out if the new allocations started before the stopped ones had ended."""
    usage: Usage | None = None


def check_node(
    plan: Plan, part: NodePlan, node: Node | None, usage: Usage, before: Mapping[str, AllocRow]
) -> str:
    """Say why a node's part of a plan is rejected, if it is. Constraints are not checked again."""
    if not (node and node.ready) and (rejection := _status_rejection(plan.job, part, node)):
        return rejection
    for alloc in part.changed:  # none has other resources than before
        usage = shifted(usage, footprint := alloc.resources.footprint, before[alloc.id].phase, -1)
        usage = shifted(usage, footprint, alloc.phase, 1)
    for alloc in part.placed:
        usage = shifted(usage, alloc.resources.footprint, alloc.phase, 1)
    part.usage = usage
    if node is None or not part.placed:
        return ""
    if usage.booked.items and (problem := _unavailable(node, part.placed)):
        return problem
    held = usage.held if usage.releasing.allocs else usage.booked
    # What is adopted may itself be what uses a card's memory from outside.
    too_much = overages if part.placed[0].adopted else overages_for_new_work
    if not ((found := too_much(node, held)) and (crowded := _caused(found, part.placed))):
        return ""
    # An ordinary plan may use the room of what it stops itself, but no other releasing room.
    own = total(each.resources.footprint for each in part.changed if each.phase is Phase.RELEASING)
    needed = usage.booked if node.id in plan.evicting_on else held.minus(own)
    if over := _caused(too_much(node, needed), part.placed):
        return f"{over[0].what} exhausted"
    part.crowded = [each.of for each in crowded]
    return ""


def check_windows(part: NodePlan, node: Node, now: datetime) -> str:
    """Say whether any new allocation could still be running when the node's next window begins."""
    new = (each for each in part.placed if not each.adopted)
    is_late = any(runs_into_window(node, each.job, each.group, now) for each in new)
    return "node is booked for maintenance" if is_late else ""


def _status_rejection(job: Job | None, part: NodePlan, node: Node | None) -> str:
    """For a node that is not ready."""
    updates = [each for each in part.changed if not each.terminal]
    if not (updates or part.placed):
        return ""
    if node is None:
        return "node does not exist"
    unknown = not part.placed and all(a.client_status is ClientStatus.UNKNOWN for a in updates)
    if node.status is NodeStatus.DISCONNECTED:
        return "" if unknown else "node is disconnected and contains invalid updates"
    if node.status is NodeStatus.DOWN:
        kept = unknown and not any(_replaces(job, each.group) for each in updates)
        return "" if kept else "node is down and contains invalid updates"
    if node.status is NodeStatus.INITIALIZING:
        return "node is not ready for placements"
    is_new = not all(each.adopted for each in part.placed)
    return "node is not eligible" if is_new and not node.ready else ""


def _replaces(job: Job | None, group_name: str) -> bool:
    """By the job's present version, whichever the allocation runs."""
    group = job and job.group(group_name)
    return group is None or group.disconnect is None or group.disconnect.replace


def _caused(found: Sequence[Overage], placed: Sequence[Allocation]) -> list[Overage]:
    """An overage to which the plan adds nothing is not the plan's fault."""
    return [each for each in found if any(a.resources.footprint.amount(each.of) for a in placed)]


def _unavailable(node: Node, placed: Sequence[Allocation]) -> str:
    for alloc in placed:
        for kind, where, which in alloc.resources.footprint.items:
            if kind == "port" and all(each.address != where for each in node.networks):
                return f"node has no address {where}"
            is_picked = kind == "device" and not alloc.adopted
            if is_picked and (kind, where, which) not in _healthy_devices(node):
                return f"device {which} is unhealthy or gone"
    return ""


@by_identity
def _healthy_devices(node: Node) -> frozenset[Item]:
    cards = ((group.key, each) for group in node.devices for each in group.instances)
    return frozenset(("device", key, each.id) for key, each in cards if each.healthy)


def must_wait_for(part: NodePlan, releasing: Mapping[str, Footprint]) -> list[list[str]]:
    """List for each new allocation the releasing ones that hold what it is short of."""

    @cache
    def holders(needs: tuple[str | Item, ...]) -> list[str]:
        return [key for key, held in releasing.items() if any(map(held.amount, needs))]

    footprints = (alloc.resources.footprint for alloc in part.placed)
    return [holders(tuple(filter(each.amount, part.crowded))) for each in footprints]
