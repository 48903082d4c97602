"""Time a large cluster: a million allocations, and what a small change then costs.

    python bench/scale.py                # all of it
    python bench/scale.py lose blocked   # some of: million, lose, blocked, small

Each part is a fresh process on a file, and is checked afterwards, outside the timing.
"""

import multiprocessing
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import click
from attrs import evolve

from steppe.control import Cluster, ManualClock
from steppe.structs import (
    DeviceRequest,
    Job,
    Report,
    Resources,
    Task,
    TaskGroup,
    nodes_from_entries,
)
from steppe.structs.job import JobType

NODES, JOBS, COUNT = 10_000, 1000, 1000
LOST, SYSTEM_JOBS, BLOCKED, FREED = 1000, 10, 10_000, 50
START, TTL = datetime(2030, 1, 1, tzinfo=UTC), timedelta(seconds=10)
_DOOMED = {"side by side": slice(LOST), "every tenth": slice(None, None, NODES // LOST)}
"""The first holds whole jobs, and the second a part of every job."""
_LOOP = 5000
SMALL = 'job "{}" {{\n type = "batch"\n task "t" {{\n driver = "docker"\n }}\n}}\n'


def job(
    name: str, count: int = 1, cpu: int = 500, kind: JobType = JobType.BATCH, gpus: int = 0
) -> Job:
    wants = Resources(cpu=cpu, memory=512, devices=[DeviceRequest("gpu")] * gpus)
    task = Task(name="t", driver="docker", resources=wants)
    return Job(id=name, type=kind, groups=[TaskGroup(name="g", count=count, tasks=[task])])


def register(path: Path, count: int, gpus: int = 0) -> None:
    cards = [{"vendor": "nvidia", "type": "gpu", "name": "A100", "count": 1}] * gpus
    size = {"cpu": 64_000, "cores": 16, "memory": 262_144, "disk": 102_400, "devices": cards}
    with Cluster.open(path) as cluster:
        cluster.register_nodes(nodes_from_entries([{"name": "n{i}", "count": count} | size]))


@contextmanager
def timed(times: list[float]) -> Iterator[None]:
    started = perf_counter()
    yield
    times.append(perf_counter() - started)


@contextmanager
def paced(samples: list[float]) -> Iterator[None]:
    """Time a fixed loop ten times a second, since a shared machine changes speed within a run."""

    def sample(*_: object) -> None:
        with timed(samples):
            sum(n * n for n in range(_LOOP))

    signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def pace(samples: list[float]) -> str:
    return f"pace {mean(samples) / _LOOP * 1e9:.0f} ns"


def peak() -> str:
    size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"peak {size / (2**20 if sys.platform == 'darwin' else 2**10):.0f} MB"


def spread_of(times: list[float]) -> str:
    middle, worst = median(times) * 1000, max(times) * 1000
    return f"median {middle:.1f} ms, worst {worst:.1f} ms, of {len(times)}"


def verify(path: Path, live: int, lost: int = 0, queued: int = 0) -> None:
    with Cluster.open(path) as cluster:
        groups = [g for each in cluster.jobs() for g in cluster.job_summary(each.id).values()]
        found = [sum(getattr(g, name) for g in groups) for name in ("starting", "lost", "queued")]
        if (faults := cluster.check()) or found != [live, lost, queued]:
            raise click.ClickException(f"live, lost and queued are {found}; faults: {faults[:5]}")


def fill(path: Path) -> str:
    with paced(samples := []), timed(times := []), Cluster.open(path) as cluster:
        for number in range(JOBS):
            cluster.submit(job(f"j{number}", COUNT, 560))
        cluster.settle()
    text = f"{times[0]:.1f} s, {peak()}, {pace(samples)}"
    return f"{JOBS * COUNT:,} allocations on {NODES:,} nodes: {text}"


def commands(path: Path) -> str:
    """Whole processes, from their start to their exit."""
    steppe, status, run = [Path(sys.executable).with_name("steppe"), "--db", path], [], []
    for number in range(5):
        (file := path.with_name("small.hcl")).write_text(SMALL.format(f"small{number}"))
        for times, words in ((status, ["status", f"j{number}"]), (run, ["run", file])):
            with timed(times):
                subprocess.run([*steppe, "job", *words], check=True, capture_output=True)
    return f"steppe job status: {spread_of(status)}\nsteppe job run: {spread_of(run)}"


def small_jobs(path: Path) -> str:
    """The first of each kind reads the nodes, and is not counted."""
    lines = []
    with Cluster.open(path) as cluster:
        for way, within in (("one commit", cluster.batch), ("two commits", nullcontext)):
            times: list[float] = []
            for number in range(501):
                one = job(f"more-{len(lines)}-{number}")
                with timed(times), within():
                    cluster.submit(one)
                    cluster.settle()
            lines.append(f"one more small job, in {way}: {spread_of(times[1:])}")
    return "\n".join(lines)


def prepare_loss(path: Path, where: str) -> None:
    with Cluster.open(path, clock=ManualClock(START)) as cluster:
        doomed = cluster.nodes()[_DOOMED[where]]
        cluster.register_nodes(evolve(each, heartbeat_ttl=TTL) for each in doomed)
        cluster.submit_all(job(f"s{n}", 1, 10, JobType.SYSTEM) for n in range(SYSTEM_JOBS))
        cluster.settle()


def lose_nodes(path: Path, where: str) -> tuple[str, int]:
    """They miss their heartbeats."""
    clock = ManualClock(START + TTL)
    with paced(samples := []), timed(times := []), Cluster.open(path, clock=clock) as cluster:
        cluster.settle()
    text = f"{times[0]:.1f} s, {peak()}, {pace(samples)}"
    with Cluster.open(path) as cluster:
        nodes = [each for each in cluster.nodes() if each.status == "down"]
        held = sum(len(cluster.node_allocations(node.id)) for node in nodes)
    return f"losing {len(nodes):,} nodes, {where}, that hold {held:,} allocations: {text}", held


def free_slots(path: Path, on_cards: bool) -> str:
    """The jobs wait for one GPU each, or else each for an amount of cpu of its own."""
    times: list[float] = []
    with Cluster.open(path) as cluster:
        cluster.submit(job("full", NODES, 100 if on_cards else 64_000, gpus=on_cards))
        cluster.settle()
        sizes = [100] * BLOCKED if on_cards else range(40_000, 40_000 + BLOCKED)
        cluster.submit_all(job(f"w{n}", 1, cpu, gpus=on_cards) for n, cpu in enumerate(sizes))
        cluster.settle()
        for alloc in cluster.allocations("full")[:: NODES // FREED]:
            with timed(times):
                cluster.report([Report(alloc.id, "complete")])
                cluster.settle()
    kind = "for a GPU" if on_cards else "of different sizes"
    return f"one freed slot, with {BLOCKED:,} blocked jobs {kind}: {spread_of(times)}"


def fresh(step: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(step, arguments)


def on_a_million(folder: Path, parts: tuple[str, ...]) -> None:
    fresh(register, path := folder / "million.db", NODES)
    click.echo(fresh(fill, path))
    if "small" in parts:
        shutil.copyfile(path, copy := folder / "copy.db")
        click.echo(commands(copy))
        click.echo(fresh(small_jobs, copy))
        fresh(verify, copy, JOBS * COUNT + 5 + 2 * 501)
    elif "lose" not in parts:
        fresh(verify, path, JOBS * COUNT)
    for where in _DOOMED if "lose" in parts else ():
        shutil.copyfile(path, copy := folder / "copy.db")
        fresh(prepare_loss, copy, where)
        text, held = fresh(lose_nodes, copy, where)
        click.echo(text)
        fresh(verify, copy, JOBS * COUNT + SYSTEM_JOBS * (NODES - LOST), held)


_PARTS = ("million", "small", "lose", "blocked")


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(_PARTS))
def main(parts: tuple[str, ...]) -> None:
    # Not the system's temporary folder, which may be in memory.
    with TemporaryDirectory(dir=".") as folder:
        if (parts := parts or _PARTS) != ("blocked",):
            on_a_million(Path(folder), parts)
        for on_cards in (False, True) if "blocked" in parts else ():
            fresh(register, path := Path(folder, f"blocked-{on_cards}.db"), NODES, on_cards)
            click.echo(fresh(free_slots, path, on_cards))
            fresh(verify, path, NODES, 0, BLOCKED - FREED)


if __name__ == "__main__":
    main()
