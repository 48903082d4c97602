"""Cpu, memory, disk, cores and the cap on allocations."""

import pytest

from steppe.structs import Lifecycle, NodePool
from steppe.structs.node import Reserved
from support.placement import (
    add_nodes,
    admitted,
    configure,
    group,
    homes,
    job,
    refusals,
    run,
    static,
    task,
)

INIT, SIDECAR = Lifecycle("prestart"), Lifecycle("prestart", sidecar=True)
AFTER, CLEANUP = Lifecycle("poststart"), Lifecycle("poststop")
FOUR_CORES = {"cpu": 4000, "cores": 4, "reserved": Reserved()}


@pytest.mark.parametrize("kind", ["service", "system"])
@pytest.mark.parametrize(
    ("dimension", "usable"), [("cpu", 3900), ("memory", 7936), ("disk", 98304)]
)
def test_what_is_not_reserved_fits_exactly(harness, kind, dimension, usable):
    add_nodes(harness, a={})
    assert refusals(harness, job(group(**{dimension: usable + 1}), type=kind)) == {dimension: 1}
    assert homes(run(harness, job(group(**{dimension: usable}), type=kind))) == ["a"]


@pytest.mark.parametrize(
    ("tasks", "needed"),
    [
        pytest.param([(None, 100), (None, 200)], 300, id="main tasks add up"),
        pytest.param([(None, 100), (INIT, 400), (INIT, 100)], 500, id="init tasks run first"),
        pytest.param([(None, 300), (INIT, 400), (SIDECAR, 50)], 450, id="sidecar beside init"),
        pytest.param([(None, 300), (AFTER, 200), (SIDECAR, 50)], 550, id="poststart beside main"),
        pytest.param([(None, 100), (SIDECAR, 100), (CLEANUP, 400)], 400, id="poststop runs alone"),
    ],
)
def test_group_asks_for_its_busiest_phase(harness, tasks, needed):
    sizes = {"a": (needed, needed), "b": (needed - 1, needed), "c": (needed, needed - 1)}
    add_nodes(
        harness,
        **{n: {"cpu": c, "memory": m, "reserved": Reserved()} for n, (c, m) in sizes.items()},
    )
    made = [task(f"t{n}", when, cpu=size, memory=size) for n, (when, size) in enumerate(tasks)]
    assert admitted(harness, group(tasks=made)) == "a"


def test_cores_are_the_lowest_free_and_are_charged_as_cpu(harness):
    add_nodes(harness, a=FOUR_CORES | {"cpu": 5000, "cores": 5})
    pinned = job(group(count=3, cores=2))
    assert refusals(harness, pinned) == {"cores": 1}
    first, second = harness.allocs(pinned)
    shares = [each.resources.tasks["app"] for each in (first, second)]
    assert [(each.cores, each.cpu) for each in shares] == [((0, 1), 2000), ((2, 3), 2000)]
    assert refusals(harness, job(group(cpu=1001))) == {"cpu": 1}


def test_free_cores_still_need_their_mhz(harness):
    add_nodes(harness, a=FOUR_CORES)
    run(harness, job(group(cpu=3500)))
    assert refusals(harness, job(group(cores=1))) == {"cpu": 1}


def test_cores_add_up_across_phases(harness):
    add_nodes(harness, a=FOUR_CORES, b=FOUR_CORES | {"cores": 3})
    tasks = [task("main", cores=2), task("init", INIT, cores=2)]
    assert admitted(harness, group(tasks=tasks)) == "a"


@pytest.mark.parametrize(
    ("cluster", "pool", "kept"),
    [(False, None, 0), (True, None, 9000), (False, True, 9000), (True, False, 0)],
)
def test_memory_max_takes_no_room_and_needs_oversubscription(harness, cluster, pool, kept):
    configure(harness, memory_oversubscription=cluster)
    harness.cluster.apply_node_pool(NodePool(name="p", memory_oversubscription=pool))
    add_nodes(harness, a={"pool": "p"})
    allocs = run(harness, job(group(count=2, memory_max=9000), node_pool="p"))
    assert [each.resources.tasks["app"].memory_max for each in allocs] == [kept, kept]


def test_node_takes_no_more_allocations_than_its_cap(harness):
    add_nodes(harness, a={"max_allocs": 2})
    web = job(group(count=3))
    assert refusals(harness, web) == {"max allocation exceeded": 1}
    assert homes(harness.allocs(web)) == ["a", "a"]


@pytest.mark.parametrize(
    ("asks", "max_allocs", "reason"),
    [
        ({"ports": [static(22)], "cores": 9}, 1, "network: reserved port collision http=22"),
        ({"cores": 9}, 1, "cores"),
        ({"cpu": 9000, "memory": 9000}, 1, "max allocation exceeded"),
        ({"cpu": 9000, "memory": 9000}, 0, "cpu"),
        ({"memory": 9000, "disk": 999_999}, 0, "memory"),
    ],
)
def test_only_the_first_shortage_is_counted(harness, asks, max_allocs, reason):
    add_nodes(harness, a={"max_allocs": max_allocs})
    run(harness, job())
    assert refusals(harness, job(group(**asks))) == {reason: 1}


@pytest.mark.parametrize("ending", ["complete", "failed"])
def test_stopped_allocation_holds_its_room_until_it_has_ended(harness, ending):
    add_nodes(harness, a={})
    old = run(harness, first := job(group(cpu=3000)))
    harness.cluster.stop_job(first.id)
    assert refusals(harness, late := job(group(cpu=3000))) == {"cpu": 1}
    harness.report(old, ending)
    harness.settle()
    assert [each.waits_for for each in harness.allocs(late)] == [()]


def test_replacement_takes_the_room_that_its_own_plan_frees(harness):
    add_nodes(harness, a={})
    (old,) = run(harness, job(group(cpu=3000), id="web"))
    (new,) = run(harness, job(group(cpu=3100), id="web"))
    assert new.waits_for == (old.id,)
