"""Copying tasks' output from a server to this process's own."""

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from queue import Queue
from time import sleep
from typing import NamedTuple

from ...client import Client
from ...structs import Allocation, Conflict, TimedOut
from ...structs.agents import LogChunk
from ..common import terminal
from .progress import RETRY_SECONDS, patiently

_MOST_AT_ONCE = 128
"""Each stream takes a thread and a connection. Others wait their turn, and lose nothing by it."""
_LONGEST_LINE = 65_536
_ROTATED = "its node keeps only the latest, as the task's logs block says"


class TaskOutput(NamedTuple):
    """One of a task's two streams. Its lines start with the `label`, if it has one."""

    alloc: Allocation
    task: str
    stderr: bool
    label: str = ""
    tail: int | None = None

    def so_far(self, client: Client) -> Iterator[bytes]:
        """Yield what the task has written by now, however fast it goes on."""
        read = partial(client.read_log, self.alloc.id, self.task, stderr=self.stderr)
        chunk = read(tail=self.tail)
        yield chunk.data
        end = read(from_end=True).offset if chunk.data and not chunk.ended else 0
        while chunk.data and not chunk.ended and chunk.offset < end:
            chunk = read(offset=chunk.offset)
            yield chunk.data

    def to_its_end(self, client: Client, tell: Callable[[str], object]) -> Iterator[bytes]:
        """Yield what the task writes, until it has ended. `tell` hears of a gap in that."""
        chunk = self._next(client, 0, self.tail)
        offset = 0 if self.tail is None else chunk.offset - len(chunk.data)
        while True:
            if chunk.offset - len(chunk.data) > offset:
                tell(f'some output of "{self.alloc.name}" is missing: {_ROTATED}')
            yield chunk.data
            if chunk.ended:
                return
            chunk = self._next(client, offset := chunk.offset, None)

    def _next(self, client: Client, offset: int, tail: int | None) -> LogChunk:
        """Wait for a node that is out of reach, for as long as the allocation may come back."""
        where = {"stderr": self.stderr, "offset": offset, "tail": tail, "follow": True}
        read = partial(client.read_log, self.alloc.id, self.task, **where)
        while True:
            try:
                return patiently(read, tells=False)
            except TimedOut:
                continue
            except Conflict:
                if patiently(partial(client.allocation, self.alloc.id), tells=False).terminal:
                    raise
                sleep(RETRY_SECONDS)

    def labelled(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Give whole lines, each after the label. With no label, give the bytes as they come."""
        if not self.label:
            yield from pieces
            return
        start, rest = f"[{self.label}] ".encode(), b""
        for piece in pieces:
            lines = (rest + piece).splitlines(keepends=True)
            # A carriage return may be half of a line's end, so a progress bar is one step behind.
            rest = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
            if len(rest) > _LONGEST_LINE:
                lines, rest = [*lines, rest + b"\n"], b""
            yield b"".join(start + line for line in lines)
        if rest:
            yield start + rest + b"\n"


class OutputStreams:
    """Follows several streams at once. Its threads end with the process."""

    def __init__(self, client: Client, *, if_unread: Callable[[], object] = lambda: None) -> None:
        """`if_unread` is called once, if whoever reads this process's output leaves."""
        self._client, self._threads, self._if_unread = client, 0, if_unread
        self._waiting = Queue[tuple[TaskOutput, bool]]()
        self._writing = threading.Lock()
        self.troubles: set[str] = set()
        """Why some output could not be shown. Each has been told."""
        self.reader_left = threading.Event()

    def add(self, output: TaskOutput, *, to_stderr: bool = False) -> None:
        """Follow one more."""
        self._waiting.put((output, to_stderr))
        if self._threads < min(self._waiting.unfinished_tasks, _MOST_AT_ONCE):
            self._threads += 1
            threading.Thread(target=self._work, name="steppe-output", daemon=True).start()

    def finish(self) -> None:
        """Wait until all have ended."""
        self._waiting.join()

    def _work(self) -> None:
        while True:
            try:
                self._copy(*self._waiting.get())
            except Exception as error:  # the thread must live, or `finish` would never return
                self._tell(str(error))
            finally:
                self._waiting.task_done()

    def _tell(self, trouble: str) -> None:
        with self._writing:
            if trouble not in self.troubles:
                self.troubles.add(trouble)
                terminal.warn(trouble)

    def _copy(self, output: TaskOutput, to_stderr: bool) -> None:
        for data in filter(None, output.labelled(output.to_its_end(self._client, self._tell))):
            with self._writing:
                if not (terminal.relay(data, err=to_stderr) or self.reader_left.is_set()):
                    self.reader_left.set()
                    self._if_unread()
            if self.reader_left.is_set() and not to_stderr:
                return
