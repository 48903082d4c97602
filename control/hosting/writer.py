"""The one thread that writes for a server, so that requests that come together share a commit."""

from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, NamedTuple

from ...state.db.link import InDoubt
from ...state.engine import Engine

_LONGEST_COMMIT = 0.05
"""Seconds after which a commit takes on no more, so that the scheduler and others get a turn."""


class _Write(NamedTuple):
    act: Callable[[], Any]
    future: Future[tuple[Any, int]]


class Writer:
    """Runs writes on one thread, and tells `on_commit` how many shared each commit."""

    def __init__(self, engine: Engine, on_commit: Callable[[int], None]) -> None:
        self._engine, self._on_commit = engine, on_commit
        self._queue: SimpleQueue[_Write | None] = SimpleQueue()
        self._began: float | None = None

    @property
    def seconds_on_commit(self) -> float:
        """For how long it has been at the present commit, waiting for the lock included."""
        began = self._began
        return 0 if began is None else monotonic() - began

    def submit(self, act: Callable[[], Any]) -> Future[tuple[Any, int]]:
        """Queue a write. The future has its result and the index, once they are on disk.

        Cancelling it withdraws a write that has not begun.
        """
        future: Future[tuple[Any, int]] = Future()
        self._queue.put(_Write(act, future))
        return future

    def stop(self) -> None:
        """End `run`, once what was submitted before has been written."""
        self._queue.put(None)

    def run(self) -> None:
        while first := self._queue.get():
            if first.future.set_running_or_notify_cancel():
                self._began = monotonic()
                self._commit([first])
                self._began = None
            del first  # its request may be large

    def _commit(self, writes: list[_Write]) -> None:
        try:
            outcomes = self._together(writes)
        except InDoubt as error:
            for write in writes:
                write.future.set_exception(error)
            return
        except Exception:
            # One failed halfway, or the commit did. Nobody has been answered yet.
            for write in writes:
                self._alone(write)
            return
        self._on_commit(len(writes))
        for write, outcome in zip(writes, outcomes, strict=True):
            if isinstance(outcome, Exception):
                write.future.set_exception(outcome)
            else:
                write.future.set_result(outcome)

    def _together(self, writes: list[_Write]) -> list[tuple[Any, int] | Exception]:
        """Commit these, adding those that arrive meanwhile. A refusal harms no other."""
        outcomes: list[tuple[Any, int] | Exception] = []
        with self._engine.transaction():
            deadline = monotonic() + _LONGEST_COMMIT
            for write in writes:
                try:
                    outcomes.append(self._attempt(write))
                except Exception as error:
                    outcomes.append(error)
                if monotonic() < deadline and (arrived := self._arrived()):
                    writes.append(arrived)
        return outcomes

    def _arrived(self) -> _Write | None:
        try:
            write = self._queue.get_nowait()
        except Empty:
            return None
        if write is None:
            self.stop()  # for `run` to find
        return write if write and write.future.set_running_or_notify_cancel() else None

    def _attempt(self, write: _Write) -> tuple[Any, int]:
        with self._engine.transaction() as tx:
            return write.act(), tx.index

    def _alone(self, write: _Write) -> None:
        try:
            outcome = self._attempt(write)
        except Exception as error:
            write.future.set_exception(error)
        else:
            self._on_commit(1)
            write.future.set_result(outcome)
