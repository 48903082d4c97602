"""The rules about other jobs, for jobs in queues."""

from datetime import timedelta

import pytest

from steppe.structs import Constraint, Report
from support.cluster import live, placed, run
from support.neighbours import rule
from support.queues import add_nodes, counts, evicted, gang, gpu_node, queue, task, waiting


def of(value):
    return {"meta": {"tenant": value}, "exclusive_by": "tenant"}


def on(name):
    return {"constraints": [Constraint("${node.unique.name}", "=", name)]}


@pytest.fixture(autouse=True)
def queues(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("x", 4), queue("y", 4, reserve_after=timedelta(minutes=1))])


def end(cluster, job_id):
    cluster.report(Report(each.id, "complete") for each in live(cluster, job_id))
    cluster.settle()


def test_a_refusal_says_nothing_of_an_equal_with_other_meta(cluster):
    run(cluster, task("first", "x", **of("a")))
    plain = (task(name, "x", meta={"tenant": name}) for name in ("b", "a", "c"))
    run(cluster, *plain)
    assert counts(cluster, "b", "a", "c") == [0, 1, 0]
    assert "another job's exclusive_by" in str(waiting(cluster, "b"))
    end(cluster, "first")
    assert counts(cluster, "b", "c") == [1, 1]


def test_tenants_stay_apart_within_one_cycle(cluster):
    cluster.register_nodes([gpu_node("n2")])
    run(cluster, *(gang(f"{v}{n}", "xy"[n], 1, 2, **of(v)) for v in "abc" for n in range(2)))
    tenants = {(a.node_name, a.job.meta["tenant"]) for a in cluster.allocations()}
    assert (len(cluster.allocations()), len(tenants)) == (8, 2)


def test_reclaim_takes_a_rival_that_is_not_in_the_way_of_room(cluster):
    cluster.apply_queues([queue("x", 0), queue("y", 8)])
    run(cluster, task("big", "x", 6, **of("a")), task("small", "x", 1, **of("a")))
    run(cluster, task("claim", "y", 4, **of("b")))
    assert (counts(cluster, "claim"), evicted(cluster)) == ([1], {"big": 1, "small": 1})


def test_nothing_is_evicted_if_one_rival_must_stay(cluster):
    run(cluster, task("big", "x", 6, **of("a")), task("own", "y", 1, **of("a")))
    run(cluster, task("claim", "y", 3, **of("b")))
    assert (counts(cluster, "claim"), evicted(cluster)) == ([0], {})


def test_preemption_in_a_queue_takes_a_rival_and_spares_a_partner(cluster):
    run(cluster, task("db", "x", 1, meta={"app": "db"}), task("other", "x", 3))
    run(cluster, task("cache", "x", 3, meta={"app": "cache"}))
    run(cluster, task("api", "x", 4, priority=80, near=rule("cache"), apart=rule("db")))
    assert (counts(cluster, "api"), evicted(cluster)) == ([1], {"db": 1, "other": 1})


def test_moved_work_keeps_the_rules_at_its_new_home(cluster):
    run(cluster, task("a1", "x", 1, **of("a")))
    cluster.register_nodes([gpu_node("n2"), gpu_node("n3")])
    run(
        cluster, task("b", "x", 7, **of("b"), **on("n2")), task("a2", "y", 1, **of("a"), **on("n3"))
    )
    cluster.apply_queues([queue("y", 16)])
    run(cluster, task("whole", "y", 8, **of("c")))
    assert (placed(cluster, "whole"), placed(cluster, "a1")) == ({"n1": 1}, {"n3": 1})


def test_a_partner_is_not_moved_away(cluster):
    cluster.apply_queues([queue("x", 8), queue("y", 8)])
    run(cluster, task("cache", "x", 1, meta={"app": "cache"}))
    run(cluster, task("api", "x", 0, near=rule("cache"), preemptible=False))
    cluster.register_nodes([gpu_node("n2", 4)])
    run(cluster, task("whole", "y", 8))
    assert (counts(cluster, "whole"), placed(cluster, "cache")) == ([0], {"n1": 1})


def test_a_node_is_reserved_until_its_tenant_has_left(cluster):
    run(cluster, task("a1", "x", 1, preemptible=False, **of("a")), task("b", "y", 1, **of("b")))
    cluster._engine.clock.advance(timedelta(minutes=2))
    cluster.settle()
    run(cluster, task("a2", "x", 1, preemptible=False, **of("a")))
    assert waiting(cluster, "a2").reason == "reserved"
    end(cluster, "a1")
    assert counts(cluster, "b", "a2") == [1, 0]


def test_a_queued_job_is_woken_by_what_happens_on_another_node(cluster):
    cluster.register_nodes([gpu_node(name, meta={"rack": "r"}) for name in ("n2", "n3")])
    run(cluster, task("db", "", meta={"app": "db"}, **on("n2")))
    run(cluster, task("far", "x", apart=rule("db", rack=True), **on("n3")))
    run(cluster, task("near", "x", near=rule("cache", rack=True), **on("n3")))
    run(cluster, task("cache", "", meta={"app": "cache"}, **on("n2")))
    assert counts(cluster, "far", "near") == [0, 1]
    end(cluster, "db")
    assert counts(cluster, "far") == [1]
