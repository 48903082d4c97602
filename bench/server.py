"""Time `steppe server` over loopback, with default settings, on a store on disk.

Reads are timed on an idle server and while it places one large job. Then small jobs, no two alike,
are submitted over several connections at once. Last, one executor's blocking query is timed among
many.
"""

import http.client
import json
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from random import Random
from typing import Any

import click
from rigs.processes import serving
from rigs.varied import plain_job, varied_job, varied_nodes

CPU_SECONDS = "process_cpu_seconds_total"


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
        return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))

    def is_busy(self) -> bool:
        return self.call("GET", "evaluations?status=pending&per_page=1") != b"[]"


@contextmanager
def server(nodes: int, dice: Random) -> Iterator[str]:
    with serving() as url:
        with closing(Link(address := url.removeprefix("http://"))) as link:
            link.call("PUT", "nodes", {"Nodes": varied_nodes(nodes, dice)})
        yield address


def summary(seconds: list[float]) -> str:
    ms = sorted(each * 1000 for each in seconds)
    return f"median {statistics.median(ms):.1f} ms, worst {ms[-1]:.1f} ms, of {len(ms)}"


def timed_read(link: Link) -> float:
    started = time.perf_counter()
    link.call("GET", "node/n1")
    return time.perf_counter() - started


def reads(nodes: int, allocs: int, dice: Random) -> None:
    with server(nodes, dice) as address, closing(Link(address)) as link:
        click.echo(f"a read, idle: {summary([timed_read(link) for _ in range(200)])}")
        link.call("PUT", "jobs", {"Job": plain_job("bulk", allocs, CPU=250, MemoryMB=256)})
        during = []
        while link.is_busy():
            during.append(timed_read(link))
            time.sleep(0.02)
        click.echo(f"a read while {allocs:,} allocations are placed: {summary(during)}")


def submissions(nodes: int, jobs: int, links: int, dice: Random) -> None:
    def submit(first: int) -> None:
        with closing(Link(address)) as own:
            for body in bodies[first::links]:
                own.call("PUT", "jobs", body)

    bodies = [{"Job": varied_job(f"j{number}", dice)} for number in range(jobs)]
    with server(nodes, dice) as address, closing(Link(address)) as link:
        commits, cpu = link.metric("steppe_http_commits_total"), link.metric(CPU_SECONDS)
        started = time.perf_counter()
        with ThreadPoolExecutor(links) as pool:
            list(pool.map(submit, range(links)))
        while link.is_busy():
            time.sleep(0.02)
        seconds, cpu = time.perf_counter() - started, link.metric(CPU_SECONDS) - cpu
        if (placed := link.metric('steppe_allocations{status="pending"}')) != jobs:
            raise click.ClickException(f"{placed} of {jobs} were placed")
        commits = link.metric("steppe_http_commits_total") - commits
        click.echo(
            f"{jobs:,} jobs over {links} connections: placed in {seconds:.2f} s, with "
            f"{cpu / jobs * 1000:.2f} ms of the server's CPU for each, and {commits:,.0f} commits"
        )


def executors(nodes: int, waiting: int, dice: Random) -> None:
    with server(nodes, dice) as address, ExitStack() as exits:
        link, *others = (exits.enter_context(closing(Link(address))) for _ in range(waiting + 1))
        for number, each in enumerate(others, 1):
            each.request("GET", f"/v1/node/n{number}/allocations?index=1")
        while link.metric("steppe_http_waiting") < waiting:
            time.sleep(0.1)
        delays = []
        for number, each in enumerate(others[:51], 1):
            pin = {"LTarget": "${node.unique.name}", "Operand": "=", "RTarget": f"n{number}"}
            job = varied_job(f"j{number}", dice) | {"Constraints": [pin]}
            started = time.perf_counter()
            link.call("PUT", "jobs", {"Job": job})
            (_,) = json.loads(each.reply())
            delays.append(time.perf_counter() - started)
        # The first placement also builds the nodes' columns, and compiles statements and codecs.
        first = f"{delays.pop(0) * 1000:.0f} ms for a new server's first job"
        click.echo(
            f"from a submission to its executor, one of {waiting}: {summary(delays)}; {first}"
        )


@click.command(help=__doc__)
@click.option("--nodes", default=5000, show_default=True)
@click.option("--allocs", default=100_000, show_default=True)
@click.option("--jobs", default=4000, show_default=True)
@click.option("--seed", default=1, show_default=True)
def main(nodes: int, allocs: int, jobs: int, seed: int) -> None:
    reads(nodes, allocs, dice := Random(seed))
    submissions(nodes, jobs, 8, dice)
    executors(nodes, min(nodes, 900), dice)


if __name__ == "__main__":
    main()
