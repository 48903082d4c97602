"""Time a capacity pass over 10,000 waiting allocations and 50 shapes of machine.

    python bench/capacity_pass.py

Each job has a size of its own, a fifth ask for GPUs, and every shape has a price. Each run times
the first `plan` of a newly opened store on disk, then stores that plan, and times a second pass.
"""

import random
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click

from steppe.control import Cluster, ManualClock, SimulatedProvider
from steppe.structs import (
    CapacityConfig,
    CapacityPlan,
    ClusterLimit,
    DeviceRequest,
    Job,
    NodeArray,
    Resources,
    Shape,
    Task,
    TaskGroup,
)
from steppe.structs.job import JobType


class Case(NamedTuple):
    title: str
    count: int
    """In each job."""
    cores: int = 0
    """For each allocation, how many the cluster may have, if there is a limit."""


CASES = [
    Case("jobs of 50", 50),
    Case("jobs of 1", 1),
    Case("jobs of 50, under a limit that about half fit", 50, 2),
    Case("jobs of 1, under that limit", 1, 2),
]


def arrays(dice: random.Random) -> list[NodeArray]:
    def shape(cores: int, memory: int, gpus: int) -> Shape:
        cards = [{"vendor": "nvidia", "type": "gpu", "name": "A100", "count": gpus}]
        price = (0.03 * cores + 0.004 * memory + 2.5 * gpus) * dice.uniform(0.9, 1.1)
        return Shape(
            name=f"c{cores}m{memory}g{gpus}",
            cores=cores,
            cpu=cores * 1000,
            memory=memory * 1024,
            disk=500_000,
            price=round(price, 3),
            node={"devices": cards} if gpus else {},
        )

    sizes = (2, 4, 8, 16, 24, 32, 48, 64, 96, 128)
    plain = [[shape(cores, cores * ratio, 0) for cores in sizes] for ratio in (1, 2, 4, 8)]
    cards = [shape(n * each, n * each * 8, n) for n in (1, 2, 4, 8, 16) for each in (8, 12)]
    return [NodeArray(name=f"a{n}", shapes=own) for n, own in enumerate([*plain, cards])]


def jobs(dice: random.Random, allocations: int, count: int) -> list[Job]:
    asks = [[DeviceRequest("gpu", n)] for n in (1, 1, 1, 2, 4, 8)]
    asks += [[DeviceRequest("gpu", millicores=part)] for part in (250, 300, 500, 700)]

    def job(number: int) -> Job:
        devices = dice.choice(asks) if number % 5 == 0 else ()
        size = {"cpu": dice.randint(250, 8000), "memory": dice.randint(256, 16_384)}
        task = Task(name="t", driver="exec", resources=Resources(devices=devices, **size))
        groups = [TaskGroup(name="g", count=count, tasks=[task])]
        return Job(id=f"job-{number}", type=JobType.BATCH, groups=groups)

    return [*map(job, range(allocations // count))]


def timed_plan(cluster: Cluster) -> tuple[float, CapacityPlan]:
    started = time.perf_counter()
    plan = cluster.capacity.plan()
    return time.perf_counter() - started, plan


def run(case: Case, allocations: int, seed: int) -> tuple[float, float, int]:
    """The times of both passes, and how many nodes were started."""
    dice, clock = random.Random(seed), ManualClock()
    with TemporaryDirectory(dir=".") as folder:
        with Cluster.open(path := Path(folder, "store.db"), clock=clock) as cluster:
            limit = ClusterLimit(max_cores=case.cores * allocations or None)
            cluster.capacity.apply(CapacityConfig(arrays=arrays(dice), cluster=limit))
            cluster.submit_all(jobs(dice, allocations, case.count))
            cluster.settle()
        with Cluster.open(path, clock=clock) as cluster:
            first, plan = timed_plan(cluster)
            with cluster.batch():
                cluster.capacity.scale(SimulatedProvider(cluster))
            second, again = timed_plan(cluster)
            claimed = sum(cluster.capacity.status().claims.values())
    unmet = sum(each.count for each in plan.unmet)
    if again.start or claimed + unmet != allocations or (unmet and not case.cores):
        found = f"{claimed:,} claimed, {unmet:,} unmet, {len(again.start):,} started again"
        raise click.ClickException(f"{case.title}: {found}")
    return first, second, len(plan.start)


@click.command(help=__doc__)
@click.option("--allocs", default=10_000, show_default=True, type=click.IntRange(min=50))
@click.option("--runs", default=3, show_default=True, type=click.IntRange(min=1))
def main(allocs: int, runs: int) -> None:
    for case in CASES:
        whole = allocs // case.count * case.count
        first, second, nodes = zip(*(run(case, whole, seed) for seed in range(runs)), strict=True)
        click.echo(
            f"{statistics.median(first):.2f} s ({min(first):.2f} to {max(first):.2f}), "
            f"then {statistics.median(second):.2f} s; {statistics.median(nodes):,.0f} nodes; "
            f"{case.title}"
        )


if __name__ == "__main__":
    main()
