"""The cluster that a simulation starts from: an empty one, or a copy of the store."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ...control import Cluster, ManualClock
from ...state.db import schema
from ...state.db.backup import save
from ...state.db.location import open_database, parsed
from ...structs import StoreError
from ..common import store


@contextmanager
def starting_cluster(from_store: bool, seed: int) -> Iterator[Cluster]:
    if not from_store:
        with Cluster.open(":memory:", clock=ManualClock(), seed=seed) as cluster:
            yield cluster
        return
    with TemporaryDirectory(prefix="steppe-") as folder:
        copy = Path(folder, "store.db")
        if not isinstance(name := parsed(store.location()), str):
            with closing(open_database(store.location(), create=False)) as database:
                save(database, name := str(Path(folder, "snapshot.db")))
        clock = _copy(name, copy)
        try:
            cluster = Cluster.open(copy, create=False, clock=clock, seed=seed)
        except StoreError as error:
            raise StoreError(str(error).replace(str(copy), name)) from None
        with cluster:
            yield cluster


def _copy(name: str, copy: Path) -> ManualClock:
    """`Cluster.open` could write to the store: it sets a journal mode, and folds in a log."""
    path = Path(name).resolve()
    if not path.is_file():
        raise StoreError(
            f'there is no store at "{name}"; name one with `steppe --db PATH simulate`'
        )
    # A read-only connection would leave behind a log that it had to create.
    mode = "ro" if Path(f"{path}-wal").exists() else "rw"
    try:
        with (
            closing(sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True)) as source,
            closing(sqlite3.connect(copy)) as target,
        ):
            source.backup(target)
            return _clock_of(target)
    except sqlite3.Error as error:
        raise StoreError(f"cannot copy the store {name}: {error}") from None


def _clock_of(copy: sqlite3.Connection) -> ManualClock:
    """At the last change, and not the present, so that the same store gives the same output."""
    # What is no store is refused when it is opened, in better words.
    with suppress(sqlite3.OperationalError):
        if (last := copy.execute("SELECT max(time) FROM changes").fetchone()[0]) is not None:
            return ManualClock(schema.from_column(last))
    return ManualClock()
