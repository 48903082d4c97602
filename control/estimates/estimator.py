"""Expected starts, worked out when they are asked for and kept while nothing changes."""

import threading
from collections.abc import Callable, Collection, Sequence
from datetime import datetime, timedelta
from time import monotonic

from ...state.present import copy_present
from ...state.snapshot import Snapshot
from ...state.tables.alloc_reads import JobKey
from ...state.tables.jobs import read_rows, unpack_summary
from ...structs.access import ANONYMOUS, acting
from ...structs.errors import collecting_warnings
from ...structs.waiting import ExpectedStart
from ..broker.worker import Worker
from .forward import ForwardRun
from .obstacles import Obstacles

_WHILE_OVERDUE = timedelta(seconds=1)
"""How long a run stands that had work to do at once, as its times then move with the clock."""


class Estimator:
    """Keeps one forward run. A later question about the same store takes that further."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._lock = worker, threading.Lock()
        self._run: ForwardRun | None = None
        self._of_store = 0, 0
        """The index and the time of the last write that the run has."""

    def expected_starts(
        self, snapshot: Snapshot, jobs: Collection[JobKey], timeout: float
    ) -> dict[JobKey, ExpectedStart]:
        """Answer for those of these jobs that wait, within about `timeout` seconds."""
        end, found = monotonic() + timeout, {}
        if (waiting := _waiting(snapshot, jobs)) and self._lock.acquire(timeout=timeout):
            try:
                with acting(ANONYMOUS), collecting_warnings():
                    found = self._estimate(snapshot, waiting, lambda: monotonic() < end)
            except BaseException:
                self._drop_run()
                raise
            finally:
                self._lock.release()
        return {
            key: found.get(key) or ExpectedStart(namespace=key[0], job_id=key[1], gave_up=True)
            for key in waiting
        }

    def close(self) -> None:
        with self._lock:
            self._drop_run()

    def _drop_run(self) -> None:
        if self._run:
            self._run.engine.close()
        self._run = None

    def _estimate(
        self, snapshot: Snapshot, jobs: Sequence[JobKey], keep_going: Callable[[], bool]
    ) -> dict[JobKey, ExpectedStart]:
        now = self._worker.engine.clock.now()
        if (run := self._run_from(snapshot, now, keep_going)) is None:
            return {}
        run.run_for(jobs, keep_going)
        found = {
            key: ExpectedStart(namespace=key[0], job_id=key[1], at=max(run.starts[key], now))
            for key in jobs
            if key in run.starts
        }
        if run.is_over:
            with run.engine.snapshot() as at_rest:
                obstacles = Obstacles(run.worker, at_rest)
                found |= {k: obstacles.of(k) for k in jobs if k not in found and keep_going()}
        if self._worker.engine.in_transaction:  # what it has copied may be taken back
            self._drop_run()
        return found

    def _run_from(
        self, snapshot: Snapshot, now: datetime, keep_going: Callable[[], bool]
    ) -> ForwardRun | None:
        of_store = snapshot.index, snapshot.head["last_time"]
        if self._run and self._of_store == of_store and _still_holds(self._run, now):
            return self._run
        self._drop_run()
        self._run, self._of_store = (run := ForwardRun(self._worker, now)), of_store
        if not copy_present(snapshot, run.engine, keep_going):
            self._drop_run()
            return None
        self._worker.engine.lend_decoded(run.engine, snapshot)
        run.begin()
        return run


def _still_holds(run: ForwardRun, now: datetime) -> bool:
    """Whether the clock has yet to reach the first thing that happened in a run."""
    if run.began in run.starts.values() or not (run.first_event or run.is_over):
        return run.began <= now < run.began + _WHILE_OVERDUE
    return run.began <= now and (run.first_event is None or now < run.first_event)


def _waiting(snapshot: Snapshot, jobs: Collection[JobKey]) -> list[JobKey]:
    """List those that have not started, or that lack an allocation."""
    read_rows(snapshot, jobs)
    rows = {key: row for key in jobs if (row := snapshot.job_row(key))}
    return [
        key
        for key, row in rows.items()
        if row.status == "pending" or any(e.queued for e in unpack_summary(row.summary).values())
        if not snapshot.spec(row.spec).stop
    ]
