"""Taking turns at writing within one process, and telling whose transaction is open."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from weakref import WeakSet

from ..structs import StoreError
from .transaction import Transaction


class _Turn:
    """An open transaction, and who opened it."""

    __slots__ = ("task", "thread", "tx")

    def __init__(self, tx: Transaction) -> None:
        self.thread, self.task = threading.get_ident(), _current_task()
        self.tx: Transaction | None = tx


_OPEN: dict[str, _Turn] = {}
"""By store, however many clusters have it open."""
_INSIDE: ContextVar[tuple[_Turn, ...]] = ContextVar("steppe_inside", default=())
"""A task or `asyncio.to_thread` that is started inside a batch inherits this."""
_EVERY: "WeakSet[Turns]" = WeakSet()


def _current_task() -> object:
    """Return the running asyncio task, if any. Importing asyncio would slow each command."""
    loop = getattr(sys.modules.get("asyncio"), "_get_running_loop", lambda: None)()
    return loop and (sys.modules["asyncio"].current_task(loop) or loop)


class Turns:
    """The locks by which one engine's threads take turns, and whose transaction is open."""

    def __init__(self, store: str) -> None:
        self._store = store
        self.reset()
        _EVERY.add(self)

    def reset(self) -> None:
        self._turn: _Turn | None = None
        # SQLite's own wait is by sleeping, which is slow between the threads of one process.
        self._writing, self._planning = threading.Lock(), threading.RLock()

    @property
    def own(self) -> Transaction | None:
        """The caller's open transaction. One around a whole event loop is its tasks' too."""
        turn = self._turn
        if turn is None or turn.thread != threading.get_ident():
            return None
        if turn.task is None:
            return turn.tx if turn in _INSIDE.get() or not _current_task() else None
        return turn.tx if turn.task is _current_task() else None

    def writing(self) -> AbstractContextManager[object]:
        """Return the lock to take before the store's own."""
        self.refuse_endless_wait()
        return self._writing

    def planning(self) -> AbstractContextManager[object]:
        """Return the lock for a scheduling cycle, as threads that planned at once would collide.

        One in a batch has the store to itself, and must not wait for another that waits for it.
        """
        if self.own:
            return nullcontext()
        self.refuse_endless_wait()
        return self._planning

    @contextmanager
    def holding(self, tx: Transaction) -> Iterator[None]:
        """Make a transaction the caller's own. A generator may end it in another task."""
        turn = self._turn = _OPEN[self._store] = _Turn(tx)
        _INSIDE.set((*(each for each in _INSIDE.get() if each.tx), turn))
        try:
            yield
        finally:
            turn.tx = self._turn = None
            _OPEN.pop(self._store, None)

    def refuse_endless_wait(self) -> None:
        """Raise StoreError if a write would wait for a batch that waits for the caller."""
        turn = _OPEN.get(self._store)
        if turn and (turn.thread == threading.get_ident() or turn in _INSIDE.get()):
            whose = "another task" if turn is self._turn else "another Cluster of the same store"
            raise StoreError(
                f"nothing was written: {whose} has a batch open that may be waiting for this call; "
                "make a batch's calls from the task and Cluster that opened it, and await nothing "
                "inside it"
            )


def _after_fork() -> None:
    """Start afresh in a child, which lacks the threads that held the locks."""
    _OPEN.clear()
    for each in _EVERY:
        each.reset()


os.register_at_fork(after_in_child=_after_fork)
