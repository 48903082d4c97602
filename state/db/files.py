"""A SQLite store's files: the file itself, its log (`-wal`) and the log's index (`-shm`).

Closing any descriptor of the file or the index would release this process's locks on it. So once
they are in use they are opened only through SQLite, or never closed.
"""

import os
import secrets
import sqlite3
import stat
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from ...structs.codec.sqlite_files import ENDINGS

_LOG_MAGIC, _INDEX_PIECE, _UNUSED_INDEX = b"\x37\x7f\x06", 32_768, 3
PATIENCE = 0.25
"""Seconds for which a connection waits for a lock, before it is asked again."""
SHARED = "steppe_shared"
"""An empty table, which a file has if the store shares it with a host's tables."""
IS_SHARED = f"SELECT 1 FROM sqlite_master WHERE name = '{SHARED}'"
_CREATING = threading.Lock()
_NOW_UNREADABLE = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR)


class Marks(NamedTuple):
    """What tells one store from another, and from an earlier copy of itself."""

    id: int | None
    """Random, and kept as SQLite's `user_version`. 0 until it is given one; for no store, None."""
    last_index: int
    """0 if it cannot be read."""
    is_shared: bool = False
    """Whether the file is a host's, whose own `user_version` is then no ID."""


def new_id() -> int:
    """Draw an ID for a store."""
    return secrets.randbelow(2**31 - 1) + 1


def marks_of(connection: sqlite3.Connection) -> Marks:
    """Read a store's marks. It raises only if trying again later could give an answer."""
    found = Marks(None, 0)
    try:
        found = Marks(connection.execute("PRAGMA user_version").fetchone()[0], 0)
        found = found._replace(is_shared=bool(connection.execute(IS_SHARED).fetchall()))
        rows = connection.execute("SELECT last_index FROM steppe").fetchall()
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _NOW_UNREADABLE:
            raise
        return found
    return found._replace(last_index=rows[0][0]) if rows else found


def stat_of(path: str | Path) -> os.stat_result | None:
    """Return a file's status, or None if there is no such file."""
    try:
        return os.stat(path)  # noqa: PTH116 (each commit takes several, and Path's is slower)
    except (FileNotFoundError, NotADirectoryError):
        return None


def size_of(path: Path) -> int:
    """Return a file's size, which is 0 if there is no such file."""
    return found.st_size if (found := stat_of(path)) else 0


class Files:
    """The paths of a store's files, and the checks that come before SQLite opens them."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        """As it was named. SQLite keeps the log beside the file that a link leads to."""
        self.file = Path(os.path.realpath(path))
        self.log, self.index, self._journal = (Path(f"{self.file}{end}") for end in ENDINGS)

    def connect(self, options: str) -> sqlite3.Connection:
        # With no isolation level the driver begins nothing itself, so a BEGIN gives a snapshot.
        connection = sqlite3.connect(
            f"{self.file.as_uri()}?{options}",
            uri=True,
            timeout=PATIENCE,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
        if "unix-none" in options:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # the index is then in memory
        return connection

    def obstacle(self) -> str | None:
        """Say why a store here would destroy another file, or be destroyed by another store."""
        for ending in ENDINGS:
            base = str(self.file).removesuffix(ending)
            if base != str(self.file) and os.path.isfile(base):  # noqa: PTH113
                return f"SQLite would take it for a part of {Path(base).name}; give another name"
        # A rival that is making the store has made the file before the others.
        foreign = {
            self.log: size_of(self.log) and not self._has_log(),
            self.index: size_of(self.index) % _INDEX_PIECE > _UNUSED_INDEX,
            self._journal: size_of(self._journal) and not self.file.exists(),
        }
        names = [path.name for path, is_foreign in foreign.items() if is_foreign]
        if names and not size_of(self.file):
            return f"SQLite would delete {names[0]}; move that away, or give another name"
        return None

    def _has_log(self) -> bool:
        with suppress(FileNotFoundError), self.log.open("rb") as log:
            return log.read(len(_LOG_MAGIC)) == _LOG_MAGIC
        return False

    def create(self) -> None:
        """Make the file if there is none, for its owner alone. SQLite gives the others its mode."""
        if (log := stat_of(self.log)) and log.st_size and not size_of(self.file):
            # SQLite is about to delete it, with the last commits of a file that was moved.
            with suppress(FileExistsError, FileNotFoundError):
                self.place_for_lost(log).hardlink_to(self.log)
        with _CREATING, suppress(FileExistsError):
            self.file.touch(0o600, exist_ok=False)

    def give_id(self) -> None:
        """Give a store an ID if it has none. While another has it open, it waits for a later call.

        It is written past the log, or a crash could leave a file and a log whose IDs differ.
        """
        with suppress(sqlite3.Error), closing(self.connect("mode=rw")) as connection:
            connection.execute("PRAGMA busy_timeout = 0")
            connection.execute("PRAGMA fullfsync = ON")
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            if connection.execute("PRAGMA journal_mode = DELETE").fetchall() == [("delete",)]:
                if marks_of(connection).id == 0:
                    connection.execute(f"PRAGMA user_version = {new_id()}")
                connection.execute("PRAGMA journal_mode = WAL").fetchall()

    def place_for_lost(self, log: os.stat_result) -> Path:
        """Name the place in which to keep a log whose file has gone."""
        return Path(f"{self.log}.lost-{log.st_ino}")

    def make_private(self) -> None:
        """Shut others out of a file that was there already, and is about to become a store."""
        for path in (self.file, self.log, self.index):
            if (found := stat_of(path)) and found.st_mode & 0o077:
                path.chmod(stat.S_IMODE(found.st_mode) & 0o700)

    def options_if_read_only(self) -> str | None:
        """Say how to open a store for which SQLite could not make a log or an index, or None."""
        in_use = self.log.exists() and self.index.exists()
        if _is_writable(self.file) and (in_use or _is_writable(self.file.parent)):
            return None
        if in_use:
            return "mode=ro"
        return "mode=ro&vfs=unix-none" if size_of(self.log) else "immutable=1"

    def marks_without_log(self) -> Marks:
        with closing(self.connect("immutable=1")) as connection:
            # Halfway through a checkpoint, the file may be shorter than its header says.
            connection.execute("PRAGMA writable_schema = ON")
            return marks_of(connection)

    def has_foreign_log(self, options: str) -> bool:
        """Whether the log was left by a file that this one has replaced."""
        # The file may be given its ID in the middle of one look, but not of two.
        return not (self._fits_log(options) or self._fits_log(options))

    def _fits_log(self, options: str) -> bool:
        if not (size_of(self.log) and size_of(self.file)):
            return True
        alone = self.marks_without_log()
        with closing(self.connect(options)) as connection:
            connection.execute("PRAGMA writable_schema = ON")
            return belong_together(alone, marks_of(connection))


def belong_together(alone: Marks, with_log: Marks) -> bool:
    """Whether a log is its file's own. `alone` must have been read first."""
    is_alike = with_log.is_shared or alone.id == with_log.id
    return is_alike and not 0 < with_log.last_index < alone.last_index


def _is_writable(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=True)


def _forget_creators() -> None:
    global _CREATING
    _CREATING = threading.Lock()


os.register_at_fork(after_in_child=_forget_creators)
