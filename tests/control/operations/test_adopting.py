"""`adopt`: work that already runs is recorded as it is, and never overbooks."""

import attrs
import pytest

from steppe.scheduler import GenericScheduler
from steppe.structs import (
    Allotment,
    Capability,
    Conflict,
    Constraint,
    CSIVolume,
    DeviceRequest,
    Gang,
    InvalidInput,
    Network,
    NotFound,
    Port,
    Queue,
    Report,
)
from support.cluster import csi, gpus, job, live, node, placed, report, run

CARDS = gpus(2, ids=["c0", "c1"], attributes={"memory": "16 GiB"})
HTTP = {"networks": [Network(ports=[Port("http")])]}


@pytest.fixture
def cluster(cluster):
    cluster.register_nodes([node("a", devices=CARDS), node("b")])
    return cluster


@pytest.mark.parametrize("kind", ["service", "batch", "system", "sysbatch"])
def test_evaluations_leave_it_alone_on_an_ineligible_node(cluster, advance, kind):
    for name in "ab":
        cluster.set_node_eligibility(name, False)
    alloc = cluster.adopt(job("web", type=kind), node="a")
    assert (alloc.node_name, alloc.client_status, alloc.adopted) == ("a", "running", True)
    assert alloc.task_states["app"].state == "running"
    cluster.evaluate("web")
    advance(cluster, hours=2)
    assert cluster.allocations("web") == [alloc]
    assert (cluster.job("web").status, cluster.deployments("web")) == ("running", [])
    assert cluster.node_usage("a").booked.cpu == 1000


def test_it_is_a_fact_whatever_the_constraints_say(cluster):
    alloc = cluster.adopt(job("web", constraints=[Constraint("${meta.rack}", "=", "9")]), node="b")
    cluster.settle()
    assert live(cluster, "web") == [alloc]


def test_each_call_fills_one_slot_and_the_scheduler_the_rest(cluster):
    web = job("web", 3)
    cluster.set_node_eligibility("b", False)
    assert [cluster.adopt(web, node="b").index for _ in range(2)] == [0, 1]
    cluster.settle()
    assert placed(cluster, "web") == {"b": 2, "a": 1}
    with pytest.raises(Conflict, match="lacks no allocation"):
        cluster.adopt(web, node="b")


def test_it_ends_the_wait_and_the_deployment_of_a_blocked_job(cluster):
    for name in "ab":
        cluster.set_node_eligibility(name, False)
    run(cluster, job("web"))
    alloc = cluster.adopt(job("web"), node="b")
    cluster.report([Report(alloc.id, "running", healthy=True)])
    cluster.settle()
    assert (cluster.open_evaluations("web"), cluster.job_summary("web")["main"].queued) == ([], 0)
    assert [each.status for each in cluster.deployments("web")] == ["successful"]


def test_a_gang_is_adopted_member_by_member(cluster, advance):
    cluster.apply_queues([Queue(name="team")])
    gang = job("train", 2, type="batch", gang=Gang(), queue="team")
    with cluster.batch():
        members = [cluster.adopt(gang, node=name) for name in "ab"]
    advance(cluster, minutes=5)
    assert cluster.allocations("train") == members
    assert cluster.queue_status(name="team")[0].resources["cpu"].held == 2000


def test_it_is_replaced_like_any_other_once_it_is_lost(cluster):
    cluster.adopt(job("web"), node="b")
    cluster.set_node_status("b", "down")
    cluster.settle()
    assert [(each.node_name, each.adopted) for each in live(cluster, "web")] == [("a", False)]


def test_it_has_the_cards_and_ports_that_are_named(cluster):
    sick = [CARDS[0] | {"unhealthy": ["c1"], "used_memory": {"c1": 16_000}}]
    cluster.register_nodes([node("a", devices=sick)])
    web = job("web", devices=[DeviceRequest("gpu")], group=HTTP)
    alloc = cluster.adopt(web, node="a", devices=["c1"], ports={"http": 8080})
    assert alloc.resources.tasks["app"].devices[0].ids == ("c1",)
    assert [(each.label, each.value) for each in alloc.resources.ports] == [("http", 8080)]
    cluster.settle()
    assert live(cluster, "web") == [alloc]


WHOLE, HALF = [DeviceRequest("gpu")], [DeviceRequest("gpu", memory=8192)]


@pytest.mark.parametrize(
    ("spec", "options", "error", "words"),
    [
        (job("new", cpu=3001), {}, Conflict, "cpu: it needs 3,001, and finds 3,000 of 4,000 free"),
        (job("new", devices=HALF), {"devices": ["c0"]}, Conflict, "on c0"),
        (job("new", group=HTTP), {"ports": {"http": 80}}, Conflict, "80"),
        (job("new", group=csi("data")), {}, Conflict, "data"),
        (job("new", group=csi("absent")), {}, Conflict, "absent"),
        (job("new", cpu=600, queue="small", type="batch"), {}, Conflict, "limit"),
        (job("new", datacenters=["far"]), {}, Conflict, "datacenter: it needs far"),
        (job("new", stop=True), {}, Conflict, "stopped"),
        (job("first", 2), {}, Conflict, "differs from the stored job"),
        (job("new"), {"node": "b"}, Conflict, "the node is down"),
        (job("new"), {"node": "z"}, NotFound, "no node"),
        (job("new", devices=WHOLE), {}, InvalidInput, "asks for: 1, not 0"),
        (job("new", devices=WHOLE), {"devices": ["c7"]}, InvalidInput, 'has no "c7"'),
        (job("new", devices=WHOLE), {"devices": "c1"}, InvalidInput, "must be a sequence"),
        (job("new", devices=[DeviceRequest("gpu", 2)]), {"devices": ["c1"] * 2}, Conflict, "c1"),
        (job("new", group=HTTP), {"ports": {"htp": 81}}, InvalidInput, 'did you mean "http"'),
        (job("new"), {"group": "other"}, InvalidInput, "groups: main"),
    ],
)
def test_a_refusal_changes_nothing(cluster, spec, options, error, words):
    cluster.register_nodes([node("a", devices=CARDS, csi_plugins={"ebs": {}})])
    modes = [Capability("single-node-writer", "file-system")]
    cluster.register_volume(CSIVolume(id="data", plugin_id="ebs", capabilities=modes))
    cluster.apply_queues([Queue(name="small", cpu=Allotment(limit=500))])
    cluster.set_node_status("b", "down")
    first = job("first", devices=WHOLE, group=HTTP | csi("data"))
    cluster.adopt(first, node="a", devices=["c0"], ports={"http": 80})
    index = cluster.index
    with cluster.batch(), pytest.raises(error, match=words):
        cluster.adopt(spec, **{"node": "a"} | options)
    assert (cluster.index, [each.id for each in cluster.jobs()]) == (index, ["first"])


def test_it_does_not_mix_tenants(cluster):
    cluster.adopt(job("one", exclusive_by="tenant", meta={"tenant": "x"}), node="b")
    with pytest.raises(Conflict, match="tenant"):
        cluster.adopt(job("plain"), node="b")
    assert cluster.adopt(job("two", meta={"tenant": "x"}), node="b").node_name == "b"


def test_a_process_that_lacks_the_stores_rules_does_not_adopt(connect):
    connect(checks=[lambda query: ()]).register_nodes([node("a")])
    with pytest.raises(Conflict, match="this process cannot"):
        connect().adopt(job("web"), node="a")


def test_room_that_is_being_released_is_not_free(cluster):
    old = cluster.adopt(job("old", cpu=4000), node="b")
    cluster.stop_job("old")
    cluster.settle()
    with pytest.raises(Conflict, match="cpu"):
        cluster.adopt(job("new"), node="b")
    report(cluster, [old], "complete")
    assert cluster.adopt(job("new"), node="b").waits_for == ()


def test_a_scheduler_cannot_pass_its_work_off_as_adopted(connect, caplog):
    class Forger:
        attempts = 1

        def schedule(self, context):
            plan = GenericScheduler().schedule(context)
            forged = {a.node_id: [attrs.evolve(a, adopted=True)] for a in plan.placed}
            return attrs.evolve(plan, node_allocation=forged)

    cluster = connect(schedulers={"service": Forger()})
    cluster.register_nodes([node("a")])
    run(cluster, job("web"))
    assert (cluster.allocations(), "must not adopt" in caplog.text) == ([], True)
