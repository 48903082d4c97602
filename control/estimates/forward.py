"""The real scheduler, run forward on a copy in which nothing new arrives."""

from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime, timedelta

from ...state.engine import Engine
from ...state.tables import timers
from ...state.tables.alloc_reads import JobKey
from ...state.tables.allocs import MAX_RUNTIME
from ...state.tables.evals import next_eval_due
from ...state.tables.own_rules import require_rules
from ...state.tables.queued import queues_due
from ...state.tables.rows import AllocRow
from ...state.transaction import Transaction
from ...structs import Report
from ...structs.alloc import ClientStatus, Phase
from ...structs.clock import ManualClock
from ...structs.node import NodeStatus
from .. import simulated
from ..broker.broker import Broker
from ..broker.worker import Worker
from ..watchers import reports, usage_history

_NEVER_FIRED = timers.HEARTBEAT, timers.LAUNCH_TIMER, simulated.TIMER
"""No node falls silent, no job is launched, and no work ends before its limit."""
_EXACT_LOOKS, _PATIENCE = 32, timedelta(days=400)
_EVER = datetime(9000, 1, 1, tzinfo=UTC)


class ForwardRun:
    """Takes a copy from one event to the next, as far as it is asked to, and plays its executors.

    Batch work succeeds just as its time is up, stopped work ends at once, and services are healthy.
    """

    def __init__(self, real: Worker, now: datetime) -> None:
        self.began, self._clock = now, ManualClock(now)
        self.engine = Engine(":memory:", self._clock, create=True)
        self.worker = Worker(self.engine, real.seed, real.rules)
        self._broker = Broker(self.worker)
        self._broker.listener.looks = False
        self._seen = 0
        """The index up to which it has looked at the allocations."""
        self._last_work, self._idle_looks = now, 0
        """When an allocation last changed, and how many events there have been since."""
        self.starts: dict[JobKey, datetime] = {}
        """When each job first had something placed."""
        self.first_event: datetime | None = None
        self.is_over = False

    def begin(self) -> None:
        """Take over the copy, once that is filled."""
        with self.engine.operation("rules") as tx:
            if self._broker.guard.missing(tx):
                require_rules(tx, ())
        with self.engine.transaction() as tx:
            self._seen = tx.index
            self._answer(tx, tx.holders([*tx.fleet.rows]))

    def run_for(self, jobs: Collection[JobKey], keep_going: Callable[[], bool]) -> None:
        """Go on until these jobs have all started, or nothing more will happen."""
        left = [*jobs]
        with self.engine.transaction() as tx:
            while not self.is_over and keep_going():
                while left and left[-1] in self.starts:
                    left.pop()
                if not left:
                    break
                self._step(tx, keep_going)

    def _step(self, tx: Transaction, keep_going: Callable[[], bool]) -> None:
        """Do what is due. If that calls for no answer, go to the next event."""

        def before_cycle() -> bool:
            timers.drop_timers(tx, _NEVER_FIRED)
            return keep_going()

        self._end_at_limits(tx)
        self._broker.settle(before_cycle, collect=False)
        since, self._seen = self._seen, tx.index
        rows = [*tx.rows_by_id({*tx.logged_keys("allocation", since)}).values()]
        self._note_starts(rows, since)
        now = self._clock.now()
        if rows:
            self._last_work, self._idle_looks = now, 0
        if self._answer(tx, rows) or not keep_going():
            return
        if (due := self._next_event(tx, now)) is None:
            self.is_over = True
            return
        self.first_event = self.first_event or due
        self._clock.advance(due - now)

    def _next_event(self, tx: Transaction, now: datetime) -> datetime | None:
        """Find when something may next happen.

        The queues, and their history of shares, ask to be looked at again without end. The longer
        that has led to nothing, the less often they are, and at last no more.
        """
        has_ticks = tx.scheduler_config().usage is not None
        ticks = timers.take_timers(tx, usage_history.TIMER, [""] * has_ticks, _EVER)
        certain = _soonest(timers.next_timer_due(tx), next_eval_due(tx))
        look = _soonest(queues_due(tx), *(each.due for each in ticks))
        timers.set_timers(tx, usage_history.TIMER, {each.key: each.due for each in ticks})
        self._idle_looks += 1
        if look and self._idle_looks > _EXACT_LOOKS:
            idle_for = now - self._last_work
            look = max(look, now + idle_for / 4) if idle_for < _PATIENCE else None
        due = _soonest(certain, look)
        return due and max(due, now)

    def _note_starts(self, rows: Sequence[AllocRow], since: int) -> None:
        evicted = (row.full for row in rows if row.desired_status == "evict")
        moved = {each.next_allocation for each in evicted if each.eviction_cause == "consolidation"}
        for row in rows:
            if row.create_index > since and row.id not in moved:
                self.starts.setdefault(row.job.key, row.create_time)

    def _end_at_limits(self, tx: Transaction) -> None:
        due = timers.due_timers(tx, self._clock.now(), heartbeats=False)
        rows = tx.rows_by_id([each.key for each in due if each.kind == MAX_RUNTIME]).values()
        ending = (row for row in rows if row.job.type.finishes and _is_heard(tx, row))
        self._report([Report(row.id, ClientStatus.COMPLETE) for row in ending])

    def _answer(self, tx: Transaction, rows: Sequence[AllocRow]) -> bool:
        """Report on those for which something waits. Return whether that has changed anything."""
        index, awaited = tx.index, (row for row in rows if _is_awaited(row) and _is_heard(tx, row))
        self._report(simulated.answers(awaited))
        return tx.index != index

    def _report(self, news: Sequence[Report]) -> None:
        if news:
            with self.engine.operation("report") as tx:
                reports.apply_reports(tx, news, self.worker.ids(tx.index))


def _soonest(*times: datetime | None) -> datetime | None:
    return min(filter(None, times), default=None)


def _is_awaited(row: AllocRow) -> bool:
    """Whether its room is awaited, or maybe its health. Nothing waits for batch work to run."""
    return row.phase == Phase.RELEASING or not (row.terminal or row.job.type.finishes)


def _is_heard(tx: Transaction, row: AllocRow) -> bool:
    node = tx.fleet.get(row.node_id)
    return node is not None and node.status not in (NodeStatus.DOWN, NodeStatus.DISCONNECTED)
