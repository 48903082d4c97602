"""Why a unit that has found no place waits, where lack of room is not the cause."""

from collections.abc import Sequence

from ...state.columns.table import NodeTable
from ...structs import Reason, Waiting
from ..feasibility.stack import Stack
from .placer import Part, Placer, is_plain
from .trial import Trial

NEVER_FITS = Waiting(reason=Reason.NEVER_FITS)


def by_topology(parts: Sequence[Part], on: NodeTable | None = None) -> Waiting | None:
    """The required level, if the pool has the slots but none of its domains has."""
    rules = [parts[0].stack.ask.job.topology, *(part.stack.ask.group.topology for part in parts)]
    level = next((rule.required for rule in rules if rule and rule.required), "")
    if level and all(part.need(on).slots.sum() >= len(part.slots) for part in parts):
        return Waiting(reason=Reason.TOPOLOGY, detail=level)
    return None


def never_fits(parts: Sequence[Part]) -> Waiting:
    """The words for a unit that would not fit on the empty pool."""
    if found := by_topology(parts, NodeTable.unused(parts[0].stack.builder.fleet)):
        detail = f"no single {found.detail} could hold it, even if its ready nodes were empty"
        return Waiting(reason=Reason.NEVER_FITS, detail=detail)
    return NEVER_FITS


def by_filter(parts: Sequence[Part]) -> Waiting | None:
    """The volume or distinct rule that leaves a member no node, however much room there were."""
    for stack, slots, _ in parts:
        for slot in slots if stack.ask.differs_by_index else slots[:1]:
            nodes = stack.copies_if_empty > 0
            for verdict in stack.varying(slot.number):
                if not (nodes := nodes & verdict.fits).any():
                    detail = f"{verdict.rule}: it wants {verdict.wanted}"
                    return Waiting(reason=Reason.FILTERED, detail=detail)
    return None


def by_rival_claims(parts: Sequence[Part]) -> Waiting | None:
    """Whether members that could each have their volumes cannot all have them, even with room."""
    if is_plain(parts) or not any(part.stack.ask.group.volumes for part in parts):
        return None
    builder = parts[0].stack.builder.with_nodes_emptied()
    anew = [
        part._replace(stack=Stack(builder, part.stack.ask.job, part.stack.ask.group))
        for part in parts
    ]
    if Placer(builder, Trial()).attempt(anew):
        return None
    return Waiting(reason=Reason.FILTERED, detail="its members cannot all have their volumes")
