"""What is particular to a store in PostgreSQL. These run only with `--postgres`."""

import random
import threading
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy as sa
from rigs.private_postgres import PASSWORD

from steppe.cli import main
from steppe.control import Cluster
from steppe.control.hosting.writer import Writer
from steppe.control.watchers import garbage
from steppe.state.db import lease, pipeline, schema
from steppe.state.db import postgres as driver
from steppe.state.db.link import ConstraintBroken
from steppe.state.db.pipeline import Pipeline
from steppe.structs import NotFound, Parameterized, SteppeError, StoreError
from support.cluster import compete, job, node, placed, run


@pytest.fixture
def url(postgres):
    return postgres.new_store()


def sql(url, statement):
    server, _, name = url.partition("?schema=")
    with psycopg.connect(server, autocommit=True, options=f"-csearch_path={name}") as link:
        cursor = link.execute(statement.format(schema=name))
        return cursor.fetchall() if cursor.description else None


def test_rivals_create_and_fill_one_store_at_once(url):
    def rival(name):
        with Cluster.open(url) as own:
            compete(own, name)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(rival, "wxyz"))
    with Cluster.open(url, create=False) as cluster:
        cluster.settle()
        assert sum(placed(cluster, "shared").values()) == 2
        assert sum(not each.terminal for each in cluster.allocations()) == 16
        assert (len(cluster.jobs()), cluster.check()) == (21, [])


def test_what_is_not_ours_is_refused_untouched(postgres):
    absent, theirs, newer = (postgres.new_store() for _ in range(3))
    sql(theirs, "CREATE SCHEMA {schema}; CREATE TABLE jobs (x int)")
    Cluster.open(newer).close()
    sql(newer, "UPDATE steppe SET schema_version = 99")
    tables = sql(absent, "SELECT count(*) FROM pg_tables")
    for url, create, words in [
        (absent, False, "there is no store"),
        (theirs, True, "not a Steppe store"),
        (newer, True, "upgrade Steppe"),
        (f"{postgres.url()}?schema={'x' * 64}", True, "1 to 63"),
        (f"{postgres.url()}?colour=red", True, "colour"),
        (f"{postgres.url()}?autocommit=off", True, "autocommit"),
    ]:
        with pytest.raises(StoreError, match=words):
            Cluster.open(url, create=create)
    assert sql(absent, "SELECT count(*) FROM pg_tables") == tables


def test_a_schema_s_name_is_only_a_name(postgres):
    with Cluster.open(f"{postgres.url()}?schema=A%22;%20b%25s'") as cluster:
        cluster.register_nodes([node("a")])
        assert [each.name for each in cluster.nodes()] == ["a"]


def test_lists_are_in_the_order_of_bytes_and_a_nul_finds_nothing(url):
    with Cluster.open(url) as cluster:
        cluster.submit_all(job(name) for name in ("b", "a", "B", "é", "_"))
        assert [each.id for each in cluster.jobs()] == ["B", "_", "a", "b", "é"]
        with pytest.raises(NotFound):
            cluster.job("a\0")
        cluster.submit(job("task", type="batch", parameterized=Parameterized()))
        with pytest.raises(SteppeError, match="printable"):
            cluster.dispatch("task", idempotency_token="a\0")


def test_commits_are_durable_whatever_the_server_s_default(url):
    lax = f"{url}&options=-csynchronous_commit%3Doff"
    with Cluster.open(lax) as cluster, cluster._engine.snapshot() as snapshot:
        assert snapshot.link.sql("SHOW synchronous_commit") == [("on",)]


def test_a_slow_writer_that_is_alive_keeps_its_lock(url, monkeypatch):
    monkeypatch.setattr(driver, "BEAT", 0.05)
    monkeypatch.setattr(lease, "SILENCE", 1)
    with Cluster.open(url) as slow, Cluster.open(url) as other, ThreadPoolExecutor() as pool:
        with slow.batch():
            slow.submit(job("first"))
            waiting = pool.submit(other.submit, job("second"))
            time.sleep(2.5)
        assert waiting.result().job.create_index > other.job("first").create_index


def test_a_writer_is_not_silent_for_the_time_that_its_statement_took(url, monkeypatch):
    monkeypatch.setattr(driver, "BEAT", 600)
    monkeypatch.setattr(lease, "SILENCE", 2)
    with Cluster.open(url) as cluster:
        database = cluster._engine.database
        with (
            database.transaction(write=False) as (rival, _),
            database.transaction(write=True) as (slow, _),
        ):
            slow.sql("SELECT pg_sleep(2.1)")
            lease.end_silent(rival, database.sessions.key, lease.WRITING)
            assert slow.sql("SELECT 1 FROM pg_sleep(0.1)") == [(1,)]


def test_a_few_jobs_are_found_by_their_keys_in_a_table_that_has_just_grown(url):
    query = "EXPLAIN SELECT spec FROM steppe_jobs WHERE namespace = 'default' AND id IN ('a', 'b')"
    with Cluster.open(url) as cluster, cluster.batch(), cluster._engine.snapshot() as snapshot:
        cluster.submit_all(job(f"job{number}") for number in range(300))
        plan = [line for (line,) in snapshot.link.sql(query)]
    assert any("Index Cond" in line and "ANY" in line for line in plan), plan


@pytest.mark.parametrize(
    "key", ["a\0", random.Random(1).randbytes(4000).hex()], ids=["NUL", "long"]
)
def test_a_value_that_postgresql_refuses_is_the_fault_of_one_write(url, key):
    with Cluster.open(url) as cluster, cluster._engine.transaction() as tx:
        with pytest.raises(ConstraintBroken), tx.savepoint():  # noqa: PT012
            tx.link.write(schema.upsert(schema.timers), [{"kind": "", "key": key, "due_at": 0}])
            tx.link.flush()
        assert cluster.submit(job("web")).job.id == "web"


@pytest.fixture
def trips(monkeypatch):
    """The statements of each round trip."""

    def exchange(own, calls, proceed=Pipeline.exchange):
        made.append([text.split()[0] for text, _ in calls])
        return proceed(own, calls)

    made = []
    monkeypatch.setattr(driver, "BEAT", 600)
    monkeypatch.setattr(Pipeline, "exchange", exchange)
    return made


@pytest.mark.parametrize("count", [1, 40])
def test_registering_takes_three_round_trips_for_any_few_jobs(url, trips, count):
    with Cluster.open(url) as cluster:
        cluster.submit(job("first"))
        trips.clear()
        cluster.submit_all(job(f"job{number}") for number in range(count))
        assert [each[-1] for each in trips] == ["SELECT", "SELECT", "COMMIT"]


def test_a_statement_that_was_to_be_prepared_after_a_failure_can_be_used_again(url):
    timer, add = {"kind": "", "key": "", "due_at": 0}, sa.insert(schema.timers)
    query = sa.select(schema.timers.c.due_at + 7)
    with Cluster.open(url) as cluster, cluster._engine.transaction() as tx:
        tx.link.write(add, [timer])
        with pytest.raises(ConstraintBroken), tx.savepoint():  # noqa: PT012
            tx.link.write(add, [timer])
            tx.link.rows(query)
        assert tx.link.rows(query) == [(7,)]


def test_a_session_keeps_only_so_many_prepared_statements(url, monkeypatch):
    monkeypatch.setattr(pipeline, "_MOST_PREPARED", 8)
    with Cluster.open(url) as cluster, cluster._engine.snapshot() as snapshot:
        assert [snapshot.link.sql(f"SELECT {n}") for n in range(30)] == [[(n,)] for n in range(30)]
        assert len(snapshot.link.sql("SELECT FROM pg_prepared_statements")) <= 8


def test_a_session_that_ended_before_its_commit_is_in_no_doubt(url):
    with Cluster.open(url) as cluster:
        with pytest.raises(StoreError) as caught, cluster._engine.transaction() as tx:  # noqa: PT012
            ((pid,),) = tx.link.sql("SELECT pg_backend_pid()")
            cluster.submit(job("web"))
            sql(url, f"SELECT pg_terminate_backend({pid}, 10000)")
        assert (caught.type, cluster.jobs()) == (StoreError, [])


@pytest.mark.parametrize("slip", ["&password=", "?sslmode=require?password="])
def test_a_password_after_the_wrong_separator_is_not_shown(postgres, slip):
    with pytest.raises(StoreError, match="cannot be read") as caught:
        Cluster.open(f"{postgres.url()}{slip}hunter2")
    assert "hunter2" not in str(caught.value)


def test_a_restart_loses_nothing_and_needs_no_reopening(postgres, url):
    with Cluster.open(url) as cluster:
        cluster.register_nodes([node("a")])
        run(cluster, job("before"))
        postgres.stop()
        try:
            with pytest.raises(StoreError, match="cannot use the store"):
                cluster.submit(job("during"))
        finally:
            postgres.start()
        run(cluster, job("after"))
        assert [each.job_id for each in cluster.allocations()] == ["before", "after"]
        assert ([each.id for each in cluster.jobs()], cluster.check()) == (["after", "before"], [])


def test_the_server_does_not_repeat_a_write_whose_commit_went_unanswered(url, monkeypatch):
    def commit_cut_off(link, commit=driver.PostgresLink.commit):
        ((pid,),) = link.sql("SELECT pg_backend_pid()")
        sql(url, f"SELECT pg_terminate_backend({pid}, 10000)")
        commit(link)

    with Cluster.open(url) as cluster:
        monkeypatch.setattr(driver.PostgresLink, "commit", commit_cut_off)
        writer, tries = Writer(cluster._engine), []
        future = writer.submit(lambda: tries.append(cluster.submit(job("web"))), Future())
        writer.stop()
        writer.run()
        assert ("may or may not" in str(future.exception()), len(tries)) == (True, 1)


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://steppe:{secret}@127.0.0.1:{port}/postgres",
        "postgresql://steppe@127.0.0.1:{port}/postgres?password={secret}",
        "postgresql://steppe:{right}@127.0.0.1:{port}/absent",
        "postgresql://steppe:{right}@127.0.0.1:{port}/postgres?schema=absent",
    ],
)
def test_no_failure_shows_the_password(postgres, form, capsys):
    url = form.format(secret=f"not-{PASSWORD}", right=PASSWORD, port=postgres.port)
    with pytest.raises(StoreError) as caught:
        Cluster.open(url, create=False)
    assert main(["--db", url, "job", "status"]) == 1
    shown = "".join([*traceback.format_exception(caught.value), *capsys.readouterr()])
    assert (f"steppe@127.0.0.1:{postgres.port}" in shown, PASSWORD in shown) == (True, False)


def test_closing_ends_its_thread(url):
    before = set(threading.enumerate())
    with Cluster.open(url):
        own = set(threading.enumerate()) - before
    for each in own:
        each.join(30)
    assert {each.is_alive() for each in own} == {False}


def test_the_gc_command_lets_others_write_between_its_commits(url, monkeypatch, capsys):
    def collect_jobs(*arguments, proceed=garbage._collect_jobs):
        jobs_seen.append(len(cluster.jobs()))
        return proceed(*arguments)

    with Cluster.open(url) as cluster:
        for name in "abc":
            cluster.submit(job(name))
            cluster.stop_job(name)
        cluster.settle()
        jobs_seen = []
        monkeypatch.setattr(garbage, "_JOBS_IN_COMMIT", 1)
        monkeypatch.setattr(garbage, "_collect_jobs", collect_jobs)
        assert main(["--db", url, "operator", "gc"]) == 0
    assert (jobs_seen, "Deleted 3 jobs" in capsys.readouterr().out) == ([3, 2, 1], True)
