"""Placing a job unit by unit, as gangs, topologies and queues require.

A unit is a gang's minimum, or any other one allocation. A *want* names a job's next unit: it is
`CORE` for the first kind, and a group's name for the second.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import Any

from ...state.columns.fleet import Mask
from ...state.tables.rows import AllocRow
from ...structs import NEVER, Allocation, Job, Plan, Waiting
from ...structs.evaluation import Trigger, canceled
from ...structs.frozen import EMPTY, FrozenDict, amended
from ...structs.waits import ALLOCATIONS_CHANGED, Wait
from ..feasibility.result import FilterResult
from ..feasibility.waits import is_updating, wait_of_unit
from ..reconcile.changes import UPDATING, Odds, Slot
from ..reconcile.gangs import CORE, has_topology, members, restarts_whole, shortfall
from ..reconcile.lazy import LazyQueue
from .alternatives import SlotTraits, each_minimum, each_slot
from .evaluation import EvalState
from .placer import Part, Placer, could_ever_fit, largest_first
from .prepare import Work, odds_of
from .reasons import (
    NEVER_FITS,
    NO_CAPACITY,
    by_filter,
    by_maintenance,
    by_rival_claims,
    by_topology,
    most_telling,
    never_fits,
)
from .rendezvous import GangMembers
from .trial import Spot, Trial


def comes_in_units(job: Job | None) -> bool:
    """Say whether a job is placed unit by unit."""
    return job is not None and not job.stop and bool(job.queue or job.gang or has_topology(job))


class JobUnits:
    """The units that one job has yet to place. Whoever finds room for one `accept`s it."""

    def __init__(self, state: EvalState, work: Work) -> None:
        self.state, self.builder, self.job, self._work = state, state.builder, state.job, work
        self.placer = Placer(state.builder, Trial())
        self._has_placed = False
        self.todo = defaultdict[str, LazyQueue[Slot]](lambda: LazyQueue.of([]))
        """By group, the slots that are yet to be filled."""
        for name, slots in work.slots:
            self.todo[name] += slots
        self._needed = self._shortfall() if self.job.gang else {}
        if any(count > len(self.todo[name]) for name, count in self._needed.items()) or (
            self._needed and not work.is_update and _to_restart(state)
        ):
            self.todo.clear()  # the others wait for a member's replacement, or must stop first
            state.queued = dict.fromkeys(state.queued, 0)
        self._choices: dict[str, int] = {}
        """For each group whose minimum can be made of several sets of indexes, among how many."""
        for name, count in self._needed.items():
            if count < len(self.todo[name]) and self._has_own_volumes(name):
                odds = [(odds_of(state, name, slot), slot) for slot in self.todo[name]]
                self.todo[name] = LazyQueue.of([s for _, s in sorted(odds, key=itemgetter(0))])
                self._choices[name] = max(count, sum(each is not Odds.NONE for each, _ in odds))

    def _shortfall(self) -> dict[str, int]:
        """By group, how many members the gang lacks of its minimum."""
        absent = self.state.changes.absent
        short = {g.name: g.minimum - g.count + absent.get(g.name, 0) for g in self.job.groups}
        for name, slots in self.todo.items():
            short[name] += sum(slot.stop_previous == UPDATING for slot in slots)
        return {name: count for name, count in short.items() if count > 0}

    def _has_own_volumes(self, name: str) -> bool:
        return self.state.stack(name, self.todo[name][0].job).ask.differs_by_index

    # What is wanted

    @property
    def lacking(self) -> Mapping[str, int]:
        """How many allocations each group lacks, in the order of the job's groups."""
        return {g.name: len(slots) for g in self.job.groups if (slots := self.todo.get(g.name))}

    @property
    def needed(self) -> Mapping[str, int]:
        """How many of those a gang must place together."""
        return self._needed if self.lacking else EMPTY

    def wants(self) -> list[str]:
        """List what could be placed next: `CORE`, or else the groups that lack something."""
        return [CORE] if self.needed else [*self.lacking]

    def has_want(self, want: str) -> bool:
        return bool(self.needed if want == CORE else self.todo[want] and not self._needed)

    def parts(self, want: str) -> list[Part]:
        """Return a unit's members by group, the largest first."""
        parts = []
        for name, count in (self._needed if want == CORE else {want: 1}).items():
            slots = [*islice(todo := self.todo[name], count)]
            parts.append(Part(self.state.stack(name, slots[0].job), slots, len(todo) - count))
        return largest_first(parts) if parts[1:] else parts

    def leaving(self, want: str) -> list[AllocRow]:
        """List what a unit replaces while that still runs. A gang is replaced whole."""
        slots = [self.todo[want][0]] if want != CORE else chain(*self.todo.values())
        rows = [row for slot in slots for row in slot.leaving]
        rows += self._work.surplus if want == CORE else ()
        return [row for row in rows if not (row.terminal or row.id in self.builder.released)]

    def alternatives(self, want: str) -> Iterable[Mask | None]:
        """Bring to the front in turn each choice of slots that may fit where the others do not.

        Each comes with the only nodes that are worth a look, or with None for all.
        """
        if want == CORE:
            return each_minimum(self.todo, self._needed, self._choices) if self._choices else [None]
        is_changing = self._work.is_update or self.state.rollout.awaits_promotion(want)
        if len(self.todo[want]) > 1 and (is_changing or self._has_own_volumes(want)):
            return each_slot(self.todo[want], partial(self._traits, want))
        return [None]

    def _traits(self, name: str) -> SlotTraits:
        slot, leaving, anchors = self.todo[name][0], self.leaving(name), has_topology(self.job)
        given = ((row.job.version, row.charge, anchors and row.node_id) for row in leaving)
        stack = self.state.stack(name, slot.job)
        with self.builder.setting_aside(leaving if stack.varies else ()):
            nodes = stack.open_to(slot.number)
        freed = self.builder.fleet.mask(row.node_id for row in leaving)
        return SlotTraits((slot.job is None, *given), nodes, freed)

    def could_ever_fit(self, want: str) -> bool:
        """Say whether any of the units that it could place next would fit on the empty pool."""
        # All are looked at, which leaves them in their order.
        return sum(could_ever_fit(self.parts(want)) for _ in self.alternatives(want)) > 0

    # Placing

    def accept(
        self, want: str, spots: Iterable[Spot], reserved: Container[str] = ()
    ) -> list[Allocation]:
        """Add a unit to the plan. Its members are backfill on the nodes that are `reserved`."""
        for row in self.leaving(want):
            self.builder.stop(row, UPDATING)
        placed = []
        for spot, more in (
            self._as_members([*spots]) if self.job.gang else zip(spots, repeat(EMPTY))
        ):
            is_backfill = self.builder.fleet.nodes[spot.fit.row].id in reserved
            placed.append(
                self.state.fill(spot, {**more, "backfill": True} if is_backfill else more)
            )
            self.todo[spot.stack.ask.group.name].popleft()
        self._has_placed, self._needed = True, {}
        return placed

    def _as_members(self, spots: Sequence[Spot]) -> Iterable[tuple[Spot, Mapping[str, Any]]]:
        """Add what members of a gang have. Those that restart together share their attempts."""
        shared = {}
        if restarts_whole(self.job):
            shared["reschedule_events"] = max(map(self.state.attempts_used, spots), key=len)
        return [(spot, shared | {"rendezvous": own}) for spot, own in self._members.admit(spots)]

    @cached_property
    def _members(self) -> GangMembers:
        return GangMembers(self.builder, self.job)

    def place_all(self) -> Plan:
        """Place each want until it fails, and finish. That is for a job outside the queues."""
        reasons: dict[str, Waiting] = {}
        while wants := [each for each in self.wants() if each not in reasons]:
            want, could_fit = wants[0], self.could_ever_fit(wants[0])
            while could_fit and self.has_want(want) and self._place(want):
                pass
            if self.has_want(want):
                reasons[want] = self.why_not(want, [by_topology(self.parts(want)) or NO_CAPACITY])
        return self.close(next(iter(reasons.values()), None))

    def _place(self, want: str) -> bool:
        for among in self.alternatives(want):
            parts = self.parts(want)
            with self.builder.setting_aside(self.leaving(want)):
                spots = self.placer.find(parts, among)
                if not spots and parts[0].stack.may_preempt:
                    spots = self.placer.find(parts, among, preempts=True)
            if spots:
                return bool(self.accept(want, spots))
        return False

    def why_not(self, want: str, refusals: Sequence[Waiting]) -> Waiting:
        """Name the cause of a unit's wait, given the refusal of each attempt to place it."""
        if not self.has_want(want):
            return most_telling(refusals or [NEVER_FITS])
        closed = by_maintenance(self.parts(want))
        if not self.could_ever_fit(want):
            return closed or never_fits(self.parts(want))
        found, refusals = [], [*refusals, closed] if closed else refusals
        for _ in self.alternatives(want):
            with self.builder.setting_aside(self.leaving(want)):
                found.append(by_filter(parts := self.parts(want)) or by_rival_claims(parts))
        return most_telling([*refusals, found[0]] if found[0] and all(found) else refusals)

    # Ending

    def close(self, waiting: Waiting | None) -> Plan:
        """Build a plan that ends the evaluation, and leaves a blocked one if anything lacks."""
        state, replaced = self.state, self._work.is_update and not self._has_placed
        stopped = self.job.gang and watch_gang(state, broken=bool(self._needed), replaced=replaced)
        for name, count in () if stopped else self.lacking.items():
            slot = self.todo[name][0]
            state.fail(filtered := FilterResult(state.stack(name, slot.job), slot.number), count)
            state.waits += self._waits(name, filtered)
        waiting = self._dated(waiting or NO_CAPACITY) if state.waits and not stopped else None
        return state.finish(waiting=waiting, all_at_once=self._is_whole())

    def _waits(self, name: str, filtered: FilterResult) -> list[Wait]:
        """A queue keeps its own account of that, and a gang's extras wait for its minimum."""
        if self.job.queue:
            wait = Wait(keys=[ALLOCATIONS_CHANGED] * filtered.stack.reads_allocations)
            return [] if wait in self.state.waits else [wait]
        if not self.has_want(want := CORE if name in self._needed else name):
            return []
        frees_room = is_updating(self.builder) or bool(self.leaving(want))
        members, could = self._needed.get(name, 1), self.could_ever_fit(want)
        return [wait_of_unit(filtered, members, frees_room=frees_room, could_ever_fit=could)]

    def pause(self) -> Plan:
        """Build a plan with what is done so far. Its evaluation stays open, for the rest."""
        evaluation, deployment = self.state.context.evaluation, self.state.rollout.outcome()[1]
        if evaluation.waiting and evaluation.status == "blocked":
            queued, waiting = FrozenDict(self.state.queued), self._dated(evaluation.waiting)
            evaluation = amended(evaluation, queued=queued, waiting=waiting)
        return self.builder.build(evaluation, deployment=deployment, all_at_once=self._is_whole())

    def _is_whole(self) -> bool:
        job = self.job
        return job.all_at_once or bool(self._has_placed and (job.gang or self.builder.evicting_on))

    def _dated(self, waiting: Waiting) -> Waiting:
        """With what a gang needs, and since when the job has waited without placing anything."""
        context, since = self.state.context, self.state.context.now
        if not self._has_placed:
            others = context.snapshot.open_evaluations(self.job.key)
            known = (each.waiting.since for each in others if each.waiting)
            since = next(filter(None, known), context.evaluation.create_time or since)
        return amended(waiting, since=since, needed=FrozenDict(self._needed))


BROKEN = "alloc not needed as its gang stayed below its minimum"
FAILED = "alloc not needed as its gang has no reschedule attempt left"
RESTARTING = "alloc not needed as its gang restarts"


def _to_restart(state: EvalState) -> list[AllocRow]:
    """List what must stop, or run again, before a broken gang with `restart = "all"` is placed."""
    if not restarts_whole(job := state.job):
        return []
    return members(job, state.context.snapshot.job_rows(job.key), state.builder.released)


def watch_gang(state: EvalState, *, broken: bool, replaced: bool) -> bool:
    """Start, end or act on its grace period. Returns whether its survivors are stopped.

    A gang that waits to be `replaced` by a new version is judged by the version that it runs.
    """
    context, builder, job = state.context, state.builder, state.job
    assert job.gang is not None
    timers = [
        each
        for each in context.snapshot.open_evaluations(job.key)
        if each.triggered_by is Trigger.GANG_GRACE and each.wait_until
    ]
    rows = context.snapshot.job_rows(job.key) if broken or replaced else ()
    survivors = [row for row in rows if not (row.terminal or row.id in builder.released)]
    if replaced and survivors:
        broken = bool(shortfall(survivors[-1].job, rows, builder.released))
    in_grace = broken and bool(survivors)
    has_failed = any(g.count - state.changes.spent.get(g.name, 0) < g.minimum for g in job.groups)
    restarting = _to_restart(state) if broken and not has_failed else []
    is_over = (
        restarts_whole(job)
        or not job.gang.grace
        or any(e.wait_until and e.wait_until <= context.now for e in timers)
    )
    if in_grace and not (has_failed or is_over):
        if not timers and job.gang.grace < NEVER:
            ends = context.now + job.gang.grace
            state.follow_up(Trigger.GANG_GRACE, "created as the gang is broken", wait_until=ends)
        return False
    others = (each for each in timers if each.id != context.evaluation.id)
    builder.follow_ups += [canceled(each, "the grace period is over") for each in others]
    if not (in_grace or restarting):
        return False
    for row in restarting:
        builder.stop(row, RESTARTING)
        builder.update(row, interrupted=True)  # so that one that has finished runs again
    for row in survivors:
        if row.id not in builder.released:
            builder.stop(row, FAILED if has_failed else BROKEN)
        state.changes.counts[row.group]["stop"] += 1
    state.follow_up(Trigger.QUEUED_ALLOCS, "created to place the gang again as a whole")
    return True
