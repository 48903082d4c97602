"""A sysbatch child ends though it misses some node, and never piles onto a later one."""

import pytest

from steppe.structs import Parameterized, Periodic
from support.cluster import job, live, node, report, run

QUICK = {"type": "sysbatch", "cpu": 300, "config": {"run_for": "5s"}}


def every_minute(cluster, **periodic):
    run(cluster, job("tidy", periodic=Periodic(crons=["* * * * *"], **periodic), **QUICK))


def statuses(cluster):
    return [each.status for each in cluster.jobs() if each.parent_id]


def runs(cluster, name):
    return sum(each.job.type == "sysbatch" for each in cluster.node_allocations(name))


@pytest.fixture(params=["small", "full"])
def with_a_bad_node(request, cluster):
    cluster.register_nodes([node("bad", cpu=200 if request.param == "small" else 4000)])
    run(cluster, job("filler", cpu=cluster.node("bad").cpu))
    cluster.register_nodes([node("good", simulated=True)])


@pytest.mark.usefixtures("with_a_bad_node")
@pytest.mark.parametrize("alone", [True, False])
def test_a_launch_ends_with_its_last_allocation(cluster, advance, alone):
    every_minute(cluster, prohibit_overlap=alone)
    advance(cluster, minutes=10, seconds=30)
    assert (runs(cluster, "good"), statuses(cluster)) == (10, ["dead"] * 10)
    missed = cluster.evaluations(cluster.jobs()[-1].id)[0].failed["main"]
    assert missed.dimension_exhausted == {"cpu": 1}


@pytest.mark.parametrize("alone", [True, False])
def test_of_launches_that_found_no_room_only_one_waits(cluster, advance, alone):
    cluster.register_nodes([node("a", simulated=True)])
    run(cluster, job("filler", cpu=4000))
    every_minute(cluster, prohibit_overlap=alone)
    advance(cluster, minutes=10, seconds=10)
    assert statuses(cluster).count("pending") == 1

    cluster.stop_job("filler")
    cluster.register_nodes([node("new", simulated=True)])
    advance(cluster, seconds=20)
    assert (runs(cluster, "a"), runs(cluster, "new")) == (1, 1)
    assert set(statuses(cluster)) == {"dead"}


def test_launches_that_fall_together_all_run(cluster):
    cluster.register_nodes([node("a")])
    every_minute(cluster)
    cluster.force_launch("tidy")
    cluster.force_launch("tidy")
    cluster.settle()
    assert runs(cluster, "a") == 2


def test_a_dispatch_waits_for_a_full_node_but_takes_no_later_one(cluster, advance):
    cluster.register_nodes([node("full", simulated=True)])
    run(cluster, job("filler", cpu=4000))
    cluster.register_nodes([node("good", simulated=True), node("small", cpu=200)])
    run(cluster, job("patch", parameterized=Parameterized(), **QUICK))
    for _ in range(3):
        cluster.dispatch("patch")
    advance(cluster, minutes=1)

    cluster.register_nodes([node("new", simulated=True)])
    cluster.stop_job("filler")
    advance(cluster, minutes=1)
    assert [runs(cluster, each) for each in ("good", "full", "new")] == [3, 3, 0]
    assert statuses(cluster) == ["dead"] * 3


def test_a_plain_job_waits_for_a_larger_node_only_if_it_has_run_nowhere(cluster, advance):
    cluster.register_nodes([node("small", cpu=200)])
    run(cluster, job("patch", **QUICK))
    cluster.register_nodes([node("good", simulated=True)])
    cluster.settle()
    assert len(live(cluster, "patch")) == 1

    advance(cluster, minutes=1)
    assert cluster.job("patch").status == "dead"


def test_the_latest_launch_is_kept_while_it_supersedes_an_older_one(cluster):
    cluster.register_nodes([node("a"), node("late")])
    cluster.set_node_eligibility("late", False)
    every_minute(cluster)
    older, latest = (cluster.force_launch("tidy").job for _ in range(2))
    cluster.settle()
    report(cluster, live(cluster, latest.id), "complete")
    assert cluster.collect_garbage().jobs == 0

    cluster.set_node_eligibility("late", True)
    report(cluster, live(cluster, older.id), "running")
    assert runs(cluster, "late") == 0
