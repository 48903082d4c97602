"""Waiting for an operation that `waits`, with no thread held in between."""

from collections.abc import Callable
from time import monotonic
from typing import TypeVar

from ..structs import TimedOut
from .calls import NO_ROOM, Call, Overloaded
from .runtime import Runtime

T = TypeVar("T")


async def long_poll(runtime: Runtime, call: Call, look: Callable[[], T], deadline: float) -> T:
    """Call `look` after each change that its TimedOut names. At the deadline, raise that."""

    def attempt() -> T | TimedOut:
        try:
            return look()
        except TimedOut as waiting:
            return waiting.with_traceback(None)

    call.waits = True
    call.give_way()
    found = await runtime.read(attempt)
    while isinstance(found, TimedOut) and monotonic() < deadline:
        topics = set(found.topics)
        with runtime.waiters.waiting(topics, call.departure) as waiter:
            found = await runtime.read(attempt)  # it may have come since the last look
            while isinstance(found, TimedOut) and topics.issuperset(found.topics):
                if not await waiter.wait(deadline - monotonic()) or waiter.released:
                    raise Overloaded(NO_ROOM) if waiter.is_shed else found
                found = await runtime.read(attempt)
    if isinstance(found, TimedOut):
        raise found
    return found
