"""Which job holds a pool's reservation."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from operator import le

import attrs
import numpy as np

from ...state.columns.fleet import NO_LIMIT
from ...state.times import from_column, to_column
from ...structs import NEVER
from ...structs.queues import Reservation
from . import backlog as b
from .accounts import Account
from .backlog import PendingJob, PendingUnit, PoolBacklog
from .job import QueuedJob
from .pool import Action, PoolState
from .sieve import QuotaSieve

_RESERVE_AFTER, _TICK = timedelta(minutes=15), timedelta(microseconds=1)
_FRESH_FOR = timedelta(minutes=1)
"""Choosing nodes reads all their work, so an answer stands this long unless a node changes."""


def _patience(account: Account) -> timedelta:
    span = account.inherited("reserve_after")
    return _RESERVE_AFTER if span is None else span


class Reserving:
    """Gives a pool's reservation to the unit that has waited longest, and ends it."""

    def __init__(
        self, pool: PoolState, backlog: PoolBacklog, job_of: Callable[[PendingJob], QueuedJob]
    ) -> None:
        self._pool, self._backlog, self._job_of = pool, backlog, job_of
        self._values = backlog.units.values

    def _qualifies(self, unit: PendingUnit) -> bool:
        """Whether it could hold a reservation, once it has waited long enough."""
        pool, entry = self._pool, unit.entry
        leaf = pool.queues.accounts[entry.job.queue]
        if not self._values[b.COULD_FIT, unit.at] or _patience(leaf) >= NEVER:
            return False
        if unit.shape.replaces:
            queued = self._job_of(entry)
            if not queued.units.has_want(unit.group):
                return False
            request = queued.request(pool, unit.group)
        else:
            request = pool.requests_of(unit, self._backlog.charge(unit), Action.ALLOCATE)[0]
        return all(map(le, request.ask, leaf.share)) and not pool.queues.refusal(request.net)

    def _qualifying(self, held: Reservation) -> list[PendingUnit]:
        """The units of the job that holds it, for any of which it may stand."""
        entry = self._pool.holder
        if entry is None or entry.job.run_index > held.job_modify_index:
            return []
        return [*filter(self._qualifies, entry.wants)] if entry.job.queue == held.queue else []

    def has_lapsed(self) -> bool:
        """Say whether the holder has lost its right to the reservation."""
        held = self._pool.reservation
        return held is not None and not self._qualifying(held)

    def choose(self, sieve: QuotaSieve) -> Reservation | None:
        """Choose the reservation, once nothing can be placed. It may be the stored one."""
        pool, backlog = self._pool, self._backlog
        if (held := pool.reservation) and (units := self._qualifying(held)):
            fleet, usage = pool.view.fleet, pool.view.table.usage
            on = [usage[fleet.rows[each]] for each in held.node_ids if each in fleet.rows]
            (terms, was_on, time) = backlog.reserved_on or (None, None, pool.now)
            is_current = units[0].entry.job.job_modify_index == held.job_modify_index
            is_fresh = is_current and (on == was_on or pool.now < time + _FRESH_FOR)
            if terms == (fleet.index, held) and is_fresh:
                return held
            backlog.reserved_on = (fleet.index, held), on, pool.now
            found = next(filter(None, map(self._reserve, units)), None)
            indexes = {"create_index": held.create_index, "modify_index": held.modify_index}
            return found and attrs.evolve(found, **indexes)
        for unit in self._starving(sieve):
            if found := self._qualifies(unit) and self._reserve(unit):
                return found
        return None

    def _reserve(self, unit: PendingUnit) -> Reservation | None:
        pool, queued = self._pool, self._job_of(unit.entry)
        if found := queued.units.has_want(unit.group) and queued.reserve(pool, unit.group):
            return found
        again = to_column(pool.now + _FRESH_FOR)
        self._values[b.UNRESERVABLE_UNTIL, self._backlog.at_least(unit)] = again
        return None

    def _starving(self, sieve: QuotaSieve) -> Iterator[PendingUnit]:
        """Yield those that may qualify and have waited long enough, the longest first."""
        pool, values = self._pool, self._values
        waits = sieve.by_queue(lambda each: [min(_patience(each), NEVER) // _TICK])[0]
        left = (sieve.fits_share & (sieve.gate == 0)) | (values[b.REPLACES] > 0)
        left &= (values[b.COULD_FIT] > 0) & (waits < NEVER // _TICK)
        while left.any():
            due = np.maximum(values[b.SINCE] + waits, values[b.UNRESERVABLE_UNTIL])
            if not (is_due := left & (due <= to_column(pool.now))).any():
                pool.look_again(from_column(int(due[left].min())))
                return
            since = np.where(is_due, values[b.SINCE], NO_LIMIT)
            lines = self._backlog.lines(is_first := since == since.min(), is_first)
            longest = (next(line).unit for line in lines.values())
            yield (unit := min(longest, key=lambda each: each.order[1:]))
            left[unit.at] = values[b.UNRESERVABLE_UNTIL, unit.at] > to_column(pool.now)
