"""Time an element of a small sweep and of a large one, with and without a queue and a throttle.

Each round reports some running elements as complete, and settles, which places as many more.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from steppe.control import Cluster
from steppe.structs import Job, Queue, Report, Resources, Task, TaskGroup, nodes_from_entries

SMALL, NODES, ON_EACH, THROTTLE = 1000, 25, 8, 100
AT_A_TIME, ROUNDS = 5, 20
_NODE = {"cpu": 1000 * ON_EACH, "memory": 65_536, "disk": 1_000_000}


class Sweep:
    """One sweep on a cluster of its own, and its executor."""

    def __init__(self, cluster: Cluster, count: int, queue: str, most: int | None) -> None:
        self.cluster, self.count, self.done, self._seen = cluster, count, 0, 0
        task = Task(name="app", driver="exec", resources=Resources(cpu=1000, memory=256))
        group = TaskGroup(name="main", count=count, max_concurrent=most, tasks=[task])
        cluster.register_nodes(
            nodes_from_entries([_NODE | {"name": f"n{n}"} for n in range(NODES)])
        )
        cluster.apply_queues([Queue(name="team")])
        cluster.submit(Job(id="sweep", type="batch", queue=queue, groups=[group]))
        cluster.settle()
        self._running: list[str] = []

    def finish(self, total: int, at_a_time: int) -> float:
        """Complete elements until so many have in all. Returns the CPU seconds that it took."""
        seconds = 0.0
        while self.done < total:
            news = self.cluster.job_progress("sweep", self._seen, timeout=0)
            self._running += [each.id for each in news.allocations if not each.terminal]
            some = self._running[: min(at_a_time, total - self.done)]
            del self._running[: len(some)]
            self.done, self._seen, started = self.done + len(some), news.index, time.process_time()
            self.cluster.report(Report(each, "complete") for each in some)
            self.cluster.settle()
            seconds += time.process_time() - started
        return seconds


@contextmanager
def _cluster() -> Iterator[Cluster]:
    # Not the system's temporary folder, which may be in memory.
    with TemporaryDirectory(dir=".") as folder, Cluster.open(Path(folder, "bench.db")) as cluster:
        yield cluster


def _late_cost(sweeps: list[Sweep]) -> list[float]:
    """Bring each near its end, and then time them in turns. Returns the seconds for an element."""
    timed, seconds = AT_A_TIME * ROUNDS, [0.0] * len(sweeps)
    for sweep in sweeps:
        sweep.finish(sweep.count - 2 * NODES * ON_EACH - timed, sweep.count)
    for _, (at, sweep) in product(range(ROUNDS), enumerate(sweeps)):
        seconds[at] += sweep.finish(sweep.done + AT_A_TIME, AT_A_TIME)
    return [each / timed for each in seconds]


@click.command(help=__doc__)
@click.option("--count", default=100_000, show_default=True, help="The large sweep's.")
def main(count: int) -> None:
    for queue, most in product(["", "team"], [None, THROTTLE]):
        with ExitStack() as exits:
            sweeps = [
                Sweep(exits.enter_context(_cluster()), n, queue, most) for n in (SMALL, count)
            ]
            small, large = _late_cost(sweeps)
            started = time.process_time()
            counts = sweeps[1].cluster.job_elements("sweep")["main"]
            counting = time.process_time() - started
        if counts.succeeded != sweeps[1].done or counts.running != (most or NODES * ON_EACH):
            raise click.ClickException(f"the sweep stands wrong: {counts}")
        click.echo(
            f"{'a' if queue else 'no'} queue, {'a' if most else 'no'} throttle: an element takes "
            f"{small * 1000:.2f} ms of {SMALL:,} and {large * 1000:.2f} ms of {count:,}, "
            f"{large / small:.2f} times; counting them takes {counting:.2f} s"
        )


if __name__ == "__main__":
    main()
