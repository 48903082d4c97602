"""Taking an event loop's calls to the threads that run them."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, partial, wraps
from threading import Thread
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from ...state.engine import Engine
from ...structs import StoreError
from ..hosting.writer import Mergeable, Writer, contained

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


def _carried(act: Callable[[], R]) -> Callable[[], R]:
    """With the caller's context variables, and with no error that would end a thread or a wait."""
    context = copy_context()
    return lambda: context.run(contained, act)


class Bridge:
    """One thread writes, and shares its commits. Those that wait for a lock hold up no read."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.writer = engine, Writer(engine)
        self._readers = ThreadPoolExecutor(4, "steppe-read")
        self._workers = ThreadPoolExecutor(4, "steppe-work")
        self._writing = Thread(None, self.writer.run, "steppe-write", daemon=True)
        self._writing.start()
        self._starting: set[Future[Any]] = set()
        self.is_closed = False

    def _require_open(self) -> None:
        if self.is_closed:
            raise StoreError(f"the store {self.engine.database.name} is closed")

    def start(self, read: Callable[[], R]) -> "Future[R]":
        """Begin a read that must not see any write which is asked for after it."""
        self._require_open()
        self._starting.add(future := self._readers.submit(read))
        future.add_done_callback(self._starting.discard)
        return future

    async def _admit_write(self) -> None:
        self.engine.turns.refuse_endless_wait()
        for each in self._starting.copy():
            await asyncio.wait([asyncio.wrap_future(each)])
        self._require_open()

    async def read(self, act: Callable[[], R]) -> R:
        self._require_open()
        return await asyncio.wrap_future(self._readers.submit(_carried(act)))

    async def work(self, act: Callable[[], R]) -> R:
        """Run what makes its own commits. If it has begun, cancelling does not end it."""
        await self._admit_write()
        return await asyncio.wrap_future(self._workers.submit(_carried(act)))

    async def write(self, act: Callable[[], R]) -> R:
        """Run one write. If it has begun, cancelling does not end it."""
        await self._admit_write()
        future = asyncio.get_running_loop().create_future()
        carried = act if isinstance(act, Mergeable) else _carried(act)
        return (await self.writer.submit(carried, future))[0]

    def close(self) -> None:
        """Finish all that was asked for. Call it on another thread, once `is_closed` is set."""
        self.writer.stop()
        self._workers.shutdown()
        self._writing.join()
        self._readers.shutdown()


class Bridged(Generic[T_co]):
    """Offers the operations of an object as coroutines."""

    def __init__(self, bridge: Bridge, sync: T_co) -> None:
        self._bridge, self._sync = bridge, sync


Operation = Callable[Concatenate[T, P], R]
AsyncOperation = Callable[Concatenate[Bridged[T], P], Coroutine[Any, Any, R]]


def _bridged(way: Callable[..., Any], operation: Callable[..., Any]) -> Any:
    @wraps(operation)
    async def method(self: Bridged[Any], /, *arguments: Any, **options: Any) -> Any:
        call = _repeatable(partial(operation, self._sync), arguments, options)
        return await way(self._bridge, call)

    return method


def _repeatable(call: Callable[..., R], arguments: Any, options: Any) -> Callable[[], R]:
    """A write whose shared commit fails is made again, and must not find its iterators spent."""
    if not any(isinstance(each, Iterator) for each in (*arguments, *options.values())):
        return partial(call, *arguments, **options)

    @cache
    def listed() -> Callable[[], R] | Exception:
        try:
            given = [_listed(each) for each in arguments]
            return partial(call, *given, **{name: _listed(each) for name, each in options.items()})
        except Exception as error:
            return error

    def run() -> R:
        if isinstance(found := listed(), Exception):
            raise found
        return found()

    return run


def _listed(value: Any) -> Any:
    return [*value] if isinstance(value, Iterator) else value


def reads(operation: Operation[T, P, R]) -> AsyncOperation[T, P, R]:
    """Bridge an operation that writes nothing."""
    return _bridged(Bridge.read, operation)


def writes(operation: Operation[T, P, R]) -> AsyncOperation[T, P, R]:
    """Bridge one that may share its commit with others."""
    return _bridged(Bridge.write, operation)


def works(operation: Operation[T, P, R]) -> AsyncOperation[T, P, R]:
    """Bridge one that makes several commits, or must be in none."""
    return _bridged(Bridge.work, operation)
