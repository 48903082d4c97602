"""Candidates, constraints, drivers and the distinct rules."""

import pytest

from steppe import mock
from steppe.scheduler import GenericScheduler
from steppe.structs import Constraint, Namespace, NodePool, SteppeError
from steppe.structs.node import Drain, Driver
from support.placement import (
    DISTINCT_HOSTS,
    add_nodes,
    admitted,
    failure,
    group,
    homes,
    job,
    refusals,
    run,
    task,
    with_values,
)


@pytest.mark.parametrize(
    ("operator", "value", "values", "passing"),
    [
        ("=", "blue", ["blue", "Blue", None], "a"),
        ("!=", "blue", ["blue", "Blue", None], "bc"),
        ("<", "10", ["9", "10", "pear", None], "a"),
        (">=", "9.5", ["9", "10", "pear", None], "bc"),
        ("is_set", "", ["", "x", None], "ab"),
        ("is_not_set", "", ["", "x", None], "c"),
        ("regexp", r"web-\d+", ["old-web-3", "web-", None], "a"),
        ("version", "~> 1.2", ["1.10.3", "2.0", "1.11.0-beta", None], "a"),
        ("semver", ">= 1.3", ["1.10.3", "1.2", "1.11.0-beta", None], "ac"),
        ("set_contains", "gpu,ssd", ["ssd, avx,gpu", "ssd", None], "a"),
        ("set_contains_any", "gpu,ssd", ["ssd", "ssd2", None], "a"),
    ],
)
def test_operator_filters_nodes(harness, operator, value, values, passing):
    with_values(harness, **dict(zip("abcd", values, strict=False)))
    assert admitted(harness, constraints=[Constraint("${meta.x}", operator, value)]) == passing


@pytest.mark.parametrize(
    ("rule", "passing"),
    [
        (("${node.unique.id}", "=", "b"), "b"),
        (("${node.unique.name}", "=", "a"), "a"),
        (("${node.datacenter}", "=", "west"), "b"),
        (("${node.class}", "is_set"), "ab"),
        (("${node.class}", "=", "large"), "b"),
        (("${node.pool}", "=", "default"), "ab"),
        (("${attr.cpu.arch}", "=", "arm64"), "a"),
        (("${meta.home}", "=", "${node.datacenter}"), "a"),
        (("west", "=", "${node.datacenter}"), "b"),
        (("${meta.none}", "!=", "${meta.neither}"), ""),
        (("${meta.home}", "!=", "${node.unknown}"), "ab"),
        (("${meta.home}", "=", "ea${meta.rest}"), ""),
    ],
)
def test_targets_resolve_on_either_side(harness, rule, passing):
    meta = {"home": "east", "rest": "st"}
    a = {"datacenter": "east", "node_class": "", "attributes": {"cpu.arch": "arm64"}}
    b = {"datacenter": "west", "node_class": "large"}
    add_nodes(harness, a=a | {"meta": meta}, b=b | {"meta": meta})
    assert admitted(harness, constraints=[Constraint(*rule)]) == passing


@pytest.mark.parametrize(
    "rule", [("${meta.x}", "like", "1"), ("${meta.x}", "regexp", "("), ("${meta.x}", "semver", "?")]
)
def test_rule_that_skipped_validation_is_false(harness, rule):
    with_values(harness, a="1")
    stored = harness.state.upsert_job(job(constraints=[Constraint(*rule)]))
    evaluation = harness.process(GenericScheduler, mock.evaluation(stored))
    assert evaluation.failed["main"].constraint_filtered == {" ".join(rule): 1}


def test_job_group_and_task_constraints_all_apply(harness):
    add_nodes(harness, a={}, b={}, c={}, d={})
    not_a, not_b, not_c = ([Constraint("${node.unique.name}", "!=", name)] for name in "abc")
    (main,) = mock.with_task(job(group(constraints=not_b)), constraints=not_c).groups
    assert admitted(harness, main, constraints=not_a) == "d"


@pytest.mark.parametrize(
    ("datacenters", "passing"),
    [
        (["*"], "abcd"),
        (["eu-*"], "ab"),
        (["*-1"], "ac"),
        (["e*u*-2*"], "b"),
        (["us-1", "eu"], "c"),
        (["EU-1", "eu.1", "eu-[12]"], ""),
        (["eu?1"], "d"),
    ],
)
def test_datacenters_know_only_the_star(harness, datacenters, passing):
    names = zip("abcd", ["eu-1", "eu-2", "us-1", "eu?1"], strict=True)
    add_nodes(harness, **{name: {"datacenter": each} for name, each in names})
    assert admitted(harness, datacenters=datacenters) == passing


@pytest.mark.parametrize(("pool", "passing"), [("default", "a"), ("gpu", "b"), ("all", "ab")])
def test_pools_partition_the_nodes(harness, pool, passing):
    add_nodes(harness, a={}, b={"pool": "gpu"})
    assert admitted(harness, node_pool=pool) == passing


def test_job_in_an_unknown_pool_is_refused(harness):
    with pytest.raises(SteppeError, match="gpu"):
        harness.submit(job(node_pool="gpu"))
    harness.cluster.apply_node_pool(NodePool(name="gpu"))
    assert harness.submit(job(node_pool="gpu")).node_pool == "gpu"


def test_only_ready_nodes_are_candidates(harness):
    unready = [{"status": each} for each in ("initializing", "down", "disconnected")]
    unready += [{"eligible": False}, {"drain": Drain()}]
    harness.state.upsert_nodes(mock.node(**each) for each in unready)
    add_nodes(harness, a={})
    assert admitted(harness) == "a"


def test_driver_record_outranks_the_attribute(harness):
    def offering(flag, **record):
        drivers = {"exec": Driver(**record)} if record else {}
        return {"drivers": drivers, "attributes": {"driver.exec": flag}}

    flags = zip("abcdefgh", ["1", "t", "T", "true", "True", "TRUE", "yes", "0"], strict=True)
    add_nodes(harness, **{name: offering(flag) for name, flag in flags})
    add_nodes(
        harness,
        x=offering("0", healthy=True),
        y=offering("1", healthy=False),
        z=offering("1", detected=False),
    )
    assert admitted(harness) == "abcdefx"


def test_every_task_needs_its_driver(harness):
    add_nodes(harness, a={})
    two = mock.with_task(job(group(tasks=[task("x"), task("y")])), driver="podman")
    assert refusals(harness, two) == {"missing drivers": 1}


@pytest.mark.parametrize(
    ("on_job", "on_groups", "placed"),
    [
        pytest.param([DISTINCT_HOSTS], [], 2, id="the job's covers all groups"),
        pytest.param([], [DISTINCT_HOSTS], 4, id="a group's covers that group"),
        pytest.param([Constraint("", "distinct_hosts", "false")], [], 6, id="false is off"),
        pytest.param([Constraint("", "distinct_hosts", "yes")], [], 2, id="any other word is on"),
    ],
)
def test_distinct_hosts(harness, on_job, on_groups, placed):
    add_nodes(harness, a={}, b={})
    web = job(*(group(name, 3, constraints=on_groups) for name in "xy"), constraints=on_job)
    allocs = run(harness, web)
    assert (len(allocs), set(homes(allocs))) == (placed, {"a", "b"})


def test_distinct_hosts_tells_namespaces_apart(harness):
    add_nodes(harness, a={})
    harness.cluster.apply_namespace(Namespace(name="team"))
    for namespace in ("default", "team"):
        web = job(group(count=2), id="web", namespace=namespace, constraints=[DISTINCT_HOSTS])
        assert refusals(harness, web) == {"distinct_hosts": 1}
        assert homes(harness.allocs(web)) == ["a"]


def test_system_job_ignores_distinct_hosts(harness):
    add_nodes(harness, a={})
    agent = job(group("x"), group("y"), type="system", constraints=[DISTINCT_HOSTS])
    assert homes(run(harness, agent)) == ["a", "a"]


@pytest.mark.parametrize(("value", "limit"), [("", 1), ("2", 2)])
def test_distinct_property_limits_each_value(harness, value, limit):
    with_values(harness, a1="a", a2="a", b1="b", bare=None)
    web = job(group(count=6), constraints=[Constraint("${meta.x}", "distinct_property", value)])
    assert sorted(name[0] for name in homes(run(harness, web))) == ["a"] * limit + ["b"] * limit
    assert failure(harness, web).constraint_filtered == {
        f"distinct_property: ${{meta.x}}=a used by {limit} allocs": 2,
        f"distinct_property: ${{meta.x}}=b used by {limit} allocs": 1,
        'missing property "${meta.x}"': 1,
    }


@pytest.mark.parametrize("kind", ["service", "system"])
@pytest.mark.parametrize(("level", "placed"), [("job", 1), ("group", 2)])
def test_distinct_property_counts_the_job_or_the_group(harness, kind, level, placed):
    with_values(harness, a="same", b="same")
    rules = {level: [Constraint("${meta.x}", "distinct_property")]}
    groups = (group(name, constraints=rules.get("group", ())) for name in "xy")
    assert len(run(harness, job(*groups, type=kind, constraints=rules.get("job", ())))) == placed


def test_update_does_not_collide_with_the_allocation_it_replaces(harness):
    with_values(harness, a="a")
    web = job(constraints=[DISTINCT_HOSTS, Constraint("${meta.x}", "distinct_property")])
    (old,) = run(harness, web)
    (new,) = run(harness, mock.with_resources(web, cpu=600))
    assert new.previous_allocation == old.id
