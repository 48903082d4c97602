"""What takes a hosted cluster's writes: a server's event loop, a program's own, or its threads."""

import asyncio
from collections.abc import Collection
from concurrent.futures import wait
from threading import get_ident
from typing import Protocol

from ...state.topics import Topic
from .writer import Writer

_POLL = 0.1
_TURNS_TO_ARRIVE = 12
"""Of an event loop, which take a request from a new connection to the writer's queue."""


class FrontEnd(Protocol):
    """What a host needs of whatever takes the requests. It calls these from its own threads."""

    thread: int | None = None
    """The one that `flush` waits for, if there is one."""

    def flush(self) -> bool:
        """Wait until every request that has arrived is written. False if no more are taken."""
        ...

    def announce(self, topics: Collection[Topic]) -> None:
        """Wake the requests that wait for these."""


class ThreadsInFront(FrontEnd):
    """A program whose threads write for themselves, so that nothing queues."""

    def flush(self) -> bool:
        return True


class LoopInFront(FrontEnd):
    """An event loop that hands its writes to a `Writer`. While it is stalled, it hears nothing."""

    def __init__(self) -> None:
        self.is_listening = False

    def listen(self, writer: Writer) -> None:
        """Begin, on the running loop."""
        self._writer, self._loop, self.is_listening = writer, asyncio.get_running_loop(), True
        self.thread = get_ident()

    def flush(self) -> bool:
        if self.is_listening and not self._loop.is_closed():
            last = asyncio.run_coroutine_threadsafe(self._write_after_all(), self._loop)
            while self.is_listening and not (wait([last], _POLL).done or self._loop.is_closed()):
                pass
        return self.is_listening and not self._loop.is_closed()

    async def admit_all(self) -> None:
        """Take in the connections that wait, if it has any."""

    async def _write_after_all(self) -> None:
        await self.admit_all()
        for _ in range(_TURNS_TO_ARRIVE):
            await asyncio.sleep(0)
        await self._writer.submit(lambda: None, self._loop.create_future())
