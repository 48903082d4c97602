"""Running an action over a pool's waiting units, in the order that is fair to their queues."""

from collections.abc import Callable, Iterator

import numpy as np

from ...state.columns.fleet import Mask
from ...state.times import to_column
from ...structs import Waiting
from ..placement.reasons import gist, most_telling
from ..reconcile.rollout import priority_bound
from . import backlog as b
from .attempt import plain_failure
from .backlog import PendingJob, PendingUnit, PoolBacklog, Turn
from .job import QueuedJob
from .order import ServiceOrder
from .outlook import HINDERED, HOPELESS, OPEN, UnitOutlook
from .pool import Action, PoolState

Serve = Callable[[Action, PendingUnit], Waiting | bool]
"""Tries to place a unit. It returns why it cannot, or else whether the action may go on."""
_FEW_IN_DOUBT = 32
"""If more reasons than this could have changed unseen, they are confirmed one at a time."""
_MOST_DEBT, _PAID_OFF = 512, 4
"""The steps that confirming may take in a burst, and in the long run for each change."""


class Actions:
    """Offers each waiting unit that has a chance its turn, and says why the others wait."""

    def __init__(
        self,
        pool: PoolState,
        backlog: PoolBacklog,
        outlook: UnitOutlook,
        job_of: Callable[[PendingJob], QueuedJob],
        admitted: Mask,
    ) -> None:
        """Only the units that are `admitted` take part."""
        self._pool, self._backlog, self._outlook = pool, backlog, outlook
        self._job_of, self._admitted, self._values = job_of, admitted, backlog.units.values
        self.needed = pool.actions(self._highest_priority(), holds=bool(pool.holder))
        """Those that could place any of the units, or give one a new reason."""
        self._refusals: dict[tuple[Action, PendingUnit], Waiting] = {}
        self._bounded = admitted & (self._values[b.COULD_FIT] > self._values[b.REPLACES])
        self._replacing = admitted & (self._values[b.REPLACES] > 0)
        for at in np.flatnonzero(self._replacing).tolist():
            self._replacing[at] = self._values[b.COULD_FIT, at] or self._has_older_work(at)

    def _highest_priority(self) -> int:
        units, replacing = self._backlog.units.items, np.flatnonzero(self._values[b.REPLACES])
        bounds = [priority_bound(units[at].entry.job) for at in replacing.tolist()]
        return max([int(self._values[b.PRIORITY].max()), *bounds])

    def _has_older_work(self, at: int) -> bool:
        """Whether a job whose version never fits has an earlier one to repair that could."""
        unit = self._backlog.units.items[at]
        units = self._job_of(unit.entry).units
        return units.has_want(unit.group) and units.could_ever_fit(unit.group)

    def run(self, action: Action, serve: Serve) -> None:
        """Serve units until none is left that has a chance."""
        pool, outlook, waiting = self._pool, self._outlook, self._bounded | self._replacing
        if action is Action.RESERVED:
            waiting &= self._backlog.units_of(pool.holder)
        left = outlook.open_to(action, waiting & self._bounded) | (waiting & self._replacing)
        if action is Action.RECLAIM and left.any():
            waiting &= outlook.sieve.fits_share | left
        while left.any():
            accepted, pool.has_eased = pool.accepted, False
            if not self._serve_until_refused(action, serve, waiting, left):
                return
            left &= waiting & (outlook.of(action) == OPEN)
            if pool.accepted > accepted:
                outlook.follow_placements(action)
                among = self._bounded & (waiting if pool.has_eased else left)
                left = outlook.open_to(action, among) | (waiting & self._replacing)

    def _serve_until_refused(self, action: Action, serve: Serve, waiting: Mask, left: Mask) -> bool:
        """Strike out each unit that has had its turn, and say whether the action may go on."""
        order = ServiceOrder(self._pool.queues, self._backlog.lines(waiting, left))
        while turn := order.head():
            unit, waiting[turn.passed] = turn.unit, False
            if self._refusal(action, unit) or self._outlook.has_failed_smaller(action, unit):
                return True
            steps = self._pool.steps
            if isinstance(outcome := serve(action, unit), Waiting):
                self._note_failure(action, unit, outcome, steps)
                return True
            if not outcome:
                return False
            waiting[unit.at] = wants_more = self._job_of(unit.entry).units.has_want(unit.group)
            if self._pool.has_eased:
                return True
            again = Turn(unit, self._backlog.charge(unit), turn.passed[-1:]) if wants_more else None
            order.advance(unit, again)
        return False

    def _note_failure(
        self, action: Action, unit: PendingUnit, waiting: Waiting, steps_before: float
    ) -> None:
        self._refusals[action, unit] = waiting
        if not unit.shape.replaces:
            self._outlook.note_failure(action, unit, waiting, self._pool.steps - steps_before)

    def _refusal(self, action: Action, unit: PendingUnit) -> Waiting | None:
        """What the queues' totals rule out, which spares reconciling the job."""
        if unit.shape.replaces:
            return None
        requests = self._pool.requests_of(unit, self._backlog.charge(unit), action)
        refusals = [self._pool.refusal(each, action) for each in requests]
        return refusals[0] if all(refusals) else None

    def reasons(self) -> Iterator[tuple[PendingJob, Waiting]]:
        """Once every action has run in vain, yield the reasons that differ from the record.

        One is worked out when the totals or the bounds change for its unit. One that takes a search
        can change unseen, so such reasons are confirmed in turn, within a budget of steps.
        """
        values, sieve, backlog = self._values, self._outlook.sieve, self._backlog
        is_hindered = np.zeros(len(self._admitted), np.int64)
        for action in self.needed:
            if (hindered := self._outlook.of(action) == HINDERED).any():
                is_hindered += (hindered & sieve.lets_through(action)) << action
        is_hindered *= sieve.gate == 0
        summary = 2 * sieve.summary(self.needed) + values[b.INTRICATE]
        summary = 128 * summary + 4 * is_hindered + 2 * values[b.COULD_FIT] + 1
        is_due = (summary != values[b.TOLD]) | (values[b.REPLACES] > 0)
        for at in np.flatnonzero(is_due & self._admitted).tolist():
            yield from self._tell(backlog.units.items[at], int(summary[at]))
        in_doubt = (is_hindered | values[b.INTRICATE] > 0) & self._admitted
        doubted = np.flatnonzero(in_doubt & (values[b.CONFIRMED] < backlog.changes))
        if len(doubted) and backlog.confirmed < backlog.changes:
            backlog.confirmed, backlog.debt = backlog.changes, max(0, backlog.debt - _PAID_OFF)
            doubted = doubted[values[b.CONFIRMED, doubted].argsort(kind="stable")]
            for at in doubted[: 1 if len(doubted) > _FEW_IN_DOUBT else None].tolist():
                if backlog.debt < _MOST_DEBT:
                    steps = self._pool.steps
                    yield from self._tell(backlog.units.items[at], int(summary[at]))
                    backlog.debt += self._pool.steps - steps

    def _tell(self, unit: PendingUnit, summary: int) -> Iterator[tuple[PendingJob, Waiting]]:
        """The summary is kept only once the reason is on record, as its plan may be dropped."""
        evaluation, column = unit.entry.evaluation, self._values[:, unit.at]
        column[b.TOLD], column[b.CONFIRMED] = summary, self._backlog.changes
        if unit is unit.entry.wants[0]:
            unit.told = gist(waiting := self._reason(unit)), summary
            if evaluation.status != "blocked" or gist(evaluation.waiting) != unit.told[0]:
                column[b.TOLD] = 0
                yield unit.entry, waiting

    def _reason(self, unit: PendingUnit) -> Waiting:
        could_fit, pool = self._values[b.COULD_FIT, unit.at], self._pool
        actions = self.needed if could_fit or self._replacing[unit.at] else ()
        is_holder = pool.is_holder(unit.entry.job)
        found = [self._why_not(a, unit) for a in actions if is_holder or a is not Action.RESERVED]
        if could_fit and not unit.shape.is_intricate:
            return most_telling(found)
        return self._job_of(unit.entry).why_not(pool, unit.group, found)

    def _why_not(self, action: Action, unit: PendingUnit) -> Waiting:
        if found := self._refusals.get((action, unit)) or self._refusal(action, unit):
            return found
        is_hopeless = self._outlook.of(action)[unit.at] == HOPELESS
        if is_hopeless and not (action is Action.ALLOCATE and unit.shape.is_intricate):
            return plain_failure(action)
        rests = self._values[b.RETRY_AT][action, unit.at] > to_column(self._pool.now)
        if rests and (found := unit.shape.refusals.get(action)):
            return found
        queued, steps = self._job_of(unit.entry), self._pool.steps
        if not (found := queued.refusal(self._pool, unit.group, action)):
            return plain_failure(action)
        self._note_failure(action, unit, found, steps)
        return found
