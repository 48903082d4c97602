"""Sweeps where they meet gates, windows, cards, estimates, the ledger and collection."""

from datetime import timedelta

import attrs
import pytest

from steppe.structs import After, DeviceRequest, Gang, Queue, ReschedulePolicy
from support.cluster import gpus, job, live, node, report, run

HOUR = timedelta(hours=1)


@pytest.fixture(params=["", "team"], ids=["alone", "queued"])
def batch(request, cluster):
    """Makes batch jobs. The one node has room for four elements, and has four cards."""
    cluster.register_nodes([node("a", devices=gpus(4))])
    cluster.apply_queues([Queue(name="team")])

    def make(name, count=1, most=None, limit=HOUR, **fields):
        never = ReschedulePolicy(attempts=0, interval=24 * HOUR, delay=HOUR)
        group = {"reschedule": never, "max_concurrent": most, "max_run_duration": limit}
        return job(name, count, group=group, type="batch", queue=request.param, **fields)

    yield make
    assert cluster.check() == []


def do(cluster, operation, *arguments, **options):
    operation(*arguments, **options)
    cluster.settle()


def ids(cluster, name):
    return {each.id for each in live(cluster, name)}


def start_of(cluster, name):
    return cluster.expected_starts([("default", name)])["default", name]


def test_a_hold_outlasts_a_gate_and_a_release_does_not_open_one(cluster, batch):
    after = [After(job="first")]
    run(cluster, batch("first"), batch("held", after=after), batch("freed", after=after))
    for name in ("held", "freed"):
        do(cluster, cluster.hold_job, name)
    do(cluster, cluster.release_job, "freed")
    assert not ids(cluster, "freed")
    assert start_of(cluster, "freed").at == cluster.now() + HOUR
    assert "released" in str(start_of(cluster, "held"))
    report(cluster, live(cluster, "first"), "complete")
    assert [len(ids(cluster, each)) for each in ("held", "freed")] == [0, 1]
    do(cluster, cluster.release_job, "held")
    assert ids(cluster, "held")


def test_a_held_sweep_has_not_ended(cluster, batch):
    run(cluster, batch("first", 2, most=1), batch("next", after=[After(job="first")]))
    do(cluster, cluster.hold_job, "first")
    report(cluster, live(cluster, "first"), "complete")
    cluster.collect_garbage()
    assert (cluster.gate("next").state, start_of(cluster, "next").at) == ("shut", None)
    do(cluster, cluster.release_job, "first")
    assert [each.index for each in live(cluster, "first")] == [1]


def test_a_job_after_a_throttled_sweep_is_expected_at_its_end(cluster, batch):
    run(cluster, batch("first", 5, most=2), batch("next", after=[After(job="first")]))
    assert start_of(cluster, "next").at == cluster.now() + 3 * HOUR


@pytest.mark.parametrize("ending", ["cancel", "time limit"])
def test_a_retry_revives_what_one_element_has_cancelled(cluster, clock, batch, ending):
    run(cluster, batch("first", 2), batch("next", after=[After(job="first")]))
    good, bad = live(cluster, "first")
    clock.advance(HOUR / 2)
    report(cluster, [good], "complete")
    if ending == "cancel":
        do(cluster, cluster.cancel_allocation, bad.id)
    else:
        do(cluster, clock.advance, HOUR / 2)
    report(cluster, [bad], "complete")
    assert cluster.job("next").outcome == "cancelled"
    do(cluster, cluster.retry_job, "first")
    assert [each.index for each in live(cluster, "first")] == [bad.index]
    clock.advance(HOUR / 2)
    report(cluster, live(cluster, "first"), "complete")
    assert ids(cluster, "next")
    (total,) = cluster.usage(by=[])
    assert (total.cpu_ghz_hours, total.started) == (1.5 if ending == "cancel" else 2, 4)


@pytest.mark.parametrize("limit", [None, HOUR, 9 * HOUR])
def test_a_change_in_place_restarts_nothing_before_a_window(cluster, batch, limit):
    run(cluster, spec := batch("work", 2, limit=limit))
    before = ids(cluster, "work")
    do(cluster, cluster.book_window, ["a"], start=cluster.now() + 2 * HOUR, duration=HOUR)
    run(cluster, attrs.evolve(spec, priority=70))
    assert ids(cluster, "work") == before
    run(cluster, batch("work", 2, limit=20 * HOUR))
    assert ids(cluster, "work") == before


def test_a_change_in_place_restarts_nothing_on_a_disabled_card(cluster, batch):
    run(cluster, spec := batch("work", 4, devices=[DeviceRequest("gpu")]))
    before = ids(cluster, "work")
    do(cluster, cluster.disable_device, "a", cluster.node("a").devices[0].instances[0].id)
    run(cluster, attrs.evolve(spec, priority=70))
    assert ids(cluster, "work") == before


def test_a_throttled_sweep_pauses_for_a_window(cluster, clock, batch):
    cluster.book_window(["a"], start=cluster.now() + 1.5 * HOUR, duration=HOUR)
    run(cluster, batch("work", 2, most=1), batch("next", after=[After(job="work")]))
    assert start_of(cluster, "next").at == cluster.now() + 3.5 * HOUR
    clock.advance(0.9 * HOUR)
    report(cluster, live(cluster, "work"), "complete")
    assert not ids(cluster, "work")
    do(cluster, clock.advance, 1.6 * HOUR)
    assert [each.index for each in live(cluster, "work")] == [1]


def test_a_failure_of_a_held_sweep_is_retried_only_once_released(cluster, batch):
    run(cluster, batch("work", 2))
    do(cluster, cluster.hold_job, "work")
    report(cluster, live(cluster, "work")[:1], "failed")
    do(cluster, cluster.retry_job, "work")
    assert len(ids(cluster, "work")) == 1
    do(cluster, cluster.release_job, "work")
    assert len(ids(cluster, "work")) == 2


def test_a_gang_that_is_too_large_says_how_many_members_would_fit(cluster, batch):
    run(cluster, batch("gang", 9, gang=Gang()))
    assert "only 4 of the 9 members" in str(cluster.explain("gang").waiting)
    do(cluster, cluster.register_nodes, [node("b")])
    assert "only 8 of the 9 members" in str(cluster.explain("gang").waiting)
    assert "only 8 of the 9 members" in str(cluster.job_briefs()[0].waiting)
