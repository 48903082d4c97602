"""A deployment's plans, when the store has moved on since their snapshot."""

import pytest
from attrs import evolve

from steppe.structs import Report
from support.cluster import commit, planned, propose
from support.lifecycle import add_nodes, live
from support.placement import DISTINCT_HOSTS
from support.rollout import (
    RUNNING,
    SUCCESSFUL,
    canaries,
    establish,
    finish,
    judge,
    latest,
    progress,
    start,
    state,
    undecided,
    versions,
    web,
)

APART = {"constraints": [DISTINCT_HOSTS]}


@pytest.fixture
def harness(harness):
    add_nodes(harness, *"abcd")
    return harness


def next_step(harness):
    """Report one allocation healthy, and make the plan that follows without committing it."""
    (evaluation,) = harness.cluster.report([Report(undecided(harness)[0].id, "running", True)])
    return propose(harness.cluster, evaluation)


@pytest.mark.parametrize(
    ("meanwhile", "left"),
    [
        pytest.param(lambda h: h.cluster.pause_deployment(latest(h).id), "1 0 0", id="pause"),
        pytest.param(lambda h: h.cluster.fail_deployment(latest(h).id), "1 0 0", id="failure"),
        pytest.param(lambda h: h.report(live(h)[:1], "running", False), "1 0 0", id="unhealthy"),
        pytest.param(lambda h: h.cluster.submit(web(3, 2)), "2 0 0", id="new version"),
    ],
)
def test_a_step_is_void_once_the_deployment_must_not_take_it(harness, meanwhile, left):
    establish(harness, web(3))
    start(harness, web(3, 1))
    plan = next_step(harness)
    meanwhile(harness)
    assert (len(plan.placed), commit(harness.cluster, plan).stale) == (1, True)
    harness.settle()
    assert versions(harness) == left


def test_a_replacement_at_the_old_version_is_void_after_promotion(harness):
    old = establish(harness, web(2))
    start(harness, web(2, 1, canary=1))
    judge(harness)
    plan = propose(harness.cluster, harness.cluster.stop_allocation(old[1].id))
    harness.cluster.promote_deployment(latest(harness).id)
    assert ([a.job.version for a in plan.placed], commit(harness.cluster, plan).stale) == (
        [0],
        True,
    )
    harness.settle()
    assert versions(harness) == "1 1"


def test_success_is_void_after_a_failure(harness):
    start(harness, web(1))
    plan = next_step(harness)
    harness.report(live(harness), "failed")
    assert (plan.deployment.status, commit(harness.cluster, plan).stale) == ("successful", True)
    assert (state(harness), harness.cluster.job("app").stable) == (RUNNING, False)


def test_a_healthy_verdict_since_the_snapshot_is_kept(harness):
    establish(harness, web(3))
    start(harness, web(3, 1, max_parallel=2))
    plan = next_step(harness)
    harness.report(undecided(harness), "running", True)
    assert commit(harness.cluster, plan).evaluation
    assert (progress(harness).placed, progress(harness).healthy) == (3, 2)


@pytest.mark.parametrize(("all_at_once", "kept"), [(False, 1), (True, 0)])
def test_only_the_canaries_that_commit_are_listed(harness, all_at_once, kept):
    establish(harness, web(1, group=APART))
    job = evolve(web(1, 1, APART, canary=2), all_at_once=all_at_once)
    plan = planned(harness.cluster, job)
    harness.cluster.set_node_eligibility(plan.placed[0].node_id, False)
    assert commit(harness.cluster, plan).rejections
    assert (len(canaries(harness)), len(harness.cluster.deployments()) - 1) == (kept, kept)
    harness.settle()
    assert sorted(progress(harness).placed_canaries) == sorted(a.id for a in canaries(harness))
    assert (progress(harness).placed, len(harness.cluster.deployments())) == (2, 2)


def test_the_retry_after_a_partial_commit_keeps_the_pace(harness):
    establish(harness, web(3, group=APART))
    plan = planned(harness.cluster, web(3, 1, APART, max_parallel=2))
    harness.cluster.set_node_eligibility(plan.placed[0].node_id, False)
    assert commit(harness.cluster, plan).written
    harness.settle()
    assert sorted(versions(harness).split()) == ["0", "1", "1"]
    finish(harness)
    assert (state(harness), progress(harness).placed) == (SUCCESSFUL, 3)


@pytest.mark.parametrize("fields", [{"job_id": "other"}, {"job_version": 7}, {"status": "failed"}])
def test_the_applier_takes_no_deployment_but_the_plans_own(harness, fields):
    plan = planned(harness.cluster, web(1))
    with pytest.raises(ValueError, match="a plan's deployment must be"):
        commit(harness.cluster, evolve(plan, deployment=evolve(plan.deployment, **fields)))
    assert harness.cluster.deployments() == []
