"""Waiting for an operation that `waits`, with no thread held in between."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import TypeVar

from ..structs import TimedOut
from .calls import NO_ROOM, Overloaded
from .runtime import Runtime

T = TypeVar("T")


async def long_poll(
    runtime: Runtime, look: Callable[[], T], deadline: float, departure: asyncio.Future[None]
) -> T:
    """Call `look` after each change that its TimedOut names. At the deadline, raise that."""

    def attempt() -> T | TimedOut:
        try:
            return look()
        except TimedOut as waiting:
            return waiting.with_traceback(None)

    found = await runtime.read(attempt)
    while isinstance(found, TimedOut) and monotonic() < deadline:
        topics = set(found.topics)
        with runtime.waiters.waiting(topics, departure) as waiter:
            found = await runtime.read(attempt)  # it may have come since the last look
            while isinstance(found, TimedOut) and topics.issuperset(found.topics):
                if not await waiter.wait(deadline - monotonic()) or waiter.released:
                    raise Overloaded(NO_ROOM) if waiter.is_shed else found
                found = await runtime.read(attempt)
    if isinstance(found, TimedOut):
        raise found
    return found
