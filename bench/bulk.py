"""Time one large job, from opening the store to the durable commit of its last allocation.

    python bench/bulk.py                  # 20,000 allocations on 5,000 nodes
    python bench/bulk.py --allocs 200000  # ten times as many, in jobs of at most 100,000

The nodes are registered beforehand. Each run is a fresh process, so it has to read them all, and
its peak memory is its own. The result is checked afterwards, outside the timing.
"""

import multiprocessing
import resource
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from steppe.control import Cluster
from steppe.structs import Job, Resources, Task, TaskGroup, nodes_from_entries
from steppe.structs.job import JobType

MOST_IN_JOB = 100_000


def register(path: Path, nodes: int, simulated: bool) -> None:
    entry = {"name": "n{i}", "count": nodes, "simulated": simulated}
    size = {"cpu": 64_000, "cores": 16, "memory": 262_144, "disk": 102_400}
    with Cluster.open(path) as cluster:
        cluster.register_nodes(nodes_from_entries([entry | size]))


def jobs(allocs: int) -> list[Job]:
    task = Task(name="t", driver="docker", resources=Resources(cpu=500, memory=512))
    counts = [min(MOST_IN_JOB, allocs - start) for start in range(0, allocs, MOST_IN_JOB)]
    return [
        Job(
            id=f"bulk-{n}",
            type=JobType.BATCH,
            groups=[TaskGroup(name="g", count=count, tasks=[task])],
        )
        for n, count in enumerate(counts)
    ]


def place(path: Path, allocs: int) -> tuple[float, float]:
    started = time.perf_counter()
    with Cluster.open(path) as cluster:
        for job in jobs(allocs):
            cluster.submit(job)
        cluster.settle()
        seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)


def verify(path: Path, allocs: int) -> None:
    with Cluster.open(path) as cluster:
        groups = [cluster.job_summary(job.id)["g"] for job in cluster.jobs()]
        placed, faults = sum(each.starting + each.running for each in groups), cluster.check()
    if placed != allocs or faults:
        raise click.ClickException(f"{placed} of {allocs} were placed; faults: {faults}")


@click.command(help=__doc__)
@click.option("--allocs", default=20_000, show_default=True)
@click.option("--nodes", default=5000, show_default=True)
@click.option("--runs", default=5, show_default=True)
@click.option("--simulated", is_flag=True, help="Also start each allocation, as its executor.")
def main(allocs: int, nodes: int, runs: int, simulated: bool) -> None:
    results = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        for _ in range(runs):
            # Not the system's temporary folder, which may be in memory.
            with TemporaryDirectory(dir=".") as folder:
                path = Path(folder, "bench.db")
                fresh.apply(register, (path, nodes, simulated))
                results.append(fresh.apply(place, (path, allocs)))
                fresh.apply(verify, (path, allocs))
    seconds = [each for each, _ in results]
    click.echo(
        f"{allocs:,} allocations on {nodes:,} nodes: median {statistics.median(seconds):.2f} s "
        f"({min(seconds):.2f} to {max(seconds):.2f} in {runs} runs), "
        f"peak {max(megabytes for _, megabytes in results):.0f} MB"
    )


if __name__ == "__main__":
    main()
