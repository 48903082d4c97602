"""Which job holds a pool's reservation."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from itertools import starmap

import attrs

from ...structs import NEVER
from ...structs.queues import Reservation
from .job import QueuedJob
from .pending import EquivalenceClass, PendingJob, PendingQueue, PendingUnit
from .pool import PoolState, QuotaRequest

_RESERVE_AFTER = timedelta(minutes=15)
_FRESH_FOR = timedelta(minutes=1)
"""Choosing nodes reads all their work, so an answer stands this long unless a node changes."""


class Reserving:
    """Gives a pool's reservation to the unit that has waited longest, and ends it."""

    def __init__(
        self, pool: PoolState, pending: PendingQueue, job_of: Callable[[PendingJob], QueuedJob]
    ) -> None:
        self._pool, self._pending, self._job_of = pool, pending, job_of

    def _patience(self, unit_class: EquivalenceClass) -> timedelta:
        span = self._pool.queues.accounts[unit_class.queue].inherited("reserve_after")
        return _RESERVE_AFTER if span is None else span

    def _request(self, want: PendingUnit, unit_class: EquivalenceClass) -> QuotaRequest | None:
        """If the unit could hold a reservation, once it has waited long enough."""
        pool, entry = self._pool, want.entry
        if not unit_class.could_fit or self._patience(unit_class) >= NEVER:
            return None
        if unit_class.replaces:
            queued = self._job_of(entry)
            if not queued.units.has_want(want.group):
                return None
            request = queued.request(pool, want.group)
        else:
            request = pool.request(entry.job, entry.backoff, unit_class.charge)
        in_share = all(
            ask <= share for ask, share in zip(request.ask, request.leaf.share, strict=True)
        )
        return request if in_share and not pool.queues.refusal(request.net) else None

    def _qualifying(self, held: Reservation) -> list[tuple[PendingUnit, EquivalenceClass]]:
        """The units of the job that holds it, for any of which it may stand."""
        entry = self._pending.entries.get(held.job_key)
        if entry is None or entry.job.job_modify_index != held.job_modify_index:
            return []
        return [each for each in entry.wants if self._request(*each)]

    def has_lapsed(self) -> bool:
        """Say whether the holder has lost its right to the reservation."""
        held = self._pool.reservation
        return held is not None and not self._qualifying(held)

    def choose(self, classes: Sequence[EquivalenceClass]) -> Reservation | None:
        """Choose the reservation, once nothing can be placed. It may be the stored one."""
        if (held := self._pool.reservation) and (units := self._qualifying(held)):
            if any(self._is_fresh(unit_class) for _, unit_class in units):
                return held
            found = next(filter(None, starmap(self._reserve, units)), None)
            indexes = {"create_index": held.create_index, "modify_index": held.modify_index}
            return found and attrs.evolve(found, **indexes)
        for want, unit_class in self._starving(classes):
            if self._is_fresh(unit_class):
                self._pool.look_again(self._pool.now + _FRESH_FOR)
            elif found := self._reserve(want, unit_class):
                unit_class.reserved_on = None
                return found
        return None

    def _is_fresh(self, unit_class: EquivalenceClass) -> bool:
        pool = self._pool
        if unit_class.reserved_on is None:
            return False
        nodes_index, time, held = unit_class.reserved_on
        unchanged = (nodes_index, held) == (pool.view.fleet.index, pool.reservation)
        return unchanged and time <= pool.now < time + _FRESH_FOR

    def _reserve(self, want: PendingUnit, unit_class: EquivalenceClass) -> Reservation | None:
        pool, queued = self._pool, self._job_of(want.entry)
        unit_class.reserved_on = pool.view.fleet.index, pool.now, pool.reservation
        return queued.reserve(pool, want.group) if queued.units.has_want(want.group) else None

    def _starving(
        self, classes: Sequence[EquivalenceClass]
    ) -> list[tuple[PendingUnit, EquivalenceClass]]:
        """The one that has waited longest first."""
        found = []
        for unit_class in classes:
            if self._request(unit_class.wants[0], unit_class):
                want = min(unit_class.wants, key=lambda each: each.entry.since)
                if (due := want.entry.since + self._patience(unit_class)) <= self._pool.now:
                    found.append((want, unit_class))
                else:
                    self._pool.look_again(due)
        return sorted(found, key=lambda each: (each[0].entry.since, each[0].order))
