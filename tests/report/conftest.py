from contextlib import closing

import pytest

from steppe.api import Server
from steppe.control import Cluster
from support.http import Client


@pytest.fixture
def api(clock, tmp_path):
    """A client of a server on loopback, with that server's `cluster` and `url`."""
    with (
        Cluster.open(tmp_path / "served.db", clock=clock, seed=1) as cluster,
        Server(port=0).serving(cluster) as server,
        closing(Client(server.url, cluster)) as client,
    ):
        client.cluster, client.url = cluster, server.url
        yield client
