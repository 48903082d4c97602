"""A server with little room for connections."""

import http.client
import resource
import socket
from contextlib import ExitStack, closing

import pytest

from steppe.api import acceptor
from support.http import PATIENCE

READY = {"Status": "ready"}


@pytest.fixture
def room(monkeypatch):
    """For 16 connections, of which 12 may wait."""
    monkeypatch.setattr(acceptor, "room_for_connections", lambda _: room[0])
    monkeypatch.setattr(acceptor, "_RECOUNT", 0)
    room = [16]
    return room


@pytest.fixture
def api(room, serve):
    (api := serve()).nodes("a", heartbeat_ttl="30s")
    return api


def block(api, count):
    return [api.begin("GET", "node/a/allocations", index=10**6) for _ in range(count)]


def test_queries_past_the_room_are_shed_and_heartbeats_are_taken(api):
    kept = block(api, 12)
    api.until_waiting(12)
    shed = [*block(api, 40), api.begin("GET", "event/stream")]
    assert api.put("node/a/status", READY)["Status"] == "ready"
    for reply in map(api.finish, shed):
        assert (reply.status, reply.headers["Retry-After"]) == (503, "5")
        assert "overloaded" in reply.text
    api.run("web")
    assert len(api.get("node/a/allocations", index=1)) == 1, "it need not wait, so it is answered"
    api.server.stop()
    assert [api.finish(each).status for each in kept] == [200] * 12


def test_those_that_wait_are_shed_when_the_room_shrinks(api, room):
    first = block(api, 6)
    api.until_waiting(6)
    late, stream = block(api, 5), api.begin("GET", "event/stream", topic="Queue")
    api.until_waiting(12)
    room[0] = 8
    assert api.put("node/a/status", READY)["Status"] == "ready"
    assert [api.finish(each).status for each in late] == [503] * 5
    assert api.finish(stream).text == "{}\n"
    api.until_waiting(len(first))


@pytest.mark.parametrize(
    "sent",
    [
        pytest.param(b"", id="nothing"),
        pytest.param(b"GET /v1/reg", id="half a head"),
        pytest.param(b"PUT /v1/jobs HTTP/1.1\r\nContent-Length: 9\r\n\r\n{", id="half a body"),
        pytest.param(b"GET /v1/regions HTTP/1.1\r\n\r\n", id="a whole request"),
    ],
)
def test_connections_that_do_nothing_make_way(api, monkeypatch, sent):
    monkeypatch.setattr(acceptor, "_IDLE", 0.05)
    with ExitStack() as stack:
        for _ in range(40):
            link = socket.create_connection((api.address.hostname, api.address.port), PATIENCE)
            stack.enter_context(link).sendall(sent)
        assert api.put("node/a/status", READY)["Status"] == "ready"


def test_a_crowd_of_queries_costs_no_idle_executor_its_connection(api, monkeypatch):
    monkeypatch.setattr(acceptor, "_SLOW", PATIENCE)
    with closing(http.client.HTTPConnection(api.address.netloc, timeout=PATIENCE)) as link:
        for crowd in (0, 40):
            block(api, crowd)
            api.get("regions")
            link.request("PUT", "/v1/node/a/status", '{"Status": "ready"}')
            assert b"ready" in link.getresponse().read()


def test_the_room_leaves_out_what_the_process_uses_and_a_reserve(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1024, 4096))
    before = acceptor.room_for_connections(0)
    with ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(socket.socket())
        assert acceptor.room_for_connections(0) < before - 90
        assert 1024 - 256 < acceptor.room_for_connections(100) <= 1024 - 128
