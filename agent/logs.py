"""Answering requests for a task's output, at once or when there is more."""

import logging
import os
from contextlib import suppress
from queue import SimpleQueue
from time import monotonic

from ..structs.agents import CHUNK_BYTES, LogAnswer, LogChunk, LogRequest
from .folder import AgentFolder, home_of
from .runner import Runner
from .supervisor.output import LOGS, log_files

log = logging.getLogger("steppe.agent")
_PATIENCE = 60
"""Seconds for which a follower is remembered. One that is still there is asked for again."""
_MOST_ANSWERS = 8


class LogReader:
    """Turns requests into answers."""

    def __init__(self, folder: AgentFolder, runner: Runner) -> None:
        self._folder, self._runner = folder, runner
        self._queue: SimpleQueue[tuple[LogRequest, float] | None] = SimpleQueue()
        self._followers: dict[str, dict[LogRequest, float]] = {}
        """By allocation, those that wait for more, and until when."""

    def ask(self, request: LogRequest) -> None:
        self._queue.put((request, monotonic() + _PATIENCE))

    def stir(self, alloc_id: str) -> None:
        """Look again for an allocation's followers. Call it with the runner's lock held."""
        if alloc_id in self._followers:
            for each in self._followers.pop(alloc_id).items():
                self._queue.put(each)

    def close(self) -> None:
        self._queue.put(None)

    def take(self) -> list[LogAnswer]:
        """Wait for the next answers. Once it is closed, there are none."""
        answers: list[LogAnswer] = []
        while not answers or (len(answers) < _MOST_ANSWERS and not self._queue.empty()):
            if (asked := self._queue.get()) is None:
                return []
            if monotonic() < asked[1]:
                answers += filter(None, [self._answer(*asked)])
        return answers

    def _answer(self, request: LogRequest, until: float) -> LogAnswer | None:
        """Answer, or leave it among the followers. It joins those first, so as to miss nothing."""
        with self._runner.lock:
            run = self._runner.runs.get(request.alloc_id)
            task = run and run.tasks.get(request.task)
            is_over = not task or task.is_dead
            may_wait = request.follow and not (is_over or request.from_end) and request.tail is None
            if task and may_wait:
                self._followers.setdefault(request.alloc_id, {})[request] = until
                if task.link and not self._runner.is_closed:
                    task.link.send("watch")
        if not (run or os.path.isdir(self._folder.of(request.alloc_id))):
            return LogAnswer(request, None)
        chunk = self._read(request, is_over)
        if may_wait and chunk and not chunk.data:
            return None
        with self._runner.lock:
            self._followers.get(request.alloc_id, {}).pop(request, None)
        return LogAnswer(request, chunk)

    def _read(self, request: LogRequest, is_over: bool) -> LogChunk | None:
        """Give None for files that are spoilt, which must not stop the agent."""
        name = f"{home_of(request.task)}.{'stderr' if request.stderr else 'stdout'}"
        stem = f"{self._folder.of(request.alloc_id)}/{LOGS}/{name}"
        try:
            return read_chunk(stem, request, is_over)
        except OSError as error:
            log.warning("%s cannot be read: %s", stem, error.strerror)
            return None


def read_chunk(stem: str, request: LogRequest, is_over: bool) -> LogChunk:
    """Read from a stream. What has been rotated away is passed over."""
    while True:
        with suppress(FileNotFoundError):  # it was rotated meanwhile
            starts = log_files(stem)
            end = starts[-1] + os.lstat(f"{stem}.{starts[-1]}").st_size if starts else 0
            if request.tail is not None:
                offset = _start_of_tail(stem, starts, end, request.tail)
            else:
                offset = end - request.offset if request.from_end else request.offset
            offset = min(max(offset, starts[0] if starts else 0), end)
            data = _read(stem, starts, offset, min(end, offset + CHUNK_BYTES))
            return LogChunk(data, offset + len(data), is_over and offset + len(data) == end)


def _read(stem: str, starts: list[int], low: int, high: int) -> bytes:
    """Read a span. Whatever a task has cut from its own files reads as zeros."""
    parts = []
    for start, after in zip(starts, [*starts[1:], high], strict=False):
        if (size := min(high, after) - (at := max(low, start))) > 0:
            with open(os.open(f"{stem}.{start}", os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
                parts.append(os.pread(file.fileno(), size, at - start).ljust(size, b"\0"))
    return b"".join(parts)


def _start_of_tail(stem: str, starts: list[int], end: int, lines: int) -> int:
    """Find where the last lines start. The very last needs no line break."""
    if not (lines and starts):
        return end
    high = end - 1
    while high > starts[0]:
        data = _read(stem, starts, low := max(starts[0], high - CHUNK_BYTES), high)
        if (found := data.count(b"\n")) >= lines:
            return low + len(data.rsplit(b"\n", lines)[0]) + 1
        lines, high = lines - found, low
    return starts[0]
