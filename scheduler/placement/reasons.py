"""Why a unit that has found no place waits, and when a new reason is worth storing."""

from collections.abc import Hashable, Sequence

from ...state.columns.table import NodeTable
from ...structs import Evaluation, Plan, Waiting
from ...structs.waiting import Reason
from ..feasibility.counts import most_members
from ..feasibility.stack import Stack
from .placer import Part, Placer, could_ever_fit, is_plain
from .trial import Trial

NEVER_FITS = Waiting(reason=Reason.NEVER_FITS)
NO_CAPACITY = Waiting(reason=Reason.NO_CAPACITY)

_TELLING_FIRST = (
    *(Reason.NEVER_FITS, Reason.OVER_LIMIT, Reason.NON_PREEMPTIBLE_OVER_QUOTA, Reason.FILTERED),
    *(Reason.SEARCH_BUDGET, Reason.RESERVED, Reason.MIN_RUNTIME, Reason.BACKOFF),
    Reason.MAINTENANCE,
    *(Reason.TOPOLOGY, Reason.OVER_SHARE, Reason.OVER_QUOTA, Reason.NO_VICTIMS),
    *(Reason.NO_CAPACITY, Reason.SCHEDULER),
)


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
    return next(filter(None, (_too_many(part, len(parts) > 1) for part in parts)), NEVER_FITS)


def _too_many(part: Part, is_named: bool) -> Waiting | None:
    """Whether only some of a gang's members in one group would fit."""
    most, needed = most_members(part.stack.query, part.stack.copies_if_empty), len(part.slots)
    if not 0 < most < needed:
        return None
    group = f' in group "{part.stack.ask.group.name}"' * is_named
    detail = (
        f"only {most:,} of the {needed:,} members that it needs{group} would fit, "
        "even if the pool's ready and eligible nodes were empty"
    )
    return Waiting(reason=Reason.NEVER_FITS, detail=detail)


def by_maintenance(parts: Sequence[Part]) -> Waiting | None:
    """Whether only windows keep a unit from the room that is free, or from ever fitting."""
    opened = [part._replace(stack=part.stack.without_windows()) for part in parts]
    if all(new.stack is old.stack for new, old in zip(opened, parts, strict=True)):
        return None
    fits = _has_room if could_ever_fit(parts) else could_ever_fit
    return Waiting(reason=Reason.MAINTENANCE) if fits(opened) and not fits(parts) else None


def _has_room(parts: Sequence[Part]) -> bool:
    return all(part.stack.copies().sum() >= len(part.slots) for part in parts)


def by_filter(parts: Sequence[Part]) -> Waiting | None:
    """The varying check that leaves a member no node, however much room there were."""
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


def most_telling(reasons: Sequence[Waiting]) -> Waiting:
    """Pick the reason that tells a user most."""
    return min(reasons, key=lambda each: _TELLING_FIRST.index(each.reason), default=NO_CAPACITY)


def gist(waiting: Waiting | None) -> Hashable:
    """Strip a reason of its figures, which change with every placement and are worth no write."""
    if waiting is None:
        return None
    bound = waiting.queue, waiting.resource, waiting.model
    return waiting.reason, *bound, waiting.detail, bool(waiting.until)


def changes_nothing(stored: Evaluation, plan: Plan) -> bool:
    """Say whether a plan only leaves a blocked evaluation blocked on the same things."""
    if stored.status != "blocked" or not plan.empty or plan.follow_ups or plan.deployment:
        return False
    facts = [
        (e.status, e.waits, e.queued, e.wait_until, gist(e.waiting))
        for e in (stored, plan.evaluation)
    ]
    return facts[0] == facts[1]
