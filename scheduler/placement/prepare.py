"""From a service or batch job to the slots that must be filled now.

It reconciles, applies what needs no new node, and lets the deployment set the pace.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime, timedelta
from functools import cache, partial
from heapq import merge
from operator import attrgetter
from typing import NamedTuple, Protocol

from ...state.columns.fleet import Mask
from ...state.tables.rows import AllocRow
from ...structs.evaluation import Evaluation, Trigger, canceled
from ...structs.job import Job, TopologyRule
from ...structs.volume import has_own_volumes
from ...structs.waits import Wait
from ..feasibility.result import FilterResult
from ..feasibility.stack import Stack
from ..plan.builder import PlanBuilder
from ..reconcile.changes import UNNEEDED, UPDATING, Changes, Odds, Slot, Wake
from ..reconcile.generic import reconcile
from ..reconcile.lazy import LazyQueue
from ..reconcile.recovery import DUE_WINDOW
from ..reconcile.roles import OUTDATED
from ..reconcile.updates import UpdateKinds
from .evaluation import EvalState
from .throttle import why_held, withhold
from .topology import Scope

_SHARING_WINDOW = timedelta(seconds=5)
"""Retries that fall due this close together share an evaluation."""
_ALARMS = Trigger.ALLOC_RESCHEDULE, Trigger.MAX_DISCONNECT_TIMEOUT


class Quotas(Protocol):
    """What the queues have to say to changes that do not wait for a queue's turn."""

    def admits_update(self, row: AllocRow) -> bool:
        """Say whether an allocation may become part of the present version, and count it if so."""
        ...

    def admits_repair(self, stack: Stack) -> bool:
        """Say whether one more of an earlier version may run, and count it if so."""
        ...


class Work(NamedTuple):
    """What a job has to place."""

    slots: Sequence[tuple[str, LazyQueue[Slot]]]
    """By group, replacements first."""
    is_update: bool
    """Whether allocations are to be replaced, even if the deployment holds that back."""
    surplus: Sequence[AllocRow]
    """Members that a gang's new version does not need, which go when it is replaced."""


def prepare(state: EvalState, quotas: Quotas) -> Work:
    """Do all that needs no new node, and return what does."""
    context, builder, rollout = state.context, state.builder, state.rollout
    changes = reconcile(
        context.job,
        builder.allocs,
        builder.fleet,
        eval_id=context.evaluation.id,
        now=context.now,
        canary_quotas=rollout.canary_quotas(),
        held=rollout.held_groups(),
    )
    if builder.allocs.census and not changes.wakes:
        _cancel_idle_alarms(state, changes)
    surplus = _keep_surplus(state.job, changes) if changes.outdated and state.job.gang else ()
    read = state.begin(changes, admits=_admission(state, quotas) if changes.outdated else bool)
    is_update, updates = False, []
    replace: dict[str, Collection[AllocRow]] = {}
    for group in state.job.groups if state.queued else ():
        name = group.name
        outdated = _with_settled(state, name, own := read.get(name, []))
        if group.max_concurrent or why_held(state.job):
            withhold(state, group, outdated)
            continue
        is_update |= bool(outdated)
        if rollout.governs(name):
            outdated = _pace(state, quotas, name, outdated, [row for row in own if row.terminal])
        if outdated:
            replace[name] = outdated
            slots = (Slot(row.index, row, UPDATING) for row in outdated)
            updates.append((name, LazyQueue(slots, len(outdated))))
            changes.counts[name]["destructive"] += len(outdated)
        state.queued[name] = len(changes.slots.get(name, ())) + len(outdated)
    if changes.wakes:
        replaced = {row.id for rows in replace.values() for row in rows}
        _set_alarms(state, [each for each in changes.wakes if each.row.id not in replaced])
    return Work([*updates, *changes.slots.items()], is_update, surplus)


def _admission(state: EvalState, quotas: Quotas) -> Callable[[AllocRow], bool]:
    """Make the test of whether topologies and quotas let an allocation be updated in place."""
    home_of, rows = cache(partial(_home, state.builder)), state.builder.fleet.rows

    def admits(row: AllocRow) -> bool:
        at_home = all(home_of(*each)[rows[row.node_id]] for each in _new_rules(state.job, row))
        return at_home and quotas.admits_update(row)

    return admits


def _with_settled(state: EvalState, name: str, read: list[AllocRow]) -> Collection[AllocRow]:
    """Give all of a group's allocations that must be replaced, by index."""
    allocs = state.builder.allocs
    settled = allocs.settled((name, False))
    if not (unread := settled.counts[OUTDATED]):
        return read
    rows = allocs.rows_of(settled, settled.numbers(OUTDATED))
    return LazyQueue(merge(read, rows, key=attrgetter("index")), len(read) + unread)


def _keep_surplus(gang: Job, changes: Changes) -> list[AllocRow]:
    """Take back the stops of members that are not needed, if the gang is to be replaced whole."""
    kinds = UpdateKinds(gang)
    if not any(kinds.destructive(row.job, row.group) for row in changes.outdated):
        return []
    unneeded = (
        stop.row for stop in changes.stops if stop.description == UNNEEDED and not stop.lost
    )
    kept = {row.id: row for row in unneeded if not row.terminal}
    changes.stops = [stop for stop in changes.stops if stop.row.id not in kept]
    return [*kept.values()]


def _new_rules(job: Job, row: AllocRow) -> list[tuple[str | None, TopologyRule]]:
    """The required topologies that an allocation was not placed under, each with its group."""
    group, was = job.group(row.group), row.job.group(row.group)
    rules = [(None, job.topology, row.job.topology)]
    rules += [(row.group, group.topology, was.topology)] if group and was else []
    return [(name, rule) for name, rule, old in rules if rule and rule.required and rule != old]


def _home(builder: PlanBuilder, group: str | None, rule: TopologyRule) -> Mask:
    """The required domain that has most of the members."""
    everywhere, live = builder.fleet.everywhere, builder.counts(group, live=True)
    home = Scope.of(builder.snapshot, rule).anchored(everywhere, live)
    return ~everywhere if home is None else home


def _pace(
    state: EvalState,
    quotas: Quotas,
    name: str,
    outdated: Collection[AllocRow],
    failed: list[AllocRow],
) -> list[AllocRow]:
    """Cut a group's work down to what its deployment allows. Return what it may replace."""
    rollout, changes, counts = state.rollout, state.changes, state.changes.counts[name]
    wanted, odds, going = changes.slots[name], partial(odds_of, state, name), []
    rollout.track(name, counts["in_place"], len(wanted), len(outdated))
    if rollout.holds(name):
        repairs = rollout.repairs(name, wanted)
        slots = [s for s in repairs if not s.job or quotas.admits_repair(state.stack(name, s.job))]
        state.waits += [Wait()] * (len(repairs) - len(slots))
        canaries = rollout.new_canaries(name, outdated, changes.canaries.get(name, ()), odds)
        changes.slots[name] = LazyQueue.of(slots + canaries)
        counts["canary"] = len(canaries)
        counts["place"] -= len(wanted) - len(slots)
    elif outdated and (group := state.job.group(name)):
        live = (row for row in outdated if not row.terminal)
        going = rollout.next_updates(group, wanted, failed, live, odds)
    counts["ignore"] += len(outdated) - len(going)
    return going


def odds_of(state: EvalState, name: str, slot: Slot) -> Odds:
    """Say what a slot's own volumes leave it. With none, it is no worse off than the others."""
    if not ((group := (slot.job or state.job).group(name)) and has_own_volumes(group)):
        return Odds.ROOM
    stack = state.stack(name, slot.job)
    with state.builder.setting_aside(slot.leaving):
        filtered = FilterResult(stack, slot.number)
    if (filtered.feasible & filtered.roomy).any():
        return Odds.ROOM
    return Odds.FULL if (filtered.feasible & (stack.copies_if_empty > 0)).any() else Odds.NONE


def _set_alarms(state: EvalState, wakes: Sequence[Wake]) -> None:
    """See that an evaluation waits for each wake. Those that already do are left alone."""
    current, timeout = state.context.evaluation, Trigger.MAX_DISCONNECT_TIMEOUT
    others = state.builder.snapshot.open_evaluations(current.job_key)
    waiting = {each.id: each for each in others if each.wait_until and each.id != current.id}
    timeouts = {each.wait_until for each in waiting.values() if each.triggered_by is timeout}
    shared: Evaluation | None = None
    for time, trigger, row in sorted(wakes, key=lambda each: each.time):
        if trigger is timeout:
            if time not in timeouts:
                timeouts.add(time)
                state.follow_up(trigger, "created for delayed disconnect timeout", wait_until=time)
            continue
        known = waiting.get(row.full.follow_up_eval_id)
        if known and known.wait_until and known.wait_until <= time:
            continue
        if not (shared and shared.wait_until and time - shared.wait_until < _SHARING_WINDOW):
            shared = _alarm_for_retry(state, waiting.values(), time)
        state.builder.update(row, follow_up_eval_id=shared.id)


def _cancel_idle_alarms(state: EvalState, changes: Changes) -> None:
    """Cancel a batch job's alarms once no allocation waits for one, or they would delay its end."""
    current, spent = state.context.evaluation, changes.spent
    idle = (n - len(changes.slots[g]) - spent.get(g, 0) for g, n in changes.absent.items())
    if current.type.finishes and not any(idle):
        for each in state.builder.snapshot.open_evaluations(current.job_key):
            if each.triggered_by in _ALARMS and each.wait_until and each.id != current.id:
                state.builder.follow_ups.append(canceled(each, "nothing waits for its time"))


def _alarm_for_retry(state: EvalState, waiting: Iterable[Evaluation], due: datetime) -> Evaluation:
    """Find an evaluation that will take a retry anyway, as it comes just before; or add one."""
    earliest = due - min(DUE_WINDOW, (due - state.context.now) / 2)
    trigger = Trigger.ALLOC_RESCHEDULE
    for each in waiting:
        if each.triggered_by is trigger and each.wait_until and earliest <= each.wait_until <= due:
            return each
    return state.follow_up(trigger, "created for delayed rescheduling", wait_until=due)
