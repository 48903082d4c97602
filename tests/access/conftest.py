from contextlib import closing, suppress

import pytest

from steppe.api import Server
from steppe.api.runtime import Runtime
from steppe.control import Cluster
from support.http import Client
from support.teams import Teams


@pytest.fixture
def cluster(clock, tmp_path):
    with Cluster.open(tmp_path / "steppe.db", clock=clock, seed=1) as opened:
        yield opened
        assert opened.check() == []


@pytest.fixture
def teams(cluster, clock):
    return Teams(cluster, clock)


@pytest.fixture
def api(cluster):
    with Server(port=0).serving(cluster) as server, closing(Client(server.url, cluster)) as client:
        client.url = server.url
        yield client


class _TakenBack(Exception):
    pass


@pytest.fixture
def rehearsed(monkeypatch):
    """Has a server take back each write, so that every caller meets the same cluster."""

    async def write(runtime, act):
        def rehearse():
            with suppress(_TakenBack), runtime.cluster.batch():
                outcome = act(), runtime.cluster.index
                raise _TakenBack
            return outcome

        return await runtime.work(rehearse)

    monkeypatch.setattr(Runtime, "write", write)
