"""`Cluster.place`: all of a job at once, or nothing."""

import pytest

from steppe.structs import Conflict, Constraint, InvalidJob, Periodic, SchedulerConfig
from support.cluster import job, live, node, placed, run

SSD = [Constraint("${meta.disk}", "=", "ssd")]


@pytest.fixture
def cluster(cluster):
    cluster.register_nodes([node("a", meta={"disk": "ssd"}), node("b")])
    run(cluster, job("low", type="batch", cpu=3000, priority=10))
    return cluster


@pytest.mark.parametrize(
    ("spec", "homes"),
    [
        (job("new", 5), {"a": 1, "b": 4}),
        (job("new", type="batch", cpu=4000), {"b": 1}),
        (job("new", type="system"), {"a": 1, "b": 1}),
        (job("new", type="sysbatch", constraints=SSD), {"a": 1}),
        (job("new", 0), {}),
    ],
)
def test_what_fits_is_placed_at_once(cluster, spec, homes):
    done = cluster.place(spec)
    assert done
    assert (done.job, done.allocations) == (cluster.job("new"), live(cluster, "new"))
    assert (placed(cluster, "new"), done.refusal, done.preempted) == (homes, None, [])
    assert {each.status for each in cluster.evaluations()} == {"complete"}


@pytest.mark.parametrize(
    "spec",
    [
        pytest.param(job("new", 6), id="one too many"),
        pytest.param(job("new", cpu=2000, constraints=SSD), id="the suitable node is busy"),
        pytest.param(job("new", datacenters=["mars"]), id="no node suits"),
        pytest.param(job("new", type="sysbatch", cpu=2000), id="one node is full"),
        pytest.param(job("low", 3, type="batch", cpu=3000, priority=10), id="a job grows"),
    ],
)
def test_a_refusal_says_why_and_writes_nothing(cluster, spec):
    before = cluster.index, cluster.jobs()
    refused = cluster.place(spec)
    assert not refused
    assert (refused.job, refused.allocations) == (None, ())
    assert "main" in str(refused.refusal)
    assert (cluster.index, cluster.jobs(), cluster.next_due()) == (*before, None)


def test_victims_are_named_and_only_evicted_if_all_fits(cluster):
    cluster.set_scheduler_config(SchedulerConfig(preempt_service=True))
    assert not cluster.place(job("new", 3, cpu=4000))
    (low,) = live(cluster, "low")
    done = cluster.place(job("new", 2, cpu=4000))
    assert [(each.id, each.desired_status) for each in done.preempted] == [(low.id, "evict")]


def test_placing_again_changes_nothing_and_other_work_is_left_pending(cluster):
    other = cluster.submit(job("other")).evaluation
    first, again = (cluster.place(job("new", 2)) for _ in range(2))
    assert (again.job, again.allocations) == (first.job, first.allocations)
    assert cluster.evaluations(status="pending") == [other]


def test_a_batch_goes_on_after_a_refusal(cluster):
    with cluster.batch():
        answers = [bool(cluster.place(job(f"j{cpu}", cpu=cpu))) for cpu in (4000, 2000, 1000)]
    assert answers == [True, False, True]
    assert [each.id for each in cluster.jobs()] == ["j1000", "j4000", "low"]


@pytest.mark.parametrize(
    ("spec", "error"),
    [
        (job("new", type="batch", periodic=Periodic(crons=["@daily"])), Conflict),
        (job("new", namespace="absent"), InvalidJob),
        (job("new", -1), InvalidJob),
        ("new", InvalidJob),
    ],
)
def test_a_bad_job_is_an_error_and_not_a_refusal(cluster, spec, error):
    index = cluster.index
    with pytest.raises(error):
        cluster.place(spec)
    assert cluster.index == index
