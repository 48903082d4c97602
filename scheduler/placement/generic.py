"""One run over an evaluation of a service or batch job."""

from collections.abc import Sequence
from datetime import timedelta
from functools import cache, partial
from itertools import groupby
from operator import attrgetter
from typing import Any

from ...state.tables.holdings import net_charges
from ...state.tables.rows import AllocRow
from ...structs import (
    Allocation,
    Evaluation,
    Job,
    PlacementMetrics,
    Plan,
    RescheduleEvent,
    Trigger,
)
from ...structs.evaluation import Wait
from ...structs.frozen import EMPTY
from ...structs.resources import NO_CHARGE, Charge
from ...structs.volume import has_own_volumes
from ..feasibility.result import FilterResult
from ..feasibility.stack import Stack
from ..interface import Context
from ..queues.usage import QueueUsage
from ..ranking.node_fit import Fit
from ..ranking.ranking import Ranking
from ..reconcile.changes import UPDATING, Odds, Slot, Wake
from ..reconcile.generic import first_placements, reconcile
from ..reconcile.reschedule import events_after
from ..reconcile.unchanged import Unchanged
from .evaluation import EvalState, salt_of
from .trial import Trial

_SHARING_WINDOW = timedelta(seconds=5)
_VERSION = attrgetter("job")


class GenericRun(EvalState):
    def __init__(self, context: Context, unchanged: Unchanged | None = None) -> None:
        super().__init__(context, unchanged)
        self._unchanged = (
            {name: m.numbers for name, m in unchanged.groups.items()} if unchanged else EMPTY
        )
        self._metrics: dict[str, PlacementMetrics] = {}
        self._net: dict[tuple[str, bool], Charge] = {}
        self._stuck: set[tuple[str, int]] = set()

    def plan(self) -> Plan:
        for name, slots in self.prepare():
            for version, alike in groupby(slots, _VERSION):
                self._place_all(name, list(alike), version)
        return self.finish(link=True)

    def prepare(self) -> list[tuple[str, list[Slot]]]:
        """Do all that needs no new node. Return what is to be placed, replacements first."""
        context, builder, rollout = self.context, self.builder, self.rollout
        changes = (
            reconcile(
                context.job,
                builder.rows,
                builder.fleet,
                eval_id=context.evaluation.id,
                now=context.now,
                canary_quotas=rollout.canary_quotas(),
                held=rollout.held_groups(),
                unchanged=self._unchanged,
            )
            if builder.rows or self._unchanged
            else first_placements(context.job)
        )
        replace = self.begin(changes)
        for name in filter(rollout.governs, self.queued):
            replace[name] = self._pace(name, replace.get(name, []))
        if changes.wakes:
            replaced = {row.id for rows in replace.values() for row in rows}
            self._set_alarms([each for each in changes.wakes if each.row.id not in replaced])
        for name, slots in changes.slots.items():
            self.queued[name] = len(slots)
        for name, rows in replace.items():
            changes.counts[name]["destructive"] += len(rows)
            self.queued[name] += len(rows)
        updates = [
            (name, [Slot(row.index, row, UPDATING) for row in replace[name]])
            for name in filter(replace.__contains__, self.queued)
        ]
        return [*updates, *changes.slots.items()]

    def _pace(self, name: str, outdated: list[AllocRow]) -> list[AllocRow]:
        """Cut a group's work down to what its deployment allows. Return what it may replace."""
        changes, counts = self.changes, self.changes.counts[name]
        wanted, taken = changes.slots[name], changes.canaries.get(name, ())
        odds = partial(self.odds, name)
        slots, going = self.rollout.pace(name, wanted, outdated, counts["in_place"], taken, odds)
        changes.slots[name] = slots = self._within_queues(name, slots)
        counts["canary"] = sum(slot.canary and not slot.previous for slot in slots)
        counts["place"] -= len(wanted) - (len(slots) - counts["canary"])
        counts["ignore"] += len(outdated) - len(going)
        return going

    def _within_queues(self, name: str, slots: list[Slot]) -> list[Slot]:
        """Hold back the repairs that an earlier version's queue cannot afford.

        That is for a job which has left its queue. A pass judges those of any other.
        """
        if self.job.queue or not any(slot.job and slot.job.queue for slot in slots):
            return slots
        builder, allowed = self.builder, []
        queues_of = cache(partial(QueueUsage, builder.snapshot))
        self._net = self._net or net_charges(
            (), [r for r in builder.rows if r.id in builder.released]
        )
        for slot in slots:
            if (job := slot.job) and job.queue:
                key, charge = (job.queue, not job.evictable), self.stack(name, job).charge
                net = self._net | {key: self._net.get(key, NO_CHARGE).plus(charge)}
                if queues_of(job.node_pool).refusal(net):
                    self.waits.append(Wait())
                    continue
                self._net = net
            allowed.append(slot)
        return allowed

    def odds(self, name: str, slot: Slot) -> Odds:
        """What a slot's own volumes leave it. With none, it is no worse off than the others."""
        if not ((group := (slot.job or self.job).group(name)) and has_own_volumes(group)):
            return Odds.ROOM
        stack = self.stack(name, slot.job)
        leaving = [slot.previous] if slot.previous and slot.stop_previous else []
        (trial := Trial()).release(self.builder, leaving)
        filtered = FilterResult(stack, slot.number)
        trial.undo()
        if (filtered.feasible & filtered.roomy).any():
            return Odds.ROOM
        return Odds.FULL if (filtered.feasible & (stack.copies_if_empty > 0)).any() else Odds.NONE

    def _place_all(self, name: str, slots: Sequence[Slot], version: Job | None = None) -> None:
        """After a group's first failure, its other placements of that version are only counted.

        Each is tried all the same if it has volumes of its own, or frees room of its own.
        """
        if not slots or (kind := (name, (version or self.job).version)) in self._stuck:
            return
        stack = self.stack(name, version)
        filtered = FilterResult(stack, slots[0].number)
        hopeless = filtered.hopeless and not slots[0].previous
        if not hopeless and name not in self._metrics:
            self._metrics[name] = filtered.metrics()
        ranking = None if hopeless else Ranking(filtered)
        refused = None
        for slot in slots:
            if not (ranking and self._place_one(stack, ranking, slot)):
                refused = refused or slot
                if not (ranking and (stack.ask.differs_by_index or slot.stop_previous == UPDATING)):
                    self._stuck.add(kind)
                    break
        if refused:
            still_holds = kind in self._stuck and refused is slots[0] and not refused.previous
            self._give_up(stack, refused, filtered if still_holds else None)

    def _place_one(self, stack: Stack, ranking: Ranking, slot: Slot) -> bool:
        alloc_id, previous = self.context.new_id(), slot.previous
        if previous and slot.stop_previous:
            self.builder.release(previous)
        fit = ranking.choose(slot, salt_of(alloc_id) if stack.ask.ports else 0)
        if fit is not None:
            self.seat(stack, slot, alloc_id, fit, self._metrics[stack.ask.group.name], {})
        elif previous and slot.stop_previous:
            self.builder.restore(previous)
        return fit is not None

    def seat(
        self,
        stack: Stack,
        slot: Slot,
        alloc_id: str,
        fit: Fit,
        metrics: PlacementMetrics,
        more: dict[str, Any],
    ) -> Allocation:
        """Fill a slot. `more` has further fields of the allocation."""
        group, previous = stack.ask.group.name, slot.previous
        if previous and slot.stop_previous:
            self.builder.stop(previous, slot.stop_previous)
        name = f"{stack.ask.job.id}.{group}[{slot.number}]"
        if not slot.job:
            more |= self.rollout.join(group)
        if previous:
            more["reschedule_events"] = self._events(stack, slot, previous)
        if slot.canary:
            more["canary"] = True
        self.queued[group] -= 1
        return self.place(stack, fit, metrics, alloc_id, name, previous, more)

    def _events(self, stack: Stack, slot: Slot, previous: AllocRow) -> tuple[RescheduleEvent, ...]:
        """A new version starts with a clean record; losing a node does not clear it."""
        if slot.delay is not None:
            return events_after(
                previous.full, stack.ask.group.reschedule, slot.delay, self.context.now
            )
        same_version = previous.job.version == stack.ask.job.version
        return previous.full.reschedule_events if same_version else ()

    def _give_up(self, stack: Stack, slot: Slot, filtered: FilterResult | None) -> None:
        name, previous = stack.ask.group.name, slot.previous
        if previous and slot.stop_previous:
            self.builder.release(previous)
        filtered = filtered or FilterResult(stack, slot.number)
        self.fail(filtered, self.queued[name])
        self.waits.append(filtered.wait(frees_room=slot.stop_previous == UPDATING))
        if previous and slot.stop_previous:
            self.builder.restore(previous)

    def _set_alarms(self, wakes: Sequence[Wake]) -> None:
        """See that an evaluation waits for each wake. Those that already do are left alone."""
        if not wakes:
            return
        current = self.context.evaluation
        waiting = {
            each.id: each
            for each in self.builder.snapshot.open_evaluations(current.job_key)
            if each.wait_until and each.id != current.id
        }
        timeouts = {
            each.wait_until
            for each in waiting.values()
            if each.triggered_by is Trigger.MAX_DISCONNECT_TIMEOUT
        }
        shared: Evaluation | None = None
        for time, trigger, row in sorted(wakes, key=lambda each: each.time):
            if trigger is Trigger.MAX_DISCONNECT_TIMEOUT:
                if time not in timeouts:
                    timeouts.add(time)
                    self.follow_up(
                        trigger, "created for delayed disconnect timeout", wait_until=time
                    )
                continue
            known = waiting.get(row.full.follow_up_eval_id)
            if known and known.wait_until and known.wait_until <= time:
                continue
            if not (shared and shared.wait_until and time - shared.wait_until < _SHARING_WINDOW):
                shared = self.follow_up(
                    trigger, "created for delayed rescheduling", wait_until=time
                )
            self.builder.update(row, follow_up_eval_id=shared.id)
