"""Time a rolling update of one service on simulated nodes, which take every step at once."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from steppe.control import Cluster
from steppe.structs import Job, Task, TaskGroup, UpdateStrategy, nodes_from_entries


def service(image: str, count: int, max_parallel: int) -> Job:
    task = Task(name="t", driver="docker", config={"image": image})
    update = UpdateStrategy(max_parallel=max_parallel)
    return Job(id="web", groups=[TaskGroup(name="g", count=count, tasks=[task], update=update)])


@click.command(help=__doc__)
@click.option("--allocs", default=1000, show_default=True)
@click.option("--max-parallel", default=1, show_default=True)
def main(allocs: int, max_parallel: int) -> None:
    nodes = {"name": "n{i}", "count": 100, "simulated": True}
    nodes |= {"cpu": 640_000, "memory": 2_000_000, "disk": 2_000_000}
    # Not the system's temporary folder, which may be in memory.
    with TemporaryDirectory(dir=".") as folder, Cluster.open(Path(folder, "bench.db")) as cluster:
        cluster.register_nodes(nodes_from_entries([nodes]))
        cluster.submit(service("app:1", allocs, max_parallel))
        cluster.settle()
        started = time.perf_counter()
        cluster.submit(service("app:2", allocs, max_parallel))
        steps, seconds = cluster.settle(), time.perf_counter() - started
        if not cluster.job("web").stable or cluster.check():
            raise click.ClickException("the deployment did not succeed, or the store has a fault")
    click.echo(
        f"{allocs:,} allocations, {max_parallel} at a time: {seconds:.1f} s, {steps:,} steps"
    )


if __name__ == "__main__":
    main()
