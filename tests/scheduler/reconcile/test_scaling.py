"""How many allocations a service job has, what they are called, and which go first."""

import pytest
from attrs import evolve

from steppe import mock
from steppe.structs import ReschedulePolicy
from support.lifecycle import (
    MIGRATING,
    UNNEEDED,
    add_nodes,
    assert_at_rest,
    deploy,
    fate,
    held,
    ids,
    indexes,
    live,
    patient,
    process,
    report,
    run,
    service,
    set_status,
    store_nodes,
)

NEVER = ReschedulePolicy()
RUNNING, FAILED = {"client_status": "running"}, {"client_status": "failed"}
MARKED, UNKNOWN = RUNNING | {"migrate": True}, {"client_status": "unknown"}


def existing(harness, job, by_index):
    """Store a job, and on a node each its allocations with these indexes and fields."""
    job = harness.state.upsert_job(job)
    nodes = store_nodes(harness, len(by_index))
    allocs = [
        held(job, node, name=f"app.web[{index}]", **fields)
        for node, (index, fields) in zip(nodes, by_index.items(), strict=True)
    ]
    return job, harness.state.upsert_allocs(allocs)


def scale(harness, count):
    harness.cluster.scale_job("app", "web", count)
    harness.settle()
    return live(harness)


def test_scaling_adds_the_next_indexes_and_removes_the_highest(harness):
    add_nodes(harness, "a", "b")
    first = deploy(harness, service(2))
    grown = scale(harness, 12)
    assert [each.name for each in grown] == [f"app.web[{index}]" for index in range(12)]
    assert ids(grown[:2]) == ids(first)
    assert ids(scale(harness, 3)) == ids(grown[:3])
    assert {fate(harness, each) for each in grown[3:]} == {("stop", "pending", UNNEEDED)}
    assert harness.evals[-1].triggered_by == "job-scaling"
    assert_at_rest(harness)


def test_new_allocations_fill_the_gaps(harness):
    job, old = existing(harness, service(5), {1: RUNNING, 3: RUNNING, 9: RUNNING})
    process(harness, job)
    assert indexes(harness.plans[0].placed) == [0, 2]
    assert ids(old) < ids(live(harness))
    assert_at_rest(harness)


@pytest.mark.parametrize(
    "fields",
    [
        {"desired_status": "stop"},
        {"desired_status": "evict"},
        {"client_status": "lost"},
        {"client_status": "complete"},
        {"client_status": "failed", "desired_status": "stop"},
        {"client_status": "failed", "next_allocation": "collected"},
    ],
    ids=lambda fields: " ".join(fields.values()),
)
def test_an_allocation_that_ended_frees_its_slot(harness, fields):
    job, _ = existing(harness, service(2), {0: fields, 1: RUNNING})
    process(harness, job)
    (plan,) = harness.plans
    assert ([(a.index, a.reschedule_events) for a in plan.placed], plan.stopped) == ([(0, ())], [])
    assert_at_rest(harness)


@pytest.mark.parametrize(
    ("allocs", "count", "stopped"),
    [
        pytest.param([RUNNING] * 4, 2, [2, 3], id="highest first"),
        pytest.param([MARKED, RUNNING, RUNNING], 2, [0], id="migrating before healthy"),
        pytest.param([FAILED, RUNNING, RUNNING], 2, [0], id="failed before healthy"),
        pytest.param([FAILED, FAILED, RUNNING], 2, [1], id="the highest of the failed"),
        pytest.param([FAILED, RUNNING, RUNNING], 1, [0, 2], id="failed and then highest"),
        pytest.param([MARKED, FAILED, RUNNING], 2, [0], id="migrating before failed"),
        pytest.param([UNKNOWN, RUNNING, RUNNING], 2, [], id="unknown and lowest"),
        pytest.param([RUNNING, RUNNING, UNKNOWN], 2, [], id="unknown and highest"),
        pytest.param([RUNNING, RUNNING, UNKNOWN], 1, [1], id="unknown is passed over"),
    ],
)
def test_which_allocations_are_surplus(harness, allocs, count, stopped):
    job = service(count, reschedule=NEVER, disconnect=patient())
    job, _ = existing(harness, job, dict(enumerate(allocs)))
    process(harness, job)
    stops = [each for plan in harness.plans for each in plan.stopped]
    assert [(a.index, a.desired_description) for a in sorted(stops, key=lambda a: a.index)] == [
        (index, UNNEEDED) for index in stopped
    ]
    assert len(harness.state.allocations("app")) == len(allocs)
    assert_at_rest(harness)


def test_scaling_to_nothing_and_back_forgets_a_failure(harness):
    add_nodes(harness, "a")
    (failed,) = deploy(harness, service(reschedule=NEVER))
    report(harness, [failed], "failed")
    scale(harness, 0)
    assert fate(harness, failed) == ("stop", "failed", UNNEEDED)
    assert_at_rest(harness)
    assert indexes(scale(harness, 1)) == [0]


def test_a_second_holder_of_a_name_stops(harness):
    job, (first,) = existing(harness, service(2), {0: RUNNING})
    second = harness.state.upsert_alloc(held(job, *store_nodes(harness, 1)))
    process(harness, job)
    assert (indexes(live(harness)), live(harness)[0].id) == ([0, 1], first.id)
    assert fate(harness, second) == ("stop", "pending", UNNEEDED)


@pytest.mark.parametrize(
    ("new", "left"),
    [
        pytest.param(service(0), [], id="count 0"),
        pytest.param(service(1, name="api"), ["app.api[0]"], id="group removed"),
        pytest.param(evolve(service(2), stop=True), [], id="job stopped"),
    ],
)
def test_an_unwanted_group_stops_whole(harness, new, left):
    add_nodes(harness, "a")
    old = deploy(harness, service(2))
    assert [each.name for each in run(harness, new)] == left
    assert {fate(harness, each) for each in old} == {("stop", "running", UNNEEDED)}
    assert_at_rest(harness)


def test_marked_allocations_migrate_at_once(harness):
    add_nodes(harness, "a")
    old = deploy(harness, service(3))
    add_nodes(harness, "b")
    harness.cluster.set_node_eligibility("a", False)
    for each in old[1:]:
        harness.cluster.stop_allocation(each.id)
    harness.settle()
    stays, *moved = live(harness)
    assert stays == old[0]
    assert [(a.name, a.node_name, a.previous_allocation) for a in moved] == [
        (each.name, "b", each.id) for each in old[1:]
    ]
    assert {fate(harness, each) for each in old[1:]} == {("stop", "running", MIGRATING)}
    assert_at_rest(harness)


def test_a_marked_allocation_stops_even_with_nowhere_to_go(harness):
    add_nodes(harness, "a")
    (old,) = deploy(harness, service())
    harness.cluster.set_node_eligibility("a", False)
    harness.cluster.stop_allocation(old.id)
    harness.settle()
    assert (fate(harness, old), live(harness)) == (("stop", "running", MIGRATING), [])
    add_nodes(harness, "b")
    assert [each.previous_allocation for each in live(harness)] == [old.id]


@pytest.mark.parametrize("make", [mock.draining_node, lambda: mock.node(eligible=False)])
def test_an_unmarked_allocation_stays_on_a_node_that_takes_no_more(harness, make):
    job = harness.state.upsert_job(service())
    harness.state.upsert_alloc(held(job, harness.state.upsert_node(make())))
    store_nodes(harness, 1)
    process(harness, job, "node-update")
    assert harness.plans == []


def test_a_replacement_that_had_to_wait_keeps_its_name(harness):
    add_nodes(harness, "a")
    failed, healthy = deploy(harness, service(2))
    report(harness, [failed], "failed")
    scale(harness, 1)
    set_status(harness, "a", "down")
    add_nodes(harness, "b")
    assert [(a.name, a.previous_allocation) for a in live(harness)] == [("app.web[1]", healthy.id)]
