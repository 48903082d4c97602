import pytest

from steppe.api import Server
from steppe.client import Client
from steppe.control import Cluster
from support.tls import self_signed


@pytest.fixture
def cluster(clock, tmp_path):
    with Cluster.open(tmp_path / "steppe.db", clock=clock, seed=1) as opened:
        yield opened


@pytest.fixture
def server(cluster):
    with Server(port=0).serving(cluster) as serving:
        yield serving


@pytest.fixture
def client(server):
    with Client(server.url) as made:
        yield made


@pytest.fixture
def pem(tmp_path):
    return self_signed(tmp_path)
