"""Writes that the operating system refuses. A limit on the size of files stands in for the disk."""

import resource
import sqlite3
from contextlib import closing
from pathlib import Path
from time import monotonic, sleep

import pytest

from steppe.control import Cluster
from support import cluster as values
from support.http import PATIENCE, job

pytestmark = pytest.mark.sqlite


@pytest.fixture(autouse=True)
def _store(site):
    with Cluster.open("steppe.db") as cluster:
        cluster.register_nodes([values.node("a", cpu=10**6, memory=10**7, disk=10**7)])
        values.run(cluster, values.job("old", 200, cpu=1, type="batch"))


def contents():
    with closing(sqlite3.connect("steppe.db")) as link:
        return list(link.iterdump())


def assert_says_so(result):
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1), result
    assert result.err.startswith("Error: ")
    assert "disk" in result.err


@pytest.mark.parametrize("size", [0, 100_000], ids=["on opening", "halfway through the commit"])
def test_a_command_says_so_changes_nothing_and_works_later(site, size):
    words, before = ("job", "run", site.job_file("new", 500, Type="batch")), contents()
    assert_says_so(site.run_cramped(size, *words))
    assert contents() == before
    assert site.run(*words).status == 0
    with Cluster.open("steppe.db") as cluster:
        assert len(cluster.allocations("new")) == 500
    site.assert_sound()


def test_a_commit_counts_even_if_the_file_cannot_take_it_from_the_log(site):
    size = Path("steppe.db").stat().st_size
    words = "job", "run", site.job_file("new", 50, Type="batch")
    assert site.run_cramped(size, *words).status == 0
    assert Path("steppe.db-wal").stat().st_size > 0
    with Cluster.open("steppe.db") as cluster:
        assert len(cluster.allocations("new")) == 50
    site.assert_sound()


@pytest.mark.parametrize("short_by", [4096, 150_000])
def test_a_snapshot_that_does_not_fit_leaves_no_file(site, short_by):
    Path("backups").mkdir()
    words, before = ("operator", "snapshot", "save", "backups/copy.db"), contents()
    assert_says_so(site.run_cramped(Path("steppe.db").stat().st_size - short_by, *words))
    assert (list(Path("backups").iterdir()), contents()) == ([], before)
    assert site.run(*words).status == 0


def until_placed(api, name, count):
    deadline = monotonic() + PATIENCE
    while len(api.live(name)) != count:
        assert monotonic() < deadline
        sleep(0.02)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux has prlimit")
def test_a_server_refuses_writes_answers_reads_and_goes_on_once_there_is_room(site):
    server, api = site.serve()
    api.run("first", Type="batch")
    until_placed(api, "first", 1)
    site.limit(server, 0)
    before = contents()
    reply = api.send("PUT", "jobs", {"Job": job("refused")})
    assert (reply.status >= 500, "disk" in reply.text) == (True, True), reply
    assert (len(api.live("old")), contents()) == (200, before)
    assert api.send("GET", "agent/health").status == 500

    # Another process has room for a job, which the server then fails to place.
    assert site.run("job", "run", "--detach", site.job_file("waits", 3)).status == 0
    assert "disk" in next(line for line in server.stderr if "will try again" in line)
    assert api.live("waits") == []

    site.limit(server, None)
    api.run("later")
    until_placed(api, "waits", 3)
    until_placed(api, "later", 1)
    assert api.send("GET", "job/refused").status == 404
    assert api.get("agent/health")["server"]["ok"]
    site.assert_sound()
