"""Time `steppe usage`, as a whole command, over a large ledger of unlike rows.

The rows are written straight to the table, as running a million allocations would take too long.
"""

import statistics
import subprocess
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from itertools import islice
from operator import attrgetter
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from time import perf_counter
from uuid import UUID

import click
import sqlalchemy as sa
from rigs.processes import STEPPE
from rigs.varied import gpus, varied_job, varied_nodes

from steppe.control import Cluster
from steppe.state.db import schema
from steppe.state.engine import Engine
from steppe.state.tables.ledger.writes import DAY, WEEK, Details, LedgerRow
from steppe.state.times import to_column
from steppe.structs import Queue, job_from_api, nodes_from_entries
from steppe.structs.codec.packing import pack_plain

USERS, QUEUES, DAYS, RUNNING = 300, 40, 399, 1000
MODELS = ("", "A100", "H100", "L40S", "T4")


def varied_rows(now: int, dice: Random) -> Iterator[LedgerRow]:
    """Each user works in two queues, and on every model. Times and amounts all differ."""
    while True:
        user, model, end = (
            dice.randrange(USERS),
            dice.choice(MODELS),
            now - dice.randrange(DAYS * DAY),
        )
        queue, start = (user + dice.randrange(2)) % QUEUES, end - int(10 ** dice.uniform(6, 11.5))
        alloc_id, node_id = (str(UUID(int=dice.getrandbits(128))) for _ in range(2))
        job, cards = f"experiment-{dice.randrange(10**6)}", dice.choice((1, 2, 4, 8)) * bool(model)
        names = f"{job}.main[{dice.randrange(100)}]", "main", node_id, job, dice.randrange(10**7)
        terms = "batch", "default", dice.randint(1, 100), False, True, None, True, "succeeded"
        details = pack_plain(Details(*names, cards, start - dice.randrange(DAY), *terms))
        owner = f"team-{queue}", f"group-{queue // 4}", f"user-{user}", model
        amounts = dice.randint(100, 64_000), dice.randint(64, 500_000), cards * 1000
        yield LedgerRow(end // WEEK, *owner, end, start, alloc_id, *amounts, 1, details)


def fill(store: str, count: int, dice: Random) -> None:
    with Cluster.open(store) as cluster:
        cluster.register_nodes(nodes_from_entries(varied_nodes(RUNNING // 4, dice, gpus=8)))
        cluster.apply_queues([Queue(name=f"team-{number}") for number in range(QUEUES)])
        for number in range(RUNNING // 4):
            spec = varied_job(f"j{number}", dice, 4, picky=False, Devices=gpus(1))
            cluster.submit(job_from_api(spec | {"Queue": f"team-{number % QUEUES}"}))
        cluster.settle()
        rows = sorted(
            islice(varied_rows(to_column(cluster.now()), dice), count), key=attrgetter("end_time")
        )
    engine = Engine(store, None, create=False)
    with engine.transaction() as tx:
        tx.link.write_tuples(sa.insert(schema.ledger), LedgerRow._fields, rows)
    engine.close()


def report(title: str, call: Callable[[], object], runs: int) -> None:
    seconds = []
    for _ in range(runs):
        started = perf_counter()
        call()
        seconds.append(perf_counter() - started)
    print(f"{title}: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s")


def measure(store: str, rows: int, runs: int) -> None:
    with Cluster.open(store) as cluster:
        if not cluster.nodes():
            fill(store, rows, Random(1))
        month = f"--since {cluster.now() - timedelta(days=30):%F}"
        for words in ("", "--by queue,user,namespace,model --csv", month):
            command = [STEPPE, "--db", store, "usage", *words.split()]
            run = partial(subprocess.run, command, check=True, capture_output=True)
            report(f"steppe usage {words}".strip(), run, runs)
        since = cluster.now() - timedelta(days=DAYS)
        over_time = partial(cluster.usage_over_time, "team-0", since=since)
        report(f"one queue's use over {DAYS} days, in Python", over_time, runs)


@click.command(help=__doc__)
@click.option("--rows", default=1_000_000, show_default=True)
@click.option("--runs", default=5, show_default=True)
@click.option("--db", metavar="PATH|URL", help="Keep the store there. A filled one is used again.")
def main(rows: int, runs: int, db: str | None) -> None:
    with TemporaryDirectory() as folder:
        measure(db or str(Path(folder, "usage.db")), rows, runs)


if __name__ == "__main__":
    main()
