"""`steppe server --agent`: the agent in the server's process, and the file that leads to both."""

from __future__ import annotations

import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from ...structs.access import SECRET_PREFIX
from .. import agent as agent_command
from ..common import server_file, store, terminal

if TYPE_CHECKING:
    from ...api import Server
    from ...control import Cluster

OPTIONS = [
    click.Option(["--agent"], is_flag=True, help="Also run this machine's tasks."),
    *agent_command.OPTIONS,
]
Start = Callable[["Cluster", "Server"], AbstractContextManager[object]]


def take_from(options: dict[str, Any], token: str | None) -> tuple[Start, str | None]:
    """Take these options out of the server's. Give what starts the agent, and the token to ask."""
    if not options.pop("agent"):
        for each in agent_command.OPTIONS:
            if options.pop(str(each.name)) not in (None, False):
                raise click.UsageError(f"{each.opts[0]} needs --agent")
        return lambda *_: nullcontext(), token
    if options["insecure"]:
        raise click.UsageError("--insecure cannot go with --agent, which always needs a token")
    location, certificate = store.location(), options["tls_cert"]
    make_agent = agent_command.take_from(options, server_file.beside(location, ".agent"))
    secret = _own_token(location) if token is None or token.startswith(SECRET_PREFIX) else token

    @contextmanager
    def start(cluster: Cluster, server: Server) -> Iterator[None]:
        agent, cacert = make_agent(cluster), certificate and str(Path(certificate).resolve())
        content = server_file.ServerFile(_from_here(server.url), secret, cacert)
        with server_file.published(location, content) as path:
            terminal.note(f"An operator's token is in {path}")
            with agent.running(server.stop):
                yield

    return start, secret


def _own_token(location: str) -> str:
    """Keep that of the last server, which a `steppe run` may still be using, or else make one."""
    last = server_file.read(location, if_running=False)
    return last.token if last else secrets.token_hex(24)


def _from_here(url: str) -> str:
    """Put a name in the place of "any address": with TLS, one that a certificate can have."""
    parts = urlsplit(url)
    if parts.hostname not in ("0.0.0.0", "::"):
        return url
    loopback = "[::1]" if parts.hostname == "::" else "127.0.0.1"
    return (
        f"{parts.scheme}://{socket.getfqdn() if parts.scheme == 'https' else loopback}:{parts.port}"
    )
