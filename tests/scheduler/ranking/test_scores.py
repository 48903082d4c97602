"""The terms of a node's score, on the mock node with a task of 500 MHz and 256 MB."""

import pytest

from steppe import mock
from steppe.structs import (
    Affinity,
    AllocatedResources,
    EphemeralDisk,
    NodePool,
    ReschedulePolicy,
    Spread,
    SpreadTarget,
)
from support.placement import add_nodes, configure, group, homes, job, only_on, run, with_values

NONE = AllocatedResources()


def about(expected):
    return pytest.approx(expected, abs=5e-5)


def spread(weight=50, **percents):
    return Spread("${meta.x}", weight, [SpreadTarget(*each) for each in percents.items()])


@pytest.mark.parametrize("kind", ["service", "batch", "system", "sysbatch"])
@pytest.mark.parametrize(
    ("algorithm", "scores"), [("binpack", [0.1818, 0.3244]), ("spread", [0.8182, 0.6756])]
)
def test_fit_score_of_the_first_and_second_allocation(harness, kind, algorithm, scores):
    configure(harness, algorithm=algorithm)
    add_nodes(harness, a={})
    for score in scores:
        (alloc,) = run(harness, job(type=kind))
        assert alloc.scores == about({"binpack": score, "normalized-score": score})


@pytest.mark.parametrize(("cpu", "memory", "score"), [(1950, 3968, 0.7597), (3900, 7936, 1)])
def test_fit_score_of_a_half_full_and_a_full_node(harness, cpu, memory, score):
    add_nodes(harness, a={})
    assert run(harness, job(group(cpu=cpu, memory=memory)))[0].scores["binpack"] == about(score)


@pytest.mark.parametrize(
    ("cluster", "pool", "chosen"),
    [("binpack", None, "busy"), ("spread", None, "idle"), ("binpack", "spread", "idle")],
)
def test_algorithm_of_the_pool_or_cluster_chooses(harness, cluster, pool, chosen):
    configure(harness, algorithm=cluster)
    harness.cluster.apply_node_pool(NodePool(name="p", algorithm=pool))
    add_nodes(harness, idle={"pool": "p"}, busy={"pool": "p"}, spare={"pool": "p"})
    run(harness, job(constraints=only_on("busy"), node_pool="p"))
    assert homes(run(harness, job(node_pool="p"))) == [chosen]


def test_every_node_is_scored_and_ties_go_to_the_first_registered(harness):
    add_nodes(harness, z={}, a={}, **{f"n{n}": {} for n in range(200)}, snug={"cpu": 600})
    add_nodes(harness, z={"meta": {"registered": "again"}})
    assert homes(run(harness, job(group(count=3)))) == ["snug", "z", "a"]


def test_copies_of_a_group_repel_each_other(harness):
    add_nodes(harness, a={}, b={})
    allocs = run(harness, job(group(count=10)))
    assert homes(allocs)[:3] == ["a", "b", "a"]
    terms = {"binpack": 0.3244, "job-anti-affinity": -0.2, "normalized-score": 0.0622}
    assert allocs[2].scores == about(terms)


def test_replacement_avoids_every_node_that_it_failed_on(harness):
    add_nodes(harness, a={}, b={})
    (alloc,) = run(harness, web := job(group(reschedule=ReschedulePolicy(unlimited=True))))
    visited = []
    for _ in range(2):
        harness.report([alloc], "failed")
        harness.advance("5s")
        (alloc,) = harness.allocs(web)
        visited.append(alloc.node_name)
    assert visited == ["b", "a"]
    terms = {"binpack": 0.1818, "node-reschedule-penalty": -1, "normalized-score": -0.4091}
    assert alloc.scores == about(terms)


@pytest.mark.parametrize(("value", "score"), [("p", 0.6667), ("p,q", 0.3333), ("r", 0)])
def test_affinities_of_all_levels_make_one_term(harness, value, score):
    with_values(harness, a=value)
    likes, dislikes = (
        [Affinity("${meta.x}", "set_contains", *e)] for e in [("p", 100), ("q", -50)]
    )
    (alloc,) = run(harness, mock.with_task(job(affinities=likes), affinities=dislikes))
    assert alloc.scores["node-affinity"] == about(score)
    assert alloc.scores["normalized-score"] == about((alloc.scores["binpack"] + score) / 2)


def test_affinity_gives_way_when_its_node_is_full(harness):
    add_nodes(harness, other={"cpu": 9000}, liked={"cpu": 600})
    likes = [Affinity("${node.unique.name}", "=", "liked")]
    assert homes(run(harness, job(group(count=2, affinities=likes)))) == ["liked", "other"]


def test_sysbatch_job_is_scored_without_its_preferences(harness):
    with_values(harness, a="p")
    sweep = job(type="sysbatch", affinities=[Affinity("${meta.x}", "=", "p")], spreads=[spread()])
    assert run(harness, sweep)[0].scores.keys() == {"binpack", "normalized-score"}


@pytest.mark.parametrize(
    ("blocks", "placed", "node", "term"),
    [
        pytest.param([spread(p=70, q=30)], "pp", "p", 0.5714, id="below its target"),
        pytest.param([spread(p=70, q=30)], "qqq", "q", -0.3333, id="above its target"),
        pytest.param([spread(p=70)], "q", "r", 0.3333, id="unlisted values share the rest"),
        pytest.param([spread(p=70, q=30)], "", "r", -1, id="nothing is left"),
        pytest.param([spread(p=70, q=0)], "", "q", -1, id="target of 0"),
        pytest.param([spread(p=25)], "p", "p", 0.2, id="unrounded"),
        pytest.param([spread(75, p=50), spread(25, p=20)], "", "p", 0.725, id="two blocks"),
        pytest.param([spread(p=70)], "", "bare", -1, id="no attribute"),
        pytest.param([spread()], "", "bare", -1, id="even, no attribute"),
        pytest.param([spread()], "", "p", None, id="even, nothing placed"),
        pytest.param([spread()], "pq", "p", -1, id="even already"),
        pytest.param([spread(1)], "pppqq", "p", -0.5, id="even, the fullest"),
        pytest.param([spread(1)], "pppqq", "q", 0.5, id="even, the emptiest in use"),
        pytest.param([spread(1)], "pppqq", "r", 1, id="even, unused"),
    ],
)
def test_spread_term(harness, blocks, placed, node, term):
    with_values(harness, p="p", q="q", r="r", bare=None)
    for other in {"p", "q", "r", "bare"} - {node}:
        harness.cluster.set_node_eligibility(other, False)
    web = harness.submit(job(group(count=10, spreads=blocks)))
    harness.state.upsert_allocs(
        mock.alloc(job=web, group="main", name=f"{web.id}.main[{n}]", node_id=on, resources=NONE)
        for n, on in enumerate(placed)
    )
    harness.settle()
    (following,) = [each for each in harness.allocs(web) if each.index == len(placed)]
    assert following.scores.get("allocation-spread") == (term and about(term))


def test_target_of_zero_is_never_better_than_an_overfull_one(harness):
    with_values(harness, p="p", q="q")
    allocs = run(harness, job(group(count=6, spreads=[spread(p=10, q=0)])))
    assert homes(allocs) == ["p"] * 6
    assert allocs[-1].scores["allocation-spread"] == about((0.6 - 6) / 0.6)


def test_even_spread_is_over_values_and_not_nodes(harness):
    with_values(harness, **{name: name[0] for name in ["a1", "a2", "a3", "a4", "b1", "c1"]})
    allocs = run(harness, job(group(count=6), spreads=[spread()]))
    assert sorted(name[0] for name in homes(allocs)) == list("aabbcc")


@pytest.mark.parametrize(
    ("disk", "change", "cpu", "home"),
    [
        pytest.param({}, {}, 600, "snug", id="plain"),
        pytest.param({"sticky": True}, {}, 600, "old", id="sticky"),
        pytest.param({"migrate": True}, {}, 600, "old", id="migrate"),
        pytest.param({"sticky": True}, {}, 4000, "large", id="no longer fits"),
        pytest.param({"sticky": True}, {"datacenters": ["dc1"]}, 600, "snug", id="job moved"),
    ],
)
def test_sticky_disk_tries_its_previous_node_first(harness, disk, change, cpu, home):
    add_nodes(harness, old={})
    run(harness, job(group(disk=EphemeralDisk(**disk)), id="db"))
    add_nodes(harness, snug={"cpu": 700}, large={"cpu": 9000})
    changed = job(group(disk=EphemeralDisk(**disk), cpu=cpu), id="db", **change)
    assert homes(run(harness, changed)) == [home]
