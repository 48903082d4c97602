"""A host's own rows commit with Steppe's, or neither does, on both databases."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from steppe.control import Cluster
from steppe.state.db.files import Files, Marks
from steppe.structs import Conflict, StoreError
from support.cluster import job, node


class Base(DeclarativeBase):
    pass


class HostJob(Base):
    __tablename__ = "jobs"
    id: Mapped[str] = mapped_column(primary_key=True)
    facts: Mapped[dict | None] = mapped_column(sa.JSON)


@pytest.fixture
def shared(host):
    Base.metadata.create_all(host)
    with Cluster.open(host) as cluster:
        cluster.register_nodes([node("a")])
        yield cluster
        assert cluster.check() == []


@pytest.fixture
def sides(host, shared):
    """The host's rows and Steppe's jobs. The node table in memory must agree."""

    def sides():
        with host.connect() as connection:
            rows = sorted(connection.scalars(sa.select(HostJob.id)))
        jobs = [each.id for each in shared.jobs()]
        assert shared.plan(job("probe", 4)).explanation.group("main").placeable == 4 - len(jobs)
        return rows, jobs

    return sides


def add(batch, name):
    batch.connection.execute(sa.insert(HostJob).values(id=name))


def both(cluster, batch, name):
    add(batch, name)
    assert cluster.place(job(name), check_index=0)


def test_both_commit_and_neither_shows_before(shared, sides, host):
    with shared.batch() as batch:
        both(shared, batch, "x")
        with Session(bind=batch.connection) as session:
            session.add(HostJob(id="y", facts={"n": 1}))
            session.commit()  # only flushes, as the transaction is not the session's
        shared.place(job("y"))
        assert batch.connection.scalar(sa.select(HostJob.facts).filter_by(id="y")) == {"n": 1}
        with ThreadPoolExecutor() as other:
            assert other.submit(sides).result() == ([], [])
    assert sides() == (["x", "y"], ["x", "y"])


def fail(batch):
    raise ZeroDivisionError


def swallow_a_failure(batch):
    with suppress(sa.exc.IntegrityError):
        add(batch, "x")


def swallow_a_commit(batch):
    with suppress(Conflict):
        batch.connection.commit()


def sql(text):
    return lambda batch: batch.connection.exec_driver_sql(text)


@pytest.mark.parametrize(
    ("mishap", "error"),
    [
        (fail, ZeroDivisionError),
        (lambda batch: add(batch, "x"), sa.exc.IntegrityError),
        (swallow_a_failure, StoreError),
        (lambda batch: batch.connection.commit(), Conflict),
        (lambda batch: batch.connection.connection.commit(), Conflict),
        (swallow_a_commit, StoreError),
        (lambda batch: batch.connection.rollback(), StoreError),
        (lambda batch: batch.connection.close(), StoreError),
        (sql("COMMIT"), Conflict),
        (sql("/* done */ end;"), Conflict),
        (sql("ROLLBACK"), Conflict),
        (sql("ROLLBACK TO attempt_1"), Conflict),
        (sql("SELECT 1; COMMIT"), (Conflict, sa.exc.ProgrammingError)),
    ],
)
def test_a_mishap_leaves_both_sides_as_they_were(shared, sides, mishap, error):
    with pytest.raises(error), shared.batch() as batch:  # noqa: PT012
        both(shared, batch, "x")
        mishap(batch)
    assert sides() == ([], [])
    with shared.batch() as batch:
        both(shared, batch, "x")
    assert sides() == (["x"], ["x"])


def test_words_in_quotes_end_nothing(shared):
    with shared.batch() as batch:
        assert sql("SELECT 'a; commit' -- ; end")(batch).scalar() == "a; commit"


@pytest.mark.parametrize("mishap", [fail, lambda batch: add(batch, "x")])
def test_a_savepoint_takes_back_both_sides(shared, sides, mishap):
    with shared.batch() as batch:
        both(shared, batch, "x")
        with suppress(ZeroDivisionError, sa.exc.IntegrityError), batch.connection.begin_nested():
            both(shared, batch, "y")
            mishap(batch)
        with batch.connection.begin_nested():
            both(shared, batch, "z")
    assert sides() == (["x", "z"], ["x", "z"])


def test_a_session_s_savepoint_covers_what_was_placed_before_its_first_statement(shared, sides):
    with shared.batch() as batch, Session(bind=batch.connection) as session:
        both(shared, batch, "x")
        with suppress(sa.exc.IntegrityError), session.begin_nested():
            shared.place(job("y"))
            session.add(HostJob(id="x"))
    assert sides() == (["x"], ["x"])


def test_the_savepoints_of_an_inner_batch_are_not_taken_for_those_of_the_outer(shared, sides):
    with shared.batch() as batch:
        with suppress(ZeroDivisionError), batch.connection.begin_nested():
            both(shared, batch, "x")
            with shared.batch() as inner:
                inner.connection.begin_nested().rollback()
                both(shared, inner, "y")
                fail(inner)
        both(shared, batch, "z")
    assert sides() == (["z"], ["z"])


@pytest.mark.sqlite
def test_a_file_that_the_host_has_half_checkpointed_is_not_taken_for_another(shared, monkeypatch):
    monkeypatch.setattr(Files, "marks_without_log", lambda _: Marks(0, 0))
    os.utime(shared.store_name())
    assert shared.place(job("x"))


def test_a_session_loses_no_row(shared, sides):
    with shared.batch() as batch:
        with batch.connection.begin_nested(), Session(bind=batch.connection) as session:
            shared.place(job("x"))
            session.add(HostJob(id="x"))
            session.flush()
        shared.place(job("y"))
        Session(bind=batch.connection).add(HostJob(id="y"))
    assert sides() == (["x", "y"], ["x", "y"])


def test_the_end_of_a_batch_names_the_failure_that_was_swallowed(shared):
    with pytest.raises(StoreError, match=r"(?i)unique"), shared.batch() as batch:  # noqa: PT012
        both(shared, batch, "x")
        swallow_a_failure(batch)


def test_a_deferred_constraint_is_a_conflict(host):
    if host.name == "sqlite":
        sa.event.listen(host, "connect", lambda own, _: own.execute("PRAGMA foreign_keys = 1"))
    table = "CREATE TABLE t (a INT PRIMARY KEY, b INT REFERENCES t DEFERRABLE INITIALLY DEFERRED)"
    with Cluster.open(host) as cluster:
        with pytest.raises(Conflict, match="deferred"), cluster.batch() as batch:  # noqa: PT012
            cluster.submit(job("x"))
            sql(table)(batch)
            sql("INSERT INTO t VALUES (1, 2)")(batch)
        assert cluster.jobs() == []


@pytest.mark.parametrize("how", ["SET", "SET LOCAL"])
def test_a_setting_lasts_just_as_long_as_its_batch(postgres, shared, how):
    path = sql("SHOW search_path")
    with shared.batch() as batch:
        usual = path(batch).scalar()
        sql(f"{how} search_path = public")(batch)
        shared.place(job("x"))
        assert path(batch).scalar() == "public"
    with shared.batch() as batch:
        assert (path(batch).scalar(), len(shared.jobs())) == (usual, 1)


def test_an_inner_batch_that_fails_after_a_statement_fails_the_outer(shared, sides):
    with pytest.raises(StoreError), shared.batch():  # noqa: PT012
        shared.place(job("x"))
        with suppress(ZeroDivisionError), shared.batch() as inner:
            add(inner, "x")
            fail(inner)
    assert sides() == ([], [])


def test_the_connection_is_only_for_its_block_and_its_thread(shared, sides):
    with shared.batch() as batch, ThreadPoolExecutor() as other:
        connection = batch.connection
        assert isinstance(other.submit(add, batch, "x").exception(), StoreError)
    with pytest.raises(StoreError, match="until its block ends"):
        add(batch, "x")
    with pytest.raises(sa.exc.InvalidRequestError):
        connection.execute(sa.insert(HostJob).values(id="x"))
    assert sides() == ([], [])


def test_a_job_that_exists_fails_the_check_of_its_index(shared, sides):
    stored = shared.place(job("x"), check_index=0).job
    with pytest.raises(Conflict, match="it is at index"), shared.batch() as batch:
        both(shared, batch, "x")
    assert sides() == ([], ["x"])
    assert shared.place(job("x"), check_index=stored.job_modify_index)


KILLED = """
import os, sys, sqlalchemy as sa
from steppe.control import Cluster
from steppe.structs import Job, Task, TaskGroup
with Cluster.open(sa.create_engine(sys.argv[1])) as cluster, cluster.batch() as batch:
    tasks = [Task(name="t", driver="exec")]
    assert cluster.place(Job(id="x", groups=[TaskGroup(name="g", tasks=tasks)]))
    batch.connection.exec_driver_sql("INSERT INTO jobs (id) VALUES ('x')")
    os.kill(os.getpid(), 9)
"""


def test_a_process_that_is_killed_in_a_batch_leaves_nothing(shared, sides, database):
    assert subprocess.run([sys.executable, "-c", KILLED, database]).returncode == -signal.SIGKILL
    with shared.batch() as batch:
        both(shared, batch, "y")
    assert sides() == (["y"], ["y"])


def test_a_snapshot_and_a_fork_have_none_of_the_host_s_rows(shared, tmp_path):
    with shared.batch() as batch:
        both(shared, batch, "x")
    shared.save_snapshot(file := tmp_path / "backup.db")
    with closing(sqlite3.connect(file)) as copy:
        assert copy.execute("SELECT 1 FROM sqlite_master WHERE name = 'jobs'").fetchall() == []
    with shared.fork() as fork:
        assert [each.id for each in fork.jobs()] == ["x"]


def test_a_url_finds_the_store_and_lends_its_connection_too(shared, sides, database):
    with Cluster.open(database) as other, other.batch() as batch:
        both(other, batch, "x")
    assert sides() == (["x"], ["x"])


def test_an_engine_with_an_async_driver_gives_its_url(shared, sides, database):
    from sqlalchemy.ext.asyncio import create_async_engine

    engine = create_async_engine(database.replace("sqlite:", "sqlite+aiosqlite:"))
    with Cluster.open(engine) as other, other.batch() as batch:
        both(other, batch, "x")
    asyncio.run(engine.dispose())
    assert sides() == (["x"], ["x"])


def test_the_host_s_statements_have_its_own_settings(database):
    is_file = database.startswith("sqlite")
    setting, query = ("PRAGMA foreign_keys = 1", "PRAGMA foreign_keys")
    if not is_file:
        setting = "SET lock_timeout = 1; COMMIT"
        query = """
            SELECT count(*) WHERE current_setting('lock_timeout') = '1ms'
            AND 'public' = ANY(current_schemas(false))
        """
    engine = sa.create_engine(database)
    sa.event.listen(engine, "connect", lambda connection, _: connection.execute(setting))
    with Cluster.open(engine) as cluster, cluster.batch() as batch:
        for name in "ab":
            assert sql(query)(batch).scalar() == 1
            cluster.register_nodes([node(name)])
            assert cluster.check() == []


@pytest.mark.sqlite
@pytest.mark.parametrize("version", [0, 7])
def test_a_shared_file_keeps_its_mode_and_version(tmp_path, version):
    with closing(sqlite3.connect(path := tmp_path / "app.db", isolation_level=None)) as own:
        own.executescript(f"CREATE TABLE nodes (id); PRAGMA user_version = {version}")
        path.chmod(0o664)
        with pytest.raises(StoreError, match="not a Steppe store"):
            Cluster.open(path)
        with Cluster.open(sa.create_engine(f"sqlite:///{path}")) as cluster:
            with Cluster.open(path) as by_path:
                by_path.register_nodes([node("a")])
            assert own.execute("PRAGMA user_version").fetchall() == [(version,)]
            own.executescript("PRAGMA user_version = 8; PRAGMA wal_checkpoint")
            cluster.register_nodes([node("b")])
            assert len(cluster.nodes()) == 2
        assert own.execute("PRAGMA user_version").fetchall() == [(8,)]
    assert os.stat(path).st_mode & 0o777 == 0o664  # noqa: PTH116


@pytest.mark.sqlite
def test_what_cannot_be_shared_is_refused(tmp_path):
    with pytest.raises(StoreError, match="plain path of a file"):
        Cluster.open(sa.create_engine("sqlite://"))
    with pytest.raises(TypeError, match="not a Session"):
        Cluster.open(Session())
    with pytest.raises(TypeError, match="goes with an Engine"):
        Cluster.open(tmp_path / "a.db", schema="x")
