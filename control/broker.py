"""The broker: it decides what runs next. Its queues are the store's, so a restart loses nothing."""

from datetime import datetime

from ..state import waiting
from ..state.evals import next_eval_due, save_evals
from ..state.timers import due_timers, next_timer_due
from ..state.transaction import Transaction
from . import simulated
from .applier import SUPERSEDED, Applied, canceled
from .collector import collector_paused
from .reports import apply_reports
from .rounds import Round
from .worker import Worker, refusals_after


class Broker:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._engine = worker, worker.engine

    def settle(self) -> int:
        """Timers set during the call wait for the next, or short ones could keep it for ever."""
        total, started = 0, self._engine.clock.now()
        while True:
            with collector_paused():
                done = self._round(started)
            if done is None:
                return total
            total += done

    def _round(self, timers_until: datetime) -> int | None:
        """How many evaluations it ran, or None if nothing was due. Timers go first."""
        now = self._engine.clock.now()
        with self._engine.snapshot() as snapshot:
            timer = next_timer_due(snapshot)
            found = None if timer and timer <= timers_until else Round(self._worker, snapshot, now)
        if found is None:
            self._fire_timers(timers_until)
            return 0
        return self._commit(found, now) if found.plans or found.woken_to else None

    def next_due(self) -> datetime | None:
        now = self._engine.clock.now()
        with self._engine.snapshot() as snapshot:
            times = [next_eval_due(snapshot), next_timer_due(snapshot)]
            times.append(now if waiting.anyone_to_wake(snapshot) else None)
        soonest = min(filter(None, times), default=None)
        return soonest and max(soonest, now)

    def _fire_timers(self, now: datetime) -> None:
        with self._engine.operation() as tx:
            reports = simulated.endings_due(tx, due_timers(tx, now))
            apply_reports(tx, reports, self._worker.ids(tx.index))

    def _commit(self, found: Round, now: datetime) -> int:
        """Plans after a refused one counted on its bookings, so they wait for the next round."""
        done, retry = 0, None
        with self._engine.transaction() as tx:
            for plan in found.plans:
                applied = self._worker.apply(tx, plan)
                if applied.evaluation is None:
                    retry = plan.evaluation.id, refusals_after(applied, 0)
                    break
                _cancel_redundant(tx, applied, now)
                done += 1
            else:
                waiting.mark_woken(tx, found.woken_to)
        if retry:
            self._worker.process(retry[0], refused=retry[1])
        return done + bool(retry)


def _cancel_redundant(tx: Transaction, applied: Applied, now: datetime) -> None:
    """Of the evaluations that queued up behind this one, only the best need run."""
    ready = [each for each in applied.pending if not each.wait_until or each.wait_until <= now]
    if len(ready) > 1:
        ready.remove(max(reversed(ready), key=lambda each: each.priority))
        with tx.operation(now):
            save_evals(tx, [canceled(each, SUPERSEDED) for each in ready])
