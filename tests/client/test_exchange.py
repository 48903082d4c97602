"""The forms in which a server, or a proxy before it, may frame a response."""

import socket

import pytest

from steppe.client.exchange import NotHttp, post

OK = b"HTTP/1.1 200 OK\r\nX-Kind: a\r\n"
SIZED = OK + b"Content-Length: 4\r\n\r\nbody"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nbo\r\n2\r\ndy\r\n0\r\n\r\n"


def answered(response):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(response)
        theirs.shutdown(socket.SHUT_WR)
        return post(ours, "/path", {"host": "h"}, b"hi"), theirs.recv(1000)


@pytest.mark.parametrize("piece", [1, 1000])
@pytest.mark.parametrize(
    ("response", "keeps_alive"),
    [
        pytest.param(SIZED, True, id="with its length"),
        pytest.param(CHUNKED, True, id="in chunks"),
        pytest.param(b"HTTP/1.1 103 Hint\r\nX-Kind: b\r\n\r\n" + SIZED, True, id="after a hint"),
        pytest.param(OK + b"\r\nbody", False, id="up to the end"),
        pytest.param(SIZED.replace(OK, OK + b"Connection: close\r\n"), False, id="the last"),
    ],
)
def test_a_response_is_read_whole(monkeypatch, piece, response, keeps_alive):
    monkeypatch.setattr("steppe.client.exchange._PIECE", piece)
    answer, request = answered(response)
    assert request == b"POST /path HTTP/1.1\r\nhost: h\r\ncontent-length: 2\r\n\r\nhi"
    assert (answer.status, answer.headers["x-kind"], answer.body) == (200, "a", b"body")
    assert answer.keeps_alive == keeps_alive


@pytest.mark.parametrize("response", [SIZED, CHUNKED])
def test_a_response_that_is_cut_short_anywhere_is_refused(response):
    for length in range(1, len(response)):
        with pytest.raises(NotHttp):
            answered(response[:length])
