"""`steppe demo`: real commands, run on the sample files in a temporary folder."""

import shlex
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import fill, indent
from typing import NamedTuple

import click

from ..structs import SteppeError
from .common import inputs, remote, terminal


class _Step(NamedTuple):
    story: str
    command: str
    status: int = 0


_STEPS = (
    _Step(
        "Start with some machines in two datacenters, two of them with GPUs. They are "
        "simulated: Steppe plays their executors, so nothing really runs.",
        "node register nodes.hcl",
    ),
    _Step("A web service asks to be spread over the datacenters.", "job run web.nomad.hcl"),
    _Step("A training job takes most of the GPUs.", "job run train.nomad.hcl"),
    _Step(
        "The next job would fit an empty GPU node, but they are full now, so it waits.",
        "job run tune.nomad.hcl",
        status=2,
    ),
    _Step(
        "This one could never fit, however long it waited. A plan says so, storing nothing.",
        "job plan --must-fit giant.nomad.hcl",
        status=2,
    ),
    _Step("A node fails, and its work is placed elsewhere.", "node set-status east-1 down"),
    _Step("It recovers. Work that is running is left where it is.", "node set-status east-1 ready"),
    _Step("Training is stopped, and the job that was waiting gets its GPUs.", "job stop train"),
    _Step("This is what is booked now.", "node status"),
    _Step("Last, an audit works it all out again from the allocations.", "operator check"),
)


@click.command("demo")
@click.pass_context
def command(context: click.Context) -> None:
    """Watch a short tour on simulated nodes. It uses a temporary store, and leaves nothing."""
    root = context.find_root()
    with TemporaryDirectory(prefix="steppe-demo-") as folder, chdir(folder):
        for sample in inputs.SAMPLES.iterdir():
            Path(sample.name).write_bytes(sample.read_bytes())
        for step in _STEPS:
            terminal.say(indent(fill(step.story, 86), "# "), colour="cyan")
            terminal.say(f"$ steppe {step.command}", bold=True)
            arguments = ["--db", "demo.db", *shlex.split(step.command)]
            with root.command.make_context(root.info_name, arguments) as inner:
                remote.ignore_environment(inner)
                status = root.command.invoke(inner) or 0
            if status != step.status:
                raise SteppeError(f"the demo expected exit status {step.status}, and got {status}")
            terminal.say()
    terminal.say(
        "The store was temporary, and is gone. To start your own, see "
        "`steppe node register --help` and `steppe job init`."
    )
