"""Whatever waits is woken by whatever could unblock it, and whatever exits is replaced."""

from datetime import timedelta

import attrs
import pytest

from steppe.structs import (
    Allotment,
    DisconnectStrategy,
    Gang,
    HostVolume,
    Namespace,
    Queue,
    ReschedulePolicy,
    UpdateStrategy,
    VolumeRequest,
)
from steppe.structs import CSIVolume as Volume
from support.cluster import csi, job, live, node, placed, report, run
from support.queues import configure, queue

EVERYWHERE = pytest.mark.parametrize("kind", ["system", "sysbatch"])
ANY_TYPE = pytest.mark.parametrize("kind", ["service", "batch", "system", "sysbatch"])
SCRATCH = {"volumes": {"v": VolumeRequest(source="scratch")}}


def storage_node(name, **plugin):
    return node(name, csi_plugins={"ebs": plugin})


@ANY_TYPE
def test_by_its_csi_volume_in_its_own_namespace(cluster, kind):
    cluster.apply_namespace(Namespace(name="lab"))
    cluster.register_nodes([storage_node("a")])
    run(cluster, job("j", type=kind, namespace="lab", group=csi("data")))
    for namespace, count in (("default", 0), ("lab", 1)):
        cluster.register_volume(Volume(id="data", plugin_id="ebs", namespace=namespace))
        cluster.settle()
        assert len(cluster.allocations("j", namespace="lab")) == count


@EVERYWHERE
def test_by_a_host_volume_on_one_more_node(cluster, kind):
    cluster.register_nodes([node("a"), node("b")])
    cluster.register_volume(HostVolume(name="scratch", node_id="a"))
    run(cluster, job("j", type=kind, group=SCRATCH))
    assert cluster.evaluations(status="blocked") == []

    cluster.register_volume(HostVolume(name="scratch", node_id="b"))
    cluster.settle()
    assert placed(cluster, "j") == {"a": 1, "b": 1}


@ANY_TYPE
@pytest.mark.parametrize("source", ["data", "other"], ids=["a writer", "the last attachment"])
def test_by_the_end_of_a_claim(cluster, kind, source):
    cluster.register_nodes([storage_node("a", max_volumes=1)])
    for name in ("data", "other"):
        cluster.register_volume(Volume(id=name, plugin_id="ebs"))
    run(cluster, job("first", type="batch", group=csi(source)))
    run(cluster, job("j", type=kind, group=csi("data")))
    assert not live(cluster, "j")

    report(cluster, live(cluster, "first"), "complete")
    assert placed(cluster, "j") == {"a": 1}


@ANY_TYPE
def test_by_a_controller_in_another_pool(cluster, kind):
    cluster.register_nodes([storage_node("a", requires_controller=True)])
    cluster.register_volume(Volume(id="data", plugin_id="ebs"))
    run(cluster, job("j", type=kind, group=csi("data")))
    assert not live(cluster, "j")

    cluster.register_nodes([attrs.evolve(storage_node("b", controller=True), pool="storage")])
    cluster.settle()
    assert placed(cluster, "j") == {"a": 1}


@ANY_TYPE
@pytest.mark.parametrize("change", ["queue", "job"])
def test_by_a_victim_that_is_no_longer_protected(cluster, kind, change):
    cluster.register_nodes([node("a", simulated=True)])
    configure(cluster, preempt_service=True, preempt_batch=True, preempt_sysbatch=True)
    shield = timedelta(days=1) if change == "queue" else None
    cluster.apply_queues([queue("q", -1, preempt_min_runtime=shield)])
    resident = job("low", cpu=4000, queue="q", priority=10, preemptible=change == "queue")
    run(cluster, resident)
    run(cluster, job("j", type=kind, priority=90))
    assert not live(cluster, "j")

    if change == "queue":
        cluster.apply_queues([queue("q", -1)])
    else:
        cluster.submit(attrs.evolve(resident, preemptible=True))
    cluster.settle()
    assert placed(cluster, "j") == {"a": 1}


def test_a_new_nodes_system_job_goes_before_the_work_that_waited_for_it(cluster):
    run(cluster, job("work", 4, type="batch"), job("agent", type="system"))
    cluster.register_nodes([node("a")])
    cluster.settle()
    assert (len(live(cluster, "agent")), len(live(cluster, "work"))) == (1, 3)


ENDINGS = [
    pytest.param({}, "complete", id="service"),
    pytest.param({"gang": Gang()}, "complete", id="gang"),
    pytest.param({"queue": "q"}, "complete", id="queued"),
    pytest.param({"group": {"reschedule": ReschedulePolicy()}}, "complete", id="no rescheduling"),
    pytest.param({"type": "system"}, "complete", id="system"),
    pytest.param({"type": "system"}, "failed", id="system that fails"),
]


@pytest.mark.parametrize(("fields", "status"), ENDINGS)
@pytest.mark.parametrize(("ran", "delay"), [(3600, 0), (10, 20)], ids=["old", "new"])
def test_what_should_run_for_ever_is_replaced_but_does_not_spin(
    cluster, clock, fields, status, ran, delay
):
    cluster.register_nodes([node("a", simulated=True)])
    cluster.apply_queues([queue("q", -1)])
    run(cluster, job("j", **fields))
    report(cluster, live(cluster, "j"), status)
    (first,) = live(cluster, "j")
    clock.advance(timedelta(seconds=ran))

    report(cluster, [first], status)
    assert len(live(cluster, "j")) == (not delay)
    clock.advance(timedelta(seconds=delay))
    cluster.settle()
    assert [each.name for each in live(cluster, "j")] == [first.name]


def test_many_that_exit_early_share_one_evaluation(cluster):
    cluster.register_nodes(node(name, simulated=True) for name in "abc")
    run(cluster, job("agent", type="system"))
    report(cluster, live(cluster, "agent"), "failed")
    for each in live(cluster, "agent"):
        report(cluster, [each], "failed")
    assert len(cluster.evaluations(status="pending")) == 1


@EVERYWHERE
def test_an_unknown_allocation_is_lost_on_time_and_frees_its_claim(cluster, advance, kind):
    cluster.register_nodes([attrs.evolve(storage_node("a"), simulated=True)])
    cluster.register_volume(Volume(id="data", plugin_id="ebs"))
    patient = {"disconnect": DisconnectStrategy(lost_after=timedelta(minutes=5))}
    run(cluster, job("j", type=kind, group=patient | csi("data")))
    cluster.set_node_status("a", "disconnected")

    advance(cluster, minutes=4)
    assert [each.client_status for each in cluster.allocations()] == ["unknown"]
    advance(cluster, minutes=1)
    assert [each.client_status for each in cluster.allocations()] == ["lost"]
    cluster.deregister_volume("data")  # which a claim would forbid


def test_a_paused_deployment_withdraws_its_demand_until_it_resumes(cluster):
    cluster.register_nodes([node("a")])
    cluster.apply_queues([queue("q")])
    run(cluster, job("web", 6, queue="q"))
    (deployment,) = cluster.deployments()
    for steer, demand in ((cluster.pause_deployment, 4000), (cluster.resume_deployment, 6000)):
        steer(deployment.id)
        cluster.settle()
        assert cluster.queue_status()[0].resources["cpu"].demand == demand


@pytest.mark.parametrize(
    "switch",
    [
        pytest.param(lambda c, on: c.set_node_status("a", "ready" if on else "down"), id="down"),
        pytest.param(lambda c, on: c.set_node_eligibility("a", on), id="ineligible"),
    ],
)
def test_a_sysbatch_job_that_has_run_nowhere_waits_for_a_node(cluster, switch):
    cluster.register_nodes([node("a")])
    switch(cluster, False)
    run(cluster, job("j", type="sysbatch"))
    assert cluster.job("j").status == "pending"
    switch(cluster, True)
    cluster.settle()
    assert placed(cluster, "j") == {"a": 1}


def test_by_a_repair_of_lower_priority_that_is_placed_just_before_its_turn(cluster):
    configure(cluster, preempt_batch=True)
    cluster.register_nodes(node(name, cpu=1000) for name in "ab")
    for priority in (20, 50):
        rules = {"update": UpdateStrategy(canary=1)}
        run(cluster, job("web", config={"v": priority}, priority=priority, group=rules))
    cluster.set_node_status(live(cluster, "web")[0].node_id, "down")
    cluster.settle()
    run(cluster, job("j", type="batch"))
    cluster.register_nodes([node("c", cpu=1000)])
    cluster.settle()
    assert placed(cluster, "j") == {"c": 1}


def test_a_gang_that_is_mended_during_a_failed_update_keeps_its_survivors(cluster):
    cluster.register_nodes([node("a", cpu=3000)])
    for count, cpu in ((3, 1000), (2, 2000)):
        run(cluster, job("g", count, cpu=cpu, gang=Gang(grace=timedelta(0))))
    cluster.fail_deployment(next(each.id for each in cluster.deployments() if each.active))
    cluster.settle()
    report(cluster, [each for each in live(cluster, "g") if each.index != 1], "complete")
    cluster.settle()
    assert {each.index: each.job.version for each in live(cluster, "g")} == {0: 1, 1: 0}


@pytest.mark.parametrize("how", ["stop", "raise"])
def test_a_repair_waits_for_the_limit_of_the_queue_that_its_job_has_left(cluster, advance, how):
    def limit(cpu):
        cluster.apply_queues([Queue(name="q", cpu=Allotment(quota=cpu, limit=cpu))])
        cluster.settle()

    cluster.register_nodes([node("a", cpu=8000)])
    limit(2000)
    rules = {"update": UpdateStrategy(canary=1)}
    run(cluster, job("web", queue="q", group=rules), job("other", type="batch", queue="q"))
    run(cluster, job("web", config={"v": 2}, group=rules))
    limit(1000)
    report(cluster, live(cluster, "web")[:1], "complete")
    advance(cluster, minutes=1)
    assert [each.job.version for each in live(cluster, "web")] == [1]

    cluster.stop_job("other") if how == "stop" else limit(2000)
    cluster.settle()
    report(cluster, [each for each in cluster.allocations("other") if each.terminal], "complete")
    assert [each.job.version for each in live(cluster, "web")] == [1, 0]


@ANY_TYPE
@pytest.mark.parametrize(("protected", "told"), [(3500, True), (500, False)])
def test_a_minimum_runtime_is_named_if_its_end_will_help(cluster, kind, protected, told):
    cluster.register_nodes([node("a", simulated=True)])
    configure(cluster, preempt_service=True, preempt_batch=True, preempt_sysbatch=True)
    cluster.apply_queues([queue("q", -1, preempt_min_runtime=timedelta(hours=1))])
    run(cluster, job("low", cpu=protected, queue="q", priority=10, preemptible=True))
    run(cluster, job("peer", cpu=4000 - protected, priority=90), job("j", type=kind, priority=90))
    until = live(cluster, "low")[0].create_time + timedelta(hours=1)
    words = f"within its minimum runtime (until {until:%Y-%m-%d %H:%M:%S} UTC)"
    assert (live(cluster, "j"), words in str(cluster.explain("j"))) == ([], told)
