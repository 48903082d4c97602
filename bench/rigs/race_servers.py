"""Steppe's server and Nomad's, each on loopback with a temporary folder, behind one interface.

Nomad runs with no client, so no task is started. Its nodes are played over its RPC port.
"""

import json
import socket
import struct
import subprocess
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import local
from typing import Any, Self

import click
import msgpack

from .processes import STEPPE, free_port, until

Json = dict[str, Any]
PATIENCE = 900
_YEAR_ONE = 62_135_596_800
"""Seconds before 1970, where Go's times start."""


class Server:
    process: subprocess.Popen[bytes]

    def __init__(self, program: str) -> None:
        self.program, self.port, self._links = program, free_port(), local()

    def command(self, folder: Path) -> Sequence[str | Path]:
        raise NotImplementedError

    def join(self, nodes: Sequence[Json]) -> None:
        """Register entries of a node file."""
        raise NotImplementedError

    def complete(self, alloc: Json) -> None:
        """Report that an allocation has ended well."""
        raise NotImplementedError

    def is_ready(self) -> bool:
        return bool(self.ask("status/leader"))

    @contextmanager
    def running(self) -> Iterator[Self]:
        # Not the system's temporary folder, which may be in memory.
        with TemporaryDirectory(dir=".") as name, Path(name, "log").open("wb") as log:
            words = self.command(Path(name).resolve())
            with subprocess.Popen(words, stdout=log, stderr=log) as self.process:
                try:
                    until(lambda: self._answers(Path(log.name)))
                    yield self
                finally:
                    self.process.kill()

    def _answers(self, log: Path) -> bool:
        if self.process.poll() is not None:
            raise click.ClickException(f"{self.program} has stopped:\n{log.read_text()}")
        self._links = local()
        with suppress(OSError, click.ClickException):
            return self.is_ready()
        return False

    def ask(self, path: str, body: Json | None = None) -> Any:
        return self.ask_with_index(path, body)[0]

    def ask_with_index(self, path: str, body: Json | None = None) -> tuple[Any, str]:
        """Get, or put a body, on the calling thread's own connection."""
        if not (link := getattr(self._links, "own", None)):
            link = self._links.own = HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        link.request("PUT" if body else "GET", f"/v1/{path}", body and json.dumps(body).encode())
        content = (reply := link.getresponse()).read()
        if reply.status != 200:
            raise click.ClickException(f"{path}: {content.decode()}")
        return json.loads(content or "null"), reply.headers["X-Nomad-Index"]

    def peak_megabytes(self) -> int:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) >> 10


class Steppe(Server):
    def __init__(self) -> None:
        super().__init__(STEPPE)

    def command(self, folder: Path) -> Sequence[str | Path]:
        address = f"127.0.0.1:{self.port}"
        return self.program, "--db", folder / "race.db", "server", "--bind", address

    def join(self, nodes: Sequence[Json]) -> None:
        self.ask("nodes", {"Nodes": nodes})

    def complete(self, alloc: Json) -> None:
        self.ask(
            "allocations/status", {"Allocs": [{"ID": alloc["ID"], "ClientStatus": "complete"}]}
        )


class Nomad(Server):
    def command(self, folder: Path) -> Sequence[str | Path]:
        self._rpc_port = free_port()
        settings = {
            "data_dir": str(folder / "data"),
            "log_level": "ERROR",
            "disable_update_check": True,
            "bind_addr": "127.0.0.1",
            "advertise": dict.fromkeys(("http", "rpc", "serf"), "127.0.0.1"),
            "ports": {"http": self.port, "rpc": self._rpc_port, "serf": free_port()},
            "consul": {"address": f"127.0.0.1:{free_port()}"}
            | dict.fromkeys(("auto_advertise", "server_auto_join", "client_auto_join"), False),
            # The played nodes send no heartbeats, and a lone server need not wait to be elected.
            "server": {"enabled": True, "bootstrap_expect": 1, "raft_multiplier": 1}
            | {"min_heartbeat_ttl": "12h", "failover_heartbeat_ttl": "13h"},
        }
        (path := folder / "nomad.json").write_text(json.dumps(settings))
        return self.program, "agent", "-config", path

    def is_ready(self) -> bool:
        """It signs each allocation's identity, and so places nothing before it has a key."""
        return super().is_ready() and bool(self.ask("operator/keyring/keys"))

    def join(self, nodes: Sequence[Json]) -> None:
        version = self.ask("agent/self")["member"]["Tags"]["build"].partition(":")[0]
        with ThreadPoolExecutor(16) as pool:
            bodies = ({"Node": _nomad_node(each, version)} for each in nodes)
            [*pool.map(lambda body: self._call("Node.Register", body), bodies)]

    def complete(self, alloc: Json) -> None:
        now = struct.pack(">BqIh", 1, int(time.time()) + _YEAR_ONE, 0, -1)
        ended = {"State": "dead", "StartedAt": now, "FinishedAt": now}
        states = dict.fromkeys(alloc["AllocatedResources"]["Tasks"], ended)
        report = {"ID": alloc["ID"], "NodeID": alloc["NodeID"], "ClientStatus": "complete"}
        body = {"Alloc": [report | {"TaskStates": states}], "AuthToken": _secret(alloc["NodeID"])}
        self._call("Node.UpdateAlloc", body)

    def _call(self, method: str, body: Json) -> None:
        """A byte picks the protocol; then come a header and a body in msgpack."""
        parts = {"ServiceMethod": method, "Seq": 0}, body | {"Region": "global"}
        with socket.create_connection(("127.0.0.1", self._rpc_port)) as link:
            link.sendall(b"\x01" + b"".join(map(msgpack.packb, parts)))
            with link.makefile("rb", buffering=0) as replies:
                if error := next(msgpack.Unpacker(replies, raw=True))[b"Error"]:
                    raise click.ClickException(f"{method}: {error.decode()}")


def _secret(node_id: str) -> str:
    return str(uuid.uuid5(uuid.UUID(node_id), "secret"))


def _nomad_node(entry: Json, version: str) -> Json:
    node_id, cores, address = str(uuid.uuid4()), entry["cores"], "192.0.2.1"
    link = {"Mode": "host", "Device": "eth0"}
    offered = {"Family": "ipv4", "Alias": "default", "Address": address}
    resources = {
        "Cpu": {"CpuShares": entry["cpu"], "TotalCpuCores": cores}
        | {"ReservableCpuCores": [*range(cores)]},
        "Memory": {"MemoryMB": entry["memory"]},
        "Disk": {"DiskMB": entry["disk"]},
        "Networks": [link | {"IP": address, "CIDR": f"{address}/32", "MBits": 1000}],
        "NodeNetworks": [link | {"Speed": 1000, "Addresses": [offered]}],
        "MinDynamicPort": 20_000,
        "MaxDynamicPort": 32_000,
        "Devices": [
            {key.title(): cards[key] for key in ("vendor", "type", "name")}
            | {
                "Instances": [
                    {"ID": f"{node_id}-{n}", "Healthy": True} for n in range(cards["count"])
                ]
            }
            for cards in entry.get("devices", ())
        ],
    }
    own = {"kernel.name": "linux", "nomad.version": version, "driver.docker": "1"}
    return {
        "ID": node_id,
        "SecretID": _secret(node_id),
        "Name": entry["name"],
        "Status": "ready",
        "Datacenter": entry.get("datacenter", "dc1"),
        "NodePool": "default",
        "Meta": entry.get("meta", {}),
        "Attributes": own | entry.get("attributes", {}),
        "Drivers": {"docker": {"Detected": True, "Healthy": True}},
        "NodeResources": resources,
        "ReservedResources": {},
    }
