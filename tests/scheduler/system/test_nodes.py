"""System and sysbatch allocations on nodes that drain, go down, lose contact and come back."""

from typing import NamedTuple

import pytest
from attrs import evolve

from steppe import mock
from steppe.scheduler import SysbatchScheduler, SystemScheduler
from steppe.structs import Network, Port, TaskState
from steppe.structs.alloc import ClientStatus, StatusChange
from steppe.structs.node import Drain
from support.lifecycle import (
    LOST,
    TAINTED,
    UNNEEDED,
    UPDATING,
    add_nodes,
    assert_at_rest,
    deploy,
    fate,
    held,
    ids,
    live,
    patient,
    process,
    report,
    seconds,
    set_status,
    statuses,
    touched,
)

SYSTEM, SYSBATCH, BOTH = ["system"], ["sysbatch"], ["system", "sysbatch"]

READY, DOWN, CUT_OFF = ({"status": each} for each in ("ready", "down", "disconnected"))
STARTING, INELIGIBLE, DRAINING = {"status": "initializing"}, {"eligible": False}, {"drain": Drain()}

# Histories, as each status with its age in seconds.
FRESH, EXPIRED, BACK = [("unknown", 0)], [("unknown", 60)], [("unknown", 60), ("running", 0)]

MARKED = {"migrate": True}
SUCCEEDED = {"task_states": {"ping-example": TaskState(state="dead")}}
CRASHED = {"task_states": {"ping-example": TaskState(state="dead", failed=True)}}


def unchanged(job):
    return job


def stopped(job):
    return evolve(job, stop=True)


def elsewhere(job):
    return evolve(job, datacenters=["not-targeted"])


def port_renamed(job):
    return mock.with_resources(job, networks=[Network(mbits=50, ports=[Port("grpc")])])


def driver(name):
    return lambda job: mock.with_task(job, driver=name)


class Case(NamedTuple):
    """One node, and one allocation on it. `first` shapes its version, and `then` a later one."""

    kinds: list
    node: dict
    client: str
    outcome: tuple | None = None
    history: list | tuple = ()
    alloc: dict | None = None
    first: object = unchanged
    then: object = None
    replaced: bool = False


UNKNOWN, GONE = ("run", "unknown", ""), ("stop", "lost", LOST)
NEW_DRIVER = {"first": driver("raw_exec"), "then": driver("exec"), "replaced": True}
CASES = {
    "running, disconnected": Case(BOTH, CUT_OFF, "running", UNKNOWN),
    "pending, disconnected": Case(BOTH, CUT_OFF, "pending"),
    "complete, disconnected": Case(SYSBATCH, CUT_OFF, "complete", history=FRESH),
    "unknown for a moment": Case(BOTH, CUT_OFF, "unknown", history=FRESH),
    "unknown for a moment, down": Case(BOTH, DOWN, "unknown", history=FRESH),
    "unknown for exactly the limit": Case(BOTH, CUT_OFF, "unknown", GONE, [("unknown", 5)]),
    "unknown for too long": Case(BOTH, CUT_OFF, "unknown", GONE, EXPIRED),
    "unknown for too long, ready": Case(BOTH, READY, "unknown", GONE, EXPIRED),
    "back and running": Case(BOTH, READY, "running", history=BACK),
    "back and failed": Case(SYSBATCH, READY, "failed", history=BACK),
    "back and complete": Case(SYSBATCH, READY, "complete", history=BACK),
    "marked, ineligible": Case(
        BOTH, INELIGIBLE, "running", ("stop", "running", TAINTED), alloc=MARKED
    ),
    "marked, down and ineligible": Case(
        BOTH, DOWN | INELIGIBLE, "running", ("stop", "running", TAINTED), alloc=MARKED
    ),
    "marked, down": Case(BOTH, DOWN, "pending", ("stop", "pending", TAINTED), alloc=MARKED),
    "marked, draining": Case(BOTH, DRAINING, "pending", ("stop", "pending", TAINTED), alloc=MARKED),
    "unmarked, draining": Case(BOTH, DRAINING, "running"),
    "unmarked, draining and outdated": Case(BOTH, DRAINING, "running", then=touched),
    "unmarked, draining and down": Case(BOTH, DRAINING | DOWN, "pending", GONE),
    "unmarked, ineligible": Case(BOTH, INELIGIBLE, "running"),
    "initializing": Case(BOTH, STARTING, "running"),
    "initializing and outdated": Case(
        BOTH, STARTING, "running", ("stop", "running", UNNEEDED), then=touched
    ),
    "job stopped, down": Case(BOTH, DOWN, "running", ("stop", "running", UNNEEDED), first=stopped),
    "running, down": Case(BOTH, DOWN, "running", GONE),
    "complete, down": Case(BOTH, DOWN, "complete"),
    "stopped but unconfirmed, down": Case(
        BOTH, DOWN, "running", ("stop", "lost", ""), alloc={"desired_status": "stop"}
    ),
    "tasks succeeded, down": Case(SYSBATCH, DOWN, "running", alloc=SUCCEEDED),
    "tasks failed, down": Case(SYSBATCH, DOWN, "running", GONE, alloc=CRASHED),
    "evicted": Case(SYSBATCH, READY, "running", alloc={"desired_status": "evict"}),
    "outside the datacenters": Case(
        BOTH, READY, "running", ("stop", "running", UNNEEDED), first=elsewhere
    ),
    "outside the pool": Case(BOTH, {"pool": "gpu"}, "running", ("stop", "running", UNNEEDED)),
    "port renamed": Case(
        SYSTEM, READY, "running", ("stop", "running", UPDATING), then=port_renamed, replaced=True
    ),
    "new driver": Case(SYSBATCH, READY, "running", ("stop", "running", UPDATING), **NEW_DRIVER),
    "complete, new driver": Case(
        SYSBATCH, READY, "complete", ("stop", "complete", UPDATING), **NEW_DRIVER
    ),
    "complete, same version": Case(SYSBATCH, READY, "complete"),
    "complete, changed in place": Case(SYSBATCH, READY, "complete", then=touched),
}
RUNS = [
    pytest.param("system", SystemScheduler, id="system"),
    pytest.param("sysbatch", SystemScheduler, id="sysbatch as system"),
    pytest.param("sysbatch", SysbatchScheduler, id="sysbatch"),
]


def job_of(kind):
    plain = mock.with_task(mock.sysbatch_job(), env={"foo": "bar"})
    return mock.with_group(mock.system_job() if kind == "system" else plain, disconnect=patient(5))


def set_up(harness, kind, case):
    node = harness.state.upsert_node(mock.node(**case.node))
    job = harness.state.upsert_job(case.first(job_of(kind)))
    now = harness.clock.now()
    history = tuple(StatusChange(ClientStatus(s), now - seconds(age)) for s, age in case.history)
    alloc = held(job, node, client_status=case.client, history=history, **(case.alloc or {}))
    alloc = harness.state.upsert_alloc(alloc)
    return harness.state.upsert_job(case.then(job)) if case.then else job, alloc


@pytest.mark.parametrize(
    ("kind", "scheduler", "case"),
    [
        pytest.param(*each.values, case, id=f"{name}; {each.id}")
        for name, case in CASES.items()
        for each in RUNS
        if each.values[0] in case.kinds
    ],
)
def test_what_becomes_of_an_allocation(harness, kind, scheduler, case):
    job, alloc = set_up(harness, kind, case)
    process(harness, job, "node-update", scheduler)
    if case.outcome is None:
        assert (harness.plans, harness.state.allocations(job.id)) == ([], [alloc])
        return
    (plan,) = harness.plans
    _, *new = harness.state.allocations(job.id)
    assert fate(harness, alloc) == case.outcome
    assert [(*statuses(a), a.previous_allocation) for a in new] == (
        [("run", "pending", alloc.id)] if case.replaced else []
    )
    stays = case.outcome[0] == "run"
    assert [each.id for each in plan.placed] == [each.id for each in ([alloc] if stays else new)]
    assert [each.id for each in plan.stopped] == ([] if stays else [alloc.id])
    assert plan.preempted == []


@pytest.mark.parametrize(("kind", "scheduler"), RUNS)
def test_an_empty_node_gets_an_allocation(harness, kind, scheduler):
    node = harness.state.upsert_node(mock.node())
    job = harness.state.upsert_job(job_of(kind))
    process(harness, job, "node-update", scheduler)
    (plan,) = harness.plans
    (alloc,) = harness.state.allocations(job.id)
    assert (ids(plan.placed), plan.stopped) == ({alloc.id}, [])
    assert (alloc.node_id, *statuses(alloc)) == (node.id, "run", "pending")


@pytest.mark.parametrize("then", [None, touched], ids=["current", "outdated"])
@pytest.mark.parametrize(("kind", "scheduler"), RUNS)
def test_an_allocation_that_reports_again_is_taken_back(harness, kind, scheduler, then):
    job, alloc = set_up(harness, kind, Case(BOTH, READY, "running", history=FRESH, then=then))
    process(harness, job, "node-update", scheduler)
    (plan,) = harness.plans
    (stored,) = harness.state.allocations(job.id)
    assert ([each.id for each in plan.placed], plan.stopped) == ([alloc.id], [])
    assert (*statuses(stored), stored.job.version) == ("run", "running", job.version)
    assert [each.status for each in stored.history] == ["unknown", "running"]
    assert_at_rest(harness, job)


@pytest.fixture
def agent(harness):
    """The running allocation of a system job on the node `a`."""
    add_nodes(harness, "a")
    (alloc,) = deploy(harness, mock.with_group(mock.system_job(id="app"), disconnect=patient(60)))
    return alloc


def test_an_allocation_is_lost_with_its_node_and_returns_with_it(harness, agent):
    set_status(harness, "a", "down")
    assert (fate(harness, agent), live(harness)) == (GONE, [])
    assert_at_rest(harness)
    set_status(harness, "a", "ready")
    assert [each.previous_allocation for each in live(harness)] == [agent.id]


@pytest.mark.parametrize("status", ["ready", "disconnected"])
def test_an_allocation_is_lost_with_a_purged_node(harness, agent, status):
    set_status(harness, "a", status)
    harness.cluster.purge_node("a")
    harness.settle()
    assert fate(harness, agent) == GONE
    assert_at_rest(harness)


def test_a_short_silence_costs_nothing(harness, agent):
    set_status(harness, "a", "disconnected")
    assert fate(harness, agent) == UNKNOWN
    assert_at_rest(harness)
    harness.advance("59s")
    set_status(harness, "a", "ready")
    report(harness, [agent], "running")
    assert [(a.id, a.client_status) for a in harness.state.allocations("app")] == [
        (agent.id, "running")
    ]
    assert_at_rest(harness)


def test_a_node_that_returns_too_late_gets_a_new_allocation(harness, agent):
    set_status(harness, "a", "disconnected")
    harness.advance("1m")
    set_status(harness, "a", "ready")
    assert fate(harness, agent) == GONE
    assert [each.previous_allocation for each in live(harness)] == [agent.id]
    assert_at_rest(harness)


def test_an_allocation_that_an_operator_stops_is_replaced(harness, agent):
    harness.cluster.stop_allocation(agent.id)
    harness.settle()
    assert fate(harness, agent) == ("stop", "running", TAINTED)
    assert [each.previous_allocation for each in live(harness)] == [agent.id]
    assert_at_rest(harness)


def test_a_node_that_turns_eligible_gets_an_allocation(harness, agent):
    add_nodes(harness, "b", eligible=False)
    assert ids(live(harness)) == {agent.id}
    harness.cluster.set_node_eligibility("b", True)
    harness.settle()
    assert [each.node_name for each in live(harness)] == ["a", "b"]
