"""Running statements on a SQLite connection, and wording what goes wrong."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from sqlalchemy.dialects import sqlite

from ...structs.errors import Damaged, StoreError
from .database import DAMAGED, NOT_OURS, Database
from .forms import Forms, Row
from .link import NOTHING_STORED, Busy, ConstraintBroken, Link, Unwritable
from .write_queue import Writes

READ_ONLY = "the file or its folder is read-only"
CANNOT_OPEN = "it cannot be opened; check its folder, permissions and disk space"
_CAUSES = {
    sqlite3.SQLITE_FULL: "the disk is full; free some space and try again",
    sqlite3.SQLITE_IOERR: "a read or write failed; the disk may be full or faulty",
    sqlite3.SQLITE_NOTADB: NOT_OURS,
    sqlite3.SQLITE_CORRUPT: DAMAGED,
    sqlite3.SQLITE_READONLY: READ_ONLY,
    sqlite3.SQLITE_CANTOPEN: CANNOT_OPEN,
}
_KINDS = {
    sqlite3.SQLITE_BUSY: Busy,
    sqlite3.SQLITE_CORRUPT: Damaged,
    sqlite3.SQLITE_FULL: Unwritable,
    sqlite3.SQLITE_IOERR: Unwritable,
    sqlite3.SQLITE_READONLY: Unwritable,
}
_CLOSED = sqlite3.connect(":memory:", check_same_thread=False)
_CLOSED.close()


def failure(database: Database, error: sqlite3.Error) -> Exception:
    """Turn the driver's error into Steppe's."""
    if isinstance(error, sqlite3.IntegrityError):
        return ConstraintBroken.of(error, is_duplicate=str(error).startswith("UNIQUE"))
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return database.refusal(_CAUSES.get(code, error), _KINDS.get(code, StoreError))


class SQLiteLink(Link):
    """A link to a SQLite connection. `commit` is called for a transaction that has written."""

    forms = Forms(sqlite.dialect())

    def __init__(
        self, connection: sqlite3.Connection, database: Database, commit: Callable[[Link], None]
    ) -> None:
        super().__init__()
        self._connection, self._database, self._commit_writes = connection, database, commit
        self._changes_before = connection.total_changes
        self._is_whole = True
        self._cursors: list[sqlite3.Cursor] = []

    def close(self) -> None:
        """Also close any list that was left half read, as it would keep its snapshot."""
        self._connection = _CLOSED
        while self._cursors:
            with suppress(sqlite3.Error):
                self._cursors.pop().close()

    def sql(
        self, text: str, values: Sequence[Any] = (), tables: frozenset[str] | None = None
    ) -> list[Row]:
        if due := self._queue.take(tables):
            self._send(due)
        try:
            return self._connection.execute(text, values).fetchall()
        except sqlite3.Error as error:
            raise failure(self._database, error) from error

    def flush(self) -> None:
        self._send(self._queue.take())

    def cursor(self) -> sqlite3.Cursor:
        self._cursors.append(cursor := self._connection.cursor())
        return cursor

    def lent(self) -> AbstractContextManager[None]:
        self.flush()
        return nullcontext()

    def _send(self, due: Sequence[Writes]) -> None:
        # SQLite would commit without the one that fails, and without those after it.
        if not self._is_whole:
            raise StoreError(NOTHING_STORED)
        self._is_whole = False
        for writes in due:
            for text, values in writes.calls():
                self._many(text, values)
        self._is_whole = True

    def _roll_back_to(self, name: str) -> None:
        super()._roll_back_to(name)
        self._is_whole = True

    def _many(self, text: str, rows: Sequence[Sequence[Any]]) -> None:
        try:
            if len(rows) == 1:
                self._connection.execute(text, rows[0])
            else:
                self._connection.executemany(text, rows)
        except sqlite3.Error as error:
            raise failure(self._database, error) from error

    def _pieces(self, text: str, values: Sequence[Any], size: int) -> Iterator[list[Row]]:
        try:
            self._cursors.append(cursor := self._connection.execute(text, values))
            while rows := cursor.fetchmany(size):
                yield rows
        except sqlite3.Error as error:
            raise failure(self._database, error) from error

    def commit(self) -> None:
        self.flush()
        if self._connection is _CLOSED or self._connection.total_changes == self._changes_before:
            super().commit()
        else:
            self._commit_writes(self)

    def stored_bytes(self) -> int:
        return self.sql("PRAGMA page_count")[0][0] * self.sql("PRAGMA page_size")[0][0]

    def damage(self) -> list[str]:
        return [finding for (finding,) in self.sql("PRAGMA integrity_check") if finding != "ok"]
