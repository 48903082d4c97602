"""Between the event loop and the cluster: the threads that read, and the `ClusterHost` that writes.

The event loop itself never touches the store, so nothing that is slow there can hold it up.
"""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from ..capacity import Provider
from ..control import Cluster
from ..control.hosting import LoopInFront, Topic
from .acceptor import Acceptor
from .bodies import Spools
from .monitoring import Health, Metrics
from .repeats import Repeats
from .waiters import Waiters

T = TypeVar("T")


class Runtime(LoopInFront):
    """All that one server's requests share. It is its host's `FrontEnd`."""

    def __init__(self, cluster: Cluster, address: str, provider: Provider | None) -> None:
        super().__init__()
        self.cluster, self.host = cluster, cluster.host(self, address, provider)
        self.waiters, self.spools = Waiters(self.host.awaited), Spools()
        self.acceptor = Acceptor(self.waiters)
        self.metrics, self.health = Metrics(self.host, self.waiters), Health(self.host)
        self._readers = ThreadPoolExecutor(8, "steppe-read")
        self._lone_reader = ThreadPoolExecutor(1, "steppe-list")
        self._workers = ThreadPoolExecutor(4, "steppe-work")

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run the threads for the length of a block. Enter it on the event loop."""
        self.listen(self.host.writer)
        with Repeats().thinning(), self.host.running():
            try:
                yield
            finally:
                self.is_listening = False
                for pool in (self._readers, self._lone_reader, self._workers):
                    pool.shutdown(wait=False, cancel_futures=True)

    def stop_listening(self) -> None:
        """Answer whoever waits for a change, and take no further node for silent."""
        self.is_listening = False
        self.acceptor.close()
        self.waiters.release_all()

    async def admit_all(self) -> None:
        await self.acceptor.admit_all()

    def announce(self, topics: Collection[Topic]) -> None:
        self._loop.call_soon_threadsafe(self.waiters.announce, topics)

    async def read(self, reader: Callable[[], T], *, alone: bool = False) -> T:
        """Run a read on a thread. Those that take much memory go `alone`, one after another."""
        pool = self._lone_reader if alone else self._readers
        return await self._loop.run_in_executor(pool, reader)

    async def work(self, worker: Callable[[], T]) -> T:
        """Run something slow, on a thread that reads do not need."""
        return await self._loop.run_in_executor(self._workers, worker)

    async def write(self, act: Callable[[], Any]) -> tuple[Any, int]:
        """Run a write, and return its result and the store's index once they are on disk."""
        return await self.host.writer.submit(act, self._loop.create_future())
