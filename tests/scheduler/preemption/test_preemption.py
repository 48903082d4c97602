"""Who is evicted, and when."""

import pytest

from steppe import mock
from steppe.mock import gpus
from steppe.scheduler import GenericScheduler
from steppe.state.snapshot import Snapshot
from steppe.structs import Constraint, DeviceRequest, MigrateStrategy, Network, Port
from steppe.structs.node import Reserved
from support.placement import (
    add_nodes,
    configure,
    group,
    homes,
    job,
    only_on,
    refusals,
    run,
    static,
    task,
)

NODE = {"cpu": 4000, "memory": 4096, "cores": 4, "reserved": Reserved()}
both_schedulers = pytest.mark.parametrize("kind", ["service", "system"])


@pytest.fixture
def preempting(harness):
    configure(harness, preempt_service=True)
    return harness


def residents(harness, **jobs):
    """Each keyword is a job's ID, with its priority and its group's fields."""
    for name, (priority, fields) in jobs.items():
        assert run(harness, job(group(**fields), id=name, priority=priority))


def victims(harness):
    allocs = harness.cluster.allocations()
    return "".join(sorted(each.job_id for each in allocs if each.desired_status == "evict"))


def cards(count, name="gpu"):
    return {"cpu": 100, "devices": [DeviceRequest(name, count)]}


def link(mbits, ports=()):
    return {"tasks": [task(cpu=100, networks=[Network(mbits=mbits, ports=ports)])]}


@pytest.mark.parametrize("kind", ["service", "batch", "system", "sysbatch"])
def test_only_system_jobs_preempt_until_it_is_turned_on(harness, kind):
    add_nodes(harness, n=NODE)
    residents(harness, a=(10, {"cpu": 4000}))
    assert len(run(harness, high := job(type=kind))) == (kind == "system")
    configure(harness, **{f"preempt_{kind}": True})
    harness.settle()
    assert (homes(harness.allocs(high)), victims(harness)) == (["n"], "a")


@both_schedulers
def test_victim_is_at_least_ten_lower_and_both_sides_record_it(preempting, kind):
    add_nodes(preempting, n=NODE)
    (low,) = run(preempting, job(group(cpu=4000), priority=50))
    assert refusals(preempting, job(group(cpu=4000), type=kind, priority=59)) == {"cpu": 1}
    (high,) = run(preempting, job(group(cpu=4000), type=kind, priority=60))
    low = preempting.cluster.allocation(low.id)
    assert (high.preempted_allocations, high.waits_for) == ((low.id,), (low.id,))
    assert (low.desired_status, low.preempted_by) == ("evict", high.id)
    assert low.desired_description == f"Preempted by alloc ID {high.id}"


@both_schedulers
@pytest.mark.parametrize(
    ("present", "asks", "evicted"),
    [
        pytest.param(
            {"a": (40, {"cpu": 1000}), "b": (20, {"cpu": 1000, "count": 3})},
            {"cpu": 2000},
            "bb",
            id="lowest priority and no more than needed",
        ),
        pytest.param(
            {
                "a": (20, {"cpu": 900, "memory": 1024}),
                "b": (20, {"cpu": 500, "disk": 150}),
                "c": (90, {"cpu": 2000}),
            },
            {"cpu": 1000, "memory": 1024},
            "a",
            id="closest in size",
        ),
        pytest.param(
            {"a": (10, {"cpu": 900}), "b": (20, {"cpu": 3100})},
            {"cpu": 1500},
            "b",
            id="pruned when the farthest is enough alone",
        ),
        pytest.param(
            {"a": (20, {"cpu": 2000}), "b": (20, {"cpu": 2000})}, {}, "b", id="tie: the newest"
        ),
        pytest.param(
            {"a": (10, {"cpu": 2000}), "b": (90, {"cpu": 2000})},
            {"cpu": 3000},
            "",
            id="nobody if it would not help",
        ),
        pytest.param({"a": (10, {"disk": 102400})}, {}, "a", id="disk"),
        pytest.param({"a": (10, {"cores": 3})}, {"cores": 2}, "a", id="cores"),
        pytest.param(
            {"a": (10, {"cpu": 100}), "b": (20, {"cores": 2}), "c": (30, {"cores": 1})},
            {"cores": 2},
            "b",
            id="only the holders of cores",
        ),
        pytest.param(
            {"a": (10, {}), "b": (40, {"ports": [static(80)]})},
            {"ports": [static(80)]},
            "b",
            id="the holder of a port",
        ),
        pytest.param(
            {"a": (10, {"cpu": 3000}), "b": (40, {"ports": [static(80)]})},
            {"ports": [static(80)], "cpu": 2000},
            "ab",
            id="pruning never spares a port holder",
        ),
        pytest.param(
            {"a": (10, {}), "b": (75, {"ports": [static(80)]})},
            {"ports": [static(80)]},
            "",
            id="a port that cannot be had",
        ),
        pytest.param(
            {"a": (20, link(300)), "b": (20, link(100)), "c": (20, link(600))},
            link(300),
            "a",
            id="closest in bandwidth",
        ),
        pytest.param(
            {"a": (40, link(100, [static(80)])), "b": (20, link(400)), "c": (30, link(400))},
            link(500, [static(80)]),
            "ab",
            id="a port and then bandwidth",
        ),
        pytest.param(
            {"a": (10, {}), "b": (20, cards(1)), "c": (90, cards(3))},
            cards(1),
            "b",
            id="only the holder of a device",
        ),
        pytest.param(
            {"a": (10, cards(1)), "b": (20, cards(3))}, cards(2), "b", id="fewest device holders"
        ),
    ],
)
def test_choice_of_victims(preempting, kind, present, asks, evicted):
    add_nodes(preempting, n=NODE | {"devices": [gpus(4)]})
    residents(preempting, **present)
    allocs = run(preempting, job(group(**asks), type=kind, priority=80))
    assert (victims(preempting), len(allocs)) == (evicted, bool(evicted))


def test_device_group_with_the_least_important_victims_wins(preempting):
    add_nodes(preempting, n=NODE | {"devices": [gpus(2, "A10"), gpus(2, "T4")]})
    t4 = cards(1, "nvidia/gpu/T4") | {"count": 2}
    residents(preempting, a=(30, cards(2, "nvidia/gpu/A10")), b=(20, t4))
    run(preempting, job(group(**cards(2)), priority=80))
    assert victims(preempting) == "bb"


@pytest.mark.parametrize(("max_parallel", "evicted"), [(1, "ab"), (2, "bb"), (0, "bb")])
def test_group_that_has_lost_its_share_is_spared(preempting, max_parallel, evicted):
    add_nodes(preempting, n=NODE)
    pair = {"cpu": 1000, "count": 2, "migrate": MigrateStrategy(max_parallel=max_parallel)}
    residents(preempting, a=(20, pair), b=(20, pair))
    run(preempting, job(group(count=2, cpu=1000), priority=80))
    assert victims(preempting) == evicted


def test_penalty_from_one_node_reaches_the_victims_on_the_next(preempting):
    add_nodes(preempting, m=NODE, n=NODE)
    pair = {"cpu": 2000, "count": 2, "constraints": [Constraint(operator="distinct_hosts")]}
    residents(preempting, a=(20, pair), b=(20, pair))
    assert homes(run(preempting, job(group(**pair), priority=80))) == ["m", "n"]
    assert victims(preempting) == "ab"


def test_score_counts_the_victims(preempting):
    add_nodes(preempting, n=NODE)
    residents(preempting, a=(20, {"cpu": 1000, "count": 2}), b=(40, {"cpu": 2000}))
    (high,) = run(preempting, job(group(cpu=4000), priority=80))
    still_there = (20 - 10 ** (1 - 8000 / 4000) - 10 ** (1 - 1024 / 4096)) / 18
    assert high.scores["preemption"] == pytest.approx(0.999934, abs=5e-7)
    assert high.scores["binpack"] == pytest.approx(still_there)


@pytest.mark.parametrize(("kind", "placed"), [("service", ["free"]), ("system", ["free", "full"])])
def test_only_a_system_job_evicts_while_there_is_room_elsewhere(preempting, kind, placed):
    add_nodes(preempting, full=NODE, free=NODE)
    residents(preempting, a=(10, {"cpu": 4000}))
    assert homes(run(preempting, job(type=kind))) == placed


@both_schedulers
def test_preemption_overrides_no_filter(preempting, kind):
    add_nodes(preempting, n=NODE)
    residents(preempting, a=(10, {"cpu": 4000}))
    assert run(preempting, job(type=kind, constraints=only_on("other"))) == []
    assert victims(preempting) == ""


def test_job_never_evicts_its_own_older_version(preempting):
    add_nodes(preempting, n=NODE)
    run(preempting, job(group(cpu=4000), id="a", priority=10))
    run(preempting, job(group(cpu=4000), group("more"), id="a", priority=90))
    assert (len(preempting.allocs("a")), victims(preempting)) == (1, "")


@both_schedulers
def test_releasing_room_is_used_before_new_victims(preempting, kind):
    add_nodes(preempting, n=NODE)
    residents(preempting, a=(10, {"cpu": 2000}), b=(90, {"cpu": 2000}))
    (leaving,) = preempting.allocs("b")
    preempting.cluster.stop_job("b")
    (new,) = run(preempting, job(group(cpu=2000), type=kind))
    assert (new.waits_for, new.preempted_allocations, victims(preempting)) == (
        (leaving.id,),
        (),
        "",
    )


def test_releasing_room_on_another_node_also_comes_first(preempting):
    add_nodes(preempting, m=NODE, n=NODE)
    residents(preempting, a=(10, {"cpu": 4000}), b=(90, {"cpu": 4000}))
    preempting.cluster.stop_job("b")
    assert (homes(run(preempting, job())), victims(preempting)) == (["n"], "")


@both_schedulers
@pytest.mark.parametrize("priority", [50, 10], ids=["outranks nobody", "outranks too little"])
def test_job_that_could_not_evict_its_way_in_waits_for_releasing_room(preempting, kind, priority):
    add_nodes(preempting, n=NODE)
    residents(preempting, a=(50, {"cpu": 3900}), b=(priority, {"cpu": 100}))
    preempting.cluster.stop_job("a")
    assert refusals(preempting, job(type=kind)) == {"cpu": 1}


@both_schedulers
@pytest.mark.parametrize(
    "limit",
    [{"max_allocs": 2}, {"min_dynamic_port": 20000, "max_dynamic_port": 20001}],
    ids=["the cap on allocations", "dynamic ports"],
)
def test_whatever_else_has_run_out_is_freed_too(preempting, kind, limit):
    add_nodes(preempting, n=NODE | limit)
    small = {"cpu": 100, "ports": [Port("http")]}
    residents(preempting, a=(20, small), b=(10, small))
    assert run(preempting, job(group(**small), type=kind, priority=90))
    assert victims(preempting) == "b"


def test_only_nodes_that_could_be_best_are_read(preempting, monkeypatch):
    add_nodes(preempting, **{f"n{n}": NODE | {"cpu": 4000 + n} for n in range(40)})
    residents(preempting, low=(10, {"cpu": 3000, "count": 40}))
    read, holders = [], Snapshot.holders

    def counted(view, node_ids, *more):
        read.extend(node_ids)
        return holders(view, node_ids, *more)

    monkeypatch.setattr(Snapshot, "holders", counted)
    evaluation = mock.evaluation(preempting.state.upsert_job(job(group(cpu=2000), priority=90)))
    preempting.process(GenericScheduler, evaluation)
    assert [each.node_name for each in preempting.allocs(evaluation.job_id)] == ["n0"]
    assert 1 <= len(read) <= 3
