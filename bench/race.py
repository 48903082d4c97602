"""Time Steppe's server and Nomad's on the same work, over the same API, both committing to disk.

The clock runs from the first submission until every allocation is committed. The result is then
checked: the right number of allocations, no node over capacity, and no card or port given twice.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random
from statistics import median
from typing import NamedTuple

import click
from rigs.processes import until
from rigs.race_servers import Json, Nomad, Server, Steppe
from rigs.varied import gpus, plain_job, varied_job, varied_nodes


class Run(NamedTuple):
    seconds: float
    megabytes: int


class Track:
    """A fresh server, and the steps that the workloads share."""

    def __init__(self, server: Server, seed: int) -> None:
        self.server, self.dice, self.nodes = server, Random(seed), dict[str, Json]()

    def add_nodes(self, entries: Sequence[Json]) -> None:
        self.nodes = {each["name"]: each for each in entries}
        self.server.join(entries)
        until(self.is_quiet)

    def is_quiet(self) -> bool:
        return not self.server.ask("evaluations?status=pending&per_page=1")

    def submit(self, jobs: Sequence[Json]) -> None:
        with ThreadPoolExecutor(8) as pool:
            [*pool.map(lambda job: self.server.ask("jobs", {"Job": job}), jobs)]

    def place(self, jobs: Sequence[Json], count: int = 0) -> Run:
        ids = {job["ID"] for job in jobs}
        count = count or sum(job["TaskGroups"][0]["Count"] for job in jobs)

        def placed() -> int:
            own = (each["JobSummary"] for each in self.server.ask("jobs") if each["ID"] in ids)
            return sum(each["Summary"]["main"]["Starting"] for each in own)

        started = time.perf_counter()
        self.submit(jobs)
        until(lambda: self.is_quiet() and placed() >= count)
        run = Run(time.perf_counter() - started, self.server.peak_megabytes())
        allocs = self.server.ask("allocations?resources=true&task_states=false")
        live = [each for each in allocs if each["DesiredStatus"] == "run"]
        require(sum(each["JobID"] in ids for each in live) == count, "a wrong number was placed")
        self._audit(live)
        return run

    def _audit(self, live: Sequence[Json]) -> None:
        used = Counter[tuple[str, object]]()
        for alloc in live:
            for what, amount in _holdings(alloc["AllocatedResources"]):
                used[alloc["NodeName"], what] += amount
        for (name, what), amount in used.items():
            require(amount <= self.nodes[name].get(what, 1), f"{name} is overbooked: {what}")


def _holdings(resources: Json) -> Iterator[tuple[object, int]]:
    yield from ((port["Value"], 1) for port in resources["Shared"]["Ports"] or ())
    for task in resources["Tasks"].values():
        yield "cpu", task["Cpu"]["CpuShares"]
        yield "memory", task["Memory"]["MemoryMB"]
        yield from ((card, 1) for each in task["Devices"] or () for card in each["DeviceIDs"])


def require(holds: bool, fault: str) -> None:
    if not holds:
        raise click.ClickException(fault)


def uniform_nodes(count: int, cards: int = 0) -> list[Json]:
    entry = {"cores": 16, "cpu": 64_000, "memory": 262_144, "disk": 102_400}
    devices = [{"vendor": "nvidia", "type": "gpu", "name": "A100", "count": cards}] * bool(cards)
    own = ({"name": f"n{n}", "meta": {"rack": f"r{n % 50}"}} for n in range(count))
    return [entry | each | {"devices": devices} for each in own]


def mixed(track: Track) -> Run:
    """1,000 unlike services and batch jobs of 1 to 12 allocations, on 2,000 unlike nodes."""
    dice = track.dice
    track.add_nodes(varied_nodes(2000, dice))
    kinds = dice.choices(("service", "batch"), (2, 3), k=1000)
    return track.place(
        [varied_job(f"j{n}", dice, dice.randint(1, 12), k) for n, k in enumerate(kinds)]
    )


def singles(track: Track) -> Run:
    """3,000 unlike jobs of one allocation, on 500 unlike nodes."""
    track.add_nodes(varied_nodes(500, track.dice))
    return track.place([varied_job(f"j{n}", track.dice) for n in range(3000)])


def fill(track: Track) -> Run:
    """4,000 unlike jobs of one GPU take every card of 500 unlike nodes."""
    track.add_nodes(varied_nodes(500, track.dice, gpus=8))
    job = partial(varied_job, dice=track.dice, picky=False, Devices=gpus(1))
    return track.place([job(f"j{n}") for n in range(4000)])


def backlog(track: Track) -> Run:
    """1,500 unlike jobs pass through 20 nodes, whose executors report each end alone.

    The clock starts when all are submitted, and the nodes are full.
    """
    dice, server, ends = track.dice, track.server, list[tuple[float, str]]()
    track.add_nodes(varied_nodes(20, dice))
    track.submit([varied_job(f"j{n}", dice, CPU=dice.randint(400, 6000)) for n in range(1500)])
    until(track.is_quiet)

    def execute(node: Json) -> None:
        index = "0"
        while len(ends) < 1500:
            path = f"node/{node['ID']}/allocations?index={index}&wait=1s"
            allocs, index = server.ask_with_index(path)
            for alloc in (each for each in allocs if each["ClientStatus"] == "pending"):
                server.complete(alloc)
                ends.append((time.perf_counter(), alloc["JobID"]))

    nodes, started = server.ask("nodes"), time.perf_counter()
    with ThreadPoolExecutor(len(nodes)) as pool:
        [*pool.map(execute, nodes)]
    require(len({job_id for _, job_id in ends}) == len(ends), "a job ran twice")
    return Run(max(ends)[0] - started, server.peak_megabytes())


def bulk(track: Track) -> Run:
    """Uniform: one job of 20,000 allocations on 5,000 nodes."""
    track.add_nodes(uniform_nodes(5000))
    return track.place([plain_job("bulk", 20_000)])


def spread(track: Track) -> Run:
    """Uniform: a service of 500, each with a port, spread over 50 racks of 5,000 nodes."""
    track.add_nodes(uniform_nodes(5000))
    job = plain_job("web", 500, "service")
    job["TaskGroups"][0] |= {
        "Spreads": [{"Attribute": "${meta.rack}", "Weight": 100}],
        "Networks": [{"DynamicPorts": [{"Label": "web"}]}],
    }
    return track.place([job])


def system(track: Track) -> Run:
    """Uniform: a system job on 5,000 nodes."""
    track.add_nodes(uniform_nodes(5000))
    return track.place([plain_job("logs", kind="system")], 5000)


def preempt(track: Track) -> Run:
    """Uniform: 250 allocations of eight GPUs evict 2,000 of one, on 500 full nodes."""
    track.add_nodes(uniform_nodes(500, cards=8))
    path = "operator/scheduler/configuration"
    config = track.server.ask(path)["SchedulerConfig"]
    config["PreemptionConfig"]["BatchSchedulerEnabled"] = True
    track.server.ask(path, config)
    track.place([plain_job(f"low{n}", 100, Devices=gpus(1)) | {"Priority": 20} for n in range(40)])
    return track.place([plain_job("high", 250, Devices=gpus(8)) | {"Priority": 80}])


WORKLOADS: dict[str, Callable[[Track], Run]] = {
    each.__name__: each for each in (mixed, singles, fill, backlog, bulk, spread, system, preempt)
}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(WORKLOADS))
@click.option("--nomad", metavar="PROGRAM", help="Nomad's program. Without it, only Steppe runs.")
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True)
@click.option("--seed", default=1, show_default=True, help="Draws the nodes and the jobs.")
def main(names: Sequence[str], nomad: str | None, runs: int, seed: int) -> None:
    makers = {"Steppe": Steppe} | ({"Nomad": partial(Nomad, nomad)} if nomad else {})
    for name in names or WORKLOADS:
        results, medians = {each: list[Run]() for each in makers}, []
        for _ in range(runs):
            for label, make in makers.items():
                with make().running() as server:
                    results[label].append(WORKLOADS[name](Track(server, seed)))
        for label, own in results.items():
            times, sizes = zip(*own, strict=True)
            medians.append(median(times))
            span = f"{min(times):.2f} to {max(times):.2f}"
            click.echo(f"{name:8} {label:6} {medians[-1]:6.2f} s ({span}), {median(sizes):.0f} MB")
        if nomad:
            click.echo(f"{name:8} Steppe is {medians[1] / medians[0]:.1f} times as fast")


if __name__ == "__main__":
    main()
