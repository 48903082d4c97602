"""Waiting for a commit that gives a read its answer."""

from collections.abc import Callable
from threading import Event
from time import monotonic
from typing import TypeVar

from ...state.engine import Engine
from ...state.topics import CommitNews, Topic
from ...structs import TimedOut
from ..doors.operation import deadline_after

R = TypeVar("R")
POLL = 0.05
"""Seconds between looks for what other processes wrote. This one's commits are seen at once."""


def wait_until(engine: Engine, look: Callable[[], R], timeout: float | None) -> R:
    """Call `look` after each change that its TimedOut names, until it returns or the time is up."""
    deadline = deadline_after(timeout)
    if timeout == 0:
        return look()
    stirred, topics = Event(), tuple[Topic, ...]()

    def hear(news: CommitNews | None) -> None:
        if not (news and topics and news.topics.isdisjoint(topics)):
            stirred.set()

    with engine.hearing(hear):
        while True:
            topics = ()  # until the look has named them, any change may count
            stirred.clear()
            try:
                return look()
            except TimedOut as waiting:
                if (left := deadline - monotonic()) <= 0:
                    raise
                topics = waiting.topics
            stirred.wait(min(left, POLL))
