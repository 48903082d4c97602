"""Running an action over a pool's waiting units, in the order that is fair to their queues."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from operator import le

from ...state.tables.alloc_reads import JobKey
from ...state.tables.queued import Backoff
from ...structs import Evaluation, Job, Plan, Waiting
from ...structs.resources import NO_CHARGE, Charge
from ...structs.waiting import Reason
from ..interface import Context
from ..placement.reasons import most_telling
from .job import QueuedJob
from .order import ServiceOrder
from .pending import EquivalenceClass, PendingJob, PendingQueue, PendingUnit, is_served
from .pool import Action, PoolState

Serve = Callable[[Action, PendingUnit, EquivalenceClass], Waiting | bool]
"""Tries to place a unit. It returns why it cannot, or else whether the action may go on."""


class Actions:
    """Offers each waiting unit its turn, and remembers why each class of units was refused."""

    def __init__(
        self,
        pool: PoolState,
        classes: Iterable[EquivalenceClass],
        job_of: Callable[[PendingJob], QueuedJob],
        admits: Callable[[Evaluation], bool] = bool,
    ) -> None:
        """Only the jobs whose evaluation it `admits` take part."""
        self._pool, self._job_of, self._admits = pool, job_of, admits
        self._refusals: dict[EquivalenceClass, list[Waiting]] = {each: [] for each in classes}

    def is_needed(self, action: Action) -> bool:
        """Say whether an action could place any of the units, or give one a new reason."""
        return self._pool.needs(action, self._refusals)

    def run(self, action: Action, serve: Serve) -> None:
        """Serve units until none is left. When one fails, the others of its class are not tried."""

        def takes_part(unit: PendingUnit) -> bool:
            in_turn = action is not Action.RESERVED or self._pool.is_holder(unit.entry.job)
            return in_turn and self._admits(unit.entry.evaluation)

        classes = [each for each in self._refusals if each.could_fit or self._has_older_work(each)]
        if action is Action.RECLAIM:
            classes = [each for each in classes if not self._is_beyond_share(each)]
        order = ServiceOrder(self._pool.queues, classes, takes_part)
        while head := order.head():
            unit, unit_class = head
            outcome = self._refusal(action, *head) or serve(action, *head)
            if isinstance(outcome, Waiting):
                self._refusals[unit_class].append(outcome)
                order.drop(unit_class)
            elif not outcome:
                return
            elif not self._job_of(unit.entry).units.has_want(unit.group):
                order.advance(unit_class)

    def reason(self, unit_class: EquivalenceClass) -> Waiting | None:
        """Say why a class's units wait, once every action has run. None if none was tried."""
        found, first = self._refusals[unit_class], unit_class.wants[0]
        if unit_class.could_fit and not (found and (unit_class.varies or unit_class.replaces)):
            return most_telling(found) if found else None
        return self._job_of(first.entry).why_not(self._pool, first.group, found)

    def _refusal(
        self, action: Action, unit: PendingUnit, unit_class: EquivalenceClass
    ) -> Waiting | None:
        """What the queues' totals rule out, which spares reconciling the job."""
        if unit_class.replaces:
            return None
        request = self._pool.request(unit.entry.job, unit.entry.backoff, unit_class.charge)
        return self._pool.refusal(request, action)

    def _has_older_work(self, unit_class: EquivalenceClass) -> bool:
        """Whether a job whose version never fits has an earlier one to repair that could."""
        first = unit_class.wants[0]
        if not (unit_class.replaces and self._admits(first.entry.evaluation)):
            return False
        units = self._job_of(first.entry).units
        return units.has_want(first.group) and units.could_ever_fit(first.group)

    def _is_beyond_share(self, unit_class: EquivalenceClass) -> bool:
        """Then it cannot reclaim whatever else happens, and need not be ranked at every step."""
        if all(map(le, unit_class.charge, self._pool.queues.accounts[unit_class.queue].share)):
            return False
        if refusal := self._refusal(Action.RECLAIM, unit_class.wants[0], unit_class):
            self._refusals[unit_class].append(refusal)
        return refusal is not None


def plan_out_of_turn(context: Context, job: Job) -> Plan:
    """Run the queues' actions for one job alone, until none places any more of it."""
    row = context.snapshot.job_row(job.key)
    entry = PendingJob(
        job, context.evaluation, Backoff.of(row.backoff if row else b""), context.now
    )
    queued = QueuedJob(context, entry.backoff)
    if not is_served(context.snapshot, job):
        detail = f'its pool has no queue "{job.queue}" that takes jobs'
        return queued.units.close(Waiting(reason=Reason.NEVER_FITS, detail=detail))
    with ExitStack() as borrowed:
        alone, pool = PendingQueue(), PoolState(context, job.node_pool, borrowed)
        alone.enlist(context, entry, queued.units.lacking, queued.units.needed)
        pool.queues.shift_all(queued.quotas.net)
        _divide(pool, PendingQueue.of(context, borrowed), alone, job.key)
        while True:
            lacking, classes = queued.units.lacking, alone.classes_of(job.node_pool)
            for each in classes:
                each.measure(context)
                each.replaces = True  # only the job itself can tell what its units ask for
            actions = Actions(pool, classes, lambda _: queued)
            for action in filter(actions.is_needed, Action):
                if queued.units.lacking == lacking:
                    actions.run(action, partial(_serve, pool, queued))
            if queued.units.lacking == lacking:
                return queued.units.close(actions.reason(classes[0]) if classes else None)
            alone.enlist(context, entry, queued.units.lacking, queued.units.needed)


def _serve(
    pool: PoolState, queued: QueuedJob, action: Action, unit: PendingUnit, _: EquivalenceClass
) -> Waiting | bool:
    served = queued.serve(pool, unit.group, action)
    return served if isinstance(served, Waiting) else True


def _divide(pool: PoolState, pending: PendingQueue, alone: PendingQueue, key: JobKey) -> None:
    """Work out the shares with what the job wants now, in place of what is on record for it."""
    less: dict[str, Charge] = {}
    for unit, own in entry.wants if (entry := pending.entries.get(key)) else ():
        own.measure(pool.context)
        less[own.queue] = less.get(own.queue, NO_CHARGE).plus(own.demand(unit), -1)
    pool.divide([*pending.classes_of(pool.queues.pool_name), *alone.classes.values()], less)
