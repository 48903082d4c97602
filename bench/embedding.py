"""Time what a control plane that imports Steppe does most: placing one small job, durably.

    python bench/embedding.py
    python bench/embedding.py postgresql://...   # in a schema of its own there

No two nodes or jobs are alike. Each part places on top of what the earlier ones have left.
"""

import asyncio
import gc
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import count, islice
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import attrs
import click
from takeover import new_store
from varied import varied_job, varied_nodes

from steppe.control import AsyncCluster, Cluster, Placement
from steppe.structs import Job, Proximity, job_from_api, nodes_from_entries

TASKS, TICK = 64, 0.001


def small_jobs(dice: Random) -> Iterator[Job]:
    for number in count():
        size = {"CPU": dice.randint(50, 400), "MemoryMB": dice.randint(64, 1024)}
        yield job_from_api(varied_job(f"j{number}", dice, **size))


def require(placement: Placement) -> None:
    if not placement:
        raise click.ClickException(f"a job was refused: {placement.refusal}")


def times_of(cluster: Cluster, jobs: Sequence[Job]) -> list[float]:
    """In milliseconds."""
    times = []
    for job in jobs:
        started = perf_counter()
        require(cluster.place(job, check_index=0))
        times.append(1000 * (perf_counter() - started))
    return times


def with_rules(cluster: Cluster, jobs: Iterator[Job], dice: Random, size: int) -> None:
    """Place jobs of three kinds in turn, so that all meet the same cluster."""

    def tenant(job: Job) -> Job:
        return attrs.evolve(job, meta={"tenant": f"t{dice.randrange(50)}"}, exclusive_by="tenant")

    def shy(job: Job) -> Job:
        others = Proximity(jobs={"team": f"team{dice.randint(1, 40)}"})
        return attrs.evolve(job, apart=[others])

    kinds = {"exclusive_by": tenant, "apart": shy}
    mixed = [make(next(jobs)) for _ in range(size) for make in (attrs.evolve, *kinds.values())]
    times = times_of(cluster, mixed)
    plain = median(times[::3])
    for at, name in enumerate(kinds, 1):
        own = median(times[at::3])
        click.echo(f"{name}: median {own:.2f} ms, {own / plain:.2f} times a plain one beside it")


async def rate(cluster: AsyncCluster, jobs: Sequence[Job], tasks: int) -> tuple[float, float]:
    """Return the jobs placed in a second, and the longest stall of the loop in milliseconds."""
    left, stalls = iter(jobs), [0.0]

    async def place() -> None:
        for job in left:
            require(await cluster.place(job, check_index=0))

    async def watch() -> None:
        while True:
            before = perf_counter()
            await asyncio.sleep(TICK)
            stalls.append(perf_counter() - before - TICK)

    watcher, started = asyncio.ensure_future(watch()), perf_counter()
    await asyncio.gather(*(place() for _ in range(tasks)))
    watcher.cancel()
    return len(jobs) / (perf_counter() - started), 1000 * max(stalls)


async def on_a_loop(store: str, jobs: Iterator[Job], size: int, freeze: bool) -> None:
    async with await AsyncCluster.open(store) as cluster, cluster.scheduling():
        await cluster.place(next(jobs))
        rates, work = [], {tasks: [*islice(jobs, size)] for tasks in (1, TASKS)}
        gc.collect()
        if freeze:
            gc.freeze()
        for tasks, own in work.items():
            found, stall = await rate(cluster, own, tasks)
            rates.append(found)
            words = f"{found:,.0f} a second, {found / rates[0]:.1f} times that of one"
            click.echo(f"{tasks} at a time: {words}; the loop's longest stall {stall:.0f} ms")


@click.command(help=__doc__)
@click.argument("url", required=False)
@click.option("--nodes", default=2000, show_default=True)
@click.option("--jobs", "size", default=2000, show_default=True, help="For each part.")
@click.option("--seed", default=1, show_default=True)
@click.option("--freeze", is_flag=True, help="Call gc.freeze() once the service has started.")
def main(url: str | None, nodes: int, size: int, seed: int, freeze: bool) -> None:
    dice = Random(seed)
    with ExitStack() as exits:
        # Not the system's temporary folder, which may be in memory.
        folder = exits.enter_context(TemporaryDirectory(dir="."))
        store = exits.enter_context(new_store(url)) if url else str(Path(folder, "bench.db"))
        jobs = small_jobs(dice)
        with Cluster.open(store) as cluster:
            cluster.register_nodes(nodes_from_entries(varied_nodes(nodes, dice)))
            times = sorted(times_of(cluster, [*islice(jobs, size)]))
        click.echo(f"place: median {median(times):.2f} ms, 99% within {times[-size // 100]:.1f} ms")
        del cluster
        asyncio.run(on_a_loop(store, jobs, size, freeze))
        with Cluster.open(store) as cluster:
            with_rules(cluster, jobs, dice, size)


if __name__ == "__main__":
    main()
