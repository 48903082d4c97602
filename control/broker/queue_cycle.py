"""A pass: the queued jobs of each pool, served in order, stage by stage.

Like a `Round`, one `Pass` holds the plans that can be made on one snapshot. A pass that has more
to do goes on in the next.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime
from operator import le

from ...scheduler.placement.units import Served, UnitRun
from ...scheduler.queues.equivalence import (
    SPOKEN_FOR,
    EquivalenceClass,
    PendingJob,
    PendingUnit,
    gist,
)
from ...scheduler.queues.order import ServiceOrder
from ...scheduler.queues.pending import PendingQueue
from ...scheduler.queues.pool import Action, PoolState, most_telling
from ...scheduler.reconcile.gangs import CORE
from ...state.columns.table import WritableTable
from ...state.snapshot import Snapshot
from ...state.tables.alloc_reads import JobKey
from ...state.tables.allocs import shifted
from ...structs import Evaluation, Plan, Reservation, StoreError, Waiting
from ...structs.alloc import Phase
from ...structs.frozen import amended
from ..simulated import is_playing
from .batch import MOST_ALLOCS, MOST_EVALS
from .reserving import Reserving
from .worker import Worker, changes_nothing


class _Enough(Exception):
    """The next step needs to see the plans so far committed."""


class Pass:
    def __init__(
        self, worker: Worker, snapshot: Snapshot, now: datetime, horizon: int, *, reserves: bool
    ) -> None:
        """Evaluations that came after the index `horizon` are left to the next pass.

        Unless it `reserves`, it leaves the reservations as they are.
        """
        self._worker, self._now, self._horizon, self._reserves = worker, now, horizon, reserves
        self._ledger = WritableTable(snapshot.table)
        self._view = snapshot.with_table(self._ledger.table)
        self._context = worker.bare_context(self._view, now)
        self._runs: dict[JobKey, UnitRun] = {}
        self._active: dict[JobKey, int] = {}
        """The runs that have placed something, each with its place among the plans."""
        self._freed_by, self._allocs = -1, 0
        self._victims: set[JobKey] = set()
        self._claims_volumes: JobKey | None = None
        """Runs do not see each other's claims, so only one may make any."""
        self._last_served: EquivalenceClass | None = None
        self._at: Evaluation | None = None
        self.batches: list[list[Plan]] = []
        """The plans in order. Those of one batch can share an operation."""
        self.reservations: dict[str, Reservation | None] = {}
        """By pool, those to store or to end."""
        self.again_at: datetime | None = None
        self.left_some = False
        """Whether anything came after the horizon."""
        try:
            self._plan()
        except StoreError:
            raise
        except Exception as error:
            if self._at is None:
                raise
            self.batches = [[worker.crashed(worker.context(snapshot, self._at, now), error)]]
        self.plans = [plan for batch in self.batches for plan in batch]

    def _plan(self) -> None:
        with ExitStack() as borrowed:
            self._pending = borrowed.enter_context(
                self._context.caches.lend(PendingQueue, self._view.index)
            )
            self._pending.catch_up(self._context)
            self.again_at = min(self._pending.delayed.values(), default=None)
            if not (self._review() or self._serve_stray()):
                pools = {unit_class.pool_name for unit_class in self._pending.classes.values()}
                for pool_name in sorted(pools.union(self._view.named(Reservation))):
                    if not (self.batches or self.reservations):
                        self._serve_pool(PoolState(self._context, pool_name, borrowed))

    def _admits(self, evaluation: Evaluation) -> bool:
        admitted = evaluation.create_index <= self._horizon or evaluation.status == "blocked"
        self.left_some |= not admitted
        return admitted

    def _run(self, entry: PendingJob) -> UnitRun:
        self._at = entry.evaluation
        if run := self._runs.get(entry.job.key):
            run.builder.overlay.rebase()
            return run
        context = self._worker.context(self._view, entry.evaluation, self._now, entry.job)
        return self._runs.setdefault(entry.job.key, UnitRun(context))

    def _review(self) -> bool:
        """Learn what jobs with a past want. What they stop or update goes in first."""
        for entry in [e for e in self._pending.unreviewed.values() if self._admits(e.evaluation)]:
            run = self._run(entry)
            if run.wants() and not run.builder.changes_stored:
                self._pending.list(self._context, entry, run.lacking, run.needed)
                continue
            self.batches.append([run.pause() if run.wants() else run.close(None)])
            if len(self.batches) >= MOST_EVALS:
                break
        return bool(self.batches)

    def _serve_stray(self) -> bool:
        outside = filter(self._admits, self._pending.outside.values())
        for evaluation in sorted(outside, key=lambda each: (-each.priority, each.create_index)):
            plan = self._worker.propose(self._worker.context(self._view, evaluation, self._now))
            if not changes_nothing(evaluation, plan):
                self.batches.append([plan])
                return True
        return False

    def _serve_pool(self, pool: PoolState) -> None:
        self._at = None
        pool.divide(classes := self._pending.classes_of(pool.queues.pool_name))
        reasons: dict[EquivalenceClass, list[Waiting]] = {unit_class: [] for unit_class in classes}
        reserving = Reserving(pool, self._pending, self._run)
        if self._reserves and reserving.has_lapsed():
            self.reservations[pool.queues.pool_name] = None
            return
        for action in Action:
            self._action(pool, action, reasons)
            if self._active:
                self._end_runs()
                return
        if self._reserves and (chosen := reserving.choose(classes)) != pool.reservation:
            self.reservations[pool.queues.pool_name] = chosen
        else:
            self.batches = _batched([*self._closing_plans(pool, reasons)])
        if pool.again_at:
            self.again_at = min(pool.again_at, self.again_at or pool.again_at)

    def _action(
        self, pool: PoolState, action: Action, reasons: dict[EquivalenceClass, list[Waiting]]
    ) -> None:
        if not pool.needs(action, reasons):
            return

        def admits(want: PendingUnit) -> bool:
            in_turn = action is not Action.RESERVED or pool.is_holder(want.entry.job)
            return in_turn and self._admits(want.entry.evaluation)

        classes = [
            unit_class
            for unit_class in reasons
            if unit_class.could_fit or self._has_older_work(unit_class)
        ]
        if action is Action.RECLAIM:
            classes = [
                unit_class
                for unit_class in classes
                if not self._is_beyond_share(pool, unit_class, reasons)
            ]
        order = ServiceOrder(pool.queues, classes, admits)
        try:
            while head := order.head():
                want, unit_class = head
                if refusal := self._serve(pool, action, want, unit_class):
                    reasons[unit_class].append(refusal)
                    order.drop(unit_class)
                elif not self._runs[want.entry.job.key].has_want(want.group):
                    order.advance(unit_class)
        except _Enough:
            pass

    def _has_older_work(self, unit_class: EquivalenceClass) -> bool:
        """Whether a job whose version never fits has an earlier one to repair that could."""
        entry, group = unit_class.wants[0].entry, unit_class.wants[0].group
        if not (unit_class.replaces and self._admits(entry.evaluation)):
            return False
        return (run := self._run(entry)).has_want(group) and run.could_ever_fit(group)

    def _is_beyond_share(
        self,
        pool: PoolState,
        unit_class: EquivalenceClass,
        reasons: dict[EquivalenceClass, list[Waiting]],
    ) -> bool:
        """Then it cannot reclaim whatever else happens, and need not be ranked at every step."""
        entry, share = unit_class.wants[0].entry, pool.queues.accounts[unit_class.queue].share
        if unit_class.replaces or all(map(le, unit_class.charge, share)):
            return False
        request = pool.request(entry.job, entry.backoff, unit_class.charge)
        if refusal := pool.refusal(request, Action.RECLAIM):
            reasons[unit_class].append(refusal)
        return refusal is not None

    def _serve(
        self, pool: PoolState, action: Action, want: PendingUnit, unit_class: EquivalenceClass
    ) -> Waiting | None:
        """Try to place one unit."""
        entry, job = want.entry, want.entry.job
        # This spares a run for a unit that must fail, which is unlikely just after its equal.
        if not (unit_class.replaces or unit_class is self._last_served):
            request = pool.request(job, entry.backoff, unit_class.charge)
            if refusal := pool.refusal(request, action):
                return refusal
        # A plan may not count on room that a later one frees, nor on allocations that have gone.
        if job.key in self._victims or self._active.get(job.key, self._freed_by) < self._freed_by:
            raise _Enough
        if any(group.volumes for group in job.groups):
            if self._claims_volumes not in (None, job.key) and self._claims_volumes in self._active:
                raise _Enough
            self._claims_volumes = job.key
        if not self._view.has_read(job.key):
            self._read_ahead(unit_class.following(want, min(MOST_EVALS, 2 * len(self._active) + 2)))
        run = self._run(entry)
        is_behind = job.key not in self._active and run.builder.changes_stored
        if is_behind or not run.has_want(want.group):
            self._active.setdefault(job.key, len(self._active))
            raise _Enough  # its evaluation was out of date, and is put right
        shares = len(unit_class.wants) > 1 and action is not Action.CONSOLIDATE
        alike = unit_class if shares else None
        served = run.serve(pool, want.group, action, self._active, alike, on_ledger=True)
        if served is None:
            raise _Enough
        if isinstance(served, Waiting):
            return served
        self._book(job.key, served)
        self._last_served = unit_class
        is_full = len(self._active) >= MOST_EVALS or self._allocs >= MOST_ALLOCS
        grows = want.group == CORE and run.wants()
        if is_full or grows or action is Action.CONSOLIDATE or pool.is_holder(job):
            raise _Enough
        return None

    def _read_ahead(self, entries: Sequence[PendingJob]) -> None:
        """What their runs, and then the applier, would read one by one."""
        for entry in entries:
            self._view.remember_spec(*entry.spec)
        self._view.read_ahead([entry.job.key for entry in entries])

    def _book(self, key: JobKey, served: Served) -> None:
        place = self._active.setdefault(key, len(self._active))
        self._allocs += len(served.placed) + len(served.removed)
        table, changed = self._ledger.table, {}
        for stored in served.removed:
            self._freed_by = place
            if stored.job.key != key:
                self._victims.add(stored.job.key)
                self._view.remember_spec(stored.spec, stored.job)
            if (row := table.fleet.rows.get(stored.node_id)) is not None:
                use = shifted(
                    changed.get(row) or table.usage[row], stored.footprint, Phase.BOOKED, -1
                )
                stops_at_once = is_playing(table.fleet.nodes[row])
                changed[row] = (
                    use if stops_at_once else shifted(use, stored.footprint, Phase.RELEASING, 1)
                )
        self._ledger.book(served.placed, changed)

    def _end_runs(self) -> None:
        plans = []
        for key in self._active:
            run = self._runs[key]
            self._at = run.context.evaluation
            plans.append(run.pause() if run.wants() else run.close(None))
        self.batches = _batched(plans)

    def _closing_plans(
        self, pool: PoolState, reasons: dict[EquivalenceClass, list[Waiting]]
    ) -> Iterator[Plan]:
        """Once nothing can be placed: for each evaluation that is new, or has another reason."""
        left = MOST_EVALS
        for unit_class, found in reasons.items():
            first = unit_class.wants[0]
            if unit_class.could_fit and not found:
                continue  # all of it came after the horizon
            if unit_class.could_fit and not (unit_class.varies or unit_class.replaces):
                waiting = most_telling(found)
            else:
                waiting = self._run(first.entry).why_not(first.group, found, pool)
            told = gist(waiting)
            if unit_class.told[told] + unit_class.told[SPOKEN_FOR] == len(unit_class.wants):
                continue
            for want in unit_class.wants:
                if want.told not in (told, SPOKEN_FOR) and self._admits(want.entry.evaluation):
                    yield self._closed(want.entry, waiting)
                    if not (left := left - 1):
                        return

    def _closed(self, entry: PendingJob, waiting: Waiting) -> Plan:
        evaluation = entry.evaluation
        if evaluation.status != "blocked" or (known := evaluation.waiting) is None:
            return self._run(entry).close(waiting)
        waiting = amended(waiting, since=known.since, needed=known.needed)
        evaluation = amended(evaluation, waiting=waiting, wait_until=None)
        return Plan(evaluation=evaluation, job=entry.job, snapshot_index=self._view.index)


def _batched(plans: Sequence[Plan]) -> list[list[Plan]]:
    """A plan that moves a deployment on is applied alone."""
    batches: list[list[Plan]] = [[]]
    for plan in plans:
        if plan.deployment or plan.evaluation.deployment_id:
            batches += [[plan], []]
        else:
            batches[-1].append(plan)
    return [each for each in batches if each]
