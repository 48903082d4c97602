"""Writing: a transaction holds operations, and each operation takes the next index."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from ..structs import StoreError
from ..structs.codec.packing import pack_plain
from .db import schema as s
from .snapshot import Snapshot
from .tables.summaries import refresh_jobs
from .view import Tally, WritableView

_LOG = sa.insert(s.changes), tuple(s.changes.c.keys())
_MOVE_HEAD = sa.update(s.head)


class Transaction(WritableView, Snapshot):
    """A snapshot that holds the write lock, and sees its own writes."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._head_before, self._broken = self.head.copy(), False
        self.tallies, self.jobs_written = defaultdict(Tally), 0
        self.last_logged: tuple[int, int] | None = None
        """The index and time of its latest entry in the change log."""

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

    def _finish(self, log: dict[tuple[str, bool], dict[Any, Any]], cause: str) -> None:
        refresh_jobs(self)
        self.jobs_written += len(self.tallies)
        if ("job", False) in log:
            log.pop(("job_summary", False), None)  # whoever waits for that waits for jobs too
        index, when = self.index, (self.time, cause)
        rows = [
            (index, kind, deleted, *when, pack_plain([*each]), pack_plain([*each.values()]))
            for (kind, deleted), each in log.items()
        ]
        self.link.write_tuples(*_LOG, rows)
        if rows:
            self.last_logged = index, self.time
        self.link.flush()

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
        except StoreError:
            raise
        except Exception:
            self.link.discard()
            self.link.sql("ROLLBACK TO attempt")
            self.link.sql("RELEASE attempt")
            self.head.update(head)
            self.cached.clear()
            self.known_usage.clear()
            self.columns, self._broken = columns, False
            raise
        self.link.sql("RELEASE attempt")

    def require_whole(self) -> None:
        """Raise StoreError if a step has failed after it wrote."""
        if self._broken:
            raise StoreError("nothing was stored, because a step in the same batch failed")

    def commit(self) -> None:
        if self.head != self._head_before:
            self.link.write(_MOVE_HEAD, [self.head])
        self.link.commit()
