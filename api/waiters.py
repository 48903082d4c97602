"""The requests that wait for a change. Use it only on the event loop."""

import asyncio
import sys
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from ..control.hosting import REVOCATION, Topic


class WaitingRequest:
    """One blocking query or event stream."""

    def __init__(self) -> None:
        self._stirred = asyncio.Event()
        self.released = False
        """Set once it must not wait: the server is stopping or full, or the caller has left."""
        self.is_shed = False
        """Whether the server has no room for it."""

    def stir(self) -> None:
        self._stirred.set()

    def release(self, _: object = None) -> None:
        self.released = True
        self.stir()

    def shed(self) -> None:
        self.is_shed = True
        self.release()

    async def wait(self, seconds: float) -> bool:
        """Whether anything has happened since the last call, or does within the time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._stirred.wait()
        stirred = self._stirred.is_set()
        self._stirred.clear()
        return stirred


class Waiters:
    """All the requests that wait, by what would wake them. `awaited` is set while any does."""

    def __init__(self, awaited: threading.Event) -> None:
        self._awaited = awaited
        self._by_topic: defaultdict[Topic, set[WaitingRequest]] = defaultdict(set)
        self._all: dict[WaitingRequest, None] = {}
        """Oldest first."""
        self._overheard: dict[int, list[Collection[Topic]]] = {}
        self._most = sys.maxsize
        self._stopping = False

    def __len__(self) -> int:
        return len(self._all)

    @property
    def is_full(self) -> bool:
        return len(self._all) >= self._most

    def keep_at_most(self, most: int) -> None:
        self._most = most
        for waiter in islice(self._all, most, None):
            waiter.shed()

    @contextmanager
    def waiting(
        self,
        topics: Collection[Topic],
        departure: asyncio.Future[None],
        heard: Iterable[Collection[Topic]] = (),
    ) -> Iterator[WaitingRequest]:
        """Enter it before reading the data, or give what was `heard` since, so as to miss none."""
        waiter = WaitingRequest()
        if self.is_full:
            waiter.shed()
            yield waiter
            return
        self._all[waiter] = None
        topics = {*topics, (REVOCATION, "")}  # each then finds out whether its token still holds
        self._awaited.set()
        for topic in topics:
            self._by_topic[topic].add(waiter)
        if not all(map(topics.isdisjoint, heard)):
            waiter.stir()
        if self._stopping:
            waiter.release()
        departure.add_done_callback(waiter.release)
        try:
            yield waiter
        finally:
            departure.remove_done_callback(waiter.release)
            del self._all[waiter]
            self._note_leaving()
            for topic in topics:
                self._by_topic[topic].discard(waiter)
                if not self._by_topic[topic]:
                    del self._by_topic[topic]

    @contextmanager
    def overhearing(self) -> Iterator[list[Collection[Topic]]]:
        """Collect all that is announced in a block, for a look that has yet to name its topics."""
        heard: list[Collection[Topic]] = []
        self._overheard[id(heard)] = heard
        self._awaited.set()
        try:
            yield heard
        finally:
            del self._overheard[id(heard)]
            self._note_leaving()

    def _note_leaving(self) -> None:
        if not (self._all or self._overheard):
            self._awaited.clear()

    def announce(self, topics: Collection[Topic]) -> None:
        for heard in self._overheard.values():
            heard.append(topics)
        for topic in topics:
            for waiter in self._by_topic.get(topic, ()):
                waiter.stir()

    def release_all(self) -> None:
        self._stopping = True
        for waiter in self._all:
            waiter.release()
