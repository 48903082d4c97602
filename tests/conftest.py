"""With `--postgres`, each store that a test opens is a schema on a server that the run starts."""

import os
from collections import defaultdict
from contextlib import closing
from datetime import timedelta
from uuid import uuid4

import psycopg
import pytest
import sqlalchemy as sa
from rigs.private_postgres import PrivatePostgres

from steppe.control import Cluster, ManualClock
from steppe.state import engine
from steppe.state.db.location import open_database


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="keep the stores in PostgreSQL")


def pytest_collection_modifyitems(config, items):
    on_postgres = config.getoption("--postgres")

    def applies(item):
        if on_postgres:
            return not item.get_closest_marker("sqlite")
        return "postgres" not in item.fixturenames

    config.hook.pytest_deselected(items=[each for each in items if not applies(each)])
    items[:] = filter(applies, items)


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def cluster(clock):
    with Cluster.open(":memory:", clock=clock, seed=1) as opened:
        yield opened
        assert opened.check() == []


@pytest.fixture(scope="session")
def postgres():
    with closing(PrivatePostgres()) as server:
        yield server


@pytest.fixture(autouse=True)
def _stores(request, monkeypatch):
    if not request.config.getoption("--postgres") or "postgres" in request.fixturenames:
        return
    server = request.getfixturevalue("postgres")
    urls = defaultdict(server.new_store)

    def open_schema(location, **options):
        name = os.fspath(location)
        url = server.new_store() if name == ":memory:" else urls[os.path.realpath(name)]
        return open_database(name if "://" in name else url, **options)

    def in_memory(_, *arguments, **options):
        return engine.Engine("sqlite:///:memory:", *arguments, **options)

    monkeypatch.setattr(engine, "open_database", open_schema)
    # The copy for expected starts is SQLite's, whatever the store is.
    monkeypatch.setattr("steppe.control.estimates.forward.Engine", in_memory)


@pytest.fixture
def connect(tmp_path, clock):
    """Each call opens the same file anew, as another process or a restart would."""
    opened = []

    def connect(**options):
        opened.append(Cluster.open(tmp_path / "steppe.db", clock=clock, **options))
        return opened[-1]

    yield connect
    faults = connect().check()
    for each in opened:
        each.close()
    assert faults == []


@pytest.fixture
def advance(clock):
    """Move the clock on, settling whenever something is due on the way, and at the end."""

    def advance(cluster, **span):
        end = clock.now() + timedelta(**span)
        while (due := cluster.next_due()) and due <= end:
            clock.advance(due - clock.now())
            cluster.settle()
        clock.advance(end - clock.now())
        cluster.settle()

    return advance


@pytest.fixture
def database(request, tmp_path, monkeypatch, _stores):
    """The URL of a host's database: a file, or with `--postgres`, one on the run's server."""
    monkeypatch.setattr(engine, "open_database", open_database)
    if not request.config.getoption("--postgres"):
        return f"sqlite:///{tmp_path}/app.db"
    url, name = request.getfixturevalue("postgres").url(), f"app{uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{url.rpartition('/')[0].replace('postgresql:', 'postgresql+psycopg:')}/{name}"


@pytest.fixture
def host(database):
    yield (opened := sa.create_engine(database))
    opened.dispose()
