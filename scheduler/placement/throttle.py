"""Withholding a batch job's waiting elements: all while it is held, and those beyond a throttle.

What is withheld is not wanted yet, so it adds no demand to a queue or to capacity.
"""

from collections.abc import Collection

from ...state.tables.rows import AllocRow
from ...structs import Job, TaskGroup, Waiting
from ...structs.alloc import Phase
from ...structs.evaluation import Trigger
from ...structs.waiting import Reason
from ..reconcile.changes import UPDATING
from ..reconcile.lazy import LazyQueue
from .evaluation import EvalState


def why_held(job: Job) -> Waiting | None:
    """Say why none of a job may be placed, if so."""
    return Waiting(reason=Reason.HELD) if job.held else None


def withhold(state: EvalState, group: TaskGroup, outdated: Collection[AllocRow]) -> None:
    """Cut the slots of a group that is held or throttled down to those that may be filled now.

    What is `outdated` stops first, and is replaced once it has ended.
    """
    changes, name, held = state.changes, group.name, why_held(state.job)
    for row in outdated:
        state.builder.stop(row, UPDATING)
        changes.counts[name]["destructive"] += 1
    slots = changes.slots[name]
    allowed = 0 if held else min(len(slots), _room(state, group))
    changes.slots[name], state.queued[name] = LazyQueue(slots, allowed), allowed
    changes.counts[name]["place"] -= min(len(slots) - allowed, changes.counts[name]["place"])
    if not (outdated or allowed < len(slots)):
        return
    if held:
        state.withheld = held
        return
    detail = f'group "{name}" has a max_concurrent of {group.max_concurrent:,}'
    state.withheld = state.withheld or Waiting(reason=Reason.THROTTLED, detail=detail)
    if state.job.queue and (outdated or any(each.row.group == name for each in changes.stops)):
        # On a simulated node they end with this plan, and no report would tell the queue.
        state.follow_up(Trigger.QUEUED_ALLOCS, "created to use the places of stopped allocations")


def _room(state: EvalState, group: TaskGroup) -> int:
    """Count how many more may start. One that was told to stop has its place until it has ended."""
    assert group.max_concurrent is not None
    census, name = state.builder.allocs.census, group.name
    holding = sum([n for own, n in census.items() if own.group == name and own.phase != Phase.GONE])
    lost = {stop.row.id for stop in state.changes.stops if stop.lost and stop.row.group == name}
    return max(group.max_concurrent - holding + len(lost), 0)
