"""The file: what is refused, what happens when it is full, and several users at once."""

import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from steppe.control import Cluster
from steppe.state.db import database
from steppe.structs import StoreError
from support.cluster import compete, job, node, placed

pytestmark = pytest.mark.sqlite


def sql(path, statement):
    with closing(sqlite3.connect(path)) as link, link:
        return link.execute(statement).fetchall()


def ours(path):
    with Cluster.open(path) as cluster:
        cluster.register_nodes([node("a")])


def newer(path):
    ours(path)
    sql(path, "UPDATE steppe SET schema_version = 99")


def older(path):
    ours(path)
    sql(path, "UPDATE steppe SET schema_version = 1")


def truncated(path):
    ours(path)
    path.write_bytes(path.read_bytes()[:10_000])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda path: path.write_text("job {}\n" * 100), "not a Steppe store"),
        (lambda path: sql(path, "CREATE TABLE theirs (x)"), "not a Steppe store"),
        (lambda path: sql(path, "CREATE TABLE steppe (x)"), "not a Steppe store"),
        (newer, "upgrade Steppe"),
        (older, "is older than"),
        (truncated, "damaged or cut short"),
    ],
)
def test_a_file_that_is_not_ours_is_refused_untouched(tmp_path, make, words):
    make(path := tmp_path / "file")
    before = path.read_bytes()
    with pytest.raises(StoreError, match=words):
        Cluster.open(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_a_place_that_cannot_hold_a_store_is_named(tmp_path):
    for location, create, words in [
        (tmp_path, True, "is a folder"),
        (tmp_path / "absent" / "s.db", True, "cannot be opened"),
        (tmp_path / "s.db", False, "there is no store"),
        ("mysql://user:secret@localhost/db", True, "must be SQLite or PostgreSQL, not mysql$"),
        (f"sqlite:///{tmp_path}/s.db?mode=ro", True, "takes no options, got mode"),
    ]:
        with pytest.raises(StoreError, match=words):
            Cluster.open(location, create=create)
    assert list(tmp_path.iterdir()) == []


def test_a_url_and_a_path_name_the_same_durable_store(tmp_path):
    ours(path := tmp_path / "a b?#.db")
    ours(f"sqlite:///{tmp_path}/url.db")
    assert sql(path, "PRAGMA journal_mode") == [("wal",)]
    with Cluster.open(tmp_path / "url.db") as cluster, cluster._engine.snapshot() as snapshot:
        assert len(snapshot.nodes()) == 1
        assert snapshot.link.sql("PRAGMA synchronous") == [(2,)]
    with pytest.raises(StoreError, match="closed"):
        cluster.nodes()


def test_a_full_disk_loses_nothing_and_the_work_goes_on_afterwards(tmp_path):
    def limit(pages):
        with cluster._engine.snapshot() as snapshot:
            snapshot.link.sql(f"PRAGMA max_page_count = {pages}")

    with Cluster.open(tmp_path / "s.db") as cluster:
        cluster.register_nodes([node("a", cpu=10**6, memory=10**6, disk=10**6)])
        cluster.submit(job("web", 500))
        index = cluster.index
        limit(1)
        with pytest.raises(StoreError, match="disk is full"):
            cluster.settle()
        assert (cluster.index, cluster.allocations(), cluster.check()) == (index, [], [])
        limit(10**6)
        cluster.settle()
        assert (placed(cluster, "web"), cluster.check()) == ({"a": 500}, [])


def test_a_batch_that_swallows_a_storage_error_commits_nothing(tmp_path):
    def swallow():
        with cluster.batch():
            cluster.submit(job("web", 500))
            with cluster._engine.snapshot() as snapshot:
                snapshot.link.sql("PRAGMA max_page_count = 1")
            with pytest.raises(StoreError, match="disk is full"):
                cluster.settle()
            cluster.submit(job("after"))

    with Cluster.open(tmp_path / "s.db") as cluster:
        cluster.register_nodes([node("a", cpu=10**6, memory=10**6, disk=10**6)])
        with pytest.raises(StoreError, match="nothing was stored"):
            swallow()
        assert (cluster.jobs(), cluster.check()) == ([], [])


def test_a_writer_waits_its_turn_while_readers_carry_on(tmp_path, monkeypatch):
    told_it_is_locked = threading.Event()
    monkeypatch.setattr(database, "sleep", lambda _: told_it_is_locked.set())
    path = tmp_path / "s.db"
    with Cluster.open(path) as first, Cluster.open(path) as second, ThreadPoolExecutor(1) as pool:
        with first.batch():
            first.submit(job("one"))
            waiting = pool.submit(second.submit, job("two"))
            assert told_it_is_locked.wait(60)
            assert second.jobs() == []
        assert waiting.result().job.create_index == first.job("one").create_index + 1


def assert_filled_exactly(cluster):
    cluster.settle()
    assert cluster.check() == []
    assert len(cluster.jobs()) == 21
    assert len(cluster.allocations("shared")) == 2
    assert len(cluster.allocations()) == 16


def test_threads_share_one_cluster(tmp_path):
    with Cluster.open(tmp_path / "s.db") as cluster, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: compete(cluster, name), "wxyz"))
        assert_filled_exactly(cluster)


RIVAL = """
import sys
from steppe.control import Cluster
from support.cluster import compete

print(flush=True)
sys.stdin.read()
with Cluster.open(sys.argv[1]) as cluster:
    compete(cluster, sys.argv[2])
"""


def test_processes_create_and_fill_one_file_at_once(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    command = [sys.executable, "-c", RIVAL, tmp_path / "s.db"]
    with ExitStack() as stack:
        rivals = [stack.enter_context(subprocess.Popen([*command, n], **pipes)) for n in "wxyz"]
        for each in rivals:
            each.stdout.readline()
        for each in rivals:
            each.stdin.close()
    assert [each.returncode for each in rivals] == [0] * 4
    with Cluster.open(tmp_path / "s.db") as cluster:
        assert_filled_exactly(cluster)


def test_a_copy_in_another_journal_mode_is_put_back_in_wal_mode(tmp_path):
    ours(tmp_path / "s.db")
    sql(tmp_path / "s.db", f"VACUUM INTO '{tmp_path}/copy.db'")
    Cluster.open(tmp_path / "copy.db", create=False).close()
    assert sql(tmp_path / "copy.db", "PRAGMA journal_mode") == [("wal",)]


def test_closing_a_store_ends_a_wait_for_its_lock(tmp_path):
    with Cluster.open(tmp_path / "s.db") as holder, ThreadPoolExecutor(1) as pool, holder.batch():
        waiter = Cluster.open(tmp_path / "s.db")
        waiting = pool.submit(waiter.collect_garbage)
        waiter.close()
        assert "is closed" in str(waiting.exception(30))
