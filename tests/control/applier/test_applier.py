"""Plans that were made on a snapshot, and meet a store that has since moved on."""

from datetime import timedelta

import attrs
import pytest

from steppe.structs import (
    Capability,
    CSIVolume,
    DeviceRequest,
    DisconnectStrategy,
    HostVolume,
    Network,
    Port,
    Report,
    Resources,
    SchedulerConfig,
    UpdateStrategy,
    VolumeRequest,
)
from support.cluster import (
    commit,
    csi,
    gpus,
    job,
    live,
    node,
    placed,
    planned,
    propose,
    report,
    run,
)


def reasons(applied):
    return list(applied.rejections.values())


def pinned(name):
    spec = job(name)
    task = attrs.evolve(spec.groups[0].tasks[0], resources=Resources(cores=1))
    return attrs.evolve(spec, groups=[attrs.evolve(spec.groups[0], tasks=[task])])


PORT = {"networks": [Network(ports=[Port("http", 80)])]}
SOLE = "single-node-single-writer"
SHARED = "multi-node-multi-writer"
SCRATCH = {"volumes": {"v": VolumeRequest(source="scratch", access_mode=SOLE)}}


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda name: job(name, cpu=3000), "cpu exhausted"),
        (lambda name: job(name, group=PORT), "port 192.0.2.1 80 exhausted"),
        (pinned, "core 0 exhausted"),
        (lambda name: job(name, devices=[DeviceRequest("gpu")]), "a-A100-0 exhausted"),
        (lambda name: job(name, group=csi("one")), "exhausted its available writer claims"),
        (lambda name: job(name, group=csi(name)), "cannot attach another volume"),
        (lambda name: job(name, group=SCRATCH), "already has a writer"),
    ],
)
def test_two_plans_cannot_both_have_the_same_thing(cluster, make, reason):
    cluster.register_nodes([node("a", devices=gpus(1), csi_plugins={"ebs": {"max_volumes": 1}})])
    for name in ("one", "first", "second"):
        cluster.register_volume(CSIVolume(id=name, plugin_id="ebs"))
    cluster.register_volume(
        HostVolume(name="scratch", node_id="a", capabilities=[Capability(SOLE)])
    )
    first, second = planned(cluster, make("first")), planned(cluster, make("second"))
    assert commit(cluster, first).evaluation.status == "complete"
    (found,) = reasons(commit(cluster, second))
    assert found.endswith(reason)
    assert cluster.allocations("second") == []
    assert cluster.evaluation(second.evaluation.id).status == "pending"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda c: c.purge_node("a"), "node does not exist"),
        (lambda c: c.set_node_status("a", "down"), "node is down and contains invalid updates"),
        (
            lambda c: c.set_node_status("a", "disconnected"),
            "node is disconnected and contains invalid updates",
        ),
        (lambda c: c.set_node_status("a", "initializing"), "node is not ready for placements"),
        (lambda c: c.set_node_eligibility("a", False), "node is not eligible"),
        (
            lambda c: c.register_nodes([node("a", devices=gpus(1, unhealthy=["a-A100-0"]))]),
            "device a-A100-0 is unhealthy or gone",
        ),
        (lambda c: c.register_nodes([node("a")]), "device a-A100-0 is unhealthy or gone"),
    ],
)
def test_a_rejected_node_loses_its_part_and_the_rest_commits(cluster, change, reason):
    cluster.register_nodes([node("a", devices=gpus(1)), node("b", devices=gpus(2))])
    plan = planned(cluster, job("web", 2, devices=[DeviceRequest("gpu")]))
    change(cluster)
    assert reasons(commit(cluster, plan)) == [reason]
    assert placed(cluster, "web") == {"b": 1}
    cluster.settle()
    assert placed(cluster, "web") == {"b": 2}
    assert sorted(each.index for each in live(cluster, "web")) == [0, 1]


def test_all_at_once_commits_nothing_after_one_rejection(cluster):
    cluster.register_nodes([node("a"), node("b")])
    plan = planned(cluster, job("web", 2, all_at_once=True))
    cluster.set_node_eligibility("a", False)
    index = cluster.index
    assert commit(cluster, plan).written == 0
    assert cluster.index == index


def test_a_successor_does_not_start_while_its_predecessors_stop_is_rejected(cluster):
    cluster.register_nodes([node("a"), node("b")])
    run(cluster, job("web", 1))
    (old,) = live(cluster, "web")
    cluster.stop_allocation(old.id)
    plan = planned(cluster, job("web", 2))
    successor, extra = sorted(plan.placed, key=lambda each: each.index)
    moved = {
        extra.node_id: [attrs.evolve(successor, node_id=extra.node_id)],
        old.node_id: [attrs.evolve(extra, node_id=old.node_id)],
    }
    cluster.set_node_eligibility(old.node_id, False)
    assert len(commit(cluster, attrs.evolve(plan, node_allocation=moved)).rejections) == 2
    assert [each.id for each in cluster.allocations("web")] == [old.id]


@pytest.mark.parametrize(
    "meanwhile",
    [
        pytest.param(lambda c, plan: commit(c, plan), id="the same evaluation ran"),
        pytest.param(lambda c, plan: c.submit(job("web", 3)), id="the job changed"),
        pytest.param(lambda c, plan: c.stop_job("web", purge=True), id="the job was purged"),
        pytest.param(
            lambda c, plan: commit(c, propose(c, c.evaluate("web"))), id="another plan placed it"
        ),
    ],
)
def test_a_stale_plan_is_refused_whole(cluster, meanwhile):
    cluster.register_nodes([node("a")])
    plan = planned(cluster, job("web", 2))
    meanwhile(cluster, plan)
    index = cluster.index
    assert commit(cluster, plan).stale
    assert cluster.index == index


@pytest.mark.parametrize(
    ("max_parallel", "healthy"),
    [pytest.param(0, True, id="at once"), pytest.param(1, None, id="a deployment asks afresh")],
)
def test_what_was_reported_since_the_snapshot_survives_an_update(cluster, max_parallel, healthy):
    cluster.register_nodes([node("a")])
    run(cluster, job("web", 2))
    first, second = live(cluster, "web")
    plan = planned(
        cluster, job("web", 2, priority=60, update=UpdateStrategy(max_parallel=max_parallel))
    )
    cluster.report([Report(first.id, "failed"), Report(second.id, "running", healthy=True)])
    cluster.stop_allocation(second.id)
    commit(cluster, plan)
    first, second = cluster.allocations("web")
    assert (first.client_status, first.task_states["app"].failed) == ("failed", True)
    assert (second.job.version, second.client_status, second.healthy) == (1, "running", healthy)
    assert second.migrate


def test_an_update_cannot_change_what_an_allocation_holds(cluster):
    cluster.register_nodes([node("a")])
    run(cluster, job("web"))
    (before,) = live(cluster, "web")
    plan = planned(cluster, job("web", priority=60))
    grown = attrs.evolve(plan.placed[0], resources=attrs.evolve(before.resources, disk=10**9))
    commit(cluster, attrs.evolve(plan, node_allocation={before.node_id: [grown]}))
    assert live(cluster, "web")[0].resources == before.resources


def test_an_ordinary_plan_leaves_releasing_room_alone(cluster):
    cluster.register_nodes([node("a")])
    late = planned(cluster, job("late", cpu=3000))
    commit(cluster, planned(cluster, job("early", cpu=3000)))
    commit(cluster, propose(cluster, cluster.stop_job("early")))
    assert reasons(commit(cluster, late)) == ["cpu exhausted"]


def test_a_successor_waits_only_for_what_is_in_its_way(cluster):
    cluster.register_nodes([node("a")])
    run(cluster, job("web", cpu=100, group=PORT), job("other", cpu=100), job("free", cpu=100))
    (old,) = live(cluster, "web")
    cluster.stop_job("other")
    run(cluster, job("web", cpu=200, group=PORT), job("free", cpu=200))
    assert live(cluster, "web")[0].waits_for == (old.id,)
    assert live(cluster, "free")[0].waits_for == ()


def test_a_new_writer_waits_for_its_predecessor_on_another_node(cluster):
    cluster.register_nodes(node(name, csi_plugins={"ebs": {}}) for name in "ab")
    cluster.register_volume(CSIVolume(id="data", plugin_id="ebs"))
    run(cluster, job("db", group=csi("data")))
    (old,) = live(cluster, "db")
    cluster.set_node_eligibility("a", False)
    run(cluster, job("db", cpu=200, group=csi("data")))
    (new,) = live(cluster, "db")
    assert (new.node_name, new.waits_for) == ("b", (old.id,))


def test_a_victim_that_has_already_ended_is_skipped(cluster):
    cluster.register_nodes([node("a")])
    cluster.set_scheduler_config(SchedulerConfig(preempt_service=True))
    run(cluster, job("low", 2, cpu=2000, priority=10, type="batch"))
    plan = planned(cluster, job("high", cpu=4000))
    done, running = live(cluster, "low")
    cluster.report([Report(done.id, "complete")])
    applied = commit(cluster, plan)
    assert [each.desired_status for each in cluster.allocations("low")] == ["run", "evict"]
    assert [(e.job_id, e.triggered_by) for e in applied.created] == [("low", "preemption")]
    assert live(cluster, "high")[0].waits_for == (running.id,)


def test_late_confirmations_cause_no_further_evictions(cluster):
    cluster.register_nodes([node("a"), node("b")])
    cluster.set_scheduler_config(SchedulerConfig(preempt_service=True))
    run(cluster, job("low", 2, cpu=4000, priority=10))
    run(cluster, *(job(f"high{n}", cpu=1000) for n in range(4)))
    (victim,) = (each for each in cluster.allocations("low") if each.terminal)
    newcomers = [each for n in range(4) for each in live(cluster, f"high{n}")]
    assert [each.waits_for for each in newcomers] == [(victim.id,)] * 4


def test_releasing_room_is_not_for_a_job_that_could_evict_nothing_useful(cluster):
    cluster.register_nodes([node("a")])
    cluster.set_scheduler_config(SchedulerConfig(preempt_service=True))
    run(cluster, job("equal", cpu=3000), job("small", cpu=100, priority=10))
    cluster.stop_job("equal")
    run(cluster, job("web", cpu=3000))
    assert placed(cluster, "web") == {}
    report(cluster, cluster.allocations("equal"), "complete")
    assert placed(cluster, "web") == {"a": 1}


def test_the_present_version_decides_whether_a_down_node_may_keep_an_allocation(cluster):
    cluster.register_nodes([node("a")])
    run(cluster, job("web"))
    report(cluster, live(cluster, "web"), "running")
    cluster.set_node_status("a", "down")
    patient = DisconnectStrategy(lost_after=timedelta(hours=1), replace=False)
    run(cluster, job("web", group={"disconnect": patient}))
    assert [each.client_status for each in cluster.allocations("web")] == ["unknown"]
    assert cluster.evaluations(status="failed") == []


def test_a_victim_whose_priority_rose_after_the_snapshot_is_spared(cluster):
    cluster.register_nodes([node("a")])
    cluster.set_scheduler_config(SchedulerConfig(preempt_service=True))
    run(cluster, job("low", cpu=4000, priority=10))
    plan = planned(cluster, job("high", cpu=4000))
    commit(cluster, planned(cluster, job("low", cpu=4000, priority=100)))
    assert reasons(commit(cluster, plan)) == ["a victim has changed since the snapshot"]
    assert [each.job.priority for each in live(cluster, "low")] == [100]


@pytest.mark.parametrize("racing", [False, True])
@pytest.mark.parametrize("modes", [(SHARED, "single-node-writer"), ("single-node-writer", SHARED)])
def test_writers_share_a_volume_only_if_each_asked_to(cluster, modes, racing):
    cluster.register_nodes([node("a", csi_plugins={"ebs": {}})])
    capabilities = [Capability(mode) for mode in modes]
    cluster.register_volume(CSIVolume(id="v", plugin_id="ebs", capabilities=capabilities))
    first, second = (job(name, group=csi("v", m)) for name, m in zip("xy", modes, strict=True))
    if racing:
        for plan in [planned(cluster, first), planned(cluster, second)]:
            commit(cluster, plan)
    run(cluster, first, second)
    assert (placed(cluster, "x"), placed(cluster, "y")) == ({"a": 1}, {})


def test_a_victim_on_a_node_that_the_job_cannot_use_opens_no_releasing_room(cluster):
    cluster.register_nodes([node("a", host_volumes={"scratch": {"path": "/s"}}), node("b")])
    cluster.set_scheduler_config(SchedulerConfig(preempt_service=True))
    run(cluster, job("equal", cpu=4000), job("low", cpu=4000, priority=10))
    cluster.stop_job("equal")
    run(cluster, job("web", group=SCRATCH))
    assert placed(cluster, "web") == {}
