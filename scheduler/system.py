"""The scheduler for system and sysbatch jobs: an allocation on every node that can take one."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from heapq import merge
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ..state.columns.fleet import Ints, Mask
from ..state.tables.rows import AllocRow
from ..structs import Job, Plan
from ..structs.evaluation import Trigger
from ..structs.waits import Wait
from .feasibility import checks
from .feasibility.result import FilterResult
from .feasibility.stack import Stack
from .feasibility.waits import wait_of
from .interface import Context, passing
from .placement.evaluation import EvalState, refusal, salt_of
from .placement.trial import Spot
from .plan.builder import PlanBuilder
from .preemption.survey import survey
from .ranking.node_fit import NodeFitter
from .ranking.scorers import FOR_THE_RECORD
from .reconcile.changes import UPDATING, Slot
from .reconcile.lazy import LazyQueue
from .reconcile.roles import OUTDATED
from .reconcile.system import Coverage, reconcile_system, wanted_names

_SEQ = attrgetter("seq")
_REFUSED = (
    Trigger.SCHEDULED,
    Trigger.ALLOC_FAILURE,
    Trigger.ALLOC_RESCHEDULE,
    Trigger.MAX_DISCONNECT_TIMEOUT,
    Trigger.MAX_PLAN_ATTEMPTS,
)


class SystemScheduler:
    """Plans a system job. It treats a sysbatch job as `SysbatchScheduler` does."""

    attempts = 5
    """How many of an evaluation's plans may be refused in a row."""
    _refused: tuple[Trigger, ...] = (*_REFUSED, Trigger.PERIODIC_JOB)

    def schedule(self, context: Context) -> Plan:
        """Reconcile the job with its allocations, and cover each node that lacks one."""
        return refusal(context, self._refused) or _SystemPlanner(context).plan()


class SysbatchScheduler(SystemScheduler):
    """Plans a sysbatch job. It takes periodic launches, and gives up sooner."""

    attempts = 2
    """How many of an evaluation's plans may be refused in a row."""
    _refused = _REFUSED


class _Miss(NamedTuple):
    """Of the nodes that suit a group by its constraints, and did not get it."""

    wait: Wait
    exhausted: int
    held_up: bool
    """Whether any would take it in time, as it is."""


class _SystemPlanner:
    """Plans one evaluation of a system or sysbatch job."""

    _waiting_on = ""
    _left_a_gap = False
    """Whether this plan stops, and may not replace, an allocation on a node that wants one."""

    def __init__(self, context: Context) -> None:
        fleet = context.snapshot.fleet
        location = checks.location(fleet, context.job) if context.job else ()
        self._located = passing(fleet.everywhere, location)
        self._state = EvalState(context)
        self._builder, self._rollout = self._state.builder, self._state.rollout
        self._open = open_nodes(self._builder)
        self._misses: dict[str, _Miss] = {}

    def plan(self) -> Plan:
        context, builder = self._state.context, self._builder
        changes, coverage = reconcile_system(
            context.job, builder.allocs, builder.fleet, self._located, context.now
        )
        read = self._state.begin(changes, excused=changes.disconnected)
        names = wanted_names(context.job)
        by_group = {
            group.name: {n: coverage[n] for n, of in names.items() if of[0] == group.name}
            for group in (self._state.job.groups if names else ())
        }
        replace = {
            name: self._to_replace(name, read.get(name, []), by_group[name])
            for name in sorted(by_group)
        }
        held_back = self._stop_outdated(replace, coverage)
        for name, own in by_group.items():
            self._cover_group(name, own)
        self._choose_waits()
        self._set_alarm([each.time for each in changes.wakes])
        next_eval = ""
        if held_back and self._state.job.update:
            next_eval = self._state.follow_up(
                Trigger.ROLLING_UPDATE, wait_until=context.now + self._state.job.update.stagger
            ).id
        if self._left_a_gap and not self._state.job.type.finishes:
            self._state.follow_up(Trigger.ALLOC_STOP)
        # A retry after a partial commit would replace more than one step allows.
        return self._state.finish(
            link=False, waiting_on=self._waiting_on, all_at_once=held_back, next_eval=next_eval
        )

    def _to_replace(
        self, name: str, read: list[AllocRow], coverage: Mapping[str, Coverage]
    ) -> Collection[AllocRow]:
        """Choose those of a group's outdated allocations that its deployment lets go now."""
        if not self._rollout.governs(name):
            return self._outdated_on(self._builder.fleet.everywhere, read, coverage)
        allowed = self._state.stack(name).allowed
        # These get no successor, so no verdict would come to let the next one go.
        unwanted = self._outdated_on(~allowed, read, coverage)
        wanted = self._outdated_on(allowed, read, coverage)
        gaps = sum(self._gaps(cover, allowed & ~cover.covered) for cover in coverage.values())
        going = self._rollout.pace_system(name, len(wanted), gaps)
        self._state.changes.counts[name]["ignore"] += len(wanted) - going
        return [*unwanted, *islice(wanted, going)]

    def _outdated_on(
        self, nodes: Mask, read: list[AllocRow], names: Iterable[str]
    ) -> Collection[AllocRow]:
        """Give the allocations of these names and nodes that must be replaced, oldest first."""
        allocs, rows = self._builder.allocs, self._builder.fleet.rows
        own = sorted((row for row in read if nodes[rows[row.node_id]]), key=_SEQ)
        parts: list[Iterable[AllocRow]] = [own]
        total = len(own)
        for slots in map(allocs.settled, names):
            if slots.counts[OUTDATED]:
                found = np.flatnonzero(slots.mask(OUTDATED, len(nodes)) & nodes)
                found = found[np.asarray(slots.seqs)[found].argsort(kind="stable")]
                parts.append(allocs.rows_of(slots, map(int, found)))
                total += len(found)
        return LazyQueue(merge(*parts, key=_SEQ), total) if parts[1:] else own

    def _gaps(self, cover: Coverage, empty: Mask) -> int:
        """On how many of these nodes an update has stopped the old allocation."""
        return sum(self._was_updated(row) for at, row in cover.ended.items() if empty[at])

    def _was_updated(self, row: AllocRow) -> bool:
        """Of a node's latest ended allocation. One that is still live ends in this plan."""
        return row.full.desired_description == UPDATING if row.terminal else True

    def _stop_outdated(
        self, replace: Mapping[str, Collection[AllocRow]], coverage: Mapping[str, Coverage]
    ) -> bool:
        """Stop what must be replaced. Return whether the stagger leaves some for later."""
        update = self._state.job.update if replace else None
        staggered = update and update.max_parallel > 0 and update.stagger.total_seconds() > 0
        allowance, held_back = update.max_parallel if update else 0, False
        for name, rows in replace.items():
            if not rows:
                continue
            group = self._state.job.group(name)
            if staggered and group and group.update is None:
                self._state.changes.counts[name]["ignore"] += max(0, len(rows) - allowance)
                held_back |= len(rows) > allowance
                rows = [*islice(rows, allowance)]
                allowance -= len(rows)
            self._state.changes.counts[name]["destructive"] += len(rows)
            for row in rows:
                self._builder.stop(row, UPDATING)
                cover, at = coverage[row.name], self._builder.fleet.rows[row.node_id]
                cover.covered[at], cover.ended[at] = False, row
        return held_back

    def _cover_group(self, group_name: str, coverage: Mapping[str, Coverage]) -> None:
        stack, fleet, total = self._state.stack(group_name), self._builder.fleet, 0
        missed, present = np.zeros(len(fleet), np.int64), np.zeros(len(fleet), bool)
        for name, cover in coverage.items():
            covered, emptied = cover.covered, cover.emptied
            # A node that had no room for one copy has none for the next.
            targets = stack.candidates & self._open & ~covered
            covered |= self._cover(stack, name, cover.ended, targets & (missed == 0))
            missed += ~covered
            present |= covered & ~emptied
            self._left_a_gap |= bool((emptied & stack.allowed).any())
            total += int((stack.allowed & covered).sum()) + self._gaps(
                cover, stack.allowed & ~covered
            )
        if self._rollout.governs(group_name):
            self._rollout.resize(group_name, total)
        self._report(stack, missed * self._open, present, wanted=bool(coverage))

    def _report(self, stack: Stack, missed: Ints, present: Mask, *, wanted: bool) -> None:
        """Note what found no place, and say why a group runs nowhere."""
        fleet, group = self._builder.fleet, stack.ask.group
        if not (stack.candidates & (missed > 0)).any():
            if wanted and self._state.context.witness:
                self._state.context.witness(FilterResult(stack, among=missed > 0))
            return
        filtered = FilterResult(stack, among=missed > 0)
        exhausted = int(missed[filtered.exhausted].sum())
        if (filtered.among & stack.allowed).any():
            self._misses[group.name] = _Miss(wait_of(filtered), exhausted, filtered.is_held_up)
        if exhausted:
            self._waiting_on = self._waiting_on or fleet.nodes[int(filtered.exhausted.argmax())].id
        if exhausted or not (present & checks.readiness(fleet).fits).any():
            self._state.fail(filtered, exhausted)
        elif self._state.context.witness:
            self._state.context.witness(filtered)

    def _choose_waits(self) -> None:
        """Queue the misses that are worth a wait. A new volume or node evaluates a system job."""
        for name, (wait, exhausted, held_up) in self._misses.items():
            job = self._state.job
            if job.type.finishes:
                waits = still_waits(self._builder, job, lasting=not held_up)
            else:
                waits = held_up or exhausted
            if waits:
                self._state.queued[name] = exhausted
                # The end of a launch's last allocation ends its wait, whatever room that frees.
                self._state.waits.append(Wait() if is_launch(job) else wait)
        if not self._state.waits and awaits_first_node(self._builder):
            self._state.waits.append(Wait(needs_node=True))

    def _set_alarm(self, times: Sequence[datetime]) -> None:
        """See that the job is evaluated when the first of its `unknown` allocations is lost."""
        if not times:
            return
        current, time = self._state.context.evaluation, min(times)
        others = self._builder.snapshot.open_evaluations(current.job_key)
        if not any(e.wait_until == time and e.status == "pending" and e != current for e in others):
            description = "created for delayed disconnect timeout"
            self._state.follow_up(Trigger.NODE_UPDATE, description, wait_until=time)

    def _cover(self, stack: Stack, name: str, ended: Mapping[int, AllocRow], targets: Mask) -> Mask:
        """Place one allocation on each of these nodes that can take it, and say which could."""
        placed = np.zeros_like(targets)
        if not (targets & stack.allowed).any():
            return placed
        filtered = FilterResult(stack, among=targets)
        fitter = NodeFitter(filtered, FOR_THE_RECORD)
        metrics = filtered.metrics()
        full = filtered.exhausted
        found = survey(self._builder, stack.ask, full & stack.may_preempt)
        winnable, evict = set(found.winnable), partial(fitter.evict, found)
        counts = self._state.changes.counts[stack.ask.group.name]
        for row in np.flatnonzero(filtered.feasible).tolist():
            if stack.varies and not all(verdict.fits[row] for verdict in stack.varying()):
                continue
            previous = ended.get(row)
            counts["place"] += not (previous and previous.id in self._builder.released)
            if full[row] and row not in winnable:
                continue
            alloc_id = self._state.context.new_id()
            if fit := (evict if full[row] else fitter.fit)(row, salt_of(alloc_id)):
                more = self._joining(stack.ask.group.name, previous)
                counts["canary"] += "canary" in more
                self._state.place(
                    Spot(stack, Slot(0, previous), alloc_id, fit, metrics), name, more
                )
                placed[row] = True
        return placed

    def _joining(self, group_name: str, previous: AllocRow | None) -> dict[str, Any]:
        fields = self._rollout.join(group_name)
        on_trial = fields and self._rollout.awaits_promotion(group_name)
        return (
            fields | {"canary": True}
            if on_trial and previous and self._was_updated(previous)
            else fields
        )


def is_launch(job: Job) -> bool:
    """Whether it is a periodic job's child, which the next one makes needless."""
    return bool(job.parent_id) and not job.dispatched


def open_nodes(builder: PlanBuilder) -> Mask:
    """The nodes on which it may start. A child that has begun takes none that joined after it."""
    fleet, job, trigger = (
        builder.fleet,
        builder.context.job,
        builder.context.evaluation.triggered_by,
    )
    if not (job and job.parent_id) or trigger is Trigger.PERIODIC_JOB:
        return fleet.everywhere
    if is_launch(job) and builder.snapshot.has_later_sibling(job):
        return ~fleet.everywhere
    if not any(builder.allocs.states):
        return fleet.everywhere
    return fleet.field("create_index").where(lambda index: index < job.create_index)


def still_waits(builder: PlanBuilder, job: Job, *, lasting: bool) -> bool:
    """Whether it waits for a node that is full or, if the refusal is `lasting`, must change first.

    Call it once the plan has all its placements.
    """
    is_running = bool(builder.counts(None, live=True).any())
    has_begun = is_running or any(
        each.job.create_index == job.create_index for each in builder.allocs.states
    )
    if lasting:
        return not (has_begun or is_launch(job))
    return is_running or not (has_begun and is_launch(job))


def awaits_first_node(builder: PlanBuilder) -> bool:
    """Whether it is a sysbatch job that has work, and has yet to run anywhere."""
    job = builder.context.job
    if job is None or job.stop or not job.type.finishes:
        return False
    return any(group.count for group in job.groups) and still_waits(builder, job, lasting=True)
