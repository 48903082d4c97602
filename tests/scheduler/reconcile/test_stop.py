"""An operator stops one allocation, and may ask that batch work follow its reschedule policy."""

import pytest

from support.lifecycle import (
    MIGRATING,
    add_nodes,
    assert_at_rest,
    batch,
    changed,
    deploy,
    fate,
    live,
    report,
    retries,
    run,
    service,
    set_status,
)


@pytest.fixture
def harness(harness):
    add_nodes(harness, "a", "b")
    return harness


def stop(harness, reschedule=True):
    (alloc,) = live(harness)
    harness.cluster.stop_allocation(alloc.id, reschedule=reschedule)
    harness.settle()
    return alloc


def notes(harness):
    return list(harness.cluster.explain("app").group("web").notes)


@pytest.mark.parametrize(("make", "reschedule"), [(batch, False), (service, True)])
def test_otherwise_it_is_replaced_at_once_and_uses_no_attempt(harness, make, reschedule):
    deploy(harness, make(reschedule=retries(0)))
    old = stop(harness, reschedule)
    assert [(a.previous_allocation, a.reschedule_events) for a in live(harness)] == [(old.id, ())]


@pytest.mark.parametrize("end", [None, "complete", "failed", "node down"])
def test_batch_work_stops_now_and_runs_again_after_the_delay(harness, end):
    deploy(harness, batch(reschedule=retries(1, delay=30)))
    old = stop(harness)
    assert fate(harness, old) == ("stop", "running", MIGRATING)
    harness.advance("20s")
    if end == "node down":
        set_status(harness, old.node_id, "down")
    elif end:
        report(harness, [old], end)
    assert live(harness) == []
    assert notes(harness)[0].startswith("1 stopped and will be rescheduled, the next in")
    assert_at_rest(harness)
    harness.advance("10s")
    (new,) = live(harness)
    assert [each.previous_allocation for each in new.reschedule_events] == [old.id]
    harness.advance("1h")
    assert (live(harness), notes(harness)) == ([new], [])


@pytest.mark.parametrize("attempts", [0, 1])
def test_with_no_attempt_left_it_runs_again_only_in_a_new_version(harness, attempts):
    job = batch(reschedule=retries(attempts))
    deploy(harness, job)
    for _ in range(attempts + 1):
        report(harness, [stop(harness)], "complete")
        harness.advance("1m")
    assert_at_rest(harness)
    assert (live(harness), notes(harness)) == ([], ["1 stopped with no reschedule attempt left"])
    assert len(run(harness, changed(job))) == 1


def test_work_that_finishes_before_the_stop_is_planned_is_done(harness):
    (alloc,) = deploy(harness, batch())
    harness.cluster.stop_allocation(alloc.id, reschedule=True)
    report(harness, [alloc], "complete")
    harness.advance("1m")
    assert (live(harness), notes(harness)) == ([], ["1 finished"])
