"""Following what is committed, by any thread or process."""

from collections import deque
from collections.abc import Collection
from contextlib import ExitStack
from time import monotonic
from typing import Self

from ..state.engine import Engine
from ..state.log import check_start, entries
from ..state.snapshot import Snapshot
from ..structs import Commit, Conflict, StoreError
from .reads.waiting import POLL

_PAGE, _EVENTS_IN_PAGE = 20, 1000
"""The most commits that are read ahead, and the events after which no further one is."""


class Subscription:
    """An iterator of commits that waits for the next. It ends when it or its cluster is closed.

    It reads the store's log, so a slow reader holds up nobody. One thread reads; any may close.
    """

    def __init__(self, engine: Engine, since: int | None, kinds: Collection[str] | None) -> None:
        self._engine = engine
        self._kinds = kinds if isinstance(kinds, str | None) else list(kinds)
        self._require_no_batch()
        with engine.snapshot() as snapshot:
            self._read_to = self._index = snapshot.index if since is None else since
            check_start(snapshot, self._index, self._kinds)
        self._ready: deque[Commit] = deque()
        self._closed, self._exits = False, ExitStack()
        self._stirred = self._exits.enter_context(engine.listening())

    @property
    def index(self) -> int:
        """Everything up to here has been handed out. Subscribe from it to resume."""
        return self._index

    def get(self, timeout: float | None = None) -> Commit | None:
        """Return the next commit, or None once `timeout` seconds are up or it is closed."""
        self._require_no_batch()
        deadline = monotonic() + (float("inf") if timeout is None else timeout)
        while not self._ended:
            self._stirred.clear()
            if self._ready or self._read():
                commit = self._ready.popleft()
                self._index = commit.index
                return commit
            if (left := deadline - monotonic()) <= 0:
                break
            self._stirred.wait(min(left, POLL))
        return None

    def _require_no_batch(self) -> None:
        if self._engine.in_transaction:
            raise Conflict("a subscription gives only what is committed; use it outside the batch")

    @property
    def _ended(self) -> bool:
        return self._closed or self._engine.closed

    def _read(self) -> bool:
        try:
            with self._engine.snapshot() as snapshot:
                found, self._read_to = self._page(snapshot)
        except StoreError:
            if self._ended:
                return False
            raise
        self._ready.extend(found)
        if not found:
            self._index = self._read_to
        return bool(found)

    def _page(self, snapshot: Snapshot) -> tuple[list[Commit], int]:
        """Read the next commits, and return them with the index up to which it has read."""
        found, events = [], 0
        for entry in entries(snapshot, self._read_to, self._kinds, _PAGE):
            found.append(entry.commit())
            if (events := events + entry.size) >= _EVENTS_IN_PAGE or len(found) == _PAGE:
                return found, entry.index
        # Passing over what is of other kinds keeps a quiet subscriber within the log.
        return found, max(snapshot.index, self._read_to)

    def __iter__(self) -> Self:
        """Return itself."""
        return self

    def __next__(self) -> Commit:
        """Wait for the next commit."""
        if (commit := self.get()) is None:
            raise StopIteration
        return commit

    def close(self) -> None:
        """End it, and any wait for a commit. Any thread may call this."""
        self._closed = True
        self._stirred.set()
        self._exits.close()

    def __enter__(self) -> Self:
        """Begin a block, at whose end it is closed."""
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
