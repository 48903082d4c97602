"""Time a rolling update of one service on simulated nodes, which take every step at once.

The nodes all differ, and other jobs run beside the service.
"""

import time
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import click
from rigs.varied import varied_job, varied_nodes

from steppe.control import Cluster
from steppe.structs import Job, nodes_from_entries
from steppe.structs.nomad.api_jobs import job_from_api


def service(dice: Random, count: int, max_parallel: int) -> Job:
    """Each call gives another image and size. The service is spread over the datacenters."""
    plain = varied_job("web", dice, count, "service", picky=False) | {
        "Update": {"MaxParallel": max_parallel}
    }
    (group,) = plain["TaskGroups"]
    spread = {"Attribute": "${node.datacenter}", "Weight": 100}
    group |= {"Spreads": [spread], "Affinities": [], "Constraints": []}
    return job_from_api(plain)


@click.command(help=__doc__)
@click.option("--allocs", default=1000, show_default=True)
@click.option("--max-parallel", default=1, show_default=True)
@click.option("--seed", default=1, show_default=True)
def main(allocs: int, max_parallel: int, seed: int) -> None:
    dice, size = Random(seed), allocs // 5 + 5
    nodes = nodes_from_entries([each | {"simulated": True} for each in varied_nodes(size, dice)])
    others = [job_from_api(varied_job(f"j{n}", dice, dice.randint(1, 4))) for n in range(size)]
    # Not the system's temporary folder, which may be in memory.
    with TemporaryDirectory(dir=".") as folder, Cluster.open(Path(folder, "bench.db")) as cluster:
        cluster.register_nodes(nodes)
        cluster.submit_all([*others, service(dice, allocs, max_parallel)])
        cluster.settle()
        started = time.perf_counter()
        cluster.submit(service(dice, allocs, max_parallel))
        steps, seconds = cluster.settle(), time.perf_counter() - started
        if not cluster.job("web").stable or cluster.check():
            raise click.ClickException("the deployment did not succeed, or the store has a fault")
    click.echo(
        f"{allocs:,} allocations on {size:,} nodes, {max_parallel} at a time: "
        f"{seconds:.1f} s, {steps:,} steps"
    )


if __name__ == "__main__":
    main()
