"""One request and its response, in HTTP/1.1 on an open socket."""

import socket
from collections.abc import Mapping
from contextlib import suppress
from ssl import SSLEOFError
from typing import NamedTuple

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

_PIECE = 1 << 16


class HttpAnswer(NamedTuple):
    """An HTTP response, read to its end."""

    status: int
    headers: Mapping[str, str]
    """By their names in lower case."""
    body: bytes
    keeps_alive: bool


class NotHttp(Exception):
    """What came back was not a whole response."""


def post(link: socket.socket, path: str, headers: Mapping[str, str], body: bytes) -> HttpAnswer:
    """Send a request in one piece, so that it wakes the server once, and read the response."""
    lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    head = "\r\n".join([*lines, f"content-length: {len(body)}", "", ""])
    # A server that refuses a large body says why before it has read all of it.
    with suppress(ConnectionError, SSLEOFError):
        link.sendall(head.encode() + body)
    if not (data := link.recv(_PIECE)):
        raise ConnectionResetError
    reader = _ResponseReader()
    try:
        while not (answer := reader.feed(data)):
            data = link.recv(_PIECE)
    except (HttpParserError, HttpParserUpgrade) as error:
        raise NotHttp from error
    finally:
        del reader.parser  # they refer to each other, and the body may be large
    return answer


class _ResponseReader:
    """Collects what its parser finds."""

    def __init__(self) -> None:
        self.parser = HttpResponseParser(self)
        self._headers, self._pieces = dict[str, str](), list[bytes]()
        self._status = 0
        self._answer: HttpAnswer | None = None

    def feed(self, data: bytes) -> HttpAnswer | None:
        """Take what has arrived, which is empty at the end. Give the response once it is whole."""
        if data:
            self.parser.feed_data(data)
        elif self._status < 200 or self._headers.keys() & {"content-length", "transfer-encoding"}:
            raise NotHttp
        else:
            self.on_message_complete()
        return self._answer

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self._status = self.parser.get_status_code()

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        if self._status >= 200:
            body, keeps_alive = b"".join(self._pieces), self.parser.should_keep_alive()
            self._answer = HttpAnswer(self._status, self._headers, body, keeps_alive)
        self._headers = {}
