"""Reclaim, preemption in a queue, minimum runtimes and consolidation."""

import random
from collections import Counter
from datetime import timedelta

import attrs
import pytest

from steppe.scheduler.queues import outlook
from steppe.structs import (
    NEVER,
    Allotment,
    Constraint,
    DisconnectStrategy,
    Proximity,
    Queue,
    TopologyRule,
)
from support.cluster import commit, live, placed, planned, report, run
from support.queues import (
    FABRIC,
    add_nodes,
    configure,
    counts,
    evicted,
    figure,
    gang,
    gpu_node,
    queue,
    task,
    waiting,
)

TEN_MINUTES = timedelta(minutes=10)
SMALL = {"size": "small"}


def on(name):
    return [Constraint("${node.unique.name}", "=", name)]


def test_reclaim_takes_the_least_and_links_the_victims(cluster):
    add_nodes(cluster, 8, simulated=False)
    cluster.apply_queues([queue("a", 4), queue("b", 4)])
    run(cluster, task("old", "b", 2, count=2), task("new", "b", count=4))
    plan = cluster.plan(task("claim", "a", 3))
    assert [(v.job_id, v.cause) for v in plan.explanation.victims] == [("new", "reclaim")] * 3
    run(cluster, task("claim", "a", 3))
    (claimant,) = live(cluster, "claim")
    victims = [each for each in cluster.allocations() if each.desired_status == "evict"]
    assert (
        {each.id for each in victims} == set(claimant.waits_for) == {v.id for v in plan.preempted}
    )
    assert {(v.preempted_by, v.eviction_cause) for v in victims} == {(claimant.id, "reclaim")}
    assert waiting(cluster, "new").reason == "over_share"
    report(cluster, victims, "complete")
    cluster.stop_job("claim")
    cluster.settle()
    report(cluster, [claimant], "complete")
    assert [each.reschedule_events for each in live(cluster, "new")] == [()] * 4


def test_a_queue_within_its_quota_loses_nothing_whatever_the_priority(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("a", 8), queue("b", 8, priority=900)])
    run(cluster, task("x", "a", count=8, priority=1))
    run(cluster, task("y", "b", priority=100))
    assert (counts(cluster, "x", "y"), waiting(cluster, "y").reason) == ([8, 0], "no_victims")


def test_the_last_victim_may_take_a_queue_below_its_quota(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("a", 6), queue("b", 2)])
    run(cluster, task("x", "a", 8))
    run(cluster, task("y", "b", 2))
    assert counts(cluster, "x", "y") == [0, 1]


def test_a_gang_larger_than_the_share_cannot_reclaim(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("a"), queue("b")])
    run(cluster, task("x", "a", count=8))
    run(cluster, gang("g", "b", 1, 5))
    found = waiting(cluster, "g")
    assert (found.reason, found.ask, found.bound, evicted(cluster)) == ("over_share", 5, 4, {})


def test_work_that_is_not_preemptible_or_not_queued_is_passed_over(cluster):
    add_nodes(cluster, 1, 1, 1)
    cluster.apply_queues([queue("a", 1), queue("b", 3)])
    run(cluster, task("soft", "a"))
    run(cluster, task("firm", "a", preemptible=False), task("free", ""))
    run(cluster, task("y", "b", count=3))
    assert counts(cluster, "soft", "firm", "free", "y") == [0, 1, 1, 1]


def test_victims_come_from_the_queue_served_last_and_its_lowest_priority(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("a", 2), queue("b", 2), queue("c", 4)])
    run(cluster, task("low", "a", count=2, priority=10))
    run(cluster, task("high", "a", count=3), task("b1", "b", count=3))
    run(cluster, gang("y", "c", 1, 2))
    assert evicted(cluster) == {"low": 2}


@pytest.mark.parametrize(("margin", "taken"), [(1, 1), (2, 0)])
def test_a_department_above_its_share_takes_only_from_one_further_above(cluster, margin, taken):
    add_nodes(cluster, *[1] * 12)
    teams = [queue("x1", 1, parent="x"), queue("x2", 3, parent="x")]
    cluster.apply_queues([queue("x", 4), queue("y", 4), queue("z", 4), *teams])
    configure(cluster, reclaim_margin=margin)
    shield = {"reclaim_min_runtime": TEN_MINUTES}
    cluster.apply_queues([queue("x2", 3, parent="x", **shield)])
    run(cluster, task("j2", "x2", count=4), task("jy", "y", count=8))
    run(cluster, gang("stuck", "z", 1, 5), task("j1", "x1"))
    assert figure(cluster, "share") == {"x": 4, "x1": 1, "x2": 3, "y": 4, "z": 4}
    assert evicted(cluster).get("jy", 0) == taken


def test_the_loop_of_three_queues_goes_quiet(cluster, advance):
    add_nodes(cluster, 8, 8, 8)
    off = {"reserve_after": NEVER}
    queues = [queue("a", 2, weight=2, **off), queue("b", priority=200, **off)]
    cluster.apply_queues([*queues, queue("c", 8, weight=0, **off)])
    start = {"c2": "n1", "c5": "n1", "c4": "n2", "b1": "n3", "a5": "n3", "c1": "n3"}
    names = ["b1", "c2", "a5", "c4", "c5", "c1"]
    for name in names:
        for each in ("n1", "n2", "n3"):
            cluster.set_node_eligibility(each, each == start[name])
        run(cluster, task(name, name[0], int(name[1])))
    assert {name: next(iter(placed(cluster, name))) for name in names} == start
    for each in ("n1", "n2"):
        cluster.set_node_eligibility(each, True)
    run(cluster, task("b8", "b", 8), task("a3", "a", 3), task("c4-2", "c", 4))
    advance(cluster, hours=2)
    assert figure(cluster, "share") == {"a": 7, "b": 9, "c": 8}
    assert cluster.next_due() is None
    claimants = [a.job_id for a in cluster.allocations() if a.preempted_allocations]
    assert claimants
    assert len(claimants) == len(set(claimants))


def test_a_claimant_that_is_evicted_waits_for_an_event_and_a_back_off(cluster, advance):
    add_nodes(cluster, 1, 1)
    cluster.apply_queues([queue("a", reserve_after=NEVER)])
    run(cluster, task("low1", "a", priority=1), task("low2", "a", priority=1))
    run(cluster, task("mid", "a"))
    (taken,) = placed(cluster, "mid")
    run(cluster, task("top", "a", priority=90, constraints=on(taken)))
    assert "a job, node or queue changes" in str(waiting(cluster, "mid"))
    advance(cluster, seconds=10)
    run(cluster, task("event", "", 0))
    advance(cluster, seconds=19)
    assert "its back-off ends" in str(waiting(cluster, "mid"))
    advance(cluster, seconds=1)
    assert counts(cluster, "low1", "low2", "mid", "top") == [0, 0, 1, 1]


@pytest.mark.parametrize(("busy", "minutes"), [(0, 10), (1, 19), (6, 60)])
def test_a_job_that_is_reclaimed_on_restarting_rests_while_others_wait(
    cluster, advance, busy, minutes
):
    add_nodes(cluster, 2)
    cluster.apply_queues([queue("low", weight=0), queue("main", -1, reserve_after=NEVER)])
    run(cluster, task("filler", "low"))
    for name in ("first", "second"):
        assert counts(cluster, "filler") == [1]
        run(cluster, task(name, "main", 2))
        if name == "second":
            run(cluster, task("half", "main"), task("whole", "main", 2))
        cluster.stop_job(name)
        cluster.settle()
    assert (counts(cluster, "half", "filler"), waiting(cluster, "filler").reason) == (
        [1, 0],
        "backoff",
    )
    for number in range(busy):
        advance(cluster, minutes=9)
        assert counts(cluster, "filler") == [0]
        run(cluster, task(f"busy{number}", "main", 0))
    advance(cluster, minutes=minutes - 9 * busy - 1)
    assert counts(cluster, "filler") == [0]
    advance(cluster, minutes=1)
    assert counts(cluster, "filler") == [1]


def test_preemption_needs_only_a_lower_priority_in_the_same_queue(cluster):
    add_nodes(cluster, 2)
    cluster.apply_queues([queue("a", 1), queue("b", 1)])
    run(cluster, task("other", "b", priority=1), task("low", "a", priority=49))
    run(cluster, task("equal", "a", priority=49), task("high", "a"))
    assert counts(cluster, "other", "low", "equal", "high") == [1, 0, 0, 1]
    assert cluster.allocations("low")[0].eviction_cause == "preemption"


def test_preemption_makes_room_under_a_limit(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("a", limit=4)])
    run(cluster, task("cpu", "a", 0, priority=1), task("low", "a", count=4, priority=10))
    run(cluster, task("high", "a", 2))
    assert (evicted(cluster), figure(cluster, "held")) == ({"low": 2}, {"a": 4})
    run(cluster, task("huge", "a", 3))
    assert (evicted(cluster), waiting(cluster, "huge").reason) == ({"low": 2}, "over_limit")


@pytest.mark.parametrize(
    ("claimant", "shield_on", "field", "shielded"),
    [
        ("x1", "x", "preempt_min_runtime", True),
        ("x1", "x1", "reclaim_min_runtime", False),
        ("x2", "x1", "reclaim_min_runtime", True),
        ("y", "x1", "reclaim_min_runtime", False),
        ("y", "x", "reclaim_min_runtime", True),
    ],
)
def test_a_minimum_runtime_shields_until_it_ends(
    cluster, advance, claimant, shield_on, field, shielded
):
    add_nodes(cluster, 1)
    parents = {"x": "", "y": "", "x1": "x", "x2": "x"}
    cluster.apply_queues(
        queue(
            name,
            int(name == claimant),
            parent=parent,
            **{field: TEN_MINUTES} if name == shield_on else {},
        )
        for name, parent in parents.items()
    )
    run(cluster, task("victim", "x1", priority=1))
    run(cluster, task("claim", claimant))
    advance(cluster, minutes=9)
    assert counts(cluster, "claim") == [int(not shielded)]
    assert not shielded or waiting(cluster, "claim").reason == "min_runtime"
    advance(cluster, minutes=1)
    assert counts(cluster, "victim", "claim") == [0, 1]


def test_a_search_that_gives_up_says_so(cluster):
    add_nodes(cluster, 8, 8)
    cluster.apply_queues([queue("a", weight=0), queue("b", 16)])
    configure(cluster, search_budget=1)
    run(cluster, task("x", "a", count=16))
    run(cluster, gang("y", "b", 4, 4))
    assert (waiting(cluster, "y").reason, evicted(cluster)) == ("search_budget", {})


def test_a_victim_that_another_makes_needless_is_spared(cluster):
    add_nodes(cluster, 8, 8, 8)
    cluster.apply_queues([queue("a", weight=0), queue("b", 16)])
    run(cluster, gang("wide", "a", 8, 2))
    run(cluster, task("latest", "a", 8))
    run(cluster, gang("y", "b", 8, 2))
    assert evicted(cluster) == {"wide": 2}


def test_a_gang_gives_up_its_extras_first_and_then_goes_whole(cluster):
    add_nodes(cluster, 2, 2, 2)
    cluster.apply_queues([queue("a", weight=0, reclaim_min_runtime=timedelta(0)), queue("b", 6)])
    run(cluster, gang("g", "a", 1, 6, least=3))
    run(cluster, task("y", "b", count=3))
    assert [each.index for each in live(cluster, "g")] == [0, 1, 2]
    run(cluster, task("z", "b"))
    assert (counts(cluster, "g"), waiting(cluster, "g").needed) == ([0], {"main": 3})


def test_evictions_meet_a_required_level_but_never_a_preferred_one(cluster):
    racks = ["r1", "r2", "r1", "r2"]
    nodes = [gpu_node(f"n{n}", 1, meta={"block": "b", "rack": r}) for n, r in enumerate(racks, 1)]
    cluster.register_nodes(nodes)
    cluster.apply_queues([queue("a", weight=0), queue("b", 4)], topologies=[FABRIC])
    configure(cluster, max_moves=0)
    run(cluster, task("keep", "a", priority=60), task("lose", "a"))
    soft, hard = (TopologyRule("fabric", **{how: "rack"}) for how in ("preferred", "required"))
    assert not cluster.plan(gang("g", "b", 1, 2, topology=soft)).preempted
    run(cluster, gang("g", "b", 1, 2, topology=hard))
    assert (placed(cluster, "g"), evicted(cluster)) == ({"n2": 1, "n4": 1}, {"lose": 1})


def test_an_unqueued_job_respects_preemptible_shields_and_gangs(cluster, advance):
    add_nodes(cluster, 1, 1, 1)
    cluster.apply_queues([Queue(name="a", preempt_min_runtime=TEN_MINUTES)])
    configure(cluster, preempt_batch=True)
    run(cluster, task("firm", "a", priority=1, preemptible=False), gang("g", "a", 1, 2, priority=9))
    run(cluster, task("top", "", priority=90))
    assert counts(cluster, "top") == [0]
    advance(cluster, minutes=10)
    assert counts(cluster, "firm", "g", "top") == [1, 0, 1]


def test_the_applier_refuses_to_evict_a_victim_that_has_ended_its_part_in_a_move(cluster):
    scatter(cluster)
    plan = planned(cluster, task("big", "b", 4))
    (moved,) = plan.preempted
    cluster.stop_job(moved.job_id)
    assert "has changed" in str(commit(cluster, plan).rejections)
    assert counts(cluster, "big") == [0]


def scatter(cluster, **fields):
    """Two nodes of 4 GPUs, with one job on the first and two on the second."""
    add_nodes(cluster, 4, 4)
    cluster.apply_queues([queue("a", 4, **fields), queue("b", 4)])
    for name, where in (("one", "n1"), ("two", "n2"), ("three", "n2")):
        for each in ("n1", "n2"):
            cluster.set_node_eligibility(each, each == where)
        run(cluster, task(name, "a", priority=90, meta=SMALL))
    cluster.set_node_eligibility("n1", True)
    cluster.settle()


def test_consolidation_makes_the_fewest_moves_and_only_for_a_claimant(cluster):
    scatter(cluster)
    assert not evicted(cluster)
    (victim,) = cluster.plan(task("big", "b", 4)).explanation.victims
    assert str(victim) == 'one.main[0] of queue "a" from n1 to n2 (consolidation)'
    run(cluster, task("big", "b", 4))
    assert (placed(cluster, "big"), placed(cluster, "one")) == ({"n1": 1}, {"n2": 1})
    old, new = cluster.allocations("one")
    assert (old.next_allocation, new.previous_allocation) == (new.id, old.id)
    assert figure(cluster, "held") == {"a": 3, "b": 4}


@pytest.mark.parametrize(
    ("queues", "moves"),
    [
        pytest.param([queue("b", 3)], False, id="the claimant would borrow"),
        pytest.param([queue("a", 3), queue("b", 3)], False, id="the work is just within its quota"),
        pytest.param([queue("a", 2), queue("b", 3)], True, id="both borrow"),
        pytest.param([queue("t"), queue("b", 4, parent="t")], False, id="its team would borrow"),
        pytest.param(
            [queue("t", 4), queue("a", parent="t"), queue("b")], False, id="within a team's quota"
        ),
    ],
)
def test_work_within_its_quota_moves_only_for_a_claimant_within_its_own(cluster, queues, moves):
    scatter(cluster)
    cluster.apply_queues(queues)
    run(cluster, task("big", "b", 4))
    causes = [each.eviction_cause for each in cluster.allocations() if each.preempted_by]
    assert causes == ["consolidation"] * moves
    assert moves or waiting(cluster, "big").reason == "over_quota"


def test_the_quota_is_not_blamed_if_no_move_would_help(cluster):
    add_nodes(cluster, 4, 4)
    cluster.apply_queues([queue("a", 6), queue("b", 1)])
    run(cluster, task("pair", "a", 3, 2), task("big", "b", 2))
    assert waiting(cluster, "big").reason == "no_victims"


def test_consolidation_spends_no_round_on_work_that_no_other_node_suits(cluster):
    add_nodes(cluster, *[2] * 12)
    cluster.apply_queues([queue("a"), queue("b", 2)])
    run(cluster, *(task(f"j{n}", "a", constraints=on(f"n{n}")) for n in range(1, 13)))
    run(cluster, task("j12", "a"))
    run(cluster, task("big", "b", 2))
    assert (placed(cluster, "big"), evicted(cluster)) == ({"n12": 1}, {"j12": 1})
    assert cluster.allocations("j12")[0].eviction_cause == "consolidation"


def test_consolidation_passes_over_what_has_no_other_home(cluster):
    scatter(cluster)
    run(cluster, task("one", "a", priority=90, meta=SMALL, constraints=on("n1")))
    run(cluster, task("big", "b", 4))
    assert (placed(cluster, "big"), evicted(cluster)) == ({"n2": 1}, {"two": 1, "three": 1})


@pytest.mark.parametrize(
    ("fields", "moves", "reason"),
    [({}, 0, "no_victims"), ({"preempt_min_runtime": TEN_MINUTES}, 16, "min_runtime")],
)
def test_consolidation_can_be_held_back(cluster, fields, moves, reason):
    scatter(cluster, **fields)
    configure(cluster, max_moves=moves)
    run(cluster, task("big", "b", 4))
    assert (waiting(cluster, "big").reason, evicted(cluster)) == (reason, {})


@pytest.mark.parametrize(("most_waste", "at_once"), [(1, 0), (outlook._MOST_WASTE, 1)])
def test_a_unit_rests_from_moves_only_where_many_searches_have_failed(
    cluster, advance, monkeypatch, most_waste, at_once
):
    monkeypatch.setattr(outlook, "_MOST_WASTE", most_waste)
    scatter(cluster)
    run(cluster, task("one", "a", priority=90, meta=SMALL, apart=[Proximity(jobs=SMALL)]))
    run(cluster, task("big", "b", 4))  # only a search finds that this rule allows no move
    run(cluster, task("one", "a", priority=90, meta=SMALL))
    assert counts(cluster, "big") == [at_once]
    advance(cluster, minutes=1)
    assert counts(cluster, "big") == [1]


def with_cores(spec):
    (group,) = spec.groups
    resources = attrs.evolve(group.tasks[0].resources, cores=2, cpu=0)
    tasks = [attrs.evolve(group.tasks[0], resources=resources)]
    return attrs.evolve(spec, groups=[attrs.evolve(group, tasks=tasks)])


def test_nothing_is_moved_to_where_it_would_pass_its_limit(cluster):
    cluster.register_nodes([gpu_node("slow", 4, cpu=8000, cores=4)])
    cluster.apply_queues([queue("a", cpu=Allotment(limit=4000)), queue("b", 8)])
    run(cluster, with_cores(task("small", "a")))
    cluster.register_nodes([gpu_node("fast", 3, cpu=12_000, cores=4)])
    run(cluster, task("big", "b", 4))
    assert (placed(cluster, "big"), waiting(cluster, "small").reason) == ({"slow": 1}, "over_limit")


def test_a_resource_that_no_queue_governs_does_not_hinder_a_reclaim(cluster):
    cluster.register_nodes(gpu_node(n, 1, cpu=mhz) for n, mhz in (("slow", 8000), ("fast", 12_000)))
    cluster.apply_queues([queue("a", 2), queue("low")])
    run(cluster, task("firm", "", constraints=on("slow")), task("low", "low"))
    run(cluster, with_cores(task("small", "a")))
    assert placed(cluster, "small") == {"fast": 1}


def test_a_member_that_is_out_of_contact_and_replaced_is_not_part_of_the_minimum(cluster, advance):
    add_nodes(cluster, 1, 1, 1, 1)
    cluster.apply_queues([queue("a"), queue("b", 4)])
    patient = {"disconnect": DisconnectStrategy(lost_after=timedelta(hours=1))}
    run(cluster, gang("g", "a", 1, 3, least=2, group=patient))
    cluster.set_node_status("n1", "disconnected")
    advance(cluster, seconds=20)
    run(cluster, task("x", "b", count=2))
    assert [each for each in live(cluster, "g") if each.client_status == "running"] == []


@pytest.mark.parametrize("seed", range(40))
def test_no_victim_could_be_put_back(cluster, seed):
    dice = random.Random(seed)
    sizes = [dice.choice([2, 4, 8]) for _ in range(6)]
    cluster.register_nodes(gpu_node(f"n{n}", cards) for n, cards in enumerate(sizes))
    cluster.apply_queues([queue("low", weight=0), queue("main", -1)])
    configure(cluster, max_moves=0)
    for n in range(20):
        cluster.submit(gang(f"j{n}", "low", dice.randint(1, 3), dice.randint(1, 3)))
        cluster.settle()
    cards, members = dice.randint(1, 4), dice.randint(1, 4)
    plan = cluster.plan(gang("claim", "main", cards, members))
    victims = {each.job_id for each in plan.preempted}

    def fits_without(gone):
        free = Counter({f"n{n}": size for n, size in enumerate(sizes)})
        for each in cluster.allocations():
            free[each.node_name] -= (each.job_id not in gone) * each.charge.gpu // 1000
        return sum(left // cards for left in free.values()) >= members

    assert bool(plan.placed) == fits_without({each.id for each in cluster.jobs()})
    assert not any(fits_without(victims - {each}) for each in victims)


@pytest.mark.parametrize("priority", [50, 80])
def test_work_that_cannot_move_from_one_node_does_not_keep_its_like_on_another(cluster, priority):
    cluster.apply_queues([queue("q", 7)])
    cluster.register_nodes([gpu_node("n1", 4)])
    run(cluster, task("x", "q", 2))
    cluster.set_node_eligibility("n1", False)
    cluster.register_nodes([gpu_node("n2", 3)])
    run(cluster, task("y", "q", 2))
    cluster.set_node_eligibility("n1", True)
    run(cluster, task("big", "q", 3, priority=priority))
    assert [placed(cluster, each) for each in ("x", "y", "big")] == [
        {"n1": 1},
        {"n1": 1},
        {"n2": 1},
    ]
