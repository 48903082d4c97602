"""Who may use a server. Every request here goes to the test's own, on loopback."""

import socket
import ssl
from contextlib import ExitStack

import pytest

from steppe.api import Server
from steppe.structs import SteppeError
from support.http import job
from support.tls import self_signed


def statuses(api, headers):
    """Of a read and of a write."""
    before = len(api.get("jobs", headers={"X-Nomad-Token": "secret"}))
    read = api.send("GET", "jobs", headers=headers).status
    write = api.send("POST", "jobs", {"Job": job(f"j{before}", 0)}, headers=headers).status
    assert len(api.get("jobs", headers={"X-Nomad-Token": "secret"})) == before + (write == 200)
    return read, write


def test_a_page_of_another_origin_or_under_another_name_is_refused(serve):
    api = serve(allowed_hosts=["Steppe.example"])
    own, port = api.address.netloc, api.address.port
    rebound = f"page.example:{port}"
    for headers, status in [
        ({}, 200),
        ({"X-Nomad-Token": "any"}, 200),
        ({"Origin": f"http://{own}", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Sec-Fetch-Site": "none"}, 200),
        ({"Host": f"localhost:{port}"}, 200),
        ({"Host": f"[::1]:{port}"}, 200),
        ({"Host": "steppe.example."}, 200),
        ({"Origin": "https://page.example", "Content-Type": "text/plain"}, 403),
        ({"Origin": f"http://127.0.0.1:{port + 1}"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": rebound, "Origin": f"http://{rebound}", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "localhost.page.example"}, 403),
        ({"Host": "127.0.0.1.page.example"}, 403),
        ({"Host": "["}, 403),
    ]:
        assert statuses(api, headers) == (status, status), headers


def test_with_a_token_every_request_needs_it(serve):
    api = serve(token="secret")
    for headers, status in [
        ({"X-Nomad-Token": "secret"}, 200),
        ({"Authorization": "bearer secret"}, 200),
        ({"X-Nomad-Token": "secret", "Host": "steppe.example"}, 200),
        ({}, 403),
        ({"X-Nomad-Token": "secre"}, 403),
        ({"X-Nomad-Token": "s\xe9cret"}, 403),
        ({"Authorization": "Basic secret"}, 403),
        ({"X-Nomad-Token": "secret", "Origin": "https://page.example"}, 403),
    ]:
        assert statuses(api, headers) == (status, status), headers
    for path, status in [("/metrics", 403), ("event/stream", 403), ("agent/health", 200)]:
        assert api.send("GET", path).status == status


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1"])
def test_an_address_beyond_loopback_needs_a_token_or_an_opt_out(host, monkeypatch):
    def refuse(*_, **__):
        raise OSError("this test binds nothing")

    monkeypatch.setattr("socket.create_server", refuse)
    with pytest.raises(SteppeError, match="is not loopback"):
        Server(host, 0)
    for options in ({"token": "secret"}, {"insecure": True}):
        with pytest.raises(SteppeError, match="binds nothing"):
            Server(host, 0, **options)


def test_bad_settings_are_named(api, tmp_path):
    (junk := tmp_path / "junk.pem").write_text("junk")
    for options, words in [
        ({"port": api.address.port}, "already in use"),
        ({"port": 70000}, "port"),
        ({"token": ""}, "not empty"),
        ({"token": "two words"}, "no space"),
        ({"tls_key": junk}, "tls_cert"),
        ({"tls_cert": junk}, "must be PEM"),
        ({"tls_cert": tmp_path / "absent.pem"}, "there is no file"),
    ]:
        with pytest.raises(SteppeError, match=words):
            Server(**{"port": 0} | options)


@pytest.fixture
def pem(tmp_path):
    return self_signed(tmp_path)


def trusting(pem):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(pem)
    return context


def test_tls_serves_https(serve, pem):
    api = serve(context=trusting(pem), tls_cert=pem, tls_key=pem)
    assert (api.address.scheme, api.get("regions")) == ("https", ["global"])


def test_a_client_authority_shuts_out_clients_with_no_certificate(serve, pem):
    context = trusting(pem)
    api = serve(context=context, tls_cert=pem, tls_client_ca=pem)
    with pytest.raises((ssl.SSLError, ConnectionError)):
        api.get("regions")
    context.load_cert_chain(pem)
    assert api.get("regions") == ["global"]


def test_handshakes_that_fail_or_never_end_use_up_no_room(serve, pem, monkeypatch):
    monkeypatch.setattr("steppe.api.acceptor.room_for_connections", lambda _: 8)
    monkeypatch.setattr("steppe.api.acceptor._SLOW", 0.5)
    api = serve(context=trusting(pem), tls_cert=pem, tls_key=pem)
    with ExitStack() as stack:
        for sent in [b"GET / HTTP/1.1\r\n\r\n"] * 10 + [b""] * 10:
            link = socket.create_connection((api.address.hostname, api.address.port))
            stack.enter_context(link).sendall(sent)
        assert api.get("regions") == ["global"]
