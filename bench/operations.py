"""Time each operation of `Cluster` through Python, HTTP and the command line, and list the worst.

Each runs on a small and on a large store of varied jobs. A write is timed together with the
scheduling that it causes, and a command from the start of its process. The worst are those that
the large store slows most, of the operations whose answer need not grow with it.
"""

import http.client
import json
import os
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from fnmatch import fnmatch
from functools import partial
from operator import attrgetter
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import click
from rigs.operation_stage import Stage, Turn
from rigs.operation_table import CASES, Case
from rigs.processes import STEPPE

from steppe.api import Server
from steppe.control import Cluster

Call = Callable[[], object]
Prepare = Callable[[Case, Turn], Call]
"""Makes all that a case needs, and returns the call to time."""


def filled(value: Any, turn: Turn) -> Any:
    if isinstance(value, str):
        return value.format_map(turn)
    if isinstance(value, dict):
        return {key: filled(each, turn) for key, each in value.items()}
    if type(value) in (list, tuple):
        return [filled(each, turn) for each in value]
    return value(turn) if callable(value) else value


@contextmanager
def in_python(stage: Stage) -> Iterator[Prepare]:
    def prepare(case: Case, turn: Turn) -> Call:
        operation, cluster = attrgetter(case.operation)(stage.cluster), stage.cluster
        call = partial(operation, *filled(case.arguments, turn), **filled(case.options, turn))
        index = cluster.index
        return lambda: (call(), cluster.index > index and cluster.settle())

    yield prepare


@contextmanager
def over_http(stage: Stage) -> Iterator[Prepare]:
    headers = {"X-Nomad-Token": stage.cluster.create_token("operator").secret}

    def send(method: str, path: str, body: str | None) -> None:
        link.request(method, f"/v1/{path}", body, headers)
        content = (reply := link.getresponse()).read()
        if reply.status != 200:
            raise click.ClickException(f"{method} {path}: {content.decode()}")
        while method != "GET" and stage.cluster.is_overdue():
            time.sleep(0.0005)

    def prepare(case: Case, turn: Turn) -> Call:
        body = case.body and json.dumps(filled(case.body, turn))
        return partial(send, *filled(case.http, turn).split(), body)

    with (
        Server("127.0.0.1", 0).serving(stage.cluster) as server,
        closing(http.client.HTTPConnection(urlsplit(server.url).netloc)) as link,
    ):
        yield prepare


@contextmanager
def as_command(stage: Stage) -> Iterator[Prepare]:
    program = [STEPPE, "--db", stage.cluster.store_name()]

    def run(words: list[str]) -> None:
        done = subprocess.run([*program, *words], capture_output=True, text=True, check=False)
        if "Error" in done.stderr:  # the exit status also tells of what is unplaced, or planned
            raise click.ClickException(f"{shlex.join(words)}: {done.stderr}")

    def prepare(case: Case, turn: Turn) -> Call:
        file = stage.file(filled(case.body, turn)) if "{file}" in case.cli else ""
        return partial(
            run, [filled(w, turn) if w != "{file}" else str(file) for w in case.cli.split()]
        )

    yield prepare


DOORS: dict[str, Callable[[Stage], AbstractContextManager[Prepare]]]
DOORS = {"python": in_python, "http": over_http, "cli": as_command}


def has_door(case: Case, door: str) -> bool:
    return door == "python" or bool(getattr(case, door))


def cpu_time() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def measure(
    size: int,
    cases: Sequence[Case],
    doors: Sequence[str],
    runs: int,
    seed: int,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[tuple[str, str], float]:
    """Return the median milliseconds, by a case's title and its door. A command runs once."""

    def timed(prepare: Prepare, case: Case) -> float:
        call = prepare(case, Turn(stage))
        stage.cluster.settle()
        started = clock()
        call()
        return 1000 * (clock() - started)

    found = {}
    # Not the system's temporary folder, which may be in memory.
    with TemporaryDirectory(dir=".") as folder, Cluster.open(Path(folder, "bench.db")) as cluster:
        stage = Stage(cluster, Path(folder), size, seed)
        for door in doors:
            with DOORS[door](stage) as prepare:
                for case in (each for each in cases if has_door(each, door)):
                    times = [timed(prepare, case) for _ in range(1 if door == "cli" else runs)]
                    found[case.title, door] = median(times)
    return found


@click.command(help=__doc__)
@click.argument("patterns", metavar="[OPERATION]...", nargs=-1)
@click.option("--door", "doors", multiple=True, type=click.Choice([*DOORS]), default=[*DOORS])
@click.option("--small", default=100, show_default=True, help="Its nodes, and its small jobs.")
@click.option("--large", default=5000, show_default=True)
@click.option("--runs", default=3, show_default=True)
@click.option("--seed", default=1, show_default=True)
@click.option("--cpu", is_flag=True, help="Measure processor time, as on a busy machine.")
@click.option("--worst", default=10, show_default=True, help="How many to list for each door.")
def main(
    patterns: Sequence[str],
    doors: Sequence[str],
    small: int,
    large: int,
    runs: int,
    seed: int,
    cpu: bool,
    worst: int,
) -> None:
    cases = [c for c in CASES if any(fnmatch(c.operation, each) for each in patterns or "*")]
    clock = cpu_time if cpu else time.perf_counter
    low, high = (measure(size, cases, doors, runs, seed, clock) for size in (small, large))

    def cell(key: tuple[str, str]) -> str:
        return f"{low[key]:10.1f}{high[key]:9.1f}" if key in low else " " * 19

    click.echo(f"{f'ms at {small:,} and at {large:,}':42}" + "".join(f"{d:>19}" for d in doors))
    for case in cases:
        click.echo(f"{case.title:42}{''.join(cell((case.title, d)) for d in doors)}".rstrip())
    for door in doors:
        click.echo(f"\nThe worst through {door}:")
        keys = [(case.title, door) for case in cases if has_door(case, door) and not case.whole]
        for key in sorted(keys, key=lambda key: low[key] - high[key])[:worst]:
            click.echo(f"{key[0]:42}{cell(key)}")


if __name__ == "__main__":
    main()
