"""The order in which evaluations run, and when blocked ones wake."""

from datetime import timedelta

from steppe.control import Cluster
from steppe.control.applier.applier import Applied
from steppe.control.broker import worker
from steppe.structs import (
    Constraint,
    CSIVolume,
    DeviceRequest,
    Report,
    SchedulerConfig,
)
from support.cluster import csi, gpus, job, live, node, placed, report, run

SSD = [Constraint("${meta.disk}", "=", "ssd")]


def statuses(cluster, job_id):
    return [each.status for each in cluster.evaluations(job_id)]


def test_highest_priority_goes_first_and_then_the_oldest(cluster, tries):
    cluster.register_nodes([node("a")])
    priorities = {"old": 50, "low": 10, "new": 50, "high": 90}
    run(cluster, *(job(name, cpu=2000, priority=p) for name, p in priorities.items()))
    assert tries == ["high", "old", "new", "low"]
    assert [name for name in priorities if live(cluster, name)] == ["old", "high"]


def test_many_jobs_share_a_commit_and_see_each_others_bookings(cluster, tries):
    cluster.register_nodes([node("a", cpu=100_000, memory=10**6, disk=10**6)])
    with cluster.batch():
        for number in range(150):
            cluster.submit(job(f"j{number}"))
    assert cluster.settle() == 150
    assert len(tries) == 150
    assert {each.job_id for each in cluster.allocations()} == {f"j{n}" for n in range(100)}


def test_evaluations_that_queue_up_behind_one_are_merged(cluster):
    cluster.register_nodes([node("a")])
    run(cluster, *(job("web", count) for count in (1, 2, 3, 4)))
    assert statuses(cluster, "web") == ["complete", "canceled", "canceled", "complete"]
    reason = cluster.evaluations("web")[1].status_description
    assert reason == "canceled after more recent eval was processed"
    assert placed(cluster, "web") == {"a": 4}


def test_a_job_keeps_only_its_newest_blocked_evaluation(cluster):
    run(cluster, job("web"))
    run(cluster, job("web", 2))
    first, old, second, new = cluster.evaluations("web")
    assert (first.blocked_eval, second.blocked_eval) == (old.id, new.id)
    assert (old.status, new.status, new.previous_eval) == ("canceled", "blocked", second.id)
    assert old.status_description == 'existing blocked evaluation exists for job "web"'
    run(cluster, job("web", 0))
    assert cluster.evaluations(status="blocked") == []


def test_a_blocked_evaluation_blocks_again_under_its_id_until_all_is_placed(cluster):
    run(cluster, job("web", 6))
    (blocked,) = cluster.evaluations(status="blocked")
    cluster.register_nodes([node("a")])
    cluster.settle()
    assert cluster.evaluation(blocked.id).status == "blocked"
    assert cluster.job_summary("web")["main"].queued == 2
    cluster.register_nodes([node("b")])
    cluster.settle()
    assert statuses(cluster, "web") == ["complete", "complete"]
    assert cluster.job_summary("web")["main"].queued == 0


def test_freed_room_wakes_only_what_could_fit_and_the_best_first(cluster, tries):
    cluster.register_nodes([node("a")])
    run(cluster, job("busy", 4, type="batch"))
    waiting = [job("large", cpu=2000, priority=90), job("elsewhere", constraints=SSD, priority=90)]
    run(cluster, *waiting, job("old"), job("urgent", priority=70), job("new"))
    tries.clear()
    report(cluster, live(cluster, "busy")[:1], "complete")
    assert tries == ["urgent"]
    report(cluster, live(cluster, "busy")[:1], "complete")
    assert tries == ["urgent", "old"]


def test_waiting_work_goes_before_newer_work_of_the_same_priority(cluster):
    cluster.register_nodes([node("a")])
    run(cluster, job("busy", cpu=4000, type="batch"), job("waiting", cpu=4000))
    cluster.report([Report(live(cluster, "busy")[0].id, "complete")])
    run(cluster, job("newer", cpu=4000))
    assert (placed(cluster, "waiting"), placed(cluster, "newer")) == ({"a": 1}, {})


def test_jobs_of_one_shape_fail_together_and_write_nothing(cluster, tries):
    """Their waits test each of the two requests alone, and so the first must be tried."""
    cluster.register_nodes([node("a", devices=gpus(3))])
    run(cluster, job("cpu", type="batch"))
    asks = {"cpu": 100, "devices": [DeviceRequest("gpu")] * 2, "type": "batch"}
    run(cluster, *(job(f"gpu{n}", **asks) for n in range(20)))
    cluster.report([Report(live(cluster, "cpu")[0].id, "complete")])
    tries.clear()
    index = cluster.index
    assert cluster.next_due() is not None
    assert cluster.settle() == 0
    assert (tries, cluster.index, cluster.next_due()) == (["gpu1"], index, None)


def test_a_suitable_node_that_is_full_makes_every_such_job_wait_for_room(cluster):
    cluster.register_nodes([node("a")])
    run(cluster, job("busy", 2, cpu=2000, type="batch"))
    run(cluster, *(job(name, cpu=2000, constraints=SSD) for name in "xy"))
    cluster.register_nodes([node("a", meta={"disk": "ssd"})])
    cluster.settle()
    report(cluster, live(cluster, "busy"), "complete")
    assert placed(cluster, "x") == placed(cluster, "y") == {"a": 1}


def test_other_things_than_room_wake_blocked_work(cluster):
    sick = gpus(1, unhealthy=["a-A100-0"])
    cluster.register_nodes([node("a", devices=sick, csi_plugins={"ebs": {}}), node("b")])
    cluster.set_node_eligibility("b", False)
    run(cluster, job("low", cpu=3000, priority=10))
    steps = [
        (job("db", cpu=10, group=csi("v")), "register_volume", CSIVolume(id="v", plugin_id="ebs")),
        (
            job("gpu", cpu=10, devices=[DeviceRequest("gpu")]),
            "register_nodes",
            [node("a", devices=gpus(1), csi_plugins={"ebs": {}})],
        ),
        (job("high", cpu=3000), "set_scheduler_config", SchedulerConfig(preempt_service=True)),
        (job("wide", cpu=4000), "set_node_eligibility", "b", True),
    ]
    for spec, method, *arguments in steps:
        run(cluster, spec)
        assert not live(cluster, spec.id)
        getattr(cluster, method)(*arguments)
        cluster.settle()
        assert live(cluster, spec.id), method


def test_room_that_appears_between_the_snapshot_and_the_commit_is_not_missed(cluster):
    cluster.register_nodes([node("a")])
    run(cluster, job("busy", cpu=4000, type="batch"), job("hopeless", constraints=SSD))
    evaluation, runner = cluster.submit(job("web")).evaluation, cluster._worker
    with cluster._engine.snapshot() as snapshot:
        plan = runner.propose(runner.context(snapshot, evaluation, evaluation.create_time))
    cluster.report([Report(live(cluster, "busy")[0].id, "complete")])
    with cluster._engine.transaction() as tx:
        tx.head["woken_index"] = tx.index  # as another process would, with nothing that fits
        runner.apply(tx, plan)
    cluster.settle()
    assert placed(cluster, "web") == {"a": 1}


def test_pending_delayed_and_blocked_evaluations_survive_a_restart(tmp_path, clock):
    def reopened():
        return Cluster.open(tmp_path / "steppe.db", clock=clock)

    with reopened() as cluster:
        cluster.register_nodes([node("a")])
        run(cluster, job("delayed"), job("blocked", constraints=SSD))
        report(cluster, live(cluster, "delayed"), "failed")
        cluster.submit(job("pending"))
        cluster.register_nodes([node("b", meta={"disk": "ssd"})])
    with reopened() as cluster:
        cluster.settle()
        assert [len(live(cluster, each)) for each in ("pending", "blocked", "delayed")] == [1, 1, 0]
        assert cluster.next_due() == clock.now() + timedelta(seconds=30)
    clock.advance(timedelta(seconds=30))
    with reopened() as cluster:
        cluster.settle()
        assert len(live(cluster, "delayed")) == 1


def test_a_job_whose_plans_keep_being_refused_is_tried_again_a_minute_later(
    cluster, clock, monkeypatch, tries
):
    cluster.register_nodes([node("a")])
    apply = worker.Worker.apply_all
    with monkeypatch.context() as patch:
        patch.setattr(
            worker.Worker,
            "apply_all",
            lambda s, t, p: apply(s, t, p) if p[0].empty else [Applied()],
        )
        run(cluster, job("web"))
    failed, blocked = cluster.evaluations("web")
    assert (len(tries), failed.status_description) == (5, "maximum attempts reached (5)")
    assert (blocked.status, blocked.triggered_by) == ("blocked", "max-plan-attempts")
    clock.advance(timedelta(minutes=1))
    cluster.settle()
    assert placed(cluster, "web") == {"a": 1}


def test_work_placed_under_an_outdated_priority_can_be_evicted_in_the_same_settle(cluster):
    cluster.register_nodes([node("a")])
    cluster.set_scheduler_config(SchedulerConfig(preempt_service=True))
    versions = [job("low", cpu=4000, priority=priority) for priority in (90, 10)]
    run(cluster, *versions, job("high", cpu=4000, priority=70))
    assert (placed(cluster, "high"), placed(cluster, "low")) == ({"a": 1}, {})


def test_priority_holds_however_many_evaluations_are_ahead(cluster):
    run(cluster, job("noisy", 0, priority=95), job("low", cpu=4000, priority=10))
    with cluster.batch():
        cluster.register_nodes([node("a")])
        for _ in range(130):
            cluster.evaluate("noisy")
        cluster.submit(job("high", cpu=4000, priority=90))
    cluster.settle()
    assert (placed(cluster, "high"), placed(cluster, "low")) == ({"a": 1}, {})


def test_many_stops_share_a_round_and_wake_each_waiting_job_once(cluster, tries):
    cluster.register_nodes([node("a", simulated=True)])
    run(cluster, *(job(f"j{number}", cpu=400) for number in range(10)))
    run(cluster, job("waiting", 20, cpu=400, type="batch"))
    for number in range(10):
        cluster.stop_job(f"j{number}")
    tries.clear()
    cluster.settle()
    assert tries.count("waiting") == 1
