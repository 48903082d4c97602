"""Which waiting units are worth a search, by bounds on the nodes and by the searches that failed.

A failure holds for every larger unit of the shape. That of allocating holds until a node that
suits a member gains room, and those of the other actions until any work or share changes.
"""

from datetime import timedelta

import numpy as np

from ...state.columns.fleet import Ints, Mask
from ...state.times import from_column, to_column
from ...structs import Waiting
from ...structs.resources import Charge
from ...structs.waiting import Reason
from . import backlog as b
from .attempt import SOURCES
from .backlog import PendingUnit, PoolBacklog
from .columns import have_room
from .pool import Action, PoolState
from .sieve import QuotaSieve

OPEN, HINDERED, HOPELESS = range(3)
"""A hindered unit cannot be placed, but might be without some rule, which is then its reason."""
_PLAIN = Reason.NO_CAPACITY, Reason.NO_VICTIMS
_STEPS_IN_CYCLE = 256
"""For each time that a cycle has spent this on searches that fail, the next rests for a second."""
_LONGEST_REST = 60
_MOST_WASTE, _FORGIVEN = 8192, 8
"""The steps that failed searches for moves may take in a burst, and in the long run per change."""
_PART_OF_WAIT, _LEAST_PAUSE, _LONGEST_PAUSE = 4, 60, 900
"""Past that, a unit rests for this part of the time that it has waited, within these seconds."""


class UnitOutlook:
    """The chances of a pool's units in one cycle."""

    def __init__(self, pool: PoolState, backlog: PoolBacklog, work_index: int) -> None:
        self._pool, self._backlog, self._values = pool, backlog, backlog.units.values
        self._forget_outdated(work_index)
        self._known = self._values[b.OUTLOOK].copy()
        self._is_eased, self._spent = False, 0.0
        self.sieve = QuotaSieve(pool, backlog)

    def _forget_outdated(self, work_index: int) -> None:
        pool, backlog, values = self._pool, self._backlog, self._values
        shares = [each.governed(each.share) for each in pool.queues.accounts.values()]
        state = work_index, pool.view.table.index, pool.reservation, shares
        if state != backlog.state or (backlog.expires and backlog.expires <= pool.now):
            backlog.state, backlog.expires = state, None
            backlog.changes += 1
            backlog.waste = max(0, backlog.waste - _FORGIVEN)
            is_due = values[b.RETRY_AT] <= to_column(pool.now)
            if not is_due.all():
                backlog.expires = from_column(int(values[b.RETRY_AT][~is_due].min()))
            is_due[Action.ALLOCATE] = values[b.FICKLE]
            values[b.OUTLOOK][is_due] = OPEN
        if backlog.expires:
            pool.look_again(backlog.expires)

    def follow_placements(self, action: Action) -> None:
        """Take account of the units that an action has placed so far."""
        self.sieve = QuotaSieve(self._pool, self._backlog)
        if self._pool.has_eased:
            self._known[action] = OPEN

    def of(self, action: Action) -> Ints:
        """Return each unit's outlook for an action, as far as it has been worked out."""
        return self._known[action]

    def open_to(self, action: Action, among: Mask) -> Mask:
        """Mark those of some units that neither the totals nor the nodes rule out."""
        known, allowed = self._known[action], among & self.sieve.lets_through(action)
        if not allowed.any():
            return allowed
        if action is Action.ALLOCATE:
            self._bound_by_free_room(allowed)
        elif len(positions := np.flatnonzero(allowed & (known == OPEN))):
            self._bound_by_victims(action, positions)
        return allowed & (known == OPEN)

    def _fit(self, positions: Ints, room: Ints, *, whole: bool = True) -> Mask:
        values = self._values
        needs, nodes = (values[each].take(positions, axis=1) for each in (b.NEED, b.NODES))
        return have_room(needs, room, values[b.MEMBERS, positions] if whole else None, nodes)

    def _bound_by_free_room(self, among: Mask) -> None:
        known, room, eased = self._known[Action.ALLOCATE], self._pool.room(), self._backlog.eased
        if eased and not self._is_eased and len(failed := np.flatnonzero(known)):
            gained = room * self._pool.view.fleet.mask(eased)
            known[failed[self._fit(failed, gained, whole=False)]] = OPEN
        self._is_eased = True
        if len(positions := np.flatnonzero(among & (known != HOPELESS))):
            known[positions[~self._fit(positions, room)]] = HOPELESS

    def _bound_by_victims(self, action: Action, positions: Ints) -> None:
        """Units of one queue, priority and standing may take much the same victims."""
        if action is Action.RECLAIM:
            positions = positions[~self.sieve.is_owed[positions]]  # these have further victims
        values, is_over = self._values, self.sieve.passes(Reason.OVER_QUOTA).any(axis=0)
        terms = values[b.QUEUE] * 128 + values[b.PRIORITY]
        flags = is_over, self.sieve.is_over_share, values[b.CHARGE][2] > 0
        for flag in (*flags, self._backlog.units_of(self._pool.holder)):
            terms = 2 * terms + flag
        terms = terms[positions]
        for each in np.unique(terms).tolist():
            self._bound_alike(action, positions[terms == each])

    def _bound_alike(self, action: Action, positions: Ints) -> None:
        pool, known, first = self._pool, self._known[action], int(positions[0])
        entry, charges = (
            self._backlog.units.items[first].entry,
            self._values[b.CHARGE][:, positions],
        )
        least = Charge(*charges.min(axis=1).tolist())
        source = SOURCES[action](pool, pool.request(entry.job, entry.backoff, least))
        known[positions] = HOPELESS
        positions = positions[(charges <= np.array(source.most_room())[:, None]).all(axis=0)]
        if not len(positions):
            return
        fits = self._fit(positions, strict := source.reach())
        known[positions[fits]], protection_ends = OPEN, source.protection_ends
        if fits.all():
            return
        source.waive(quotas=not self.sieve.is_over_share[first])
        if (lenient := source.reach()) is not strict:
            known[hindered := positions[~fits & self._fit(positions, lenient)]] = HINDERED
            if len(hindered) and protection_ends:
                pool.look_again(protection_ends)

    def has_failed_smaller(self, action: Action, unit: PendingUnit) -> bool:
        """Say whether a smaller unit of its shape has failed, and if so, note that for it."""
        if action not in unit.shape.refusals:
            return False
        known, smaller = self._known[action], self._backlog.at_least(unit, -1)
        known[unit.at] = known[smaller].max()
        for column in (self._values[b.RETRY_AT][action], self._values[b.FICKLE]):
            column[unit.at] = column[smaller].max()
        return known[unit.at] != OPEN

    def note_failure(
        self, action: Action, unit: PendingUnit, waiting: Waiting, steps: float
    ) -> None:
        """Keep what a search has proved, which took so many steps."""
        known, alike = self._known[action], self._backlog.at_least(unit)
        if action is not Action.ALLOCATE and unit.entry.job.status == "running":
            alike = np.arange(len(known)) == unit.at  # others might take this job's work
        else:
            unit.shape.refusals[action] = waiting
        known[alike] = np.maximum(known[alike], HOPELESS if waiting.reason in _PLAIN else HINDERED)
        if action is Action.ALLOCATE:
            lasts = waiting.reason in (Reason.NO_CAPACITY, Reason.TOPOLOGY)
            self._values[b.FICKLE, alike] = unit.shape.is_fickle or not lasts
            return
        self._spent += steps
        seconds = min(self._spent // _STEPS_IN_CYCLE, _LONGEST_REST)
        if action is Action.CONSOLIDATE:
            seconds = self._pause_from_moves(unit, steps) or seconds
        if seconds:
            retry_at = to_column(self._pool.now + timedelta(seconds=seconds))
            self._values[b.RETRY_AT][action, alike] = retry_at

    def _pause_from_moves(self, unit: PendingUnit, steps: float) -> float:
        """In a crowded pool each ending revives every search for moves, and nearly all fail."""
        backlog = self._backlog
        backlog.waste = min(backlog.waste + steps, 2 * _MOST_WASTE)
        if backlog.waste <= _MOST_WASTE:
            return 0
        waited = (self._pool.now - unit.entry.since).total_seconds()
        pause = min(waited / _PART_OF_WAIT, _LONGEST_PAUSE)
        return _LEAST_PAUSE * (pause // _LEAST_PAUSE) or _LEAST_PAUSE

    def keep(self, action: Action) -> None:
        """Store an action's outlook for later cycles. Nothing may have been placed in this one."""
        self._values[b.OUTLOOK][action] = self._known[action]
        self._backlog.expires = self._pool.again_at
        if action is Action.ALLOCATE and self._is_eased:
            self._backlog.eased.clear()
