"""Time a large cluster: a million allocations, and what a small change then costs.

    python bench/scale.py                # all of it
    python bench/scale.py lose blocked   # some of: million, lose, blocked, small

No two nodes or jobs are alike, and a third of the large jobs are services with ports.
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
from random import Random
from statistics import mean, median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import click
from attrs import evolve
from rigs.processes import STEPPE
from rigs.varied import Json, gpus, picky_first, plain_job, varied_job, varied_nodes

from steppe.control import Cluster, ManualClock
from steppe.structs import Job, Report, job_from_api, nodes_from_entries

JOBS, SYSTEM_JOBS, FREED, SMALL_JOBS = 1000, 10, 50, 200
KINDS = ("batch", "service", "batch")
START, TTL = datetime(2030, 1, 1, tzinfo=UTC), timedelta(seconds=10)
_LOSSES = ("side by side", "every tenth")
_SLOT = 7000
"""In MHz. Every node has room for at least one."""
_LOOP = 5000
SMALL = 'job "{}" {{\n type = "batch"\n task "t" {{\n driver = "docker"\n }}\n}}\n'


def job(name: str, count: int = 1, kind: str = "batch", **resources: Any) -> Job:
    """A hundred of these allocations for each node take two fifths of the cluster's cpu."""
    dice = Random(name)
    size = {"CPU": dice.randint(20, 150), "MemoryMB": dice.randint(64, 1024)}
    return job_from_api(varied_job(name, dice, count, kind, **size | resources))


def register(path: Path, entries: list[Json]) -> None:
    with Cluster.open(path) as cluster:
        cluster.register_nodes(nodes_from_entries(entries))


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


def verify(path: Path, wanted: int, lost: int = 0, queued: int = 0) -> None:
    """System jobs count only towards `lost`, as they go wherever there is room."""
    with Cluster.open(path) as cluster:
        found = [0, 0, 0]
        for each in cluster.jobs():
            (own,), counts = cluster.job_summary(each.id).values(), each.type != "system"
            found[0] += (own.starting + own.queued) * counts
            found[1] += own.lost
            found[2] += own.queued * counts
        if (faults := cluster.check()) or found != [wanted, lost, queued]:
            raise click.ClickException(f"wanted, lost and queued are {found}; faults: {faults[:5]}")


def fill(path: Path, nodes: int) -> str:
    jobs = [job(f"j{n}", nodes // 10, KINDS[n % len(KINDS)]) for n in range(JOBS)]
    with paced(samples := []), timed(times := []), Cluster.open(path) as cluster:
        for each in picky_first(jobs):
            cluster.submit(each)
        cluster.settle()
    text = f"{times[0]:.1f} s, {peak()}, {pace(samples)}"
    return f"{nodes // 10 * JOBS:,} allocations on {nodes:,} nodes: {text}"


def commands(path: Path) -> str:
    """Whole processes, from their start to their exit."""
    steppe, status, run = [STEPPE, "--db", path], [], []
    for number in range(5):
        (file := path.with_name("small.hcl")).write_text(SMALL.format(f"small{number}"))
        for times, words in ((status, ["status", f"j{number}"]), (run, ["run", file])):
            with timed(times):
                subprocess.run([*steppe, "job", *words], check=True, capture_output=True)
    return f"steppe job status: {spread_of(status)}\nsteppe job run: {spread_of(run)}"


def small_jobs(path: Path) -> str:
    """The first of each kind reads the nodes, and is not counted."""
    lines = []
    ways = {"in one commit": False, "in two commits": False, "once a node has changed": True}
    with Cluster.open(path) as cluster:
        for way, changes in ways.items():
            within, times = nullcontext if lines else cluster.batch, list[float]()
            for number in range(SMALL_JOBS):
                one = job(f"more-{len(lines)}-{number}")
                if changes:
                    cluster.set_node_eligibility(f"n{number // 2}", eligible=bool(number % 2))
                    cluster.settle()
                with timed(times), within():
                    cluster.submit(one)
                    cluster.settle()
            lines.append(f"one more small job, {way}: {spread_of(times[1:])}")
    return "\n".join(lines)


def prepare_loss(path: Path, where: str) -> None:
    with Cluster.open(path, clock=ManualClock(START)) as cluster:
        nodes = cluster.nodes()
        doomed = nodes[::10] if where == "every tenth" else nodes[: len(nodes) // 10]
        cluster.register_nodes(evolve(each, heartbeat_ttl=TTL) for each in doomed)
        cluster.submit_all(job(f"s{n}", 1, "system", CPU=10 + n) for n in range(SYSTEM_JOBS))
        cluster.settle()


def lose_nodes(path: Path, where: str) -> tuple[str, int]:
    """They miss their heartbeats."""
    clock = ManualClock(START + TTL)
    with paced(samples := []), timed(times := []), Cluster.open(path, clock=clock) as cluster:
        cluster.settle(look_back=True)
    text = f"{times[0]:.1f} s, {peak()}, {pace(samples)}"
    with Cluster.open(path) as cluster:
        nodes = [each for each in cluster.nodes() if each.status == "down"]
        if len(nodes) != len(cluster.nodes()) // 10:
            raise click.ClickException(f"{len(nodes)} nodes went down, and not a tenth")
        held = sum(len(cluster.node_allocations(node.id)) for node in nodes)
    return f"losing {len(nodes):,} nodes, {where}, that hold {held:,} allocations: {text}", held


def free_slots(path: Path, on_cards: bool) -> tuple[str, int]:
    """One job takes all the cards or cpu, and as many others wait as there are nodes.

    Where one of its allocations ends, one of those fits, but no two. Also returns its count.
    """
    times: list[float] = []
    with Cluster.open(path) as cluster:
        nodes = cluster.nodes()
        count = len(nodes) if on_cards else sum(each.cpu // _SLOT for each in nodes)
        wants = {"Devices": gpus(1)} if on_cards else {"CPU": _SLOT}
        cluster.submit(job_from_api(plain_job("full", count, **wants)))
        cluster.settle()
        sizes = ({} if on_cards else {"CPU": _SLOT + n // 2} for n in range(len(nodes)))
        cluster.submit_all(job(f"w{n}", **wants | size) for n, size in enumerate(sizes))
        cluster.settle()
        for alloc in cluster.allocations("full")[:: count // FREED][:FREED]:
            with timed(times):
                cluster.report([Report(alloc.id, "complete")])
                cluster.settle()
    kind = "for a GPU" if on_cards else "for cpu"
    text = f"one freed slot, with {len(nodes):,} unlike jobs waiting {kind}: {spread_of(times)}"
    return text, count


def fresh(step: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(step, arguments)


def on_a_million(folder: Path, parts: tuple[str, ...], nodes: int) -> None:
    fresh(register, path := folder / "million.db", varied_nodes(nodes, Random(1)))
    click.echo(fresh(fill, path, nodes))
    allocs = nodes // 10 * JOBS
    if "small" in parts:
        shutil.copyfile(path, copy := folder / "copy.db")
        click.echo(commands(copy))
        click.echo(fresh(small_jobs, copy))
        fresh(verify, copy, allocs + 5 + 3 * SMALL_JOBS)
    elif "lose" not in parts:
        fresh(verify, path, allocs)
    for where in _LOSSES if "lose" in parts else ():
        shutil.copyfile(path, copy := folder / "copy.db")
        fresh(prepare_loss, copy, where)
        text, held = fresh(lose_nodes, copy, where)
        click.echo(text)
        fresh(verify, copy, allocs, held)


_PARTS = ("million", "small", "lose", "blocked")


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(_PARTS))
@click.option("--nodes", default=10_000, show_default=True, type=click.IntRange(min=200))
def main(parts: tuple[str, ...], nodes: int) -> None:
    # Not the system's temporary folder, which may be in memory.
    with TemporaryDirectory(dir=".") as folder:
        if (parts := parts or _PARTS) != ("blocked",):
            on_a_million(Path(folder), parts, nodes)
        for on_cards in (False, True) if "blocked" in parts else ():
            path = Path(folder, f"blocked-{on_cards}.db")
            fresh(register, path, varied_nodes(nodes, Random(1), gpus=int(on_cards)))
            text, count = fresh(free_slots, path, on_cards)
            click.echo(text)
            fresh(verify, path, count - FREED + nodes, 0, nodes - FREED)


if __name__ == "__main__":
    main()
