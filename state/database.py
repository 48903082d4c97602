"""The SQLite file: opening it, taking turns, and wording what goes wrong."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import sleep
from typing import Any

import sqlalchemy as sa
from sqlalchemy import event
from sqlalchemy.exc import ArgumentError

from ..structs import StoreError
from . import schema
from .link import Link

Location = str | os.PathLike[str]

_CAUSES = {
    sqlite3.SQLITE_FULL: "the disk is full; free some space and try again",
    sqlite3.SQLITE_IOERR: "a read or write failed; the disk may be full or faulty",
    sqlite3.SQLITE_NOTADB: "it is not a Steppe store",
    sqlite3.SQLITE_CORRUPT: "the file is damaged or cut short; restore it from a backup",
    sqlite3.SQLITE_READONLY: "the file or its folder is read-only",
    sqlite3.SQLITE_CANTOPEN: "it cannot be opened; check its folder, permissions and disk space",
}
_MOST_IDLE = 5
_HEAD, _HEAD_NAMES = sa.select(schema.head), schema.head.c.keys()


class _Busy(StoreError):
    """Another connection has the lock."""


def _file_of(location: Location) -> str:
    text = os.fspath(location)
    if "://" not in text:
        return text
    try:
        url = sa.make_url(text)
    except (ArgumentError, ValueError):
        raise StoreError("the store's URL cannot be read; write sqlite:///PATH") from None
    if url.get_backend_name() != "sqlite":
        raise StoreError(f"a store must be SQLite, not {url.get_backend_name()}")
    if url.query:
        raise StoreError(f"the store's URL takes no options, got {', '.join(url.query)}")
    return url.database or ":memory:"


class Database:
    def __init__(self, location: Location, *, create: bool) -> None:
        self.name = _file_of(location)
        self._closed = False
        # `:memory:` has no WAL, and so no snapshots; a temporary file stands in for it.
        self._folder = TemporaryDirectory(prefix="steppe-") if self.name == ":memory:" else None
        self._path = (
            Path(self._folder.name, "store.db") if self._folder else Path(self.name).absolute()
        )
        self._engine = sa.create_engine("sqlite://", creator=self._connect, poolclass=sa.NullPool)
        self._idle: list[sqlite3.Connection] = []
        """For transactions. Taking one from SQLAlchemy's pool costs more than a small read."""
        event.listen(self._engine, "handle_error", self._reword)
        try:
            self._open(create)
        except BaseException:
            self.close()
            raise

    def _connect(self) -> sqlite3.Connection:
        # With no isolation level the driver begins nothing itself, so a BEGIN gives a snapshot.
        link = sqlite3.connect(
            self._path,
            timeout=0.25,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
        try:
            link.execute(f"PRAGMA synchronous = {'OFF' if self._folder else 'FULL'}")
            link.execute("PRAGMA cache_size = -32768")
            link.execute("PRAGMA temp_store = MEMORY")
            # The same pages are written again and again, and a checkpoint copies each only once.
            link.execute("PRAGMA wal_autocheckpoint = 8192")
        except sqlite3.Error:
            link.close()
            raise
        return link

    def _open(self, create: bool) -> None:
        missing = StoreError(f"there is no store at {self.name}")
        if os.path.isdir(self._path):  # noqa: PTH112 (Path raises on a name that is too long)
            raise StoreError(f"cannot use the store {self.name}: it is a folder, not a file")
        if not create and not os.path.exists(self._path):  # noqa: PTH110
            raise missing
        with self._connection() as link:
            exists = self._patiently(lambda: self._is_ours(link))
            if not (exists or create):
                raise missing
            # Also for one that exists: a copy made by VACUUM INTO is in another mode.
            self._patiently(lambda: link.exec_driver_sql("PRAGMA journal_mode = WAL").all())
            if exists:
                return
            self._patiently(lambda: link.exec_driver_sql("BEGIN IMMEDIATE"))
            if not self._is_ours(link):
                schema.metadata.create_all(link)
                # To a blocking query the index 0 means "do not wait", so an empty store is at 1.
                row = dict.fromkeys(schema.head.c.keys(), 0)
                row |= {"schema_version": schema.VERSION, "last_index": 1}
                link.execute(sa.insert(schema.head), row)
            link.commit()

    def _is_ours(self, link: sa.Connection) -> bool:
        """False for an empty file. Anything else that is not this format is refused untouched."""
        inspector = sa.inspect(link)
        if not (tables := inspector.get_table_names()):
            return False
        version = None
        if "steppe" in tables and "schema_version" in {
            c["name"] for c in inspector.get_columns("steppe")
        }:
            version = link.scalar(sa.select(schema.head.c.schema_version))
        if version == schema.VERSION:
            return True
        cause = _CAUSES[sqlite3.SQLITE_NOTADB]
        if isinstance(version, int) and version > schema.VERSION:
            cause = f"its format ({version}) is newer than {schema.VERSION}; upgrade Steppe"
        elif isinstance(version, int):
            cause = f"its format ({version}) is older than {schema.VERSION}; start a new store"
        raise StoreError(f"cannot use the store {self.name}: {cause}")

    @contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        with self._patiently(self._engine.connect) as link:
            yield link

    def _patiently(self, step: Callable[[], Any]) -> Any:
        """Wait for a lock until closed. SQLite's own wait is short, so Ctrl-C works."""
        while not self._closed:
            try:
                return step()
            except _Busy:
                sleep(0.002)
        raise StoreError(f"the store {self.name} is closed")

    def _reword(self, context: sa.engine.ExceptionContext) -> None:
        """It sees only this store's errors, and never those of a database of an embedder's own."""
        if isinstance(error := context.original_exception, sqlite3.Error):
            raise self._worded(error) from error

    def _worded(self, error: sqlite3.Error) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        kind = _Busy if code == sqlite3.SQLITE_BUSY else StoreError
        return kind(f"cannot use the store {self.name}: {_CAUSES.get(code, error)}")

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[tuple[Link, dict[str, int]]]:
        """A connection and the head row. Whatever the caller does not commit is rolled back."""
        connection = self._patiently(self._take)
        link = Link(connection, self._worded)
        try:
            self._patiently(lambda: link.sql("BEGIN IMMEDIATE" if write else "BEGIN"))
            heads = self._patiently(lambda: link.rows(_HEAD))
            if len(heads) != 1:
                raise StoreError(
                    f"cannot use the store {self.name}: {_CAUSES[sqlite3.SQLITE_CORRUPT]}"
                )
            yield link, dict(zip(_HEAD_NAMES, heads[0], strict=True))
        finally:
            link.close()
            self._give_back(connection)

    def _take(self) -> sqlite3.Connection:
        try:
            return self._idle.pop()
        except IndexError:
            pass
        try:
            return self._connect()
        except sqlite3.Error as error:
            raise self._worded(error) from error

    def _give_back(self, connection: sqlite3.Connection) -> None:
        try:
            connection.rollback()
        except sqlite3.Error:
            return connection.close()
        self._idle.append(connection)
        return self._close_idle(0 if self._closed else _MOST_IDLE)

    def _close_idle(self, keep: int) -> None:
        with suppress(IndexError):  # another thread took the last
            while len(self._idle) > keep:
                self._idle.pop(0).close()

    def copy_to(self, other: "Database") -> None:
        """Overwrite another store with what is committed in this one."""
        with self._connection() as source, other._connection() as target:
            try:
                source.connection.backup(target.connection.driver_connection)
            except sqlite3.Error as error:
                raise other._worded(error) from error

    def close(self) -> None:
        self._closed = True
        self._close_idle(0)
        if self._folder:
            self._folder.cleanup()
