"""Service and batch allocations on nodes that go down or lose contact."""

import pytest
from attrs import evolve

from steppe import mock
from steppe.structs import Constraint, DisconnectStrategy
from support.lifecycle import (
    LOST,
    MIGRATING,
    UNNEEDED,
    add_nodes,
    assert_at_rest,
    batch,
    changed,
    deploy,
    fate,
    ids,
    indexes,
    live,
    patient,
    retries,
    run,
    seconds,
    service,
    set_status,
)

GONE, UNKNOWN = ("stop", "lost", LOST), ("run", "unknown", "")


def on_a(harness, job, start=deploy):
    """Run a job on the node `a`, and then add `b`."""
    add_nodes(harness, "a")
    allocs = start(harness, job)
    add_nodes(harness, "b")
    return allocs


def lose_a(harness, how):
    if how == "purged":
        harness.cluster.purge_node("a")
        harness.settle()
    else:
        set_status(harness, "a", how)


def nodes(harness):
    return [each.node_name for each in live(harness)]


@pytest.mark.parametrize(
    ("job", "start", "how"),
    [
        pytest.param(service(2), deploy, "down", id="down"),
        pytest.param(batch(2), deploy, "down", id="down, batch"),
        pytest.param(service(2, reschedule=retries(0)), deploy, "down", id="down, no attempts"),
        pytest.param(service(2, disconnect=patient()), deploy, "down", id="down, lost_after"),
        pytest.param(service(2), deploy, "purged", id="purged"),
        pytest.param(
            service(2, disconnect=patient(replace=False)), deploy, "purged", id="purged, no replace"
        ),
        pytest.param(service(2), deploy, "disconnected", id="disconnected, no lost_after"),
        pytest.param(
            service(2, disconnect=patient(0, replace=False)), deploy, "down", id="no time to wait"
        ),
        pytest.param(service(2, disconnect=patient()), run, "disconnected", id="still pending"),
    ],
)
def test_a_lost_allocation_is_replaced_at_once(harness, job, start, how):
    old = on_a(harness, job, start)
    lose_a(harness, how)
    assert {fate(harness, each) for each in old} == {GONE}
    assert [(a.name, a.node_name, a.previous_allocation) for a in live(harness)] == [
        (each.name, "b", each.id) for each in old
    ]
    assert [each.reschedule_events for each in live(harness)] == [(), ()]
    assert harness.state.job_summary("app")["web"].lost == 2
    harness.report(live(harness), "running", healthy=True)
    harness.settle()
    assert harness.cluster.next_due() is None
    assert_at_rest(harness)


def test_a_node_that_returns_takes_nothing_back(harness):
    on_a(harness, service())
    set_status(harness, "a", "down")
    replacements = live(harness)
    set_status(harness, "a", "ready")
    assert live(harness) == replacements
    assert_at_rest(harness)


def test_the_lost_are_replaced_only_up_to_the_count(harness):
    old = on_a(harness, service(3))
    harness.cluster.set_node_status("a", "down")
    assert indexes(run(harness, service(2))) == [0, 1]
    assert {fate(harness, each) for each in old} == {GONE}
    assert_at_rest(harness)


@pytest.mark.parametrize("how", ["down", "purged"])
def test_a_stop_that_will_never_be_confirmed_turns_lost(harness, how):
    (old,) = on_a(harness, service())
    run(harness, service(0))
    lose_a(harness, how)
    assert fate(harness, old) == ("stop", "lost", UNNEEDED)
    assert_at_rest(harness)


@pytest.mark.parametrize(
    ("count", "replace", "description"),
    [(2, True, MIGRATING), (2, False, MIGRATING), (1, True, UNNEEDED), (0, True, UNNEEDED)],
)
def test_a_marked_allocation_on_a_down_node_is_lost_too(harness, count, replace, description):
    _, old = on_a(harness, service(2, disconnect=patient(replace=replace)))
    harness.state.upsert_alloc(evolve(live(harness)[0], migrate=True))
    harness.cluster.stop_allocation(old.id)
    harness.cluster.set_node_status("a", "down")
    run(harness, service(count, disconnect=patient(replace=replace)))
    assert (fate(harness, old), nodes(harness)) == (("stop", "lost", description), ["b"] * count)
    _, plan = harness.plans
    assert {each.client_status for each in plan.stopped} == {"lost"}
    assert_at_rest(harness)


@pytest.mark.parametrize("make", [service, batch])
def test_an_unknown_allocation_gets_a_stand_in_and_is_lost_in_the_end(harness, make):
    (old,) = on_a(harness, make(disconnect=patient(60), reschedule=retries(1, delay=10)))
    start = harness.clock.now()
    set_status(harness, "a", "disconnected")
    (unknown,) = live(harness)
    assert fate(harness, old) == UNKNOWN
    assert unknown.client_description == "alloc is unknown since its node is disconnected"
    assert [(each.status, each.time) for each in unknown.history] == [("unknown", start)]
    assert {each.triggered_by: each.wait_until for each in harness.created_evals} == {
        "alloc-reschedule": start + seconds(10),
        "max-disconnect-timeout": start + seconds(60),
    }
    assert harness.state.job_summary("app")["web"].unknown == 1
    assert_at_rest(harness)

    harness.advance("10s")
    _, stand_in = live(harness)
    assert (stand_in.name, stand_in.previous_allocation) == (old.name, old.id)
    assert (stand_in.node_name, len(stand_in.reschedule_events)) == ("b", 1)
    assert_at_rest(harness)

    harness.advance("49s")
    assert fate(harness, old) == UNKNOWN
    harness.advance("1s")
    assert (fate(harness, old), live(harness)) == (GONE, [stand_in])
    assert_at_rest(harness)


@pytest.mark.parametrize(
    ("group", "how"),
    [
        pytest.param({"disconnect": patient(60, replace=False)}, "disconnected", id="no replace"),
        pytest.param({"disconnect": patient(60, replace=False)}, "down", id="no replace, down"),
        pytest.param(
            {"disconnect": patient(60), "reschedule": retries(0)}, "disconnected", id="no attempts"
        ),
    ],
)
def test_without_a_stand_in_the_replacement_waits_for_the_loss(harness, group, how):
    (old,) = on_a(harness, service(**group))
    set_status(harness, "a", how)
    assert_at_rest(harness)
    harness.advance("59s")
    assert (fate(harness, old), nodes(harness)) == (UNKNOWN, ["a"])
    harness.advance("1s")
    assert (fate(harness, old), nodes(harness)) == (GONE, ["b"])
    assert_at_rest(harness)


@pytest.mark.parametrize(
    ("replace", "how", "outcome", "node"),
    [(True, "down", GONE, "b"), (False, "down", UNKNOWN, "a"), (False, "purged", GONE, "b")],
)
def test_a_disconnected_node_that_then_goes(harness, replace, how, outcome, node):
    (old,) = on_a(harness, service(disconnect=patient(replace=replace)))
    set_status(harness, "a", "disconnected")
    lose_a(harness, how)
    harness.advance("1m")
    assert (fate(harness, old), nodes(harness)) == (outcome, [node])
    assert_at_rest(harness)


def test_allocations_cut_off_together_share_a_timeout(harness):
    on_a(harness, service(3, disconnect=patient(replace=False)))
    set_status(harness, "a", "disconnected")
    assert [each.triggered_by for each in harness.created_evals] == ["max-disconnect-timeout"]


def test_a_new_lost_after_applies_to_what_is_already_unknown(harness):
    (old,) = on_a(harness, service(disconnect=patient(3600, replace=False)))
    set_status(harness, "a", "disconnected")
    run(harness, service(disconnect=patient(60, replace=False)))
    harness.advance("1m")
    assert (fate(harness, old), nodes(harness)) == (GONE, ["b"])


def test_stopping_a_job_stops_what_is_unknown(harness):
    (old,) = on_a(harness, service(disconnect=patient()))
    set_status(harness, "a", "disconnected")
    harness.cluster.stop_job("app")
    harness.advance("2h")
    assert (fate(harness, old), live(harness)) == (("stop", "unknown", UNNEEDED), [])
    assert_at_rest(harness)


STOPS_ITSELF = DisconnectStrategy(stop_on_client_after=seconds(60))


@pytest.mark.parametrize(
    ("how", "kill_timeout", "wait"), [("down", 1, 65), ("down", 20, 80), ("disconnected", 5, 65)]
)
def test_a_replacement_waits_until_the_node_has_stopped_it(harness, how, kill_timeout, wait):
    job = mock.with_task(service(disconnect=STOPS_ITSELF), kill_timeout=seconds(kill_timeout))
    (old,) = on_a(harness, job)
    set_status(harness, "a", how)
    assert fate(harness, old) == GONE
    harness.advance(seconds(wait - 1))
    assert_at_rest(harness)
    assert live(harness) == []
    harness.advance("1s")
    assert [each.previous_allocation for each in live(harness)] == [old.id]
    assert_at_rest(harness)


@pytest.mark.parametrize("make", [service, batch])
def test_a_new_version_waits_for_the_node_too(harness, make):
    job = make(disconnect=STOPS_ITSELF)
    on_a(harness, job)
    set_status(harness, "a", "down")
    assert run(harness, changed(job)) == []
    harness.advance("65s")
    assert [each.job.version for each in live(harness)] == [1]


def test_waiting_for_a_node_to_stop_one_never_stops_another(harness):
    add_nodes(harness, "a", "b")
    apart = [Constraint(operator="distinct_hosts")]
    kept, _ = deploy(harness, service(2, disconnect=STOPS_ITSELF, constraints=apart))
    set_status(harness, "b", "down")
    assert ids(run(harness, service(1, disconnect=STOPS_ITSELF))) == {kept.id}
    harness.advance("2m")
    assert ids(live(harness)) == {kept.id}
