"""The options of `steppe server` that choose what starts and stops nodes."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from ... import control
from ...structs.syntax.duration import NEVER
from ..common import options
from . import open_files

if TYPE_CHECKING:
    from ...capacity import Provider

    MakeProvider = Callable[[control.Cluster], Provider | None]

_OWNERS = {
    "boot_delay": "simulated",
    "start_command": "command",
    "stop_command": "command",
    "command_timeout": "command",
}
_SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>&1"}
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)


def _arguments(_: click.Context, __: click.Parameter, text: str | None) -> list[str] | None:
    if text is None:
        return None
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise click.BadParameter(f"it cannot be split into words: {str(error).lower()}") from None
    if not words:
        raise click.BadParameter("write a program and its arguments")
    if stray := [each for each in _QUOTED.sub("_", text).split() if each in _SHELL_WORDS]:
        raise click.BadParameter(f'no shell reads it, so "{stray[0]}" would not work; use a script')
    return words


def _span(context: click.Context, option: click.Parameter, text: str | None) -> timedelta | None:
    length = options.duration(context, option, text)
    if length is not None and not timedelta(0) <= length <= NEVER:
        raise click.BadParameter(f'must be from 0s to {NEVER.days:,} days, got "{text}"')
    return length


_duration = partial(click.Option, metavar="DURATION", callback=_span)
_argv = partial(click.Option, metavar="ARGV", callback=_arguments)
OPTIONS = [
    click.Option(
        ["--provider"],
        type=click.Choice(["simulated", "command"]),
        help="Start and stop the nodes of arrays: simulated ones, or with your own commands.",
    ),
    _duration(
        ["--boot-delay"], help="How long a simulated node takes to register; 30s if not given."
    ),
    _argv(
        ["--start-command"],
        help="A program and its arguments, run with no shell for each node to start. "
        "It gets STEPPE_NODE_NAME and the like, and a node file on standard input.",
    ),
    _argv(
        ["--stop-command"],
        help="The same for each node to stop. It exits with 0 once the machine is gone.",
    ),
    _duration(
        ["--command-timeout"], help="Either command is killed after this long; 10m if not given."
    ),
]


def take_from(given: dict[str, Any]) -> MakeProvider:
    """Remove these options from a command's, and check them while no store is open yet."""
    kind = given.pop("provider")
    own = {name: value for name in _OWNERS if (value := given.pop(name)) is not None}
    if stray := next((name for name in own if _OWNERS[name] != kind), None):
        raise click.UsageError(f"{_flag(stray)} is only for --provider {_OWNERS[stray]}.")
    if kind == "simulated":
        return lambda cluster: control.SimulatedProvider(cluster, **own)
    provider = _of_commands(own) if kind == "command" else None
    return lambda _: provider


def _of_commands(own: dict[str, Any]) -> Provider:
    from ...capacity import CommandProvider

    if missing := [_flag(name) for name in ("start_command", "stop_command") if name not in own]:
        raise click.UsageError(f"--provider command needs {' and '.join(missing)}.")
    timeout = {"timeout": own["command_timeout"]} if "command_timeout" in own else {}
    start, stop = own["start_command"], own["stop_command"]
    return CommandProvider(start, stop, launcher=open_files.launcher(), **timeout)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
