"""Compare the rates at which small, unlike jobs are placed on SQLite and on PostgreSQL.

Both stores are durable. Without a URL, it starts a PostgreSQL of its own on loopback.
"""

import http.client
import json
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from time import perf_counter

import click
from rigs.private_postgres import PrivatePostgres, new_store
from rigs.processes import until
from rigs.varied import Json, varied_job, varied_nodes
from takeover import server

from steppe.control import Cluster
from steppe.structs import job_from_api, nodes_from_entries

CONNECTIONS = 8
Way = Callable[[str, Sequence[Json]], float]
"""Places jobs in a store, and returns the seconds that it took."""


def in_python(size: int, store: str, jobs: Sequence[Json]) -> float:
    values = [job_from_api(each) for each in jobs]
    with Cluster.open(store) as cluster:
        started = perf_counter()
        for start in range(0, len(values), size):
            cluster.submit_all(values[start : start + size])
            cluster.settle()
        return perf_counter() - started


def through_server(store: str, jobs: Sequence[Json]) -> float:
    def submit(own: Sequence[Json]) -> None:
        with closing(http.client.HTTPConnection(running.address)) as link:
            for job in own:
                link.request("PUT", "/v1/jobs", json.dumps({"Job": job}).encode())
                link.getresponse().read()

    with server(store) as running, ThreadPoolExecutor(CONNECTIONS) as pool:
        started = perf_counter()
        list(pool.map(submit, (jobs[first::CONNECTIONS] for first in range(CONNECTIONS))))
        until(lambda: not running.call("GET", "evaluations?status=pending&per_page=1"))
        return perf_counter() - started


WAYS: dict[str, Way] = {
    "one by one": partial(in_python, 1),
    "in batches of 8": partial(in_python, 8),
    "in batches of 500": partial(in_python, 500),
    f"server, {CONNECTIONS} connections": through_server,
}


def rate(way: Way, store: str, count: int, seed: int) -> float:
    """Return the jobs placed in a second. Each has one allocation, and all must fit."""
    dice = Random(seed)
    with Cluster.open(store) as cluster:
        cluster.register_nodes(nodes_from_entries(varied_nodes(max(count // 6, 20), dice)))
        seconds = way(store, [varied_job(f"j{number}", dice) for number in range(count)])
        if (placed := len(cluster.allocations())) != count:
            raise click.ClickException(f"{placed} of {count} were placed")
    return count / seconds


@click.command(help=__doc__)
@click.argument("url", required=False)
@click.option("--jobs", default=1500, show_default=True)
@click.option("--runs", default=3, show_default=True)
@click.option("--seed", default=1, show_default=True)
def main(url: str | None, jobs: int, runs: int, seed: int) -> None:
    with ExitStack() as exits:
        url = url or exits.enter_context(closing(PrivatePostgres(durable=True))).url()
        click.echo(f"{'jobs a second':24}{'SQLite':>8}{'PostgreSQL':>12}{'ratio':>7}")
        for name, way in WAYS.items():
            rates = []
            for run in range(seed, seed + runs):
                # Not the system's temporary folder, which may be in memory.
                with TemporaryDirectory(dir=".") as folder, new_store(url) as schema:
                    stores = str(Path(folder, "bench.db")), schema
                    rates.append([rate(way, store, jobs, run) for store in stores])
            sqlite, postgres = map(statistics.median, zip(*rates, strict=True))
            click.echo(f"{name:24}{sqlite:8,.0f}{postgres:12,.0f}{postgres / sqlite:7.2f}")


if __name__ == "__main__":
    main()
