"""Gangs and topologies, in a queue and outside one."""

from collections import Counter
from datetime import timedelta

import attrs
import pytest

from steppe.structs import (
    NEVER,
    Conflict,
    Constraint,
    Gang,
    InvalidInput,
    InvalidJob,
    ReschedulePolicy,
    TopologyRule,
    UpdateStrategy,
)
from support.cluster import commit, live, placed, planned, report, run
from support.queues import (
    FABRIC,
    add_nodes,
    configure,
    counts,
    gang,
    gpu_node,
    queue,
    task,
    waiting,
)

SOON = {"reschedule": ReschedulePolicy(attempts=1, interval=timedelta(hours=1))}


@pytest.fixture(params=["", "a"], ids=["unqueued", "queued"])
def q(request, cluster):
    cluster.apply_queues([queue("a", -1, reserve_after=NEVER)], topologies=[FABRIC])
    return request.param


def with_leader(spec, cards, **fields):
    leader = attrs.evolve(task("j", "", cards).groups[0], name="leader", **fields)
    return attrs.evolve(spec, groups=[leader, *spec.groups])


@pytest.mark.parametrize(
    ("nodes", "members"), [([8, 8, 1], 3), ([8, 8], 0), ([8, 7, 7], 0), ([9, 8], 3)]
)
def test_all_the_groups_are_placed_or_none(cluster, q, nodes, members):
    add_nodes(cluster, *nodes)
    run(cluster, with_leader(gang("g", q, 8, 2), 1))
    assert counts(cluster, "g") == [members]


def test_a_gang_waits_whole_and_then_grows_from_the_lowest_index(cluster, q):
    add_nodes(cluster, 4)
    run(cluster, task("other", "", 3))
    run(cluster, gang("g", q, 1, 6, least=2))
    assert (counts(cluster, "g"), waiting(cluster, "g").needed) == ([0], {"main": 2})
    cluster.stop_job("other")
    cluster.settle()
    assert [each.index for each in live(cluster, "g")] == [0, 1, 2, 3]
    assert waiting(cluster, "g").needed == {}


def test_a_minimum_is_served_before_another_gangs_extras(cluster):
    cluster.apply_queues([queue("a")])
    add_nodes(cluster, 5)
    run(cluster, gang("first", "a", 1, 5, least=2), gang("second", "a", 1, 2))
    assert counts(cluster, "first", "second") == [3, 2]


def test_the_applier_refuses_a_gang_whole(cluster, q):
    add_nodes(cluster, 1, 1)
    plan = planned(cluster, gang("g", q, 1, 2))
    half = attrs.evolve(plan, node_allocation=dict([*plan.node_allocation.items()][:1]))
    assert "part of a gang" in str(commit(cluster, half).rejections)
    cluster.set_node_eligibility("n2", False)
    assert len(commit(cluster, attrs.evolve(plan, all_at_once=False)).rejections) == 2
    assert cluster.allocations() == []


def test_a_lost_member_is_replaced_within_the_grace(cluster, advance, q):
    add_nodes(cluster, 1, 1, 1, simulated=False)
    run(cluster, gang("g", q, 1, 2, group=SOON))
    first, second = live(cluster, "g")
    report(cluster, [first], "failed")
    advance(cluster, minutes=5)
    assert second.id in [each.id for each in live(cluster, "g")]
    assert (counts(cluster, "g"), cluster.next_due()) == ([2], None)


@pytest.mark.parametrize(
    ("grace", "at_once", "later"), [(timedelta(0), 0, 0), (Gang().grace, 1, 0), (NEVER, 1, 1)]
)
def test_a_gang_that_stays_broken_is_stopped_and_waits_whole(
    cluster, advance, q, grace, at_once, later
):
    add_nodes(cluster, 1, 1)
    run(cluster, gang("g", q, 1, 2, gang=Gang(grace=grace)))
    cluster.set_node_status("n1", "down")
    advance(cluster, seconds=59)
    assert counts(cluster, "g") == [at_once]
    advance(cluster, seconds=1)
    assert (counts(cluster, "g"), waiting(cluster, "g").needed) == ([later], {"main": 2 - later})
    cluster.set_node_status("n1", "ready")
    cluster.settle()
    assert counts(cluster, "g") == [2]


def test_a_gang_with_no_attempt_left_fails(cluster, advance, q):
    add_nodes(cluster, 3, simulated=False)
    run(cluster, gang("g", q, 1, 3, least=2, group={"reschedule": ReschedulePolicy()}))
    report(cluster, live(cluster, "g")[:1], "failed")
    advance(cluster, minutes=5)
    assert counts(cluster, "g") == [2]
    report(cluster, live(cluster, "g")[:1], "failed")
    assert (counts(cluster, "g"), cluster.job("g").status) == ([0], "dead")
    cluster.evaluate("g")
    cluster.settle()
    assert len(cluster.allocations("g")) == 3


def test_members_that_complete_one_by_one_break_nothing(cluster, advance, q):
    add_nodes(cluster, 3, simulated=False)
    run(cluster, gang("g", q, 1, 3))
    report(cluster, live(cluster, "g")[:2], "complete")
    cluster.evaluate("g")
    advance(cluster, minutes=5)
    assert (counts(cluster, "g"), len(cluster.allocations("g"))) == ([1], 3)


def test_a_drained_member_is_replaced(cluster, q):
    add_nodes(cluster, 1, 1, 1)
    run(cluster, gang("g", q, 1, 2))
    cluster.drain_node("n1", deadline=timedelta(0))
    cluster.settle()
    assert placed(cluster, "g") == {"n2": 1, "n3": 1}


@pytest.mark.parametrize("kind", ["batch", "service"])
def test_a_destructive_update_replaces_the_whole_gang_in_one_plan(cluster, advance, q, kind):
    add_nodes(cluster, 4)
    run(cluster, with_leader(gang("g", q, 1, 3, type=kind), 1))
    run(cluster, with_leader(gang("g", q, 2, 3, type=kind), 1))
    advance(cluster, minutes=2)
    assert [each.job.version for each in live(cluster, "g")] == [0] * 4
    run(cluster, with_leader(gang("g", q, 1, 3, type=kind, config={"v": 2}), 1))
    fresh = live(cluster, "g")
    assert [(a.job.version, a.create_index) for a in fresh] == [(2, fresh[0].create_index)] * 4


def test_a_change_of_count_touches_only_extras(cluster, q):
    add_nodes(cluster, 8)
    run(cluster, gang("g", q, 1, 4, least=2))
    core = [each.id for each in live(cluster, "g")[:2]]
    for count in (6, 2):
        cluster.scale_job("g", "main", count)
        cluster.settle()
        assert (counts(cluster, "g"), [a.id for a in live(cluster, "g")[:2]]) == ([count], core)


def test_a_gang_that_waits_for_its_update_stays_whole_or_is_stopped(cluster, advance, q):
    add_nodes(cluster, 2, 2)
    run(cluster, gang("g", q, 1, 4))
    run(cluster, gang("g", q, 2, 3))
    advance(cluster, minutes=5)
    assert counts(cluster, "g") == [4]
    cluster.set_node_status("n1", "down")
    advance(cluster, minutes=1)
    assert counts(cluster, "g") == [0]
    add_nodes(cluster, 2, 2, 2, 2)
    cluster.settle()
    assert [each.job.version for each in live(cluster, "g")] == [1] * 3


def test_a_gang_that_shrinks_as_it_is_replaced_leaves_nothing_behind(cluster, q):
    add_nodes(cluster, 6)
    run(cluster, gang("g", q, 1, 4))
    run(cluster, gang("g", q, 2, 3))
    assert [each.job.version for each in live(cluster, "g")] == [1] * 3


def test_a_member_that_has_completed_still_counts_after_scaling(cluster, advance, q):
    add_nodes(cluster, 3)
    run(cluster, gang("g", q, 1, 3, least=3))
    report(cluster, live(cluster, "g")[:1], "complete")
    cluster.scale_job("g", "main", 5)
    advance(cluster, minutes=5)
    assert [each.index for each in live(cluster, "g")] == [1, 2, 3]


def test_a_small_group_keeps_the_only_node_that_it_can_use(cluster, q):
    add_nodes(cluster, 4, 8)
    pinned = [Constraint("${node.unique.name}", "=", "n1")]
    run(cluster, with_leader(gang("g", q, 4, 1), 1, constraints=pinned))
    assert placed(cluster, "g") == {"n1": 1, "n2": 1}


def test_an_unqueued_gang_preempts_for_all_or_for_none(cluster):
    add_nodes(cluster, 1, 1, 1)
    configure(cluster, preempt_batch=True)
    run(cluster, task("low", "", count=2, priority=10), task("high", "", priority=90))
    run(cluster, gang("three", "", 1, 3))
    assert counts(cluster, "low", "three") == [2, 0]
    run(cluster, gang("two", "", 1, 2))
    assert counts(cluster, "low", "two") == [0, 2]


# Topology

RACKS = {"b1/r1": 4, "b1/r2": 2, "b1/r3": 1, "b2/r1": 3, "b2/r2": 3, "b2/r3": 3}
BOTH = TopologyRule("fabric", required="block", preferred="rack")


def add_racks(cluster, racks=RACKS):
    cluster.register_nodes(
        gpu_node(f"{path}/{n}", 1, meta=dict(zip(("block", "rack"), path.split("/"), strict=False)))
        for path, slots in racks.items()
        for n in range(slots)
    )


def racks_of(cluster, job_id, group=None):
    allocs = (each for each in live(cluster, job_id) if group in (None, each.group))
    return Counter(each.node_name.rsplit("/", 1)[0] for each in allocs)


@pytest.mark.parametrize(
    ("members", "rule", "racks"),
    [
        (2, BOTH, {"b1/r2": 2}),
        (3, BOTH, {"b2/r1": 3}),
        (5, BOTH, {"b1/r1": 4, "b1/r3": 1}),
        (8, BOTH, {"b2/r1": 3, "b2/r2": 3, "b2/r3": 2}),
        (10, BOTH, {}),
        (10, TopologyRule("fabric", preferred="rack"), {"b1/r1": 4, "b2/r1": 3, "b2/r2": 3}),
    ],
)
def test_the_worked_example(cluster, q, members, rule, racks):
    add_racks(cluster)
    run(cluster, gang("g", q, 1, members, topology=rule))
    assert racks_of(cluster, "g") == racks
    assert racks or str(waiting(cluster, "g")).startswith("never_fits: no single block could hold")


@pytest.mark.parametrize(("count", "racks"), [(3, {"b2/r1": 3}), (9, {"b1/r1": 4})])
def test_a_domain_with_room_for_the_extras_comes_first(cluster, q, count, racks):
    add_racks(cluster)
    rule = TopologyRule("fabric", required="rack")
    run(cluster, gang("g", q, 1, count, least=1, topology=rule))
    assert racks_of(cluster, "g") == racks


def test_a_replacement_stays_in_the_required_domain(cluster, q):
    add_racks(cluster, {"b1/r1": 2, "b1/r2": 1, "b2/r1": 3})
    run(cluster, gang("g", q, 1, 2, topology=BOTH))
    cluster.set_node_status("b1/r1/0", "down")
    cluster.settle()
    assert racks_of(cluster, "g") == {"b1/r1": 1, "b1/r2": 1}
    cluster.set_node_status("b1/r2/0", "down")
    cluster.settle()
    assert (racks_of(cluster, "g"), waiting(cluster, "g").reason) == ({"b1/r1": 1}, "topology")


def test_a_groups_rule_holds_inside_the_jobs(cluster, q):
    add_racks(cluster)
    rack, block = (TopologyRule("fabric", required=level) for level in ("rack", "block"))
    spec = gang("g", q, 1, 3, topology=block, group={"topology": rack})
    run(cluster, with_leader(spec, 1, count=3, topology=rack))
    assert [racks_of(cluster, "g", name) for name in ("leader", "main")] == [
        {"b2/r1": 3},
        {"b2/r2": 3},
    ]


def test_a_node_without_the_key_is_used_last_or_not_at_all(cluster, q):
    add_racks(cluster, {"b1": 2, "b1/r1": 1, "b1/r2": 1})
    assert not cluster.plan(
        gang("g", q, 1, 2, topology=TopologyRule("fabric", required="rack"))
    ).placed
    run(cluster, gang("g", q, 1, 3, topology=BOTH))
    assert racks_of(cluster, "g") == {"b1/r1": 1, "b1/r2": 1, "b1": 1}
    paths = [("/".join(d.path), d.nodes, d.free_gpus) for d in cluster.topology_status("fabric")]
    assert paths == [("b1", 4, 1), ("b1/r1", 1, 0), ("b1/r2", 1, 0)]


def test_slots_heed_distinct_hosts(cluster, q):
    meta = {name: {"block": "b", "rack": name[0]} for name in ("a1", "b1", "b2")}
    cluster.register_nodes([gpu_node(name, 4, meta=own) for name, own in meta.items()])
    apart = [Constraint(operator="distinct_hosts")]
    run(cluster, gang("g", q, 1, 2, topology=BOTH, constraints=apart))
    assert placed(cluster, "g") == {"b1": 1, "b2": 1}


@pytest.mark.parametrize(
    ("spec", "fault"),
    [
        (gang("g", "", 1, 2, topology=TopologyRule("fabrik", required="rack")), 'mean "fabric"'),
        (
            gang("g", "", 1, 2, topology=TopologyRule("fabric", required="row")),
            "one of block, rack",
        ),
        (gang("g", "", 1, 2, topology=TopologyRule("fabric")), "a required or a preferred level"),
        (
            gang("g", "", 1, 2, topology=attrs.evolve(BOTH, required="rack", preferred="block")),
            "wider",
        ),
        (task("g", "", topology=BOTH), "needs a gang block"),
        (gang("g", "", 1, 2, type="service", update=UpdateStrategy(canary=1)), "replaced whole"),
    ],
)
def test_a_bad_rule_is_refused(cluster, spec, fault):
    cluster.apply_queues(topologies=[FABRIC])
    with pytest.raises(InvalidJob, match=fault):
        cluster.submit(spec)


def test_a_topology_in_use_keeps_its_levels(cluster, q):
    run(cluster, gang("g", q, 1, 2, topology=BOTH))
    with pytest.raises(Conflict, match=r"in use by jobs \(g\)"):
        cluster.delete_topology("fabric")
    with pytest.raises(InvalidInput, match='job "g" would break'):
        cluster.apply_queues(topologies=[attrs.evolve(FABRIC, levels=FABRIC.levels[:1])])


def test_a_gang_that_no_domain_could_hold_gets_one_reason_before_and_after(cluster, q):
    add_racks(cluster)
    run(cluster, task("other", "", count=10))
    spec = gang("g", q, 1, 10, topology=BOTH)
    foreseen = cluster.plan(spec).explanation.waiting.reason
    run(cluster, spec)
    assert foreseen == waiting(cluster, "g").reason == "never_fits"


def test_a_topology_that_is_added_gathers_a_gang_only_if_it_is_scattered(cluster, q):
    add_racks(cluster, {"b1/r1": 1, "b1/r2": 2})
    run(cluster, gang("g", q, 1, 2))
    run(cluster, gang("g", q, 1, 2, topology=TopologyRule("fabric", required="block")))
    assert len(cluster.allocations("g")) == 2
    run(cluster, gang("g", q, 1, 2, topology=TopologyRule("fabric", required="rack")))
    assert racks_of(cluster, "g") == {"b1/r2": 2}


def test_a_gang_that_may_preempt_uses_room_that_is_being_released(cluster):
    add_nodes(cluster, 1, 1, simulated=False)
    configure(cluster, preempt_batch=True)
    run(cluster, task("leaving", ""))
    (leaving,) = live(cluster, "leaving")
    cluster.stop_job("leaving")
    run(cluster, gang("g", "", 1, 2))
    assert sorted(each.waits_for for each in live(cluster, "g")) == [(), (leaving.id,)]
