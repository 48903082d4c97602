"""`AsyncCluster`: opening and closing it, and what it has besides the operations."""

import asyncio
import inspect
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Generator,
)
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from typing import Any, ParamSpec, Self, TypeVar

from ...capacity import Provider
from ...structs.events import EventKind
from ..batch import Batch
from ..cluster import Cluster
from ..hosting.front_ends import LoopInFront
from .bridge import Bridge
from .operations import AsyncCapacity, AsyncOperations
from .subscription import AsyncSubscription

P = ParamSpec("P")
R = TypeVar("R")
_UNFINISHED = Awaitable, Generator, AsyncGenerator


async def _to_the_end(act: Callable[[], R], undo: Callable[[R], object] | None = None) -> R:
    """Run something on a thread. A cancellation waits for its end, and has it undone."""
    running, cancelled = asyncio.get_running_loop().run_in_executor(None, act), None
    while not running.done():
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        if undo and not running.exception():
            await _to_the_end(partial(undo, running.result()))
        raise cancelled
    return running.result()


def _opener(
    opens: Callable[P, Cluster],
) -> "Callable[P, Coroutine[Any, Any, AsyncCluster]]":
    async def open(*arguments: P.args, **options: P.kwargs) -> "AsyncCluster":
        """Open a store, with the arguments of `Cluster.open`."""
        return AsyncCluster(await _to_the_end(partial(opens, *arguments, **options), Cluster.close))

    vars(open)["__signature__"] = inspect.signature(opens).replace(return_annotation="AsyncCluster")
    return open


class AsyncCluster(AsyncOperations):
    """A `Cluster` for asyncio. Each operation is a coroutine that runs on a thread.

    Writes that arrive together share a commit, and one that fails takes no other with it. A write
    that is cancelled has either not begun, or is made whole.
    """

    open = staticmethod(_opener(Cluster.open))

    def __init__(self, cluster: Cluster) -> None:
        """Take over a cluster that is open. Closing this closes that."""
        super().__init__(Bridge(cluster._engine), cluster)  # noqa: SLF001
        self._schedulers: set[Callable[[], None]] = set()
        """What stops each."""

    @property
    def sync(self) -> Cluster:
        """The `Cluster` underneath, for threads and for `run_batch`. Its calls block."""
        return self._sync

    @property
    def capacity(self) -> AsyncCapacity:
        """The operations on node arrays, and on which of their nodes to start and stop."""
        return AsyncCapacity(self._bridge, self._sync.capacity)

    async def index(self) -> int:
        """Return the index of the latest write."""
        return await self._bridge.read(lambda: self._sync.index)

    async def run_batch(self, work: Callable[[Cluster, Batch], R]) -> R:
        """Call a function once, on a thread and inside a `Cluster.batch` of its own."""

        def run() -> R:
            with self._sync.batch() as batch:
                if isinstance(result := work(self._sync, batch), _UNFINISHED):
                    getattr(result, "close", bool)()
                    raise TypeError("a batch's function cannot be async, or a generator")
                return result

        return await self._bridge.work(run)

    def subscribe(
        self, since: int | None = None, *, kinds: Collection[EventKind] | None = None
    ) -> AsyncSubscription:
        """Follow the commits after an index, or else from now on."""
        return AsyncSubscription(self._bridge, since, kinds)

    @asynccontextmanager
    async def scheduling(self, provider: Provider | None = None) -> AsyncIterator[None]:
        """Settle in the background for the length of a block. See `Cluster.scheduling`."""
        await self._bridge.work(lambda: None)
        writer, threads = self._bridge.writer, ExitStack()
        (front_end := LoopInFront()).listen(writer)

        def start() -> None:
            threads.enter_context(self._sync.host(front_end, None, provider, writer).running())

        def stop() -> None:
            front_end.is_listening = False
            threads.close()

        self._schedulers.add(stop)
        try:
            await _to_the_end(start)
            yield
        finally:
            self._schedulers.discard(stop)
            await _to_the_end(stop)

    async def close(self) -> None:
        """Stop scheduling, finish the calls that were made, and close the store."""

        def close(stops: Collection[Callable[[], None]]) -> None:
            for stop in stops:
                stop()
            self._bridge.close()
            self._sync.close()

        if not self._bridge.is_closed:
            self._bridge.is_closed = True
            await _to_the_end(partial(close, [*self._schedulers]))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
