"""What the queues' totals say to every waiting unit at once.

This is the vector form of `PoolState.refusal`, which has the last word and gives the figures.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from operator import attrgetter

import numpy as np

from ...state.columns.fleet import Ints, Mask
from ...state.times import from_column, to_column
from ...structs import Job
from ...structs.resources import NO_CHARGE
from ...structs.waiting import Reason
from ..placement.reasons import gist
from . import backlog as b
from .accounts import Account
from .gpu_models import ModelAsk
from .pool import Action, PoolState

_BY_RESOURCE = np.array([[3], [2], [1]])
"""The first resource counts most."""


class QuotaSieve:
    """Judges a backlog by the pool's totals as they are now."""

    def __init__(self, pool: PoolState, backlog: b.PoolBacklog) -> None:
        self._pool, self._values = pool, backlog.units.values
        self._accounts, self._backlog = [*pool.queues.accounts.values()], backlog
        self._queue, self._charge = self._values[b.QUEUE], self._values[b.CHARGE]

    def by_queue(self, read: Callable[[Account], Sequence[float]]) -> np.ndarray:
        """Read some figures of each unit's queue. They come by figure and unit."""
        return np.array([*map(read, self._accounts)]).T.take(self._queue, axis=1)

    def passes(self, reason: Reason, level: int = 0) -> Mask:
        """By resource and unit, whether it would take its queue, or an ancestor, past a bound."""
        headroom = self.by_queue(lambda a: a.path[min(level, len(a.above))].headroom(reason))
        return self._charge > headroom

    def _first_passed(self, reason: Reason) -> Ints:
        """A number for the first queue and resource in which it passes a bound, or else 0."""
        found = np.zeros(len(self._queue), np.int64)
        for level in range(max(len(each.above) for each in self._accounts), -1, -1):
            resource = (self.passes(reason, level) * _BY_RESOURCE).max(axis=0)
            found = np.where(resource, 4 * level + resource, found)
        return found

    @cached_property
    def _over_quota(self) -> Ints:
        if not (is_bound := self._values[b.NON_PREEMPTIBLE]).any():
            return is_bound
        return self._first_passed(Reason.NON_PREEMPTIBLE_OVER_QUOTA) * is_bound

    @cached_property
    def gate(self) -> Ints:
        """A number for the limit or quota that stops it, or else 0."""
        if not self._pool.queues.models:
            return self._plain_gate
        return self._plain_gate + (self._by_models(self._model_gate) << 16)

    def _by_models(self, judge: Callable[[Job, ModelAsk], int]) -> Ints:
        """Judge each unit that could take a governed model. Most are like many others."""
        found, known = np.zeros(len(self._queue), np.int64), {}
        for unit in self._backlog.units.items if self._pool.queues.models else ():
            if (ask := unit.shape.models).possible:
                job = unit.entry.job
                if (key := (job.queue, job.evictable, ask)) not in known:
                    known[key] = judge(job, ask)
                found[unit.at] = known[key]
        return found

    def _model_gate(self, job: Job, ask: ModelAsk) -> int:
        queues = self._pool.queues
        passed = queues.refusal(queues.net_of(job, NO_CHARGE, ask.sure))
        return 1 + hash(gist(passed)) % 2**31 if passed else 0

    @cached_property
    def is_owed(self) -> Mask:
        """Whether its queue may take back, from some other, a GPU model that it could use."""
        return self._by_models(lambda job, ask: len(self._pool.owed(job.queue, ask))) > 0

    @cached_property
    def _plain_gate(self) -> Ints:
        if not self._pool.queues.has_limits:
            return 2 * self._over_quota
        limit = self._first_passed(Reason.OVER_LIMIT)
        return np.where(limit, 2 * limit + 1, 2 * self._over_quota)

    @cached_property
    def _beyond_share(self) -> Mask:
        return self.passes(Reason.OVER_SHARE)

    @cached_property
    def _rivalry(self) -> Ints:
        """0 if no other queue holds what it asks for, 1 if it may reclaim, or else more."""
        held = self._pool.queues.held
        figures = self.by_queue(lambda a: (*map(int.__gt__, held, a.held), *a.is_governed))
        has_rivals = (figures[:3] & (self._charge > 0)).any(axis=0)
        return has_rivals * (1 + ((self._beyond_share & figures[3:]) * _BY_RESOURCE).max(axis=0))

    @property
    def fits_share(self) -> Mask:
        """Whether it alone asks for no more than its queue's share."""
        return np.logical_and.reduce(self._charge <= self.by_queue(attrgetter("share")))

    @property
    def is_over_share(self) -> Mask:
        """Whether its queue's share keeps it from reclaiming."""
        return self._rivalry > 1

    @cached_property
    def _rest(self) -> Ints:
        """1 if it may not reclaim as it rests, and 2 if it may not borrow either."""
        pool, until = self._pool, self._values[b.RESTS_UNTIL]
        if not (rests := until > to_column(pool.now)).any():
            return rests.astype(np.int64)
        rests &= self._beyond_share.any(axis=0) & (self.gate == 0)
        self._look_again(until[rests])
        busy = np.zeros((3, len(self._accounts)), bool)
        for number in np.unique(self._queue[rests]).tolist():
            busy[:, number] = [pool.must_yield(self._accounts[number], [at]) for at in range(3)]
        return rests * (1 + (busy[:, self._queue] & self._beyond_share).any(axis=0))

    @cached_property
    def _bar(self) -> Ints:
        """1 if it may not evict before a time, and 2 if not before an outside event."""
        until, pool = self._values[b.BARRED_UNTIL], self._pool
        awaits_event = self._values[b.BARRED_INDEX] >= max(pool.view.last_outside_event(), 1)
        return np.where(awaits_event, 2, until > to_column(pool.now))

    def _look_again(self, times: Ints) -> None:
        if len(times):
            self._pool.look_again(from_column(int(times.min())))

    @cached_property
    def _may_allocate(self) -> Mask:
        fits: Mask = np.logical_and.reduce(self._charge <= np.array(self._pool.free)[:, None])
        if not fits.any():
            return fits
        return fits & (self.gate == 0) & (self._rest < 2)

    def _may_try(self, action: Action) -> Mask:
        """Whether only a back-off from evicting could rule the action out."""
        pool = self._pool
        if action is Action.RESERVED:
            return self._backlog.units_of(pool.holder)
        if action is Action.RECLAIM:
            return ((self._rivalry == 1) | self.is_owed) & (self.gate == 0) & (self._rest == 0)
        if action is Action.PREEMPT:
            has_victims = self.by_queue(lambda a: [a.held != a.non_preemptible])[0]
            outranks = self._values[b.PRIORITY] > pool.lowest_priority
            return has_victims & outranks & (self._over_quota == 0)
        return self._may_allocate & (action is Action.ALLOCATE or pool.can_move)

    def lets_through(self, action: Action) -> Mask:
        """Mark the units for which the totals do not rule an action out."""
        allowed = self._may_try(action)
        if action > Action.ALLOCATE and allowed.any() and (bar := self._bar * allowed).any():
            self._look_again(self._values[b.BARRED_UNTIL, bar == 1])
            return allowed & (bar == 0)
        return allowed

    def summary(self, actions: Sequence[Action]) -> Ints:
        """Give each unit a number that changes whenever the totals give it another reason."""
        summary = self._rivalry + 8 * self._rest + 32 * self.is_owed
        for action in actions if self._bar.any() else ():
            summary = 3 * summary + self._bar * (action > Action.ALLOCATE and self._may_try(action))
        return np.where(self.gate, -self.gate, summary)
