"""`steppe demo`: real commands, run on the sample files in a temporary folder."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import fill, indent
from typing import NamedTuple

import click

from ..structs import SteppeError
from .common import inputs, remote, server_file, terminal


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


_REAL_STEP = _Step(
    "Now something real. `steppe server --agent` is running on a fresh store, with this machine "
    "as its node. Two copies of a command start as a gang, and this is what they print.",
    "run --count 2 --gang --cpu 100 --memory 64 --disk 64 -- "
    "sh -c 'echo hello from rank $RANK of $WORLD_SIZE, on $(uname -n)'",
)
_STEPPE = sys.executable, "-c", "import sys, steppe.cli; sys.exit(steppe.cli.main())"


@click.command("demo")
@click.pass_context
def command(context: click.Context) -> None:
    """Watch a short tour, which ends by running a job. It leaves nothing behind."""
    root = context.find_root()
    with TemporaryDirectory(prefix="steppe-demo-") as folder, chdir(folder):
        for sample in inputs.SAMPLES.iterdir():
            Path(sample.name).write_bytes(sample.read_bytes())
        for step in _STEPS:
            _take(root, step, "demo.db")
        if sys.platform == "linux" and find_spec("uvicorn"):
            with _serving("real.db"):
                _take(root, _REAL_STEP, "real.db")
        else:
            terminal.say("On Linux, with steppe[server], the tour ends by running a real job.")
    terminal.say(
        "The stores were temporary, and are gone. To start your own, see "
        "`steppe server --help` and `steppe run --help`."
    )


def _take(root: click.Context, step: _Step, location: str) -> None:
    terminal.say(indent(fill(step.story, 86), "# "), colour="cyan")
    terminal.say(f"$ steppe {step.command}", bold=True)
    arguments = ["--db", location, *shlex.split(step.command)]
    with root.command.make_context(root.info_name, arguments) as inner:
        remote.ignore_environment(inner)
        status = root.command.invoke(inner) or 0
    if status != step.status:
        raise SteppeError(f"the demo expected exit status {step.status}, and got {status}")
    terminal.say()


@contextmanager
def _serving(location: str) -> Iterator[None]:
    """Run a server with an agent, on a free port of the loopback, for the length of a block."""
    words = [*_STEPPE, "--db", location, "server", "--agent", "--bind", "127.0.0.1:0"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("STEPPE_")}
    with subprocess.Popen(words, env=env, stderr=subprocess.PIPE, text=True) as server:
        try:
            while not server_file.read(location):
                with suppress(subprocess.TimeoutExpired):
                    said = server.communicate(timeout=0.05)[1]
                    raise SteppeError(f"the demo's server did not start:\n{said}")
            yield
        finally:
            server.terminate()
