"""A service's canaries, and their promotion."""

import pytest

from steppe import mock
from steppe.structs import Conflict, NotFound
from support.lifecycle import (
    UNNEEDED,
    add_nodes,
    assert_at_rest,
    fate,
    ids,
    indexes,
    live,
    report,
    seconds,
    set_status,
)
from support.placement import only_on
from support.rollout import (
    AUTOMATIC,
    LATE,
    MANUAL,
    PAUSED,
    RUNNING,
    SUCCESSFUL,
    agent,
    canaries,
    establish,
    finish,
    judge,
    latest,
    notes,
    progress,
    start,
    state,
    steer,
    versions,
    web,
    with_api,
)


@pytest.fixture
def harness(harness):
    add_nodes(harness, "a", cpu=8000)
    return harness


def on_trial(harness, count=3, canary=1, **update):
    """Return the allocations of the stable version."""
    old = establish(harness, web(count))
    start(harness, web(count, 1, canary=canary, **update))
    return old


def test_a_first_version_has_no_canaries(harness):
    start(harness, web(2, canary=1))
    assert (versions(harness), state(harness)) == ("0 0", RUNNING)


@pytest.mark.parametrize(
    ("canary", "before", "after"),
    [
        pytest.param(1, "0 1c 0 0", "1 1 0", id="one"),
        pytest.param(2, "0 1c 0 1c 0", "1 1 1", id="two"),
        pytest.param(3, "0 1c 0 1c 0 1c", "1 1 1", id="blue and green"),
        pytest.param(4, "0 1c 0 1c 0 1c 1c", "1 1 1", id="more than the count"),
    ],
)
def test_canaries_run_beside_the_old_until_they_are_promoted(harness, canary, before, after):
    old = on_trial(harness, canary=canary)
    judge(harness)
    harness.advance("1h")
    assert (versions(harness), state(harness)) == (before, MANUAL)
    assert set(progress(harness).placed_canaries) == ids(canaries(harness))
    assert_at_rest(harness)
    steer(harness, "promote")
    assert (versions(harness), progress(harness).promoted) == (after, True)
    assert fate(harness, old[0]) == ("stop", "running", UNNEEDED)
    finish(harness)
    assert (indexes(live(harness)), state(harness)) == ([0, 1, 2], SUCCESSFUL)


def test_a_higher_count_waits_for_promotion(harness):
    establish(harness, web(1))
    start(harness, web(3, 1, canary=1))
    judge(harness)
    assert versions(harness) == "0 1c"
    steer(harness, "promote")
    assert versions(harness) == "1 1 1"


def test_promotion_needs_every_canary_healthy(harness):
    on_trial(harness, canary=2)
    judge(harness, canaries(harness)[:1])
    assert notes(harness) == ["deployment waits for promotion, with 1 of 2 canaries healthy"]
    with pytest.raises(Conflict, match=r'^Task group "web" has 1/2 healthy allocations$'):
        steer(harness, "promote")


def test_a_canary_that_was_healthy_and_has_failed_cannot_be_promoted(harness):
    on_trial(harness)
    judge(harness)
    report(harness, canaries(harness), "failed")
    with pytest.raises(Conflict, match="0/1"):
        steer(harness, "promote")


def test_named_groups_are_promoted_apart(harness):
    establish(harness, with_api(web(2), web(2)))
    start(harness, with_api(web(2, 1, canary=1), web(2, 1, canary=1)))
    judge(harness, [each for each in canaries(harness) if each.group == "api"])
    with pytest.raises(Conflict, match=r'^Task group "web" has 0/1 healthy allocations$'):
        steer(harness, "promote")
    with pytest.raises(NotFound, match='no group "apy"'):
        steer(harness, "promote", groups=["apy"])
    steer(harness, "promote", groups=["api"])
    finish(harness)
    assert (versions(harness), versions(harness, "api")) == ("0 1c 0", "1 1")
    assert state(harness) == MANUAL
    with pytest.raises(Conflict, match="no canaries to promote"):
        steer(harness, "promote", groups=["api"])
    steer(harness, "promote")
    finish(harness)
    assert state(harness) == SUCCESSFUL


def test_automatic_promotion_waits_for_the_canaries_of_every_group(harness):
    new = web(1, 1, canary=1, auto_promote=True)
    establish(harness, with_api(web(1), web(1)))
    start(harness, with_api(new, new))
    judge(harness, canaries(harness)[:1])
    assert (len(canaries(harness)), state(harness)) == (2, AUTOMATIC)
    judge(harness)
    assert (versions(harness), versions(harness, "api"), state(harness)) == ("1", "1", SUCCESSFUL)


def test_promotion_is_manual_unless_every_group_with_canaries_says_otherwise(harness):
    establish(harness, with_api(web(1), web(1)))
    # Straight to the store, so that the rule does not rest on validation.
    mixed = with_api(web(1, 1, canary=1, auto_promote=True), web(1, 1, canary=1))
    harness.state.upsert_job(mixed)
    harness.cluster.evaluate("app")
    harness.settle()
    judge(harness)
    steer(harness, "promote", groups=["api"])
    assert (versions(harness), state(harness)) == ("0 1c", MANUAL)


def test_a_pause_puts_off_automatic_promotion(harness):
    on_trial(harness, 1, auto_promote=True)
    steer(harness, "pause")
    judge(harness)
    assert versions(harness) == "0 1c"
    steer(harness, "resume")
    assert (versions(harness), state(harness)) == ("1", SUCCESSFUL)


def test_promotion_during_a_pause_stops_the_namesakes_and_no_more(harness):
    on_trial(harness)
    judge(harness)
    steer(harness, "pause")
    steer(harness, "promote")
    assert (versions(harness), state(harness)) == ("1 0 0", PAUSED)


def test_a_canary_that_is_lost_during_a_pause_waits_for_its_end(harness):
    on_trial(harness, 1)
    add_nodes(harness, "b")
    steer(harness, "pause")
    set_status(harness, "a", "down")
    assert versions(harness) == "0"
    steer(harness, "resume")
    assert versions(harness) == "0 1c"


def test_canaries_that_never_turn_healthy_miss_the_deadline(harness):
    on_trial(harness)
    harness.advance("10m")
    assert (versions(harness), state(harness)) == ("0 0 0", LATE)


@pytest.mark.parametrize("wait", ["9m", "1h"])
def test_promotion_restarts_the_deadline(harness, wait):
    on_trial(harness)
    judge(harness)
    harness.advance(wait)
    steer(harness, "promote")
    assert progress(harness).require_progress_by == harness.clock.now() + seconds(600)
    harness.advance("10m")
    assert state(harness) == LATE


def test_a_canary_that_fails_after_a_long_wait_is_retried_within_a_new_deadline(harness):
    on_trial(harness)
    judge(harness)
    harness.advance("1h")
    (failed,) = canaries(harness)
    report(harness, [failed], "failed")
    harness.advance("9m59s")
    assert [each.previous_allocation for each in canaries(harness)] == [failed.id]
    assert state(harness) == MANUAL
    harness.advance("1s")
    assert state(harness) == LATE


@pytest.mark.parametrize("mishap", ["down", "drain", "failed"])
def test_until_promotion_each_is_replaced_by_its_own_kind(harness, mishap):
    on_trial(harness)
    add_nodes(harness, "b")
    if mishap == "down":
        harness.cluster.set_node_status("a", "down")
    elif mishap == "drain":
        harness.cluster.drain_node("a", deadline=seconds(-1))
    else:
        harness.report(live(harness), "failed")
    harness.advance("5s")
    assert sorted(versions(harness).split()) == ["0", "0", "0", "1c"]
    assert all(bool(each.deployment_id) == each.canary for each in live(harness))
    assert_at_rest(harness)
    judge(harness)
    steer(harness, "promote")
    finish(harness)
    assert (versions(harness), state(harness)) == ("1 1 1", SUCCESSFUL)


def test_an_old_version_with_nowhere_to_go_does_not_keep_out_the_canaries(harness):
    old = establish(harness, web(2, group={"constraints": only_on("a")}))
    harness.cluster.set_node_eligibility("a", False)
    harness.cluster.stop_allocation(old[1].id)
    add_nodes(harness, "b")
    start(harness, web(2, 1, canary=1))
    assert versions(harness) == "0 1c"


@pytest.mark.parametrize(
    ("act", "left"),
    [
        pytest.param(lambda harness: steer(harness, "fail"), "0 0", id="failed"),
        pytest.param(lambda harness: start(harness, web(2, 2, canary=1)), "0 2c 0", id="newer"),
        pytest.param(lambda harness: start(harness, web(2)), "2 2", id="reverted"),
        pytest.param(lambda harness: harness.cluster.stop_job("app"), "", id="stopped"),
    ],
)
def test_unpromoted_canaries_stop_with_their_deployment(harness, act, left):
    on_trial(harness, 2)
    (canary,) = canaries(harness)
    act(harness)
    harness.settle()
    assert (fate(harness, canary), versions(harness)) == (("stop", "pending", UNNEEDED), left)
    assert_at_rest(harness)


def test_a_failed_canary_is_not_kept_for_a_retry_that_never_comes(harness):
    on_trial(harness, 2)
    report(harness, canaries(harness), "failed")
    establish(harness, web(2))
    assert notes(harness) == []
    harness.advance("1m")
    assert harness.cluster.collect_garbage().allocations == 1


def test_after_a_failure_what_is_lost_returns_at_the_last_promoted_version(harness):
    on_trial(harness, 2)
    steer(harness, "fail")
    add_nodes(harness, "b")
    set_status(harness, "a", "down")
    assert versions(harness) == "0 0"


def test_promoted_canaries_outlast_a_failure(harness):
    on_trial(harness)
    judge(harness)
    steer(harness, "promote")
    steer(harness, "fail")
    assert versions(harness) == "1 1 0"


def test_a_promoted_canary_keeps_its_name_though_a_new_version_follows_at_once(harness):
    on_trial(harness, 2)
    judge(harness)
    with harness.cluster.batch():
        harness.cluster.promote_deployment(canaries(harness)[0].deployment_id)
        harness.cluster.submit(web(2, 2, canary=1))
    harness.settle()
    assert versions(harness) == "1 2c 0"


def test_a_canary_waits_for_room_and_takes_none_from_the_old(harness):
    establish(harness, mock.with_resources(web(1), cpu=5000))
    start(harness, mock.with_resources(web(1, 1, canary=1), cpu=5000))
    assert (versions(harness), state(harness)) == ("0", MANUAL)
    add_nodes(harness, "b", cpu=8000)
    assert versions(harness) == "0 1c"


def test_losing_a_canary_that_had_waited_past_the_deadline_starts_another(harness):
    establish(harness, web(1))
    add_nodes(harness, "b", cpu=8000)
    start(harness, mock.with_group(web(1, 1, canary=1), constraints=only_on("b")))
    judge(harness)
    harness.advance("1h")
    set_status(harness, "b", "down")
    harness.advance("599s")
    assert state(harness) == MANUAL
    harness.advance("1s")
    assert state(harness) == LATE


@pytest.mark.parametrize("make", [web, agent], ids=["service", "system"])
def test_an_automatic_revert_needs_no_promotion(harness, make):
    terms = {"canary": 1, "auto_revert": True}
    establish(harness, make(**terms))
    start(harness, make(image=1, **terms))
    finish(harness)
    harness.cluster.promote_deployment(latest(harness).id)

    assert steer(harness, "fail").reverted_to == 0
    finish(harness)
    assert (state(harness), set(versions(harness).split())) == (SUCCESSFUL, {"2"})

    harness.cluster.revert_job("app", 1)
    harness.settle()
    assert state(harness) == MANUAL


def failed_and_reverting(harness):
    terms = {"canary": 1, "auto_revert": True}
    establish(harness, web(3, **terms))
    start(harness, web(3, 1, **terms))
    judge(harness)
    harness.cluster.promote_deployment(latest(harness).id)
    harness.settle()
    judge(harness)
    assert harness.cluster.fail_deployment(latest(harness).id).reverted_to == 0


@pytest.mark.parametrize("begun", [False, True])
def test_scaling_during_an_automatic_revert_brings_no_canaries_back(harness, begun):
    failed_and_reverting(harness)
    if begun:
        harness.settle()
    harness.cluster.scale_job("app", "web", 4)
    harness.settle()
    finish(harness)
    assert (state(harness), versions(harness)) == (SUCCESSFUL, "3 3 3 3")


def test_new_tasks_during_an_automatic_revert_have_their_canaries(harness):
    failed_and_reverting(harness)
    harness.settle()
    start(harness, web(3, 2, canary=1, auto_revert=True))
    assert state(harness) == MANUAL


@pytest.mark.parametrize(("promoted", "expected"), [(False, MANUAL), (True, RUNNING)])
def test_scaling_needs_a_promotion_only_if_there_has_been_none(harness, promoted, expected):
    on_trial(harness, 4)
    judge(harness)
    if promoted:
        harness.cluster.promote_deployment(latest(harness).id)
    harness.cluster.scale_job("app", "web", 5)
    harness.settle()
    assert state(harness) == expected
