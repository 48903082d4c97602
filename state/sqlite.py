"""The SQLite file: opening it, and wording what goes wrong."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy.dialects import sqlite

from ..structs import StoreError
from .checkpoints import Checkpoints
from .database import DAMAGED, NOT_OURS, Database
from .forms import Forms, Row
from .link import Busy, ConstraintBroken, Link

_CAUSES = {
    sqlite3.SQLITE_FULL: "the disk is full; free some space and try again",
    sqlite3.SQLITE_IOERR: "a read or write failed; the disk may be full or faulty",
    sqlite3.SQLITE_NOTADB: NOT_OURS,
    sqlite3.SQLITE_CORRUPT: DAMAGED,
    sqlite3.SQLITE_READONLY: "the file or its folder is read-only",
    sqlite3.SQLITE_CANTOPEN: "it cannot be opened; check its folder, permissions and disk space",
}
# The same pages are written again and again, and a checkpoint copies each only once.
_AUTOCHECKPOINT = "PRAGMA wal_autocheckpoint = 8192"
_LARGE_COMMIT = 8000
"""After so many rows, the checkpoint is left to a thread."""
_CLOSED = sqlite3.connect(":memory:", check_same_thread=False)
_CLOSED.close()


def _failure(database: Database, error: sqlite3.Error) -> Exception:
    if isinstance(error, sqlite3.IntegrityError):
        return ConstraintBroken(error)
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    kind = Busy if code == sqlite3.SQLITE_BUSY else StoreError
    return database.refusal(_CAUSES.get(code, error), kind)


class SQLiteLink(Link):
    forms = Forms(sqlite.dialect())

    def __init__(self, connection: sqlite3.Connection, database: "SQLite") -> None:
        super().__init__()
        self._connection, self._database = connection, database
        self._written = 0

    def close(self) -> None:
        self._connection = _CLOSED

    def sql(self, text: str, values: Sequence[Any] = ()) -> list[Row]:
        if self._waiting:
            self.flush()
        try:
            return self._connection.execute(text, values).fetchall()
        except sqlite3.Error as error:
            raise _failure(self._database, error) from error

    def _many(self, text: str, rows: Sequence[Sequence[Any]]) -> None:
        self._written += len(rows)
        try:
            self._connection.executemany(text, rows)
        except sqlite3.Error as error:
            raise _failure(self._database, error) from error

    def _pieces(self, text: str, values: Sequence[Any], size: int) -> Iterator[list[Row]]:
        try:
            with closing(self._connection.execute(text, values)) as cursor:
                while rows := cursor.fetchmany(size):
                    yield rows
        except sqlite3.Error as error:
            raise _failure(self._database, error) from error

    def commit(self) -> None:
        self.flush()
        if self._written < _LARGE_COMMIT:
            super().commit()
            return
        self.sql("PRAGMA wal_autocheckpoint = 0")
        try:
            super().commit()
        finally:
            self.sql(_AUTOCHECKPOINT)
        self._database.checkpoints.begin()

    def damage(self) -> list[str]:
        return [finding for (finding,) in self.sql("PRAGMA integrity_check") if finding != "ok"]


class SQLite(Database):
    def __init__(self, name: str, *, create: bool) -> None:
        super().__init__(name)
        self.checkpoints = Checkpoints(self._checkpoint)
        # `:memory:` has no WAL, and so no snapshots; a temporary file stands in for it.
        self._folder = TemporaryDirectory(prefix="steppe-") if name == ":memory:" else None
        self._path = Path(self._folder.name, "store.db") if self._folder else Path(name).absolute()
        try:
            self._open(create)
        except BaseException:
            self.close()
            raise

    def _connect(self) -> sqlite3.Connection:
        try:
            # With no isolation level the driver begins nothing itself, so a BEGIN gives a snapshot.
            connection = sqlite3.connect(
                self._path,
                timeout=0.25,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=512,
            )
        except sqlite3.Error as error:
            raise _failure(self, error) from error
        try:
            self._configure(SQLiteLink(connection, self))
        except StoreError:
            connection.close()
            raise
        return connection

    def _configure(self, link: Link) -> None:
        link.sql(f"PRAGMA synchronous = {'OFF' if self._folder else 'FULL'}")
        link.sql("PRAGMA cache_size = -65536")
        link.sql("PRAGMA temp_store = MEMORY")
        link.sql(_AUTOCHECKPOINT)

    def _checkpoint(self) -> None:
        with closing(self._connect()) as connection:
            SQLiteLink(connection, self).sql("PRAGMA wal_checkpoint(PASSIVE)")

    def _begin(self, connection: sqlite3.Connection, write: bool) -> Link:
        if write:
            self.checkpoints.wait()  # the log then starts over, and does not grow
        link = SQLiteLink(connection, self)
        link.sql("BEGIN IMMEDIATE" if write else "BEGIN")
        return link

    def _roll_back(self, connection: sqlite3.Connection) -> bool:
        try:
            connection.rollback()
        except sqlite3.Error:
            return False
        return True

    def _open(self, create: bool) -> None:
        missing = StoreError(f"there is no store at {self.name}")
        if os.path.isdir(self._path):  # noqa: PTH112 (Path raises on a name that is too long)
            raise self.refusal("it is a folder, not a file")
        if not create and not os.path.exists(self._path):  # noqa: PTH110
            raise missing
        with self._linked(write=False) as link:
            exists = self._patiently(self._is_ours, link)
            if self._is_cut_short(link):
                raise self.refusal(DAMAGED)
            if not (exists or create):
                raise missing
            link.commit()
            # Also for one that exists: a copy made by VACUUM INTO is in another mode.
            self._patiently(link.sql, "PRAGMA journal_mode = WAL")
        if not exists:
            with self._linked(write=True) as link:
                if not self._is_ours(link):
                    self._create(link)

    def _is_cut_short(self, link: Link) -> bool:
        """SQLite would read the rest of the last page as zeros. Only its log can make that good."""
        ((page_size,),) = link.sql("PRAGMA page_size")
        log = Path(f"{self._path.resolve()}-wal")
        return bool(self._path.stat().st_size % page_size) and not (
            log.exists() and log.stat().st_size
        )

    def _is_ours(self, link: Link) -> bool:
        """False for an empty file. Anything else that is not this format is refused untouched."""
        if not link.sql("SELECT 1 FROM sqlite_master WHERE type = 'table' LIMIT 1"):
            return False
        columns = {row[1] for row in link.sql("PRAGMA table_info(steppe)")}
        rows = link.sql("SELECT schema_version FROM steppe") if "schema_version" in columns else []
        self._require_format(rows[0][0] if rows else None)
        return True

    def copy_pages_to(self, other: "SQLite") -> None:
        """Overwrite another store with what is committed in this one."""
        with (
            closing(self._patiently(self._connect)) as source,
            closing(other._patiently(other._connect)) as target,
        ):
            try:
                source.backup(target)
            except sqlite3.Error as error:
                raise _failure(other, error) from error

    def close(self) -> None:
        self.checkpoints.wait()
        super().close()
        if self._folder:
            self._folder.cleanup()
