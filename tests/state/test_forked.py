"""A process that forks with a cluster open. Each runs on its own, as pytest has threads."""

import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

START = """
import os, sys
from steppe.control import Cluster
from steppe.structs import StoreError
from support.cluster import job

def names(cluster):
    return " ".join(each.id for each in cluster.jobs())

def wait():
    assert os.wait()[1] == 0

place = sys.argv[1]
"""


def output(program, place):
    command = [sys.executable, "-u", "-c", START + dedent(program), place]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@pytest.fixture
def place(request, tmp_path):
    if request.config.getoption("--postgres"):
        return request.getfixturevalue("postgres").new_store()
    return tmp_path / "s.db"


@pytest.mark.parametrize("used", ["cluster", "Cluster.open(place)"])
def test_a_child_goes_on_writing_after_its_parent_has_closed_the_store(place, used):
    program = f"""
        cluster = Cluster.open(place)
        cluster.submit(job("parent"))
        (has_begun, begun), (may_go_on, go_on) = os.pipe(), os.pipe()
        if not os.fork():
            own = {used}
            own.submit(job("early"))
            os.write(begun, b".")
            os.read(may_go_on, 1)
            own.submit(job("late"))
            os._exit(0)
        os.close(begun)
        os.read(has_begun, 1)
        print(names(cluster))
        cluster.close()
        os.write(go_on, b".")
        wait()
        with Cluster.open(place) as again:
            print(names(again), again.check())
    """
    assert output(program, place) == ["early parent", "early late parent []"]


@pytest.mark.parametrize("temporary", [False, True])
def test_a_child_that_exits_takes_nothing_from_its_parent(place, temporary):
    program = """
        with Cluster.open(place) as cluster:
            cluster.submit(job("before"))
            if not os.fork():
                sys.exit()
            wait()
            with cluster._engine.snapshot():  # so the write needs a new connection
                cluster.submit(job("after"))
            print(names(cluster))
    """
    assert output(program, ":memory:" if temporary else place) == ["after before"]


def test_a_batch_stays_the_parent_s(place):
    program = """
        with Cluster.open(place) as cluster:
            try:
                with cluster.batch():
                    cluster.submit(job("before"))
                    if os.fork():
                        wait()
                        cluster.submit(job("after"))
            except StoreError as error:
                sys.exit(print(error))
            print(names(cluster), cluster.check())
    """
    refusal, result = output(program, place)
    assert ("the parent's to commit" in refusal, result) == (True, "after before []")


@pytest.mark.sqlite
def test_a_child_is_refused_a_file_that_was_in_use_at_the_fork(place):
    program = """
        with Cluster.open(place) as cluster, cluster.batch():
            if not os.fork():
                for use in (cluster.jobs, lambda: Cluster.open(place)):
                    try:
                        use()
                    except StoreError as error:
                        print("in use when this process was forked" in str(error))
                os._exit(0)
            wait()
    """
    assert output(program, place) == ["True", "True"]
