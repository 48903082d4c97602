"""The FastAPI example as two worker processes on one database, one of which is killed."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import sqlalchemy as sa

from steppe.control import Cluster

EXAMPLES = Path(__file__).parents[2] / "examples"
NODES = [{"name": "n{i}", "count": 12, "cpu": 16_000, "memory": 32_768, "disk": 90_000}]
ORDERS, CLIENTS = 160, 8


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.fixture
def workers(database):
    """Two processes that accept on one socket, as those of `uvicorn --workers` do."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "sandboxes.service:app", "--no-access-log"]
        command += ["--app-dir", EXAMPLES, "--fd", str(listener.fileno())]
        options = {"env": os.environ | {"SANDBOX_DB": database}, "pass_fds": [listener.fileno()]}
        started = []
        try:
            for _ in range(2):  # one after the other, so that the first has the lease
                started.append(subprocess.Popen(command, stderr=subprocess.PIPE, **options))
                assert any(b"startup complete" in line for line in started[-1].stderr)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", started
        finally:
            for each in started:
                each.kill()
                each.communicate()


def test_killing_a_worker_under_load_loses_nothing_and_mixes_no_tenants(workers, host):
    url, (first, _) = workers

    def ask(method, path, body=None):
        def attempt():
            with suppress(httpx.TransportError):
                return client.request(method, path, json=body)

        return eventually(attempt)

    def order(number):
        if number == ORDERS // 2:
            first.send_signal(signal.SIGKILL)
        body = {"tenant": f"t{number % 5}", "image": "python:3"}
        assert ask("PUT", f"/sandboxes/s{number}", body).status_code in (201, 409)
        if number % 4 == 0:
            assert ask("DELETE", f"/sandboxes/s{number}").status_code in (204, 404)

    limits = httpx.Limits(max_keepalive_connections=0)
    with httpx.Client(base_url=url, trust_env=False, timeout=60, limits=limits) as client:
        assert ask("PUT", "/nodes", NODES).status_code == 204
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(order, range(ORDERS)))
        assert ask("PUT", "/sandboxes/big", {"tenant": "t", "image": "x", "cpu": 99_000}).is_error
        work = ask("GET", "/nodes/n1/allocations").json()
        statuses = {"run": "running", "stop": "complete"}
        reports = [{"alloc_id": a["id"], "status": statuses[a["desired_status"]]} for a in work]
        assert (bool(work), ask("POST", "/reports", reports).status_code) == (True, 204)
        assert ask("GET", "/sandboxes/s1").json()["main"]["queued"] == 0
        assert len(ask("GET", "/tenants/t0/sandboxes").json()) == ORDERS * 3 // 20

    kept = sorted(f"s{number}" for number in range(ORDERS) if number % 4)
    with Cluster.open(host) as cluster, host.connect() as connection:
        eventually(lambda: not cluster.evaluations(status="pending"))
        assert sorted(connection.scalars(sa.text("SELECT id FROM sandboxes"))) == kept
        assert sorted(each.id for each in cluster.jobs()) == kept
        assert sorted(each.job_id for each in cluster.allocations() if not each.terminal) == kept
        tenants = defaultdict(set)
        for each in cluster.allocations():
            tenants[each.node_id].add(each.job.meta["tenant"])
        assert ({len(each) for each in tenants.values()}, cluster.check()) == ({1}, [])
