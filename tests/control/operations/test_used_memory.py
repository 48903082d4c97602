"""A device group's `used_memory`: new work respects it, and nothing else changes."""

import io
import random

import attrs
import pytest

from steppe.jobspec import load_nodes
from steppe.structs import Affinity, DeviceRequest, InvalidInput, Queue, SchedulerConfig
from steppe.structs.nomad.api_nodes import node_json
from support.cluster import commit, gpus, job, live, node, planned, run

PREFERS = [Affinity("${device.model}", "=", "A100")]


def machine(name="a", **used):
    cards = gpus(2, ids=["x", "y"], attributes={"memory": "16000 MiB"}, used_memory=used)
    return node(name, cpu=64_000, devices=cards)


def asking(name, affinities=(), priority=50, queue="", **part):
    devices = [DeviceRequest("gpu", affinities=affinities, **part)]
    return job(name, cpu=100, devices=devices, type="batch", priority=priority, queue=queue)


def cards(cluster, job_id):
    return [c for a in live(cluster, job_id) for c in a.resources.tasks["app"].devices[0].ids]


@pytest.mark.parametrize("affinities", [(), PREFERS], ids=["on columns", "by trying"])
@pytest.mark.parametrize(
    ("used", "part", "expected"),
    [
        ({"x": 10_000}, {"memory": 6000}, ["x"]),
        ({"x": 10_001}, {"memory": 6000}, ["y"]),
        ({"x": 10_001, "y": 99_000}, {"memory": 6000}, []),
        ({"x": 8001}, {"millicores": 500}, ["y"]),
        ({"x": 1}, {}, ["y"]),
        ({"x": 1, "y": 1}, {}, []),
        ({"x": 1, "y": 1}, {"millicores": 1000, "memory": 15_000}, ["x"]),
    ],
)
def test_new_work_respects_it(cluster, used, part, expected, affinities):
    cluster.register_nodes([machine(**used)])
    run(cluster, asking("new", affinities, **part))
    assert cards(cluster, "new") == expected
    assert bool(expected) or "something else uses" in str(cluster.explain("new"))


def test_it_is_never_refused_and_evicts_nobody(cluster):
    cluster.register_nodes([machine()])
    run(cluster, asking("part", memory=9000), asking("whole"))
    before = cluster.allocations()
    cluster.register_nodes([machine(x=50_000, y=50_000)])
    run(cluster, asking("whole", priority=51))
    assert [(a.id, a.terminal) for a in cluster.allocations()] == [(a.id, False) for a in before]


@pytest.mark.parametrize("queue", ["", "team"])
@pytest.mark.parametrize("memory", [4000, 9000, None], ids=["beside others", "alone", "whole"])
def test_lowering_it_wakes_what_waits(cluster, queue, memory):
    cluster.apply_queues([Queue(name="team")])
    cluster.register_nodes([machine(x=8000, y=16_000)])
    run(cluster, asking("first", memory=5000), asking("next", queue=queue, memory=memory))
    assert cards(cluster, "next") == []
    cluster.register_nodes([machine(x=1000, y=16_000 if memory else 0)])
    cluster.settle()
    assert cards(cluster, "next") == ["x" if memory else "y"]


@pytest.mark.parametrize(("memory", "victims"), [(3000, 0), (7000, 1), (11_000, 2), (11_001, 0)])
def test_preemption_takes_just_what_makes_room_beside_it(cluster, memory, victims):
    cluster.set_scheduler_config(SchedulerConfig(preempt_batch=True))
    cluster.register_nodes([machine(x=5000, y=16_000)])
    run(cluster, asking("one", memory=4000), asking("two", memory=4000))
    run(cluster, asking("urgent", priority=90, memory=memory))
    assert sum(each.terminal for each in cluster.allocations()) == victims
    assert cards(cluster, "urgent") == ["x"] * (memory <= 11_000)


@pytest.mark.parametrize("memory", [9000, None])
def test_the_applier_refuses_a_plan_from_before_it_rose(cluster, memory):
    cluster.register_nodes([machine()])
    plan = planned(cluster, asking("new", memory=memory))
    cluster.register_nodes([machine(x=8000)])
    assert [*commit(cluster, plan).rejections.values()] == ["device nvidia/gpu/A100 x exhausted"]


@pytest.mark.parametrize("algorithm", ["binpack", "fragmentation"])
@pytest.mark.parametrize("seed", range(3))
def test_a_job_is_placed_exactly_if_a_card_has_room(cluster, seed, algorithm):
    rng = random.Random(seed)
    cluster.set_scheduler_config(SchedulerConfig(algorithm=algorithm))
    cluster.register_nodes([machine(name) for name in "abcd"] + [node("plain")])
    for step in range(40):
        used = {card: rng.choice([0, 0, 3000, 9000, 20_000]) for card in "xy"}
        cluster.register_nodes([machine(rng.choice("abcd"), **used)])
        memory = rng.choice([None, 2000, 4000, 8000])
        free = {(n, c.id): c.free for n in "abcd" for c in cluster.node_usage(n).cards}
        wanted = memory or 16_000
        roomy = {k for k, f in free.items() if f.memory >= wanted and f.millicores >= wanted // 16}
        got = cluster.place(asking(f"j{step}", rng.choice([(), PREFERS]), memory=memory))
        assert bool(got) == bool(roomy)
        assert not got or (got.allocations[0].node_name, *cards(cluster, f"j{step}")) in roomy


def test_node_files_and_the_api_have_it():
    (found,) = load_nodes(
        io.BytesIO(b"""node "a" {
          cpu = 1000
          memory = 1000
          disk = 1000
          device "nvidia/gpu/A100" {
            ids         = ["x", "y"]
            used_memory = { x = 512 }
          }
        }""")
    )
    assert node_json(found)["NodeResources"]["Devices"][0]["UsedMemory"] == {"x": 512}


@pytest.mark.parametrize(("used", "words"), [({"z": 1}, "not an id"), ({"x": -1}, "-1")])
def test_what_cannot_be_is_refused(cluster, used, words):
    with pytest.raises(InvalidInput, match=words):
        machine(**used)
    group = attrs.evolve(machine().devices[0], used_memory=used)
    with pytest.raises(InvalidInput, match=words):
        cluster.register_nodes([attrs.evolve(machine(), devices=[group])])
