"""Batch work runs until it has finished, and then no more."""

import pytest
from attrs import evolve

from steppe import mock
from steppe.structs import GroupSummary, SchedulerConfig
from support.lifecycle import (
    MIGRATING,
    add_nodes,
    assert_at_rest,
    batch,
    changed,
    deploy,
    fate,
    indexes,
    live,
    process,
    report,
    retries,
    run,
    set_status,
    touched,
)


@pytest.fixture
def work(harness):
    """Of two allocations on the node `a`, one has finished and one is running."""
    add_nodes(harness, "a")
    done, unfinished = deploy(harness, batch(2))
    report(harness, [done], "complete")
    return done, unfinished


def test_finished_work_is_not_run_again(harness, work):
    done, unfinished = work
    add_nodes(harness, "b")
    set_status(harness, "a", "down")
    (again,) = live(harness)
    assert (again.name, again.node_name) == (unfinished.name, "b")
    assert fate(harness, done) == ("run", "complete", "")
    report(harness, [again], "complete")
    assert run(harness, batch(2)) == []
    assert harness.state.job_summary("app") == {"web": GroupSummary(complete=2, lost=1)}
    assert harness.state.job("app").status == "dead"


def test_finished_work_keeps_its_slot_even_once_it_is_stopped(harness, work):
    harness.state.upsert_alloc(evolve(harness.state.allocation(work[0].id), desired_status="stop"))
    assert_at_rest(harness)


def test_a_change_in_place_leaves_finished_work_alone(harness, work):
    (updated,) = run(harness, touched(batch(2)))
    assert (updated.id, updated.job.version) == (work[1].id, 1)
    assert_at_rest(harness)


def test_a_destructive_change_runs_finished_work_again(harness, work):
    done, unfinished = work
    first, second = run(harness, changed(batch(2)))
    assert (first.name, first.job.version, second.job.version) == (done.name, 1, 1)
    assert second.id != unfinished.id
    assert fate(harness, done) == ("run", "complete", "")
    assert_at_rest(harness)


def test_a_new_version_runs_failed_work_with_a_clean_record(harness):
    add_nodes(harness, "a")
    job = batch(reschedule=retries(1))
    run(harness, job)
    for _ in range(2):
        report(harness, live(harness), "failed")
        harness.advance("1m")
    assert (live(harness), harness.state.job("app").status) == ([], "dead")
    assert [each.reschedule_events for each in run(harness, touched(job))] == [()]
    assert_at_rest(harness)


def test_work_that_an_operator_stops_is_not_finished(harness, work):
    _, unfinished = work
    harness.cluster.stop_allocation(unfinished.id)
    harness.settle()
    report(harness, [unfinished], "complete")
    assert fate(harness, unfinished) == ("stop", "complete", MIGRATING)
    assert [each.previous_allocation for each in live(harness)] == [unfinished.id]
    assert_at_rest(harness)


def test_preempted_work_runs_again_though_it_exits_cleanly(harness):
    add_nodes(harness, "a")
    harness.cluster.set_scheduler_config(SchedulerConfig(preempt_batch=True))
    large = mock.with_resources(batch(), cpu=3000)
    (victim,) = deploy(harness, large)
    urgent = harness.state.upsert_job(evolve(large, id="urgent", priority=90))
    process(harness, urgent, annotate=True)
    assert harness.plans[-1].annotations["web"].preemptions == 1
    report(harness, [victim], "complete")
    assert (fate(harness, victim)[:2], live(harness)) == (("evict", "complete"), [])
    assert harness.state.job("app").status == "pending"

    report(harness, harness.allocs(urgent), "complete")
    (again,) = live(harness)
    assert (again.previous_allocation, again.reschedule_events) == (victim.id, ())
    assert_at_rest(harness)


def test_work_that_does_not_fit_at_once_runs_in_waves(harness):
    add_nodes(harness, "a", cpu=300, simulated=True)
    assert indexes(run(harness, batch(5))) == [0, 1]
    for wave in ([2, 3], [4], []):
        harness.advance("500ms")
        assert indexes(live(harness)) == wave
    assert harness.state.job_summary("app") == {"web": GroupSummary(complete=5)}
    assert harness.state.job("app").status == "dead"


def test_a_simulated_failure_is_retried_until_the_attempts_are_spent(harness):
    add_nodes(harness, "a", simulated=True)
    run(harness, mock.with_task(batch(), config={"run_for": "30s", "exit_code": 3}))
    harness.advance("1h")
    ended = harness.state.allocations("app")
    assert [(a.client_status, a.task_states["web"].exit_code) for a in ended] == [("failed", 3)] * 3
    assert [(a.create_time - ended[0].create_time).seconds for a in ended] == [0, 35, 70]
