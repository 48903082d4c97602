"""What slow clients, large requests and repeated faults may cost a server."""

import json
import socket
import threading
import tracemalloc
from contextlib import ExitStack, suppress

import pytest

from steppe.api import app, bodies, protocol, stream
from steppe.api.bodies import Spool
from steppe.structs import StoreError
from support import cluster as build
from support.http import PATIENCE, column, job
from support.memory import traced_bytes

LARGE = {"Job": job("large", Meta={"filler": "x" * 2**20})}


def connect(api):
    """With a small window, so that a reply which is not read stalls soon."""
    link = socket.socket()
    link.settimeout(PATIENCE)
    link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    link.connect((api.address.hostname, api.address.port))
    return link


@pytest.fixture
def api(serve):
    (api := serve()).server._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    return api


@pytest.fixture
def stall(api):
    """Ask for a path, and read only the start of the reply."""
    with ExitStack() as stack:

        def stall(path):
            link = stack.enter_context(connect(api))
            link.sendall(f"GET /v1/{path} HTTP/1.0\r\n\r\n".encode())
            reply = stack.enter_context(link.makefile("rb"))
            return reply.read(500), reply

        yield stall


@pytest.mark.parametrize("path", ["job/large", "event/stream?topic=Job"])
def test_stalled_readers_hold_little_and_lose_nothing(api, stall, monkeypatch, path):
    monkeypatch.setattr(bodies, "_MOST_IN_MEMORY", 2**20)
    api.put("jobs", LARGE)
    tracemalloc.start()
    try:
        stalled = [stall(path) for _ in range(20)]
        held = traced_bytes()
    finally:
        tracemalloc.stop()
    assert held < 12 * 2**20
    assert stalled[-1][1].read(2**20).count(b"x") > 0.99 * 2**20


def test_past_the_bound_on_disk_a_large_reply_is_refused_and_a_small_one_is_not(
    api, stall, monkeypatch
):
    api.put("jobs", LARGE)
    monkeypatch.setattr(bodies, "_MOST_IN_MEMORY", 1)
    monkeypatch.setattr(bodies, "_MOST_ON_DISK", 1)
    for _ in range(2):
        assert b" 200 " in stall("job/large")[0]
    assert (api.send("GET", "job/large").status, column(api.get("jobs"))) == (503, ["large"])


def test_a_reader_that_stalls_for_long_is_cut_off(api, stall, monkeypatch):
    api.put("jobs", LARGE)
    monkeypatch.setattr(protocol, "_LONGEST_STALL", 0)
    assert len(stall("job/large")[1].read()) < 2**20


@pytest.mark.parametrize(("topic", "count"), [("*", None), ("Allocation:web", 70), ("Job:db", 1)])
def test_a_commit_that_spans_pages_is_one_line(api, cluster, monkeypatch, topic, count):
    def lines():
        with api.begin("GET", "event/stream", topic=["NodePool", topic]).getresponse() as reply:
            found = [json.loads(reply.readline())]
            while found[-1].get("Index") != cluster.index:
                found.append(json.loads(reply.readline()))
        return found

    api.nodes("a", cpu=10**5, memory=10**5)
    cluster.submit_all([build.job("web", 70), build.job("db", 5)])
    cluster.settle()
    api.put("node/pool/last", {})
    whole = lines()
    monkeypatch.setattr(stream, "_EVENTS_IN_PAGE", 7)
    monkeypatch.setattr(stream, "_SLICE", 3)
    assert lines() == whole
    assert count in (None, *(len(each["Events"]) for each in whole[1:]))


def test_long_lists_are_built_one_at_a_time(api, monkeypatch):
    def reply(route, call, proceed=app._reply):
        done = proceed(route, call)
        threads.append(threading.current_thread().name.rstrip("_0123456789"))
        return done

    api.nodes(*"abcde")
    threads = []
    monkeypatch.setattr(app, "_SHORT_LIST", 3)
    monkeypatch.setattr(app, "_reply", reply)
    assert [len(api.get("nodes", per_page=each)) for each in (3, 4, 0)] == [3, 4, 5]
    assert threads == ["steppe-read", "steppe-list", "steppe-list"]


def test_large_bodies_wait_in_spools_and_hold_up_no_heartbeat(api, monkeypatch):
    def read(self, proceed=Spool.read):
        loaded.append(self.size)
        return proceed(self)

    api.nodes("a")
    loaded = []
    monkeypatch.setattr(bodies, "_MOST_IN_MEMORY", 1)
    monkeypatch.setattr(Spool, "read", read)
    with api._cluster.batch(), connect(api) as unfinished:
        unfinished.sendall(
            b"PUT /v1/jobs HTTP/1.1\r\nContent-Length: 200000\r\n\r\n" + b" " * 10**5
        )
        links = [api.begin("PUT", "jobs", LARGE) for _ in range(12)]
        links.append(api.begin("PUT", "node/a/status", {"Status": "ready"}))
        api.get("regions")
        assert len(loaded) <= 4
    assert [api.finish(each).status for each in links] == [200] * 13
    assert len(loaded) == 12


def test_writes_do_not_pile_up_without_end(api, cluster, monkeypatch):
    monkeypatch.setattr(bodies, "_MOST_WAITING", 1)
    with cluster.batch():
        first = api.begin("PUT", "namespace/first", {})
        api.get("jobs")
        assert api.send("PUT", "namespace/second", {}).status == 503
    assert api.finish(first).status == api.send("PUT", "namespace/second", {}).status == 200


def test_only_a_few_connections_may_hold_large_heads(api, monkeypatch):
    monkeypatch.setattr(protocol, "_MOST_LARGE_HEADS", 2)
    for count in (1, 2, 2, 2):
        api.begin("GET", "nodes", headers={"Filler": "x" * 100_000}, index=10**6)
        api.until_waiting(count)
    assert api.send("GET", "nodes", headers={f"H{n}": "x" for n in range(300)}).status == 400


def test_a_fault_that_repeats_is_logged_ever_more_rarely(api, cluster, monkeypatch, caplog):
    def full(*_, **__):
        raise StoreError("the disk is full")

    api.nodes(*(names := [f"n{number}" for number in range(25)]))
    monkeypatch.setattr(cluster, "set_node_status", full)
    for name in names:
        assert api.send("PUT", f"node/{name}/status", {"Status": "ready"}).status == 500
        with connect(api) as link, suppress(ConnectionError):
            link.sendall(b"not HTTP\r\n\r\n")
            link.recv(100)
    said = "PUT /v1/node/{id}/status: the disk is full"
    assert (caplog.messages[::2], len(caplog.messages)) == (
        [said, f"{said} (this has happened 10 times)"],
        4,
    )
