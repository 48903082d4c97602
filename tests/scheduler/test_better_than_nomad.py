"""Seven situations, each from a report by Nomad's users, that Nomad 1.11.3 gets wrong."""

import pytest

from steppe import mock
from steppe.structs import DeviceRequest
from support import placement
from support.lifecycle import (
    LOST,
    UNNEEDED,
    add_nodes,
    assert_at_rest,
    batch,
    deploy,
    fate,
    ids,
    live,
    report,
    retries,
    run,
    seconds,
    service,
    set_status,
)
from support.rollout import MANUAL, establish, start, state, versions, web

both_schedulers = pytest.mark.parametrize("kind", ["service", "system"])


def test_a_retry_that_waits_for_room_still_counts(harness):
    add_nodes(harness, "a")
    (failed,) = deploy(harness, service(reschedule=retries(1)))
    harness.cluster.set_node_eligibility("a", False)
    report(harness, [failed], "failed")
    harness.advance("1m")
    assert fate(harness, failed) == ("run", "failed", "")
    assert len(harness.state.evaluations("app", status="blocked")) == 1
    assert_at_rest(harness)

    add_nodes(harness, "b")
    (second,) = live(harness)
    assert [each.previous_allocation for each in second.reschedule_events] == [failed.id]
    report(harness, [second], "failed")
    harness.advance("1m")
    assert len(harness.state.allocations("app")) == 2


@pytest.mark.parametrize("room_at_once", [True, False])
def test_losing_a_node_uses_no_attempt_and_clears_none(harness, room_at_once):
    add_nodes(harness, "a")
    report(harness, deploy(harness, service(reschedule=retries(1))), "failed")
    harness.advance("5s")
    (second,) = live(harness)
    add_nodes(harness, "b", eligible=room_at_once)
    set_status(harness, "a", "down")
    harness.cluster.set_node_eligibility("b", True)
    harness.settle()
    (third,) = live(harness)
    assert fate(harness, second) == ("stop", "lost", LOST)
    assert len(second.reschedule_events) == 1
    assert third.reschedule_events == second.reschedule_events
    report(harness, [third], "failed")
    harness.advance("1m")
    assert live(harness) == []


def test_scaling_down_drops_a_failure_that_awaits_its_retry(harness):
    add_nodes(harness, "a")
    failed, *healthy = deploy(harness, service(3))
    report(harness, [failed], "failed")
    assert ids(run(harness, service(2))) == ids(healthy)
    harness.advance("1m")
    assert ids(live(harness)) == ids(healthy)
    assert fate(harness, failed) == ("stop", "failed", UNNEEDED)


@pytest.mark.parametrize("collect", [False, True])
def test_what_is_lost_beside_an_unpromoted_canary_moves_to_a_new_node(harness, collect):
    add_nodes(harness, "a")
    old = establish(harness, web(3))
    start(harness, web(3, 1, canary=1))
    set_status(harness, "a", "down")
    if collect:
        harness.cluster.collect_garbage()
    add_nodes(harness, "b")
    assert {each.node_name for each in live(harness)} == {"b"}
    assert {each.previous_allocation for each in live(harness) if not each.canary} == ids(old)
    assert (sorted(versions(harness).split()), state(harness)) == (["0", "0", "0", "1c"], MANUAL)


@pytest.mark.parametrize("end", ["complete", "failed"])
def test_reopening_a_drained_node_adds_nothing_beside_batch_work_that_is_stopping(harness, end):
    add_nodes(harness, "a", "b")
    (stopping,) = deploy(harness, batch())
    harness.cluster.drain_node(stopping.node_id, deadline=seconds(5))
    harness.advance("5s")
    assert fate(harness, stopping)[:2] == ("stop", "running")
    harness.cluster.set_node_eligibility(stopping.node_id, True)
    harness.settle()
    report(harness, [stopping], end)
    harness.advance("1m")
    assert_at_rest(harness)
    assert ids(harness.state.allocations("app")) == {stopping.id}


def asking(kind, *counts, **fields):
    devices = [DeviceRequest("gpu", count) for count in counts]
    return placement.job(placement.group(devices=devices), type=kind, **fields)


def cards(alloc):
    return [each.ids for each in alloc.resources.tasks["app"].devices]


@both_schedulers
def test_any_two_cards_may_be_of_different_models(harness, kind):
    add_nodes(harness, "a", devices=[mock.gpus(1, "A10"), mock.gpus(1, "T4")])
    (alloc,) = placement.run(harness, asking(kind, 2))
    assert cards(alloc) == [("A10-0",), ("T4-0",)]


@both_schedulers
def test_one_victim_serves_two_device_asks(harness, kind):
    placement.configure(harness, preempt_service=True)
    add_nodes(harness, "a", devices=[mock.gpus(2)])
    (holder,) = placement.run(harness, asking("service", 2, priority=50))
    (high,) = placement.run(harness, asking(kind, 1, 1, priority=100))
    assert cards(high) == [("A100-0",), ("A100-1",)]
    assert (high.preempted_allocations, fate(harness, holder)[0]) == ((holder.id,), "evict")
