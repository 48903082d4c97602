"""Time `steppe server` over loopback, on a store on disk.

Reads are timed on an idle server and while it places one large job. Then small jobs are submitted
over several connections at once. Last, one executor's blocking query is timed among many.
"""

import http.client
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click


class Link(http.client.HTTPConnection):
    def call(self, method: str, path: str, body: Any = None) -> bytes:
        self.request(method, f"/v1/{path}", body and json.dumps(body).encode())
        return self.reply()

    def reply(self) -> bytes:
        response = self.getresponse()
        content, self.index = response.read(), response.headers["X-Nomad-Index"]
        if response.status != 200:
            raise click.ClickException(content.decode())
        return content

    def metric(self, name: str) -> float:
        lines = self.call("GET", "metrics?format=prometheus").decode().splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"steppe_{name} "))

    def is_busy(self) -> bool:
        return self.call("GET", "evaluations?status=pending&per_page=1") != b"[]"


@contextmanager
def server(nodes: int) -> Iterator[str]:
    # Not the system's temporary folder, which may be in memory.
    with TemporaryDirectory(dir=".") as folder:
        words = [Path(sys.executable).with_name("steppe"), "--db", Path(folder, "bench.db")]
        words += ["server", "--bind", "127.0.0.1:0"]
        with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
            try:
                address = process.stderr.readline().split("//")[-1].strip()
                entry = {"name": "n{i}", "count": nodes, "cpu": 64_000, "memory": 262_144}
                with closing(Link(address)) as link:
                    link.call("PUT", "nodes", {"Nodes": [entry | {"disk": 102_400}]})
                yield address
            finally:
                process.terminate()


def job(name: str, count: int = 1, **fields: Any) -> dict[str, Any]:
    task = {"Name": "t", "Driver": "docker", "Resources": {"CPU": 500, "MemoryMB": 512}}
    groups = [{"Name": "g", "Count": count, "Tasks": [task]}]
    return {"Job": {"ID": name, "Type": "batch", "TaskGroups": groups, **fields}}


def summary(seconds: list[float]) -> str:
    ms = sorted(each * 1000 for each in seconds)
    return f"median {statistics.median(ms):.1f} ms, worst {ms[-1]:.1f} ms, of {len(ms)}"


def timed_read(link: Link) -> float:
    started = time.perf_counter()
    link.call("GET", "node/n1")
    return time.perf_counter() - started


def reads(nodes: int, allocs: int) -> None:
    with server(nodes) as address, closing(Link(address)) as link:
        click.echo(f"a read, idle: {summary([timed_read(link) for _ in range(200)])}")
        link.call("PUT", "jobs", job("bulk", allocs))
        during = []
        while link.is_busy():
            during.append(timed_read(link))
            time.sleep(0.02)
        click.echo(f"a read while {allocs:,} allocations are placed: {summary(during)}")


def submissions(nodes: int, jobs: int, links: int) -> None:
    def submit(first: int) -> None:
        with closing(Link(address)) as own:
            for number in range(first, jobs, links):
                own.call("PUT", "jobs", job(f"j{number}"))

    with server(nodes) as address, closing(Link(address)) as link:
        commits, started = link.metric("http_commits_total"), time.perf_counter()
        with ThreadPoolExecutor(links) as pool:
            list(pool.map(submit, range(links)))
        while link.is_busy():
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        if (placed := link.metric('allocations{status="pending"}')) != jobs:
            raise click.ClickException(f"{placed} of {jobs} were placed")
        commits = link.metric("http_commits_total") - commits
        click.echo(
            f"{jobs:,} jobs over {links} connections: placed in {seconds:.1f} s; "
            f"the submissions took {commits:,.0f} commits"
        )


def executors(nodes: int, waiting: int) -> None:
    with server(nodes) as address, ExitStack() as exits:
        link, *others = (exits.enter_context(closing(Link(address))) for _ in range(waiting + 1))
        for number, each in enumerate(others, 1):
            each.request("GET", f"/v1/node/n{number}/allocations?index=1")
        while link.metric("http_waiting") < waiting:
            time.sleep(0.1)
        delays = []
        for number, each in enumerate(others[:50], 1):
            pin = {"LTarget": "${node.unique.name}", "Operand": "=", "RTarget": f"n{number}"}
            started = time.perf_counter()
            link.call("PUT", "jobs", job(f"j{number}", Constraints=[pin]))
            (_,) = json.loads(each.reply())
            delays.append(time.perf_counter() - started)
        click.echo(f"from a submission to its executor, one of {waiting}: {summary(delays)}")


@click.command(help=__doc__)
@click.option("--nodes", default=5000, show_default=True)
@click.option("--allocs", default=100_000, show_default=True)
def main(nodes: int, allocs: int) -> None:
    reads(nodes, allocs)
    submissions(nodes, jobs=2000, links=8)
    executors(nodes, waiting=min(nodes, 900))


if __name__ == "__main__":
    main()
