"""Waiting for an operation that `waits`, with no thread held in between."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from time import monotonic
from typing import TypeVar

from ..structs import TimedOut
from .calls import NO_ROOM, Call, Overloaded
from .runtime import Runtime

T = TypeVar("T")
_PAUSE, _LONGEST_PAUSE, _FREE_LOOKS = 0.0005, 0.05, 2
"""Seconds. Each further look in vain adds a pause, so that watching a busy job hardly slows it."""


async def long_poll(runtime: Runtime, call: Call, look: Callable[[], T], deadline: float) -> T:
    """Call `look` after each change that its TimedOut names. At the deadline, raise that."""

    def attempt() -> T | TimedOut:
        try:
            return look()
        except TimedOut as waiting:
            return waiting.with_traceback(None)

    call.waits = True
    call.give_way()
    in_vain = -_FREE_LOOKS
    while True:
        with ExitStack() as stack:
            with runtime.waiters.overhearing() as heard:
                if not isinstance(found := await runtime.read(attempt), TimedOut):
                    return found
                if monotonic() >= deadline:
                    raise found
                topics = set(found.topics)
                waiter = stack.enter_context(runtime.waiters.waiting(topics, call.departure, heard))
            while topics.issuperset(found.topics):
                if not await waiter.wait(deadline - monotonic()) or waiter.released:
                    raise Overloaded(NO_ROOM) if waiter.is_shed else found
                if not isinstance(found := await runtime.read(attempt), TimedOut):
                    return found
                if (in_vain := in_vain + 1) > 0:
                    await asyncio.sleep(min(in_vain * _PAUSE, _LONGEST_PAUSE))
