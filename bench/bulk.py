"""Time large jobs, from opening the store to the durable commit of their last allocation.

    python bench/bulk.py                  # 20 unlike jobs of 1,000 on 5,000 varied nodes
    python bench/bulk.py --allocs 200000  # ten times as many
    python bench/bulk.py --uniform        # the best case: one plain job, on equal nodes

The nodes are registered beforehand. Each run is a fresh process, so it has to read them all, and
its peak memory is its own. The result is checked afterwards, outside the timing.
"""

import multiprocessing
import resource
import statistics
import sys
import time
from itertools import cycle
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import click
from rigs.varied import picky_first, plain_job, varied_job, varied_nodes

from steppe.control import Cluster
from steppe.structs import Job, job_from_api, nodes_from_entries

IN_JOB, MOST_IN_JOB = 1000, 100_000
KINDS = ("batch", "service", "batch")


def register(path: Path, nodes: int, simulated: bool, uniform: bool, seed: int) -> None:
    size = {"cpu": 64_000, "cores": 16, "memory": 262_144, "disk": 102_400}
    equal = [{"name": "n{i}", "count": nodes} | size]
    entries = equal if uniform else varied_nodes(nodes, Random(seed))
    with Cluster.open(path) as cluster:
        cluster.register_nodes(nodes_from_entries([e | {"simulated": simulated} for e in entries]))


def jobs(allocs: int, uniform: bool, seed: int) -> list[Job]:
    dice, most = Random(seed), MOST_IN_JOB if uniform else IN_JOB
    counts = [min(most, allocs - start) for start in range(0, allocs, most)]
    if uniform:
        return [job_from_api(plain_job(f"j{n}", count)) for n, count in enumerate(counts)]
    return [
        job_from_api(varied_job(f"j{n}", dice, count, kind, CPU=dice.randint(100, 700)))
        for (n, count), kind in zip(enumerate(counts), cycle(KINDS))
    ]


def place(path: Path, work: list[Job]) -> tuple[float, float]:
    started = time.perf_counter()
    with Cluster.open(path) as cluster:
        cluster.submit_all(picky_first(work))
        cluster.settle()
        seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)


def verify(path: Path, allocs: int) -> None:
    with Cluster.open(path) as cluster:
        groups = [cluster.job_summary(job.id)["main"] for job in cluster.jobs()]
        placed, faults = sum(each.starting + each.running for each in groups), cluster.check()
    if placed != allocs or faults:
        raise click.ClickException(f"{placed} of {allocs} were placed; faults: {faults}")


@click.command(help=__doc__)
@click.option("--allocs", default=20_000, show_default=True)
@click.option("--nodes", default=5000, show_default=True)
@click.option("--runs", default=5, show_default=True)
@click.option("--simulated", is_flag=True, help="Also start each allocation, as its executor.")
@click.option("--uniform", is_flag=True, help="Make all the nodes and allocations alike.")
def main(allocs: int, nodes: int, runs: int, simulated: bool, uniform: bool) -> None:
    results = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        for seed in range(runs):
            # Not the system's temporary folder, which may be in memory.
            with TemporaryDirectory(dir=".") as folder:
                path = Path(folder, "bench.db")
                fresh.apply(register, (path, nodes, simulated, uniform, seed))
                results.append(fresh.apply(place, (path, jobs(allocs, uniform, seed))))
                fresh.apply(verify, (path, allocs))
    seconds = [each for each, _ in results]
    click.echo(
        f"{allocs:,} allocations on {nodes:,} {'equal' if uniform else 'varied'} nodes: "
        f"median {statistics.median(seconds):.2f} s "
        f"({min(seconds):.2f} to {max(seconds):.2f} in {runs} runs), "
        f"peak {max(megabytes for _, megabytes in results):.0f} MB"
    )


if __name__ == "__main__":
    main()
