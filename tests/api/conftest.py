from contextlib import ExitStack, closing

import pytest

from steppe.api import Server
from steppe.control import Cluster
from support.http import Client


@pytest.fixture
def cluster(clock, tmp_path):
    with Cluster.open(tmp_path / "steppe.db", clock=clock, seed=1) as opened:
        yield opened
        assert opened.check() == []


@pytest.fixture
def serve(cluster):
    """Start a server on a free port of loopback, and return a client of it."""
    with ExitStack() as exits:

        def start(served=cluster, context=None, **options):
            server = exits.enter_context(Server(port=0, **options).serving(served))
            client = exits.enter_context(closing(Client(server.url, served, context)))
            client.server = server
            return client

        yield start


@pytest.fixture
def api(serve):
    return serve()
