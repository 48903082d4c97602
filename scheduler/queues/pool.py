"""One pool during one pass: its books, its free room, and what a unit may try."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime, timedelta
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...state.columns.fleet import CHARGED
from ...state.db.schema import from_column
from ...state.tables.backoff import Setbacks
from ...state.tables.holdings import holdings, net_charges
from ...state.tables.queued import last_outside_event
from ...state.tables.rows import AllocRow
from ...structs import Allocation, Job, Reason, Reservation, Waiting
from ...structs.resources import NO_CHARGE, Charge
from ..interface import Context
from .equivalence import Line
from .scouts import Scouts
from .usage import Account, Books, nodes_of
from .victims.candidates import Tenant, Tenants


class Stage(IntEnum):
    RESERVED = 0
    """The job that holds the reservation evicts its guests."""
    FREE = 1
    CONSOLIDATE = 2
    RECLAIM = 3
    PREEMPT = 4


class Claim(NamedTuple):
    """A unit, as the books see it. What it replaces is taken off each amount."""

    job: Job
    leaf: Account
    setbacks: Setbacks
    ask: Charge
    """Of its own queue."""
    room: Charge
    net: Mapping[tuple[str, bool], Charge]


NO_CAPACITY = Waiting(reason=Reason.NO_CAPACITY)
_TELLING_FIRST = (
    *(Reason.NEVER_FITS, Reason.OVER_LIMIT, Reason.NON_PREEMPTIBLE_OVER_QUOTA, Reason.FILTERED),
    *(Reason.SEARCH_BUDGET, Reason.RESERVED, Reason.MIN_RUNTIME, Reason.BACKOFF),
    *(Reason.TOPOLOGY, Reason.OVER_SHARE, Reason.NO_VICTIMS, Reason.NO_CAPACITY),
)
_BUSY_FOR = timedelta(minutes=10)
_BARRED = "it was evicted after it had evicted others, and may not evict again before "
_RESTING = (
    "it was reclaimed again just after it restarted, "
    "so it borrows nothing while a busy queue below its share waits"
)


def resting(until: datetime) -> Waiting:
    return Waiting(reason=Reason.BACKOFF, detail=_RESTING, until=until)


def most_telling(reasons: Sequence[Waiting]) -> Waiting:
    return min(reasons, key=lambda each: _TELLING_FIRST.index(each.reason), default=NO_CAPACITY)


class Contest:
    """The caches that it borrows go back when `borrowed` closes."""

    def __init__(self, context: Context, pool: str, borrowed: ExitStack) -> None:
        self.context, self.view, self.now = context, context.snapshot, context.now
        self._borrowed = borrowed
        self.config = self.view.scheduler_config()
        self.books = Books(self.view, pool)
        self.reservation = self.view.find_setting(Reservation, pool)
        self.scouts = Scouts()
        self.victims_wait: dict[str, Waiting] = {}
        """See `Plan.victims_wait`."""
        self._passed: dict[str, int] = {}
        self.gone: set[Tenant] = set()
        self.again_at: datetime | None = None
        """When time alone may change an answer."""
        table = self.view.table
        free = np.maximum(table.fleet.chargeable - table.booked.amounts[CHARGED], 0)
        self.free = Charge(*(free @ nodes_of(table.fleet, pool)[1]).tolist())
        """Never less than there is, releasing room included."""

    def divide(self, lines: Sequence[Line], more: Mapping[str, Charge] | None = None) -> None:
        pending = dict(more or {})
        for line in lines:
            line.measure(self.context)
            pending[line.queue] = pending.get(line.queue, NO_CHARGE).plus(line.demand())
        self.books.divide(pending)

    @cached_property
    def _tenants(self) -> Tenants:
        tenants = self._borrowed.enter_context(self.context.shelf.lend(Tenants, self.view.index))
        tenants.catch_up(self.view)
        return tenants

    def tenants(self, queue: str | None = None) -> Tenants:
        """Up to date for one queue, or for all."""
        return self._tenants.refresh(self.view, queue)

    @cached_property
    def _lowest_priority(self) -> int:
        return self.view.lowest_priority() or 2**31

    def tenants_in(self, queue: str) -> Iterator[Tenant]:
        """In order, without walking again past those at the front that have gone."""
        listed, start = self.tenants(queue).by_queue[queue], self._passed.get(queue, 0)
        while start < len(listed) and listed[start] in self.gone:
            start += 1
        self._passed[queue] = start
        return map(listed.__getitem__, range(start, len(listed)))

    def look_again(self, time: datetime) -> None:
        self.again_at = min(time, self.again_at or time)

    def claim(
        self, job: Job, setbacks: Setbacks, ask: Charge, leaving: Sequence[AllocRow] = ()
    ) -> Claim:
        leaf, key = self.books.accounts[job.queue], (job.queue, not job.evictable)
        if not leaving:
            return Claim(job, leaf, setbacks, ask, ask, {key: ask})
        net, own, room = net_charges((), leaving), ask, ask
        net[key] = net.get(key, NO_CHARGE).plus(ask)
        for row in leaving:
            room = room.plus(charge := row.charge, -1)
            own = own.plus(charge, -(row.job.queue == job.queue))
        return Claim(job, leaf, setbacks, own, room, net)

    def accept(
        self, placed: Sequence[Allocation], removed: Sequence[AllocRow], victims: Sequence[Tenant]
    ) -> None:
        self.gone.update(victims)
        self.books.shift_all(net_charges(placed, removed))
        for each in victims:
            if (name := each.job.queue) not in self.victims_wait:
                over = self.books.accounts[name].passing(Reason.OVER_SHARE, each.charge)
                self.victims_wait.update({name: over} if over else {})
        for allocs, sign in ((placed, -1), (removed, 1)):
            for each in allocs:
                self.free = self.free.plus(each.charge, sign)

    def is_holder(self, job: Job) -> bool:
        return self.reservation is not None and self.reservation.job_key == job.key

    def needs(self, stage: Stage, lines: Iterable[Line]) -> bool:
        """False if it could neither place any of them, nor give a new reason."""
        if stage is Stage.PREEMPT:
            return any(line.wants[0].entry.job.priority > self._lowest_priority for line in lines)
        if stage is Stage.CONSOLIDATE:
            return self.config.max_moves > 0
        return stage is not Stage.RESERVED or self.reservation is not None

    def refusal(self, claim: Claim, stage: Stage) -> Waiting | None:
        """What rules a stage out before any node is looked at."""
        gate = self.books.refusal(claim.net)
        if stage is Stage.PREEMPT:
            return self._may_not_preempt(claim, gate)
        if found := gate or self._rest(claim, only_if_missed=stage is not Stage.RECLAIM):
            return found
        if stage is Stage.RESERVED:
            return None if self.is_holder(claim.job) else NO_CAPACITY
        if stage is Stage.RECLAIM:
            return self._may_not_reclaim(claim) or self._barred(claim)
        if not self.free.covers(claim.room):
            return NO_CAPACITY
        if stage is Stage.FREE:
            return None
        can_move = self.config.max_moves and any(top.held != top.firm for top in self.books.tops)
        return self._barred(claim) if can_move else NO_CAPACITY

    def _may_not_reclaim(self, claim: Claim) -> Waiting | None:
        asked, own = claim.ask.asked, claim.leaf.held
        if not any(sum([top.held[at] for top in self.books.tops]) > own[at] for at in asked):
            return NO_CAPACITY
        return claim.leaf.passing(Reason.OVER_SHARE, claim.leaf.governed(claim.ask))

    def _may_not_preempt(self, claim: Claim, gate: Waiting | None) -> Waiting | None:
        """A limit is judged later, with the victims gone."""
        leaf = claim.leaf
        if leaf.held == leaf.firm or self._lowest_priority >= claim.job.priority:
            return gate or NO_CAPACITY
        if not claim.job.evictable:
            quota = Reason.NON_PREEMPTIBLE_OVER_QUOTA
            more = claim.net[leaf.name, True]
            if found := next(filter(None, (a.passing(quota, more) for a in leaf.path)), None):
                return found
        return self._barred(claim)

    def _barred(self, claim: Claim) -> Waiting | None:
        if (until := claim.setbacks.barred_until) is None:
            return None
        if last_outside_event(self.view) <= claim.setbacks.barred_index:
            return Waiting(reason=Reason.BACKOFF, detail=_BARRED + "a job, node or queue changes")
        if until <= self.now:
            return None
        self.look_again(until)
        return Waiting(reason=Reason.BACKOFF, detail=_BARRED + "its back-off ends", until=until)

    def _rest(self, claim: Claim, *, only_if_missed: bool) -> Waiting | None:
        """It could not reclaim in any case. Saying so in these words keeps its reason steady."""
        until, leaf = claim.setbacks.rests_until, claim.leaf
        if until is None or until <= self.now:
            return None
        over = [at for at in claim.ask.asked if leaf.held[at] + claim.ask[at] > leaf.share[at]]
        if over and only_if_missed:
            return self._yielding(leaf, over, until)
        if over:
            self.look_again(until)
        return resting(until) if over else None

    def _yielding(self, leaf: Account, over: Sequence[int], until: datetime) -> Waiting | None:
        """A queue that has long started nothing cannot use the room, which need not stand idle."""
        known = holdings(self.view)
        starts = [
            from_column(known[each.name].grown)
            for each in self.books.accounts.values()
            if each is not leaf and each.name in known
            if any(each.held[at] < each.share[at] for at in over)
        ]
        if not starts or (idle_at := max(starts) + _BUSY_FOR) <= self.now:
            return None
        self.look_again(min(until, idle_at))
        return resting(until)
