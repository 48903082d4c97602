"""The queues' part of a scheduling cycle: each pool's waiting jobs, action by action.

A cycle ends as soon as the next step would need to see its plans committed. The next cycle starts
again from the first action, so what is cheapest to others is always tried first.
"""

from contextlib import ExitStack
from datetime import datetime
from functools import partial
from itertools import islice, starmap
from typing import NamedTuple, Protocol

import attrs

from ...state.tables.alloc_reads import JobKey
from ...structs import Evaluation, Job, Plan, StoreError, Waiting
from ...structs.frozen import amended
from ...structs.queues import Reservation
from ..interface import Context
from ..placement.reasons import changes_nothing
from ..placement.units import JobUnits
from ..plan.overlay import MOST_JOBS, Overlay
from ..reconcile.gangs import CORE
from ..state import State
from .actions import Actions
from .backlog import ARRIVED, PendingJob, PendingUnit, PoolBacklog
from .job import QueuedJob, Served
from .outlook import UnitOutlook
from .pending import PendingQueue
from .pool import Action, PoolState
from .reserving import Reserving


class Dispatcher(Protocol):
    """Whatever knows the cluster's rules and IDs, and so can set a scheduler to work."""

    def context(
        self, snapshot: State, evaluation: Evaluation, now: datetime, job: Job | None = None
    ) -> Context: ...

    def bare_context(self, snapshot: State, now: datetime) -> Context: ...

    def propose(self, context: Context) -> Plan: ...

    def crashed(self, context: Context, error: Exception) -> Plan: ...


class QueueTerms(NamedTuple):
    """What the broker allows the queues in one cycle."""

    horizon: int
    """Evaluations that came after this index wait, so that a stream of them starves no action."""
    reserves: bool
    """Whether reservations may change."""


@attrs.define
class QueueOutcome:
    """What the queues propose. With neither plans nor reservations, they have nothing to do."""

    plans: list[Plan] = attrs.Factory(list)
    reservations: dict[str, Reservation | None] = attrs.Factory(dict)
    """By pool, those to store or to end."""
    again_at: datetime | None = None
    """When time alone may change that."""
    left_some: bool = False
    """Whether any evaluation came after the horizon."""


def serve_queues(
    dispatcher: Dispatcher, overlay: Overlay, now: datetime, terms: QueueTerms
) -> QueueOutcome:
    """Plan for the queued jobs on a cycle's overlay. A job that raises stops no other for long."""
    cycle = _QueueCycle(dispatcher, overlay, now, terms)
    try:
        with ExitStack() as borrowed:
            cycle.run(borrowed)
    except StoreError:
        raise
    except Exception as error:
        if cycle.at is None:
            raise
        context = dispatcher.context(overlay.snapshot(), cycle.at, now)
        return QueueOutcome([dispatcher.crashed(context, error)])
    return cycle.outcome


class _QueueCycle:
    def __init__(
        self, dispatcher: Dispatcher, overlay: Overlay, now: datetime, terms: QueueTerms
    ) -> None:
        self._dispatcher, self._overlay, self._now, self._terms = dispatcher, overlay, now, terms
        self._snapshot = overlay.snapshot(follows=True)
        self._context = dispatcher.bare_context(self._snapshot, now)
        self._jobs: dict[JobKey, QueuedJob] = {}
        self.outcome = QueueOutcome()
        self.at: Evaluation | None = None
        """The evaluation that is to blame if anything raises."""

    def run(self, borrowed: ExitStack) -> None:
        pending, outcome = PendingQueue.of(self._context, borrowed), self.outcome
        outcome.again_at = min(pending.delayed.values(), default=None)
        if self._reconcile_changed(pending) or self._serve_outside(pending):
            return
        pools = {name for name, backlog in pending.backlogs.items() if backlog.units.items}
        for name in sorted(pools.union(self._snapshot.named(Reservation))):
            self._serve_pool(PoolState(self._context, name, borrowed), pending)
            if self._overlay.jobs or outcome.plans or outcome.reservations:
                return

    def _admits(self, evaluation: Evaluation) -> bool:
        admitted = evaluation.create_index <= self._terms.horizon or evaluation.status == "blocked"
        self.outcome.left_some |= not admitted
        return admitted

    def _job_of(self, entry: PendingJob) -> QueuedJob:
        self.at = entry.evaluation
        if known := self._jobs.get(entry.job.key):
            known.builder.rebase()
            return known
        context = self._dispatcher.context(self._snapshot, entry.evaluation, self._now, entry.job)
        return self._jobs.setdefault(entry.job.key, QueuedJob(context, entry.backoff))

    def _propose(self, units: JobUnits) -> None:
        self.outcome.plans.append(units.pause() if units.wants() else units.close(None))

    def _reconcile_changed(self, pending: PendingQueue) -> bool:
        """Learn what jobs with a past want. What they stop or update is committed first."""
        for entry in [e for e in pending.unreconciled.values() if self._admits(e.evaluation)]:
            units = self._job_of(entry).units
            if units.wants() and not units.builder.changes_stored:
                pending.enlist(self._context, entry, units.lacking, units.needed)
            elif len(self.outcome.plans) < MOST_JOBS:
                self._propose(units)
            else:
                break
        return bool(self.outcome.plans)

    def _serve_outside(self, pending: PendingQueue) -> bool:
        """Hand to its scheduler a job that no queue serves, in a cycle of its own."""
        outside = filter(self._admits, pending.outside.values())
        for evaluation in sorted(outside, key=lambda each: (-each.priority, each.create_index)):
            if self._overlay.jobs:
                return True
            context = self._dispatcher.context(self._snapshot, evaluation, self._now)
            if not changes_nothing(evaluation, plan := self._dispatcher.propose(context)):
                self.outcome.plans.append(plan)
                return True
        return False

    def _serve_pool(self, pool: PoolState, pending: PendingQueue) -> None:
        self.at, outcome, overlay, name = None, self.outcome, self._overlay, pool.queues.pool_name
        backlog = pending.backlog(self._snapshot, name)
        pool.queues.divide(backlog.demand(self._context))
        if expires := backlog.shapes.expires:
            pool.look_again(expires)
        if (held := pool.reservation) and (entry := pending.entries.get(held.job_key)):
            pool.holder = entry if entry.job.node_pool == name else None
        reserving = Reserving(pool, backlog, self._job_of)
        if self._terms.reserves and reserving.has_lapsed():
            outcome.reservations[name] = None
            return
        if not backlog.units.items:
            return
        admitted = backlog.units.values[ARRIVED] <= self._terms.horizon
        outcome.left_some |= not admitted.all()
        outlook = UnitOutlook(pool, backlog, pending.work_index)
        actions = Actions(pool, backlog, outlook, self._job_of, admitted)
        for action in actions.needed:
            # Victims are read from the store, which lacks what this cycle has placed.
            if overlay.jobs and (action is not Action.ALLOCATE or self._is_under_way()):
                break
            actions.run(action, partial(self._serve, pool, backlog))
            if not overlay.jobs:
                outlook.keep(action)
        for key in filter(self._jobs.__contains__, overlay.jobs):
            self._propose(self._job_of(pending.entries[key]).units)
        if overlay.jobs:
            return
        if self._terms.reserves and (chosen := reserving.choose(outlook.sieve)) != pool.reservation:
            outcome.reservations[name] = chosen
        else:
            outcome.plans += starmap(self._blocked, islice(actions.reasons(), MOST_JOBS))
        outcome.again_at = min(filter(None, (outcome.again_at, pool.again_at)), default=None)

    def _is_under_way(self) -> bool:
        return not self._jobs.keys().isdisjoint(self._overlay.jobs)

    def _serve(
        self, pool: PoolState, backlog: PoolBacklog, action: Action, unit: PendingUnit
    ) -> Waiting | bool:
        overlay, job = self._overlay, unit.entry.job
        if overlay.hides_from(job):
            return False
        if not self._snapshot.has_read(job.key):
            following = backlog.following(unit, min(MOST_JOBS, 2 * len(overlay.jobs) + 2))
            self._snapshot.read_ahead([each.job.key for each in following])
        queued = self._job_of(unit.entry)
        is_behind = job.key not in overlay.jobs and queued.builder.changes_stored
        if is_behind or not queued.units.has_want(unit.group):
            overlay.add_unit(job.key, (), ())
            return False  # its evaluation was out of date, and is put right
        served = queued.serve(pool, unit.group, action, spared=overlay.jobs)
        if not isinstance(served, Served):
            return served or False
        overlay.add_unit(job.key, *served)
        # The pending queue has yet to learn of a gang's extras, moved work and a spent reservation.
        grows = unit.group == CORE and queued.units.wants()
        return not (overlay.is_full or grows or action is Action.CONSOLIDATE or pool.is_holder(job))

    def _blocked(self, entry: PendingJob, waiting: Waiting) -> Plan:
        evaluation = entry.evaluation
        if evaluation.status != "blocked" or (known := evaluation.waiting) is None:
            return self._job_of(entry).units.close(waiting)
        waiting = amended(waiting, since=known.since, needed=known.needed)
        evaluation = amended(evaluation, waiting=waiting, wait_until=None)
        return Plan(evaluation=evaluation, job=entry.job, snapshot_index=self._snapshot.index)
