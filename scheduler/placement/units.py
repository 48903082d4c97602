"""A run that places a job unit by unit: for gangs, topologies and queues.

A pass calls `serve` whenever the job has its turn. `alone.py` does without a pass.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from ...state.columns.fleet import Mask
from ...state.tables.alloc_reads import JobKey
from ...state.tables.backoff import Backoff
from ...state.tables.rows import AllocRow
from ...structs import Allocation, Job, Plan, Reservation, Waiting
from ...structs.evaluation import Wait
from ...structs.frozen import EMPTY, FrozenDict, amended
from ..feasibility.result import FilterResult
from ..feasibility.stack import Stack
from ..interface import Context, passing
from ..queues.attempt import Attempt, on_free_room, seek
from ..queues.equivalence import EquivalenceClass
from ..queues.in_place import InPlace
from ..queues.pool import NO_CAPACITY, Action, PoolState, QuotaRequest, most_telling
from ..queues.starving import reserve
from ..queues.victims.search import Found
from ..reconcile.changes import UNNEEDED, UPDATING, Changes, Odds, Slot
from ..reconcile.gangs import CORE, has_topology
from ..reconcile.updates import UpdateKinds
from .alternatives import SlotTraits, each_minimum, each_slot
from .gang_watch import watch_gang
from .generic import GenericRun
from .placer import Part, Placer, ask_of, could_ever_fit, largest_first
from .reasons import NEVER_FITS, by_filter, by_rival_claims, by_topology, never_fits
from .trial import Spot, Trial


def comes_in_units(job: Job | None) -> bool:
    return job is not None and not job.stop and bool(job.queue or job.gang or has_topology(job))


class Served(NamedTuple):
    placed: Sequence[Allocation]
    """Moved ones included."""
    removed: Sequence[AllocRow]


class UnitRun(GenericRun):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._stacks: dict[tuple[str, int], Stack] = {}
        self._placer = Placer(self.builder, Trial())
        self.in_place: InPlace | None = None
        self._has_placed = False
        self._is_update = False
        """Whether members are to be replaced, even if a halted deployment holds that back."""
        self._surplus: list[AllocRow] = []
        """Members that a gang's new version does not need, which go when it is replaced."""
        self.todo: defaultdict[str, deque[Slot]] = defaultdict(deque)
        """By group, the slots that are yet to be filled."""
        for name, slots in self.prepare():
            self.todo[name] += slots
        self._needed = self._shortfall() if self.job.gang else {}
        if self._needed and any(
            count > len(self.todo[name]) for name, count in self._needed.items()
        ):
            self.todo.clear()  # a member may not be replaced yet, and the others wait for it
            self.queued = dict.fromkeys(self.queued, 0)
        self._choices: dict[str, int] = {}
        """For each group whose minimum can be made of several sets of indexes, among how many."""
        for name, count in self._needed.items():
            if count < len(self.todo[name]) and self._has_own_volumes(name):
                odds = sorted(((self.odds(name, s), s) for s in self.todo[name]), key=itemgetter(0))
                self.todo[name] = deque(slot for _, slot in odds)
                self._choices[name] = max(count, sum(each is not Odds.NONE for each, _ in odds))
        row = context.snapshot.job_row(self.job.key)
        self._backoff = Backoff.of(row.setbacks if row else b"")

    def stack(self, group_name: str, version: Job | None = None) -> Stack:
        key = group_name, (version or self.job).version
        return self._stacks.get(key) or self._stacks.setdefault(
            key, super().stack(group_name, version)
        )

    def begin(self, changes: Changes, excused: Collection[str] = ()) -> dict[str, list[AllocRow]]:
        kinds = UpdateKinds(self.job)
        if self.job.gang and any(kinds.destructive(r.job, r.group) for r in changes.outdated):
            unneeded = (s for s in changes.stops if s.description == UNNEEDED and not s.lost)
            self._surplus = [stop.row for stop in unneeded if not stop.row.terminal]
            kept = {row.id for row in self._surplus}
            changes.stops = [stop for stop in changes.stops if stop.row.id not in kept]
        replace = super().begin(changes, excused)
        self._is_update = bool(replace)
        return replace

    def may_update(self, row: AllocRow) -> bool:
        self.in_place = self.in_place or InPlace(self.builder, self.job)
        return super().may_update(row) and self.in_place.admits(row)

    @contextmanager
    def _set_aside(self, rows: Sequence[AllocRow]) -> Iterator[None]:
        """Free their room and claims for the block, and take back all that it tries."""
        self._placer.trial.release(self.builder, rows)
        try:
            yield
        finally:
            self._placer.trial.undo()

    def _each_unlike(self, want: str) -> Iterator[Mask | None]:
        """Bring to the front in turn each choice of slots that may fit where the others do not.

        Each comes with the only nodes that are worth a look, or with None for all.
        """
        if want == CORE:
            return (
                each_minimum(self.todo, self._needed, self._choices)
                if self._choices
                else iter([None])
            )
        is_changing = self._is_update or self.rollout.awaits_promotion(want)
        if len(self.todo[want]) > 1 and (is_changing or self._has_own_volumes(want)):
            return each_slot(self.todo[want], partial(self._prospect, want))
        return iter([None])

    def _prospect(self, name: str) -> SlotTraits:
        slot, leaving, anchors = self.todo[name][0], self.leaving(name), has_topology(self.job)
        given = ((row.job.version, row.charge, anchors and row.node_id) for row in leaving)
        stack = self.stack(name, slot.job)
        with self._set_aside(leaving if stack.varies else ()):
            nodes = passing(stack.allowed, stack.varying(slot.number))
        freed = self.builder.fleet.mask(row.node_id for row in leaving)
        return SlotTraits((slot.job is None, *given), nodes, freed)

    def _has_own_volumes(self, name: str) -> bool:
        return self.stack(name, self.todo[name][0].job).ask.differs_by_index

    def could_ever_fit(self, want: str) -> bool:
        """Whether any of the units that it could place next would fit on the empty pool."""
        # All are looked at, which leaves them in their order.
        return sum(could_ever_fit(self.parts(want)) for _ in self._each_unlike(want)) > 0

    def _shortfall(self) -> dict[str, int]:
        """By group, how many members the gang lacks of its minimum."""
        changes = self.changes
        short = {
            group.name: group.minimum - group.count + changes.absent.get(group.name, 0)
            for group in self.job.groups
        }
        for name, slots in self.todo.items():
            short[name] += sum(slot.stop_previous == UPDATING for slot in slots)
        return {name: count for name, count in short.items() if count > 0}

    @property
    def lacking(self) -> Mapping[str, int]:
        """In the order of the job's groups."""
        return {g.name: len(slots) for g in self.job.groups if (slots := self.todo.get(g.name))}

    @property
    def needed(self) -> Mapping[str, int]:
        return self._needed if self.lacking else EMPTY

    def wants(self) -> list[str]:
        """`CORE`, or else the groups that lack something."""
        return [CORE] if self.needed else [*self.lacking]

    def has_want(self, want: str) -> bool:
        return bool(self.needed if want == CORE else self.todo[want] and not self._needed)

    def parts(self, want: str) -> list[Part]:
        counts = self._needed if want == CORE else {want: 1}
        parts = []
        for name, count in counts.items():
            todo = self.todo[name]
            slots = [todo[at] for at in range(count)]
            parts.append(Part(self.stack(name, slots[0].job), slots, len(todo) - count))
        return largest_first(parts) if parts[1:] else parts

    def leaving(self, want: str) -> list[AllocRow]:
        """What the unit replaces while that still runs. A gang is replaced whole."""
        slots = [self.todo[want][0]] if want != CORE else [s for t in self.todo.values() for s in t]
        rows = [slot.previous for slot in slots if slot.stop_previous]
        rows += self._surplus if want == CORE else ()
        return [
            row for row in rows if row and not row.terminal and row.id not in self.builder.released
        ]

    def request(self, pool: PoolState, want: str) -> QuotaRequest:
        return pool.request(self.job, self._backoff, ask_of(self.parts(want)), self.leaving(want))

    def serve(
        self,
        pool: PoolState,
        want: str,
        action: Action,
        spared: Collection[JobKey] = (),
        unit_class: EquivalenceClass | None = None,
        *,
        on_ledger: bool = False,
    ) -> Served | Waiting | None:
        """Place one unit, or say why not. None if that would evict from a job that is `spared`.

        The jobs of a class share what they can of the search. With `on_ledger`, the caller books
        what is served.
        """
        refusals = []
        for among in self._each_unlike(want):
            served = self._serve_first(pool, want, action, spared, unit_class, on_ledger, among)
            if not isinstance(served, Waiting):
                return served
            refusals.append(served)
        return most_telling(refusals)

    def _serve_first(
        self,
        pool: PoolState,
        want: str,
        action: Action,
        spared: Collection[JobKey],
        unit_class: EquivalenceClass | None,
        on_ledger: bool,
        among: Mask | None,
    ) -> Served | Waiting | None:
        parts, leaving = self.parts(want), self.leaving(want)
        placer, sought = self._placer, parts
        job = parts[0].stack.ask.job
        # While canaries wait, a repair runs the earlier version, and is charged to its queue.
        job = job if pool.queues.leaf(job.queue) else self.job
        request = partial(pool.request, job, self._backoff, leaving=leaving)
        if refusal := pool.refusal(request(ask_of(parts)), action):
            return refusal
        with self._set_aside(leaving):
            outcome = seek(pool, action, request, placer, sought, among)
        if isinstance(outcome, Waiting):
            return (action is Action.ALLOCATE and by_topology(parts)) or outcome
        found, attempt = outcome
        if any(each.job.key in spared for each in found.victims):
            return None
        if sought is not parts:
            found = found._replace(spots=[found.spots[0]._replace(stack=parts[0].stack)])
        self.builder.overlay.waits_for_ledger = on_ledger
        served = self._accept(found, leaving, attempt, pool.reservation)
        pool.accept(*served, found.victims)
        self.builder.victims_wait = pool.victims_wait
        return served

    def _accept(
        self,
        found: Found,
        leaving: Sequence[AllocRow],
        attempt: Attempt | None = None,
        reservation: Reservation | None = None,
    ) -> Served:
        builder, source = self.builder, attempt and attempt.source
        for row in leaving:
            builder.stop(row, UPDATING)
        victims = [row for candidate in found.victims for row in candidate.rows]
        by_spot = _by_spot(found, victims, builder.fleet.rows) if source else None
        as_backfill = (
            set(reservation.node_ids) if reservation and attempt and attempt.is_backfill else ()
        )
        placed = []
        for at, (stack, slot, alloc_id, choice, metrics) in enumerate(found.spots):
            if by_spot is not None:
                choice = choice._replace(victims=by_spot.get(at, ()))
            more = {"backfill": True} if builder.fleet.nodes[choice.row].id in as_backfill else {}
            placed.append(self.seat(stack, slot, alloc_id, choice, metrics, more))
            self.todo[stack.ask.group.name].popleft()
        if source:
            for candidate in found.victims:
                builder.give_cause(
                    candidate.rows, "reservation" if candidate in source.exempt else source.cause
                )
        placed += map(self._move, found.moves)
        self._has_placed, self._needed = True, {}
        return Served(placed, [*leaving, *victims])

    def _move(self, spot: Spot) -> Allocation:
        stack, slot, alloc_id, choice, metrics = spot
        assert slot.previous is not None
        before, fit = slot.previous.full, choice._replace(victims=())
        more = {"reschedule_events": before.reschedule_events}
        return self.place(stack, fit, metrics, alloc_id, before.name, slot.previous, more)

    def reserve(self, pool: PoolState, want: str) -> Reservation | None:
        self.builder.overlay.evicts = True
        for among in self._each_unlike(want):
            request = self.request(pool, want)
            with self._set_aside(self.leaving(want)):
                if found := reserve(pool, request, self._placer, self.parts(want), among):
                    return found
        return None

    def serve_unqueued(self, want: str) -> Served | Waiting:
        for among in self._each_unlike(want):
            parts, leaving = self.parts(want), self.leaving(want)
            with self._set_aside(leaving):
                found = on_free_room(self._placer, parts, among)
                if found is None and parts[0].stack.may_preempt:
                    found = on_free_room(self._placer, parts, among, preempts=True)
            if found:
                return self._accept(found, leaving)
        return by_topology(self.parts(want)) or NO_CAPACITY

    def why_not(self, want: str, refusals: Sequence[Waiting], pool: PoolState | None) -> Waiting:
        """The cause of a unit's wait, given the refusal of each stage that tried it."""
        if not self.has_want(want):
            return most_telling(refusals or [NEVER_FITS])
        if not self.could_ever_fit(want):
            bound = pool and pool.queues.refusal(self.request(pool, want).net)
            return bound if bound and bound.ask > bound.bound else never_fits(self.parts(want))
        found = []
        for _ in self._each_unlike(want):
            with self._set_aside(self.leaving(want)):
                found.append(by_filter(parts := self.parts(want)) or by_rival_claims(parts))
        return most_telling([*refusals, found[0]] if found[0] and all(found) else refusals)

    # Ending

    def close(self, waiting: Waiting | None) -> Plan:
        """End the evaluation, leaving a blocked one with this reason if anything is lacking."""
        self.builder.overlay.evicts = False
        replaced = self._is_update and not self._has_placed
        if self.job.gang and watch_gang(self, broken=bool(self._needed), replaced=replaced):
            return self._finished()
        for name, count in self.lacking.items():
            slot = self.todo[name][0]
            filtered = FilterResult(self.stack(name, slot.job), slot.number)
            self.fail(filtered, count)
            self.waits = [Wait()]
        if self.waits:
            since = self.context.now if self._has_placed else self._waiting_since()
            needed = FrozenDict(self._needed)
            self.waiting = amended(waiting or NO_CAPACITY, since=since, needed=needed)
        return self._finished()

    def pause(self) -> Plan:
        """A plan with what is done so far. Its evaluation stays open, for the rest."""
        evaluation = self.context.evaluation
        if (waiting := evaluation.waiting) and evaluation.status == "blocked":
            since = self.context.now if self._has_placed else waiting.since
            waiting = amended(waiting, since=since, needed=FrozenDict(self._needed))
            evaluation = amended(evaluation, queued=FrozenDict(self.queued), waiting=waiting)
        deployment = self.rollout.outcome()[1]
        return self.builder.plan(evaluation, deployment=deployment, all_at_once=self._is_whole())

    def _finished(self) -> Plan:
        return self.finish(link=True, all_at_once=self._is_whole())

    def _is_whole(self) -> bool:
        job = self.job
        return job.all_at_once or bool(self._has_placed and (job.gang or self.builder.evicting_on))

    def _waiting_since(self) -> datetime:
        context = self.context
        others = context.snapshot.open_evaluations(self.job.key)
        known = (each.waiting.since for each in others if each.waiting)
        return next(filter(None, known), context.evaluation.create_time or context.now)


def _by_spot(
    found: Found, victims: Sequence[AllocRow], rows: Mapping[str, int]
) -> Mapping[int, list[AllocRow]]:
    """Each victim goes to the first member on its node, or else to the first of all."""
    first = {spot.fit.row: at for at, spot in reversed([*enumerate(found.spots)])}
    by_spot: dict[int, list[AllocRow]] = {}
    for victim in victims:
        by_spot.setdefault(first.get(rows.get(victim.node_id, -1), 0), []).append(victim)
    return by_spot
