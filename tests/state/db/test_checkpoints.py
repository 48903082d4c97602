"""SQLite's log stays small. Here its limit is 256 KiB."""

import random
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest

from steppe.control import Cluster
from steppe.state.db import checkpoints
from steppe.state.db.link import Busy
from support.cluster import job, node

pytestmark = pytest.mark.sqlite
LIMIT = 256 << 10


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture
def cluster(path, monkeypatch):
    monkeypatch.setattr(checkpoints, "LOG_BYTES", LIMIT)
    with Cluster.open(path) as cluster:
        cluster.register_nodes([node("a")])
        write(cluster, 2 * LIMIT)
        yield cluster
    assert "steppe-checkpoint" not in [each.name for each in threading.enumerate()]


def write(cluster, size=20_000):
    """Returns the size of the log once any checkpoint has ended."""
    text = random.Random(cluster.index).randbytes(size // 2).hex()
    cluster.submit(job("big", 0, config={"text": text}))
    database = cluster._engine.database
    database.checkpoints.wait()
    return database._files.log.stat().st_size


def reader(path):
    link = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    link.execute("BEGIN")
    link.execute("SELECT * FROM steppe").fetchall()
    return link


def test_after_a_large_commit_the_log_is_empty_and_the_file_has_it(cluster, path, tmp_path):
    assert write(cluster, 4 * LIMIT) == 0
    with Cluster.open(shutil.copy(path, tmp_path / "copy.db")) as copy:
        assert (copy.index, copy.check()) == (cluster.index, [])


def test_small_commits_keep_it_near_its_limit(cluster):
    assert LIMIT // 2 < max(write(cluster) for _ in range(30)) < 2 * LIMIT


@pytest.mark.parametrize("writer", ["one that stays", "a command for each write"])
def test_readers_that_overlap_do_not_grow_it(cluster, path, monkeypatch, writer):
    """Each reader ends only after the next has begun, and only after a write or a wait."""
    readers = [reader(path)]

    def relay(_=None):
        readers.append(reader(path))
        readers.pop(0).close()

    monkeypatch.setattr(checkpoints, "sleep", relay)
    monkeypatch.setattr(checkpoints, "_FIRST_WAIT", 30)
    sizes = []
    for _ in range(30):
        if writer == "one that stays":
            write(cluster)
        else:
            with Cluster.open(path) as own:
                own.submit(job("big", 0, config={"text": f"{own.index}" * 10_000}))
        sizes.append(path.with_name("store.db-wal").stat().st_size)
        relay()
    readers[0].close()
    assert max(sizes) < 2 * LIMIT


def test_a_reader_that_never_ends_is_waited_for_only_at_each_doubling(cluster, path, monkeypatch):
    waits = []
    run = checkpoints.Checkpoints._run

    def without_waiting(self, borrow, patience):
        waits.append(patience)
        run(self, borrow, 0)

    monkeypatch.setattr(checkpoints.Checkpoints, "_run", without_waiting)
    with closing(reader(path)):
        while write(cluster) <= 5 * LIMIT:
            pass
    assert ([each for each in waits if each], len(waits) > 10) == ([1, 2, 4], True)
    assert write(cluster) == 0


def test_no_process_writes_during_a_checkpoint(cluster, path, monkeypatch):
    """Before SQLite 3.51.3, a write that started the log over just then could lose pages."""
    refusals, start_over = [], checkpoints.Checkpoints._start_over

    def with_a_rival(self, link):
        with pytest.raises(Busy) as refusal, rival._engine.database._linked(write=True, wait=False):
            pass
        refusals.append(refusal)
        start_over(self, link)

    with Cluster.open(path) as rival:
        monkeypatch.setattr(checkpoints.Checkpoints, "_start_over", with_a_rival)
        assert (write(cluster, 2 * LIMIT), len(refusals)) == (0, 1)
        assert rival.submit(job("web")).job.id == "web"
    with cluster._engine.snapshot() as snapshot:
        assert snapshot.link.sql("PRAGMA wal_autocheckpoint") == [(0,)]
        assert snapshot.link.sql("PRAGMA fullfsync") == [(1,)]


def test_it_needs_no_thread(cluster, monkeypatch):
    def fail(_):
        raise RuntimeError

    monkeypatch.setattr(threading.Thread, "start", fail)
    assert write(cluster, 2 * LIMIT) == 0


def test_a_commit_stands_though_its_checkpoint_fails(cluster, monkeypatch):
    monkeypatch.setattr(checkpoints.Checkpoints, "_start_over", lambda _, link: link.sql("FAIL"))
    assert write(cluster, 2 * LIMIT) > LIMIT
    assert (cluster.job("big").version, cluster.check()) == (1, [])
