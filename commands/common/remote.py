"""The server that `--address` names: a client of it, and the namespace that its token implies."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import click
from click.core import ParameterSource

from ...structs.errors import SteppeError

if TYPE_CHECKING:
    from ...client import Client

_CLIENT, _NAMESPACE = "steppe.client", "steppe.namespace"


def _root() -> click.Context:
    return click.get_current_context().find_root()


def _is_typed(option: str) -> bool:
    return _root().get_parameter_source(option) is ParameterSource.COMMANDLINE


def _spelt(option: str, variable: str) -> str:
    return f"--{option}" if _is_typed(option) else variable


def address() -> str | None:
    """Return the server's address, or None if the command is to open a store itself."""
    root = _root()
    if (url := root.params["address"]) is None:
        return None
    names_store = root.get_parameter_source("db") is not ParameterSource.DEFAULT
    if names_store and (_is_typed("db") or not _is_typed("address")):
        both = f"{_spelt('db', 'STEPPE_DB')} and {_spelt('address', 'STEPPE_ADDR')}"
        raise SteppeError(f"{both} do not go together: name either a store or a server")
    return url


def refuse(*, only_if_typed: bool = False) -> None:
    """Refuse an address, for a command that needs the store's own file."""
    if (_is_typed("address") or not only_if_typed) and address() is not None:
        given, command = _spelt("address", "STEPPE_ADDR"), click.get_current_context().command_path
        advice = f"run it on the store's machine, with --db and without {given}"
        raise SteppeError(f"`{command}` needs the store itself, and not a server; {advice}")


def token() -> str | None:
    """Return the token in the file of `--token-file`, or else STEPPE_TOKEN."""
    if (file := _root().params["token_file"]) is None:
        return os.environ.get("STEPPE_TOKEN", "").strip() or None
    return Path(file).read_text("utf-8-sig", "replace").strip()


def client() -> Client | None:
    """Return the command's client of the server at `--address`, if there is an address."""
    if (url := address()) is None:
        return None
    return _root().meta.get(_CLIENT) or connect(url, token())


def connect(url: str, token: str | None, **options: Any) -> Client:
    """Make the command's client. It is closed when the command ends."""
    from ...client import Client

    class Served(Client):
        def reading(self) -> AbstractContextManager[Self]:
            """Stand in for a view. Each read is of the moment at which it is made."""
            return nullcontext(self)

    root = _root()
    root.meta[_CLIENT] = made = root.with_resource(Served(url, token, **options))
    return made


def default_namespace() -> str:
    """Return STEPPE_NAMESPACE, or else the one namespace of the token, or else `default`."""
    meta = _root().meta
    if _NAMESPACE not in meta:
        meta[_NAMESPACE] = os.environ.get("STEPPE_NAMESPACE") or _namespace_of_token()
    return meta[_NAMESPACE]


def _namespace_of_token() -> str:
    has_token = address() is not None and token()
    return served.whoami().default_namespace if has_token and (served := client()) else "default"


def ignore_environment(root: click.Context) -> None:
    """Keep a command to its own store and the default namespace, whatever the shell has set."""
    root.params["address"], root.meta[_NAMESPACE] = None, "default"
