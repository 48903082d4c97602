"""Reading a file of an older format that must stay as it is: a snapshot, or a read-only store."""

import sqlite3

from .database import REOPEN
from .link import Link, Replaced, Unwritable
from .sqlite import SQLite
from .sqlite_link import READ_ONLY


class MigratedCopy(SQLite):
    """A temporary, migrated copy. It takes no write, and no read once the original has changed."""

    _original: SQLite | None = None

    def __init__(self, original: SQLite) -> None:
        super().__init__(":memory:", create=True)
        try:
            self.name, self._index = original.name, original.last_index()
            original.copy_pages_to(self)
            self._migrate(tells=False)
        except BaseException:
            self.close()
            original.close()
            raise
        self._original, self._unwritable = original, READ_ONLY

    def _begin(self, connection: sqlite3.Connection, write: bool) -> Link:
        if self._original and write:
            raise self.refusal(READ_ONLY, Unwritable)
        if self._original and self._original.last_index() != self._index:
            raise self.refusal(f"it has changed since it was opened; {REOPEN}", Replaced)
        return super()._begin(connection, write)

    def close(self) -> None:
        super().close()
        if self._original:
            self._original.close()


def in_present_format(database: SQLite) -> SQLite:
    """Return the database, or if it was left in an older format, a copy that takes it over."""
    return MigratedCopy(database) if database.is_outdated else database
