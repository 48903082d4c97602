"""A store in a SQLite file: opening it, its connections, and closing it."""

import os
import shutil
import sqlite3
import stat
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from ...structs.errors import Damaged, InDoubt, StoreError
from . import checkpoints
from .beacon import FileBeacon
from .database import DAMAGED, REOPEN, Database, disown_inherited, keep_for_ever, opened
from .files import IS_SHARED, PATIENCE, SHARED, Files, new_id, size_of, stat_of
from .host_database import HostDatabase
from .link import Busy, Link, Replaced, Row
from .servers import FileLocks
from .sqlite_link import CANNOT_OPEN, READ_ONLY, SQLiteLink, failure
from .watch import Watch, forget_deleted_indexes

_BUSY_AT_FORK: set[str] = set()
"""In this process, SQLite takes these files' locks to be held by a thread that is not there."""


class SQLite(Database):
    """An open store in a file, or for `:memory:`, in a temporary one."""

    dialect_name = "sqlite"

    def __init__(
        self,
        name: str,
        *,
        create: bool,
        migrate: bool = True,
        is_snapshot: bool = False,
        host: HostDatabase | None = None,
    ) -> None:
        self.is_shared = host is not None
        """Whether the file may have a host's tables. Its mode and `user_version` are left alone."""
        self._is_snapshot = is_snapshot
        """A backup that is only read is given no ID, and is not migrated."""
        self._watch: Watch | None = None
        """None for a temporary store, which nobody else can find."""
        self._ending, self._just_wrote = threading.RLock(), False
        super().__init__(name, host)
        # `:memory:` has no WAL, and so no snapshots; a temporary file stands in for it.
        folder = mkdtemp(prefix="steppe-") if name == ":memory:" else None
        self._remove = weakref.finalize(self, _remove, folder, os.getpid()) if folder else None
        self._files = Files(Path(folder, "store.db") if folder else Path(name))
        self.identity, self._read_only = str(self._files.file), None
        self.checkpoints = checkpoints.Checkpoints(self._files.log)
        try:
            with self._worded():
                self._open(create, migrate)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _worded(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise failure(self, error) from error
        except OSError as error:
            raise self.refusal(f"{CANNOT_OPEN} ({error.strerror})") from None

    def _connect(self) -> sqlite3.Connection:
        self._require_in_place()
        with self._worded():
            self._connections.add(connection := self._bare_connection())
        try:
            self._configure(self._link(connection))
        except StoreError:
            self._discard(connection)
            raise
        return connection

    def _bare_connection(self) -> sqlite3.Connection:
        if self._read_only or not (self.host and self.host.can_connect):
            return self._files.connect(self._read_only or "mode=rw")
        connection = self.host.connect()
        if getattr(connection, "autocommit", None) is False:  # from Python 3.12 on
            connection.autocommit = True
            connection.autocommit = vars(sqlite3)["LEGACY_TRANSACTION_CONTROL"]
        connection.isolation_level = None
        connection.execute(f"PRAGMA busy_timeout = {int(1000 * PATIENCE)}")
        return connection

    def _link(self, connection: sqlite3.Connection) -> Link:
        return SQLiteLink(connection, self, self._commit)

    def _configure(self, link: Link) -> None:
        link.sql(f"PRAGMA synchronous = {'OFF' if self._remove else 'FULL'}")
        link.sql("PRAGMA fullfsync = ON")  # macOS's plain fsync leaves it in the drive's cache
        link.sql("PRAGMA cache_size = -65536")
        link.sql("PRAGMA temp_store = MEMORY")
        link.sql("PRAGMA wal_autocheckpoint = 0")
        link.sql(f"PRAGMA journal_size_limit = {checkpoints.LOG_BYTES}")

    @contextmanager
    def _borrowed(self) -> Iterator[sqlite3.Connection]:
        """Lend a connection that is in no transaction."""
        connection = self._take()
        try:
            self._require_in_place()
            yield connection
        finally:
            self._give_back(connection)

    @contextmanager
    def _impatient(self) -> Iterator[Link]:
        with self._borrowed() as connection:
            ((usual,),) = (link := self._link(connection)).sql("PRAGMA busy_timeout")
            link.sql("PRAGMA busy_timeout = 0")
            try:
                yield link
            finally:
                link.sql(f"PRAGMA busy_timeout = {usual}")

    def _begin(self, connection: sqlite3.Connection, write: bool) -> Link:
        if write:
            self.checkpoints.wait()
        self._require_in_place()
        link = self._link(connection)
        link.sql("BEGIN IMMEDIATE" if write else "BEGIN")
        if write:
            self.checkpoints.admit_writer()
        return link

    def _commit(self, link: Link) -> None:
        """Commit what has been written, and return only if it went to the store's own files."""
        self._require_in_place()
        watch = self._watch
        unmarked = watch if watch and not watch.log_is_marked else None
        if unmarked:
            # With its file's ID in it, a log is not taken for that of another file.
            link.sql(f"PRAGMA user_version = {unmarked.id}")
        link.sql("COMMIT")
        if unmarked:
            unmarked.log_is_marked = True
        try:
            self._require_in_place()
        except StoreError as error:
            self._just_wrote = True
            raise InDoubt(f"{error}. The last write may or may not be in it") from None
        self.checkpoints.after_commit(self._impatient)

    def _require_in_place(self) -> None:
        try:
            lost = self._watch and self._watch.look()
        except OSError as error:
            raise self.refusal(f"it cannot be reached: {error.strerror}") from None
        if lost:
            raise self.refusal(f"{lost} while the store was open; {REOPEN}", Replaced)

    def _roll_back(self, connection: sqlite3.Connection) -> bool:
        try:
            connection.rollback()
        except sqlite3.Error:
            return False
        return True

    def _open(self, create: bool, migrate: bool) -> None:
        missing = StoreError(f"there is no store at {self.name}")
        self._require_own_locks()
        found = stat_of(self._files.file)
        if found and not stat.S_ISREG(found.st_mode):
            what = "a folder, not a file" if stat.S_ISDIR(found.st_mode) else "not a plain file"
            raise self.refusal(f"it is {what}")
        if not (found and found.st_size):
            if not create:
                raise missing
            if obstacle := self._files.obstacle():
                raise self.refusal(obstacle)
            self._files.create()
        self._read_only = self._files.options_if_read_only()
        stays = self._is_snapshot or bool(self._read_only)
        if not self.host:  # else the host has it open, and may have set `user_version` in the log
            self._patiently(self._require_own_log)
        with self._linked(write=False) as link:
            exists = self._patiently(self._is_ours, link, migrate or stays)
            if self._is_cut_short(link):
                raise self.refusal(DAMAGED, Damaged)
            if not (exists or create):
                raise missing
            link.commit()
            is_marked = bool(self._patiently(link.sql, IS_SHARED))
            self.is_shared |= is_marked
            if not (exists or self.is_shared):
                self._patiently(self._start_file, link)
            ((has_id,),) = self._patiently(link.sql, "PRAGMA user_version")
        if self._read_only:
            self._unwritable = READ_ONLY
        else:
            if exists and not (has_id or self._is_snapshot or self.is_shared):
                self._close_idle(0)
                self._files.give_id()
            with self._linked(write=False) as link:
                link.commit()
                # Also for one that exists: a copy made by VACUUM INTO is in another mode.
                self._patiently(link.sql, "PRAGMA journal_mode = WAL")
            if self.is_shared and not is_marked:
                with self._linked(write=True) as link:
                    link.sql(f"CREATE TABLE IF NOT EXISTS {SHARED} (unused INTEGER)")
                    link.commit()
        self._patiently(self._start_watch)
        if not exists:
            with self._linked(write=True) as link:
                if not self._is_ours(link):
                    self._create(link)
        if self.is_outdated and not stays:
            self._migrate()

    def _require_own_locks(self) -> None:
        """Refuse or clear what this process has of the file, as SQLite would share its locks."""
        if self.identity in _BUSY_AT_FORK:
            raise self.refusal(
                "it was in use when this process was forked; fork while no call or batch is under "
                'way, or use multiprocessing\'s "spawn"'
            )
        for each in opened():
            if isinstance(each, SQLite) and each.identity == self.identity:
                each.let_go_if_lost()

    def let_go_if_lost(self) -> None:
        """Close the connections to a file that has been deleted or replaced."""
        if self._watch:
            with suppress(StoreError):
                self._require_in_place()
            self._tidy()

    def _require_own_log(self) -> None:
        with self._worded():
            if self._files.has_foreign_log(self._read_only or "mode=ro"):
                raise self.refusal(
                    f"{self._files.log.name} is the log of a file that this one has replaced; stop "
                    "whatever still has that one open, and move the log away"
                )

    def _start_file(self, link: Link) -> None:
        """Make an empty file private, and give it an ID, unless a rival has."""
        link.sql("BEGIN IMMEDIATE")
        try:
            if not self._is_ours(link):
                self._make_private()
            if not size_of(self._files.file):
                self._files.index.unlink(missing_ok=True)  # that of a store which was deleted
                link.sql(f"PRAGMA user_version = {new_id()}")
            link.commit()
        except Busy:
            link.sql("ROLLBACK")
            raise

    def _make_private(self) -> None:
        try:
            self._files.make_private()
        except OSError as error:
            cause = "others can read the empty file, and it cannot be made private"
            raise self.refusal(f"{cause}: {error.strerror}") from None

    def _start_watch(self) -> None:
        if not self._remove:
            with self._worded():
                self._watch = Watch(self._files, self._read_only)

    def _is_cut_short(self, link: Link) -> bool:
        """Whether the last page is short, with no log to make it good. SQLite would read zeros."""
        ((page_size,),) = link.sql("PRAGMA page_size")
        return bool(size_of(self._files.file) % page_size) and not size_of(self._files.log)

    def _format_rows(self, link: Link) -> list[Row] | None:
        if not link.sql("SELECT 1 FROM sqlite_master WHERE type = 'table' LIMIT 1"):
            return None
        columns = {row[1] for row in link.sql("PRAGMA table_info(steppe)")}
        if not columns and (self.host or link.sql(IS_SHARED)):
            return None
        return link.sql("SELECT schema_version FROM steppe") if "schema_version" in columns else []

    def last_index(self) -> int:
        """Read the index of the last operation, in whatever format."""
        with self._linked(write=False) as link:
            return self._patiently(link.sql, "SELECT last_index FROM steppe")[0][0]

    def server_locks(self) -> FileLocks:
        return FileLocks(self._files.path)

    def beacon(self) -> FileBeacon:
        return FileBeacon(self._files.file)

    @contextmanager
    def raw_connection(self) -> Iterator[sqlite3.Connection]:
        """Lend the driver's own connection, in no transaction, and word its errors."""
        with ExitStack() as stack, self._worded():
            yield self._patiently(lambda: stack.enter_context(self._borrowed()))

    def copy_pages_to(self, other: "SQLite") -> None:
        """Overwrite another store with what is committed in this one."""
        with self.raw_connection() as source, other.raw_connection() as target:
            ((own_id,),) = target.execute("PRAGMA user_version")
            source.backup(target)
            target.execute(f"PRAGMA user_version = {own_id}")

    def empty_log(self) -> None:
        """Copy the log into a file that nobody else has open. Closing would tell of no fault."""
        self.checkpoints.wait()
        with self._impatient() as link:
            link.sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def _disown(self) -> None:
        """Close the parent's connections if they are idle, or SQLite would share their locks."""
        watch, self._watch = self._watch, None
        self._ending, self.checkpoints = threading.RLock(), checkpoints.Checkpoints(self._files.log)
        if len(self._idle) < len(self._connections) or (watch and watch.reading.locked()):
            _BUSY_AT_FORK.add(self.identity)
            keep_for_ever(watch)
            super()._disown()
            return
        self._close_idle(0)
        if watch:
            watch.close()

    def _resume(self) -> None:
        with self._ending:
            self._require_own_locks()
            if not self._watch:
                self._start_watch()

    def _tidy(self) -> None:
        watch = self._watch
        if not (watch and (self._closed or watch.lost)):
            super()._tidy()
            return
        with self._ending:
            if len(self._idle) == len(self._connections):
                self._let_go(watch)

    def _let_go(self, watch: Watch) -> None:
        """Close every connection, in the order that `Watch` asks for."""
        with suppress(OSError):
            watch.look()
        if not watch.lost:
            self._watch = None
            watch.close()
        elif not self._read_only:
            for connection in self._idle[:1]:
                with suppress(OSError, sqlite3.Error):
                    watch.salvage(connection, just_wrote=self._just_wrote)
        self._close_idle(0)
        if not self._connections:
            watch.close()
        forget_deleted_indexes()

    def close(self) -> None:
        disown_inherited()
        self.checkpoints.wait()
        super().close()
        if self._remove:
            self._remove()

    def __del__(self) -> None:
        """Close in order. Python might close the witness last, and leave the log behind."""
        if self._watch:
            with suppress(Exception):  # Python may be halfway through its exit
                Database.close(self)


def _remove(folder: str, owner: int) -> None:
    """Delete a temporary store, unless this is a child that was forked from its process."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
