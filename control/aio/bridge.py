"""Taking an event loop's calls to the threads that run them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from threading import Event, Thread
from time import monotonic
from typing import Any, TypeVar

from ...state.engine import Engine
from ...structs import StoreError, TimedOut
from ..hosting.writer import Mergeable, Writer, contained
from ..reads.waiting import POLL, deadline_after

R = TypeVar("R")


def _carried(act: Callable[[], R]) -> Callable[[], R]:
    """With the caller's context variables, and with no error that would end a thread or a wait."""
    context = copy_context()
    return lambda: context.run(contained, act)


class Stir(Event):
    """Passes the news of a commit from its thread to a loop, once until it is cleared."""

    def __init__(self) -> None:
        super().__init__()
        self._on_loop, self._loop = asyncio.Event(), asyncio.get_running_loop()

    def set(self) -> None:
        if not self.is_set():
            super().set()
            with suppress(RuntimeError):  # the loop is closed
                self._loop.call_soon_threadsafe(self._on_loop.set)

    def clear(self) -> None:
        self._on_loop.clear()
        super().clear()

    async def within(self, seconds: float) -> None:
        """Wait until it is set, or the time is up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._on_loop.wait()


class Bridge:
    """One thread writes, and shares its commits. Those that wait for a lock hold up no read."""

    def __init__(self, engine: Engine) -> None:
        engine.keep_few_specs()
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

    async def wait(self, look: Callable[[], R], timeout: float | None) -> R:
        """Read after each commit, until that no longer times out. It holds no thread between."""
        deadline, stir = deadline_after(timeout), Stir()
        with self.engine.listening(stir):
            while True:
                stir.clear()
                try:
                    return await self.read(look)
                except TimedOut:
                    if (left := deadline - monotonic()) <= 0:
                        raise
                await stir.within(min(left, POLL))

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
