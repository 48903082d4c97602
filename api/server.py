"""`Server`: a listening socket, who may use it, and a clean start and end."""

import ipaddress
import os
import socket
import ssl
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import uvicorn
import uvloop

from ..capacity import Provider
from ..control import Cluster
from ..structs import SteppeError
from ..structs.faults import Faults
from .acceptor import BACKLOG
from .app import App
from .guard import Guard
from .protocol import Protocol
from .runtime import Runtime

StrPath = str | os.PathLike[str]
_PATIENCE = 10
"""Seconds that a stopping server gives its clients to finish reading and writing."""


class Server:
    """Serves a `Cluster` over HTTP, once. Making one binds the port; 0 takes any.

    An address other than loopback needs a `token`, unless `insecure` is set. With no token, a
    request must name the server by an address, `localhost`, `host` or one of `allowed_hosts`.
    """

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 4646,
        *,
        token: str | None = None,
        insecure: bool = False,
        allowed_hosts: Collection[str] = (),
        tls_cert: StrPath | None = None,
        tls_key: StrPath | None = None,
        tls_client_ca: StrPath | None = None,
    ) -> None:
        _check(port, token, tls_cert, tls_key, tls_client_ca)
        self._token, self._hosts = token, [host, *allowed_hosts]
        self._tls = _tls_context(tls_cert, tls_key, tls_client_ca) if tls_cert else None
        self._socket = _bind(host, port, may_expose=insecure or token is not None)
        self._address: tuple[str, int] = self._socket.getsockname()[:2]
        self._uvicorn: _Uvicorn | None = None
        self._stopping = False

    @property
    def url(self) -> str:
        """Where it listens, such as `http://127.0.0.1:4646`."""
        host, port = self._address
        return f"{'https' if self._tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"

    def serve(self, cluster: Cluster, *, provider: Provider | None = None) -> None:
        """Answer requests and schedule, until `stop` is called. It handles no signal itself.

        With a provider, it also starts and stops the nodes of the cluster's arrays.
        """
        self._serve(self._runtime(cluster, provider))

    @contextmanager
    def serving(self, cluster: Cluster, *, provider: Provider | None = None) -> Iterator[Self]:
        """`serve` on a thread of its own, for the length of a `with` block."""
        runtime = self._runtime(cluster, provider)
        thread = threading.Thread(None, self._serve, "steppe-server", [runtime])
        thread.start()
        try:
            yield self
        finally:
            self.stop()
            thread.join()

    def stop(self) -> None:
        """Finish what is under way, and answer whoever is waiting. Any thread may call it."""
        self._stopping = True
        if self._uvicorn:
            self._uvicorn.should_exit = True

    def close(self) -> None:
        """Give up the port of a server that is not going to serve."""
        self._socket.close()

    def _runtime(self, cluster: Cluster, provider: Provider | None) -> Runtime:
        """Make the runtime, with an address that other servers can know it by: never "any"."""
        host, port = self._address
        is_any = ipaddress.ip_address(host).is_unspecified
        address = f"{socket.gethostname()}:{port}" if is_any else self.url.partition("//")[2]
        return Runtime(cluster, address, provider)

    def _serve(self, runtime: Runtime) -> None:
        config = uvicorn.Config(
            App(runtime, Guard(runtime, self._token, self._hosts)),
            http=Protocol,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=120,
            timeout_graceful_shutdown=_PATIENCE,
        )
        self._uvicorn = _Uvicorn(config, runtime, self._socket, self._tls)
        self._uvicorn.should_exit = self._stopping
        with self._socket:
            uvloop.run(self._uvicorn.serve([]))


class _Uvicorn(uvicorn.Server):
    """Uvicorn without a socket of its own, on which it would accept without limit."""

    def __init__(
        self,
        config: uvicorn.Config,
        runtime: Runtime,
        listener: socket.socket,
        tls: ssl.SSLContext | None,
    ) -> None:
        super().__init__(config)
        self._runtime, self._listener, self._tls = runtime, listener, tls

    async def startup(self, sockets: Any = None) -> None:
        await super().startup(sockets)
        connect = partial(Protocol, config=self.config, server_state=self.server_state)
        self._runtime.acceptor.open(self._listener, self._tls, connect)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Run the threads in the hook that wraps all Uvicorn's work, and take no signal."""
        with self._runtime.running():
            yield

    async def shutdown(self, sockets: Any = None) -> None:
        """End the blocking queries and streams first, as Uvicorn waits for every reply."""
        self._runtime.stop_listening()
        await super().shutdown(sockets)


def _check(port: int, token: str | None, cert: object, key: object, client_ca: object) -> None:
    faults = Faults()
    faults.between("port", port, 0, 65535)
    if token is not None:
        is_word = token.isascii() and token.isprintable() and token.split() == [token]
        faults.refuse(not is_word, "token", "must be printable ASCII, not empty and with no space")
    faults.refuse((key or client_ca) and not cert, "tls_cert", "is needed for TLS")
    faults.raise_any("the server")


def _tls_context(cert: StrPath, key: StrPath | None, client_ca: StrPath | None) -> ssl.SSLContext:
    for path in filter(None, (cert, key, client_ca)):
        if not os.path.isfile(path):  # noqa: PTH113 (Path raises on a name that is too long)
            raise SteppeError(f"there is no file {os.fspath(path)}")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # With no password, OpenSSL would stop to ask for one.
        context.load_cert_chain(cert, key, password="")
        if client_ca:
            context.load_verify_locations(client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        advice = "they must be PEM, and the key must be the certificate's and not encrypted"
        if not key:
            advice += ". No key was given, so the certificate's file must hold it"
        raise SteppeError(f"cannot use the TLS files ({error}); {advice}") from None
    return context


def _bind(host: str, port: int, *, may_expose: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (may_expose or ipaddress.ip_address(address[0]).is_loopback):
            raise SteppeError(
                f"{host} is not loopback, so whoever reaches it could run anything on your nodes; "
                "give a token, or say that you mean it with --insecure"
            )
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        cause = os.strerror(code) if (code := getattr(error, "errno", 0) or 0) > 0 else error
        raise SteppeError(f"cannot listen on {host}:{port}: {cause}") from None
    # Connections inherit it. Without it, each small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
