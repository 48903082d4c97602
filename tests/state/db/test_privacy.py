"""A new store is its owner's alone, from its first moment."""

import os
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from steppe.control import Cluster
from steppe.structs import StoreError
from support.cluster import job

pytestmark = pytest.mark.sqlite


@pytest.fixture(autouse=True)
def _lax(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0)
    yield
    os.umask(before)


def modes(cluster):
    cluster.submit(job("web"))
    file = cluster._engine.database._files.file
    return [stat.S_IMODE(each.stat().st_mode) for each in file.parent.glob(f"{file.name}*")]


def test_it_needs_no_chmod(monkeypatch):
    monkeypatch.setattr(os, "chmod", lambda *_, **__: pytest.fail("it was open to others at first"))
    Path("link.db").symlink_to("target.db")
    for place in ("s.db", "link.db", "sqlite:///url.db", ":memory:"):
        with Cluster.open(place) as cluster, cluster.fork() as fork:
            assert modes(cluster) == modes(fork) == [0o600] * 3


def test_snapshots_and_what_is_restored_from_them():
    with Cluster.open(":memory:") as cluster:
        cluster.save_snapshot("backup.db")
    with Cluster.open("backup.db") as backup:
        assert modes(backup) == [0o600] * 3
    Path("backup.db").chmod(0o666)
    with Cluster.open("restored.db") as restored:
        restored.restore_snapshot("backup.db")
        assert modes(restored) == [0o600] * 3


@pytest.mark.parametrize("statement", ["", "VACUUM", "PRAGMA journal_mode = WAL"])
def test_a_file_with_nothing_in_it_becomes_private(statement):
    with closing(sqlite3.connect("s.db")) as link:
        link.execute(statement)
    with Cluster.open("s.db") as cluster:
        assert modes(cluster) == [0o600] * 3


def test_a_store_keeps_the_mode_that_its_owner_gave_it():
    Cluster.open("s.db").close()
    Path("s.db").chmod(0o660)
    with Cluster.open("s.db") as cluster:
        assert modes(cluster) == [0o660] * 3


def test_what_is_no_plain_file_keeps_its_mode():
    os.mkfifo("pipe", 0o666)
    with pytest.raises(StoreError, match="not a plain file"):
        Cluster.open("pipe")
    assert stat.S_IMODE(Path("pipe").stat().st_mode) == 0o666
