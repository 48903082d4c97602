"""Allocations that come back into contact, and who survives."""

import pytest
from attrs import evolve

from steppe import mock
from steppe.scheduler.reconcile.recovery import original_survives
from steppe.structs import Constraint, TaskState
from steppe.structs.alloc import ClientStatus
from support.lifecycle import (
    RECONNECTED,
    RESCHEDULED,
    START,
    UNNEEDED,
    add_nodes,
    assert_at_rest,
    batch,
    deploy,
    fate,
    ids,
    indexes,
    live,
    patient,
    report,
    run,
    seconds,
    service,
    set_status,
    touched,
)


def rival(score=0.5, status="running", version=0, created=1, leader=False, **starts):
    (task,) = service().groups[0].tasks
    job = service(tasks=[evolve(task, leader=leader), evolve(task, name="log")])
    return mock.alloc(
        job=evolve(job, version=version, create_index=created),
        client_status=ClientStatus(status),
        scores={"normalized-score": score},
        task_states={name: TaskState(started_at=START + seconds(n)) for name, n in starts.items()},
    )


@pytest.mark.parametrize(
    ("rule", "original", "replacement", "survives"),
    [
        ("keep_original", rival(0.1), rival(0.9), True),
        ("keep_original", rival(), rival(version=1), False),
        ("keep_original", rival(version=3), rival(created=2), False),
        ("keep_replacement", rival(0.9), rival(0.1, "pending"), False),
        ("best_score", rival(0.5), rival(0.6), False),
        ("best_score", rival(0.5), rival(0.5), True),
        ("best_score", rival(0.5), rival(0.4), True),
        ("best_score", rival(0.5), rival(0.6, "pending"), True),
        ("best_score", rival(0.5, "pending"), rival(0.6, "pending"), False),
        ("best_score", rival(0.9), rival(0.1, version=1), False),
        ("longest_running", rival(0.1, web=0), rival(0.9, web=5), True),
        ("longest_running", rival(0.9, web=5), rival(0.1, web=0), False),
        ("longest_running", rival(web=9, log=0), rival(web=5, log=5), True),
        ("longest_running", rival(leader=True, web=9, log=0), rival(leader=True, web=5), False),
        ("longest_running", rival(0.1, web=9), rival(0.9), True),
        ("longest_running", rival(0.9), rival(0.1, web=9), False),
        ("longest_running", rival(0.1, web=5), rival(0.9, web=5), False),
        ("longest_running", rival(0.9), rival(0.1), True),
    ],
)
def test_the_reconcile_rules(rule, original, replacement, survives):
    assert original_survives(original, replacement, rule) is survives


def cut_off(harness, job):
    """Run a job on the node `a`, add a smaller `b` that scores higher, and disconnect `a`."""
    add_nodes(harness, "a")
    (original,) = deploy(harness, job)
    add_nodes(harness, "b", cpu=1000)
    set_status(harness, "a", "disconnected")
    return original


def stand_in(harness):
    """Wait for the next one, and report it running."""
    harness.advance("5s")
    new = harness.allocs("app")[-1]
    assert new.client_status == "pending"
    report(harness, [new], "running")
    return new


def come_back(harness, alloc, status="running"):
    set_status(harness, alloc.node_id, "ready")
    report(harness, [alloc], status)


def assert_only(harness, survivor):
    """Not now, nor when the timers run out, is there another."""
    assert_at_rest(harness)
    harness.advance("2h")
    assert ids(live(harness)) == {survivor.id}


@pytest.mark.parametrize(
    ("rule", "original_wins"),
    [
        ("keep_original", True),
        ("longest_running", True),
        ("keep_replacement", False),
        ("best_score", False),
    ],
)
def test_the_loser_stops(harness, rule, original_wins):
    original = cut_off(harness, service(disconnect=patient(reconcile=rule)))
    replacement = stand_in(harness)
    come_back(harness, original)
    assert harness.evals[-1].triggered_by == "reconnect"
    history = [each.status for each in harness.state.allocation(original.id).history]
    if original_wins:
        assert fate(harness, replacement) == ("stop", "running", RECONNECTED)
        assert history == ["unknown", "running"]
    else:
        assert fate(harness, original) == ("stop", "running", UNNEEDED)
    assert_only(harness, original if original_wins else replacement)


@pytest.mark.parametrize("replace", [True, False])
def test_an_allocation_back_before_any_stand_in_stays(harness, replace):
    job = service(disconnect=patient(replace=replace, reconcile="keep_replacement"))
    original = cut_off(harness, job)
    come_back(harness, original)
    assert_only(harness, original)
    assert len(harness.state.allocations("app")) == 1


def test_nothing_is_decided_until_the_node_is_ready_and_has_reported(harness):
    original = cut_off(harness, service(disconnect=patient(reconcile="keep_original")))
    both = {original.id, stand_in(harness).id}
    set_status(harness, "a", "ready")
    assert ids(live(harness)) == both
    set_status(harness, "a", "initializing")
    report(harness, [original], "running")
    assert ids(live(harness)) == both
    set_status(harness, "a", "ready")
    assert_only(harness, original)


@pytest.mark.parametrize("flaw", ["failed", "outdated", "migrate", "force_reschedule"])
def test_a_flawed_original_loses_whatever_the_rule(harness, flaw):
    job = service(disconnect=patient(reconcile="keep_original"))
    original = cut_off(harness, job)
    replacement = stand_in(harness)
    if flaw == "outdated":
        run(harness, touched(job))
    elif flaw != "failed":
        harness.state.upsert_alloc(evolve(harness.state.allocation(original.id), **{flaw: True}))
    status = "failed" if flaw == "failed" else "running"
    come_back(harness, original, status)
    assert fate(harness, original) == ("stop", status, UNNEEDED)
    assert_only(harness, replacement)


@pytest.mark.parametrize(
    ("status", "description"), [("running", UNNEEDED), ("failed", RESCHEDULED)]
)
def test_a_flawed_original_with_no_stand_in_is_replaced(harness, status, description):
    job = service(disconnect=patient(replace=False))
    original = cut_off(harness, job)
    run(harness, touched(job))
    come_back(harness, original, status)
    harness.advance("5s")
    (new,) = live(harness)
    assert (new.previous_allocation, new.job.version) == (original.id, 1)
    assert fate(harness, original) == ("stop", status, description)
    assert_only(harness, new)


def test_an_original_beats_a_stand_in_that_failed(harness):
    original = cut_off(harness, service(disconnect=patient(reconcile="keep_replacement")))
    report(harness, [stand_in(harness)], "failed")
    come_back(harness, original)
    assert_only(harness, original)


def test_a_lost_original_stays_lost(harness):
    original = cut_off(harness, service(disconnect=patient(60, reconcile="keep_original")))
    replacement = stand_in(harness)
    harness.advance("1m")
    come_back(harness, original)
    assert fate(harness, original)[:2] == ("stop", "lost")
    assert_only(harness, replacement)


@pytest.mark.parametrize("together", [True, False], ids=["together", "in turn"])
@pytest.mark.parametrize(("rule", "winner"), [("keep_original", 0), ("keep_replacement", 1)])
def test_a_stand_in_that_was_cut_off_too_is_still_the_replacement(harness, rule, winner, together):
    original = cut_off(harness, service(disconnect=patient(reconcile=rule)))
    both = [original, stand_in(harness)]
    set_status(harness, "b", "disconnected")
    if together:
        for name in "ab":
            harness.cluster.set_node_status(name, "ready")
        report(harness, both, "running")
    else:
        for each in reversed(both):
            come_back(harness, each)
    assert_only(harness, both[winner])


def test_a_first_stand_in_does_not_unseat_the_original(harness):
    original = cut_off(harness, service(disconnect=patient(reconcile="keep_original")))
    first = stand_in(harness)
    add_nodes(harness, "c")
    set_status(harness, "b", "disconnected")
    second = stand_in(harness)
    come_back(harness, original)
    come_back(harness, first)
    assert [fate(harness, each)[2] for each in (first, second)] == [RECONNECTED] * 2
    assert_only(harness, original)


def test_an_original_that_won_is_the_predecessor_when_it_is_lost(harness):
    original = cut_off(harness, service(disconnect=patient(reconcile="keep_original")))
    replacement = stand_in(harness)
    come_back(harness, original)
    report(harness, [replacement], "complete")
    set_status(harness, "a", "down")
    (new,) = live(harness)
    assert (new.previous_allocation, new.reschedule_events) == (original.id, ())


def test_a_second_silence_starts_the_timers_afresh(harness):
    original = cut_off(harness, service(disconnect=patient(60, replace=False)))
    harness.advance("50s")
    come_back(harness, original)
    set_status(harness, "a", "disconnected")
    harness.advance("59s")
    assert fate(harness, original)[1] == "unknown"
    harness.advance("1s")
    assert fate(harness, original)[1] == "lost"


def test_one_that_was_scaled_away_meanwhile_stops_when_it_returns(harness):
    add_nodes(harness, "a", "b")
    group = {"disconnect": patient(), "constraints": [Constraint(operator="distinct_hosts")]}
    away, kept = deploy(harness, service(2, **group))
    set_status(harness, "a", "disconnected")
    run(harness, service(1, **group))
    harness.advance("1m")
    assert indexes(live(harness)) == [0, 1]
    come_back(harness, away)
    assert_only(harness, kept)


@pytest.mark.parametrize("finisher", ["original", "stand-in"])
def test_batch_work_that_either_finished_is_done(harness, finisher):
    original = cut_off(harness, batch(disconnect=patient(reconcile="keep_original")))
    replacement = stand_in(harness)
    if finisher == "original":
        come_back(harness, original, "complete")
        assert fate(harness, replacement) == ("stop", "running", RECONNECTED)
    else:
        report(harness, [replacement], "complete")
        come_back(harness, original)
        assert fate(harness, original) == ("stop", "running", UNNEEDED)
    assert live(harness) == []
    assert_at_rest(harness)
