"""Passes requests for output to agents, and their answers back. Nothing of it is stored."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from time import monotonic

from ..state.topics import Topic
from ..structs.agents import LogAnswer, LogRequest

Announce = Callable[[Collection[Topic]], None]
_FORGOTTEN = 60
"""Seconds after which a request that no reader has repeated is dropped."""
_FRESH = 2
"""Seconds for which an answer is kept for a reader that may have left."""


def requests_for(node_id: str) -> Topic:
    """Name the topic that tells an agent of new requests."""
    return "log_requests", node_id


def answers_on(alloc_id: str) -> Topic:
    """Name the topic that tells readers of an answer."""
    return "log_answers", alloc_id


class LogRelay:
    """One process's requests and answers. Any thread may use it."""

    def __init__(self, wake_threads: Callable[[], None]) -> None:
        self._guard = threading.Lock()
        self._listeners: list[Announce] = [lambda _: wake_threads()]
        self._serials = count(1)
        self._open: defaultdict[str, dict[LogRequest, int]] = defaultdict(dict)
        """By node, the requests that have no answer yet, each with its serial number."""
        self._asked: dict[LogRequest, tuple[float, str]] = {}
        """When each of those was last asked, and of which node. The oldest is first."""
        self._answers: dict[LogRequest, tuple[float, LogAnswer]] = {}

    @contextmanager
    def announcing(self, announce: Announce) -> Iterator[None]:
        """Have a front end told of each request and answer, for the length of a block."""
        self._listeners = [*self._listeners, announce]
        try:
            yield
        finally:
            self._listeners = [each for each in self._listeners if each is not announce]

    def ask(self, node_id: str, request: LogRequest) -> LogAnswer | None:
        """Take the answer to a request. If there is none yet, see that the agent is asked."""
        with self._guard:
            self._forget_old(now := monotonic())
            if request in self._answers:
                return self._answers.pop(request)[1]
            is_new = self._asked.pop(request, None) is None
            self._asked[request] = now, node_id
            self._open[node_id].setdefault(request, next(self._serials))
        if is_new:
            self._announce([requests_for(node_id)])
        return None

    def requests_after(self, node_id: str, serial: int) -> dict[LogRequest, int]:
        """Give a node's open requests that came after one, with their serial numbers."""
        with self._guard:
            self._forget_old(monotonic())
            return {each: n for each, n in self._open.get(node_id, {}).items() if n > serial}

    def answer(self, node_id: str, answers: Iterable[LogAnswer]) -> None:
        """Keep those answers that were asked of this node."""
        topics = set[Topic]()
        with self._guard:
            self._forget_old(now := monotonic())
            for each in answers:
                if self._open[node_id].pop(each.request, None):
                    del self._asked[each.request]
                    self._answers[each.request] = now, each
                    topics.add(answers_on(each.request.alloc_id))
        self._announce(topics)

    def _announce(self, topics: Collection[Topic]) -> None:
        for announce in self._listeners:
            announce(topics)

    def _forget_old(self, now: float) -> None:
        while self._answers and now - next(iter(self._answers.values()))[0] > _FRESH:
            del self._answers[next(iter(self._answers))]
        while self._asked and now - next(iter(self._asked.values()))[0] > _FORGOTTEN:
            _, node_id = self._asked.pop(request := next(iter(self._asked)))
            del self._open[node_id][request]
