"""Firing the timers that are due, in order."""

import logging
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from itertools import groupby

from ...scheduler.interface import NewId
from ...state.due import NextLook, next_timer
from ...state.snapshot import Snapshot
from ...state.tables import deployments as deployment_rows
from ...state.tables.allocs import MAX_RUNTIME
from ...state.tables.timers import LAUNCH_TIMER, Timer, due_timers, set_timers, take_timers
from ...state.transaction import Transaction
from ...structs import StoreError
from .. import simulated
from ..watchers import (
    boots,
    deployments,
    drains,
    heartbeats,
    launches,
    node_events,
    overruns,
    reports,
    usage_history,
    windows,
)
from ..watchers.listener import Listener
from .worker import Worker

log = logging.getLogger("steppe")
_AFTER_CRASH = timedelta(minutes=1)


def _end_simulated(tx: Transaction, timers: Sequence[Timer], new_id: NewId) -> None:
    reports.apply_reports(tx, simulated.endings_due(tx, timers), new_id)


# By kind: the cause to log, and the handler. A timer is gone by the time that its handler runs.
_HANDLERS: dict[str, tuple[str, Callable[[Transaction, Sequence[Timer], NewId], None]]] = {
    simulated.TIMER: ("report", _end_simulated),
    boots.TIMER: ("register", boots.finish_boots),
    heartbeats.TIMER: ("node-status", node_events.expire),
    drains.TIMER: ("drain", drains.advance),
    windows.TIMER: ("drain", node_events.pass_windows),
    deployment_rows.TIMER: ("deployment", deployments.check_deadlines),
    LAUNCH_TIMER: ("register", launches.launch_due),
    MAX_RUNTIME: ("deregister", overruns.stop_overrunning),
    usage_history.TIMER: ("usage", usage_history.tick),
}


class DueTimers:
    """The timers that one `settle` fires. It looks for silent nodes at most once."""

    def __init__(self, worker: Worker, listener: Listener, until: datetime) -> None:
        self._worker, self._listener, self._until = worker, listener, until
        self._next_look: NextLook | None = listener.next_look
        listener.follow_clock_back(until)

    def any_left(self, snapshot: Snapshot) -> bool:
        first = next_timer(snapshot, self._until, self._next_look)
        return first is not None and first <= self._until

    def fire(self) -> None:
        engine, until = self._worker.engine, self._until
        with engine.snapshot() as snapshot:
            due = due_timers(snapshot, until, heartbeats=False)
            look = self._next_look and self._next_look(snapshot, until)
        self._next_look = None
        if look and look <= until:
            due += self._listener.silent_nodes(until)
            due.sort(key=lambda timer: (timer.due, timer.kind, timer.key))
        for _, alike in groupby(due, lambda timer: timer.kind):
            _fire(self._worker, list(alike), until)


def _fire(worker: Worker, timers: Sequence[Timer], until: datetime) -> None:
    """Run the handler of some timers. One that raises is put off, and holds up no other."""
    engine, kind = worker.engine, timers[0].kind
    cause, handle = _HANDLERS[kind]
    try:
        with engine.attempt(), engine.operation(cause) as tx:
            if taken := take_timers(tx, kind, [each.key for each in timers], until):
                handle(tx, taken, worker.ids(tx.index))
    except StoreError:
        raise
    except Exception as error:
        if len(timers) > 1:
            for each in timers:
                _fire(worker, [each], until)
            return
        log.error('the %s timer "%s" raised', kind, timers[0].key, exc_info=error)
        with engine.operation() as tx:
            set_timers(tx, kind, {timers[0].key: tx.now + _AFTER_CRASH})
