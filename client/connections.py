"""A client's connections to its server: the address, TLS, and keeping them for the next call."""

import os
import select
import socket
import ssl
import threading
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic
from typing import NamedTuple
from urllib.parse import quote, urlsplit
from weakref import WeakSet

from ..structs.errors import StoreError, brief, printable
from . import exchange
from .exchange import HttpAnswer, NotHttp

StrPath = str | os.PathLike[str]
_TO_CONNECT = 10
_LONGEST_IDLE = 50
"""Seconds. A server closes a connection after 120, and many a proxy after 60."""
_MOST_IDLE = 16


class ServerAddress(NamedTuple):
    """Where a server is. Behind a proxy, its paths may have a `prefix`."""

    is_secure: bool
    host: str
    port: int
    prefix: str
    url: str

    @property
    def authority(self) -> str:
        """Its host and port, as a request names them."""
        host = f"[{self.host.partition('%')[0]}]" if ":" in self.host else self.host
        return host if self.port == (443 if self.is_secure else 80) else f"{host}:{self.port}"

    @classmethod
    def of(cls, url: str) -> "ServerAddress":
        """Read a URL. One that may hold a secret is not quoted in the error."""
        if set(url) & set("@?#"):
            raise StoreError("a server's address takes no user, token or query; give a token apart")
        with suppress(ValueError):
            parts, usual = urlsplit(url), {"http": 80, "https": 443}
            host = (parts.hostname or "").encode("idna").decode()
            if parts.scheme in usual and host and url.isprintable() and " " not in url:
                port, prefix = (
                    parts.port or usual[parts.scheme],
                    quote(parts.path.rstrip("/"), "/%"),
                )
                return cls(parts.scheme == "https", host, port, prefix, url.rstrip("/"))
        example = "such as http://127.0.0.1:4646 or https://steppe.example.com:4646"
        raise StoreError(
            f'"{printable(brief(url))}" is not a server\'s address; give one {example}'
        )


def tls_context(
    cacert: StrPath | None, cert: StrPath | None, key: StrPath | None
) -> ssl.SSLContext:
    """Verify servers by an authority or else by the system's, and show a certificate if given."""
    for path in filter(None, (cacert, cert, key)):
        if not os.path.isfile(path):  # noqa: PTH113 (Path raises on a name that is too long)
            raise StoreError(f"there is no file {os.fspath(path)}, which TLS is to use")
    try:
        context = ssl.create_default_context(cafile=cacert)
        # Python 3.13 would refuse the authorities that `openssl req -x509` makes.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if cert:
            context.load_cert_chain(cert, key, password="")  # or OpenSSL would ask for one
    except OSError as error:
        advice = "they must be PEM, and a key must be its certificate's and not encrypted"
        raise StoreError(f"cannot use the TLS files ({_cause(error)}); {advice}") from None
    return context


class Unanswered(StoreError):
    """A request was sent, and no reply came."""


class Connections:
    """Gives each request a connection to itself. Any number of threads may share it."""

    def __init__(self, address: ServerAddress, tls: ssl.SSLContext | None) -> None:
        self.address, self._tls = address, tls
        self._host = {"host": address.authority}
        self.is_closed = False
        self._guard, self._process = threading.Lock(), os.getpid()
        self._idle: list[tuple[socket.socket, float]] = []
        self._busy: set[socket.socket] = set()
        self._others: WeakSet[Connections] = WeakSet()

    def another(self) -> "Connections":
        """Make a set of connections to the same server, which can be closed before this one."""
        other = Connections(self.address, self._tls)
        with self._guard:
            self._others.add(other)
        return other

    def post(self, path: str, body: bytes, headers: Mapping[str, str], within: float) -> HttpAnswer:
        """Send a request once. Any error but `Unanswered` means that the server did not get it."""
        link, is_sound = self._take(), False
        try:
            link.settimeout(within)
            answer = exchange.post(
                link, self.address.prefix + path, {**self._host, **headers}, body
            )
            is_sound = answer.keeps_alive and answer.status < 413
            return answer
        except (OSError, NotHttp) as error:
            raise Unanswered(self._lost(error, within)) from error
        finally:
            self._give_back(link, is_sound)

    def close(self) -> None:
        """Close them all, and end the requests that are under way."""
        with self._guard:
            self.is_closed = True
            while self._idle:
                self._idle.pop()[0].close()
            for link in self._busy:
                with suppress(OSError):  # under TLS, which its reader still uses
                    socket.socket.shutdown(link, socket.SHUT_RDWR)
            for other in self._others:
                other.close()

    def __del__(self) -> None:
        for link, _ in self._idle:
            link.close()

    def _take(self) -> socket.socket:
        link = self._reusable() or self._connect()
        with self._guard:
            if not self.is_closed:
                self._busy.add(link)
                return link
        link.close()
        raise self._closed()

    def _reusable(self) -> socket.socket | None:
        """Take an idle one, unless the server has closed it or a parent process shares it."""
        with self._guard:
            if self.is_closed:
                raise self._closed()
            is_ours, self._process = self._process == os.getpid(), os.getpid()
            while self._idle:
                link, since = self._idle.pop()
                if is_ours and monotonic() - since < _LONGEST_IDLE and not _has_ended(link):
                    return link
                link.close()
        return None

    def _give_back(self, link: socket.socket, is_sound: bool) -> None:
        with self._guard:
            self._busy.discard(link)
            if is_sound and not self.is_closed and len(self._idle) < _MOST_IDLE:
                self._idle.append((link, monotonic()))
            else:
                link.close()

    def _connect(self) -> socket.socket:
        _, host, port, _, url = self.address
        try:
            link = socket.create_connection((host, port), _TO_CONNECT)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return self._tls.wrap_socket(link, server_hostname=host) if self._tls else link
        except OSError as error:
            raise StoreError(f"cannot reach the server at {url}: {_unreached(error)}") from None

    def _closed(self) -> StoreError:
        return StoreError(f"the client of {self.address.url} is closed")

    def _lost(self, error: Exception, within: float) -> str:
        server = f"the server at {self.address.url}"
        if self.is_closed:
            return str(self._closed())
        if isinstance(error, TimeoutError):
            return f"{server} did not answer within {within:g} s"
        if not isinstance(error, OSError):
            return f"{server} sent no whole reply in HTTP"
        return f"{server} closed the connection without an answer"


def _has_ended(link: socket.socket) -> bool:
    """An idle connection has nothing to read but its end."""
    poll = select.poll()
    poll.register(link, select.POLLIN)
    return bool(poll.poll(0))


def _unreached(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        advice = "STEPPE_CACERT names the authority that signed it"
        why = error.verify_message.rstrip(".")
        is_of_authority = "issuer" in why or "self" in why
        return f"its certificate is not trusted ({why})" + f"; {advice}" * is_of_authority
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({_cause(error)}); if it serves no TLS, its address starts with http://"
    return _cause(error)


def _cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLError) and error.reason:
        return error.reason.lower().replace("_", " ")
    return error.strerror or "it does not answer"
