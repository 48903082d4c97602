"""One node pool during one cycle: its queues, its free room, and what a unit may try."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime, timedelta
from enum import IntEnum
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ...state.columns.fleet import CHARGED, Ints, Mask
from ...state.columns.table import NodeTable
from ...state.tables.queued import Backoff
from ...state.tables.rows import AllocRow
from ...structs import Allocation, Job, Waiting
from ...structs.frozen import EMPTY
from ...structs.queues import Reservation
from ...structs.resources import Charge
from ...structs.waiting import Reason
from ..interface import Context
from ..placement.reasons import NO_CAPACITY
from .accounts import Account
from .backlog import PendingJob, PendingUnit
from .columns import room_beside
from .gpu_models import ModelAsk
from .usage import NetCharges, QueueUsage, combined, nodes_of
from .victims.candidates import VictimCandidate, VictimCandidates


class Action(IntEnum):
    """A way of finding room for a unit. They are tried in this order."""

    RESERVED = 0
    """The job that holds the reservation evicts the backfill on its nodes."""
    ALLOCATE = 1
    CONSOLIDATE = 2
    RECLAIM = 3
    PREEMPT = 4


class ModelChoice(NamedTuple):
    """The GPU models for which one attempt takes a unit to ask."""

    cards: Mapping[str, int] = EMPTY
    """Millicores by model."""
    only: str = ""
    """The model to which the attempt keeps, if it keeps to one."""


class QuotaRequest(NamedTuple):
    """What a unit asks of the queues. What it replaces is taken off each amount."""

    job: Job
    leaf: Account
    backoff: Backoff
    ask: Charge
    """Of its own queue."""
    room: Charge
    net: NetCharges
    models: ModelChoice


_AS_IT_COMES = (ModelChoice(),)
_BUSY_FOR = timedelta(minutes=10)
_BARRED = "it was evicted after it had evicted others, and may not evict again before "
_RESTING = (
    "it was reclaimed again just after it restarted, "
    "so it borrows nothing while a busy queue below its share waits"
)


def resting(until: datetime) -> Waiting:
    """Word the wait of a job that may not borrow for a while."""
    return Waiting(reason=Reason.BACKOFF, detail=_RESTING, until=until)


class PoolState:
    """A pool's queues and reservation, kept in step with the units that a cycle accepts."""

    def __init__(self, context: Context, pool_name: str, borrowed: ExitStack) -> None:
        self.context, self.view, self.now = context, context.snapshot, context.now
        self._borrowed = borrowed
        self.config = self.view.scheduler_config()
        self.queues = QueueUsage(self.view, pool_name)
        self.reservation = self.view.find_setting(Reservation, pool_name)
        self.victims_wait: dict[str, Waiting] = {}
        """See `Plan.victims_wait`."""
        self._passed: dict[str, int] = {}
        self.gone: set[VictimCandidate] = set()
        self.again_at: datetime | None = None
        """When time alone may change an answer."""
        self.holder: PendingJob | None = None
        """The job that the reservation is for, once a cycle has looked it up."""
        self.accepted, self.steps = 0, 0.0
        """How many units have been placed, and how many steps the searches have taken."""
        self.has_eased = False
        """Set when a placement may have given a chance to a unit that had none."""
        self._yielded_to: set[tuple[Account, int]] = set()
        self.homes: Mask | None = None
        """Which running work could go elsewhere, once a consolidation has asked."""
        self.reaches: dict[Hashable, Ints] = {}
        """What `PoolVictims.reach` has worked out since the last unit was placed."""
        table = self.view.table
        self.ready: Mask = nodes_of(table.fleet, pool_name)[1]
        free = np.maximum(table.fleet.chargeable - table.booked.amounts[CHARGED], 0)
        self.free = Charge(*(free @ self.ready).tolist())
        """Never less than there is, releasing room included."""

    def room(self, table: NodeTable | None = None) -> Ints:
        """Return what is free on each of the pool's ready nodes, by amount and row."""
        table = table or self.view.table
        return room_beside(table.fleet, table.held, self.ready)

    @cached_property
    def _candidates(self) -> VictimCandidates:
        candidates = self._borrowed.enter_context(
            self.context.caches.lend(VictimCandidates, self.view.index)
        )
        candidates.catch_up(self.view)
        return candidates

    def candidates(self, queue: str | None = None) -> VictimCandidates:
        """Return the running work that could be evicted, up to date for one queue or all."""
        return self._candidates.refresh(self.view, queue)

    @cached_property
    def lowest_priority(self) -> int:
        """That of all the work that holds room."""
        return self.view.lowest_priority() or 2**31

    def candidates_in(self, queue: str) -> Iterator[VictimCandidate]:
        """Yield a queue's running work in the order of eviction."""
        listed, start = self.candidates(queue).by_queue[queue], self._passed.get(queue, 0)
        while start < len(listed) and listed[start] in self.gone:
            start += 1
        self._passed[queue] = start
        return map(listed.__getitem__, range(start, len(listed)))

    def look_again(self, time: datetime) -> None:
        self.again_at = min(time, self.again_at or time)

    def choices(self, job: Job, ask: ModelAsk, action: Action) -> Sequence[ModelChoice]:
        """List the attempts to make: with any model, and then with each that alters its rights.

        It may reclaim a model that its queue is owed, and preempt to stay under a model's limit.
        """
        if not ask.possible:
            return _AS_IT_COMES
        models: Sequence[str] = ()
        if action is Action.RECLAIM:
            models = self.owed(job.queue, ask)
        elif action is Action.PREEMPT:
            models = [m for m in ask.possible if self.queues.of_model(job.queue, m).is_limited]
            models = [m for m in models if ask.sure.get(m) != ask.possible[m]]
        others = (ModelChoice({**ask.sure, m: ask.possible[m]}, m) for m in models)
        return [ModelChoice(ask.sure), *others]

    def owed(self, queue: str, ask: ModelAsk) -> list[str]:
        """List the models that a unit could use, and that its queue may take back for it."""
        borrowers = partial(self.queues.borrowers, self.queues.accounts[queue])
        return [model for model, n in ask.possible.items() if any(borrowers(model, n))]

    def requests_of(self, unit: PendingUnit, ask: Charge, action: Action) -> list[QuotaRequest]:
        """List what a waiting unit that replaces nothing would ask, in each of its attempts."""
        job, backoff = unit.entry.job, unit.entry.backoff
        choices = self.choices(job, unit.shape.models, action)
        return [self.request(job, backoff, ask, models=each) for each in choices]

    def request(
        self,
        job: Job,
        backoff: Backoff,
        ask: Charge,
        leaving: Sequence[AllocRow] = (),
        models: ModelChoice = _AS_IT_COMES[0],
    ) -> QuotaRequest:
        leaf, net = self.queues.accounts[job.queue], self.queues.net_of(job, ask, models.cards)
        if not leaving:
            return QuotaRequest(job, leaf, backoff, ask, ask, net, models)
        net, own, room = combined(self.queues.net((), leaving), net), ask, ask
        for row in leaving:
            room = room.plus(charge := row.charge, -1)
            own = own.plus(charge, -(row.job.queue == job.queue))
        return QuotaRequest(job, leaf, backoff, own, room, net, models)

    def accept(
        self,
        placed: Sequence[Allocation],
        removed: Sequence[AllocRow],
        victims: Sequence[VictimCandidate],
    ) -> None:
        """Count a unit's new allocations, and those that it removes."""
        self.gone.update(victims)
        self.accepted += 1
        self.reaches.clear()
        self.homes = None
        self.queues.shift_all(self.queues.net(placed, removed))
        for each in victims:
            if (name := each.job.queue) not in self.victims_wait:
                over = self.queues.accounts[name].passing(Reason.OVER_SHARE, each.charge)
                self.victims_wait.update({name: over} if over else {})
        before = self.free
        for allocs, sign in ((placed, -1), (removed, 1)):
            for each in allocs:
                self.free = self.free.plus(each.charge, sign)
        for each in victims:
            giver = self.queues.accounts[each.job.queue]
            self.has_eased |= max(giver.governed(self.free.plus(before, -1))) > 0
        if sated := {(a, at) for a, at in self._yielded_to if a.held[at] >= a.share[at]}:
            self._yielded_to, self.has_eased = self._yielded_to - sated, True

    def is_holder(self, job: Job) -> bool:
        return self.reservation is not None and self.reservation.job_key == job.key

    def actions(self, priority: int, *, holds: bool) -> list[Action]:
        """List those of use to units of at most some priority, if one `holds` the reservation."""
        is_needed = {
            Action.RESERVED: holds,
            Action.CONSOLIDATE: self.config.max_moves > 0,
            Action.PREEMPT: priority > self.lowest_priority,
        }
        return [each for each in Action if is_needed.get(each, True)]

    @property
    def can_move(self) -> bool:
        """Whether consolidation is on, and any work is preemptible."""
        tops = self.queues.tops
        return self.config.max_moves > 0 and any(top.held != top.non_preemptible for top in tops)

    def refusal(self, request: QuotaRequest, action: Action) -> Waiting | None:
        """Say what rules an action out before any node is looked at, if anything does."""
        gate = self.queues.refusal(request.net)
        if action is Action.PREEMPT:
            return self._may_not_preempt(request, gate)
        if found := gate or self._rest(request, only_if_missed=action is not Action.RECLAIM):
            return found
        if action is Action.RESERVED:
            return None if self.is_holder(request.job) else NO_CAPACITY
        if action is Action.RECLAIM:
            return self.may_not_reclaim(request) or self._barred(request)
        if not self.free.covers(request.room):
            return NO_CAPACITY
        if action is Action.ALLOCATE:
            return None
        return self._barred(request) if self.can_move else NO_CAPACITY

    def may_not_reclaim(self, request: QuotaRequest) -> Waiting | None:
        """Say whether there is nothing to reclaim, or the unit would pass its queue's share.

        To take back a model that it is owed, it may pass its share of all GPUs.
        """
        held, own = self.queues.held, request.leaf.held
        if not any(held[at] > own[at] for at in request.ask.asked):
            return NO_CAPACITY
        ask = request.ask._replace(gpu=0) if request.models.only else request.ask
        return request.leaf.passing(Reason.OVER_SHARE, request.leaf.governed(ask))

    def _may_not_preempt(self, request: QuotaRequest, gate: Waiting | None) -> Waiting | None:
        """A limit is judged later, with the victims gone."""
        leaf = request.leaf
        if leaf.held == leaf.non_preemptible or self.lowest_priority >= request.job.priority:
            return gate or NO_CAPACITY
        if not request.job.evictable:
            quota = Reason.NON_PREEMPTIBLE_OVER_QUOTA
            more = request.net[leaf.name, True]
            if found := next(filter(None, (a.passing(quota, more) for a in leaf.path)), None):
                return found
        return self._barred(request)

    def _barred(self, request: QuotaRequest) -> Waiting | None:
        if (until := request.backoff.barred_until) is None:
            return None
        if self.view.last_outside_event() <= request.backoff.barred_index:
            return Waiting(reason=Reason.BACKOFF, detail=_BARRED + "a job, node or queue changes")
        if until <= self.now:
            return None
        self.look_again(until)
        return Waiting(reason=Reason.BACKOFF, detail=_BARRED + "its back-off ends", until=until)

    def _rest(self, request: QuotaRequest, *, only_if_missed: bool) -> Waiting | None:
        """Refuse a loan to a job that rests. Reclaim gets the same words, so the reason stays."""
        until, leaf = request.backoff.rests_until, request.leaf
        if until is None or until <= self.now:
            return None
        over = [at for at in request.ask.asked if leaf.held[at] + request.ask[at] > leaf.share[at]]
        if not over or (only_if_missed and not self.must_yield(leaf, over)):
            return None
        self.look_again(until)
        return resting(until)

    def must_yield(self, leaf: Account, over: Sequence[int]) -> bool:
        """Say whether another queue is below its share in any of these resources, and is busy.

        A queue that has long started nothing cannot use the room, which need not stand idle.
        """
        known = self.view.holdings()
        starts = {
            (each, at): known[each.name].grown_at
            for each in self.queues.accounts.values()
            if each is not leaf and each.name in known
            for at in over
            if each.held[at] < each.share[at]
        }
        if not starts or (idle_at := max(starts.values()) + _BUSY_FOR) <= self.now:
            return False
        self._yielded_to.update(starts)
        self.look_again(idle_at)
        return True
