"""A store that is deleted, moved or replaced while it is open."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from steppe.control import Cluster
from steppe.state.db.link import Replaced
from steppe.state.db.sqlite_link import SQLiteLink
from steppe.structs import Conflict, StoreError
from steppe.structs.errors import InDoubt
from support.cluster import job

pytestmark = pytest.mark.sqlite
STORE, LOG, INDEX = (Path(f"home/s.db{end}") for end in ("", "-wal", "-shm"))


@pytest.fixture(autouse=True)
def _home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    STORE.parent.mkdir()


def make(path, *names):
    with Cluster.open(path) as cluster:
        for name in names:
            cluster.submit(job(name))
    return path


def jobs_in(path):
    with Cluster.open(path, create=False) as cluster:
        assert cluster.check() == []
        return [each.id for each in cluster.jobs()]


def elsewhere(program, *arguments):
    """Run a program in another process, whose locks are its own."""
    imports = "import os, shutil, sys; from steppe.control import Cluster; "
    imports += "from steppe.structs import Namespace; "
    subprocess.run([sys.executable, "-c", imports + program, *arguments], check=True)


@pytest.fixture
def cluster():
    """It has `old` in its file, and `new` only in its log."""
    with Cluster.open(make(STORE, "old")) as opened:
        opened.submit(job("new"))
        yield opened


def assert_refuses_all(cluster, words):
    for call in (lambda: cluster.submit(job("late")), cluster.jobs, cluster._engine.require_usable):
        with pytest.raises(Replaced, match=words):
            call()


@pytest.mark.parametrize("gone", [[STORE], [STORE, LOG, INDEX]], ids=["the file", "all three"])
def test_a_deleted_store_refuses_and_is_not_made_again(cluster, gone):
    for each in gone:
        each.unlink()
    assert_refuses_all(cluster, "it was deleted or moved")
    assert not STORE.exists()
    assert jobs_in(make(STORE, "fresh")) == ["fresh"]


@pytest.mark.parametrize("gone", [[LOG], [INDEX], [LOG, INDEX]], ids=["log", "index", "both"])
def test_what_was_acknowledged_outlasts_the_log_and_its_index(cluster, gone):
    for each in gone:
        each.unlink()
    assert_refuses_all(cluster, f"{gone[0].name} was deleted")
    assert jobs_in(STORE) == ["new", "old"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells where it went")
def test_a_moved_file_gets_its_last_commits(cluster):
    STORE.rename("moved.db")
    assert_refuses_all(cluster, "deleted or moved")
    assert (jobs_in("moved.db"), list(STORE.parent.iterdir())) == (["new", "old"], [])


def test_a_moved_folder_is_whole(cluster):
    STORE.parent.rename("away")
    assert_refuses_all(cluster, "deleted or moved")
    assert jobs_in("away/s.db") == ["new", "old"]


def test_the_log_of_a_file_that_went_to_another_disk_is_kept(cluster):
    shutil.copy(STORE, "far.db")
    STORE.unlink()
    assert_refuses_all(cluster, "deleted or moved")
    (kept,) = STORE.parent.iterdir()
    kept.rename("far.db-wal")
    assert jobs_in("far.db") == ["new", "old"]


def another_store():
    return make("other.db", "a", "b", "c")


def a_snapshot():
    with Cluster.open(STORE) as cluster:
        cluster.save_snapshot("snapshot.db")
    return "snapshot.db"


def an_earlier_copy():
    shutil.copy(STORE, "copy.db")
    make(STORE, "between")
    return "copy.db"


def a_copy_that_went_on():
    return make(shutil.copy(STORE, "copy.db"), "a", "b", "c")


@pytest.mark.parametrize("noticed_by", ["a call", "closing", "opening another"])
@pytest.mark.parametrize("put", [os.replace, shutil.copyfile])
@pytest.mark.parametrize("other", [another_store, a_snapshot, an_earlier_copy, a_copy_that_went_on])
def test_a_file_that_is_put_in_its_place_comes_to_no_harm(other, put, noticed_by):
    make(STORE, "old")
    theirs = jobs_in(file := other())
    with Cluster.open(STORE) as cluster:
        cluster.submit(job("new"))
        put(file, STORE)
        if noticed_by == "opening another":
            assert jobs_in(STORE) == theirs
        if noticed_by != "closing":
            assert_refuses_all(cluster, "it was (replaced|overwritten)")
    assert jobs_in(STORE) == theirs


def test_a_file_that_is_emptied_is_noticed(cluster):
    os.truncate(STORE, 0)
    assert_refuses_all(cluster, "it was overwritten")


@pytest.mark.parametrize("noticed_by", ["a call", "closing"])
@pytest.mark.parametrize("harm", ["emptied", "a byte short", "zeroed"])
def test_a_damaged_log_takes_no_more_writes_and_spares_the_file(cluster, harm, noticed_by):
    cluster.submit(job("last"))
    size = LOG.stat().st_size
    os.truncate(LOG, size - 1 if harm == "a byte short" else 0)
    if harm == "zeroed":
        os.truncate(LOG, size)
    if noticed_by == "a call":
        assert_refuses_all(cluster, "s.db-wal was cut short")
    cluster.close()
    assert jobs_in(STORE) == (["new", "old"] if harm == "a byte short" else ["old"])


def test_a_link_that_is_pointed_elsewhere_leaves_both_stores_whole():
    (link := Path("link.db")).symlink_to(make(STORE, "old"))
    with Cluster.open(link) as cluster:
        cluster.submit(job("new"))
        link.unlink()
        link.symlink_to(another_store())
        assert_refuses_all(cluster, "it was replaced")
    assert (jobs_in(STORE), jobs_in(link)) == (["new", "old"], ["a", "b", "c"])


@pytest.mark.parametrize("other", [another_store, an_earlier_copy])
def test_a_restore_through_sqlite_itself_is_noticed(other):
    make(STORE, "old")
    theirs = jobs_in(file := other())
    with Cluster.open(STORE) as cluster:
        cluster.submit(job("new"))
        with closing(sqlite3.connect(file)) as source, closing(sqlite3.connect(STORE)) as target:
            source.backup(target)
        assert_refuses_all(cluster, "another store or an earlier copy")
    assert jobs_in(STORE) == theirs


def test_a_batch_during_which_it_went_is_refused(cluster):
    with pytest.raises(Replaced), cluster.batch():  # noqa: PT012
        cluster.submit(job("late"))
        LOG.unlink()
    assert jobs_in(STORE) == ["new", "old"]


def test_a_commit_during_which_it_went_is_not_acknowledged(cluster, monkeypatch):
    def sql(link, text, *rest, proceed=SQLiteLink.sql):
        if text == "COMMIT":
            STORE.unlink()
        return proceed(link, text, *rest)

    monkeypatch.setattr(SQLiteLink, "sql", sql)
    with pytest.raises(InDoubt, match="may or may not"):
        cluster.submit(job("late"))


def test_an_idle_process_does_not_delete_the_log_that_another_has_made_since():
    with Cluster.open(make(STORE, "old")):
        LOG.unlink()
        INDEX.unlink()
        elsewhere("Cluster.open(sys.argv[1]).apply_namespace(Namespace(name='lab'))", STORE)
    with Cluster.open(STORE) as cluster:
        assert cluster.namespace("lab").name == "lab"


def test_what_changes_nothing_in_it_is_no_loss(cluster, monkeypatch):
    path = STORE.absolute()
    os.utime(STORE, (0, 0))
    STORE.chmod(0o640)
    os.link(STORE, "second-name.db")
    cluster.submit(job("touched"))
    with closing(sqlite3.connect(STORE)) as link:
        link.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    cluster.submit(job("checkpointed"))
    monkeypatch.chdir("home")
    with cluster._engine.snapshot():  # so the write needs a new connection
        cluster.submit(job("wandered"))
    cluster._engine.require_usable()
    assert len(jobs_in(path)) == 5


KILLED = "c = Cluster.open(sys.argv[1]); c.apply_namespace(Namespace(name='lab')); os._exit(0)"


def test_a_file_is_not_opened_with_the_log_that_another_left_behind():
    elsewhere(KILLED, make(STORE, "old"))
    shutil.copyfile(another_store(), STORE)
    with pytest.raises(StoreError, match=r"s\.db-wal is the log of a file that this one has"):
        Cluster.open(STORE)
    LOG.rename("log")
    assert jobs_in(STORE) == ["a", "b", "c"]


def without_id(path):
    with closing(sqlite3.connect(path)) as link:
        link.execute("PRAGMA user_version = 0")
    return Path(path)


def test_a_store_that_had_no_id_is_told_from_another_that_has_none():
    with Cluster.open(without_id(make(STORE, "old"))) as cluster:
        for number in range(10):
            cluster.submit(job(f"new-{number}"))
        shutil.copyfile(without_id(another_store()), STORE)
        assert_refuses_all(cluster, "it was overwritten")
    assert jobs_in(STORE) == ["a", "b", "c"]


def test_and_so_is_the_log_that_it_left_behind():
    elsewhere(KILLED, without_id(make(STORE, "old")))
    STORE.rename("own.db")
    without_id(make("other.db", "a")).replace(STORE)
    with pytest.raises(StoreError, match="is the log of a file that this one has replaced"):
        Cluster.open(STORE)
    Path("own.db").replace(STORE)
    assert jobs_in(STORE) == ["old"]


def test_one_with_no_id_is_left_so_while_it_is_in_use_or_restored_from():
    with closing(sqlite3.connect(without_id(make(STORE, "old")))) as link:
        link.execute("SELECT * FROM steppe").fetchall()
        assert jobs_in(make(STORE, "new")) == ["new", "old"]
    before = STORE.read_bytes()
    with Cluster.open(":memory:") as restored:
        restored.restore_snapshot(STORE)
    assert STORE.read_bytes() == before


def test_a_new_store_keeps_the_log_of_the_one_that_was_moved_away():
    elsewhere(KILLED, make(STORE, "old"))
    STORE.rename("moved.db")
    assert jobs_in(make(STORE, "fresh")) == ["fresh"]
    (kept,) = STORE.parent.glob("*.lost-*")
    kept.rename("moved.db-wal")
    with Cluster.open("moved.db") as cluster:
        assert cluster.namespace("lab").name == "lab"


def test_a_process_that_never_closes_it_leaves_one_whole_file():
    elsewhere("c = Cluster.open(sys.argv[1]); c.apply_namespace(Namespace(name='lab'))", STORE)
    assert list(STORE.parent.iterdir()) == [STORE]


@pytest.mark.parametrize("ending", ["-wal", "-shm", "-journal"])
def test_no_file_is_lost_to_the_names_that_sqlite_takes_for_its_own(cluster, ending):
    (notes := Path(f"lab{ending}")).write_text("my notes")
    with pytest.raises(StoreError, match=f"would delete lab{ending}"):
        Cluster.open("lab")
    with pytest.raises(Conflict, match=f"lab{ending} exists"):
        cluster.save_snapshot("lab")
    assert notes.read_text() == "my notes"
    make("first")
    for create in (Cluster.open, cluster.save_snapshot):
        with pytest.raises((StoreError, Conflict), match="a part of first"):
            create(f"first{ending}")


def test_it_is_unusable_for_as_long_as_its_disk_takes_no_write(cluster):
    def pragma(text):
        with cluster._engine.snapshot() as snapshot:
            snapshot.link.sql(f"PRAGMA {text}")

    pragma("query_only = ON")
    with pytest.raises(StoreError, match="read-only"):
        cluster.submit(job("late"))
    with pytest.raises(StoreError, match="read-only"):
        cluster._engine.require_usable()
    pragma("query_only = OFF")
    index = cluster.index
    cluster._engine.require_usable()
    assert cluster.index == index


def test_it_is_unusable_once_it_has_shown_damage(cluster):
    with closing(sqlite3.connect(STORE)) as link, link:
        link.execute("UPDATE steppe_specs SET body = x'c1'")
    cluster._engine.require_usable()
    for call in (lambda: cluster.job("old"), cluster._engine.require_usable):
        with pytest.raises(StoreError, match="damaged"):
            call()
