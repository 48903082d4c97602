"""Stores and snapshots in a folder that cannot be written to."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from steppe.control import Cluster
from steppe.state import StateStore
from steppe.structs import StoreError
from stores.samples import connect, unpacked
from support.cluster import job

pytestmark = pytest.mark.sqlite
NOBODY = 65534


@pytest.fixture
def vault():
    """Not under `tmp_path`, which only its owner may enter."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def sealed(vault):
    """Permissions do not bind root, so it acts as `nobody` meanwhile."""
    for each in vault.iterdir():
        each.chmod(0o444)
    vault.chmod(0o555)
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)
        vault.chmod(0o755)
        for each in vault.iterdir():
            each.chmod(0o644)


def a_snapshot(cluster, file):
    cluster.save_snapshot(file)


def a_vacuumed_copy(cluster, file):
    with closing(sqlite3.connect(cluster._engine.database.name)) as link:
        link.execute("VACUUM INTO ?", [str(file)])


def the_file_and_its_log(cluster, file):
    for ending in ("", "-wal"):
        shutil.copy(cluster._engine.database.name + ending, f"{file}{ending}")


def all_three_files(cluster, file):
    for ending in ("", "-wal", "-shm"):
        shutil.copy(cluster._engine.database.name + ending, f"{file}{ending}")


@pytest.mark.parametrize(
    "copy", [a_snapshot, a_vacuumed_copy, the_file_and_its_log, all_three_files]
)
def test_it_is_restored_and_read_and_left_as_it_was(vault, tmp_path, copy):
    with Cluster.open(tmp_path / "s.db") as cluster:
        cluster.submit(job("web"))
        copy(cluster, file := vault / "a b?#%.db")
    before = {each: each.read_bytes() for each in vault.iterdir()}
    with sealed(vault), Cluster.open(":memory:") as restored, Cluster.open(file) as itself:
        assert restored.restore_snapshot(file) == itself.index
        assert restored.jobs() == itself.jobs() != []
        for write in (lambda: itself.submit(job("more")), itself._engine.require_usable):
            with pytest.raises(StoreError, match="read-only"):
                write()
    assert {each: each.read_bytes() for each in vault.iterdir()} == before


def test_a_reader_without_locks_stops_once_the_owner_has_written(vault):
    Cluster.open(file := vault / "s.db").close()
    with sealed(vault):
        reader = Cluster.open(file)
    with reader:
        with Cluster.open(file) as owner:
            owner.submit(job("web"))
        with pytest.raises(StoreError, match="open the store again"):
            reader.jobs()


def test_an_older_format_is_read_through_a_copy_until_its_owner_writes(vault, tmp_path):
    StateStore(unpacked(5, tmp_path)).close()  # `nobody` may be unable to import Alembic
    with connect(file := unpacked(5, vault)) as owner:
        owner.execute("SELECT * FROM steppe").fetchall()
        with sealed(vault):
            reader = Cluster.open(file)
        with reader:
            assert (len(reader.jobs()), reader.check()) == (18, [])
            with pytest.raises(StoreError, match=f"{file.name}: .* read-only"):
                reader.submit(job("more"))
            assert owner.execute("SELECT schema_version FROM steppe").fetchall() == [(5,)]
            owner.execute("UPDATE steppe SET last_index = last_index + 1")
            with pytest.raises(StoreError, match="has changed since it was opened"):
                reader.jobs()
