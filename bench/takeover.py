"""Time a takeover: from the leader's death, or its pause, until the other server places a job.

Each case has two servers on loopback and a new schema, which is dropped afterwards.
"""

import http.client
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import click
from rigs.private_postgres import new_store
from rigs.processes import STEPPE, until

from steppe.state.db.location import parsed
from steppe.structs import StoreError

PATIENCE = 60


class Server(NamedTuple):
    process: subprocess.Popen[str]
    address: str

    def call(self, method: str, path: str, body: Any = None) -> Any:
        with closing(http.client.HTTPConnection(self.address, timeout=PATIENCE)) as link:
            link.request(method, f"/v1/{path}", body and json.dumps(body).encode())
            response = link.getresponse()
            if response.status != 200:
                raise click.ClickException(response.read().decode())
            return json.load(response)

    def place(self, name: str) -> None:
        task = {"Name": "t", "Driver": "docker", "Resources": {"CPU": 500, "MemoryMB": 512}}
        job = {"ID": name, "Type": "batch", "TaskGroups": [{"Name": "g", "Tasks": [task]}]}
        self.call("PUT", "jobs", {"Job": job})
        until(lambda: self.call("GET", f"job/{name}/allocations"))


@contextmanager
def server(store: str) -> Iterator[Server]:
    words = [STEPPE, "server", "--bind", "127.0.0.1:0"]
    environment = os.environ | {"STEPPE_DB": store}
    with subprocess.Popen(words, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            if not (line := process.stderr.readline()).startswith("Serving"):
                raise click.ClickException(line)
            started = Server(process, line.split("//")[-1].strip())
            until(lambda: started.call("GET", "status/leader"))
            yield started
        finally:
            process.kill()


def takeover(url: str, blow: signal.Signals) -> float:
    with new_store(url) as store, server(store) as leader, server(store) as other:
        node = {"name": "a", "cpu": 4000, "memory": 8192, "disk": 100_000}
        other.call("PUT", "nodes", {"Nodes": [node]})
        other.place("before")
        assert other.call("GET", "status/leader") == leader.address
        started = time.perf_counter()
        leader.process.send_signal(blow)
        other.place("after")
        seconds = time.perf_counter() - started
        assert other.call("GET", "status/leader") == other.address
        return seconds


@click.command(help=__doc__)
@click.argument("url")
def main(url: str) -> None:
    try:
        if parsed(url) is not None:
            raise click.UsageError("URL must start with postgresql://")
        for name, blow in [("kill -9", signal.SIGKILL), ("SIGSTOP", signal.SIGSTOP)]:
            print(f"{name} of the leader: placed after {takeover(url, blow):.1f} s", flush=True)
    except StoreError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
