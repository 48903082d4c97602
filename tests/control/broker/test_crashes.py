"""A scheduler, a plan or a timer that raises must not stop the others."""

from contextlib import nullcontext
from datetime import timedelta

import pytest

from steppe.control.broker import worker
from steppe.control.watchers import launches
from steppe.scheduler import BatchScheduler
from steppe.structs import Periodic, StoreError
from support.cluster import job, live, node, placed, report, run


@pytest.fixture(params=["alone", "in a batch"])
def settle(request):
    """The command line always settles in a batch."""

    def settle(cluster):
        with cluster.batch() if request.param == "in a batch" else nullcontext():
            cluster.settle()

    return settle


@pytest.fixture(params=["scheduler", "applier"])
def broken(request, monkeypatch):
    """The IDs of the batch jobs for which it raises. The applier does so after writing."""
    ids, schedule, apply = {"bad"}, BatchScheduler.schedule, worker.apply_plans

    def scheduling(self, context):
        if context.evaluation.job_id in ids:
            raise ZeroDivisionError("no plan")
        return schedule(self, context)

    def applying(tx, plans, new_id):
        applied = apply(tx, plans, new_id)
        if any(plan.evaluation.job_id in ids and plan.placed for plan in plans):
            assert tx.table.index == tx.index  # so the node table has to be taken back too
            raise ZeroDivisionError("no plan")
        return applied

    if request.param == "scheduler":
        monkeypatch.setattr(BatchScheduler, "schedule", scheduling)
    else:
        monkeypatch.setattr(worker, "apply_plans", applying)
    return ids


def test_three_tries_and_then_a_follow_up(connect, clock, broken, settle, caplog):
    cluster = connect()
    cluster.register_nodes([node("a")])
    for name, priority in (("first", 55), ("bad", 52), ("last", 50)):
        cluster.submit(job(name, type="batch", priority=priority))
    for seconds in (1, 20, 60):
        settle(cluster)
        assert sorted(each.job_id for each in cluster.allocations()) == ["first", "last"]
        assert (cluster.next_due() - clock.now(), cluster.check()) == (timedelta(0, seconds), [])
        clock.advance(timedelta(seconds=seconds))
        cluster.close()
        cluster = connect()
    failed, follow_up = cluster.evaluations("bad")
    reason = "evaluation reached delivery limit (3): ZeroDivisionError('no plan')"
    assert (failed.status, failed.status_description) == ("failed", reason)
    assert follow_up.triggered_by == "failed-follow-up"
    assert [each.exc_info[0] for each in caplog.records] == [ZeroDivisionError] * 3
    broken.clear()
    settle(cluster)
    assert placed(cluster, "bad") == {"a": 1}


def test_a_blocked_evaluation_that_raised_once_can_block_again(cluster, advance, broken):
    cluster.register_nodes([node("a")])
    run(cluster, job("busy", 2, type="batch", cpu=2000), job("big", 2, type="batch", cpu=2000))
    broken.add("big")
    report(cluster, live(cluster, "busy")[:1], "complete")
    broken.clear()
    advance(cluster, seconds=1)
    assert (placed(cluster, "big"), cluster.next_due()) == ({"a": 1}, None)
    report(cluster, live(cluster, "busy"), "complete")
    assert placed(cluster, "big") == {"a": 2}


@pytest.mark.parametrize("broken", ["scheduler"], indirect=True)
def test_a_purged_job_gets_no_follow_up(cluster, advance, broken):
    cluster.submit(job("bad", type="batch"))
    cluster.stop_job("bad", purge=True)
    advance(cluster, seconds=21)
    assert [each.status for each in cluster.evaluations("bad")] == ["canceled", "failed"]


def test_a_timer_that_raises_is_put_off_and_undone(cluster, clock, monkeypatch, settle, caplog):
    hourly = {"type": "batch", "periodic": Periodic(crons=["@hourly"])}
    run(cluster, *(job(name, **hourly) for name in ("a", "bad", "c")))
    cluster.register_nodes([node("n", heartbeat_ttl="61m")])
    clock.advance(timedelta(minutes=61))
    launch = launches.launch

    def faulty(tx, parent, *arguments):
        done = launch(tx, parent, *arguments)
        return done if parent.id != "bad" else 1 / 0

    with monkeypatch.context() as patch:
        patch.setattr(launches, "launch", faulty)
        settle(cluster)
    assert [each.parent_id for each in cluster.jobs() if each.parent_id] == ["a", "c"]
    assert cluster.node("n").status == "down"
    assert [each.levelname for each in caplog.records if each.name == "steppe"] == ["ERROR"]
    assert cluster.next_due() == clock.now() + timedelta(minutes=1)
    clock.advance(timedelta(minutes=1))
    settle(cluster)
    assert len(cluster.jobs(parent_id="bad")) == 1


def test_a_fault_of_the_store_reaches_the_caller_and_uses_no_try(cluster, monkeypatch, settle):
    def full(*_):
        raise StoreError("the disk is full")

    evaluation = cluster.submit(job("web")).evaluation
    monkeypatch.setattr(worker, "apply_plans", full)
    with pytest.raises(StoreError, match="disk is full"):
        settle(cluster)
    assert cluster.evaluations() == [evaluation]
