"""What agents cost: one that is idle, and a thousand on one server.

The thousand are threads that make a real agent's calls, each with its own token and connections,
and that report each task as ended at once.
"""

import argparse
import os
import resource
import statistics
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from rigs.processes import TOKEN, free_port, steppe, until

from steppe.client import Client
from steppe.structs import (
    Job,
    Report,
    Resources,
    StoreError,
    Task,
    TaskGroup,
    TimedOut,
    nodes_from_entries,
)
from steppe.structs.agents import NodeWork

BEAT = 10


def stat(pid: int | str) -> list[str]:
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return ["0"] * 22


def cpu_seconds(pid: int) -> float:
    return sum(map(int, stat(pid)[11:15])) / os.sysconf("SC_CLK_TCK")


def megabytes(pid: int) -> float:
    return int(stat(pid)[21]) * resource.getpagesize() / 2**20


def share_of_a_core(pid: int, seconds: float) -> float:
    before = cpu_seconds(pid)
    time.sleep(seconds)
    return (cpu_seconds(pid) - before) / seconds


def idle(folder: str, client: Client, seconds: float) -> None:
    with steppe(folder, "agent", "--address", client.url, "--dir", "agent") as pid:
        until(client.nodes)
        time.sleep(1)
        share = share_of_a_core(pid, seconds)
        own = (each.name for each in Path("/proc").glob("[0-9]*") if stat(each.name)[1] == str(pid))
        sizes = f"{megabytes(pid):.0f} MB, and {sum(megabytes(int(each)) for each in own):.0f} MB"
        print(f"an idle agent: {share:.2%} of a core; {sizes} for its spawner")


class SimulatedAgent(threading.Thread):
    def __init__(self, operator: Client, number: int, delay: float) -> None:
        super().__init__(daemon=True)
        self.client = Client(operator.url, operator.create_token("agent").secret)
        self.entry = {"name": f"n{number}", "cpu": 8000, "memory": 16_384, "disk": 100_000}
        self.delay, self.beats = delay, list[float]()
        self.known, self.node_index = dict[str, str](), 0

    def run(self) -> None:
        time.sleep(self.delay)
        (node,) = self.client.register_nodes(
            nodes_from_entries([self.entry | {"heartbeat_ttl": "30s"}])
        )
        with suppress(StoreError):
            while True:
                began = time.monotonic()
                self.take(self.client.check_in(node.id, self.known, self.node_index))
                self.beats.append(time.monotonic() - began)
                with suppress(TimedOut):
                    while (left := began + BEAT - time.monotonic()) > 0:
                        known = node.id, self.known, self.node_index
                        self.take(self.client.node_work(*known, timeout=left))

    def take(self, work: NodeWork) -> None:
        self.node_index = work.node.modify_index if work.node else self.node_index
        self.known = {key: each for key, each in self.known.items() if key not in work.gone}
        self.known |= {each.alloc.id: each.revision for each in work.changed}
        if work.changed:
            ends = [Report(each.alloc.id, "complete") for each in work.changed]
            self.client.report(ends, refill=True)


def many(client: Client, server: int, count: int, seconds: float) -> None:
    agents = [SimulatedAgent(client, n, BEAT * n / count) for n in range(count)]
    for each in agents:
        each.start()
    until(lambda: all(each.beats for each in agents))
    share = share_of_a_core(server, seconds)
    beats = statistics.quantiles([took for each in agents for took in each.beats[1:]], n=100)
    print(
        f"{count:,} idle agents: {share:.0%} of a core and {megabytes(server):.0f} MB on the server"
    )
    print(
        f"a heartbeat: {beats[49] * 1000:.1f} ms, and {beats[98] * 1000:.0f} ms at the 99th centile"
    )
    task = Task(name="t", driver="raw_exec", resources=Resources(cpu=1000, memory=64))
    groups, began = [TaskGroup(name="g", count=8 * count, tasks=[task])], time.monotonic()
    client.submit(Job(id="wide", type="batch", groups=groups))
    until(lambda: client.job("wide").status == "dead")
    print(f"{8 * count:,} tasks, handed out and reported: {time.monotonic() - began:.1f} s")
    lost = [each for each in client.nodes() if each.name[1:].isdecimal() and not each.ready]
    print(f"nodes lost: {len(lost)}; agents cut off: {sum(not each.is_alive() for each in agents)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--agents", type=int, default=1000, help="0 measures one real agent instead"
    )
    parser.add_argument("--seconds", type=float, default=30, help="for how long idleness is timed")
    options = parser.parse_args()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    bind = f"127.0.0.1:{free_port()}"
    with (
        tempfile.TemporaryDirectory() as folder,
        steppe(folder, "server", "--bind", bind) as server,
    ):
        until((client := Client(f"http://{bind}", TOKEN)).whoami)
        if options.agents:
            many(client, server, options.agents, options.seconds)
        else:
            idle(folder, client, options.seconds)


if __name__ == "__main__":
    main()
