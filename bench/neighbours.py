"""What `place` costs for a job with a rule about other jobs, beside a plain one.

    python bench/neighbours.py [--nodes 2000] [--running 2000 --running 20000]

The plain job is timed in a store that has never had such a rule. Each store is a file.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

import click
from rigs.varied import varied_job, varied_nodes

from steppe.control import Cluster
from steppe.structs import Job, job_from_api, nodes_from_entries

_TENANTS, _APPS, _ROUNDS = 200, 5000, 300
_RULES: dict[str, Callable[[Random], dict[str, Any]]] = {
    "plain": lambda _: {},
    "exclusive_by": lambda _: {"ExclusiveBy": "tenant"},
    "apart": lambda dice: {"Apart": [{"Jobs": {"app": f"app{dice.randrange(_APPS)}"}}]},
    "apart within": lambda dice: {
        "Apart": [{"Jobs": {"app": f"app{dice.randrange(_APPS)}"}, "Within": "${meta.rack}"}]
    },
}


def _job(name: str, dice: Random, rule: str) -> Job:
    small: dict[str, Any] = {"CPU": dice.randint(100, 600), "MemoryMB": dice.randint(128, 1024)}
    plain = varied_job(name, dice, picky=False, **small)
    plain["Meta"] |= {
        "tenant": f"t{dice.randrange(_TENANTS)}",
        "app": f"app{dice.randrange(_APPS)}",
    }
    return job_from_api(plain | _RULES[rule](dice))


def _medians(folder: Path, nodes: int, running: int) -> dict[str, float]:
    """The stores take turns, so that a busy machine slows them alike."""
    dice, clusters = Random(1), {rule: Cluster.open(folder / f"{rule}.db") for rule in _RULES}
    times: dict[str, list[float]] = {rule: [] for rule in _RULES}
    for rule, cluster in clusters.items():
        cluster.register_nodes(nodes_from_entries(varied_nodes(nodes, Random(0))))
        cluster.submit_all(_job(f"old{n}", dice, rule) for n in range(running))
        cluster.settle()
    for number in range(_ROUNDS):
        for rule, cluster in clusters.items():
            job, began = _job(f"new{number}", dice, rule), time.perf_counter()
            assert cluster.place(job).allocations
            times[rule].append(time.perf_counter() - began)
    for cluster in clusters.values():
        cluster.close()
    return {rule: statistics.median(own) for rule, own in times.items()}


@click.command()
@click.option("--nodes", default=2000, show_default=True)
@click.option("--running", multiple=True, default=[2000, 20_000], show_default=True)
def main(nodes: int, running: list[int]) -> None:
    """Print the median of each kind, with so many others of that kind running."""
    for count in running:
        with tempfile.TemporaryDirectory() as folder:
            medians = _medians(Path(folder), nodes, count)
        for rule, median in medians.items():
            ratio = median / medians["plain"]
            click.echo(f"{count:>7,} running  {rule:<13} {median * 1000:.2f} ms  {ratio:.2f}x")


if __name__ == "__main__":
    main()
