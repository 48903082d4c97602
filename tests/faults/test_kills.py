"""`kill -9` of a process that is writing, again and again on one file."""

import http.client
import random
import signal
import threading
from collections import defaultdict
from contextlib import suppress
from itertools import count
from time import sleep

import pytest

from steppe.control import Cluster
from support.cluster import live, node
from support.http import job

pytestmark = pytest.mark.sqlite

COUNT = 20
WRITER = f"""
from itertools import count
from steppe.control import Cluster
from steppe.structs import Report
from support.cluster import job

def acknowledge(step):
    sys.stdout.write(f"{{step}} {{name}}\\n")
    sys.stdout.flush()

with Cluster.open("steppe.db") as cluster:
    for number in count():
        name = f"{{sys.argv[1]}}-{{number}}"
        cluster.submit(job(name, {COUNT}, cpu=1, type="batch"))
        acknowledge("submit")
        cluster.settle()
        acknowledge("settle")
        cluster.report(Report(each.id, "running") for each in cluster.allocations(name))
        acknowledge("report")
        if number % 2:
            cluster.stop_job(name)
            acknowledge("stop")
"""


@pytest.fixture(autouse=True)
def _nodes(site):
    with Cluster.open("steppe.db") as cluster:
        cluster.register_nodes([node(name, cpu=10**6, memory=10**7, disk=10**8) for name in "abc"])


def assert_survived(cluster, acknowledged):
    assert set(acknowledged["submit"]) <= {each.id for each in cluster.jobs()}
    for name in acknowledged["settle"]:
        assert len(cluster.allocations(name)) == COUNT
    for name in acknowledged["report"]:
        assert [each.client_status for each in cluster.allocations(name)] == ["running"] * COUNT
    for name in acknowledged["stop"]:
        assert cluster.job(name).stop


def assert_settles(cluster):
    cluster.settle()
    assert cluster.evaluations(status="pending") == []
    for each in cluster.jobs():
        names = [alloc.name for alloc in cluster.allocations(each.id)]
        assert len(names) == len(set(names))
        assert len(live(cluster, each.id)) == (0 if each.stop else COUNT)


def recover(site, acknowledged, *, settle):
    """Without `settle`, the next process to be killed inherits the unfinished work."""
    site.assert_sound()
    with Cluster.open("steppe.db", create=False) as cluster:
        assert_survived(cluster, acknowledged)
        if settle:
            assert_settles(cluster)
            site.assert_sound()


def test_a_killed_writer_loses_nothing_that_it_acknowledged(site):
    rng, acknowledged = random.Random(1), defaultdict(list)
    for life in range(8):
        writer = site.python(WRITER, life)
        lines = [writer.stdout.readline() for _ in range(rng.randint(7, 20))]
        sleep(rng.uniform(0, 0.005))
        writer.kill()
        assert (writer.wait(), writer.stderr.read()) == (-signal.SIGKILL, "")
        for step, name in map(str.split, [*lines, *writer.stdout]):
            acknowledged[step].append(name)
        recover(site, acknowledged, settle=life % 2)


# A kill by the clock seldom lands between two statements of one commit. This one always does.
DYING = """
import os, sqlite3
connect, left = sqlite3.connect, int(sys.argv[2])

def trace(statement):
    global left
    left -= statement.startswith(("INSERT INTO steppe_allocs", "UPDATE steppe_allocs"))
    if not left:
        os.kill(os.getpid(), 9)

def traced(*arguments, **options):
    connection = connect(*arguments, **options)
    connection.set_trace_callback(trace)
    return connection

sqlite3.connect = traced
"""


def test_a_kill_halfway_through_a_transaction_leaves_none_of_it(site):
    rng, acknowledged = random.Random(2), defaultdict(list)
    for life in range(3):
        statement = COUNT * (life + 1) + rng.randint(2, COUNT - 1)
        result = site.finish(site.python(DYING + WRITER, life, statement))
        assert (result.status, result.err) == (-signal.SIGKILL, "")
        for step, name in map(str.split, result.out.splitlines()):
            acknowledged[step].append(name)
        with Cluster.open("steppe.db") as cluster:
            for each in cluster.jobs():
                states = [alloc.client_status for alloc in cluster.allocations(each.id)]
                assert states in ([], ["pending"] * COUNT, ["running"] * COUNT)
        recover(site, acknowledged, settle=True)


def write_through(api, name, acknowledged):
    api.put("jobs", {"Job": job(name, COUNT, cpu=1, Type="batch")})
    acknowledged["submit"].append(name)
    while not (allocs := api.live(name)):
        pass
    acknowledged["settle"].append(name)
    api.report(allocs, healthy=None)
    acknowledged["report"].append(name)
    if len(acknowledged["report"]) % 2:
        api.delete(f"job/{name}")
        acknowledged["stop"].append(name)


def test_a_killed_server_loses_nothing_that_it_acknowledged(site):
    rng, acknowledged = random.Random(3), defaultdict(list)
    for life in range(3):
        server, api = site.serve()
        write_through(api, f"{life}-first", acknowledged)
        (killer := threading.Timer(rng.uniform(0.02, 0.2), server.kill)).start()
        with suppress(OSError, http.client.HTTPException):
            for number in count():
                write_through(api, f"{life}-{number}", acknowledged)
        killer.join()
        assert server.wait() == -signal.SIGKILL
        recover(site, acknowledged, settle=life != 1)
