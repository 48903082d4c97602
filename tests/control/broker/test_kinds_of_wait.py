"""For each kind of waiting, a change wakes only those whom it could help."""

from datetime import timedelta

import attrs
import pytest

from steppe.control import Cluster
from steppe.structs import (
    Constraint,
    CSIVolume,
    DeviceRequest,
    Gang,
    Network,
    Port,
    Queue,
    Report,
    Resources,
    SchedulerConfig,
    VolumeRequest,
)
from support.cluster import csi, gpus, job, live, node, placed, report, run

WAITERS = [f"w{n}" for n in range(6)]
BIG = {"cpu": 64_000, "memory": 65_536}


def asking(name, count=1, *, n=0, resources=None, **fields):
    """A batch job, whose size differs with `n`."""
    spec = job(name, count, type="batch", **fields)
    wanted = Resources(**{"memory": 200 - n} | (resources or {"cpu": 100 - n}))
    task = attrs.evolve(spec.groups[0].tasks[0], resources=wanted)
    return attrs.evolve(spec, groups=[attrs.evolve(spec.groups[0], tasks=[task])])


def cards(**fields):
    return {"resources": {"devices": [DeviceRequest(**{"name": "gpu"} | fields)]}}


def port(number=0):
    return {"group": {"networks": [Network(ports=[Port("web", static=number)])]}}


def host_volume(name, **fields):
    return {
        "group": {"volumes": {"v": VolumeRequest(name="v", type="host", source=name, **fields)}}
    }


def on(value):
    return {"constraints": [Constraint("${meta.disk}", "=", value)]}


A100 = gpus(1, attributes={"memory": "1000 MiB"})
SCARCE = {
    "cards": ({"devices": gpus(1)}, lambda n: cards()),
    "shares": ({"devices": gpus(1)}, lambda n: cards(millicores=900 - n)),
    "card memory": ({"devices": A100}, lambda n: cards(memory=900 - n)),
    "one model": (
        {"devices": [*gpus(1), *gpus(1, name="T4")]},
        lambda n: cards(name="nvidia/gpu/T4"),
    ),
    "a static port": ({}, lambda n: port(80)),
    "dynamic ports": ({"min_dynamic_port": 2000, "max_dynamic_port": 2000}, lambda n: port()),
    "bandwidth": ({}, lambda n: {"resources": {"networks": [Network(mbits=900 - n)]}}),
    "cores": ({}, lambda n: {"resources": {"cores": 3}}),
    "a licence": (
        {"named": {"licence": 20}},
        lambda n: {"resources": {"named": {"licence": 20 - n}}},
    ),
    "a claim": ({}, lambda n: {"group": csi("v")}),
    "a sole writer": (
        {"host_volumes": {"data": {"path": "/data"}}},
        lambda n: host_volume("data", access_mode="single-node-single-writer"),
    ),
    "a gang's cards": ({"devices": gpus(3)}, lambda n: cards() | {"count": 2, "gang": Gang()}),
}


@pytest.mark.parametrize("preempts", [False, True])
@pytest.mark.parametrize("kind", SCARCE)
def test_only_the_end_of_its_holder_wakes_those_who_want_something(cluster, tries, kind, preempts):
    has, wants = SCARCE[kind]
    cluster.set_scheduler_config(SchedulerConfig(preempt_batch=preempts))
    cluster.register_nodes([node("a", csi_plugins={"ebs": {}}, **BIG | has)])
    cluster.register_volume(CSIVolume(id="v", plugin_id="ebs"))
    run(cluster, asking("other", 2), asking("holder", **wants(0)))
    run(cluster, *(asking(name, n=n, **wants(n)) for n, name in enumerate(WAITERS)))
    assert {each.job_id for each in cluster.evaluations(status="blocked")} == {*WAITERS}
    tries.clear()
    report(cluster, live(cluster, "other")[:1], "complete")
    assert tries == (WAITERS if preempts and "gang" in kind else [])
    report(cluster, live(cluster, "holder"), "complete")
    assert [name for name in WAITERS if live(cluster, name)] == ["w0"]


@pytest.mark.parametrize("kind", ["a claim", "a sole writer"])
def test_once_a_volume_is_taken_again_its_other_waiters_are_not_tried(cluster, tries, kind):
    has, wants = SCARCE[kind]
    cluster.register_nodes([node("a", csi_plugins={"ebs": {}}, **BIG | has)])
    cluster.register_volume(CSIVolume(id="v", plugin_id="ebs"))
    run(cluster, *(asking(name, n=n, **wants(n)) for n, name in enumerate(WAITERS)))
    for at, holder in enumerate(WAITERS[:-1]):
        tries.clear()
        report(cluster, live(cluster, holder), "complete")
        assert tries == WAITERS[at + 1 : at + 3]
        assert len(live(cluster, WAITERS[at + 1])) == 1


PINNED = {
    "a constraint": ({"meta": {"disk": "ssd"}}, on("ssd")),
    "a datacenter": ({"datacenter": "west"}, {"datacenters": ["w*"]}),
    "a pool": ({"pool": "gpu"}, {"node_pool": "gpu"}),
    "a host volume": ({"host_volumes": {"data": {"path": "/data"}}}, host_volume("data")),
    "a plugin": ({}, {"group": csi("v", "multi-node-multi-writer")}),
}


@pytest.mark.parametrize("kind", PINNED)
def test_room_on_a_node_that_it_cannot_use_wakes_nobody(cluster, tries, kind):
    has, wants = PINNED[kind]
    cluster.register_nodes([node("b")])
    run(cluster, asking("other"))
    cluster.register_nodes([node("a", max_allocs=1, **{"csi_plugins": {"ebs": {}}} | has)])
    cluster.register_volume(CSIVolume(id="v", plugin_id="ebs"))
    run(cluster, *(asking(name, n=n, **wants) for n, name in enumerate(["holder", *WAITERS])))
    tries.clear()
    report(cluster, live(cluster, "other"), "complete")
    assert tries == []
    report(cluster, live(cluster, "holder"), "complete")
    assert (tries[0], placed(cluster, "w0")) == ("w0", {"a": 1})


OWN_NODE = {
    "a constraint": lambda name: ({"meta": {"disk": name}}, on(name)),
    "a host volume": lambda name: ({"host_volumes": {name: {"path": "/v"}}}, host_volume(name)),
}


@pytest.mark.parametrize("kind", OWN_NODE)
def test_a_new_node_wakes_only_the_job_that_it_suits(cluster, tries, kind):
    cluster.register_nodes([node("a")])
    run(cluster, *(asking(name, **OWN_NODE[kind](name)[1]) for name in WAITERS))
    tries.clear()
    cluster.register_nodes([node("b", **OWN_NODE[kind]("w3")[0])])
    cluster.settle()
    assert (tries, placed(cluster, "w3")) == (["w3"], {"b": 1})


def test_a_new_volume_wakes_only_its_job_and_a_new_node_or_queue_none(cluster, tries):
    cluster.register_nodes([node("a", csi_plugins={"ebs": {}})])
    run(cluster, *(asking(name, group=csi(name)) for name in WAITERS))
    tries.clear()
    cluster.register_nodes([node("b", csi_plugins={"ebs": {}})])
    cluster.apply_queues([Queue(name="ci")])
    cluster.register_volume(CSIVolume(id="w3", plugin_id="ebs"))
    cluster.settle()
    assert (tries, len(live(cluster, "w3"))) == (["w3"], 1)


@pytest.mark.parametrize(
    "rule",
    [Constraint(operator="distinct_hosts"), Constraint("${node.datacenter}", "distinct_property")],
)
def test_a_job_that_keeps_apart_waits_for_its_own_allocations(cluster, tries, rule):
    cluster.register_nodes([node("a")])
    run(cluster, asking("other"), *(asking(name, 2, constraints=[rule]) for name in WAITERS))
    tries.clear()
    report(cluster, live(cluster, "other"), "complete")
    assert tries == []
    report(cluster, live(cluster, "w3"), "complete")
    assert (tries, placed(cluster, "w3")) == (["w3"], {"a": 1})


def test_freed_room_counts_with_that_of_the_victims_of_each_priority(cluster, tries):
    cluster.set_scheduler_config(SchedulerConfig(preempt_batch=True))
    cluster.register_nodes([node("a")])
    held = {"low": 10, "middle": 50, "high": 90, "ending": 90}
    run(cluster, *(job(name, type="batch", priority=each) for name, each in held.items()))
    run(cluster, *(job(f"p{each}", cpu=3000, type="batch", priority=each) for each in (30, 70)))
    tries.clear()
    report(cluster, live(cluster, "ending"), "complete")
    assert (placed(cluster, "p70"), "p30" in tries) == ({"a": 1}, False)


def test_a_process_sees_the_waits_that_another_has_stored_and_ended(tmp_path, clock):
    path = tmp_path / "steppe.db"
    with Cluster.open(path, clock=clock) as first, Cluster.open(path, clock=clock) as second:
        first.register_nodes([node("a", max_allocs=1)])
        run(first, asking("holder"), asking("w0"))
        second.stop_job("w0")
        run(second, asking("w1"))
        report(first, live(first, "holder"), "complete")
        assert (placed(first, "w0"), placed(first, "w1")) == ({}, {"a": 1})


def test_an_event_is_not_lost_when_the_log_is_trimmed_before_it_is_handled(cluster, clock):
    cluster.register_nodes([node("a", max_allocs=1)])
    run(cluster, asking("holder"), asking("w0"))
    cluster.report([Report(live(cluster, "holder")[0].id, "complete")])
    reported = cluster.index
    clock.advance(timedelta(days=2))
    cluster.collect_garbage()
    with cluster._engine.snapshot() as snapshot:
        assert snapshot.trimmed_index >= reported
    cluster.settle()
    assert placed(cluster, "w0") == {"a": 1}


def test_a_long_backlog_is_served_in_order_with_no_try_in_vain(cluster, tries):
    """It is long enough for the columns to be read afresh on the way."""
    names = [f"w{n}" for n in range(150)]
    cluster.register_nodes([node("a", max_allocs=1)])
    run(cluster, *(asking(name, n=n % 50, priority=50 + n % 2) for n, name in enumerate(names)))
    order = names[1::2] + names[::2]
    tries.clear()
    for name in order:
        report(cluster, live(cluster, name), "complete")
    assert tries == order[1:]
