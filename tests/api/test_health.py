"""`/v1/agent/health`."""

import json
import sqlite3
import sys
import threading
from contextlib import closing
from time import monotonic

import pytest

from steppe.api import Server, monitoring
from steppe.control import Cluster
from steppe.structs import StoreError
from support import cluster as build
from support.http import PATIENCE, Client


def until(api, ok):
    """The message, once the server says that it is well or that it is not."""
    deadline = monotonic() + PATIENCE
    while (reply := api.send("GET", "agent/health")).status != (200 if ok else 500):
        assert monotonic() < deadline, reply.text
    assert json.loads(reply.text)["server"]["ok"] is ok
    return json.loads(reply.text)["server"]["message"]


def damage(path, api):
    with closing(sqlite3.connect(path)) as link, link:
        link.execute("UPDATE steppe_nodes SET body = x'c1'")
    assert api.send("GET", "node/a").status == 500


@pytest.mark.sqlite
@pytest.mark.parametrize(
    "harm",
    [
        pytest.param(lambda path, _: path.unlink(), id="deleted"),
        pytest.param(lambda path, _: path.with_name("backup.db").replace(path), id="replaced"),
        pytest.param(damage, id="damaged"),
    ],
)
def test_it_tells_of_a_store_that_is_lost_and_only_the_log_names_it(tmp_path, caplog, harm):
    with (
        Cluster.open(path := tmp_path / "secret.db") as cluster,
        Server(port=0).serving(cluster) as server,
        closing(Client(server.url, cluster)) as api,
    ):
        api.nodes("a")
        cluster.save_snapshot(tmp_path / "backup.db")
        assert until(api, ok=True) == "ok"
        harm(path, api)
        assert until(api, ok=False) == "the store cannot be used; the server's log says why"
        assert "secret.db" in caplog.text


def test_it_recovers_with_the_store_and_does_not_hang_with_it(api, cluster, monkeypatch):
    asked, answer = [], threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(monitoring, "_PATIENCE", 0.01)
        patch.setattr(cluster._engine, "require_usable", lambda: (asked.append(1), answer.wait()))
        assert {until(api, ok=False) for _ in range(3)} == {"the store does not answer"}
    answer.set()
    assert (len(asked), until(api, ok=True)) == (1, "ok")


def test_it_tells_of_a_write_that_waits_too_long(api, cluster, monkeypatch):
    monkeypatch.setattr(monitoring, "_LONGEST_WRITE", 0)
    with cluster.batch():
        link = api.begin("PUT", "namespace/lab", {})
        assert "a write has waited" in until(api, ok=False)
    assert (api.finish(link).status, until(api, ok=True)) == (200, "ok")


def test_it_tells_of_a_scheduler_that_keeps_failing(api, cluster, monkeypatch):
    def fail(_):
        raise StoreError("no good")

    monkeypatch.setattr(monitoring, "_LONGEST_FAILURE", 0)
    monkeypatch.setattr("steppe.control.hosting.host._AFTER_FAILURE", 0)
    with monkeypatch.context() as patch:
        patch.setattr(cluster._broker, "next_due_in", fail)
        assert "steppe-schedule keeps failing" in until(api, ok=False)
    until(api, ok=True)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_it_tells_of_a_thread_that_has_died(serve, clock):
    with Cluster.open(":memory:", clock=clock, checks=[lambda _: sys.exit()]) as cluster:
        (api := serve(cluster)).nodes("a")
        cluster.submit(build.job("web"))
        assert "steppe-schedule has ended" in until(api, ok=False)
        api.server.stop()
