"""A store as files on this machine: naming them, and copying them untouched."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from ..state.db import backup, schema
from ..state.db.location import open_database, parsed
from ..state.engine import Engine
from ..state.times import from_column
from ..structs import NotFound, StoreError
from ..structs.codec.sqlite_files import ENDINGS


def files_of(location: str) -> list[str]:
    """List a SQLite store's own file and its companions, whether or not they exist."""
    with suppress(StoreError):
        if (name := parsed(location)) is not None:
            return [os.path.realpath(name) + suffix for suffix in ("", *ENDINGS)]
    return []


def require_snapshot(file: str) -> None:
    """Raise StoreError unless a file is one that `restore_snapshot` could read."""
    backup.opened_snapshot(file).close()


@contextmanager
def temporary_copy(location: str) -> Iterator[tuple[Path, datetime | None]]:
    """Copy a store without writing to it, and give the copy with the time of its last write."""
    with TemporaryDirectory(prefix="steppe-") as folder:
        copy = Path(folder, "store.db")
        if (name := parsed(location)) is None:
            with closing(open_database(location, create=False, migrate=False)) as database:
                backup.save(database, copy)
        else:
            _copy_file(name, copy)
        try:
            with closing(Engine(copy, None, create=False)) as engine, engine.snapshot() as snapshot:
                last = snapshot.link.value(sa.select(sa.func.max(schema.changes.c.time)))
        except StoreError as error:
            raise StoreError(str(error).replace(str(copy), name or "")) from None
        yield copy, None if last is None else from_column(last)


def _copy_file(name: str, copy: Path) -> None:
    """Copy with the bare driver: opening a store sets its journal mode, and folds in its log."""
    path = Path(name).resolve()
    if not path.is_file():
        raise NotFound(f'there is no store at "{name}"', "store", name)
    # A read-only connection would leave behind a log that it had to create.
    mode = "ro" if Path(f"{path}-wal").exists() else "rw"
    try:
        with (
            closing(sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True)) as source,
            closing(sqlite3.connect(copy)) as target,
        ):
            source.backup(target)
    except sqlite3.Error as error:
        raise StoreError(f"cannot copy the store {name}: {error}") from None
