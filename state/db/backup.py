"""Copying a whole store as it is at one moment, between any two kinds of database."""

import os
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from ...structs.codec.sqlite_files import ENDINGS
from ...structs.errors import Conflict, Damaged, StoreError
from . import schema
from .database import DAMAGED, EMPTY_INDEX, Database
from .files import Files
from .link import Link
from .location import Location, parsed
from .migrated_copy import in_present_format
from .servers import mark_as_copy
from .sqlite import SQLite

_PIECE = 2000


def copy_store(source: Database, target: Database, *, ledger: bool = True) -> None:
    """Copy a store into a new one that nobody else has open. A host's tables are left out.

    Without `ledger`, so is that, unless whole pages can be copied, which is quicker still.
    """
    if isinstance(source, SQLite) and isinstance(target, SQLite) and not source.is_shared:
        source.copy_pages_to(target)
    else:
        with source.transaction(write=False) as (reading, _):
            _fill(target, reading, ledger=ledger)


def _fill(target: Database, reading: Link, *, ledger: bool = True) -> None:
    with target.transaction(write=True) as (writing, head):
        if head["last_index"] != EMPTY_INDEX:
            raise Conflict(
                f"the store {target.name} is not empty, and nothing in it is overwritten; "
                "restore into a new one"
            )
        writing.run(sa.delete(schema.head))
        for table in schema.metadata.tables.values():
            if table is schema.ledger and not ledger:
                continue
            insert, names = sa.insert(table), tuple(table.c.keys())
            for rows in reading.pieces(sa.select(table), _PIECE):
                writing.write_tuples(insert, names, rows)
        mark_as_copy(writing)
        target.after_copy(writing)
        writing.commit()


def _file(location: Location) -> str:
    name = parsed(location)
    if not name or name == ":memory:":
        raise StoreError("a snapshot is a file; name one, such as backup.db")
    return name


def save(source: Database, file: Location) -> int:
    """Write a snapshot, which appears whole or not at all, and return its index."""
    path = Path(_file(file))
    try:
        _require_free(path)
        with TemporaryDirectory(prefix=".steppe-", dir=path.parent) as folder:
            index = _write(source, builder := Path(folder, "snapshot.db"))
            try:
                path.hardlink_to(builder)  # unlike renaming, it cannot overwrite
            except OSError:  # the name is taken by now, or the file system has no links
                _require_free(path)
                builder.rename(path)
        _sync(path.parent)
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror}") from None
    return index


def _require_free(path: Path) -> None:
    """Refuse a name that is taken, even by a log: it would be read as the snapshot's own."""
    for name in (f"{path}{ending}" for ending in ("", *ENDINGS)):
        if os.path.lexists(name):
            raise Conflict(
                f"{name} exists, and a snapshot overwrites nothing; give another name",
                "file",
                str(name),
            )
    if obstacle := Files(path).obstacle():
        raise Conflict(f"cannot write {path}: {obstacle}", "file", str(path))


def _write(source: Database, path: Path) -> int:
    with closing(SQLite(str(path), create=True)) as target:
        copy_store(source, target)
        with target.transaction(write=True) as (link, head):
            mark_as_copy(link)
            link.commit()
        target.empty_log()
        return head["last_index"]


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def opened_snapshot(file: Location) -> SQLite:
    """Open a snapshot's file, which stays as it is."""
    return SQLite(_file(file), create=False, is_snapshot=True)


def restore(file: Location, target: Database) -> int:
    """Fill an empty store from a snapshot, whole or not at all, and return its index."""
    with (
        closing(in_present_format(opened_snapshot(file))) as source,
        source.transaction(write=False) as (reading, head),
    ):
        if reading.damage():
            raise source.refusal(DAMAGED, Damaged)
        _fill(target, reading)
        return head["last_index"]
