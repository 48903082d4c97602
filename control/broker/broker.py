"""The broker: it decides what runs next. Its queues are the store's, so a restart loses nothing."""

from collections.abc import Callable, Iterator
from datetime import datetime

from ...state.due import next_due
from ...state.snapshot import Snapshot
from ...state.tables import queued, waiting
from ...state.tables.evals import save_evals
from ...state.transaction import Transaction
from ...structs import Evaluation, StoreError
from ...structs.evaluation import canceled
from ..applier.applier import SUPERSEDED, Applied
from ..watchers import garbage, timers
from ..watchers.listener import Listener
from .batch import Round
from .progress import REST, Progress, effects_of, put_off_jobs, put_off_timers
from .queue_cycle import Pass
from .reserving import save_reservations
from .worker import Worker, log, refusals_after

_MOST_ROUNDS = 16


class Broker:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._engine = worker, worker.engine
        self.listener = Listener(worker.engine)
        self._rounds = 0
        """In a row, while a pass was due."""
        self._horizon = 0
        """The index at which the present pass began, if one is under way."""
        self._refused: tuple[str, int] = "", 0

    def settle(
        self,
        keep_going: Callable[[], bool] = lambda: True,
        until: datetime | None = None,
        *,
        collect: bool = True,
    ) -> int:
        """Timers set during the call wait for the next, or short ones could keep it for ever."""
        due = timers.DueTimers(self._worker, self.listener, until or self._engine.clock.now())
        return sum(self._rounds_until_quiet(keep_going, due, not collect))

    def _rounds_until_quiet(
        self, keep_going: Callable[[], bool], due: timers.DueTimers, collected: bool
    ) -> Iterator[int]:
        progress = Progress()
        while keep_going():
            with self._engine.turns.planning():
                done, to_collect = self._round(due, progress)
            if done is None:
                if collected or not to_collect:
                    return
                # Collecting can free room, so another round follows.
                garbage.collect(self._engine, force=False)
                collected = True
            yield done or 0

    def collect_if_due(self) -> None:
        with self._engine.snapshot() as snapshot:
            due = garbage.is_due(snapshot, self._engine.clock.now())
        if due:
            garbage.collect(self._engine, force=False)

    def _round(self, due: timers.DueTimers, progress: Progress) -> tuple[int | None, bool]:
        """How many evaluations it ran, or None if nothing was due, and whether garbage is due.

        Timers go first.
        """
        now = self._engine.clock.now()
        with self._engine.snapshot() as snapshot:
            to_collect = garbage.is_due(snapshot, now)
            has_timers, index = due.any_left(snapshot), snapshot.index
            found = None if has_timers else self._next_plans(snapshot, now, progress.reserves)
        if found is None:
            return self._fire(due, progress), to_collect
        if found.plans:
            return self._commit_plans(found, now, progress), to_collect
        if isinstance(found, Pass) and found.reservations:
            return self._reserve(found, progress), to_collect
        if isinstance(found, Pass):
            return self._end_pass(found, index, now, progress), to_collect
        if not found.woken_to:
            return None, to_collect
        return self._commit(found, now), to_collect

    def _fire(self, due: timers.DueTimers, progress: Progress) -> int:
        if progress.is_stuck("timers", ["timers"]):
            with self._engine.operation() as tx:
                put_off_timers(tx)
        else:
            due.fire()
        return 0

    def _commit_plans(self, found: Round | Pass, now: datetime, progress: Progress) -> int:
        if not progress.is_stuck(type(found).__name__, effects_of(found.plans)):
            return self._commit(found, now)
        with self._engine.operation("evaluate") as tx:
            put_off_jobs(tx, found.plans)
        return 0

    def _next_plans(self, snapshot: Snapshot, now: datetime, reserves: bool) -> Round | Pass:
        """Jobs outside the queues go first, but a stream of them keeps no pass waiting."""
        due = queued.queues_due(snapshot)
        if due is None or due > now:
            self._rounds = self._horizon = 0
            return Round(self._worker, snapshot, now)
        if self._rounds < _MOST_ROUNDS:
            found = Round(self._worker, snapshot, now)
            if found.plans or found.woken_to:
                self._rounds += 1
                return found
        self._rounds, self._horizon = 0, self._horizon or snapshot.index
        return Pass(self._worker, snapshot, now, self._horizon, reserves=reserves)

    def _reserve(self, found: Pass, progress: Progress) -> int:
        chosen = [(pool, each and each.job_key) for pool, each in found.reservations.items()]
        if progress.is_stuck("reservations", chosen):
            log.error("reservations are put off, as they went round in circles")
            progress.reserves = False
        else:
            with self._engine.operation("reserve") as tx:
                save_reservations(tx, found.reservations)
        return 0

    def _end_pass(self, found: Pass, index: int, now: datetime, progress: Progress) -> int:
        """Record that nothing more can be done for the queues, and when to look again."""
        self._horizon = 0
        if not found.left_some:
            rests = progress.is_stuck("endings", [index]) or not progress.reserves
            with self._engine.transaction() as tx:
                queued.mark_queues_served(tx, index, now + REST if rests else found.again_at)
        return 0

    def next_due(self) -> datetime | None:
        now = self._engine.clock.now()
        with self._engine.snapshot() as snapshot:
            return next_due(snapshot, now, self.listener.next_look)

    def _commit(self, found: Round | Pass, now: datetime) -> int:
        """Plans after a refused one counted on its bookings, so they wait for the next round."""
        plans, outcomes, tried = found.plans, [], 0
        try:
            with self._engine.attempt() as tx:
                for batch in found.batches:
                    tried += len(batch)
                    outcomes += (applied := self._worker.apply_all(tx, batch))
                    for each in applied:
                        _cancel_redundant(tx, each, now)
                    if outcomes[-1].evaluation is None:
                        break
                else:
                    if isinstance(found, Round):
                        waiting.mark_woken(tx, found.woken_to)
        except Exception as error:
            if not tried or isinstance(error, StoreError):
                raise
            # The whole round is rolled back. Each plan that may be at fault is made again, alone.
            log.info("a round of %d plans was rolled back", len(plans), exc_info=error)
            for plan in plans[:tried]:
                self._worker.process(plan.evaluation.id)
            return tried
        if outcomes and outcomes[-1].evaluation is None:
            self._try_again(plans[len(outcomes) - 1].evaluation, outcomes[-1])
        return len(outcomes)

    def _try_again(self, evaluation: Evaluation, outcome: Applied) -> None:
        """A queued job keeps to its turn in the next round, unless it is refused there too."""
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
