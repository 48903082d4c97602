"""The one thread that writes for an event loop. Writes that come together share a commit."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import groupby
from queue import SimpleQueue
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ...state.engine import Engine
from ...structs.errors import InDoubt
from .precedence import Precedence

if TYPE_CHECKING:
    import asyncio

Outcome = tuple[Any, int] | Exception
"""A write's result and the index that it left, or else its refusal."""
AnyFuture = TypeVar("AnyFuture", Future[Any], "asyncio.Future[Any]")
R = TypeVar("R")
_LONGEST_COMMIT = 0.05
"""Seconds after which a commit takes on no more, so that the scheduler and others get a turn."""
_MOST_MERGED = 64


def contained(act: Callable[..., R], *arguments: Any) -> R:
    """Make a call. An error that would end a thread or a wait becomes a RuntimeError."""
    try:
        return act(*arguments)
    except BaseException as error:
        if isinstance(error, Exception) and not isinstance(error, StopIteration):
            raise
        raise RuntimeError(f"the call raised {error!r}") from error


class Mergeable(NamedTuple):
    """A write of one item, which those next in line with the same `write_all` may join.

    That gives a result for each item, or refuses them all. Each is then written by itself.
    """

    write_all: Callable[[list[Any]], Sequence[Any]]
    item: Any

    def __call__(self) -> Any:
        return self.write_all([self.item])[0]


class _Write(NamedTuple):
    act: Callable[[], Any]
    future: "Future[Any] | asyncio.Future[Any]"


class Writer:
    """Runs writes on one thread, and counts them and their commits."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self.writes, self.commits = engine, 0, 0
        self._queue: SimpleQueue[_Write | None] = SimpleQueue()
        self._began: float | None = None
        self.precedence = Precedence()

    @property
    def seconds_on_commit(self) -> float:
        """For how long it has been at the present commit, waiting for the lock included."""
        began = self._began
        return 0 if began is None else monotonic() - began

    def submit(self, act: Callable[[], Any], future: AnyFuture) -> AnyFuture:
        """Queue a write. The future gets its result and the index, once they are on disk.

        It may be a thread's or an event loop's. Cancelling it withdraws a write that has not begun.
        """
        self._queue.put(_Write(act, future))
        return future

    def stop(self) -> None:
        """End `run`, once what was submitted before has been written."""
        self._queue.put(None)

    def run(self) -> None:
        while first := self._queue.get():
            if _begins(first):
                self.precedence.idle.clear()
                self._began = monotonic()
                self._commit([first])
                self._began = None
            if self._queue.empty():
                self.precedence.note_idle()
            del first  # its request may be large
        self.precedence.note_idle()

    def _on_commit(self, writes: int) -> None:
        self.commits += 1
        self.writes += writes

    def _commit(self, writes: list[_Write]) -> None:
        try:
            outcomes = self._together(writes)
        except InDoubt as error:
            outcomes = [error] * len(writes)
        except Exception:
            # One failed halfway, or the commit did. Nobody has been answered yet.
            for write in writes:
                _answer([write], [self._alone(write)])
            return
        else:
            self._on_commit(len(writes))
        _answer(writes, outcomes)

    def _together(self, writes: list[_Write]) -> list[Outcome]:
        """Commit these, adding those that arrive meanwhile. A refusal harms no other."""
        outcomes: list[Outcome] = []
        with self._engine.transaction(), self.precedence.writing():
            deadline = monotonic() + _LONGEST_COMMIT
            writes += self._arrived()
            while acts := [each.act for each in writes[len(outcomes) :]]:
                for _, alike in groupby(acts, _kind):
                    outcomes += self._merged([*alike])
                writes += self._arrived() if monotonic() < deadline else ()
        return outcomes

    def _arrived(self) -> list[_Write]:
        """Take the next writes, up to the first that cannot be merged, and so may be slow."""
        found: list[_Write] = []
        while len(found) < _MOST_MERGED and not self._queue.empty():
            if (write := self._queue.get()) is None:
                self.stop()  # for `run` to find
                break
            if _begins(write):
                found.append(write)
                if not isinstance(write.act, Mergeable):
                    break
        return found

    def _merged(self, acts: Sequence[Any]) -> list[Outcome]:
        if len(acts) > 1 and isinstance(acts[0], Mergeable):
            with suppress(Exception), self._engine.transaction() as tx:
                results = contained(acts[0].write_all, [each.item for each in acts])
                return [(each, tx.index) for each in results]
        return [*map(self._attempt, acts)]

    def _attempt(self, act: Callable[[], Any]) -> Outcome:
        try:
            with self._engine.transaction() as tx:
                return contained(act), tx.index
        except Exception as error:
            return error

    def _alone(self, write: _Write) -> Outcome:
        if not isinstance(outcome := self._attempt(write.act), Exception):
            self._on_commit(1)
        return outcome


def _kind(act: Callable[[], Any]) -> object:
    return act.write_all if isinstance(act, Mergeable) else object()


def _begins(write: _Write) -> bool:
    if isinstance(write.future, Future):
        return write.future.set_running_or_notify_cancel()
    return not write.future.cancelled()


def _answer(writes: Sequence[_Write], outcomes: Sequence[Outcome]) -> None:
    """Give each write its outcome. An event loop is woken once for all of its own."""
    by_loop = defaultdict(list)
    for (_, future), outcome in zip(writes, outcomes, strict=True):
        by_loop[None if isinstance(future, Future) else future.get_loop()].append((future, outcome))
    _resolve(by_loop.pop(None, ()))
    for loop, answers in by_loop.items():
        with suppress(RuntimeError):  # the loop is closed, so nobody waits
            loop.call_soon_threadsafe(_resolve, answers)


def _resolve(answers: Sequence[tuple[Any, Outcome]]) -> None:
    for future, outcome in answers:
        if not future.cancelled():
            (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)
