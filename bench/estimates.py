"""Time the expected starts of many unlike waiting jobs, and large graphs of dependencies.

python bench/estimates.py
python bench/estimates.py --jobs 3000 --graph 1000
"""

import gc
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from random import Random

import attrs
import click
from rigs.varied import gpus, plain_job, varied_job, varied_nodes

from steppe.control import Cluster, ManualClock
from steppe.structs import (
    After,
    Allotment,
    Job,
    Queue,
    Report,
    SchedulerConfig,
    job_from_api,
    nodes_from_entries,
)


@contextmanager
def new_cluster(nodes: int) -> Iterator[Cluster]:
    # The current folder, as the temporary one may be in memory.
    with (
        tempfile.TemporaryDirectory(dir=".") as folder,
        Cluster.open(Path(folder, "steppe.db"), clock=ManualClock(), seed=1) as cluster,
    ):
        cluster.register_nodes(nodes_from_entries(varied_nodes(nodes, Random(1), gpus=8)))
        yield cluster


def timed(title: str, work: Callable[[], object]) -> None:
    start, cpu = time.perf_counter(), time.process_time()
    work()
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    click.echo(f"{seconds:7.3f} s ({cpu:.3f} of CPU)  {title}")


def limited_job(number: int, dice: Random, queues: list[str]) -> Job:
    job = varied_job(f"j{number}", dice, Devices=gpus(dice.choice((1, 1, 2, 4, 8))))
    limit = timedelta(seconds=dice.randint(600, 8 * 3600))
    return attrs.evolve(job_from_api(job), max_runtime=limit, queue=dice.choice(queues or [""]))


def estimates(jobs: int, nodes: int, queues: list[str], moves: int = 0) -> None:
    with new_cluster(nodes) as cluster:
        cluster.set_scheduler_config(SchedulerConfig(max_moves=moves))
        dice, waiting, made = Random(2), list[tuple[str, str]](), 0
        quota = Allotment(quota=8 * nodes // max(len(queues), 1))
        cluster.apply_queues([Queue(name=each, gpu=quota) for each in queues])
        while more := jobs - len(waiting):
            cluster.submit_all(limited_job(n, dice, queues) for n in range(made, made + more))
            cluster.settle()
            made += more
            waiting = [each.key for each in cluster.jobs() if each.status == "pending"]

        def estimate(keys: list[tuple[str, str]]) -> None:
            if not all(each.at for each in cluster.expected_starts(keys, timeout=30).values()):
                raise click.ClickException("a job has no expected start")

        where = f"in {len(queues)} queues, with max_moves {moves}" if queues else "in no queue"
        timed(f"{jobs:,} waiting jobs {where}", lambda: estimate(waiting))
        timed("the same again", lambda: estimate(waiting))


def after(name: str, *causes: str) -> Job:
    job = job_from_api(plain_job(name, CPU=1, MemoryMB=10))
    return attrs.evolve(job, after=[*map(After, causes)])


def graphs(size: int) -> None:
    names = [f"j{number}" for number in range(size)]
    with new_cluster(20) as cluster:
        chain = [after(name, *names[max(at - 1, 0) : at]) for at, name in enumerate(names)]
        timed(f"submit a chain of {size:,}, last first", lambda: cluster.submit_all(chain[::-1]))
        timed("cancel it", lambda: (cluster.stop_job("j0"), cluster.settle()))
        timed("revive it", lambda: cluster.start_job("j0"))
    with new_cluster(20) as cluster:
        cluster.submit_all([after("first"), *(after(name, "first") for name in names)])
        timed(f"submit a job after {size:,}", lambda: cluster.submit(after("last", *names)))
        cluster.settle()

        def end_each() -> None:
            for each in cluster.allocations(live=True):
                cluster.report([Report(each.id, "complete")])

        timed(f"open {size:,} gates at once", end_each)
        cluster.settle()
        timed("end those jobs one by one", end_each)


@click.command(help=__doc__)
@click.option("--jobs", type=click.IntRange(min=1), default=1000, show_default=True)
@click.option("--nodes", type=click.IntRange(min=10), default=40, show_default=True)
@click.option("--graph", type=click.IntRange(0, 10_000), default=10_000, show_default=True)
def main(jobs: int, nodes: int, graph: int) -> None:
    gc.set_threshold(100_000)  # as the command does
    estimates(jobs, nodes, [])
    for moves in (0, SchedulerConfig().max_moves):
        estimates(jobs, nodes, ["a", "b", "c", "d"], moves)
    if graph:
        graphs(graph)


if __name__ == "__main__":
    main()
