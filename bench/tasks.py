"""Time tiny real tasks on one node of 8 slots, from the first submission until `wait` returns.

A task is one shell, which runs `true` and appends its number to a file. That file shows that each
ran once. Each workload gets a new server, whose store syncs every commit.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from rigs.processes import TOKEN, free_port, steppe, until

from steppe.client import Client
from steppe.structs import After, Job, Resources, Task, TaskGroup

SLOTS, CHAIN, TURNS = 8, 50, 20


class Workloads:
    """Each submits so many tasks, and returns the IDs of their jobs."""

    def __init__(self, client: Client, receipts: Path) -> None:
        self.client, self.receipts, self._numbers = client, receipts, count()

    def array(self, tasks: int) -> list[str]:
        return [self._submit("$NOMAD_ALLOC_INDEX", tasks)]

    def singles(self, tasks: int) -> list[str]:
        return [*map(self._submit, range(tasks))]

    def chain(self, tasks: int) -> list[str]:
        ids = [self._submit(0)]
        for number in range(1, tasks):
            ids.append(self._submit(number, after=[After(job=ids[-1])]))
        return ids

    def _submit(self, number: int | str, tasks: int = 1, after: Sequence[After] = ()) -> str:
        config = {"command": "sh", "args": ["-c", f"true && echo {number} >> {self.receipts}"]}
        task = Task(
            name="t", driver="raw_exec", config=config, resources=Resources(cpu=10, memory=64)
        )
        groups = [TaskGroup(name="g", count=tasks, tasks=[task])]
        job = Job(id=f"j{next(self._numbers)}", type="batch", groups=groups, after=after)
        return self.client.submit(job).job.id

    def time(self, workload: str, tasks: int) -> float:
        self.receipts.write_text("")
        began = time.perf_counter()
        self.client.wait(getattr(self, workload)(tasks), timeout=600)
        seconds = time.perf_counter() - began
        if sorted(map(int, self.receipts.read_text().split())) != [*range(tasks)]:
            raise RuntimeError(f"{workload}: tasks are missing or repeated")
        return seconds


@contextmanager
def site(*, remote: bool) -> Iterator[Workloads]:
    bind = f"127.0.0.1:{free_port()}"
    with ExitStack() as stack:
        folder, url = stack.enter_context(tempfile.TemporaryDirectory()), f"http://{bind}"
        Path(folder, "node.json").write_text(json.dumps([{"name": "n", "max_allocs": SLOTS}]))
        agent = "--dir", "work", "--node", "node.json"
        own = () if remote else ("--agent", *agent)
        stack.enter_context(steppe(folder, "server", "--bind", bind, *own))
        until((client := Client(url, TOKEN)).whoami)
        if remote:
            stack.enter_context(steppe(folder, "agent", "--address", url, *agent))
        until(client.nodes)
        yield Workloads(client, Path(folder, "receipts"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["array", "singles", "chain", "latency"])
    parser.add_argument("--tasks", type=int, default=5000, help="in array and singles")
    parser.add_argument("--remote", action="store_true", help="use `steppe agent`, over HTTP")
    options = parser.parse_args()
    for name in options.workloads:
        with site(remote=options.remote) as workloads:
            if name == "latency":
                times = [workloads.time("array", 1) for _ in range(TURNS)]
                print(f"latency: {statistics.median(times) * 1000:.1f} ms")
            else:
                tasks = CHAIN if name == "chain" else options.tasks
                print(f"{name}: {workloads.time(name, tasks):.2f} s")


if __name__ == "__main__":
    main()
