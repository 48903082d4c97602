"""With `--postgres`, each store that a test opens is a schema on a server that the run starts."""

import os
from collections import defaultdict
from contextlib import closing

import pytest

from steppe.control import Cluster, ManualClock
from steppe.state import engine
from steppe.state.location import open_database
from support.postgres import Server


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
    with closing(Server()) as server:
        yield server


@pytest.fixture(autouse=True)
def _stores(request, monkeypatch):
    if not request.config.getoption("--postgres") or "postgres" in request.fixturenames:
        return
    server = request.getfixturevalue("postgres")
    urls = defaultdict(server.new_store)

    def open_schema(location, *, create):
        name = os.fspath(location)
        url = server.new_store() if name == ":memory:" else urls[os.path.realpath(name)]
        return open_database(name if "://" in name else url, create=create)

    monkeypatch.setattr(engine, "open_database", open_schema)
