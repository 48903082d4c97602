"""`exclusive_by`, `near` and `apart`, outside the queues."""

import pytest
from attrs import evolve

from steppe.structs import Constraint, Gang, Namespace, Proximity, SchedulerConfig
from support.cluster import job, live, node, placed, report, run
from support.neighbours import app, counting_tries, racks, rule, tenant


def on(name):
    return [Constraint("${node.unique.name}", "=", name)]


@pytest.mark.parametrize("together", [True, False], ids=["in one cycle", "one by one"])
@pytest.mark.parametrize(
    ("first", "second", "shares"),
    [
        pytest.param(tenant("x", "a"), tenant("y", "a"), True, id="same tenant"),
        pytest.param(tenant("x", "a"), tenant("y", "b"), False, id="other tenant"),
        pytest.param(tenant("x", "a"), job("y", meta={"tenant": "a"}), True, id="only the meta"),
        pytest.param(tenant("x", "a"), job("y", meta={"tenant": "b"}), False, id="other meta"),
        pytest.param(tenant("x", "a"), job("y"), False, id="no meta"),
        pytest.param(tenant("x", "a"), job("y", type="system"), True, id="system job"),
        pytest.param(
            tenant("x", "a"),
            job("y", meta={"tenant": "a", "team": "t"}, exclusive_by="team"),
            False,
            id="another key",
        ),
        pytest.param(job("x", apart=rule("db")), app("db"), False, id="apart"),
        pytest.param(job("x", group={"apart": rule("db")}), app("db"), False, id="of a group"),
        pytest.param(job("x", apart=rule("db")), app("web"), True, id="not named"),
        pytest.param(job("x", apart=rule("db")), app("db", type="system"), False, id="not exempt"),
        pytest.param(job("x", apart=rule("db", weight=9)), app("db"), True, id="preferred"),
    ],
)
def test_rules_bind_both_ways(cluster, first, second, shares, together):
    racks(cluster, "a", simulated=True)
    for jobs in ((first, second), (second, first)):
        for some in [jobs] if together else zip(jobs):
            run(cluster, *some)
        assert [len(live(cluster, each.id)) for each in jobs] == [1, shares]
        for each in jobs:
            cluster.stop_job(each.id, purge=True)
        cluster.settle()


def test_a_rule_leaves_out_the_job_itself_and_other_namespaces(cluster):
    racks(cluster, "a")
    cluster.apply_namespace(Namespace(name="lab"))
    run(cluster, app("db1", cpu=100, namespace="lab"), app("db2", 2, cpu=100, apart=rule("db")))
    cluster.scale_job("db2", "main", 3)
    run(cluster, app("db3", cpu=100), job("api", cpu=100, near=rule("db"), namespace="lab"))
    assert (placed(cluster, "db2"), placed(cluster, "db3")) == ({"a": 3}, {})
    assert cluster.allocations("api", namespace="lab")


def test_all_the_named_meta_must_be_one_jobs(cluster):
    racks(cluster, "a")
    run(cluster, job("x", meta={"app": "db"}), job("y", meta={"tier": "gold"}))
    both = [Proximity(jobs={"app": "db", "tier": "gold"})]
    run(cluster, job("near", near=both), job("apart", apart=both))
    assert (placed(cluster, "near"), placed(cluster, "apart")) == ({}, {"a": 1})


def test_within_reaches_over_a_domain_and_a_node_without_one_is_alone(cluster):
    racks(cluster)
    cluster.register_nodes([node("e"), node("f")])
    run(cluster, *(app(f"db{n}", constraints=on(name)) for n, name in enumerate("ae")))
    run(cluster, job("near", 30, cpu=500, near=rule("db", rack=True)))
    run(cluster, job("far", 30, cpu=500, apart=rule("db", rack=True)))
    assert (set(placed(cluster, "near")), set(placed(cluster, "far"))) == (set("abe"), set("cdf"))


def test_weights_make_preferences(cluster):
    racks(cluster)
    run(cluster, app("db", constraints=on("a"), cpu=2000), app("cache", constraints=on("d"), cpu=1))
    run(cluster, job("near", cpu=1, near=rule("cache", weight=50)))
    run(cluster, job("far", apart=rule("db", rack=True, weight=50)))
    run(cluster, job("anyway", near=rule("nothing", weight=50)))
    assert (placed(cluster, "near"), placed(cluster, "far")) == ({"d": 1}, {"d": 1})
    assert live(cluster, "near")[0].scores["job-affinity"] == 1
    assert placed(cluster, "anyway")


def test_an_exclusive_job_takes_no_more_nodes_than_it_needs(cluster):
    racks(cluster, "ab")
    run(cluster, tenant("x", "a", 3), tenant("y", "b", 3))
    assert (placed(cluster, "x"), placed(cluster, "y")) == ({"a": 3}, {"b": 3})


def test_a_gang_is_whole_on_the_nodes_that_its_rules_leave(cluster):
    racks(cluster, "abc")
    run(cluster, tenant("x", "a", 2, cpu=2500))
    run(cluster, tenant("gang", "b", 2, cpu=2500, gang=Gang()))
    assert not placed(cluster, "gang")
    report(cluster, live(cluster, "x")[:1], "complete")
    cluster.stop_job("x")
    cluster.settle()
    report(cluster, cluster.allocations("x"), "complete")
    assert sum(placed(cluster, "gang").values()) == 2


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (tenant("x", "a"), tenant("y", "b")),
        (tenant("x", "a"), job("y")),
        (app("db", constraints=on("a")), job("y", apart=rule("db", rack=True))),
        (job("x", constraints=on("a"), apart=rule("db", rack=True)), app("db")),
    ],
)
def test_one_that_is_stopping_counts_until_it_has_ended(cluster, first, second):
    racks(cluster, "ab" if first.constraints else "a")
    run(cluster, first)
    if first.constraints:
        cluster.set_node_eligibility("a", eligible=False)
    run(cluster, second)
    cluster.stop_job(first.id)
    cluster.settle()
    assert not live(cluster, second.id)
    assert "still stopping" in str(cluster.explain(second.id))
    report(cluster, cluster.allocations(first.id), "complete")
    assert live(cluster, second.id)


def test_near_waits_for_its_partner_and_outlives_it(cluster):
    racks(cluster, simulated=True)
    api = job("api", near=rule("cache"))
    run(cluster, api)
    assert 'a job with app = "cache" on the node' in str(cluster.explain("api"))
    run(cluster, app("cache", constraints=on("c")))
    (first,) = live(cluster, "api")
    cluster.stop_job("cache")
    run(cluster, evolve(api, priority=60))
    assert [(a.id, a.node_name, a.job.version) for a in live(cluster, "api")] == [
        (first.id, "c", 1)
    ]


def test_a_node_that_joins_a_partners_rack_ends_the_wait(cluster):
    racks(cluster, "a")
    run(cluster, app("cache", cpu=3900), job("api", near=rule("cache", rack=True)))
    cluster.register_nodes([node("b", meta={"rack": "r0"})])
    cluster.settle()
    assert placed(cluster, "api") == {"b": 1}


def test_only_the_waiters_that_an_event_helps_are_tried(cluster):
    racks(cluster, "a", simulated=True)
    run(cluster, tenant("x1", "a"), tenant("x2", "a"))
    run(cluster, *(tenant(f"t{n}", f"t{n}") for n in range(20)))
    pairs = ({"app": "cache", "shard": str(n)} for n in range(20))
    waiters = [tenant(f"n{n}", "t0", near=[Proximity(jobs=meta)]) for n, meta in enumerate(pairs)]
    run(cluster, *waiters)
    cache = job("cache", meta={"tenant": "t0", "app": "cache", "shard": "7"})
    with counting_tries(cluster) as tried:
        for name in ("x1", "x2"):
            cluster.stop_job(name)
            cluster.settle()
        run(cluster, cache)
    assert {*tried} == {"x1", "x2", "t0", "cache", "n7"}


def test_waiters_that_are_alike_fail_together_when_a_rack_stays_closed(cluster):
    racks(cluster, "ab", simulated=True)
    run(cluster, app("db1"), app("db2"))
    run(cluster, *(job(f"w{n}", cpu=100, apart=rule("db", rack=True)) for n in range(20)))
    with counting_tries(cluster) as tried:
        cluster.stop_job("db1")
        cluster.settle()
    assert tried == ["db1", "w0"]
    cluster.stop_job("db2")
    cluster.settle()
    assert all(live(cluster, f"w{n}") for n in range(20))


def test_a_change_in_place_cannot_break_anothers_rule(cluster):
    def version(value):  # the task sees no change, so it could stay
        return job("x", meta={"tenant": value}, group={"meta": {"tenant": "fixed"}})

    racks(cluster, "ab", simulated=True)
    run(cluster, version("a"), tenant("y", "a"))
    assert placed(cluster, "x") == placed(cluster, "y") == {"a": 1}
    run(cluster, version("b"))
    assert (placed(cluster, "x"), placed(cluster, "y")) == ({"b": 1}, {"a": 1})


def test_a_new_rule_is_taken_in_place_where_it_holds(cluster):
    racks(cluster, "abc", simulated=True)
    plain = job("x", 2, cpu=2500, meta={"tenant": "a"})
    run(cluster, plain, job("other", constraints=on("a")))
    kept = next(each.id for each in live(cluster, "x") if each.node_name == "b")
    run(cluster, evolve(plain, exclusive_by="tenant"))
    assert placed(cluster, "x") == {"b": 1, "c": 1}
    assert kept in {each.id for each in live(cluster, "x")}


def test_a_job_that_changes_tenant_waits_for_its_own_predecessor(cluster):
    racks(cluster, "a")
    run(cluster, tenant("x", "a"))
    (old,) = live(cluster, "x")
    run(cluster, tenant("x", "b"))
    assert [each.waits_for for each in live(cluster, "x")] == [(old.id,)]


@pytest.fixture
def preempting(cluster):
    cluster.set_scheduler_config(SchedulerConfig(preempt_service=True))
    return cluster


def test_preemption_evicts_every_rival_on_a_node_or_none(preempting):
    racks(cluster := preempting, "ab")
    run(cluster, tenant("low", "a", 2, cpu=100, priority=10, constraints=on("b")))
    run(cluster, tenant("few", "a", cpu=100, priority=10, constraints=on("a")))
    run(cluster, tenant("high", "a", cpu=100, priority=95, constraints=on("a")))
    victims = {each.id for each in live(cluster, "low")}
    run(cluster, tenant("new", "b", priority=80))
    (new,) = live(cluster, "new")
    assert (new.node_name, set(new.waits_for)) == ("b", victims)
    assert live(cluster, "few")


def test_preemption_spares_the_partner(preempting):
    racks(cluster := preempting, "a")
    run(cluster, app("cache", cpu=2000, priority=10), job("other", cpu=2000, priority=20))
    run(cluster, job("api", cpu=2000, priority=80, near=rule("cache")))
    assert [len(live(cluster, name)) for name in ("cache", "other", "api")] == [1, 0, 1]


def test_explanations_name_the_other_job(cluster):
    racks(cluster, "a")
    run(cluster, tenant("x", "a"), job("y"))
    (refusal,) = cluster.explain("y").groups[0].refusals
    assert (refusal.outlook, refusal.finding.rule) == ("full", "another job's exclusive_by")
    assert refusal.finding.found == 'job "x" with tenant = "a"'
