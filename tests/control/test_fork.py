"""`Cluster.fork`: a throwaway copy, for asking what would happen."""

from datetime import timedelta

import pytest

from steppe.control import ManualClock
from steppe.structs import StoreError
from support.cluster import job, node, placed, report, run


def contents(cluster):
    return cluster.nodes(), cluster.jobs(), cluster.allocations(), cluster.commits()


@pytest.fixture
def original(connect):
    cluster = connect()
    cluster.register_nodes([node("a", heartbeat_ttl="30s")])
    run(cluster, job("web", 3))
    cluster.register_nodes([node("b")])
    report(cluster, cluster.allocations(), "running")
    return cluster


def test_a_copy_starts_equal_and_then_each_goes_its_own_way(original):
    before = contents(original)
    with original.fork() as copy:
        assert contents(copy) == before
        copy.purge_node("a")
        run(copy, job("more"))
        copy.collect_garbage()
        assert (placed(copy, "web"), copy.check()) == ({"b": 3}, [])
        assert contents(original) == before
        original.submit(job("later"))
        assert [each.id for each in copy.jobs()] == ["more", "web"]
    assert placed(original, "web") == {"a": 3}


@pytest.mark.parametrize(("simulate", "homes"), [(False, {"a": 3}), (True, {"b": 3})])
def test_a_simulated_copy_runs_a_drain_through(original, simulate, homes):
    before = contents(original)
    with original.fork(simulate=simulate) as copy:
        copy.drain_node("a")
        copy.settle()
        assert (placed(copy, "web"), copy.check()) == (homes, [])
    assert contents(original) == before


def test_its_time_stands_still_unless_it_has_a_clock(original, clock):
    own = ManualClock(clock.now())
    copies = original.fork(), original.fork(clock=own), original.fork(clock=own, simulate=True)
    for each in (clock, own):
        each.advance(timedelta(minutes=1))
    for copy, status in zip(copies, ("ready", "down", "ready"), strict=True):
        with copy:
            copy.settle()
            assert copy.node("a").status == status


def test_it_copies_only_what_is_committed(original):
    with original.batch():
        original.submit(job("uncommitted"))
        with original.fork() as copy:
            assert [each.id for each in copy.jobs()] == ["web"]


def test_it_keeps_the_rules_and_outlives_the_original(connect):
    def only_b(query):
        yield query.verdict("name", wanted="b", read=lambda n: n.name, test=lambda n: n == "b")

    with connect(checks=[only_b]) as cluster:
        cluster.register_nodes([node("a"), node("b")])
        copy = cluster.fork()
    with copy:
        run(copy, job("web"))
        assert placed(copy, "web") == {"b": 1}
    with pytest.raises(StoreError, match="closed"):
        cluster.fork()
