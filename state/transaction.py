"""Writing: a transaction holds operations, and each operation takes the next index."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from ..structs import StoreError
from .db import schema as s
from .db.changes import Changes, add_changes
from .snapshot import Snapshot
from .tables.summaries import refresh_jobs
from .view import LATEST_KEYS, Tally, WritableView

_LARGEST_KEPT = 8192
"""The most bytes of keys for which an operation is kept in `LATEST_KEYS`."""
_MOVE_HEAD = sa.update(s.head), tuple(s.head.c.keys()[1:])


class Transaction(WritableView, Snapshot):
    """A snapshot that holds the write lock, and sees its own writes."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._head_before, self._broken = self.head.copy(), False
        self.tallies, self.jobs_written = defaultdict(Tally), 0

    @contextmanager
    def operation(self, now: datetime, cause: str = "") -> Iterator[None]:
        """Group the writes that share an index. One that logs no change uses none."""
        if self._log is not None:
            yield
            return
        self.now, self.time, self._log = now, s.to_column(now), {}
        self.head["last_index"] += 1
        try:
            yield
            self._finish(self._log, cause)
        except BaseException:
            # A refusal comes before any write, and the transaction may go on without it.
            self._broken |= bool(self._log)
            raise
        finally:
            self.head["last_index"] -= not self._log
            self._log = None
            self.tallies.clear()

    def _finish(self, log: Changes, cause: str) -> None:
        refresh_jobs(self)
        self.jobs_written += len(self.tallies)
        if "job" in log:
            log.pop("job_summary", None)  # whoever waits for that waits for jobs too
        if log:
            self.head["last_time"] = self.time
            keys, size = add_changes(self.link, self.head, log, cause)
            if size <= _LARGEST_KEPT:
                LATEST_KEYS.put(self, {self.index: keys})
            else:
                LATEST_KEYS.entries(self).clear()

    @contextmanager
    def joined(self) -> Iterator["Transaction"]:
        """Lend it to an inner call. After an error there, SQLite may have rolled back by itself."""
        self.require_whole()
        index = self.index
        try:
            yield self
        except BaseException as error:
            # What an inner batch wrote before it failed cannot be taken back alone.
            self._broken |= isinstance(error, StoreError) or self.index != index
            raise

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Take back what the block wrote if it raises. A fault of the store still ends it all."""
        head, columns = self.head.copy(), self.columns
        self.link.sql("SAVEPOINT attempt")
        try:
            yield
            self.link.sql("RELEASE attempt")
        except StoreError:
            raise
        except Exception:
            self.link.discard()
            self.link.sql("ROLLBACK TO attempt")
            self.link.sql("RELEASE attempt")
            self.head.update(head)
            self.cached.clear()
            self.caches.roll_back_to(self.index)
            self.columns, self._broken = columns, False
            raise

    def require_whole(self) -> None:
        """Raise StoreError if a step has failed after it wrote."""
        if self._broken:
            raise StoreError("nothing was stored, because a step in the same batch failed")

    def commit(self) -> None:
        if self.head != self._head_before:
            self.link.write_tuples(*_MOVE_HEAD, [tuple(self.head.values())[1:]])
        self.link.commit()
