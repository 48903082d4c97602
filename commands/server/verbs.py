"""`steppe server`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from ...structs import SteppeError, StoreError
from ..common import remote, service, store, terminal
from . import open_files, own_agent
from . import provider as server_provider

if TYPE_CHECKING:
    from ...api import Server

_EXTRA = ("uvicorn", "uvloop", "orjson", "prometheus_client")
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _address(_: click.Context, __: click.Parameter, text: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.netloc == text and not text.isdecimal():
            return parts.hostname, 4646 if parts.port is None else parts.port
    except ValueError:
        pass
    raise click.BadParameter(f'write HOST:PORT, such as 127.0.0.1:4646 or [::1]:4646, not "{text}"')


@click.command("server")
@click.option(
    "--bind",
    default="127.0.0.1:4646",
    show_default=True,
    metavar="HOST:PORT",
    callback=_address,
    help="Where to listen. Any address but loopback needs a token.",
)
@click.option(
    "--token",
    envvar="STEPPE_TOKEN",
    help="What every request must carry. Prefer STEPPE_TOKEN or a file: `ps` shows this.",
)
@click.option("--token-file", type=_FILE, help="Read the token from a file.")
@click.option("--insecure", is_flag=True, help="Serve another address with no token.")
@click.option(
    "--allow-host",
    "allowed_hosts",
    metavar="NAME",
    multiple=True,
    help="With no token, a further host name that clients may use; may be repeated.",
)
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this PEM certificate.")
@click.option("--tls-key", type=_FILE, help="Its key, unless that is in the same file.")
@click.option("--tls-client-ca", type=_FILE, help="Ask clients for a certificate that this signed.")
def command(
    bind: tuple[str, int], token: str | None, token_file: Path | None, **options: Any
) -> None:
    """Serve Nomad's HTTP API, and schedule as work falls due.

    Other commands may use the same store meanwhile. SIGTERM or Ctrl-C stops it cleanly.
    """
    remote.refuse(only_if_typed=True)
    make_provider = server_provider.take_from(options)
    if token_file:
        token = token_file.read_text("utf-8-sig", "replace").strip()
    start_agent, token = own_agent.take_from(options, token)
    is_loopback = bind[0] in ("127.0.0.1", "::1", "localhost")
    asks = bool(token) or (not is_loopback and _store_has_had_tokens())
    options["insecure"] |= asks
    server = _server_class()(*bind, token=token, **options)
    with closing(server), store.open_file(create=True) as cluster, _as_a_service(server):
        terminal.note(f"Serving {cluster.store_name()} at {server.url}")
        if asks and not (options["tls_cert"] or is_loopback):
            terminal.warn("without --tls-cert, the token crosses the network in the clear")
        if token and options["allowed_hosts"]:
            terminal.warn("--allow-host has no effect: with a token, any host name is allowed")
        if (provider := make_provider(cluster)) is None and cluster.capacity.config().arrays:
            terminal.note("With no --provider, this server starts and stops no node of the arrays.")
        with start_agent(cluster, server):
            server.serve(cluster, provider=provider)
    terminal.note("Stopped.")


command.params += [*own_agent.OPTIONS, *server_provider.OPTIONS]


def _store_has_had_tokens() -> bool:
    """Whether the store makes its servers ask for a token. One that is missing is not created."""
    with suppress(StoreError), store.open_file(create=False) as cluster:
        return cluster.has_had_tokens()
    return False


def _server_class() -> type[Server]:
    try:
        from ...api import Server
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA:
            raise
        advice = "in Steppe's folder, run: pip install '.[server]'"
        raise SteppeError(f"the server needs {error.name}; {advice}") from None
    return Server


@contextmanager
def _as_a_service(server: Server) -> Iterator[None]:
    """Take over this process's signals, log, threads and limit of files, and give them back."""
    from ...api.acceptor import MOST_FILES

    interval = sys.getswitchinterval()
    # A read lets go of the interpreter at each query, and must then wait for the scheduler to.
    sys.setswitchinterval(0.0005)
    try:
        with service.running_as_one(server.stop), open_files.allowing(MOST_FILES):
            yield
    finally:
        sys.setswitchinterval(interval)
