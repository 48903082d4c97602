"""Writing: a transaction holds operations, and each operation takes the next index."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from ..structs import StoreError
from ..structs.frozen import EMPTY
from .db import schema as s
from .db.changes import Changes, add_changes
from .db.link import NOTHING_STORED
from .snapshot import Snapshot
from .tables.gates.keeping import finish_jobs
from .times import to_column
from .view import LATEST_KEYS, Columns, Tally, WritableView

_LARGEST_KEPT = 8192
"""The most bytes of keys for which an operation is kept in `LATEST_KEYS`."""
_MOVE_HEAD = sa.update(s.head), tuple(s.head.c.keys()[1:])


class Mark(NamedTuple):
    """What a transaction had in memory at a savepoint."""

    head: s.Head
    columns: Columns
    news: int


class Transaction(WritableView, Snapshot):
    """A snapshot that holds the write lock, and sees its own writes."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._head_before, self.is_broken = self.head.copy(), False
        self.tallies, self.jobs_written = defaultdict(Tally), 0
        self.news: list[tuple[int, str, tuple[object, ...]]] = []

    def tell(self, level: int, message: str, *arguments: object) -> None:
        """Have a message logged if, and when, what is written now commits."""
        self.news.append((level, message, arguments))

    def operation(self, now: datetime, cause: str = "") -> AbstractContextManager["Transaction"]:
        """Group the writes that share an index. One that logs no change uses none."""
        return nullcontext(self) if self._log is not None else self._operation(now, cause)

    @contextmanager
    def _operation(self, now: datetime, cause: str) -> Iterator["Transaction"]:
        self.now, self.time, self._log = now, to_column(now), {}
        self.head["last_index"] += 1
        try:
            yield self
            self._finish(self._log, cause)
        except BaseException:
            # A refusal comes before any write, and the transaction may go on without it.
            self.is_broken |= bool(self._log)
            raise
        finally:
            self.head["last_index"] -= not self._log
            self._log = None
            self.tallies.clear()

    def _finish(self, log: Changes, cause: str) -> None:
        finish_jobs(self)
        self.jobs_written += len(self.tallies)
        if "job" in log:  # whoever waits for a summary waits for its job too
            summaries = log.pop("job_summary", EMPTY)
            if others := {key: None for key in summaries if key not in log["job"]}:
                log["job_summary"] = others
        if log:
            self.head["last_time"] = self.time
            keys, size = add_changes(self.link, self.head, log, cause)
            if size <= _LARGEST_KEPT:
                LATEST_KEYS.put(self, {self.index: keys})
            else:
                LATEST_KEYS.entries(self).clear()

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Take back what the block wrote if it raises. A fault of the store still ends it all.

        So does a write that the database refuses, unless the block has flushed it.
        """
        mark, savepoint = self.mark(), self.link.savepoint()
        try:
            yield
        except BaseException as error:
            if isinstance(error, StoreError) or not isinstance(error, Exception):
                self.link.release(savepoint)
                raise
            self.link.roll_back(savepoint)
            self.return_to(mark)
            raise
        self.link.release(savepoint)

    def mark(self) -> Mark:
        return Mark(self.head.copy(), self.columns, len(self.news))

    def return_to(self, mark: Mark) -> None:
        """Forget what was written since a mark, once the database has rolled that back."""
        self.head.update(mark.head)
        del self.news[mark.news :]
        self.cached.clear()
        self.caches.roll_back_to(self.index)
        self.columns, self.is_broken = mark.columns, False

    def require_whole(self) -> None:
        """Raise StoreError if a step has failed after it wrote."""
        if self.is_broken:
            raise StoreError(NOTHING_STORED)

    def commit(self) -> None:
        if self.head != self._head_before:
            self.link.write_tuples(*_MOVE_HEAD, [tuple(self.head.values())[1:]])
        self.link.commit()


class JoinedTransaction:
    """Lends a transaction to an inner call. A class, as a generator costs several times as much."""

    __slots__ = ("_index", "_tx")

    def __init__(self, tx: Transaction) -> None:
        self._tx, self._index = tx, tx.index

    def __enter__(self) -> Transaction:
        self._tx.require_whole()
        return self._tx

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # After a StoreError, SQLite may have rolled back by itself. And what an inner batch wrote
        # before it failed cannot be taken back alone.
        if error is not None and (isinstance(error, StoreError) or self._tx.index != self._index):
            self._tx.is_broken = True
