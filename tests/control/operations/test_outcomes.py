"""How a batch job ends, and waiting for that."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import attrs
import pytest

from steppe.state.tables import summaries
from steppe.structs import (
    Conflict,
    DisconnectStrategy,
    Gang,
    InvalidInput,
    NotFound,
    Parameterized,
    ReschedulePolicy,
    TimedOut,
)
from support.cluster import job, live, node, report, run

HOUR = timedelta(hours=1)


def batch(name="work", count=2, retries=0, group=None, **fields):
    policy = ReschedulePolicy(attempts=retries, interval=24 * HOUR, delay=HOUR / 2)
    group = {"reschedule": policy} | (group or {})
    return job(name, count, group=group, **{"type": "batch"} | fields)


def outcome(cluster, name="work"):
    return cluster.job(name).outcome


def end(cluster, *statuses, name="work"):
    for alloc, status in zip(live(cluster, name), statuses, strict=False):
        report(cluster, [alloc], status)


@pytest.fixture(autouse=True)
def _one_node(cluster):
    cluster.register_nodes([node("a")])


@pytest.mark.parametrize(
    ("fields", "reports", "expected"),
    [
        pytest.param({}, ["complete", "complete"], "succeeded", id="all complete"),
        pytest.param({}, ["complete"], None, id="one still runs"),
        pytest.param({}, ["failed", "complete"], "failed", id="one fails"),
        pytest.param({"retries": 1}, ["failed", "complete"], None, id="a retry is to come"),
        pytest.param({"retries": 1, "run_once": True}, ["failed"] * 2, "failed", id="run once"),
        pytest.param({"count": 0}, [], "succeeded", id="nothing to do"),
        pytest.param({"count": 6}, ["complete"] * 4, None, id="more wait for room"),
        pytest.param({"gang": Gang()}, ["failed"], "failed", id="a gang's member fails"),
        pytest.param({"gang": Gang()}, ["complete"] * 2, "succeeded", id="a gang completes"),
        pytest.param({"stop": True}, [], "cancelled", id="submitted stopped"),
        pytest.param({"type": "service", "run_once": True}, ["complete"] * 2, None, id="service"),
    ],
)
def test_the_outcome(cluster, fields, reports, expected):
    run(cluster, batch(**fields))
    end(cluster, *reports)
    assert outcome(cluster) == expected


@pytest.mark.parametrize(("ending", "expected"), [("complete", "succeeded"), ("failed", "failed")])
def test_a_sysbatch_job_is_judged_by_each_node(cluster, ending, expected):
    cluster.register_nodes([node("b")])
    run(cluster, job("work", type="sysbatch"))
    end(cluster, ending, "complete")
    run(cluster, job("work", type="sysbatch", priority=60))
    assert outcome(cluster) == expected


def test_a_retry_that_succeeds_makes_up_for_the_failure(cluster, clock):
    run(cluster, batch(retries=1))
    end(cluster, "failed", "complete")
    clock.advance(HOUR)
    cluster.settle()
    end(cluster, "complete")
    assert outcome(cluster) == "succeeded"


def test_an_alarm_that_nothing_waits_for_does_not_delay_the_end(cluster):
    run(cluster, batch(retries=1))
    end(cluster, "failed", "complete")
    run(cluster, batch(retries=1, config={"mended": True}))
    end(cluster, "complete", "complete")
    assert outcome(cluster) == "succeeded"


def test_nor_does_that_of_a_node_that_has_come_back(cluster):
    patient = DisconnectStrategy(lost_after=HOUR, replace=False)
    run(cluster, batch(group={"disconnect": patient}))
    end(cluster, "running", "running")
    cluster.set_node_status("a", "disconnected")
    cluster.settle()
    cluster.set_node_status("a", "ready")
    report(cluster, live(cluster, "work"), "complete")
    assert outcome(cluster) == "succeeded"


@pytest.mark.parametrize(
    ("reports", "expected"),
    [(["complete"] * 2, "succeeded"), (["failed"] * 2, "failed"), (["failed"], "cancelled")],
)
def test_a_stop_cancels_only_what_has_not_ended_and_collection_changes_nothing(
    cluster, reports, expected
):
    run(cluster, batch())
    end(cluster, *reports)
    cluster.tag_version("work", "kept")
    cluster.stop_job("work")
    assert outcome(cluster) is None
    cluster.settle()
    report(cluster, cluster.allocations("work"), "complete")
    assert outcome(cluster) == expected
    cluster.collect_garbage(force=True)
    cluster.evaluate("work")
    cluster.settle()
    kept = [each.outcome for each in cluster.allocations("work")]
    assert (kept, outcome(cluster)) == (["succeeded"] * reports.count("complete"), expected)


def test_a_new_version_is_judged_afresh(cluster):
    run(cluster, batch())
    end(cluster, "complete", "complete")
    run(cluster, batch(count=3))
    assert [each.outcome for each in cluster.job_versions("work")] == [None, None]
    end(cluster, "failed")
    assert outcome(cluster) == "failed"
    cluster.stop_job("work", purge=True)
    run(cluster, batch(count=1))
    end(cluster, "complete")
    assert outcome(cluster) == "succeeded"


def test_reaching_max_runtime_fails(cluster, clock):
    run(cluster, batch(max_runtime=HOUR))
    clock.advance(HOUR)
    cluster.settle()
    assert outcome(cluster) == "failed"
    assert {each.outcome for each in cluster.allocations("work")} == {"failed"}


@pytest.mark.parametrize(("run_once", "expected"), [(False, None), (True, "failed")])
def test_a_lost_node_fails_only_what_is_not_run_again(cluster, run_once, expected):
    run(cluster, batch(run_once=run_once))
    cluster.set_node_status("a", "down")
    cluster.settle()
    assert outcome(cluster) == expected


def test_what_a_drain_stops_has_not_succeeded_whatever_it_reports(cluster, clock):
    run(cluster, batch())
    end(cluster, "complete")
    cluster.drain_node("a", deadline=HOUR)
    clock.advance(HOUR)
    cluster.settle()
    report(cluster, cluster.allocations("work"), "complete")
    summary = cluster.job_summary("work")["main"]
    assert (outcome(cluster), summary.complete, summary.interrupted) == ("cancelled", 2, 1)


@pytest.mark.parametrize(("run_once", "expected"), [(False, "succeeded"), (True, "cancelled")])
def test_an_evicted_allocation_must_run_again(cluster, run_once, expected):
    config = attrs.evolve(cluster.scheduler_config(), preempt_service=True)
    cluster.set_scheduler_config(config)
    run(cluster, batch(count=1, priority=10, run_once=run_once))
    run(cluster, job("urgent", cpu=4000, priority=90))
    report(cluster, cluster.allocations("work"), "complete")
    assert [each.outcome for each in cluster.allocations("work")] == ["cancelled"]
    cluster.stop_job("urgent")
    cluster.settle()
    report(cluster, cluster.allocations("urgent"), "complete")
    end(cluster, "complete")
    assert outcome(cluster) == expected


def test_a_job_is_judged_once_however_many_reports_it_gets(cluster, monkeypatch):
    judged, judge = [], summaries.job_outcome
    monkeypatch.setattr(summaries, "job_outcome", lambda *a: judged.append(1) or judge(*a))
    run(cluster, batch(count=40))
    while live(cluster, "work"):
        end(cluster, "complete")
    assert (outcome(cluster), len(judged)) == ("succeeded", 1)


def test_the_event_of_a_jobs_end_has_its_outcome(cluster):
    run(cluster, batch(count=1))
    end(cluster, "failed")
    events = [event for commit in cluster.commits(kinds=["job"]) for event in commit.events]
    assert [each.value.outcome for each in events] == [None, None, "failed"]


def test_wait_returns_once_all_have_ended(cluster):
    run(cluster, batch("good", 1), batch("bad", 1))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(cluster.wait, ["good", "bad"], timeout=60)
        end(cluster, "complete", name="good")
        with pytest.raises(TimedOut, match='job "bad" has not ended'):
            cluster.wait(["good", "bad"], timeout=0.01)
        end(cluster, "failed", name="bad")
        assert waiting.result() == {"good": "succeeded", "bad": "failed"}
    assert cluster.wait([]) == {}


@pytest.mark.parametrize(
    ("ids", "error", "words"),
    [
        (["work", "nobody"], NotFound, '"nobody"'),
        (["web"], Conflict, "is a service job"),
        (["parent"], Conflict, "only launches other jobs"),
        ("work", InvalidInput, "the list of job IDs"),
    ],
)
def test_wait_refuses_what_would_never_end(cluster, ids, error, words):
    run(cluster, batch(), job("web"), batch("parent", parameterized=Parameterized()))
    with pytest.raises(error, match=words):
        cluster.wait(ids)


def test_wait_does_not_hang_inside_a_batch(cluster):
    run(cluster, batch())
    with cluster.batch(), pytest.raises(Conflict, match="batch is open"):
        cluster.wait(["work"])


def test_a_purge_ends_a_wait(cluster):
    run(cluster, batch())
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(cluster.wait, ["work"], timeout=60)
        cluster.stop_job("work", purge=True)
        assert isinstance(waiting.exception(), NotFound)


@pytest.mark.parametrize("order", [sorted, reversed, lambda ids: random.Random(1).sample(ids, 100)])
def test_few_ends_wake_a_wait_in_whatever_order_they_come(cluster, order):
    ids = [f"job-{number:03}" for number in range(100)]
    run(cluster, *(batch(each, 1) for each in ids))
    topics = set()
    for each in order(ids):
        with pytest.raises(TimedOut) as waiting:
            cluster.wait(ids, timeout=0)
        topics.update(waiting.value.topics)
        cluster.stop_job(each)
        cluster.settle()
    assert len(topics) < 15


def test_progress_gives_only_what_has_changed(cluster):
    run(cluster, batch(count=5))
    first = cluster.job_progress("work")
    assert (len(first.allocations), [each.status for each in first.evaluations]) == (4, ["blocked"])
    with pytest.raises(TimedOut):
        cluster.job_progress("work", first.index, timeout=0)
    end(cluster, "complete")
    then = cluster.job_progress("work", first.index)
    assert [(each.index, each.outcome) for each in then.allocations] == [
        (0, "succeeded"),
        (4, None),
    ]
