"""Time a Client's calls to a server in another process, over loopback."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from time import perf_counter, sleep

from rigs.processes import serving

from steppe import mock
from steppe.client import Client
from steppe.structs import Job, Resources, Task, TaskGroup, nodes_from_entries

CALLS, THREADS, ALLOCATIONS = 1000, 16, 5000


def job(name: str, count: int) -> Job:
    asks = Resources(cpu=10, memory=10)
    task = Task(name="t", driver="raw_exec", config={"command": name}, resources=asks)
    return Job(id=name, type="batch", groups=[TaskGroup(name="g", count=count, tasks=[task])])


def milliseconds(call: Callable[[int], object], times: int) -> float:
    def once(number: int) -> float:
        started = perf_counter()
        call(number)
        return 1000 * (perf_counter() - started)

    return median(map(once, range(times)))


def waking(client: Client, pool: ThreadPoolExecutor, number: int) -> float:
    """Give the milliseconds from the start of a write until a wait for it has returned."""
    waiting = pool.submit(client.wait_for_change, client.index, kinds=["node"])
    node = mock.node(name=f"late-{number}")
    sleep(0.02)
    started = perf_counter()
    client.register_nodes([node])
    waiting.result()
    return 1000 * (perf_counter() - started)


def main() -> None:
    jobs = [job(f"j{number}", 1) for number in range(2 * CALLS)]
    with serving() as url, Client(url) as client, ThreadPoolExecutor(THREADS) as pool:
        print(f"a small read: {milliseconds(lambda _: client.index, CALLS):.2f} ms")
        print(f"a write wakes a wait: {median(waking(client, pool, n) for n in range(20)):.1f} ms")
        entry = {"name": "n-{i}", "count": 100, "cpu": 10**5, "memory": 10**6, "disk": 10**7}
        client.register_nodes(nodes_from_entries([entry]))
        large = client.submit(job("large", ALLOCATIONS)).job
        client.settle()
        listing = milliseconds(lambda _: client.allocations(large.id), 5)
        print(f"{len(client.allocations(large.id)):,} allocations: {listing:.0f} ms")
        print(f"one submit: {milliseconds(lambda n: client.submit(jobs[n]), CALLS):.2f} ms")
        started = perf_counter()
        [*pool.map(client.submit, jobs[CALLS:])]
        print(f"submits from {THREADS} threads: {CALLS / (perf_counter() - started):,.0f} a second")


if __name__ == "__main__":
    main()
