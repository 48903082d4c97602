"""Following what a server commits."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any, Self

from ..control.doors.operation import Effect, deadline_after
from ..structs.errors import StoreError, TimedOut
from .caller import OperationCaller
from .messages import LONGEST_WAIT

if TYPE_CHECKING:
    from ..structs import Commit

_PAGE = 20


class RemoteSubscription:
    """An iterator of commits that waits for the next. It ends when it or its client is closed.

    One thread reads; any may close. After a StoreError it can be read again, and misses nothing.
    """

    def __init__(
        self, caller: OperationCaller, since: int | None, kinds: Collection[str] | None
    ) -> None:
        self._kinds = kinds if isinstance(kinds, str | None) else list(kinds)
        self._caller, self._ready = caller.another(), deque["Commit"]()
        self._index = self._read_to = self._ask("last_change", ()) if since is None else since
        self._read()

    @property
    def index(self) -> int:
        """Everything up to here has been handed out. Subscribe from it to resume."""
        return self._index

    def get(self, timeout: float | None = None) -> Commit | None:
        """Return the next commit, or None once `timeout` seconds are up or it is closed."""
        deadline = deadline_after(None if timeout is None else max(timeout, 0))
        try:
            while not (self._ready or self._read()):
                if (left := deadline - monotonic()) <= 0:
                    return None
                terms = {"kinds": self._kinds, "timeout": min(left, LONGEST_WAIT)}
                with suppress(TimedOut):
                    self._caller.call("wait_for_change", Effect.WAITS, [self._read_to], terms)
        except StoreError:
            if not self._caller.connections.is_closed:
                raise
        if self._caller.connections.is_closed:
            return None
        self._index = (commit := self._ready.popleft()).index
        return commit

    def _ask(self, name: str, *given: Any, **named: Any) -> Any:
        return self._caller.call(name, Effect.READS, given, named)

    def _read(self) -> bool:
        """Read a page. Passing over what is of other kinds keeps a quiet reader within the log."""
        latest = self._ask("last_change", ())
        self._ready += self._ask("commits", self._read_to, kinds=self._kinds, limit=_PAGE)
        if self._ready:
            self._read_to = self._ready[-1].index
        else:
            self._index = self._read_to = max(latest, self._read_to)
        return bool(self._ready)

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
        self._caller.connections.close()

    def __enter__(self) -> Self:
        """Begin a block, at whose end it is closed."""
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
