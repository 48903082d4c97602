"""The applier and the audit trust no scheduler, and the index is what the store says."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from attrs import evolve

from steppe import mock
from steppe.control import Cluster
from steppe.scheduler.feasibility.barriers import barriers_of, forms_in_force
from steppe.structs import Conflict, Constraint, Report
from steppe.structs.neighbours import neighbour_of
from support.cluster import commit, job, live, node, placed, planned, run
from support.neighbours import app, racks, rule, tenant

ON_A, ON_B = ({"constraints": [Constraint("${node.unique.name}", "=", name)]} for name in "ab")
RIVALS = [
    pytest.param(tenant("x", "a", **ON_A), tenant("y", "b", **ON_A), id="two tenants"),
    pytest.param(tenant("x", "a", **ON_A), job("y", **ON_A), id="a plain job"),
    pytest.param(job("x", apart=rule("db"), **ON_A), app("db", **ON_A), id="apart"),
    pytest.param(job("x", apart=rule("db", rack=True), **ON_A), app("db", **ON_B), id="a rack"),
]


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(("first", "second"), RIVALS)
def test_of_two_processes_that_planned_at_once_only_one_commits(tmp_path, first, second, backwards):
    first, second = (second, first) if backwards else (first, second)
    with Cluster.open(tmp_path / "s.db") as one, Cluster.open(tmp_path / "s.db") as other:
        racks(one, "ab")
        early, late = planned(one, first), planned(other, second)
        assert commit(one, early).written == 1
        (rejection,) = commit(other, late).rejections.values()
        assert f'keeps it from job "{first.id}"' in rejection
        other.settle()
        assert (live(one, second.id), one.check()) == ([], [])


def test_a_plan_is_rejected_once_its_partner_has_gone(cluster):
    racks(cluster, "a")
    run(cluster, app("cache"))
    plan = planned(cluster, job("api", near=rule("cache")))
    cluster.report(Report(each.id, "failed") for each in live(cluster, "cache"))
    assert [*commit(cluster, plan).rejections.values()] == [
        'there is no job with app = "cache" on the node'
    ]


def test_an_update_in_place_is_rejected_once_a_stranger_has_come(cluster):
    racks(cluster, "a")
    run(cluster, job("x", meta={"tenant": "a"}))
    stranger, update = planned(cluster, job("y")), planned(cluster, tenant("x", "a"))
    assert commit(cluster, stranger).written == 1
    assert commit(cluster, update).rejections


def test_adopted_work_may_not_mix_tenants(cluster):
    racks(cluster, "a")
    cluster.adopt(tenant("x", "a"), node="a")
    with pytest.raises(Conflict, match='finds job "x" with tenant = "a"'):
        cluster.adopt(job("y"), node="a")


def test_a_rule_still_binds_in_a_fork_and_in_a_restored_store(cluster, tmp_path):
    racks(cluster, "a")
    run(cluster, tenant("x", "a"))
    cluster.collect_garbage()
    cluster.save_snapshot(tmp_path / "saved")
    with Cluster.open(tmp_path / "new.db") as restored, cluster.fork() as fork:
        restored.restore_snapshot(tmp_path / "saved")
        for each in (restored, fork):
            run(each, job("y"), tenant("z", "a"))
            assert (placed(each, "y"), placed(each, "z")) == ({}, {"a": 1})


def test_a_dry_run_heeds_the_stores_first_rule(cluster):
    racks(cluster, "a")
    run(cluster, job("y"))
    assert cluster.plan(tenant("x", "a")).explanation.groups[0].unplaced == 1


def test_threads_on_two_clusters_never_mix_tenants(tmp_path):
    def work(name):
        with Cluster.open(tmp_path / "s.db") as own:
            for number in range(15):
                own.submit(tenant(f"{name}{number}", f"{name}{number % 3}", cpu=100))
                own.settle()

    with Cluster.open(tmp_path / "s.db") as first:
        racks(first, "abcdef")
        with ThreadPoolExecutor(2) as pool:
            [*pool.map(work, "xy")]
        seen = {(each.node_id, each.job.meta["tenant"]) for each in first.allocations()}
        assert (len(seen), len(dict(seen)), first.check()) == (6, 6, [])


def test_what_a_failed_batch_placed_bars_nobody(cluster):
    racks(cluster, "a")
    run(cluster, tenant("none", "a", 0))
    with suppress(KeyError), cluster.batch():
        run(cluster, tenant("x", "a"), job("y"))
        raise KeyError
    run(cluster, tenant("z", "b"))
    assert placed(cluster, "z") == {"a": 1}


@pytest.mark.parametrize(("first", "second"), RIVALS)
def test_the_audit_finds_a_broken_rule(first, second):
    with mock.Harness() as harness:
        racks(harness.cluster, "ab")
        for each in (first, second):
            stored, name = harness.cluster.submit(each).job, each.constraints[0].value
            where = {"node_id": harness.cluster.node(name).id, "name": f"{each.id}.main[0]"}
            size = evolve(mock.alloc().resources, tasks={}, ports=())
            alloc = mock.alloc(job=stored, group="main", resources=size, **where)
            harness.state.upsert_allocs([alloc])
        assert f"with {second.id}.main[0], against its" in str(harness.cluster.check()[0])


def test_a_node_that_is_moved_to_another_rack_is_no_fault(cluster):
    racks(cluster, "a")
    cluster.register_nodes([node("b", meta={"rack": "other"})])
    run(cluster, job("x", apart=rule("db", rack=True), **ON_A), app("db", **ON_B))
    racks(cluster, "ab")
    cluster.settle()
    assert (placed(cluster, "db"), cluster.check()) == ({"b": 1}, [])


@pytest.mark.parametrize("seed", range(3))
def test_the_index_agrees_with_a_look_at_each_allocation(cluster, seed):
    dice = random.Random(seed)
    racks(cluster, "abcdef")

    def draw(name):
        meta = {"tenant": dice.choice("ab"), "app": dice.choice(["db", "web", "etl"])}
        apart = rule("db", rack=dice.random() < 0.5) if dice.random() < 0.3 else []
        key = "tenant" * (dice.random() < 0.3)
        return job(name, dice.choice([1, 2]), cpu=1500, meta=meta, apart=apart, exclusive_by=key)

    for step in range(40):
        run(cluster, draw(f"j{dice.randrange(8)}"))
        holding = [each for each in cluster.allocations() if not each.ended]
        cluster.report(Report(each.id, "complete") for each in holding if dice.random() < 0.2)
        if step == 20:
            cluster.purge_node("a")
            cluster.collect_garbage()
        own = neighbour_of(draw(f"j{dice.randrange(8)}"), "main")
        with cluster._engine.snapshot() as view:
            residents, fleet = view.residents(), view.fleet
            for barrier in barriers_of(own, forms_in_force(residents)):
                hosts = residents.mask(barrier.hosts(residents), fleet).tolist()
                rows = (view.holders([each.id]) for each in fleet.nodes)
                there = ([neighbour_of(r.job, r.group) for r in some] for some in rows)
                assert hosts == [any(map(barrier.concerns, each)) for each in there]
