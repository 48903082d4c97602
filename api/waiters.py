"""The requests that wait for a change. Use it only on the event loop."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

Topic = tuple[str, str]
"""A kind of the change log, with a key or with "" for any."""


class Waiter:
    def __init__(self) -> None:
        self._stirred = asyncio.Event()
        self.released = False
        """Set once there is no point in waiting: the server is stopping, or the caller has left."""

    def stir(self) -> None:
        self._stirred.set()

    def release(self) -> None:
        self.released = True
        self.stir()

    async def wait(self, seconds: float) -> bool:
        """Whether anything has happened since the last call, or does within the time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._stirred.wait()
        stirred = self._stirred.is_set()
        self._stirred.clear()
        return stirred


class Waiters:
    def __init__(self) -> None:
        self._by_topic: defaultdict[Topic, set[Waiter]] = defaultdict(set)
        self._all: set[Waiter] = set()
        self._stopping = False

    def __len__(self) -> int:
        return len(self._all)

    @contextmanager
    def waiting(self, topics: Collection[Topic]) -> Iterator[Waiter]:
        """Enter it before reading the data, so that no change can fall between the two."""
        self._all.add(waiter := Waiter())
        for topic in topics:
            self._by_topic[topic].add(waiter)
        if self._stopping:
            waiter.release()
        try:
            yield waiter
        finally:
            self._all.remove(waiter)
            for topic in topics:
                self._by_topic[topic].discard(waiter)
                if not self._by_topic[topic]:
                    del self._by_topic[topic]

    def announce(self, topics: Iterable[Topic]) -> None:
        for topic in topics:
            for waiter in self._by_topic.get(topic, ()):
                waiter.stir()

    def release_all(self) -> None:
        self._stopping = True
        for waiter in self._all:
            waiter.release()
