"""A small gang of mixed shapes is placed whenever some arrangement fits, as brute force tells."""

import random
from collections import Counter
from itertools import combinations_with_replacement, product

import pytest

from steppe import mock
from steppe.structs import (
    Constraint,
    DeviceRequest,
    Gang,
    Job,
    Network,
    Port,
    Resources,
    Task,
    TaskGroup,
    TopologyRule,
)
from steppe.structs.node import CardPolicy
from support.cluster import gpus, live, node, placed, run
from support.queues import FABRIC, configure, evicted, gpu_node, queue, task, waiting

ONE_TO_A_RACK = Constraint("${meta.rack}", "distinct_property")
RULES = {
    "none": {},
    "port": {"networks": [Network(ports=[Port("http", static=80)])]},
    "hosts": {"constraints": [Constraint(operator="distinct_hosts")]},
    "racks": {"constraints": [ONE_TO_A_RACK]},
    "together": {"topology": TopologyRule("fabric", required="rack")},
}


def members(name, count, cpu, cards=0, rule="none"):
    resources = Resources(cpu=cpu, devices=[DeviceRequest("gpu", cards)] if cards else [])
    tasks = [Task(name="app", driver="exec", resources=resources)]
    return TaskGroup(name=name, count=count, tasks=tasks, meta={"rule": rule}, **RULES[rule])


def gang_of(*groups, **fields):
    return Job(id="g", type="batch", gang=Gang(), groups=groups, **fields)


def add_nodes(cluster, *sizes):
    cluster.apply_queues(topologies=[FABRIC])
    cluster.register_nodes(
        gpu_node(f"n{at}", cards, cpu=cpu, meta={"block": "b", "rack": f"r{at // 2}"})
        for at, (cpu, cards) in enumerate(sizes)
    )


def is_valid(sizes, groups, homes):
    cpu, cards, ports = Counter(), Counter(), Counter()
    for group, own in zip(groups, homes, strict=True):
        wants, rule = group.tasks[0].resources, group.meta["rule"]
        racks = {at // 2 for at in own}
        spread = {"hosts": len(set(own)), "racks": len(racks)}.get(rule, len(own))
        if spread < len(own) or (rule == "together" and len(racks) > 1):
            return False
        for at in own:
            cpu[at] += wants.cpu
            cards[at] += sum(each.count for each in wants.devices)
            ports[at] += rule == "port"
    return all(cpu[n] <= c and cards[n] <= g and ports[n] <= 1 for n, (c, g) in enumerate(sizes))


def tight_case(seed):
    """Nodes that are cut to one arrangement, which its rules or a shave may then spoil."""
    dice, count = random.Random(seed), 2 + seed % 3
    groups = [
        members(
            name,
            dice.randint(1, 3),
            dice.choice([200, 300, 500, 700]),
            dice.choice([0, 0, 1, 2]),
            dice.choice([*RULES, "none", "none", "none"]),
        )
        for name in "xyz"[: dice.randint(2, 3)]
    ]
    sizes = [[100, 0] for _ in range(count)]
    for group in groups:
        for size in dice.choices(sizes, k=group.count):
            size[0] += group.tasks[0].resources.cpu
            size[1] += sum(each.count for each in group.tasks[0].resources.devices)
    dice.choice(sizes)[0] -= dice.choice([0, 0, 50])
    options = (combinations_with_replacement(range(count), each.count) for each in groups)
    return sizes, groups, any(is_valid(sizes, groups, each) for each in product(*options))


@pytest.mark.parametrize("way", ["free", "preempting", "reclaiming"])
@pytest.mark.parametrize("seed", [*range(24), 46])
def test_it_is_placed_exactly_if_it_can_be(cluster, seed, way):
    sizes, groups, can_fit = tight_case(seed)
    add_nodes(cluster, *sizes)
    cluster.apply_queues([queue("low", cpu=queue("").gpu), queue("own", -1)])
    configure(cluster, preempt_batch=True)
    queued = way == "reclaiming"
    if way != "free":
        run(
            cluster, task("filler", "low" * queued, 0, sum(c // 100 for c, _ in sizes), priority=10)
        )

    run(cluster, gang_of(*groups, queue="own" * queued))

    homes = [
        [int(a.node_name[1:]) for a in live(cluster, "g") if a.group == g.name] for g in groups
    ]
    assert [len(each) for each in homes] == [each.count * can_fit for each in groups]
    assert is_valid(sizes, groups, homes)
    assert can_fit or not evicted(cluster)


def test_the_largest_first_would_take_the_room_of_the_others(cluster):
    add_nodes(cluster, (7000, 0), (7000, 0))
    run(cluster, gang_of(members("big", 2, 3000), members("small", 4, 2000)))
    assert placed(cluster, "g") == {"n0": 3, "n1": 3}


def asking(name, count, cpu, device):
    resources = Resources(cpu=cpu, devices=[device])
    tasks = [Task(name="app", driver="exec", resources=resources)]
    return TaskGroup(name=name, count=count, tasks=tasks)


@pytest.mark.parametrize("in_queue", ["", "own"])
@pytest.mark.parametrize("policy", list(CardPolicy))
def test_parts_of_cards_are_arranged_on_one_node(cluster, policy, in_queue):
    cluster.register_nodes([node("a", devices=gpus(2, policy=policy))])
    cluster.apply_queues([queue("own", -1)])
    big = asking("big", 2, 100, DeviceRequest("gpu", millicores=400))
    small = asking("small", 4, 100, DeviceRequest("gpu", millicores=300))
    run(cluster, gang_of(big, small, queue=in_queue))
    assert placed(cluster, "g") == {"a": 6}


@pytest.mark.parametrize("model", "AB")
def test_a_member_that_takes_any_card_leaves_the_model_that_another_needs(cluster, model):
    cluster.register_nodes([node("a", devices=[*gpus(1, name="A"), *gpus(1, name="B")])])
    choosy = asking("choosy", 1, 100, DeviceRequest(f"nvidia/gpu/{model}"))
    run(cluster, gang_of(asking("any", 1, 1000, DeviceRequest("gpu")), choosy))
    assert placed(cluster, "g") == {"a": 2}


def test_an_arrangement_may_span_a_thousand_nodes(cluster):
    workers = [node(f"w{at}", cpu=2000, memory=6500) for at in range(1049)]
    both, lead = node("both", cpu=4000, memory=6500), node("lead", cpu=16000, memory=5900)
    cluster.register_nodes([*workers, both, lead])
    groups = [
        TaskGroup(name=name, count=count, tasks=[Task(name="app", driver="exec", resources=needs)])
        for name, count, needs in (
            ("lead", 1, Resources(cpu=3900, memory=1000)),
            ("work", 1050, Resources(cpu=1500, memory=6000)),
        )
    ]
    run(cluster, gang_of(*groups))
    assert len(live(cluster, "g")) == 1051


def test_the_arrangement_is_found_among_many_nodes_that_are_no_help(cluster):
    add_nodes(cluster, *[(1000 + at, 0) for at in range(300)], (7000, 0), (7000, 0))
    groups = members("big", 2, 3000), members("small", 4, 2000), members("tiny", 3, 500)
    run(cluster, gang_of(*groups))
    assert len(live(cluster, "g")) == 9


@pytest.mark.parametrize(
    "groups",
    [
        pytest.param([members("x", 2, 4000), members("y", 1, 3500)], id="each sum passes"),
        pytest.param([members("x", 2, 100, rule="racks")], id="too few racks"),
    ],
)
@pytest.mark.parametrize("in_queue", ["", "own"])
def test_one_that_no_arrangement_could_hold_never_fits(cluster, groups, in_queue):
    add_nodes(cluster, (7000, 0), (7000, 0))
    cluster.apply_queues([queue("own", -1)])
    run(cluster, gang_of(*groups, queue=in_queue))
    assert waiting(cluster, "g").reason == "never_fits"
    assert "full now" not in str(cluster.explain("g"))
    assert cluster.queue_status("own")[0].resources["cpu"].demand == 0


def test_one_that_needs_more_licences_than_there_are_never_fits(cluster):
    cluster.register_nodes(gpu_node(name, named={"cad": 3}) for name in "ab")
    run(cluster, mock.with_resources(gang_of(members("x", 3, 100)), named={"cad": 2}))
    assert waiting(cluster, "g").reason == "never_fits"
