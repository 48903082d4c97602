"""Time what a control plane that imports Steppe does most: placing one small job, durably.

    python bench/embedding.py
    python bench/embedding.py --full             # on a cluster that refuses some
    python bench/embedding.py postgresql://...   # in a schema of its own there

No two nodes or jobs are alike. Each part places on top of what the earlier ones have left. As in a
service, a job is text until its request is served, and its answer is not kept.
"""

import asyncio
import gc
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count, islice
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, thread_time

import attrs
import click
from rigs.private_postgres import new_store
from rigs.varied import varied_job, varied_nodes

from steppe.control import AsyncCluster, Cluster
from steppe.structs import Job, Proximity, Report, job_from_api, nodes_from_entries

TASKS, TICK = 64, 0.001
Times = dict[str, list[float]]
"""In milliseconds, by outcome."""


def requests(dice: Random, large: float) -> Iterator[str]:
    """Small jobs, and a share of `large` ones, for which a full cluster soon has no room."""
    for number in count():
        cpu = dice.randint(15_000, 40_000) if dice.random() < large else dice.randint(50, 400)
        yield json.dumps(varied_job(f"j{number}", dice, CPU=cpu, MemoryMB=dice.randint(64, 1024)))


def job_of(request: str) -> Job:
    return job_from_api(json.loads(request))


def fill(cluster: Cluster, nodes: int, dice: Random) -> None:
    """Place unlike jobs until 20 have been refused, and then stop one in ten.

    Only the first refuse some nodes, or the other nodes would stay empty.
    """
    names, refused = list[str](), 0
    while refused < 20:
        size = {"CPU": dice.randint(500, 6000), "MemoryMB": dice.randint(512, 16_000)}
        name, picky = f"old{len(names)}", len(names) < nodes // 2
        entry = varied_job(name, dice, dice.randint(1, 16), "batch", picky=picky, **size)
        if cluster.place(job_from_api(entry)):
            names.append(name)
        else:
            refused += 1
    with cluster.batch():
        for name in names[::10]:
            cluster.stop_job(name)
    cluster.settle()
    stopped = (each for name in names[::10] for each in cluster.allocations(job_id=name))
    cluster.report(Report(each.id, "complete") for each in stopped)
    cluster.settle()
    usage = [cluster.node_usage(each.id) for each in cluster.nodes()]
    taken = sum(each.booked.cpu for each in usage) / sum(each.capacity.cpu for each in usage)
    click.echo(f"{len(names) - len(names[::10]):,} jobs hold {taken:.0%} of the cpu")


def set_up(store: str, nodes: int, dice: Random, full: bool) -> None:
    with Cluster.open(store) as cluster:
        cluster.register_nodes(nodes_from_entries(varied_nodes(nodes, dice)))
        if full:
            fill(cluster, nodes, dice)


def time_one(cluster: Cluster, job: Job, times: Times) -> None:
    started = perf_counter()
    outcome = "placed" if cluster.place(job, check_index=0) else "refused"
    times[outcome].append(1000 * (perf_counter() - started))


def one_by_one(cluster: Cluster, jobs: Iterator[str], size: int) -> None:
    times: Times = defaultdict(list)
    for request in islice(jobs, size):
        time_one(cluster, job_of(request), times)
    for outcome, own in sorted(times.items()):
        most = sorted(own)[-len(own) // 100]
        click.echo(f"{len(own):,} {outcome}: median {median(own):.2f} ms, 99% in {most:.1f} ms")


def with_rules(cluster: Cluster, jobs: Iterator[str], dice: Random, size: int) -> None:
    """Place jobs of three kinds in turn, so that all meet the same cluster."""

    def tenant(job: Job) -> Job:
        return attrs.evolve(job, meta={"tenant": f"t{dice.randrange(50)}"}, exclusive_by="tenant")

    def shy(job: Job) -> Job:
        others = Proximity(jobs={"team": f"team{dice.randint(1, 40)}"})
        return attrs.evolve(job, apart=[others])

    kinds: dict[str, Callable[[Job], Job]] = {
        "": attrs.evolve,
        "exclusive_by": tenant,
        "apart": shy,
    }
    times: dict[str, Times] = {name: defaultdict(list) for name in kinds}
    for _ in range(size):
        for name, make in kinds.items():
            time_one(cluster, make(job_of(next(jobs))), times[name])
    plain = times.pop("")
    for name, by_outcome in times.items():
        for outcome in sorted(by_outcome.keys() & plain.keys()):
            own = by_outcome[outcome]
            ratio = f"{median(own) / median(plain[outcome]):.2f} times a plain one beside it"
            click.echo(f"{name}, {len(own):,} {outcome}: median {median(own):.2f} ms, {ratio}")


@contextmanager
def full_passes() -> Iterator[list[float]]:
    """List the cpu time, in milliseconds, of each full pass of Python's cycle collector."""
    times = list[float]()

    def note(phase: str, about: dict[str, int]) -> None:
        if about["generation"] == 2:
            now = 1000 * thread_time()
            times.append(now if phase == "start" else now - times.pop())

    gc.callbacks.append(note)
    yield times
    gc.callbacks.remove(note)


def weigh_heap(when: str) -> None:
    gc.collect()
    with full_passes() as times:
        gc.collect()
    click.echo(f"a full pass {when}: {times[0]:.0f} ms, over {len(gc.get_objects()):,} objects")


async def rate(cluster: AsyncCluster, jobs: Sequence[str], tasks: int) -> tuple[float, float, int]:
    """Return the answers a second, the loop's longest stall in milliseconds, and the refusals."""
    left, stalls = iter(jobs), [0.0]

    async def place() -> int:
        return sum([not await cluster.place(job_of(each), check_index=0) for each in left])

    async def watch() -> None:
        while True:
            before = perf_counter()
            await asyncio.sleep(TICK)
            stalls.append(perf_counter() - before - TICK)

    watcher, started = asyncio.ensure_future(watch()), perf_counter()
    refused = sum(await asyncio.gather(*(place() for _ in range(tasks))))
    watcher.cancel()
    return len(jobs) / (perf_counter() - started), 1000 * max(stalls), refused


async def on_a_loop(store: str, jobs: Iterator[str], size: int, freeze: bool) -> None:
    """The many tasks get more jobs, so that the caches fill and the collector has its turns."""
    async with await AsyncCluster.open(store) as cluster, cluster.scheduling():
        await cluster.place(job_of(next(jobs)))
        weigh_heap("once the service has started")
        if freeze:
            gc.freeze()
        rates = []
        for tasks, total in ((1, size), (TASKS, 4 * size)):
            with full_passes() as passes:
                found, stall, refused = await rate(cluster, [*islice(jobs, total)], tasks)
            rates.append(found)
            click.echo(
                f"{tasks} at a time: {found:,.0f} a second, {found / rates[0]:.1f} times that of "
                f"one; {refused / total:.0%} refused; the loop's longest stall {stall:.0f} ms; "
                f"{len(passes)} full passes, the longest {max(passes, default=0):.0f} ms"
            )
        weigh_heap("after that")


@click.command(help=__doc__)
@click.argument("url", required=False)
@click.option("--nodes", default=2000, show_default=True)
@click.option("--jobs", "size", default=2000, show_default=True, help="For each part.")
@click.option("--seed", default=1, show_default=True)
@click.option("--full", is_flag=True, help="Fill the cluster first, and ask for too much at times.")
@click.option("--freeze", is_flag=True, help="Call gc.freeze() once the service has started.")
def main(url: str | None, nodes: int, size: int, seed: int, full: bool, freeze: bool) -> None:
    dice = Random(seed)
    weigh_heap("after the imports")
    with ExitStack() as exits:
        # Not the system's temporary folder, which may be in memory.
        folder = exits.enter_context(TemporaryDirectory(dir="."))
        store = exits.enter_context(new_store(url)) if url else str(Path(folder, "bench.db"))
        jobs = requests(dice, large=0.1 * full)
        with ProcessPoolExecutor(1) as other:  # what that leaves in memory is no cost of a service
            other.submit(set_up, store, nodes, Random(dice.random()), full).result()
        with Cluster.open(store) as cluster:
            one_by_one(cluster, jobs, size)
        del cluster
        asyncio.run(on_a_loop(store, jobs, size, freeze))
        with Cluster.open(store) as cluster:
            if full:  # or no tenant would find a node to itself
                spare = varied_nodes(nodes // 20, dice, start=nodes)
                cluster.register_nodes(nodes_from_entries(spare))
            with_rules(cluster, jobs, dice, size // 2)


if __name__ == "__main__":
    main()
