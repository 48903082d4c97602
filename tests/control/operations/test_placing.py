"""`Cluster.place`: all of a job at once, or nothing."""

import pytest

from steppe.structs import (
    Conflict,
    Constraint,
    InvalidJob,
    Periodic,
    SchedulerConfig,
    UpdateStrategy,
)
from support.cluster import job, live, node, placed, report, run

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


def test_a_job_that_is_kept_short_by_more_than_room_is_refused(cluster):
    run(cluster, web := job("web", 6))
    cluster.pause_deployment(cluster.deployments("web")[0].id)
    assert "Deployment is paused" in str(cluster.place(web).refusal)

    low = cluster.job("low")
    report(cluster, live(cluster, "low"), "failed")
    assert "will be rescheduled" in str(cluster.place(low).refusal)


@pytest.mark.parametrize(
    ("spec", "note"),
    [
        (job("low", type="batch", cpu=3000, priority=10), "has run already"),
        (job("new", 0), "asks for no allocations"),
        (job("new", stop=True), "stopped"),
        (job("new", type="system", datacenters=["moon"]), "no node takes"),
    ],
)
def test_a_job_of_which_nothing_would_run_is_refused(cluster, spec, note):
    report(cluster, live(cluster, "low"), "complete")
    index, done = cluster.index, cluster.place(spec)
    assert (bool(done), cluster.index) == (False, index)
    assert note in str(done.refusal)


def test_a_job_that_has_partly_finished_is_placed_while_the_rest_runs(cluster):
    first, second = cluster.place(spec := job("two", 2, type="batch")).allocations
    report(cluster, [first], "complete")
    assert [each.id for each in cluster.place(spec).allocations] == [second.id]


def test_an_update_is_placed_only_if_it_takes_one_step(cluster):
    assert cluster.place(job("web", 2))
    index = cluster.index
    with pytest.raises(Conflict, match="in several steps"):
        cluster.place(job("web", 2, cpu=500))
    assert cluster.index == index
    done = cluster.place(job("web", 2, cpu=500, update=UpdateStrategy(max_parallel=2)))
    assert [each.job.version for each in done.allocations] == [1, 1]


def test_placing_a_new_job_decodes_none_of_what_it_wrote(cluster, monkeypatch):
    cluster.register_nodes([node("a")])
    cluster.place(job("first"))
    with monkeypatch.context() as patch:
        patch.delattr("steppe.state.tables.rows._unpack_resources")
        assert cluster.place(job("second")).allocations[0].resources.footprint.cpu
