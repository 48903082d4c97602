"""Time each page of `/ui` over loopback, with 10,000 nodes and 10,000 jobs that all differ."""

import argparse
from datetime import timedelta
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from urllib.request import Request, urlopen

import attrs
from rigs.processes import serving
from rigs.varied import gpus, varied_job, varied_nodes

from steppe.client import Client
from steppe.control import Cluster
from steppe.structs import Allotment, Job, Queue, job_from_api, nodes_from_entries

TEAMS, TIMES = 20, 5
PATHS = [
    *("ui", "ui/jobs", "ui/jobs?q=team7+job-1", "ui/jobs?state=waiting&page=40"),
    *(
        "ui/jobs/job-1@default",
        "ui/jobs/{waiting}",
        "ui/nodes",
        "ui/nodes?q=r7+a100",
        "ui/nodes/n7",
    ),
    *("ui/queues", "ui/queues/team7", "ui/queues/team7?page=3"),
]


def job(number: int, dice: Random) -> Job:
    """Nine in ten are in a queue. Together they ask for twice the cluster's GPUs."""
    cards = gpus(dice.choice((2, 4, 8)))
    plain = varied_job(f"job-{number}", dice, dice.randint(1, 6), Devices=cards)
    queue = f"team{number % TEAMS}" if dice.random() < 0.9 else ""
    limit = timedelta(minutes=dice.randint(60, 2000))
    return attrs.evolve(job_from_api(plain), queue=queue, max_runtime=limit)


def fill(cluster: Cluster, size: int) -> None:
    dice, quota = Random(1), Allotment(quota=7 * size // TEAMS)
    cluster.register_nodes(nodes_from_entries(varied_nodes(size, dice, gpus=8)))
    cluster.apply_queues([Queue(name=f"team{n}", gpu=quota) for n in range(TEAMS)])
    cluster.submit_all([job(number, dice) for number in range(size)])
    cluster.settle()


def seconds(url: str, token: str) -> float:
    started = perf_counter()
    with urlopen(Request(url, headers={"X-Nomad-Token": token})) as reply:
        reply.read()
    return perf_counter() - started


def measure(url: str, token: str) -> None:
    """A job is submitted before each request, so that no page meets the store that the last did."""
    dice = Random(2)
    with Client(url, token) as client:
        waiting = client.queue_status("team7")[0].jobs[-1].job_id
        print(f"{dict(client.totals().jobs)}\n{'page':<34}{'first':>8}{'median':>8}{'worst':>8}")
        for path in PATHS:
            times = []
            for _ in range(TIMES):
                client.submit(job(client.index + 10**6, dice))
                while client.is_overdue():
                    sleep(0.02)
                times.append(seconds(f"{url}/{path.format(waiting=waiting)}", token))
            print(f"{path:<34}{times[0]:8.2f}{median(times):8.2f}{max(times):8.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10_000, help="how many nodes, and jobs")
    parser.add_argument("--db", type=Path, help="a store to fill once, and to use again")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        store = options.db or Path(folder, "steppe.db")
        with Cluster.open(store) as opened:
            if not opened.queues():
                fill(opened, options.size)
            secret = opened.create_token(user="ann", namespaces=["default"]).secret
        with serving(store=store.resolve()) as address:
            measure(address, secret)
