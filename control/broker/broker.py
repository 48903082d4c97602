"""The broker: it decides what runs next. Its queues are the store's, so a restart loses nothing."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime, timedelta
from threading import get_ident

from ...scheduler.placement.reasons import gist
from ...scheduler.queues.cycle import QueueOutcome, QueueTerms
from ...state.due import is_anything_due, next_due
from ...state.snapshot import Snapshot
from ...state.tables import queued, waiting
from ...state.tables.evals import save_evals
from ...state.tables.settings import delete_setting, save_setting
from ...state.tables.timers import due_timers, set_timers
from ...state.transaction import Transaction
from ...structs import Conflict, Evaluation, Plan, StoreError
from ...structs.access import ANONYMOUS, acting
from ...structs.evaluation import canceled
from ...structs.frozen import amended
from ...structs.queues import Reservation
from ..applier.applier import SUPERSEDED, Applied
from ..watchers import garbage
from ..watchers.listener import Listener
from . import timers
from .cycle import Cycle, plan_cycle
from .rule_guard import RuleGuard
from .worker import Worker, log, refusals_after

REST = timedelta(minutes=1)
"""How long what went round in circles is left alone."""
_UNWATCHED = 32
"""Cycles. Most settles have ended by then, and pay nothing for the watch."""
_MOST_IDLE, _MOST_KNOWN = 64, 100_000


class Progress:
    """Watches one settle. A cycle makes progress if it does what none before it has done."""

    def __init__(self) -> None:
        self._cycles, self._known = 0, set[int]()
        self._idle = Counter[str]()
        """Cycles in a row, by kind, so that new work of one kind hides no circle of another."""
        self.reserves = True
        """False once reservations have gone round in circles."""

    def is_stuck(self, kind: str, effects: Iterable[Hashable]) -> bool:
        """Note a cycle that is about to commit, and say whether it had better not."""
        self._cycles += 1
        if self._cycles <= _UNWATCHED or not (marks := set(map(hash, effects))):
            return False
        if marks <= self._known:
            self._idle[kind] += 1
            return self._idle[kind] >= _MOST_IDLE
        self._known = self._known if len(self._known) < _MOST_KNOWN else set()
        self._known |= marks
        self._idle[kind] = self._idle["timers"] = 0
        return False


def effects_of(plans: Sequence[Plan]) -> Iterator[Hashable]:
    """Describe what each plan does, without the IDs and times that differ when it is repeated.

    One that only uses up an evaluation is left out: it is no progress, and cannot circle alone.
    """
    for plan in plans:
        evaluation, job = plan.evaluation, plan.job
        goes_on = not evaluation.terminal or any(e.status == "pending" for e in plan.follow_ups)
        if goes_on or not plan.empty:
            changes = [
                frozenset((a.name, a.job.type.on_every_node and a.node_id) for a in allocs)
                for allocs in (plan.placed, plan.stopped, plan.preempted)
            ]
            version = job and job.job_modify_index
            yield evaluation.job_key, version, gist(evaluation.waiting), *changes


def put_off_jobs(tx: Transaction, plans: Sequence[Plan]) -> None:
    """Let the evaluations of these plans' jobs rest."""
    again, words = tx.now + REST, "put off, as its plans went round in circles"
    for key in dict.fromkeys(plan.evaluation.job_key for plan in plans):
        log.error('job "%s" is put off, as its plans went round in circles', key[1])
        due = [e for e in tx.open_evaluations(key) if not e.wait_until or e.wait_until < again]
        save_evals(
            tx, [amended(e, wait_until=again, waits=(), status_description=words) for e in due]
        )


def put_off_timers(tx: Transaction) -> None:
    """Let the timers that are due rest."""
    for timer in due_timers(tx, tx.now, heartbeats=False):
        log.error('the %s timer "%s" is put off, as it went round in circles', *timer[:2])
        set_timers(tx, timer.kind, {timer.key: tx.now + REST})


_QUEUES_WAIT = 16
"""For so many cycles in a row, jobs outside the queues may keep the queues waiting."""


def _at_once() -> None:
    pass


class Broker:
    """Fires timers and runs scheduling cycles, until nothing is due."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._engine = worker, worker.engine
        self.listener = Listener(worker.engine)
        self.guard = RuleGuard(worker.rules, worker.engine.clock)
        worker.lacks_rules = self.guard.missing
        self.awaited_threads: list[int | None] = []
        """Those of the event loops that must have their say before a node is taken for silent."""
        self._queues_waited = 0
        self._horizon = 0
        """The index at which the queues began to be served, until they have nothing left to do."""
        self._refused: tuple[str, int] = "", 0
        self.refilling: Callable[[], AbstractContextManager[object]] = nullcontext
        """A host's block around reports, which may add their cycle to their commit."""
        self.idle_index: int | None = None
        """That of a recent commit which has left nothing due. No cycle need follow it."""

    def settle(
        self,
        keep_going: Callable[[], bool] = lambda: True,
        until: datetime | None = None,
        *,
        collect: bool = True,
        before_plan: Callable[[], None] = _at_once,
    ) -> int:
        """Do all that is due, and return how many evaluations that took.

        Timers set during the call wait for the next, or short ones could keep it for ever.
        """
        if get_ident() in self.awaited_threads and not self._engine.in_transaction:
            raise Conflict("settle would block the event loop that it waits for; await it instead")
        due = timers.DueTimers(self._worker, self.listener, until or self._engine.clock.now())
        with acting(ANONYMOUS):  # what follows from a write is not its author's doing
            return self._settle(due, keep_going, before_plan, collect=collect)

    def _settle(
        self,
        due: timers.DueTimers,
        keep_going: Callable[[], bool],
        before_plan: Callable[[], None],
        *,
        collect: bool,
    ) -> int:
        progress, total, idle_index, to_collect = Progress(), 0, None, False
        while keep_going():
            if idle_index == self._engine.database.seen_index and not (collect and to_collect):
                break
            with self._engine.turns.planning():
                done, to_collect = self._step(due, progress, before_plan)
                idle_index = self.idle_index
            if done is None and not (collect and to_collect):
                break
            if done is None:
                # Collecting can free room, so another cycle follows.
                garbage.collect(self._engine, force=False)
                collect = False
            total += done or 0
        return total

    def collect_if_due(self) -> None:
        """Collect garbage, if it is time to."""
        with self._engine.snapshot() as snapshot:
            due = garbage.is_due(snapshot, self._engine.clock.now())
        if due:
            garbage.collect(self._engine, force=False)

    def _step(
        self, due: timers.DueTimers, progress: Progress, before_plan: Callable[[], None]
    ) -> tuple[int | None, bool]:
        """Fire the timers that are due, or else run one cycle.

        Returns how many evaluations it ran, or None if nothing was due, and whether garbage is due.
        """
        self.idle_index = None
        if locks := self._worker.needs_lock:
            before_plan = _at_once  # the writer that it would give way to waits for the lock
        with self._engine.transaction() if locks else nullcontext():
            now = self._engine.clock.now()
            with self._engine.snapshot() as snapshot:
                to_collect, index = garbage.is_due(snapshot, now), snapshot.index
                cycle = None
                if not due.any_left(snapshot):
                    if not self.guard.may_schedule(snapshot):
                        return None, to_collect
                    cycle = self._plan(snapshot, now, progress.reserves, before_plan)
            if cycle is not None:
                done = 0 if self._worker.needs_lock else self._conclude(cycle, index, now, progress)
                return done, to_collect
        return self._fire(due, progress), to_collect

    def _conclude(self, cycle: Cycle, index: int, now: datetime, progress: Progress) -> int | None:
        if cycle.batches:
            return self._commit_unless_stuck(cycle, now, progress)
        if cycle.woken_to:
            self._commit(cycle, now)
        if cycle.queues and cycle.queues.reservations:
            self._reserve(cycle.queues.reservations, progress)
        elif cycle.queues:
            self._rest_queues(cycle.queues, index, now, progress)
        return 0 if cycle.woken_to or cycle.queues else None

    def _fire(self, due: timers.DueTimers, progress: Progress) -> int:
        if progress.is_stuck("timers", ["timers"]):
            with self._engine.operation() as tx:
                put_off_timers(tx)
        else:
            due.fire()
        return 0

    def _plan(
        self, snapshot: Snapshot, now: datetime, reserves: bool, before_plan: Callable[[], None]
    ) -> Cycle:
        due = queued.queues_due(snapshot)
        if due is None or due > now:
            self._queues_waited = self._horizon = 0
            return plan_cycle(self._worker, snapshot, now, before_plan=before_plan)
        terms = QueueTerms(self._horizon or snapshot.index, reserves)
        is_late = self._queues_waited >= _QUEUES_WAIT
        cycle = plan_cycle(
            self._worker, snapshot, now, terms, only_queues=is_late, before_plan=before_plan
        )
        self._queues_waited = self._queues_waited + 1 if cycle.has_unqueued else 0
        self._horizon = terms.horizon if cycle.queues else self._horizon
        return cycle

    def _commit_unless_stuck(self, cycle: Cycle, now: datetime, progress: Progress) -> int:
        kind = "evaluations" if cycle.has_unqueued else "queues"
        if not progress.is_stuck(kind, effects_of(cycle.plans)):
            return self._commit(cycle, now)
        with self._engine.operation("evaluate") as tx:
            put_off_jobs(tx, cycle.plans)
        return 0

    def _reserve(self, by_pool: Mapping[str, Reservation | None], progress: Progress) -> None:
        holders = [(pool, each and each.job_key) for pool, each in by_pool.items()]
        if progress.is_stuck("reservations", holders):
            log.error("reservations are put off, as they went round in circles")
            progress.reserves = False
            return
        with self._engine.operation("reserve") as tx:
            for pool, chosen in by_pool.items():
                if chosen:
                    save_setting(tx, chosen)
                elif stored := tx.find_setting(Reservation, pool):
                    delete_setting(tx, stored)

    def _rest_queues(
        self, outcome: QueueOutcome, index: int, now: datetime, progress: Progress
    ) -> None:
        """Record that nothing more can be done for the queues, and when to look again."""
        self._horizon = 0
        if not outcome.left_some:
            rests = progress.is_stuck("endings", [index]) or not progress.reserves
            with self._engine.transaction() as tx:
                queued.mark_queues_served(tx, index, now + REST if rests else outcome.again_at)

    def next_due(self) -> datetime | None:
        """Say when `settle` will next have something to do."""
        with self._engine.snapshot() as snapshot:
            return self.next_due_in(snapshot)

    def next_due_in(self, snapshot: Snapshot) -> datetime | None:
        now, schedules = self._engine.clock.now(), not self.guard.missing(snapshot)
        return next_due(snapshot, now, self.listener.next_look, schedules=schedules)

    def note_if_idle(self, tx: Transaction) -> bool:
        """Say whether a transaction leaves nothing due. Its commit then wakes no scheduler."""
        if is_idle := not is_anything_due(tx, self._engine.clock.now()):
            self.idle_index, self._queues_waited, self._horizon = tx.index, 0, 0
        return is_idle

    def _commit(self, cycle: Cycle, now: datetime) -> int:
        """Apply a cycle's plans. Those after a refused one counted on its room, and are dropped."""
        plans, outcomes, tried = cycle.plans, [], 0
        is_in_batch = self._engine.in_transaction
        try:
            with self._engine.attempt() as tx:
                for batch in cycle.batches:
                    tried += len(batch)
                    outcomes += (applied := self._worker.apply_all(tx, batch))
                    for each in applied:
                        _cancel_redundant(tx, each, now)
                    if outcomes[-1].evaluation is None:
                        break
                else:
                    waiting.mark_woken(tx, cycle.woken_to)
                self.guard.remember(tx)
                if not is_in_batch and all(each.evaluation for each in outcomes[-1:]):
                    self.note_if_idle(tx)
        except Exception as error:
            self.idle_index = None
            if not tried or isinstance(error, StoreError):
                raise
            # The whole cycle is rolled back. Each plan that may be at fault is made again, alone.
            log.info("a cycle of %d plans was rolled back", len(plans), exc_info=error)
            for plan in plans[:tried]:
                self._worker.process(plan.evaluation.id)
            return tried
        if outcomes and outcomes[-1].evaluation is None:
            self._try_again(plans[len(outcomes) - 1].evaluation, outcomes[-1])
        return len(outcomes)

    def _try_again(self, evaluation: Evaluation, outcome: Applied) -> None:
        """A queued job keeps to its turn in the next cycle, unless it is refused there too."""
        earlier = self._refused[1] if self._refused[0] == evaluation.id else 0
        self._refused = evaluation.id, (refused := refusals_after(outcome, earlier))
        if not evaluation.queue or refused > 1:
            self._refused = "", 0
            self._worker.process(evaluation.id, refused=refused)


def _cancel_redundant(tx: Transaction, applied: Applied, now: datetime) -> None:
    """Of the evaluations that queued up behind this one, only the best need run."""
    ready = [each for each in applied.pending if not each.wait_until or each.wait_until <= now]
    if len(ready) > 1:
        ready.remove(max(reversed(ready), key=lambda each: each.priority))
        with tx.operation(now, "evaluate"):
            save_evals(tx, [canceled(each, SUPERSEDED) for each in ready])
