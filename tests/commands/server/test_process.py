"""`steppe server` as a process: its limit of open files, and being paused."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from time import monotonic, sleep

import pytest

from steppe.control import Cluster
from support.cluster import node
from support.http import PATIENCE, Client, job

MAIN = """
import resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (int(sys.argv.pop(1)), int(sys.argv.pop(1))))
from steppe.cli import main
sys.exit(main())
"""
READY = {"Status": "ready"}
SIZE = {"cpu": 4000, "memory": 8192, "disk": 100_000}


@contextmanager
def server(*options, soft=100, hard=1000):
    words = [sys.executable, "-c", MAIN, str(soft), str(hard), "server", "--bind", "127.0.0.1:0"]
    with subprocess.Popen([*words, *options], stderr=subprocess.PIPE, text=True) as process:
        try:
            with closing(Client(process.stderr.readline().split()[-1])) as client:
                yield process, client
        finally:
            process.kill()


def until(condition):
    deadline = monotonic() + PATIENCE
    while not condition():
        assert monotonic() < deadline
        sleep(0.05)


def block(api, count):
    return [api.begin("GET", "nodes", index=10**6) for _ in range(count)]


@pytest.mark.usefixtures("steppe")
def test_it_raises_its_soft_limit_but_not_that_of_a_providers_commands():
    shape = {"Name": "F4", "Cores": 4, "CPU": 4000, "Memory": 8192, "Disk": 100_000}
    start = "sh -c 'ulimit -Sn > draft && mv draft limit'"
    provider = "--provider", "command", "--start-command", start, "--stop-command", "true"
    with server(*provider) as (_, api):
        block(api, 150)
        api.until_waiting(150)
        api.put("capacity", {"Arrays": [{"Name": "htc", "Shapes": [shape]}]})
        api.put("jobs", {"Job": job("web")})
        until(Path("limit").exists)
        assert json.loads(Path("limit").read_text()) == 100


@pytest.mark.usefixtures("steppe")
def test_past_the_hard_limit_it_sheds_queries_and_takes_heartbeats():
    with server(hard=100) as (_, api):
        api.nodes("a")
        *_, last = block(api, 150)
        assert api.finish(last).status == 503
        assert api.put("node/a/status", READY)["Status"] == "ready"
        assert api.get("agent/health")["server"]["ok"]


@pytest.mark.usefixtures("steppe")
def test_a_pause_costs_no_node_and_a_silent_one_still_goes_down():
    with server() as (process, api), Cluster.open("steppe.db") as cluster:
        api.put("namespace/written-after-the-grace", {})
        with cluster.batch():  # or it might be stopped with the write lock
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
        cluster.register_nodes(node(name, heartbeat_ttl="1s") for name in ("heard", "silent"))
        link = api.begin("PUT", "nodes", {"Nodes": [{"name": "heard"} | SIZE]})
        sleep(1.2)
        cluster.settle(look_back=True)
        assert cluster.node("silent").status == "ready"
        process.send_signal(signal.SIGCONT)
        assert api.finish(link).json["Nodes"][0]["Status"] == "ready"
        until(lambda: cluster.node("silent").status == "down")
