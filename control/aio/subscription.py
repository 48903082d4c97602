"""Following what is committed, from an event loop."""

import asyncio
from collections import deque
from collections.abc import Collection
from concurrent.futures import Future
from contextlib import ExitStack
from itertools import islice
from typing import Self

from ...structs import Commit, StoreError
from ..reads.waiting import POLL
from ..subscription import Subscription
from .bridge import Bridge, Stir

_PAGE = 20


class AsyncSubscription:
    """An asynchronous iterator of commits. It ends when it or its cluster is closed.

    It holds no thread while it waits, and cancelling a wait loses no commit.
    """

    def __init__(self, bridge: Bridge, since: int | None, kinds: Collection[str] | None) -> None:
        self._bridge, self._index, self._closed = bridge, since, False
        kinds = kinds if isinstance(kinds, str | None) else list(kinds)
        self._source: Future[Subscription] = bridge.start(
            lambda: Subscription(bridge.engine, since, kinds)
        )
        self._ready: deque[Commit] = deque()
        self._reading: asyncio.Task[None] | None = None
        self._exits, self._stir = ExitStack(), Stir()
        self._exits.enter_context(bridge.engine.listening(self._stir))

    @property
    def index(self) -> int:
        """Everything up to here has been handed out. Subscribe from it to resume."""
        if self._index is None:
            if not self._source.done():
                raise StoreError("a subscription from now has an index once it has been awaited")
            self._index = self._source.result().index
        return self._index

    async def get(self, timeout: float | None = None) -> Commit | None:
        """Return the next commit, or None once `timeout` seconds are up or it is closed."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + (float("inf") if timeout is None else timeout)
        while not self._ended:
            if not self._ready:
                await self._read()
            if self._ready:
                self._index = (commit := self._ready.popleft()).index
                return commit
            if (left := deadline - clock()) <= 0:
                break
            await self._stir.within(min(left, POLL))
        return None

    @property
    def _ended(self) -> bool:
        return self._closed or self._bridge.is_closed

    async def _read(self) -> None:
        """The read goes on if its waiter is cancelled, and the next one takes it over."""
        if self._reading is None or (self._reading.done() and not self._reading.exception()):
            self._reading = asyncio.ensure_future(self._fill())
        reading = self._reading
        await asyncio.wait([reading])
        if self._reading is reading:
            self._reading = None
        reading.result()

    async def _fill(self) -> None:
        self._stir.clear()
        try:
            source = await asyncio.wrap_future(self._source)
            self._index = self.index
            commits = iter(lambda: source.get(0), None)
            await self._bridge.read(lambda: self._ready.extend(islice(commits, _PAGE)))
        except StoreError:
            if self._ended:
                return
            raise
        if not self._ready:
            self._index = source.index

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Commit:
        if (commit := await self.get()) is None:
            raise StopAsyncIteration
        return commit

    def close(self) -> None:
        """End it. Whoever waits in `get` or in a loop goes on."""
        self._closed = True
        self._stir.set()
        self._exits.close()
        self._source.add_done_callback(lambda done: done.exception() or done.result().close())

    async def __aenter__(self) -> Self:
        await asyncio.wrap_future(self._source)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
