"""Failed allocations: whether, when and where they run again."""

import pytest
from attrs import evolve

from steppe import mock
from steppe.scheduler.reconcile.recovery import events_after, failure_time, next_retry
from steppe.structs import (
    InvalidJob,
    Report,
    ReschedulePolicy,
    TaskState,
    validate_job,
)
from support.lifecycle import (
    AT_ONCE,
    RESCHEDULED,
    START,
    UPDATING,
    add_nodes,
    assert_at_rest,
    batch,
    changed,
    deploy,
    fate,
    indexes,
    live,
    report,
    retries,
    run,
    seconds,
    service,
    touched,
)


def unlimited(function, delay, most=0):
    return ReschedulePolicy(
        unlimited=True, delay_function=function, delay=seconds(delay), max_delay=seconds(most)
    )


def follow_ups(harness):
    return [each for each in harness.created_evals if each.triggered_by == "alloc-reschedule"]


def force(harness):
    harness.cluster.evaluate("app", force_reschedule=True)
    harness.settle()


@pytest.mark.parametrize(
    ("policy", "lifetimes", "delays"),
    [
        pytest.param(unlimited("constant", 7), [0] * 3, [7, 7, 7], id="constant"),
        pytest.param(
            unlimited("exponential", 30, 200), [0] * 5, [30, 60, 120, 200, 200], id="exponential"
        ),
        pytest.param(
            unlimited("fibonacci", 5, 50), [0] * 8, [5, 5, 10, 15, 25, 40, 50, 50], id="fibonacci"
        ),
        pytest.param(
            unlimited("exponential", 5, 20),
            [0, 0, 0, 20, 21, 0],
            [5, 10, 20, 20, 5, 10],
            id="exponential starts again after a long run",
        ),
        pytest.param(
            unlimited("fibonacci", 5, 15),
            [0, 0, 0, 0, 16, 0, 0],
            [5, 5, 10, 15, 5, 5, 10],
            id="fibonacci starts again after a long run",
        ),
        pytest.param(
            unlimited("exponential", 5, 60), [0, 99], [5, 10], id="but only from the ceiling"
        ),
        pytest.param(retries(2), [0] * 3, [5, 5, None], id="attempts spent"),
        pytest.param(retries(1, interval=60), [0, 59], [5, None], id="within the interval"),
        pytest.param(retries(1, interval=60), [0, 60, 60], [5, 5, 5], id="after the interval"),
        pytest.param(
            retries(2, 10, 40, delay_function="exponential", max_delay=seconds(99)),
            [0, 50, 50],
            [10, 20, None],
            id="the delay reaches the interval",
        ),
        pytest.param(retries(0), [0], [None], id="turned off"),
        pytest.param(None, [0], [None], id="no policy"),
    ],
)
def test_the_series_of_delays(policy, lifetimes, delays):
    alloc, now, found = mock.alloc(), START, []
    for lifetime in lifetimes:
        failed_at = now + seconds(lifetime)
        retry = next_retry(alloc, policy, failed_at)
        found.append(retry and (retry.due - failed_at).total_seconds())
        if retry:
            now = retry.due
            alloc = mock.alloc(reschedule_events=events_after(alloc, policy, retry.delay, now))
    assert found == delays


@pytest.mark.parametrize(
    ("policy", "kept"), [(unlimited("constant", 5), 5), (retries(9, interval=25), 3)]
)
def test_history_is_cut_to_the_interval_or_to_five(policy, kept):
    chain = [mock.alloc()]
    for step in range(8):
        now = START + seconds(10 * step)
        chain.append(mock.alloc(reschedule_events=events_after(chain[-1], policy, seconds(5), now)))
    events = chain.pop().reschedule_events
    assert [each.previous_allocation for each in events] == [each.id for each in chain[-kept:]]


def test_a_failure_dates_from_the_last_task_to_finish_or_else_the_last_write():
    first, last, written, now = (START + seconds(n) for n in range(4))
    alloc = mock.alloc(modify_time=written)
    states = {"a": TaskState(finished_at=last), "b": TaskState(finished_at=first), "c": TaskState()}
    assert failure_time(evolve(alloc, task_states=states), now) == last
    assert failure_time(alloc, now) == written


@pytest.mark.parametrize(
    ("policy", "field"),
    [
        (retries(1, delay=0.5), "delay"),
        (retries(1, interval=14), "interval"),
        (retries(5, delay=10, interval=45), "interval"),
        (unlimited("exponential", 30, 29), "max_delay"),
        (unlimited("linear", 30, 60), "delay_function"),
        (retries(1, unlimited=True), "attempts"),
    ],
)
def test_an_impossible_policy_is_refused(policy, field):
    with pytest.raises(InvalidJob, match=rf"groups\[0\]\.reschedule\.{field}: "):
        validate_job(service(reschedule=policy))


@pytest.mark.parametrize(
    ("make", "delays"), [(service, [30, 60, 120]), (batch, [5, None])], ids=["service", "batch"]
)
def test_the_default_policies(harness, make, delays):
    add_nodes(harness, "a")
    run(harness, make(reschedule=None))
    for delay in delays:
        report(harness, live(harness), "failed")
        assert harness.cluster.next_due() == (delay and harness.clock.now() + seconds(delay))
        harness.advance(seconds(delay or 0))


def test_a_failure_is_replaced_after_the_delay_on_another_node(harness):
    add_nodes(harness, "a", "b")
    (failed,) = deploy(harness, service(reschedule=retries(3, delay=30)))
    report(harness, [failed], "failed")
    (follow_up,) = follow_ups(harness)
    due = harness.clock.now() + seconds(30)
    assert harness.evals[-1].triggered_by == "alloc-failure"
    assert (follow_up.wait_until, follow_up.status) == (due, "pending")
    assert follow_up.status_description == "created for delayed rescheduling"
    assert harness.state.allocation(failed.id).follow_up_eval_id == follow_up.id
    assert_at_rest(harness)

    harness.advance("29s")
    assert (live(harness), fate(harness, failed)) == ([], ("run", "failed", ""))
    harness.advance("1s")
    (new,) = live(harness)
    (event,) = new.reschedule_events
    assert (new.name, new.node_name, new.previous_allocation) == (failed.name, "b", failed.id)
    assert (event.time, event.delay) == (due, seconds(30))
    assert (event.previous_allocation, event.previous_node_id) == (failed.id, failed.node_id)
    assert fate(harness, failed) == ("stop", "failed", RESCHEDULED)
    assert harness.state.allocation(failed.id).next_allocation == new.id
    assert_at_rest(harness)


def test_each_retry_avoids_every_node_that_failed(harness):
    add_nodes(harness, "a", "b", "c")
    run(harness, service())
    for _ in range(3):
        report(harness, live(harness), "failed")
        harness.advance("1m")
    assert [each.node_name for each in harness.state.allocations("app")] == ["a", "b", "c"]
    assert harness.state.job_summary("app")["web"].failed == 3
    assert (harness.state.job("app").status, harness.cluster.next_due()) == ("dead", None)
    assert_at_rest(harness)


def fail_at(harness, ages):
    """Report, all at once, that the allocations failed so many seconds ago."""
    now = harness.clock.now()
    harness.cluster.report(
        Report(each.id, "failed", None, {"web": TaskState(finished_at=now - seconds(age))})
        for each, age in zip(live(harness), ages, strict=True)
    )
    harness.settle()


def test_a_retry_due_within_a_second_is_not_put_off(harness):
    add_nodes(harness, "a")
    deploy(harness, service(3, reschedule=retries(1, delay=30)))
    fail_at(harness, [60, 29, 28.9])
    assert (indexes(live(harness)), len(follow_ups(harness))) == ([0, 1], 1)


def test_retries_due_within_five_seconds_share_an_evaluation(harness):
    add_nodes(harness, "a")
    old = deploy(harness, service(4, reschedule=retries(1, delay=30)))
    fail_at(harness, [10, 6, 5, 1])
    first, second = follow_ups(harness)
    now = harness.clock.now()
    assert (first.wait_until, second.wait_until) == (now + seconds(20), now + seconds(25))
    recorded = [harness.state.allocation(each.id).follow_up_eval_id for each in old]
    assert recorded == [first.id, first.id, second.id, second.id]
    harness.advance("20s")
    assert indexes(live(harness)) == [0, 1]
    harness.advance("5s")
    assert (indexes(live(harness)), len(follow_ups(harness))) == ([0, 1, 2, 3], 2)


def test_forcing_ignores_the_delay_and_the_limit(harness):
    add_nodes(harness, "a")
    run(harness, service(reschedule=retries(1, delay=600), update=AT_ONCE))
    for attempt in (1, 2):
        (failed,) = live(harness)
        report(harness, [failed], "failed")
        force(harness)
        (new,) = live(harness)
        assert (new.previous_allocation, len(new.reschedule_events)) == (failed.id, attempt)
    harness.advance("1h")
    assert live(harness) == [new]


def test_forcing_does_not_turn_rescheduling_on(harness):
    add_nodes(harness, "a")
    report(harness, run(harness, service(reschedule=retries(0))), "failed")
    force(harness)
    assert len(harness.state.allocations("app")) == 1


@pytest.mark.parametrize("attempts", [0, 1])
def test_only_a_destructive_change_replaces_a_failure_early(harness, attempts):
    add_nodes(harness, "a")
    job = service(reschedule=retries(attempts, delay=600))
    (failed,) = deploy(harness, job)
    report(harness, [failed], "failed")
    assert run(harness, touched(job)) == []
    (new,) = run(harness, changed(job))
    assert (new.previous_allocation, new.reschedule_events) == (failed.id, ())
    assert fate(harness, failed) == ("stop", "failed", UPDATING)
    harness.advance("1h")
    assert live(harness) == [new]


def test_stopping_and_starting_a_service_gives_no_new_attempts(harness):
    add_nodes(harness, "a")
    job = service(reschedule=retries(0))
    report(harness, deploy(harness, job), "failed")
    run(harness, evolve(job, stop=True))
    assert run(harness, job) == []


def test_the_present_policy_decides(harness):
    add_nodes(harness, "a")
    report(harness, deploy(harness, service(reschedule=retries(1, delay=600))), "failed")
    run(harness, service(reschedule=retries(1, delay=10)))
    harness.advance("10s")
    assert [each.reschedule_events[0].delay for each in live(harness)] == [seconds(10)]


def test_a_stopped_job_is_not_retried(harness):
    add_nodes(harness, "a")
    report(harness, deploy(harness, service()), "failed")
    harness.cluster.stop_job("app")
    harness.advance("1m")
    assert (len(harness.state.allocations("app")), harness.state.job("app").status) == (1, "dead")
