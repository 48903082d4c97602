"""Several `steppe server` processes on one database. These run only with `--postgres`."""

import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import pytest
from rigs.private_postgres import PASSWORD

from steppe.control import Cluster
from steppe.state.tables.timers import due_timers
from support.cluster import live
from support.http import PATIENCE, Client, job

MAIN = "import sys; from steppe.cli import main; sys.exit(main())"
# It pauses itself with a plan in hand: before it takes the write lock, or just before it commits.
PAUSING = """
import os, signal, sys
from steppe.control.broker.broker import Broker
from steppe.state.transaction import Transaction

def pause():
    print("pausing", flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)

def commit_cycle(broker, found, *rest, proceed=Broker._commit, commit=Transaction.commit):
    if found.plans:
        Broker._commit = proceed
        if os.environ["PAUSE"] == "planned":
            pause()
        else:
            def paused(tx):
                if tx.head["usage_index"]:
                    Transaction.commit = commit
                    pause()
                commit(tx)
            Transaction.commit = paused
    return proceed(broker, found, *rest)

Broker._commit = commit_cycle
"""


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def url(postgres):
    return postgres.new_store()


@pytest.fixture
def cluster(url):
    with Cluster.open(url) as opened:
        yield opened
        assert opened.check() == []


@pytest.fixture
def start(url, cluster):
    """Start a server, and return its client once it knows who leads."""
    with ExitStack() as exits:

        def one(prelude=""):
            words = [sys.executable, "-c", prelude + MAIN, "--db", url, "server", "--bind"]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = exits.enter_context(subprocess.Popen([*words, "127.0.0.1:0"], **pipes))
            exits.callback(process.kill)
            first_line = process.stderr.readline()
            assert PASSWORD not in first_line
            api = exits.enter_context(closing(Client(first_line.split()[-1])))
            api.process, api.name = process, api.address.netloc
            until(lambda: api.get("status/leader"))
            return api

        yield one


def submit(api, name, count):
    return api.put("jobs", {"Job": job(name, count, cpu=1000, Type="batch")})


def test_all_serve_one_schedules_and_another_takes_over_when_it_dies(start, cluster):
    first, second = start(), start()
    assert second.get("status/leader") == first.name
    assert second.get("status/peers") == [first.name, second.name]
    second.nodes("a")
    waiting = second.begin("GET", "allocations", index=cluster.index)
    submit(second, "one", 1)
    assert [each["JobID"] for each in second.finish(waiting).json] == ["one"]
    assert second.metric("steppe_evaluations_run_total") == 0
    first.process.kill()
    submit(second, "two", 2)
    until(lambda: len(live(cluster, "two")) == 2)
    assert (second.get("status/leader"), second.get("status/peers")) == (second.name, [second.name])


def test_nodes_get_five_minutes_after_a_takeover(start, cluster):
    first, second = start(), start()
    second.nodes("a", heartbeat_ttl="2m")
    submit(second, "one", 1)
    until(lambda: live(cluster, "one"))
    killed = datetime.now(UTC)
    first.process.kill()
    first.process.wait()
    submit(second, "two", 1)
    until(lambda: live(cluster, "two"))
    with cluster._engine.snapshot() as snapshot:
        timers = due_timers(snapshot, killed + timedelta(days=1))
    (due,) = (each.due for each in timers if each.kind == "heartbeat")
    assert killed <= due - timedelta(minutes=5) <= datetime.now(UTC)


@pytest.mark.parametrize("moment", ["planned", "written"])
def test_a_paused_leader_wakes_to_overbook_and_duplicate_nothing(
    start, cluster, monkeypatch, moment
):
    monkeypatch.setenv("PAUSE", moment)
    first, second = start(PAUSING), start()
    second.nodes("a")
    submit(second, "one", 3)
    assert first.process.stdout.readline() == "pausing\n"
    submit(second, "two", 3)
    until(lambda: len(cluster.allocations()) == 4)
    placed = cluster.allocations()
    first.process.send_signal(signal.SIGCONT)
    until(lambda: first.get("status/leader") == second.name)
    assert len(first.get("allocations")) == 4
    first.process.terminate()  # which waits for its cycle to end
    assert (first.process.wait(PATIENCE), cluster.allocations()) == (0, placed)
    assert "has lost the lease" in first.process.stderr.read()


def test_servers_outlast_a_restart_of_the_database(postgres, start, cluster):
    servers = start(), start()
    servers[0].nodes("a")
    submit(servers[1], "before", 1)
    postgres.stop()
    try:
        replies = [api.send("GET", "jobs") for api in servers]
    finally:
        postgres.start()
    assert [(each.status, PASSWORD in each.text) for each in replies] == [(500, False)] * 2
    for number, api in enumerate(servers):
        submit(api, f"after{number}", 1)
    until(lambda: len(cluster.allocations()) == 3)
    for api in servers:
        api.process.terminate()
        assert api.process.wait(PATIENCE) == 0
        log = api.process.stderr.read()
        assert ("cannot use the store" in log, PASSWORD in log) == (True, False)
