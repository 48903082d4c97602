"""From blocked evaluations to the nodes that start."""

from collections import Counter
from datetime import timedelta

import pytest

from steppe.control import SimulatedProvider
from steppe.structs import (
    Allotment,
    ClusterLimit,
    Constraint,
    Gang,
    Level,
    Network,
    Port,
    Queue,
    Topology,
    TopologyRule,
    VolumeRequest,
    nodes_from_entries,
)
from support.capacity import Cloud, array, group, job, of, shape

PRICED = shape("small", 4, 0.20), shape("large", 16, 0.64)
BY_GROUP = Topology(name="t", levels=[Level("pg", "capacity.placement_group")])
IN_ONE_GROUP = TopologyRule("t", required="pg")


def unmet(plan):
    return [(each.job_id, each.count, each.reason) for each in plan.unmet]


def test_from_no_nodes_through_a_gang_and_back(cloud):
    cloud.has(array("gpu", shape("p8", 32, 25.0, gpus=8), max_count=4))
    provider = SimulatedProvider(cloud.cluster, boot_delay=timedelta(seconds=90))

    def step(seconds):
        cloud.at(seconds).capacity.scale(provider)
        states = Counter(str(node.state) for node in cloud.capacity.status().nodes)
        return states, len(cloud.cluster.nodes()), len(cloud.running("train"))

    cloud.run(job("train", group(count=3, gpus=8, run_for="1h"), gang=Gang()))
    assert cloud.cluster.evaluations("train", status="blocked")
    assert step(0) == step(89) == ({"booting": 3}, 0, 0)
    assert step(90) == step(3689) == ({"ready": 3}, 3, 3)
    assert step(3690) == step(3989) == ({"ready": 3}, 3, 0)
    assert step(3990) == ({}, 0, 0)
    assert cloud.cluster.job_summary("train")["g"].complete == 3


def test_a_plan_changes_nothing(f):
    f.run(job("j", group(count=5)))
    before = f.cluster.index
    assert [node.name for node in f.capacity.plan().start] == ["htc-1", "htc-2"]
    assert (f.cluster.index, f.named()) == (before, [])


def test_a_pass_that_changes_nothing_writes_nothing(f):
    f.run(job("j", group(count=5)))
    f.scale()
    before = f.cluster.index
    f.at(10).scale()
    assert f.cluster.index == before


def test_a_job_counts_once(f):
    f.run(job("j", group(count=4)))
    f.cluster.evaluate("j")
    f.cluster.settle()
    f.cluster.evaluate("j")
    assert f.starts() == ["htc-1"]


def test_stopped_and_system_jobs_start_nothing(f):
    f.run(job("j"), job("s", type="system"), job("once", type="sysbatch"))
    f.cluster.stop_job("j")
    plan = f.scale()
    assert (plan.start, plan.unmet) == ((), ())


@pytest.mark.parametrize(
    ("work", "nodes"),
    [
        pytest.param(group(count=8), 1, id="plain"),
        pytest.param(group(count=8, memory=5000), 3, id="memory"),
        pytest.param(group(count=3, gpus=1), 2, id="whole cards"),
        pytest.param(group(count=6, gpus=1, part=300), 1, id="shared cards"),
        pytest.param(group(count=3, gpus=1, part=600), 2, id="a part never spans cards"),
        pytest.param(group(count=3, networks=[Network(ports=[Port("a", 80)])]), 3, id="port"),
        pytest.param(group(count=3, networks=[Network(ports=[Port("a")])]), 1, id="any port"),
        pytest.param(
            group(count=3, constraints=[Constraint(operator="distinct_hosts")]), 3, id="distinct"
        ),
    ],
)
@pytest.mark.parametrize("priced", [False, True])
def test_the_forecast_is_what_the_scheduler_then_does(cloud, work, nodes, priced):
    shapes = [
        shape(name, 8, price if priced else None, gpus=2) for name, price in (("a", 1), ("b", 2))
    ]
    cloud.has(array("a", *shapes)).run(job("j", work))
    assert (len(cloud.starts()), cloud.starts()) == (nodes, [])
    cloud.boot()
    assert (len(cloud.running("j")), len(set(cloud.running("j")))) == (work.count, nodes)


def test_reserved_resources_and_system_jobs_take_their_part(cloud):
    cloud.has(array("a", node={"reserved": {"cpu": 1000}}))
    elsewhere = job("other", type="system", datacenters=["far"])
    cloud.run(job("daemon", type="system"), elsewhere, job("j", group(count=6)))
    assert len(cloud.starts()) == 3
    cloud.boot()
    assert len(cloud.running("j")) == 6


def test_pools_and_datacenters_choose_the_array(cloud):
    cloud.has(array("a"), array("b", node={"datacenter": "far"}), array("c", node={"pool": "p"}))
    cloud.run(job("j", datacenters=["far"]), job("k", node_pool="p"))
    assert cloud.starts() == ["b-1", "c-1"]


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (group(constraints=[Constraint("${node.unique.name}", "!=", "x")]), "no unique values"),
        (group(constraints=[Constraint("${meta.rack}", "=", "r1")]), "${meta.rack} = r1"),
        (group(gpus=1), "gpu"),
        (group(memory=10**6), "1,000,000 MB"),
        (group(volumes={"v": VolumeRequest(name="v", source="data")}), "data"),
    ],
)
def test_no_match_names_the_rule(f, work, words):
    f.run(job("j", work))
    plan = f.scale()
    assert (plan.start, unmet(plan)) == ((), [("j", 1, "no_match")])
    assert words in plan.unmet[0].detail


def test_an_embedders_check_judges_templates():
    def no_htc(query):
        yield query.verdict("not htc", wanted="x", read=lambda n: n.cores, test=lambda n: n > 4)

    with (cloud := Cloud(checks=[no_htc])).cluster:
        cloud.has(array("htc"), array("hpc", shape("F8", 8))).run(job("j"))
        assert cloud.starts() == ["hpc-1"]


def test_distinct_property_starts_no_more_than_can_be_used(cloud):
    cloud.has(*(array(n, shape("s", 1, 0.1), node={"datacenter": n}) for n in "ab"))
    rule = Constraint("${node.datacenter}", "distinct_property", "2")
    cloud.run(job("j", group(count=9, constraints=[rule])))
    assert cloud.starts() == ["a-1", "a-2", "b-1", "b-2"]
    cloud.boot()
    plan = cloud.scale()
    assert (len(cloud.running("j")), plan.start, unmet(plan)) == (4, (), [("j", 5, "no_match")])


@pytest.mark.parametrize("price", [None, 1])
def test_under_a_tight_limit_priority_wins_and_then_age(cloud, price):
    arrays = (array(name, shape("s", 4, price)) for name in "abcd")
    cloud.has(*arrays, cluster=ClusterLimit(max_count=2))
    for name, priority, cpu in [("c", 50, 1000), ("b", 50, 4000), ("a", 50, 4000), ("d", 70, 1000)]:
        cloud.run(job(name, group(cpu=cpu), priority=priority, constraints=of(name)))
    plan = cloud.scale()
    assert [node.name for node in plan.start] == ["c-1", "d-1"]
    assert unmet(plan) == [("b", 1, "limit"), ("a", 1, "limit")]


def test_plain_jobs_are_mixed_together_around_a_gang(cloud):
    cloud.has(array("a", *PRICED), array("g", shape("g", 4, 9, gpus=1)))
    cloud.run(job("j", group(count=7)), job("gang", group(cpu=4000, gpus=1), gang=Gang()))
    cloud.run(job("k", group(count=7)))
    cloud.scale()
    assert cloud.shapes() == {"large": 1, "g": 1}


def test_a_later_plain_job_does_not_overtake_a_gang(cloud):
    cloud.has(array("a", shape("s", 4, 1), max_count=3))
    for name, gang in [("j", None), ("gang", Gang()), ("k", None)]:
        cloud.run(job(name, group(count=1 + bool(gang), cpu=4000), gang=gang))
    assert unmet(cloud.scale()) == [("k", 1, "limit")]


def test_a_gang_gets_its_minimum_or_nothing(cloud):
    cloud.has(array("a", max_count=3))
    members = group("launcher", cpu=4000), group("workers", 3, cpu=4000)
    cloud.run(job("big", *members, gang=Gang()))
    plan = cloud.scale()
    assert (plan.start, {each.reason for each in plan.unmet}) == ((), {"limit"})
    cloud.run(job("elastic", group(count=5, min_count=2, cpu=4000), gang=Gang()))
    plan = cloud.scale()
    assert (len(plan.start), unmet(plan)[-1]) == (3, ("elastic", 2, "limit"))


def test_a_gang_that_needs_one_placement_group_is_colocated(cloud):
    cloud.cluster.apply_queues(topologies=[BY_GROUP])
    cloud.has(array("a", placement_groups=["x", "y"], max_placement_group_size=3))
    gangs = (job(n, group(count=2, cpu=4000), gang=Gang(), topology=IN_ONE_GROUP) for n in "jkl")
    cloud.run(*gangs, job("loose", group(cpu=4000)))
    plan = cloud.scale()
    assert [node.placement_group for node in plan.start] == ["x", "x", "y", "y", ""]
    assert (unmet(plan), cloud.starts()) == ([("l", 2, "limit")], [])
    cloud.boot()
    assert [sorted(cloud.running(name)) for name in "jk"] == [["a-1", "a-2"], ["a-3", "a-4"]]


def test_a_gang_is_repaired_in_its_own_placement_group(cloud):
    cloud.cluster.apply_queues(topologies=[BY_GROUP])
    cloud.has(array("a", placement_groups=["x", "y"], max_placement_group_size=3))
    cloud.ask(of("a/x", "placement_group"), nodes=2, colocated=True, exclusive=True, id="full")
    cloud.run(job("j", group(count=2, cpu=4000), gang=Gang(), topology=IN_ONE_GROUP))
    cloud.scale()
    cloud.boot("a-3", "a-4")
    cloud.capacity.release("full")
    cloud.cluster.set_node_status("a-4", "down")
    cloud.cluster.settle()
    assert [node.placement_group for node in cloud.scale().start] == ["y"]


def test_a_required_level_keeps_a_gang_in_one_arrays_domain(cloud):
    cloud.cluster.apply_queues(topologies=[Topology(name="t", levels=[Level("rack", "rack")])])
    racks = (array(n, node={"meta": {"rack": n}}, max_count=m) for n, m in [("a", 2), ("b", 3)])
    cloud.has(array("nowhere"), *racks)
    rule = TopologyRule("t", required="rack")
    cloud.run(job("j", group(count=3, cpu=4000), gang=Gang(), topology=rule))
    assert cloud.starts() == ["b-1", "b-2", "b-3"]


def test_without_placement_groups_such_a_gang_is_told_so(f):
    f.cluster.apply_queues(topologies=[BY_GROUP])
    f.run(job("j", gang=Gang(), topology=IN_ONE_GROUP))
    assert f.scale().unmet[0].detail == "no array that suits it has a placement group"


@pytest.mark.parametrize(
    ("terms", "kind", "nodes"),
    [
        (Allotment(limit=3), "batch", 3),
        (Allotment(quota=2), "service", 2),
        (Allotment(quota=2), "batch", 6),
        (Allotment(limit=0), "batch", 0),
    ],
)
def test_a_queue_starts_only_what_it_may_use(cloud, terms, kind, nodes):
    cloud.cluster.apply_queues([Queue(name="top", gpu=terms), Queue(name="q", parent="top")])
    cloud.has(array("a", shape("g", 4, gpus=1)))
    cloud.run(*(job(name, group(count=2, gpus=1), queue="q", type=kind) for name in "jkl"))
    plan = cloud.scale()
    assert (len(plan.start), plan.unmet) == (nodes, ())
    cloud.boot()
    assert (sum(len(cloud.running(name)) for name in "jkl"), cloud.starts()) == (nodes, [])


def test_a_job_that_gets_no_nodes_leaves_its_queues_limit_to_the_next(cloud):
    cloud.cluster.apply_queues([Queue(name="q", gpu=Allotment(limit=4))])
    cloud.has(array("a", shape("g", 4, gpus=1), max_count=3))
    cloud.run(job("j", group(count=4, gpus=1), queue="q", gang=Gang()))
    cloud.run(job("k", group(count=2, gpus=1), queue="q"))
    plan = cloud.scale()
    assert (len(plan.start), unmet(plan), cloud.starts()) == (2, [("j", 4, "limit")], [])


def test_an_unmanaged_node_offers_room_and_is_never_stopped_or_charged(f):
    entry = {"name": "htc-1", "cpu": 8000, "cores": 8, "memory": 9000, "disk": 9000}
    f.cluster.register_nodes(nodes_from_entries([entry]))
    assert f.ask(slots=10, id="r").slots == {"htc-1": 8, "htc-2": 2}
    assert f.rooms() == [9, 9]
    f.capacity.release("r")
    assert (f.at(10_000).stops(), f.named(), len(f.cluster.nodes())) == ([], [], 1)


def test_claims_are_trimmed_and_their_room_goes_to_others(f):
    f.run(job("j", group(count=8)))
    f.scale()
    f.run(job("j", group(count=3)), job("k", group(count=5)))
    assert (f.starts(), f.capacity.status().claims) == ([], {"htc-1": 4, "htc-2": 4})
