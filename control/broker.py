"""The broker: it decides what runs next. Its queues are the store's, so a restart loses nothing."""

from collections.abc import Iterator
from datetime import datetime
from heapq import merge
from typing import NamedTuple

from ..state import waiting
from ..state.evals import due_evals, next_eval_due, save_evals
from ..state.snapshot import JobKey, Snapshot
from ..state.timers import due_timers, next_timer_due
from ..state.transaction import Transaction
from ..structs import Evaluation, Plan
from . import simulated
from .applier import SUPERSEDED, Applied, canceled
from .collector import collector_paused
from .reports import apply_reports
from .wakeups import Sleeper, Wakeups
from .worker import Worker, changes_nothing, refusals_after

# A round's plans share one transaction. These keep it short, so that other writers get a turn.
_EVALS_IN_ROUND = 128
_ALLOCS_IN_ROUND = 2000


class _Round(NamedTuple):
    plans: list[Plan]
    woken_to: int = 0
    """If set, every blocked evaluation was tried against the openings up to this index."""


class Broker:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._engine = worker, worker.engine

    def settle(self) -> int:
        total = 0
        while True:
            with collector_paused():
                done = self._round()
            if done is None:
                return total
            total += done

    def _round(self) -> int | None:
        """How many evaluations it ran, or None if nothing was due. Timers go first."""
        now = self._engine.clock.now()
        with self._engine.snapshot() as snapshot:
            timer = next_timer_due(snapshot)
            found = None if timer and timer <= now else self._schedule(snapshot, now)
        if found is None:
            self._fire_timers(now)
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

    def _schedule(self, snapshot: Snapshot, now: datetime) -> _Round:
        """Plan, outside the write lock, for as many evaluations as can share a snapshot."""
        due, wakeups = due_evals(snapshot, now, _EVALS_IN_ROUND), Wakeups(snapshot)
        pending = {each.job_key for each in due}
        plans: dict[JobKey, Plan] = {}
        unbooked: list[Plan] = []
        allocs = 0
        for item in _in_order(due, wakeups):
            # Later plans must see the room that earlier ones take.
            if unbooked:
                snapshot = snapshot.assuming(unbooked.pop().placed)
            evaluation = item
            if isinstance(evaluation, Sleeper):
                if not wakeups.could_fit(evaluation, snapshot.table):
                    continue
                evaluation = snapshot.evaluation(evaluation.id)
                if evaluation.job_key in pending:
                    continue
            if evaluation.job_key in plans:
                continue
            plan = self._worker.propose(self._worker.context(snapshot, evaluation, now))
            wakeups.note_failures(plan.evaluation.waits)
            if changes_nothing(evaluation, plan):
                continue
            plans[evaluation.job_key] = plan
            unbooked.append(plan)
            allocs += len(plan.placed)
            full = len(plans) >= _EVALS_IN_ROUND or allocs >= _ALLOCS_IN_ROUND
            if full or not _only_books_room(plan):
                return _Round(list(plans.values()), 0 if wakeups.due else snapshot.index)
        return _Round(list(plans.values()), snapshot.index if plans or wakeups.due else 0)

    def _commit(self, found: _Round, now: datetime) -> int:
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


def _in_order(due: list[Evaluation], wakeups: Wakeups) -> Iterator[Evaluation | Sleeper]:
    """Highest priority first, then oldest, whether it is new or has been waiting."""
    queues: list[list[Evaluation] | list[Sleeper]] = [due, wakeups.sleepers]
    return iter(merge(*queues, key=lambda each: (-each.priority, each.create_index)))


def _only_books_room(plan: Plan) -> bool:
    """The node table can show that much of a plan before it commits, but no more."""
    claims = plan.job is not None and any(group.volumes for group in plan.job.groups)
    updates = any(each.create_index for each in plan.placed)
    return not (plan.node_update or plan.node_preemptions or updates or (claims and not plan.empty))


def _cancel_redundant(tx: Transaction, applied: Applied, now: datetime) -> None:
    """Of the evaluations that queued up behind this one, only the best need run."""
    ready = [each for each in applied.pending if not each.wait_until or each.wait_until <= now]
    if len(ready) > 1:
        ready.remove(max(reversed(ready), key=lambda each: each.priority))
        with tx.operation(now):
            save_evals(tx, [canceled(each, SUPERSEDED) for each in ready])
