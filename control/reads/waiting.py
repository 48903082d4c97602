"""Waiting for a commit that gives a read its answer."""

import math
from collections.abc import Callable
from time import monotonic
from typing import TypeVar

from ...state.engine import Engine
from ...structs import Fault, InvalidInput, TimedOut

R = TypeVar("R")
POLL = 0.05
"""Seconds between looks for what other processes wrote. This one's commits are seen at once."""


def deadline_after(timeout: float | None) -> float:
    """Give the `monotonic` time at which a timeout in seconds is up. With None it never is."""
    if timeout is None:
        return math.inf
    if not (isinstance(timeout, int | float) and timeout >= 0):
        raise InvalidInput("the wait", [Fault("timeout", "must be 0 or more seconds, or None")])
    return monotonic() + timeout


def wait_until(engine: Engine, look: Callable[[], R], timeout: float | None) -> R:
    """Call `look` after each commit, until it no longer raises TimedOut or the time is up."""
    deadline = deadline_after(timeout)
    if timeout == 0:
        return look()
    with engine.listening() as stirred:
        while True:
            stirred.clear()
            try:
                return look()
            except TimedOut:
                if (left := deadline - monotonic()) <= 0:
                    raise
            stirred.wait(min(left, POLL))
