"""The one thread that writes for the API, so that requests which arrive together share a commit."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from threading import Lock
from time import monotonic
from typing import Any, NamedTuple

from ...state.db.link import InDoubt
from ...state.engine import Engine

_LONGEST_COMMIT = 0.05
"""Seconds after which a commit takes on no more, so that the scheduler and others get a turn."""
_LULL = 0.025
"""Seconds with no commit after which a burst of requests is over."""
_LONGEST_HOLD = 0.25


class _Write(NamedTuple):
    act: Callable[[], Any]
    future: Future[tuple[Any, int]]


class Writer:
    def __init__(self, engine: Engine, on_commit: Callable[[int], None]) -> None:
        """`on_commit` is told how many requests each commit held."""
        self._engine, self._on_commit = engine, on_commit
        self._queue: SimpleQueue[_Write | None] = SimpleQueue()
        self._busy_until = self._held_until = 0.0
        self._hold = Lock()
        self._began: float | None = None

    @property
    def seconds_on_commit(self) -> float:
        """For how long it has been at the present commit, waiting for the lock included."""
        began = self._began
        return 0 if began is None else monotonic() - began

    @property
    def in_burst(self) -> bool:
        """Whether requests keep coming together."""
        return monotonic() < self._busy_until

    @contextmanager
    def held_back(self) -> Iterator[None]:
        """Begin no commit for a moment. Two threads that share the interpreter slow each other."""
        self._held_until = monotonic() + _LONGEST_HOLD
        try:
            with self._hold:
                yield
        finally:
            self._busy_until = monotonic() + _LULL

    def submit(self, act: Callable[[], Any]) -> Future[tuple[Any, int]]:
        """The future has the result and the store's index, once they are on disk.

        Cancelling it withdraws a write that has not begun.
        """
        future: Future[tuple[Any, int]] = Future()
        self._queue.put(_Write(act, future))
        return future

    def stop(self) -> None:
        """What was submitted before this is still written."""
        self._queue.put(None)

    def run(self) -> None:
        while first := self._queue.get():
            if self._hold.acquire(timeout=max(0, self._held_until - monotonic())):
                self._hold.release()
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
        self._busy_until = monotonic() + _LULL if writes[1:] else self._busy_until
        for write, outcome in zip(writes, outcomes, strict=True):
            if isinstance(outcome, Exception):
                write.future.set_exception(outcome)
            else:
                write.future.set_result(outcome)

    def _together(self, writes: list[_Write]) -> list[tuple[Any, int] | Exception]:
        """It adds to `writes` those that arrive meanwhile. A refusal harms none of the others."""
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
                    self._busy_until = monotonic() + _LULL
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
