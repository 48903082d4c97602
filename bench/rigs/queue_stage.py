"""The cluster, the jobs and the standing checks of the scenarios in `queue_scenarios.py`."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from steppe.control import Cluster, ManualClock
from steppe.structs import (
    Allocation,
    Allotment,
    DeviceRequest,
    Gang,
    Job,
    Queue,
    Report,
    Resources,
    Task,
    TaskGroup,
    TopologyRule,
    nodes_from_entries,
)
from steppe.structs.job import JobType

LOW = Allotment(quota=0, weight=0)


class Unmet(Exception):
    """A scenario did not end as it must."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Unmet(f"{what}: found {found}, wanted {wanted}")


def job(
    name: str, queue: str, members: int = 0, gpus: int = 1, topology: TopologyRule | None = None
) -> Job:
    """A gang, or with no `members`, one allocation. Its name decides its size and its image."""
    dice, cards = random.Random(name), [DeviceRequest("nvidia/gpu", gpus)]
    cpu, memory = gpus * dice.randint(1000, 10_000), gpus * dice.randint(2000, 30_000)
    resources = Resources(cpu=cpu, memory=memory, devices=cards)
    config = {"image": f"{name}:{dice.getrandbits(32):x}"}
    task = Task(name="t", driver="docker", config=config, resources=resources)
    return Job(
        id=name,
        type=JobType.BATCH,
        queue=queue,
        gang=Gang() if members else None,
        topology=topology,
        groups=[TaskGroup(name="g", count=members or 1, tasks=[task])],
    )


def singles(prefix: str, queue: str, count: int, gpus: int = 1) -> list[Job]:
    return [job(f"{prefix}-{n:06}", queue, gpus=gpus) for n in range(count)]


class Stage:
    """Unlike nodes whose 8 GPUs run out first, and the queues `low`, `main` and `closed`."""

    def __init__(self, path: Path, nodes: int) -> None:
        self.nodes, self.gpus = nodes, 8 * nodes
        self.clock = ManualClock()
        self.cluster = Cluster.open(path, clock=self.clock, seed=1)
        self.seconds = 0.0
        leaves = {"low": LOW, "main": None, "closed": Allotment(weight=0, limit=0)}
        queues = [Queue(name=name, parent="root", gpu=gpu) for name, gpu in leaves.items()]
        self.cluster.apply_queues([Queue(name="root"), *queues])

    def add_nodes(self, metas: Iterable[dict[str, str]] = (), *, simulated: bool = True) -> None:
        cards = [{"vendor": "nvidia", "type": "gpu", "name": "H100", "count": 8}]
        dice = random.Random(1)
        entries = [
            {
                "name": f"n{n:05}",
                "simulated": simulated,
                "meta": meta,
                "cores": (cores := dice.choice((32, 48, 64))),
                "cpu": cores * dice.randint(2600, 3200),
                "memory": cores * 8192 - dice.randint(0, 4000),
                "disk": dice.randint(500_000, 2_000_000),
                "devices": cards,
            }
            for n, meta in enumerate(list(metas) or [{}] * self.nodes)
        ]
        self.cluster.register_nodes(nodes_from_entries(entries))

    def run(self, jobs: Sequence[Job]) -> None:
        self.cluster.submit_all(jobs)
        self.cluster.settle()

    def fill(self, gpus: int = 1, *, simulated: bool = True) -> None:
        """Add the nodes, and have jobs in `low` hold every GPU for an hour."""
        self.add_nodes(simulated=simulated)
        self.run(singles("low", "low", self.gpus // gpus, gpus))
        self.clock.advance(timedelta(hours=1))
        self.cluster.settle()

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started

    def resume_with(self, jobs: Sequence[Job]) -> None:
        """Submit while nothing schedules, and time from then on."""
        self.cluster.submit_all(jobs)
        with self.timed():
            self.cluster.settle()

    def live(self, queue: str) -> list[Allocation]:
        return [a for a in self.cluster.allocations() if a.job.queue == queue and not a.terminal]

    def evicted(self) -> list[Allocation]:
        return [each for each in self.cluster.allocations() if each.desired_status == "evict"]

    def reasons(self, queue: str) -> Counter[str]:
        jobs = self.cluster.queue_status(queue)[0].jobs
        return Counter(str(each.waiting and each.waiting.reason) for each in jobs)

    def burst(self, queue: str, each_size: int) -> int:
        """Submit gangs of every size, and end each member 20 to 40 s after it starts.

        It plays the executor, which follows the change log and reports once in each simulated
        second. Returns how many of those passed.
        """
        sizes = [2**n for n in range(10) if 2**n <= self.nodes]
        gangs = [job(f"g{n:03}-{k:02}", queue, n, 8) for n in sizes for k in range(each_size)]
        left, dice, second = each_size * sum(sizes), random.Random(1), 0
        endings: defaultdict[int, list[str]] = defaultdict(list)
        with self.timed():
            index = self.cluster.index
            self.run(gangs)
            while left:
                for alloc in self._started(index, queue):
                    endings[second + dice.randint(20, 40)].append(alloc.id)
                if not endings:
                    raise Unmet(f"{left} members wait, and nothing runs")
                step = min(endings) - second
                self.clock.advance(timedelta(seconds=step))
                ended = endings.pop(second := second + step)
                with self.cluster.batch():
                    self.cluster.report(Report(each, "complete") for each in ended)
                    index = self.cluster.index
                    self.cluster.settle()
                left -= len(ended)
        expect("completed", self._completed(queue), each_size * sum(sizes))
        expect("gangs left waiting", self.reasons(queue), {})
        return second

    def _started(self, since: int, queue: str) -> Iterator[Allocation]:
        while commits := self.cluster.commits(since, kinds=["allocation"]):
            for commit in (each for each in commits if each.cause == "plan"):
                allocs = (event.value for event in commit.events)
                yield from (a for a in allocs if a.job.queue == queue and not a.terminal)
            since = commits[-1].index

    def _completed(self, queue: str) -> int:
        jobs = (each for each in self.cluster.jobs() if each.queue == queue)
        return sum(self.cluster.job_summary(each.id)["g"].complete for each in jobs)

    def check(self) -> None:
        """No node is overbooked, no gang ever started in parts, and nothing more happens."""
        cluster, starts = self.cluster, defaultdict(Counter)
        expect("faults", cluster.check(), [])
        for alloc in (each for each in cluster.allocations() if each.job.gang):
            starts[alloc.job_id, alloc.job.groups[0].count][alloc.create_index] += 1
        for (name, count), by_index in starts.items():
            expect(f"members of {name} that started together", set(by_index.values()), {count})
        index = cluster.index
        cluster.settle()
        expect("overdue", bool((due := cluster.next_due()) and due <= cluster.now()), False)
        expect("index when quiet", cluster.index, index)
