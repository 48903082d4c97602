"""Waiting for a commit that gives a read its answer."""

from collections.abc import Callable
from time import monotonic
from typing import TypeVar

from ...state.engine import Engine
from ...structs import TimedOut
from ..doors.operation import deadline_after

R = TypeVar("R")
POLL = 0.05
"""Seconds between looks for what other processes wrote. This one's commits are seen at once."""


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
