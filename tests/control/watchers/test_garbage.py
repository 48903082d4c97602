"""What is collected and when, and that collecting changes no later decision."""

import random
from contextlib import nullcontext, suppress
from datetime import timedelta

import pytest

from steppe.control.values import Collected
from steppe.control.watchers import garbage
from steppe.state.tables.garbage import Ages, jobs_with_old_parts
from steppe.structs import (
    CSIVolume,
    Parameterized,
    Periodic,
    Report,
    ReschedulePolicy,
    SteppeError,
    UpdateStrategy,
)
from steppe.structs.agents import AGENT_ID
from support.cluster import csi, job, live, node, placed, report, run

AT_ONCE = UpdateStrategy(max_parallel=0)
NEVER = {"reschedule": ReschedulePolicy()}
ONCE = {"reschedule": ReschedulePolicy(attempts=1, interval=timedelta(minutes=10))}


def stored(cluster):
    reads = ("jobs", "allocations", "evaluations", "deployments", "nodes")
    return {name: len(getattr(cluster, name)()) for name in reads}


def scaled_down(cluster):
    run(cluster, job("web", 2, update=AT_ONCE))
    cluster.scale_job("web", "main", 1)


def superseded_batch(cluster):
    run(cluster, job("work", type="batch", config={"run_for": "0s"}))
    run(cluster, job("work", type="batch"))


def finished_batch(cluster):
    run(cluster, job("work", type="batch", config={"run_for": "0s"}))


def failed_batch(cluster):
    run(cluster, job("work", type="batch", group=NEVER))
    report(cluster, live(cluster, "work"), "failed")


def finished_beside_an_agent(cluster):
    cluster.register_nodes([node("b", attributes={AGENT_ID: "1"}, cpu=1)])
    finished_batch(cluster)


def stopped(cluster, *, purge=False):
    run(cluster, job("web"))
    cluster.stop_job("web", purge=purge)


def updated(cluster):
    run(cluster, job("web"))
    run(cluster, job("web", cpu=500))


def stopped_parent(cluster):
    cluster.submit(job("cron", type="batch", periodic=Periodic(crons=["@daily"])))
    cluster.stop_job("cron")


@pytest.mark.parametrize(
    ("story", "kind", "hours", "left"),
    [
        (scaled_down, "allocations", 1, 1),
        (lambda cluster: run(cluster, job("web", 0)), "evaluations", 1, 0),
        (superseded_batch, "allocations", 24, 1),
        (superseded_batch, "evaluations", 24, 1),
        (finished_batch, "jobs", 4, 0),
        (finished_batch, "allocations", 4, 0),
        (finished_batch, "evaluations", 4, 0),
        (failed_batch, "jobs", 72, 0),
        (finished_beside_an_agent, "jobs", 72, 0),
        (finished_beside_an_agent, "allocations", 72, 0),
        (stopped, "jobs", 4, 0),
        (stopped, "allocations", 1, 0),
        (stopped, "deployments", 1, 0),
        (lambda cluster: stopped(cluster, purge=True), "allocations", 1, 0),
        (lambda cluster: stopped(cluster, purge=True), "evaluations", 1, 0),
        (stopped_parent, "jobs", 4, 0),
        (updated, "deployments", 1, 1),
        (lambda cluster: cluster.set_node_status("a", "down"), "nodes", 24, 0),
    ],
)
@pytest.mark.parametrize("forced", [False, True])
def test_what_goes_at_which_age(cluster, advance, story, kind, hours, left, forced):
    cluster.register_nodes([node("a", simulated=True)])
    story(cluster)
    advance(cluster, minutes=0 if forced else hours * 60 - 5)
    before = stored(cluster)
    assert before[kind] > left
    if forced:
        collected, after = cluster.collect_garbage(), stored(cluster)
        assert collected == Collected(**{name: before[name] - after[name] for name in before})
    else:
        advance(cluster, minutes=5)
    assert stored(cluster)[kind] == left


@pytest.mark.parametrize("ending", ["complete", "failed"])
@pytest.mark.parametrize(("hours", "runs"), [(3, 0), (24, 2)])
def test_a_job_that_is_submitted_each_night_runs_each_night(cluster, advance, ending, hours, runs):
    cluster.register_nodes([node("a", attributes={AGENT_ID: "1"})])
    run(cluster, nightly := job("work", 2, type="batch", group=NEVER))
    first, second = live(cluster, "work")
    report(cluster, [first], "complete")
    report(cluster, [second], ending)
    advance(cluster, hours=hours)
    assert len(cluster.plan(nightly).placed) == runs
    run(cluster, nightly)
    assert (len(live(cluster, "work")), len(cluster.allocations("work"))) == (runs, 2 + runs)


def half_finished(cluster, kind="batch"):
    cluster.register_nodes([node("b")])
    run(cluster, job("work", 2 if kind == "batch" else 1, type=kind))
    report(cluster, live(cluster, "work")[:1], "complete")


def unconfirmed(cluster):
    run(cluster, job("web"))
    report(cluster, live(cluster, "web"), "running")
    cluster.stop_job("web")


def failed(cluster, policy=None):
    run(cluster, job("web", update=AT_ONCE, group=policy))
    report(cluster, live(cluster, "web"), "failed")


def exited(cluster):
    """Its successor is to inherit its name, and has no node yet."""
    run(cluster, job("web", update=AT_ONCE))
    cluster.set_node_eligibility("a", False)
    report(cluster, live(cluster, "web"), "complete")


def tagged(cluster):
    run(cluster, job("web", 0))
    cluster.tag_version("web", "keep")
    cluster.stop_job("web")


def failed_deployment(cluster):
    run(cluster, job("web", cpu=9000))
    cluster.fail_deployment(cluster.deployments("web")[0].id)


def lost_with_no_room(cluster):
    run(cluster, job("web", update=AT_ONCE))
    cluster.set_node_status("a", "down")


def deployed(cluster):
    run(cluster, job("web"))
    cluster.report([Report(live(cluster, "web")[0].id, "running", True)])


@pytest.mark.parametrize(
    ("story", "kind"),
    [
        (half_finished, "allocations"),
        (lambda cluster: half_finished(cluster, "sysbatch"), "allocations"),
        (unconfirmed, "allocations"),
        (unconfirmed, "jobs"),
        (failed, "allocations"),
        (lambda cluster: failed(cluster, NEVER), "allocations"),
        (exited, "allocations"),
        (lost_with_no_room, "allocations"),
        (tagged, "jobs"),
        (lambda cluster: run(cluster, job("web", 0)), "jobs"),
        (
            lambda cluster: run(cluster, job("t", type="batch", parameterized=Parameterized())),
            "jobs",
        ),
        (lambda cluster: run(cluster, job("big", type="batch", cpu=9000)), "jobs"),
        (failed_deployment, "deployments"),
        (deployed, "deployments"),
        (lambda cluster: None, "nodes"),
    ],
)
def test_what_even_force_leaves(cluster, story, kind):
    cluster.register_nodes([node("a")])
    story(cluster)
    cluster.settle()
    before = stored(cluster)[kind]
    cluster.collect_garbage()
    assert stored(cluster)[kind] == before > 0


def test_a_down_node_stays_while_it_holds_anything(cluster):
    cluster.register_nodes([node("a")])
    run(cluster, job("web"))
    cluster.set_node_status("a", "down")
    assert cluster.collect_garbage().nodes == 0
    cluster.settle()
    assert cluster.collect_garbage().nodes == 1


def test_a_service_with_no_attempt_left_is_not_revived(cluster, advance):
    cluster.register_nodes([node("a")])
    failed(cluster, ONCE)
    advance(cluster, seconds=5)
    report(cluster, live(cluster, "web"), "failed")
    advance(cluster, days=2)
    cluster.evaluate("web")
    cluster.settle()
    assert [each.client_status for each in cluster.allocations("web")] == ["failed"]


def test_a_failed_deployment_still_replaces_what_ended(cluster):
    cluster.register_nodes([node("a")])
    run(cluster, job("web"))
    cluster.fail_deployment(cluster.deployments("web")[0].id)
    report(cluster, live(cluster, "web"), "complete")
    cluster.collect_garbage()
    cluster.evaluate("web")
    cluster.settle()
    assert placed(cluster, "web") == {"a": 1}


def test_one_that_never_started_gives_up_its_room_its_claim_and_its_plugin(cluster):
    cluster.register_nodes([node("a", csi_plugins={"ebs": {}})])
    cluster.register_volume(CSIVolume(id="data", plugin_id="ebs"))
    run(cluster, job("old", cpu=4000, group=csi("data")))
    cluster.stop_job("old")
    run(cluster, job("new", cpu=4000, group=csi("data")))
    assert (placed(cluster, "new"), cluster.collect_garbage().allocations) == ({}, 1)
    cluster.settle()
    assert placed(cluster, "new") == {"a": 1}
    cluster.set_node_status("a", "down")
    cluster.settle()
    cluster.collect_garbage()
    assert cluster.csi_plugins() == {}


def test_status_and_summary_outlive_what_they_count(cluster):
    cluster.register_nodes([node("a", simulated=True)])
    run(cluster, job("web", 2))
    run(cluster, job("web", 0))
    cluster.collect_garbage()
    assert (cluster.allocations(), cluster.evaluations()) == ([], [])
    assert (cluster.job("web").status, cluster.job_summary("web")["main"].complete) == ("dead", 2)


def test_settle_collects_at_most_every_five_minutes_whoever_calls_it(connect, advance):
    with connect() as cluster:
        run(cluster, job("web", 0))
        advance(cluster, minutes=59)
    advance(cluster := connect(), minutes=4)
    assert (len(cluster.evaluations()), cluster.next_due()) == (1, None)
    advance(cluster, minutes=1)
    assert cluster.evaluations() == []


def test_jobs_that_are_old_but_at_rest_are_not_even_read(cluster, clock, advance):
    cluster.register_nodes([node("a")])
    deployed(cluster)
    half_finished(cluster)
    run(cluster, job("done", type="batch"))
    report(cluster, live(cluster, "done"), "complete")
    for hours in (2, 24):
        advance(cluster, hours=hours)
        with cluster._engine.snapshot() as snapshot:
            assert jobs_with_old_parts(snapshot, clock.now(), Ages()) == []


@pytest.mark.parametrize("in_batch", [False, True])
def test_a_job_that_raises_does_not_keep_the_others(cluster, monkeypatch, caplog, in_batch):
    run(cluster, *(job(name, 0, type="batch") for name in ("a", "bad", "c")))
    collect = garbage._collect_job

    def faulty(tx, key, ages):
        counts = collect(tx, key, ages)
        return counts if key[1] != "bad" else 1 / 0

    monkeypatch.setattr(garbage, "_collect_job", faulty)
    with cluster.batch() if in_batch else nullcontext():
        assert cluster.collect_garbage().jobs == 2
    assert [each.id for each in cluster.jobs()] == ["bad"]
    assert 'job "bad" raised' in caplog.text


def test_another_process_catches_up_although_the_log_was_trimmed(connect, advance):
    behind, ahead = connect(), connect()
    behind.register_nodes([node(name, simulated=True) for name in ("gone", "a")])
    run(behind, job("old", 2, cpu=4000))
    ahead.purge_node("gone")
    ahead.stop_job("old", purge=True)
    ahead.register_nodes([node("b", simulated=True)])
    ahead.settle()
    advance(ahead, hours=25)
    advance(ahead, hours=25)
    assert ahead.commits() == []
    run(behind, job("new", 3, cpu=4000))
    assert (placed(behind, "new"), behind.check()) == ({"a": 1, "b": 1}, [])


def spec(chance):
    kind = chance.choice(["service", "service", "batch", "system", "sysbatch"])
    fields = {"type": kind, "cpu": chance.choice([900, 1500])}
    if kind == "service":
        fields["update"] = chance.choice([AT_ONCE, UpdateStrategy(), UpdateStrategy(canary=1)])
    if kind in ("service", "batch"):
        return job(kind, chance.randint(1, 3), group=chance.choice([None, NEVER, ONCE]), **fields)
    return job(kind, **fields)


def stir(cluster, chance, advance):
    name = chance.choice("abc")
    jobs = [each.id for each in cluster.jobs()] or ["none"]
    allocs = [a for a in cluster.allocations() if a.client_status in ("pending", "running")]
    some = chance.sample(allocs, min(len(allocs), 2))
    steps = [
        *[lambda: cluster.submit(spec(chance))] * 3,
        lambda: cluster.report(Report(each.id, "running", True) for each in allocs),
        lambda: report(cluster, [each for each in allocs if each.terminal], "complete"),
        *[lambda: report(cluster, some, chance.choice(["failed", "complete"]))] * 2,
        lambda: cluster.stop_job(chance.choice(jobs), purge=chance.random() < 0.5),
        lambda: cluster.set_node_status(name, chance.choice(["down", "ready"])),
        lambda: cluster.register_nodes([node(name)]),
        lambda: cluster.drain_node(name, deadline=timedelta(seconds=chance.choice([-1, 60]))),
        lambda: cluster.cancel_drain(name),
        lambda: advance(cluster, minutes=chance.choice([1, 15])),
    ]
    with suppress(SteppeError):
        chance.choice(steps)()
    cluster.settle()


def decisions(cluster, job_id):
    plan = cluster.plan(cluster.job(job_id))
    news = [(each.name, each.job.version, each.canary) for each in plan.placed]
    return sorted(news), {each.id for each in plan.stopped if each.client_status == "running"}


@pytest.mark.parametrize("seed", range(6))
def test_collecting_changes_no_decision(cluster, advance, seed):
    chance = random.Random(seed)
    cluster.register_nodes(map(node, "abc"))
    for _ in range(12):
        for _ in range(4):
            stir(cluster, chance, advance)
        # What is stopped but unconfirmed would free room by being collected.
        ending = [a for a in cluster.allocations() if a.terminal and a.client_status == "pending"]
        report(cluster, ending, "complete")
        before = {each.id: decisions(cluster, each.id) for each in cluster.jobs()}
        cluster.collect_garbage()
        after = {each.id: decisions(cluster, each.id) for each in cluster.jobs()}
        assert (after, cluster.check()) == ({key: before[key] for key in after}, [])
    assert cluster.commits(limit=10_000)
