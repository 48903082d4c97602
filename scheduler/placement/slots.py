"""Placing a job's allocations one by one, each on the best node that is left."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import attrgetter

from ...structs import PlacementMetrics, Plan
from ..feasibility.result import FilterResult
from ..feasibility.stack import Stack
from ..feasibility.waits import wait_of
from ..ranking.ranking import Ranking
from ..reconcile.changes import UPDATING, Slot
from .evaluation import EvalState, salt_of
from .prepare import Work
from .trial import Spot


def place_slots(state: EvalState, work: Work) -> Plan:
    """Place all that fits, and finish the evaluation.

    After a group's first failure, its other slots of that version are only counted.
    """
    stuck: set[Stack] = set()
    metrics: dict[str, PlacementMetrics] = {}
    for name, slots in work.slots:
        for version, alike in groupby(slots, attrgetter("job")):
            stack = state.stack(name, version)
            if stack not in stuck and not _place_alike(state, stack, alike, metrics):
                stuck.add(stack)
            # Only while canaries wait can a slot of another version follow.
            if stack in stuck and not state.rollout.awaits_promotion(name):
                break
    return state.finish()


def _place_alike(
    state: EvalState, stack: Stack, slots: Iterator[Slot], metrics: dict[str, PlacementMetrics]
) -> bool:
    """Place slots of one group and version. Return whether a further one could still fit."""
    name, first = stack.ask.group.name, next(slots)
    filtered = FilterResult(stack, first.number)
    if filtered.hopeless and not first.previous:
        _give_up(state, filtered, first, slots)
        return False
    if name not in metrics:
        metrics[name] = filtered.metrics()
    ranking, refused, goes_on = Ranking(filtered), list[Slot](), True
    for slot in chain([first], slots):
        if not _place(state, stack, ranking, slot, metrics[name]):
            refused.append(slot)
            # The next is tried all the same if it has volumes, or frees room, of its own.
            if not (goes_on := stack.ask.differs_by_index or slot.stop_previous == UPDATING):
                break
    if refused:
        with state.builder.setting_aside(refused[0].leaving):
            _give_up(state, FilterResult(stack, refused[0].number), refused[0], refused[1:])
    return goes_on


def _place(
    state: EvalState, stack: Stack, ranking: Ranking, slot: Slot, metrics: PlacementMetrics
) -> bool:
    alloc_id, leaving = state.context.new_id(), slot.previous if slot.stop_previous else None
    if leaving:
        state.builder.release(leaving)
    if fit := ranking.choose(slot, salt_of(alloc_id) if stack.ask.ports else 0):
        state.fill(Spot(stack, slot, alloc_id, fit, metrics))
    elif leaving:
        state.builder.restore(leaving)
    return fit is not None


def _give_up(state: EvalState, filtered: FilterResult, slot: Slot, others: Iterable[Slot]) -> None:
    state.fail(filtered, state.queued[filtered.stack.ask.group.name])
    numbers = (each.number for each in chain([slot], others))
    state.waits.append(wait_of(filtered, numbers, frees_room=slot.stop_previous == UPDATING))
