"""Maintenance windows."""

from datetime import timedelta

import attrs
import pytest

from steppe.structs import CapacityConfig, Gang, InvalidInput, NodeArray, NotFound, Shape
from support.cluster import commit, job, live, node, propose
from support.queues import add_nodes, counts, queue, task, waiting

HOUR = timedelta(hours=1)


def wait(cluster, clock, hours):
    """Let time pass, stopping wherever something is due."""
    end = clock.now() + hours * HOUR
    cluster.settle()
    while clock.now() < end:
        clock.advance(min(cluster.next_due() or end, end) - clock.now())
        cluster.settle()


def book(cluster, *nodes, after=2, hours=4, **terms):
    start, duration = cluster.now() + after * HOUR, hours and hours * HOUR
    return cluster.book_window(nodes or ["*"], start=start, duration=duration, **terms)


def run(cluster, *jobs):
    cluster.submit_all(jobs)
    cluster.settle()


def limited(name, hours, in_queue="", cards=1, count=1, **fields):
    return task(name, in_queue, cards, count, max_runtime=hours and hours * HOUR, **fields)


@pytest.fixture(autouse=True)
def _audited(cluster):
    yield
    assert cluster.check() == []


@pytest.fixture(params=["", "team"], ids=["no queue", "queue"])
def team(request, cluster):
    cluster.apply_queues([queue("team", 64)])
    return request.param


@pytest.mark.parametrize("gang", [None, Gang()], ids=["single", "gang"])
def test_only_what_ends_in_time_starts_and_the_rest_follows_the_window(cluster, clock, team, gang):
    add_nodes(cluster, 8)
    book(cluster)
    by_group = task("by-group", team, group={"max_run_duration": HOUR}, gang=gang)
    limits = {"endless": None, "long": 2.01, "exact": 2}
    run(
        cluster,
        *(limited(name, hours, team, gang=gang) for name, hours in limits.items()),
        by_group,
    )
    assert counts(cluster, "endless", "long", "exact", "by-group") == [0, 0, 1, 1]
    for hours in (0, 5.9):
        wait(cluster, clock, hours)
        assert counts(cluster, "endless", "long") == [0, 0]
        if team or gang:
            assert waiting(cluster, "long").reason == "maintenance"
    assert not cluster.node("n1").ready
    wait(cluster, clock, 0.1)
    assert counts(cluster, "endless", "long") == [1, 1]
    assert (cluster.node("n1").ready, cluster.node("n1").windows) == (True, ())


def test_a_short_job_is_not_taken_for_the_long_one_ahead_of_it(cluster, team):
    add_nodes(cluster, 1)
    run(cluster, task("first", team))
    book(cluster)
    run(cluster, limited("long", 3, team, priority=50), limited("short", 1, team, priority=45))
    cluster.stop_job("first")
    cluster.settle()
    assert counts(cluster, "long", "short") == [0, 1]


def test_a_reason_follows_the_time(cluster, clock):
    cluster.apply_queues([queue("team", 64)])
    add_nodes(cluster, 1)
    run(cluster, task("first", "team"))
    book(cluster)
    run(cluster, limited("next", 1, "team"))
    assert waiting(cluster, "next").reason == "no_capacity"
    wait(cluster, clock, 1.1)
    assert waiting(cluster, "next").reason == "maintenance"
    assert cluster.queue_status()[0].resources["gpu"].demand == 1


def test_what_is_left_is_stopped_at_the_start_or_at_its_deadline(cluster, clock):
    add_nodes(cluster, 1, 1, 1)
    run(cluster, task("work", "", count=3))
    book(cluster, "n1")
    book(cluster, "n2", deadline=HOUR)
    book(cluster, "n3", deadline=None)
    for hours, left in [(1.9, 3), (0.1, 2), (1, 1), (10, 1)]:
        wait(cluster, clock, hours)
        assert counts(cluster, "work") == [left]
    assert all(each.ready for each in cluster.nodes())


def test_a_system_job_runs_until_the_window_and_after_it(cluster, clock):
    add_nodes(cluster, 0)
    book(cluster)
    run(cluster, job("logs", type="system"))
    for hours, running in [(0, 1), (3, 0), (3, 1)]:
        wait(cluster, clock, hours)
        assert counts(cluster, "logs") == [running]


@pytest.mark.parametrize("hours", [0, 3], ids=["before it", "during it"])
@pytest.mark.parametrize(
    "close",
    [lambda c: c.set_node_eligibility("n1", False), lambda c: c.drain_node("n1")],
    ids=["ineligible", "drained"],
)
def test_a_node_that_an_operator_has_closed_stays_so(cluster, clock, hours, close):
    add_nodes(cluster, 0, 0)
    book(cluster)
    wait(cluster, clock, hours)
    close(cluster)
    wait(cluster, clock, 7)
    assert [each.ready for each in cluster.nodes()] == [False, True]


def test_to_hurry_its_drain_does_not_keep_a_node_closed(cluster, clock):
    add_nodes(cluster, 1)
    run(cluster, task("work", ""))
    book(cluster, deadline=None)
    wait(cluster, clock, 3)
    cluster.drain_node("n1", deadline=timedelta(0))
    wait(cluster, clock, 3)
    assert (counts(cluster, "work"), cluster.node("n1").ready) == ([0], True)


@pytest.mark.parametrize("hours", [0, 3], ids=["before it", "during it"])
def test_calling_it_off_wakes_what_waits(cluster, clock, team, hours):
    add_nodes(cluster, 1)
    book(cluster)
    run(cluster, task("endless", team))
    wait(cluster, clock, hours)
    cluster.cancel_windows(["n*"])
    cluster.settle()
    assert (counts(cluster, "endless"), cluster.next_due()) == ([1], None)


def test_windows_follow_each_other_and_one_that_overlaps_replaces(cluster, clock):
    add_nodes(cluster, 0)
    for after, hours in [(2, 1), (3, 1), (10, 5), (8, 3)]:
        book(cluster, after=after, hours=hours)
    cluster.register_nodes([attrs.evolve(cluster.node("n1"), windows=(), meta={"new": "1"})])
    closed = []
    for hour in range(1, 14):
        wait(cluster, clock, 1)
        closed += [hour] * (not cluster.node("n1").ready)
        if hour == 9:
            book(cluster, after=1, hours=2)
    assert closed == [2, 3, 8, 9, 10, 11]


def test_one_with_no_end_is_a_drain_that_begins_later(cluster, clock):
    add_nodes(cluster, 0)
    book(cluster, hours=None, meta={"message": "retired"})
    wait(cluster, clock, 100)
    found = cluster.node("n1")
    assert (found.ready, found.windows, found.last_drain.meta) == (
        False,
        (),
        {"message": "retired"},
    )


def test_one_that_passed_while_nothing_ran_stops_nothing(cluster, clock):
    add_nodes(cluster, 1)
    run(cluster, task("work", ""))
    book(cluster)
    clock.advance(7 * HOUR)
    cluster.settle()
    assert (len(cluster.allocations()), counts(cluster, "work")) == (1, [1])
    assert cluster.node("n1").ready


def test_nothing_is_evicted_for_work_that_would_not_end_in_time(cluster):
    cluster.apply_queues([queue("team", 64), queue("guest")])
    cluster.set_scheduler_config(attrs.evolve(cluster.scheduler_config(), preempt_batch=True))
    add_nodes(cluster, 2)
    run(cluster, task("low", "guest", count=2, priority=10))
    book(cluster)
    run(cluster, *(limited(f"long{n}", 3, n, priority=90) for n in ("", "team", "guest")))
    assert counts(cluster, "low") == [2]
    run(cluster, limited("short", 1, "team"))
    assert counts(cluster, "low", "short") == [1, 1]


@pytest.mark.parametrize(("hours", "moved"), [(None, 0), (1, 1)])
def test_work_is_moved_there_only_if_it_ends_in_time(cluster, hours, moved):
    cluster.apply_queues([queue("team", 64)])
    add_nodes(cluster, 2)
    run(cluster, limited("small", hours, "team"))
    add_nodes(cluster, 2, 1)
    book(cluster, "n2")
    run(cluster, task("wide", "team", 2))
    assert counts(cluster, "wide") == [moved]


def test_a_reservation_avoids_a_node_that_comes_free_too_late(cluster, clock):
    cluster.apply_queues([queue("team", 64)])
    for cards, hours in [((2,), 1), ((2, 2), 5)]:
        add_nodes(cluster, *cards)
        run(cluster, limited(f"for-{hours}", hours, "team", 2))
    book(cluster, "n1", after=2.5)
    run(cluster, limited("wide", 2, "team", 2))
    wait(cluster, clock, 0.3)
    assert cluster.reservations()[0].node_ids == (cluster.node("n2").id,)


def test_the_applier_refuses_a_plan_that_has_become_too_late(cluster, clock):
    add_nodes(cluster, 1)
    book(cluster)
    cluster.submit(limited("work", 1.5))
    plan = propose(cluster, cluster.evaluations("work")[0])
    clock.advance(HOUR)
    commit(cluster, plan)
    assert (len(plan.placed), live(cluster, "work")) == (1, [])


def test_an_explanation_names_the_window(cluster, clock):
    add_nodes(cluster, 1)
    book(cluster)
    run(cluster, limited("work", 3))
    (group,) = cluster.explain("work").groups
    assert group.outlook == "unavailable"
    assert "a window from 2026-01-01 02:00:00 UTC" in str(cluster.explain("work"))
    wait(cluster, clock, 3)
    assert "in maintenance until 2026-01-01 06:00:00 UTC" in str(cluster.explain("work"))


@pytest.mark.parametrize(("hours", "started"), [(1, 0), (3, 1)])
def test_the_forecast_starts_a_node_for_what_would_not_end_in_time(cluster, hours, started):
    cluster.register_nodes([node("own", cpu=4000, simulated=True)])
    shape = Shape(name="s", cores=4, cpu=4000, memory=8192, disk=100_000)
    cluster.capacity.apply(CapacityConfig(arrays=[NodeArray(name="cloud", shapes=[shape])]))
    book(cluster)
    run(cluster, limited("short", 1, cards=0), limited("work", hours, cards=0))
    assert len(cluster.capacity.plan().start) == started


def test_an_expected_start_counts_it(cluster, clock, team):
    add_nodes(cluster, 1)
    start = clock.now()
    run(cluster, limited("first", 1.5, team))
    book(cluster)
    run(cluster, limited("long", 1, team), limited("short", 0.25, team))
    keys = [("default", "long"), ("default", "short")]
    expected = cluster.expected_starts(keys, timeout=30)
    assert [expected[key].at - start for key in keys] == [6 * HOUR, 1.5 * HOUR]
    wait(cluster, clock, 6)
    assert live(cluster, "long")[0].create_time == expected[keys[0]].at


@pytest.mark.parametrize(
    ("nodes", "terms", "error", "told"),
    [
        (["n1", "h100-*"], {}, NotFound, r'no node\'s name matches "h100-\*"'),
        (["n1", "n9"], {}, NotFound, "n9"),
        ([], {}, InvalidInput, "at least one"),
        ("n1", {}, InvalidInput, "the list of nodes"),
        (["n1"], {"after": -0.1}, InvalidInput, "is in the past"),
        (["n1"], {"after": 1e6}, InvalidInput, "within 10 years"),
        (["n1"], {"duration": -HOUR}, InvalidInput, "duration: must be above 0"),
        (["n1"], {"duration": 1e5 * HOUR}, InvalidInput, "within 10 years"),
    ],
)
def test_what_is_refused_changes_nothing(cluster, nodes, terms, error, told):
    add_nodes(cluster, 0)
    index, start = cluster.index, cluster.now() + terms.get("after", 1) * HOUR
    with pytest.raises(error, match=told):
        cluster.book_window(nodes, start=start, duration=terms.get("duration"))
    assert cluster.index == index
