"""Migrating a store. That each format then reads as it did is in test_released_stores.py."""

import ast
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import msgpack
import psycopg
import pytest

from steppe.control import Cluster
from steppe.state import StateStore
from steppe.state.db import migrations, schema
from steppe.state.db.database import Database
from steppe.state.db.location import open_database
from steppe.structs import Namespace, StoreError
from stores.samples import connect, sample

_ON_POSTGRES = """
    SELECT relname, concat_ws(' ', attnum, attname, format_type(atttypid, NULL), attnotnull,
        attcollation, pg_get_expr(adbin, adrelid), replace(pg_get_indexdef(c.oid), nspname, ''))
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace AND nspname = current_schema()
    JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (c.oid, attnum) WHERE relkind != 'i'
    UNION ALL SELECT indexname, replace(indexdef, schemaname, '') FROM pg_indexes
    WHERE schemaname = current_schema()
"""


@pytest.fixture
def old(request):
    return sample(request, 5)


@pytest.fixture
def new(request, tmp_path):
    on_postgres = request.config.getoption("--postgres")
    location = request.getfixturevalue("postgres").new_store() if on_postgres else tmp_path / "new"
    StateStore(location).close()
    return location


def sql(location, statement):
    with connect(location) as link:
        cursor = link.execute(statement)
        return cursor.fetchall() if cursor.description else None


def layout(location):
    """Each table, index and sequence, with its definition."""
    if isinstance(location, str):
        return sorted(sql(location, _ON_POSTGRES))
    rows = sql(location, "SELECT name, coalesce(sql, '') FROM sqlite_master")
    return sorted((name, " ".join(text.replace('"', "").split())) for name, text in rows)


def contents(location):
    tables = "SELECT name FROM sqlite_master WHERE type = 'table'"
    if isinstance(location, str):
        tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    rows = {name: sql(location, f"SELECT * FROM {name}") for (name,) in sql(location, tables)}
    return layout(location), {name: sorted(own, key=repr) for name, own in rows.items()}


def assert_migrates(location):
    with StateStore(location, create=False) as store:
        assert (len(store.jobs()), store.check()) == (18, [])


@pytest.mark.parametrize("version", range(schema.OLDEST_VERSION, schema.VERSION + 1))
def test_a_migrated_store_has_the_tables_of_a_new_one(request, version, new):
    """So the tables cannot change without a migration."""
    StateStore(location := sample(request, version)).close()
    assert layout(location) == layout(new)


def test_every_name_has_the_prefix_so_a_host_can_have_the_old_ones(old):
    with Cluster.open(old) as cluster:
        names = {name.removeprefix("sqlite_autoindex_") for name, _ in layout(old)}
        assert {name.partition("_")[0] for name in names} == {"steppe"}
    for name in ("jobs", "nodes", "alembic_version"):
        sql(old, f"CREATE TABLE {name} (id int PRIMARY KEY)")
    with Cluster.open(old) as cluster:
        assert (len(cluster.jobs()), cluster.check()) == (18, [])


def test_the_log_still_says_which_queued_jobs_changed(old):
    with StateStore(old) as store, store.engine.snapshot() as snapshot:
        assert ("default", "large") in snapshot.changed_jobs("pending_jobs", 0)
        assert ("default", "pair", "b") in snapshot.changed_jobs("running_jobs", 0)


def test_a_reader_is_told_what_to_run_and_changes_nothing(old):
    before = contents(old)
    with pytest.raises(StoreError, match=r"\(5\) is older than .* run `steppe operator migrate`"):
        StateStore(old, migrate=False)
    assert contents(old) == before


@pytest.mark.sqlite
def test_a_snapshot_that_is_restored_stays_as_it_is(old):
    before = old.read_bytes()
    with Cluster.open(":memory:") as cluster:
        cluster.restore_snapshot(old)
        assert len(cluster.jobs()) == 18
    assert (old.read_bytes(), list(old.parent.iterdir())) == (before, [old])


@pytest.mark.parametrize(
    ("claims", "numbered"),
    [
        pytest.param([("main", "host")], {0: "host"}, id="where it ran"),
        pytest.param([("main", "cards"), ("main", "host")], {0: "host", 1: "cards"}, id="or next"),
        pytest.param(
            [("main", "0-gone"), ("main", "far")], {0: "far", 1: "0-gone"}, id="gone last"
        ),
        pytest.param([("main[2]", "host"), ("main[0]", "far")], {0: "far", 2: "host"}, id="split"),
        pytest.param([("main", "host"), ("main[0]", "far")], {0: "far", 1: "host"}, id="both"),
        pytest.param([], {}, id="none"),
    ],
)
def test_sticky_claims_get_their_indexes(old, claims, numbered):
    ids = dict(sql(old, "SELECT name, id FROM nodes")) | {"0-gone": "0"}
    sql(old, "DELETE FROM sticky_claims")
    for owner, node in claims:
        row = "default", "cache", owner, "scratch", ids[node]
        sql(old, f"INSERT INTO sticky_claims VALUES {row}")
    StateStore(old).close()
    rows = sql(old, "SELECT task_group, alloc_index, node_id FROM steppe_sticky_claims")
    assert sorted(rows) == [("main", index, ids[node]) for index, node in numbered.items()]


# Importing takes a second, so each attempt is a fork of one process.
ATTEMPTS = """
import os, resource, sys
from steppe.state import StateStore
from steppe.structs import StoreError

StateStore().close()
assert "alembic" not in sys.modules
from steppe.state.db import migrations

def die_after(words, upgrade=migrations.upgrade):
    def doomed(link, version):
        def sql(text, *rest, proceed=link.sql):
            rows = proceed(text, *rest)
            if text.startswith(words):
                os.kill(os.getpid(), 9)
            return rows

        if link.forms.dialect.name == "sqlite":
            link.sql("PRAGMA cache_size = 1")  # so that half of it reaches the log
        link.sql = sql
        upgrade(link, version)

    migrations.upgrade = doomed

for each in sys.argv[2:]:
    if not os.fork():
        if each.isdecimal():
            resource.setrlimit(resource.RLIMIT_FSIZE, (int(each), int(each)))
        else:
            die_after(each)
        try:
            StateStore(sys.argv[1])
        except StoreError as error:
            os._exit(3 if "disk" in str(error) else 4)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def attempts(location, *each):
    command = [sys.executable, "-B", "-c", ATTEMPTS, location, *each]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()


def test_a_kill_leaves_the_old_store_intact(old):
    before = contents(old)
    steps = "DROP TABLE sticky_claims", "ALTER TABLE allocs RENAME", "UPDATE steppe SET"
    assert attempts(old, *steps) == ["-9"] * 3
    assert contents(old) == before
    assert_migrates(old)


@pytest.mark.sqlite
def test_a_full_disk_leaves_the_old_store_intact(old):
    before = contents(old)
    assert attempts(old, "0", "40000", "100000") == ["3"] * 3
    assert contents(old) == before
    assert_migrates(old)


def test_and_so_does_a_full_disk_under_postgresql(postgres, old):
    body = "BEGIN RAISE disk_full; END"
    sql(old, f"CREATE FUNCTION fill() RETURNS trigger AS '{body}' LANGUAGE plpgsql")
    sql(old, "CREATE TRIGGER last_step AFTER UPDATE ON steppe EXECUTE FUNCTION fill()")
    before = contents(old)
    with pytest.raises(StoreError, match="the disk is full"):
        StateStore(old)
    assert contents(old) == before


def test_rivals_that_all_found_it_old_migrate_it_once(old, monkeypatch):
    def migrate(database, proceed=Database._migrate):
        all_found_it_old.wait(60)
        proceed(database)

    all_found_it_old = threading.Barrier(3)
    monkeypatch.setattr(Database, "_migrate", migrate)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(assert_migrates, [old] * 3))


def test_an_older_process_can_write_nothing_and_is_able_to_say_why(old):
    """It does what that Steppe does for a heartbeat, with statements that are prepared."""
    with connect(old) as older:
        older.execute("UPDATE timers SET due_at = due_at WHERE kind = 'heartbeat'")
        columns = [each[0] for each in older.execute("SELECT * FROM steppe").description]
        head = f"SELECT {', '.join(columns)} FROM steppe"
        beat = "UPDATE timers SET due_at = due_at + 1 WHERE kind = 'heartbeat'"
        for statement in [head, beat] * 6:  # psycopg prepares one after five runs
            older.execute(statement).close()
        StateStore(old).close()
        migrated = contents(old)
        assert older.execute(head).fetchall()[0][0] == schema.VERSION
        with pytest.raises(older.DatabaseError, match="timers"):
            older.execute(beat)
    assert contents(old) == migrated


def test_an_older_server_does_not_keep_the_lease(postgres, old):
    with closing(open_database(old, create=False)) as database, connect(old) as older:
        older.execute("SELECT pg_advisory_lock(%s::int, 2)", [database.sessions.key])
        with closing(database.lease("here")) as lease:
            assert (lease.renew() > 0, lease.servers.leader) == (True, "here")


def test_an_older_reader_is_waited_for(postgres, old):
    waiting = "SELECT FROM pg_locks WHERE relation = 'steppe'::regclass AND NOT granted"
    with ThreadPoolExecutor(1) as pool, connect(old) as older:
        with older.transaction():
            older.execute("SELECT FROM steppe")
            migrating = pool.submit(assert_migrates, old)
            while not (migrating.done() or older.execute(waiting).rowcount):
                pass
            assert older.execute("SELECT FROM jobs").rowcount > 0
        migrating.result()
        with pytest.raises(psycopg.errors.UndefinedTable):
            older.execute("SELECT FROM jobs")


def test_a_newer_format_is_refused_on_opening_and_by_whoever_has_it_open(new):
    with StateStore(new) as store:
        sql(new, "UPDATE steppe SET schema_version = schema_version + 1")
        before = contents(new)
        write = Namespace(name="lab")
        for call in (store.jobs, lambda: store.upsert_namespace(write), lambda: StateStore(new)):
            with pytest.raises(StoreError, match=f"newer than {schema.VERSION}; upgrade Steppe"):
                call()
    assert contents(new) == before


@pytest.mark.parametrize("version", range(schema.OLDEST_VERSION + 1, schema.VERSION + 1))
def test_a_migration_imports_nothing_of_steppe_s_but_the_link(version):
    source = Path(migrations.__file__).with_name(f"format_{version}.py").read_text()
    imports = [each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.ImportFrom)]
    assert {each.module for each in imports if each.level} <= {"link", f"format_{version}_ledger"}


def test_the_fields_of_a_users_subclass_keep_no_node_or_volume_from_opening(old):
    def owned(body):
        return msgpack.packb(msgpack.unpackb(body) | {"owner": "ops"})

    def rewrite(table, column, change, where="1 = 1"):
        rows = sql(old, f"SELECT {column} FROM {table} WHERE {where}")
        mark = "%s" if isinstance(old, str) else "?"
        with connect(old) as link:
            for (body,) in rows:
                update = f"UPDATE {table} SET {column} = {mark} WHERE {column} = {mark}"
                link.execute(update, (change(body), body))
        return len(rows)

    def all_owned(bodies):
        return msgpack.packb([*map(owned, msgpack.unpackb(bodies))])

    assert rewrite("nodes", "body", owned) * rewrite("csi_volumes", "body", owned)
    assert rewrite("changes", "bodies", all_owned, "kind IN ('node', 'csi_volume')")
    assert_migrates(old)
    with StateStore(old) as store:
        commits = store.commits(kinds=["node", "csi_volume"])
        assert {each.kind for commit in commits for each in commit.events} == {"node", "csi_volume"}
        assert len(store.csi_volumes(namespace="*")) > 0
