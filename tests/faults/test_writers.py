"""Eight commands at once, in processes of their own, with room for only some of their work."""

from collections import Counter

import pytest

from steppe.control import Cluster
from support.cluster import node

pytestmark = pytest.mark.sqlite

# Each waits until all have started.
WRITER = """
from steppe.cli import main

print(flush=True)
sys.stdin.read()
print(*[main(["job", "run", file]) for file in sys.argv[1:]])
"""
PLACED, WAITING = "0", "2"


def test_eight_writers_fill_the_room_and_overbook_nothing(site):
    with Cluster.open("steppe.db") as cluster:
        cluster.register_nodes([node(name) for name in "abc"])
    names = [[f"{writer}{number}" for number in range(3)] for writer in "stuvwxyz"]
    writers = [
        site.python(WRITER, *[site.job_file(each, cpu=1000, Type="batch") for each in own])
        for own in names
    ]
    for each in writers:
        each.stdout.readline()
    for each in writers:
        each.stdin.close()
    told = {}
    for own, each in zip(names, writers, strict=True):
        told |= zip(own, each.stdout.read().splitlines()[-1].split(), strict=True)
        assert (each.wait(), each.stderr.read()) == (0, "")

    assert Counter(told.values()) == {PLACED: 12, WAITING: 12}
    with Cluster.open("steppe.db") as cluster:
        allocs, blocked = cluster.allocations(), cluster.evaluations(status="blocked")
        assert {each.id for each in cluster.jobs()} == told.keys()
    assert Counter(each.node_name for each in allocs) == {"a": 4, "b": 4, "c": 4}
    assert told == {a.job_id: PLACED for a in allocs} | {e.job_id: WAITING for e in blocked}
    site.assert_sound()
