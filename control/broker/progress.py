"""Telling a `settle` that goes round in circles from one that is merely long, and breaking out."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from datetime import timedelta

from ...scheduler.placement.reasons import gist
from ...state.tables.evals import save_evals
from ...state.tables.timers import due_timers, set_timers
from ...state.transaction import Transaction
from ...structs import Plan
from ...structs.frozen import amended
from .worker import log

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
