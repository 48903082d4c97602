"""What a client makes of a network that fails, and of a server that is not what it expects."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from urllib.parse import urlsplit

import msgpack
import pytest

from steppe import mock
from steppe.api import Server
from steppe.client import Client, messages
from steppe.structs import Parameterized, SteppeError, StoreError
from steppe.structs.errors import InDoubt

SECRET = "s3cret-token"


def read_message(link):
    with link.makefile("rb") as stream:
        head = [*iter(stream.readline, b"\r\n")] if stream.peek() else []
        sizes = (line.split(b":")[1] for line in head if line.lower().startswith(b"content-length"))
        return b"".join([*head, b"\r\n", stream.read(int(next(sizes, 0)))])


@contextmanager
def listening(answer):
    """Give the URL of a listener that hands each connection's first request to `answer`."""

    def serve():
        with suppress(OSError):
            while link := listener.accept()[0]:
                with link:
                    reply = answer(read_message(link))
                    link.sendall(reply.replace(b"\r\n", b"\r\nconnection: close\r\n", 1))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=serve)).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
            listener.close()
            thread.join()


def forwarded(server, request):
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as link:
        link.sendall(request)
        return read_message(link)


def reply(status, body=b"", headers=None):
    lines = [f"HTTP/1.1 {status} X", f"content-length: {len(body)}"]
    lines += [f"{name}: {value}" for name, value in (headers or {}).items()]
    return "\r\n".join([*lines, "", ""]).encode() + body


@pytest.fixture
def parent(cluster):
    return cluster.submit(mock.batch_job(id="parent", parameterized=Parameterized())).job


@pytest.mark.parametrize("instead", [b"", reply(502)], ids=["dropped", "a proxy's error"])
def test_a_lost_reply_is_fetched_and_the_write_is_made_once(server, cluster, parent, instead):
    def lose_the_first(request):
        answer = forwarded(server, request)
        return instead if b"/call/dispatch" in request else answer

    with listening(lose_the_first) as url, Client(url) as client:
        child = client.dispatch(parent.id).job
    assert [each.id for each in cluster.jobs(parent_id=parent.id)] == [child.id]


def test_a_request_that_a_proxy_repeats_is_made_once(server, cluster, parent):
    def twice(request):
        forwarded(server, request)
        return forwarded(server, request)

    with listening(twice) as url, Client(url) as client:
        client.dispatch(parent.id)
    assert len(cluster.jobs(parent_id=parent.id)) == 1


def test_after_a_restart_it_says_that_it_cannot_know(cluster, parent):
    def restart_each_time(request):
        with Server(port=0).serving(cluster) as server:
            answer = forwarded(server, request)
        return b"" if b"/call/dispatch" in request else answer

    with listening(restart_each_time) as url, pytest.raises(InDoubt, match="may or may not"):
        Client(url).dispatch(parent.id)
    assert len(cluster.jobs(parent_id=parent.id)) == 1


def test_a_read_is_asked_again(server):
    answers = [lambda request: forwarded(server, request), lambda _: b""]
    with listening(lambda request: answers.pop()(request)) as url:
        assert Client(url).jobs() == []


def test_it_outlasts_a_restart_and_is_sure_of_a_write_that_it_never_sent(cluster, parent):
    with Server(port=0).serving(cluster) as first:
        client = Client(first.url)
        client.jobs()
    with pytest.raises(StoreError, match=f"cannot reach the server at {first.url}") as caught:
        client.dispatch(parent.id)
    assert caught.type is StoreError
    with Server(port=urlsplit(first.url).port).serving(cluster), client:
        assert client.dispatch(parent.id).job.parent_id == parent.id


LATER = {messages.VERSION: "9.0"}
PACKED = LATER | {"content-type": messages.MEDIA_TYPE}


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (reply(200, b"<html>"), "is no Steppe server: it gave HTTP 200"),
        (reply(404, b"", {"x-nomad-knownleader": "true"}), "is Nomad, or a Steppe too old"),
        (reply(503), "a proxy answered with HTTP 503"),
        (b"SSH-2.0-OpenSSH\r\n", "sent no whole reply in HTTP"),
        (reply(404, b"it offers no operation", LATER), "no operation; it runs Steppe 9.0"),
        (reply(200, b"\xc1", PACKED), "cannot be read .*Steppe 9.0"),
        (reply(200, msgpack.packb({"result": {b"": "Novelty"}}), PACKED), "Novelty.*Steppe 9.0"),
        (reply(200, msgpack.packb({"result": {b"": "Job", "x": 1}}), PACKED), "'x'.*Steppe 9.0"),
        (reply(403, SECRET.encode(), LATER), r"denied: \*\*\*"),
    ],
)
def test_what_answers_is_named(answer, message):
    with listening(lambda _: answer) as url, pytest.raises(SteppeError, match=message):
        Client(url, token=SECRET).jobs()


def test_a_write_whose_reply_cannot_be_read_is_in_doubt():
    with listening(lambda _: reply(200, b"\xc1", PACKED)) as url, pytest.raises(InDoubt):
        Client(url).dispatch("each")


def test_a_server_of_another_version_is_understood_if_it_can_be():
    with listening(lambda _: reply(200, msgpack.packb({"result": 7, "more": 1}), PACKED)) as url:
        assert Client(url).index == 7


@pytest.mark.parametrize(
    "url", ["", "127.0.0.1:4646", "ftp://a", "http://", "http://a:x", f"http://u:{SECRET}@a"]
)
def test_a_wrong_address_is_refused_before_any_connection(url):
    with pytest.raises(StoreError, match="server's address") as caught:
        Client(url)
    assert SECRET not in str(caught.value)


def test_a_wrong_token_is_refused_and_shown_nowhere(cluster, caplog):
    with Server(port=0, token="right").serving(cluster) as server:
        for token in (None, SECRET, f"{SECRET}\nX: y"):
            with pytest.raises(SteppeError, match="token") as caught:
                Client(server.url, token=token).submit(mock.job())
            assert SECRET not in f"{caught.value!r} {caplog.text}"
        with Client(server.url, token="right") as client:
            assert client.jobs() == []
            assert "right" not in repr(client) + repr(vars(client))


def test_tls_is_verified(cluster, pem, monkeypatch):
    monkeypatch.delenv("STEPPE_CACERT", raising=False)
    with ExitStack() as exits:
        url = exits.enter_context(Server(port=0, tls_cert=pem).serving(cluster)).url
        plain = exits.enter_context(Server(port=0).serving(cluster)).url
        for client, message in [
            (Client(url), "not trusted .*STEPPE_CACERT"),
            (Client(url.replace("127.0.0.1", "localhost"), cacert=pem), "Hostname mismatch"),
            (Client(url.replace("https", "http")), "starts with https://"),
            (Client(plain.replace("http", "https")), "starts with http://"),
        ]:
            with pytest.raises(StoreError, match=message):
                client.jobs()
        monkeypatch.setenv("STEPPE_CACERT", str(pem))
        with Client(url) as client:
            assert client.jobs() == client.jobs() == []


def test_a_server_may_ask_for_a_certificate(cluster, pem):
    with Server(port=0, tls_cert=pem, tls_client_ca=pem).serving(cluster) as server:
        with pytest.raises(StoreError, match="STEPPE_CLIENT_CERT"):
            Client(server.url, cacert=pem).jobs()
        with (
            closing(Client(server.url, cacert=pem, cert=pem)) as client,
            ThreadPoolExecutor() as pool,
        ):
            waiting = pool.submit(client.wait_for_change, client.index + 99)
            assert client.jobs() == []
            client.close()
            with pytest.raises(StoreError, match="is closed"):
                waiting.result(30)
