"""Deployments of system jobs, whose canaries replace their nodes' allocations."""

import pytest

from steppe.structs.plan import GroupChanges
from support.lifecycle import (
    add_nodes,
    assert_at_rest,
    live,
    patient,
    report,
    set_status,
    touched,
)
from support.placement import only_on
from support.rollout import (
    AUTOMATIC,
    LATE,
    MANUAL,
    RUNNING,
    SUCCESSFUL,
    UNHEALTHY,
    agent,
    by_node,
    canaries,
    establish,
    finish,
    judge,
    progress,
    start,
    state,
    steer,
    undecided,
)


@pytest.fixture
def harness(harness):
    add_nodes(harness, *"abcd")
    return harness


def updated(harness):
    return sum(each.job.version == 1 for each in live(harness))


def update(harness, **fields):
    establish(harness, agent())
    start(harness, agent(1, **fields))


def test_a_first_version_goes_everywhere_with_no_canaries(harness):
    add_nodes(harness, "tiny", cpu=200)
    add_nodes(harness, "elsewhere", datacenter="dc2")
    start(harness, agent(canary=50))
    assert (by_node(harness), progress(harness).desired_total) == ("a0 b0 c0 d0", 4)
    judge(harness)
    assert (state(harness), harness.cluster.job("app").stable) == (SUCCESSFUL, True)
    add_nodes(harness, "e")
    assert [each.deployment_id for each in undecided(harness)] == [""]


@pytest.mark.parametrize(("max_parallel", "steps"), [(1, [1, 2, 3, 4]), (3, [3, 4])])
def test_nodes_are_updated_a_few_at_a_time(harness, max_parallel, steps):
    update(harness, max_parallel=max_parallel)
    for step in steps:
        assert (updated(harness), len(live(harness)), state(harness)) == (step, 4, RUNNING)
        assert_at_rest(harness)
        judge(harness)
    assert state(harness) == SUCCESSFUL
    assert "rolling-update" not in {each.triggered_by for each in harness.evals}


def test_an_update_in_place_reaches_every_node_at_once(harness):
    establish(harness, agent(canary=50))
    start(harness, touched(agent(canary=50)))
    assert (by_node(harness), state(harness)) == ("a1 b1 c1 d1", RUNNING)
    judge(harness)
    assert state(harness) == SUCCESSFUL


@pytest.mark.parametrize(
    ("percent", "max_parallel", "wanted"), [(1, 4, 1), (25, 4, 1), (26, 4, 2), (100, 3, 3)]
)
def test_canaries_are_a_percentage_of_the_nodes(harness, percent, max_parallel, wanted):
    establish(harness, agent())
    job = agent(1, canary=percent, max_parallel=max_parallel)
    changes = harness.cluster.plan(job).changes["web"]
    assert changes == GroupChanges(destructive=wanted, canary=wanted, ignore=4 - wanted)
    start(harness, job)
    judge(harness)
    assert (
        len(canaries(harness)) == updated(harness) == progress(harness).desired_canaries == wanted
    )
    assert (len(live(harness)), state(harness)) == (4, MANUAL)
    assert_at_rest(harness)
    steer(harness, "promote")
    finish(harness)
    assert (by_node(harness), state(harness)) == ("a1 b1 c1 d1", SUCCESSFUL)


@pytest.mark.parametrize("action", [None, "pause", "fail"])
def test_canaries_stay_and_a_new_node_is_covered_whatever_the_deployment_does(harness, action):
    update(harness, canary=25)
    if action:
        steer(harness, action)
    add_nodes(harness, "e")
    assert (len(canaries(harness)), updated(harness), by_node(harness)[-2:]) == (1, 2, "e1")


def test_another_node_takes_over_from_a_lost_canary(harness):
    update(harness, canary=25)
    set_status(harness, canaries(harness)[0].node_id, "down")
    assert (len(canaries(harness)), progress(harness).desired_total) == (1, 3)


def test_automatic_promotion_does_not_wait_for_a_node_that_has_left(harness):
    update(harness, canary=100, max_parallel=4, auto_promote=True)
    leaving, *others = canaries(harness)
    judge(harness, others)
    assert state(harness) == AUTOMATIC
    set_status(harness, leaving.node_id, "down")
    assert (canaries(harness), state(harness)) == ([], SUCCESSFUL)


@pytest.mark.parametrize("status", ["down", "disconnected"])
def test_a_node_that_falls_silent_does_not_hold_up_the_others(harness, status):
    update(harness, group={"disconnect": patient()})
    (silent,) = undecided(harness)
    report(harness, [silent], "running")
    set_status(harness, silent.node_id, status)
    for _ in range(3):
        judge(harness, [each for each in undecided(harness) if each.id != silent.id])
    assert (state(harness), progress(harness).desired_total) == (SUCCESSFUL, 3)


def test_a_version_that_was_healthy_nowhere_does_not_become_stable(harness):
    start(harness, agent(group={"constraints": only_on("a")}))
    set_status(harness, "a", "down")
    harness.advance("1h")
    assert (state(harness), harness.cluster.job("app").stable) == (RUNNING, False)
    set_status(harness, "a", "ready")
    judge(harness)
    assert state(harness) == SUCCESSFUL


def test_a_successor_that_does_not_fit_keeps_the_other_nodes_from_being_emptied(harness):
    update(harness, cpu=5000)
    assert_at_rest(harness)
    assert (len(live(harness)), updated(harness), state(harness)) == (3, 0, RUNNING)
    establish(harness, agent(2))
    assert by_node(harness) == "a2 b2 c2 d2"


def test_nodes_that_no_longer_suit_are_emptied_without_waiting(harness):
    update(harness, group={"constraints": only_on("c")})
    judge(harness)
    assert (by_node(harness), state(harness)) == ("c1", SUCCESSFUL)


def test_an_unhealthy_allocation_fails_the_deployment_at_once(harness):
    update(harness)
    judge(harness, healthy=False)
    assert (updated(harness), state(harness)) == (1, UNHEALTHY)
    assert_at_rest(harness)


def test_a_missed_deadline_rolls_back(harness):
    update(harness, canary=25, auto_revert=True)
    harness.advance("10m")
    failed = harness.cluster.deployments("app")[1]
    assert failed.status_description == f"{LATE[1]} - rolling back to job version 0"
    finish(harness)
    assert (by_node(harness), state(harness)) == ("a2 b2 c2 d2", SUCCESSFUL)
