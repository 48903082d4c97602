"""A sysbatch job runs once on each node."""

import pytest
from attrs import evolve

from steppe import mock
from steppe.structs import Constraint
from support.lifecycle import (
    UPDATING,
    add_nodes,
    assert_at_rest,
    changed,
    deploy,
    fate,
    live,
    report,
    run,
    set_status,
    touched,
)

JOB = mock.sysbatch_job(id="app")


@pytest.fixture
def first(harness):
    add_nodes(harness, "a")
    return deploy(harness, JOB)[0]


@pytest.mark.parametrize("outcome", ["complete", "failed"])
def test_a_node_is_done_whatever_the_outcome(harness, first, outcome):
    report(harness, [first], outcome)
    assert harness.state.job("app").status == "dead"
    assert_at_rest(harness)
    add_nodes(harness, "b")
    assert [each.node_name for each in run(harness, JOB)] == ["b"]


def test_a_destructive_change_runs_it_again_once(harness, first):
    report(harness, [first], "complete")
    (second,) = run(harness, changed(JOB))
    assert (second.job.version, second.previous_allocation) == (1, first.id)
    report(harness, [second], "complete")
    assert_at_rest(harness)


@pytest.mark.parametrize(
    "hindrance",
    [
        pytest.param(mock.with_resources(JOB, cpu=5000), id="too large"),
        pytest.param(
            evolve(changed(JOB), constraints=[Constraint("${meta.rack}", "=", "r1")]), id="filtered"
        ),
    ],
)
def test_a_rerun_that_has_to_wait_stops_its_predecessor_only_once(harness, first, hindrance):
    report(harness, [first], "complete")
    assert run(harness, hindrance) == []
    assert fate(harness, first) == ("stop", "complete", UPDATING)
    assert_at_rest(harness)

    harness.cluster.register_nodes([evolve(harness.state.node("a"), cpu=8000, meta={"rack": "r1"})])
    assert [each.previous_allocation for each in run(harness, hindrance)] == [first.id]


@pytest.mark.parametrize(("finished", "reruns"), [(True, 0), (False, 1)])
def test_starting_a_stopped_job_reruns_only_what_was_cut_short(harness, first, finished, reruns):
    report(harness, [first], "complete" if finished else "running")
    harness.cluster.stop_job("app")
    harness.settle()
    report(harness, [first], "complete")
    harness.cluster.start_job("app")
    harness.settle()
    assert len(live(harness)) == reruns
    assert_at_rest(harness)


def test_lost_work_runs_again_only_with_a_new_version(harness, first):
    set_status(harness, "a", "down")
    set_status(harness, "a", "ready")
    assert run(harness, JOB) == []
    assert [each.previous_allocation for each in run(harness, touched(JOB))] == [first.id]


def test_a_purged_job_is_forgotten(harness, first):
    report(harness, [first], "complete")
    harness.cluster.stop_job("app", purge=True)
    assert [each.node_name for each in run(harness, JOB)] == ["a"]
    assert_at_rest(harness)
