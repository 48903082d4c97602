"""Writing: a transaction holds operations, and each operation takes the next index."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from ..structs import StoreError
from ..structs.codec.packing import pack_plain
from ..structs.resources import UNUSED, Usage
from .db import schema as s
from .snapshot import Snapshot
from .tables.alloc_reads import JobKey
from .tables.rows import JobRow, unpack_usage
from .tables.summaries import Tally, refresh_jobs

_LOG = sa.insert(s.changes), tuple(s.changes.c.keys())
_MOVE_HEAD = sa.update(s.head)


class Transaction(Snapshot):
    """A snapshot that holds the write lock, and sees its own writes."""

    now: datetime
    """The time of the present operation."""
    time: int
    """The same, as a column holds it."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._head_before = dict(self.head)
        self._log: dict[tuple[str, bool], dict[Any, Any]] | None = None
        self._broken = False
        self.tallies: defaultdict[JobKey, Tally] = defaultdict(Tally)
        self.jobs_written = 0
        self.last_logged: tuple[int, int] | None = None
        """The index and time of its latest entry in the change log."""
        self.new_jobs: set[JobKey] = set()
        """Those that it has found not to exist. Their rows may still wait to be written."""
        self.known_usage: dict[str, Usage] = {}
        """What it has read from the table `usage`, or written to it."""

    def usage_of(self, node_ids: Collection[str]) -> dict[str, Usage]:
        known = self.known_usage
        table = self.columns.table
        if table.index == self.head["usage_index"]:
            rows = table.fleet.rows
            known.update(
                {
                    key: table.usage[rows[key]]
                    for key in node_ids
                    if key in rows and key not in known
                }
            )
        if unread := [key for key in node_ids if key not in known]:
            known.update(dict.fromkeys(unread, UNUSED) | super().usage_of(unread))
        return {key: known[key] for key in node_ids}

    def _usage_from(self, rows: Sequence[tuple[str, bytes]]) -> dict[str, Usage]:
        known = self.known_usage
        return {key: known.get(key) or unpack_usage(body) for key, body in rows}

    @contextmanager
    def operation(self, now: datetime, cause: str = "") -> Iterator[None]:
        """Writes that share an index. One that logs no change uses none."""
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
        # A run of new jobs reaches the driver in one call for each table.
        if not (cause == "register" and self.tallies and self.tallies.keys() <= self.new_jobs):
            self.link.flush()

    @property
    def has_just_begun(self) -> bool:
        """Whether the present operation has written nothing yet."""
        return self._log == {}

    def log(self, kind: str, bodies: Mapping[Any, Any], *, deleted: bool = False) -> None:
        """Note what is written, by key. Call it first, so that half a write cannot be committed."""
        assert self._log is not None, "writes belong inside an operation"
        if bodies:
            self._log.setdefault((kind, deleted), {}).update(bodies)

    def forget_job(self, key: JobKey) -> None:
        """Call it after any change to a job's row or marks."""
        self.memo.pop((JobRow, key), None)

    @contextmanager
    def joined(self) -> Iterator["Transaction"]:
        """Use it from an inner call. After an error SQLite may have rolled back by itself."""
        self._require_whole()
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
        head, columns = dict(self.head), self.columns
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
            self.memo.clear()
            self.known_usage.clear()
            self.columns, self._broken = columns, False
            raise
        self.link.sql("RELEASE attempt")

    def _require_whole(self) -> None:
        if self._broken:
            raise StoreError("nothing was stored, because a step in the same batch failed")

    def commit(self) -> None:
        self._require_whole()
        if self.head != self._head_before:
            self.link.write(_MOVE_HEAD, [self.head])
        self.link.commit()
