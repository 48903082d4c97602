"""`steppe agent`, and the options that it shares with `steppe server --agent`."""

from __future__ import annotations

import logging
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..structs import SteppeError
from .common import options, remote, server_file, service, terminal

if TYPE_CHECKING:
    from ..agent import Agent
    from ..client import Client
    from ..control import Cluster

OPTIONS = [
    click.Option(
        ["--dir", "folder"],
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="Where the agent keeps its tasks' folders and output.",
    ),
    click.Option(
        ["--node", "node_file"],
        metavar="FILE",
        help="A node file of one entry, whose fields override what is discovered.",
    ),
    click.Option(
        ["--any-user"],
        is_flag=True,
        help="If it is not root, take everybody's jobs, and run them as its own account.",
    ),
    click.Option(
        ["--keep"],
        callback=options.duration,
        metavar="DURATION",
        help="How long an allocation's folder is kept after its end; 72h.",
    ),
]


def take_from(given: dict[str, Any], usual_folder: Path) -> Callable[[Client | Cluster], Agent]:
    """Take the agent's options out of a command's, and give a function that makes that agent."""
    from ..agent import Agent

    folder, node_file, any_user, keep = (given.pop(str(each.name)) for each in OPTIONS)
    settings: dict[str, Any] = {"folder": folder or usual_folder, "any_user": any_user}
    if keep is not None:
        if keep <= timedelta(0):
            raise click.BadParameter("must be more than 0", param_hint="--keep")
        settings["keep"] = keep
    if node_file:
        from ..jobspec.nodes import load_entry

        settings["node"] = load_entry(node_file)
    logging.getLogger("steppe.agent").setLevel(logging.INFO)
    return partial(Agent, **settings)


@click.command("agent", params=[*OPTIONS])
def command(**given: Any) -> None:
    """Run this machine's tasks for the server at --address.

    It needs a token, from `steppe token create --agent`, in --token-file or STEPPE_TOKEN.
    SIGTERM or Ctrl-C stops it. Its tasks go on, and the next agent on its folder takes them over.
    """
    if (address := remote.address()) is None:
        advice = "give --address, or run `steppe server --agent` for both in one"
        raise SteppeError(f"an agent needs a server; {advice}")
    if not (token := remote.token()):
        advice = "make one with `steppe token create --agent`, and give it with --token-file"
        raise SteppeError(f"an agent needs a token; {advice}")
    make_agent = take_from(given, server_file.state_folder() / "agent")
    agent = make_agent(remote.connect(address, token, timeout=10))
    with service.running_as_one(agent.stop):
        agent.run()
    terminal.note("Stopped. Its tasks go on.")
