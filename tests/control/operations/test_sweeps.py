"""Sweeps: throttles, time limits, retries, cancels and holds, with and without a queue."""

from datetime import timedelta

import attrs
import pytest

from steppe.control import ElementCounts
from steppe.structs import (
    After,
    Conflict,
    Gang,
    InvalidJob,
    Parameterized,
    Queue,
    Report,
    ReschedulePolicy,
    TaskState,
)
from support.cluster import commit, job, live, node, planned, report, run

HOUR = timedelta(hours=1)


@pytest.fixture(params=["", "team"], ids=["alone", "queued"])
def sweep(request, cluster):
    """Makes batch jobs. The one node has room for four elements."""
    cluster.register_nodes([node("a")])
    cluster.apply_queues([Queue(name="team")])

    def make(count=3, name="work", retries=0, most=None, limit=None, **fields):
        policy = ReschedulePolicy(attempts=retries, interval=24 * HOUR, delay=HOUR)
        group = {"reschedule": policy, "max_concurrent": most, "max_run_duration": limit}
        return job(name, count, group=group, **{"type": "batch", "queue": request.param} | fields)

    return make


def running(cluster, name="work"):
    return sorted(each.index for each in live(cluster, name))


def element(cluster, index, name="work"):
    return [each for each in cluster.allocations(name) if each.index == index][-1]


def end(cluster, status, *indexes, name="work"):
    report(cluster, [element(cluster, each, name) for each in indexes], status)


def confirm(cluster, name="work"):
    report(cluster, [each for each in cluster.allocations(name) if each.terminal], "complete")


def counts(cluster):
    return cluster.job_elements("work")["main"]


def reason(cluster, name="work"):
    (blocked,) = cluster.open_evaluations(name)
    return blocked.waiting.reason


def outcome(cluster):
    return cluster.job("work").outcome


def do(cluster, operation, *arguments):
    result = operation(*arguments)
    cluster.settle()
    return result


# Throttles


def test_a_throttle_lets_the_next_start_as_one_ends(cluster, sweep):
    run(cluster, sweep(5, most=2))
    assert (running(cluster), reason(cluster)) == ([0, 1], "throttled")
    end(cluster, "failed", 1)
    assert running(cluster) == [0, 2]
    end(cluster, "complete", 0, 2)
    assert running(cluster) == [3, 4]
    assert cluster.open_evaluations("work") == []
    end(cluster, "complete", 3, 4)
    assert (outcome(cluster), counts(cluster).failed_indexes) == ("failed", "1")


def test_what_a_throttle_withholds_is_no_demand(cluster, sweep):
    run(cluster, sweep(100, most=6))
    assert (len(running(cluster)), cluster.job_summary("work")["main"].queued) == (4, 2)
    end(cluster, "complete", 0, 1)
    assert (len(running(cluster)), cluster.job_summary("work")["main"].queued) == (4, 2)
    assert counts(cluster) == ElementCounts(waiting=94, running=4, succeeded=2)


@pytest.mark.parametrize("how", ["stop", "change"])
def test_a_stopped_element_has_its_place_until_it_has_ended(cluster, sweep, how):
    run(cluster, sweep(most=1))
    if how == "stop":
        do(cluster, cluster.stop_allocation, element(cluster, 0).id)
    else:
        run(cluster, sweep(most=1, config={"image": 2}))
    assert (running(cluster), cluster.job("work").status) == ([], "pending")
    confirm(cluster)
    assert running(cluster) == [0]


def test_a_throttled_sweep_goes_on_after_stops_on_a_simulated_node(cluster, sweep, advance):
    cluster.register_nodes([node("a", simulated=True)])
    run(cluster, sweep(most=1, limit=HOUR))
    run(cluster, sweep(most=1, limit=HOUR, config={"image": 2}))
    for index in range(3):
        assert running(cluster) == [index]
        advance(cluster, hours=1)
    assert (outcome(cluster), counts(cluster).failed_indexes) == ("failed", "0-2")


def test_a_throttle_changes_in_place(cluster, sweep):
    run(cluster, sweep(9, most=1))
    run(cluster, sweep(9, most=3))
    run(cluster, sweep(9, most=2))
    end(cluster, "complete", 0)
    assert running(cluster) == [1, 2]


@pytest.mark.parametrize(
    ("fields", "words"),
    [({"type": "service"}, "only for batch"), ({"gang": Gang()}, "gang"), ({"most": 0}, "1")],
)
def test_a_throttle_that_makes_no_sense_is_refused(cluster, sweep, fields, words):
    with pytest.raises(InvalidJob, match=f"max_concurrent: .*{words}"):
        cluster.submit(sweep(**{"most": 1} | fields))


# Time limits


def test_a_slow_element_fails_alone_and_is_not_rescheduled(cluster, sweep, advance):
    run(cluster, sweep(most=2, limit=HOUR, retries=3))
    advance(cluster, minutes=30)
    end(cluster, "complete", 0)
    advance(cluster, minutes=30)
    confirm(cluster)
    slow = element(cluster, 1)
    assert (slow.client_status, slow.outcome, running(cluster)) == ("complete", "failed", [2])
    assert slow.client_description == "allocation exceeded max_run_duration"
    end(cluster, "complete", 2)
    shown = cluster.job_summary("work")["main"].as_shown()
    assert (shown["complete"], shown["timed_out"], shown["interrupted"]) == (2, 1, 0)
    assert (outcome(cluster), cluster.job("work").stop) == ("failed", False)


def test_a_limit_can_be_raised_while_it_runs(cluster, sweep, advance):
    run(cluster, sweep(1, limit=HOUR))
    run(cluster, sweep(1, limit=3 * HOUR))
    advance(cluster, hours=2)
    assert running(cluster) == [0]
    advance(cluster, hours=1)
    assert outcome(cluster) == "failed"


def test_an_executor_that_enforces_the_limit_first_makes_no_success(cluster, sweep, clock):
    run(cluster, sweep(1, limit=HOUR))
    state = TaskState(state="dead", started_at=clock.now(), finished_at=clock.now() + HOUR)
    cluster.report([Report(element(cluster, 0).id, "complete", task_states={"app": state})])
    assert outcome(cluster) == "failed"


def test_an_executor_that_says_so_needs_no_times_to_show_that_the_limit_was_up(cluster, sweep):
    run(cluster, sweep(1, limit=HOUR))
    cluster.report([Report(element(cluster, 0).id, "complete", timed_out=True)])
    assert outcome(cluster) == "failed"


@pytest.mark.parametrize("fields", [{"gang": Gang()}, {"max_runtime": HOUR / 2}])
def test_a_gang_or_a_shorter_max_runtime_stops_the_whole_job(cluster, sweep, advance, fields):
    run(cluster, sweep(limit=HOUR, **fields))
    advance(cluster, hours=1)
    assert (cluster.job("work").stop, outcome(cluster)) == (True, "failed")


def test_a_sysbatch_job_has_the_limit_on_each_node(cluster, advance):
    cluster.register_nodes([node("a")])
    run(cluster, job("work", type="sysbatch", group={"max_run_duration": HOUR}))
    advance(cluster, hours=1)
    confirm(cluster)
    assert (len(cluster.allocations("work")), outcome(cluster)) == (1, "failed")


# What has succeeded


def test_no_change_in_place_stop_or_collection_runs_a_success_again(cluster, sweep):
    run(cluster, sweep())
    end(cluster, "complete", 1)
    cluster.tag_version("work", "kept")
    for change in (sweep(priority=70), sweep(1), sweep(4)):
        run(cluster, change)
        confirm(cluster)
        cluster.collect_garbage(force=True)
    do(cluster, cluster.stop_job, "work")
    confirm(cluster)
    cluster.collect_garbage(force=True)
    do(cluster, cluster.start_job, "work")
    assert running(cluster) == [0, 2, 3]
    end(cluster, "complete", 0, 2, 3)
    run(cluster, sweep(4, priority=20))
    assert (running(cluster), outcome(cluster)) == ([], "succeeded")


def test_a_success_beyond_a_lowered_count_stands_for_no_other_index(cluster, sweep):
    run(cluster, sweep(30, cpu=100))
    end(cluster, "complete", *range(2, 29))
    run(cluster, sweep(2, cpu=100))
    assert running(cluster) == [0, 1]
    end(cluster, "complete", 0)
    assert (outcome(cluster), counts(cluster)) == (None, ElementCounts(running=1, succeeded=1))


def test_a_destructive_change_runs_all_again_even_if_it_is_undone(cluster, sweep):
    run(cluster, sweep())
    end(cluster, "complete", 0, 1, 2)
    cluster.submit(sweep(config={"image": 2}))
    run(cluster, sweep())
    assert running(cluster) == [0, 1, 2]


def test_a_gang_inherits_only_the_success_of_all(cluster, sweep):
    run(cluster, sweep(2, gang=Gang()))
    end(cluster, "complete", 0)
    end(cluster, "failed", 1)
    do(cluster, cluster.retry_job, "work")
    assert running(cluster) == [0, 1]
    end(cluster, "complete", 0, 1)
    cluster.stop_job("work")
    do(cluster, cluster.start_job, "work")
    assert (running(cluster), outcome(cluster)) == ([], "succeeded")


def test_only_queued_work_waits_again_after_a_drains_deadline(cluster, sweep):
    run(cluster, spec := sweep(1))
    cluster.drain_node("a", deadline=timedelta(0))
    cluster.settle()
    confirm(cluster)
    do(cluster, cluster.register_nodes, [node("b")])
    again = [(each.node_name, each.reschedule_events) for each in live(cluster, "work")]
    assert again == ([("b", ())] if spec.queue else [])


# What has failed


def test_a_change_in_place_leaves_failures_alone_until_a_retry(cluster, sweep, advance):
    run(cluster, sweep(30, most=4, limit=HOUR))
    end(cluster, "failed", 0, 1)
    advance(cluster, hours=1)
    confirm(cluster)
    assert (running(cluster), counts(cluster).failed_indexes) == ([6, 7, 8, 9], "0-5")
    for change in ({"priority": 70}, {"limit": 2 * HOUR}, {"run_once": True}):
        run(cluster, sweep(11, **change))
        cluster.collect_garbage(force=True)
        assert (running(cluster), counts(cluster).failed_indexes) == ([6, 7, 8, 9], "0-5")
    end(cluster, "complete", 6, 7, 8, 9)
    end(cluster, "complete", 10)
    assert (outcome(cluster), len(cluster.allocations("work"))) == ("failed", 11)
    do(cluster, cluster.retry_job, "work")
    assert running(cluster) == [0, 1, 2, 3]


def test_a_change_in_place_keeps_a_failures_delay_and_its_attempts(cluster, sweep, advance):
    run(cluster, sweep(2, retries=1))
    end(cluster, "failed", 0)
    run(cluster, sweep(2, retries=1, priority=70))
    assert (running(cluster), counts(cluster)) == ([1], ElementCounts(waiting=1, running=1))
    advance(cluster, hours=1)
    assert running(cluster) == [0, 1]
    run(cluster, sweep(2, retries=1, priority=80))
    end(cluster, "failed", 0)
    advance(cluster, hours=2)
    assert (running(cluster), counts(cluster).failed_indexes) == ([1], "0")


def test_a_failure_that_waits_can_be_cancelled_after_a_change_in_place(cluster, sweep, advance):
    run(cluster, sweep(2, retries=1))
    end(cluster, "failed", 0)
    run(cluster, sweep(2, retries=1, priority=70))
    do(cluster, cluster.cancel_allocation, element(cluster, 0).id)
    advance(cluster, hours=1)
    assert running(cluster) == [1]


def test_a_change_in_place_runs_nothing_twice_that_runs_once(cluster, sweep):
    cluster.register_nodes([node("b")])
    run(cluster, sweep(6, run_once=True))
    do(cluster, cluster.set_node_status, "b", "down")
    do(cluster, cluster.stop_allocation, live(cluster, "work")[0].id)
    cluster.set_node_status("b", "ready")
    confirm(cluster)
    run(cluster, sweep(6, run_once=True, priority=70))
    cluster.collect_garbage(force=True)
    do(cluster, cluster.evaluate, "work")
    assert len(cluster.allocations("work")) == 6


def test_a_lost_element_gets_no_fresh_attempts_from_a_change_in_place(cluster, sweep, advance):
    run(cluster, sweep(1, retries=1))
    end(cluster, "failed", 0)
    advance(cluster, hours=1)
    do(cluster, cluster.set_node_status, "a", "down")
    run(cluster, sweep(1, retries=1, priority=70))
    do(cluster, cluster.set_node_status, "a", "ready")
    end(cluster, "failed", 0)
    assert outcome(cluster) == "failed"


@pytest.mark.parametrize("size", [4, 40])
def test_a_failure_beyond_a_lowered_count_stays_one(cluster, sweep, size):
    run(cluster, sweep(size, cpu=100))
    end(cluster, "failed", 3)
    run(cluster, sweep(2, cpu=100))
    confirm(cluster)
    assert (running(cluster), counts(cluster)) == ([0, 1], ElementCounts(running=2))
    run(cluster, sweep(4, cpu=100))
    assert (running(cluster), counts(cluster).failed_indexes) == ([0, 1, 2], "3")


def test_a_destructive_change_to_one_group_leaves_the_failures_of_another(cluster, sweep):
    def with_other(image):
        other = attrs.evolve(sweep(1, config={"image": image}).groups[0], name="other")
        return attrs.evolve(sweep(2), groups=[*sweep(2).groups, other])

    run(cluster, with_other(1))
    end(cluster, "failed", 1)
    run(cluster, with_other(2))
    assert counts(cluster).failed_indexes == "1"


def test_a_new_version_of_a_job_that_has_ended_runs_its_failures_again(cluster, sweep):
    run(cluster, sweep(2))
    end(cluster, "complete", 0)
    end(cluster, "failed", 1)
    run(cluster, sweep(2, priority=70))
    assert running(cluster) == [1]


# Its place in line


@pytest.mark.parametrize(
    ("change", "first"), [({"limit": HOUR}, "work"), ({"config": {"image": 2}}, "zebra")]
)
def test_only_a_change_in_place_keeps_a_jobs_place_in_line(cluster, sweep, change, first):
    run(cluster, sweep(4, "full"))
    run(cluster, sweep(1), sweep(1, "zebra"))
    run(cluster, sweep(1, **change))
    run(cluster, sweep(2, **change))
    end(cluster, "complete", 0, name="full")
    assert [name for name in ("work", "zebra") if running(cluster, name)] == [first]


def test_an_element_that_is_rescheduled_costs_its_job_no_place(cluster, sweep, advance):
    run(cluster, sweep(9, retries=1))
    run(cluster, sweep(1, "later"))
    end(cluster, "failed", 0)
    advance(cluster, hours=1)
    end(cluster, "complete", 1)
    assert (len(running(cluster)), running(cluster, "later")) == (4, [])


def test_jobs_whose_gates_open_together_start_in_the_order_of_submission(cluster, sweep):
    run(cluster, sweep(3, "full"), sweep(1, "cause"))
    run(cluster, *(sweep(1, name, after=[After(job="cause")]) for name in ("work", "a")))
    end(cluster, "complete", 0, name="cause")
    assert (running(cluster), running(cluster, "a")) == ([0], [])


# Retry and cancel


def test_a_retry_runs_what_did_not_succeed_and_nothing_else(cluster, sweep):
    run(cluster, sweep(8, cpu=100))
    end(cluster, "failed", 1, 2, 3, 6)
    end(cluster, "complete", 0, 4)
    do(cluster, cluster.cancel_allocation, element(cluster, 5).id)
    confirm(cluster)
    expected = ElementCounts(running=1, succeeded=2, failed=4, cancelled=1)
    assert counts(cluster) == attrs.evolve(expected, failed_indexes="1-3,6")
    busy = element(cluster, 7).id
    do(cluster, cluster.retry_job, "work")
    assert (running(cluster), element(cluster, 7).id) == ([1, 2, 3, 5, 6, 7], busy)
    end(cluster, "complete", *running(cluster))
    index = cluster.index
    assert (outcome(cluster), cluster.retry_job("work").evaluation) == ("succeeded", None)
    assert cluster.index == index


@pytest.mark.parametrize("fields", [{}, {"run_once": True}])
def test_a_retry_starts_a_stopped_job(cluster, sweep, fields):
    run(cluster, sweep(most=2, **fields))
    end(cluster, "complete", 0)
    do(cluster, cluster.stop_job, "work")
    confirm(cluster)
    assert counts(cluster) == ElementCounts(succeeded=1, cancelled=2)
    do(cluster, cluster.retry_job, "work")
    assert running(cluster) == [1, 2]


def test_a_cancelled_element_stays_so_through_changes_in_place(cluster, sweep):
    run(cluster, sweep(2))
    cluster.cancel_allocation(element(cluster, 0).id)
    run(cluster, sweep(2, priority=70))
    confirm(cluster)
    cluster.collect_garbage(force=True)
    end(cluster, "complete", 1)
    assert (running(cluster), outcome(cluster)) == ([], "cancelled")


def test_a_failure_that_awaits_its_next_attempt_waits_and_can_be_cancelled(cluster, sweep):
    run(cluster, sweep(1, retries=1))
    end(cluster, "failed", 0)
    assert counts(cluster) == ElementCounts(waiting=1)
    do(cluster, cluster.cancel_allocation, element(cluster, 0).id)
    assert (outcome(cluster), cluster.open_evaluations("work")) == ("failed", [])


def test_what_cannot_be_steered_is_refused_and_nothing_changes(cluster, sweep):
    small = {"count": 1, "cpu": 100}
    run(cluster, sweep(**small), sweep(name="gang", gang=Gang(), **small), job("web", cpu=100))
    run(cluster, sweep(name="parent", parameterized=Parameterized()))
    end(cluster, "complete", 0)
    index = cluster.index
    for operation, subject, words in [
        (cluster.retry_job, "web", "is a service job"),
        (cluster.retry_job, "gang", "has not ended"),
        (cluster.hold_job, "parent", "only launches"),
        (cluster.hold_job, "work", "has ended"),
        (cluster.job_elements, "web", "is a service job"),
        (cluster.cancel_allocation, element(cluster, 0).id, "has succeeded"),
        (cluster.cancel_allocation, element(cluster, 0, "gang").id, "member of a gang"),
        (cluster.cancel_allocation, element(cluster, 0, "web").id, "is a service job"),
    ]:
        with pytest.raises(Conflict, match=words):
            operation(subject)
    assert cluster.index == index


# Holds


@pytest.mark.parametrize("fields", [{}, {"gang": Gang()}])
def test_a_held_job_is_passed_over_and_keeps_its_place(cluster, sweep, fields):
    run(cluster, sweep(4, "first"))
    run(cluster, sweep(1, **fields))
    run(cluster, sweep(4, "last"))
    held = do(cluster, cluster.hold_job, "work").job
    assert (held.held, held.version, reason(cluster)) == (True, 0, "held")
    assert cluster.job_summary("work")["main"].queued == 0
    end(cluster, "complete", 0, name="first")
    assert (running(cluster), running(cluster, "last")) == ([], [0])
    do(cluster, cluster.release_job, "work")
    end(cluster, "complete", 1, name="first")
    assert (running(cluster), running(cluster, "last")) == ([0], [0])


def test_a_hold_lets_what_runs_go_on_and_outlasts_a_new_version(cluster, sweep):
    run(cluster, sweep(most=2))
    do(cluster, cluster.hold_job, "work")
    run(cluster, sweep(priority=70))
    assert running(cluster) == [0, 1]
    end(cluster, "complete", 0, 1)
    cluster.collect_garbage(force=True)
    assert (running(cluster), cluster.job("work").status) == ([], "pending")
    do(cluster, cluster.release_job, "work")
    assert (running(cluster), cluster.check()) == ([2], [])


def test_a_plan_from_before_a_hold_is_dropped(cluster, sweep):
    plan = planned(cluster, sweep())
    cluster.hold_job("work")
    assert commit(cluster, plan).stale
    cluster.settle()
    assert running(cluster) == []
