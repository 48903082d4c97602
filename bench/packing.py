"""Replay a list of GPU tasks on a list of nodes, and print how much of the GPUs is allocated.

    python bench/packing.py NODES.csv TASKS.csv --seeds 5 [--algorithm fragmentation]

The files have the columns of Alibaba's cluster-trace-gpu-v2023. The tasks are shuffled, and then
drawn again at random until they ask for 130% of the GPUs. Each is a job of its own, and they are
decided in that order. Nothing ends. The store is in memory, and is checked afterwards.
"""

import csv
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from steppe.control import Cluster
from steppe.structs import (
    Algorithm,
    Constraint,
    DeviceRequest,
    Job,
    Node,
    Resources,
    SchedulerConfig,
    Task,
    TaskGroup,
    nodes_from_entries,
)
from steppe.structs.job import JobType

Row = dict[str, str]
LOAD = 1.3
_CSV = click.Path(exists=True, dir_okay=False, path_type=Path)


def read(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def millicores(task: Row) -> int:
    return int(task["num_gpu"]) * int(task["gpu_milli"])


def arrivals(tasks: Sequence[Row], capacity: int, seed: int) -> Iterator[Row]:
    dice, asked = random.Random(seed), 0
    shuffled = iter(dice.sample(tasks, len(tasks)))
    while (asked := asked + millicores(task := next(shuffled, None) or dice.choice(tasks))) <= (
        LOAD * capacity
    ):
        yield task


def as_nodes(rows: Sequence[Row]) -> Sequence[Node]:
    def entry(row: Row) -> dict[str, object]:
        gpus = {"vendor": "nvidia", "type": "gpu", "name": row["model"], "count": int(row["gpu"])}
        size = {"cpu": int(row["cpu_milli"]), "memory": int(row["memory_mib"]), "disk": 10**6}
        return {"name": row["sn"], "cores": 1, "devices": [gpus] if gpus["count"] else [], **size}

    return nodes_from_entries([entry(row) for row in rows])


def as_job(name: str, task: Row) -> Job:
    models = ",".join(sorted(set(filter(None, task.get("gpu_spec", "").split("|")))))
    rule = Constraint(attribute="${device.model}", operator="set_contains_any", value=models)
    share = int(task["gpu_milli"])
    gpus = DeviceRequest(
        name="nvidia/gpu",
        count=int(task["num_gpu"]),
        constraints=[rule] if models else [],
        millicores=share if share < 1000 else None,
    )
    resources = Resources(
        cpu=max(int(task["cpu_milli"]), 1),
        memory=max(int(task["memory_mib"]), 10),
        devices=[gpus] if millicores(task) else [],
    )
    group = TaskGroup(name="g", tasks=[Task(name="t", driver="docker", resources=resources)])
    return Job(id=name, type=JobType.BATCH, groups=[group])


def replay(
    nodes: Sequence[Row], tasks: Sequence[Row], algorithm: Algorithm, seed: int, together: int
) -> float:
    capacity = 1000 * sum(int(row["gpu"]) for row in nodes)
    stream = {f"t{n}": task for n, task in enumerate(arrivals(tasks, capacity, seed))}
    names, seconds = list(stream), 0.0
    with Cluster.open(":memory:") as cluster:
        cluster.register_nodes(as_nodes(nodes))
        cluster.set_scheduler_config(SchedulerConfig(algorithm=algorithm))
        for start in range(0, len(names), together):
            jobs = [as_job(name, stream[name]) for name in names[start : start + together]]
            started = time.perf_counter()
            cluster.submit_all(jobs)
            cluster.settle()
            seconds += time.perf_counter() - started
        placed = [name for name in stream if cluster.job_summary(name)["g"].starting]
        if faults := cluster.check():
            raise click.ClickException(f"the store has faults: {faults}")
    share = 100 * sum(millicores(stream[name]) for name in placed) / capacity
    click.echo(
        f"seed {seed}: {share:.2f}%, {len(placed):,} of {len(names):,} tasks, {seconds:.1f} s"
    )
    return share


@click.command(help=__doc__)
@click.argument("nodes", type=_CSV)
@click.argument("tasks", type=_CSV)
@click.option(
    "--algorithm",
    type=click.Choice([each.value for each in Algorithm]),
    default=SchedulerConfig().algorithm.value,
    show_default=True,
)
@click.option("--seed", default=42, show_default=True, help="The first seed.")
@click.option("--seeds", type=click.IntRange(min=1), default=1, help="How many to average.")
@click.option(
    "--together",
    type=click.IntRange(min=1),
    default=128,
    show_default=True,
    help="How many jobs are submitted in one call. It changes the time, and no placement.",
)
def main(nodes: Path, tasks: Path, algorithm: str, seed: int, seeds: int, together: int) -> None:
    node_rows, task_rows = read(nodes), read(tasks)
    if not any(map(millicores, task_rows)) or not any(int(row["gpu"]) for row in node_rows):
        raise click.UsageError("Some node must have a GPU, and some task must ask for one.")
    shares = [
        replay(node_rows, task_rows, Algorithm(algorithm), seed + n, together) for n in range(seeds)
    ]
    click.echo(f"{statistics.mean(shares):.2f}% of the GPUs allocated")


if __name__ == "__main__":
    main()
