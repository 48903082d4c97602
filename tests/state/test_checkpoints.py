"""After a large commit, a thread moves SQLite's log into the file."""

import shutil
import threading

import pytest

from steppe.control import Cluster
from steppe.state import sqlite
from steppe.structs import StoreError
from support.cluster import node

pytestmark = pytest.mark.sqlite


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_LARGE_COMMIT", 100)
    with Cluster.open(tmp_path / "store.db") as cluster:
        cluster.register_nodes([node("a")])
        yield cluster
    assert "steppe-checkpoint" not in [each.name for each in threading.enumerate()]


def test_the_file_alone_then_holds_the_commit(cluster, tmp_path):
    cluster.register_nodes(node(f"n{n}") for n in range(200))
    cluster._engine.database.checkpoints.wait()
    with Cluster.open(shutil.copy(tmp_path / "store.db", tmp_path / "copy.db")) as copy:
        assert (len(copy.nodes()), copy.check()) == (201, [])


def test_small_commits_start_none_and_are_still_checkpointed_by_sqlite(cluster, monkeypatch):
    cluster.register_nodes(node(f"n{n}") for n in range(200))
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("it started a thread"))
    cluster.set_node_eligibility("a", False)
    with cluster._engine.snapshot() as snapshot:
        assert snapshot.link.sql("PRAGMA wal_autocheckpoint") == [(8192,)]


@pytest.mark.parametrize("fault", ["no thread", "no disk"])
def test_a_commit_stands_though_its_checkpoint_fails(cluster, monkeypatch, fault):
    failures = []

    def fail(*_):
        failures.append(fault)
        raise RuntimeError(fault) if fault == "no thread" else StoreError(fault)

    if fault == "no thread":
        monkeypatch.setattr(threading.Thread, "start", fail)
    else:
        monkeypatch.setattr(cluster._engine.database.checkpoints, "_copy", fail)
    cluster.register_nodes(node(f"n{n}") for n in range(200))
    cluster.set_node_eligibility("a", False)
    assert (len(cluster.nodes()), cluster.check(), failures) == (201, [], [fault])
