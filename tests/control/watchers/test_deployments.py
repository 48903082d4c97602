"""Rolling updates of a service: creation, pace, deadlines, failure and rolling back."""

import pytest
from attrs import evolve

from steppe import mock
from steppe.structs import Conflict, Namespace, NodePool, NotFound
from steppe.structs.plan import GroupChanges
from support.lifecycle import (
    add_nodes,
    assert_at_rest,
    batch,
    ids,
    live,
    patient,
    report,
    retries,
    seconds,
    set_status,
    touched,
)
from support.rollout import (
    LATE,
    MARKED,
    PAUSED,
    RUNNING,
    SUCCESSFUL,
    UNHEALTHY,
    establish,
    finish,
    judge,
    latest,
    notes,
    progress,
    start,
    state,
    steer,
    undecided,
    versions,
    web,
    with_api,
)


@pytest.fixture
def harness(harness):
    add_nodes(harness, "a", cpu=8000)
    return harness


def counts(harness):
    group = progress(harness)
    return group.desired_total, group.placed, group.healthy, group.unhealthy


def stable(harness):
    return [each.version for each in harness.cluster.job_versions("app") if each.stable]


def move_to_b(harness):
    add_nodes(harness, "b", cpu=8000)
    set_status(harness, "a", "down")


# Creation


def test_a_first_version_is_placed_whole_and_succeeds_when_all_are_healthy(harness):
    start(harness, web(3))
    first, *others = live(harness)
    assert {each.deployment_id for each in live(harness)} == {latest(harness).id}
    assert (state(harness), counts(harness)) == (RUNNING, (3, 3, 0, 0))
    judge(harness, others)
    assert (state(harness), counts(harness), stable(harness)) == (RUNNING, (3, 3, 2, 0), [])
    judge(harness, [first])
    assert (state(harness), counts(harness), stable(harness)) == (SUCCESSFUL, (3, 3, 3, 0), [0])
    assert harness.cluster.next_due() is None
    assert_at_rest(harness)


@pytest.mark.parametrize(
    "job",
    [
        pytest.param(web(max_parallel=0), id="no limit"),
        pytest.param(web(0), id="nothing to place"),
        pytest.param(batch(2), id="batch"),
        pytest.param(mock.sysbatch_job(id="app"), id="sysbatch"),
    ],
)
def test_some_versions_get_no_deployment(harness, job):
    start(harness, job)
    assert harness.cluster.deployments() == []
    assert not any(each.deployment_id for each in live(harness))


def test_a_group_with_no_limit_is_left_out_of_the_deployment(harness):
    establish(harness, with_api(web(2), web(2, max_parallel=0)))
    start(harness, with_api(web(2, 1), web(2, 1, max_parallel=0)))
    assert (versions(harness), versions(harness, "api")) == ("1 0", "1 1")
    assert list(latest(harness).groups) == ["web"]


@pytest.mark.parametrize("collect", [False, True])
def test_mending_a_finished_version_starts_no_second_deployment(harness, collect):
    establish(harness, web(2))
    move_to_b(harness)
    if collect:
        assert harness.cluster.collect_garbage().deployments == 1
    report(harness, live(harness)[:1], "failed")
    harness.advance("1m")
    assert [each.deployment_id for each in live(harness)] == ["", ""]
    assert len(harness.cluster.deployments()) == (not collect)


def test_an_update_in_place_is_not_paced_but_needs_fresh_verdicts(harness):
    old = establish(harness, web(3, canary=1))
    start(harness, touched(web(3, canary=1)))
    assert (ids(undecided(harness)), versions(harness)) == (ids(old), "1 1 1")
    assert (state(harness), counts(harness)) == (RUNNING, (3, 3, 0, 0))
    judge(harness)
    assert (state(harness), stable(harness)) == (SUCCESSFUL, [1, 0])


def test_scaling_up_is_not_paced(harness):
    establish(harness, web(1))
    harness.cluster.scale_job("app", "web", 4)
    harness.settle()
    assert (versions(harness), counts(harness)) == ("1 1 1 1", (4, 4, 0, 0))


# Pace


@pytest.mark.parametrize(
    ("max_parallel", "steps"),
    [
        (1, ["1 0 0", "1 1 0", "1 1 1"]),
        (2, ["1 1 0", "1 1 1"]),
        (5, ["1 1 1"]),
    ],
)
def test_each_step_waits_for_the_verdicts_on_the_last(harness, max_parallel, steps):
    establish(harness, web(3))
    start(harness, web(3, 1, max_parallel=max_parallel))
    for step in steps:
        assert (versions(harness), state(harness)) == (step, RUNNING)
        assert_at_rest(harness)
        judge(harness)
    assert (state(harness), counts(harness)) == (SUCCESSFUL, (3, 3, 3, 0))


def test_an_update_in_place_does_not_cut_short_the_wait_for_a_verdict(harness):
    establish(harness, web(3))
    start(harness, web(3, 1))
    start(harness, touched(web(3, 1)))
    assert versions(harness) == "2 0 0"
    judge(harness)
    assert versions(harness) == "2 2 0"


def test_each_healthy_allocation_lets_one_more_go(harness):
    establish(harness, web(6))
    start(harness, web(6, 1, max_parallel=3))
    judge(harness, undecided(harness)[:1])
    assert versions(harness) == "1 1 1 1 0 0"
    last = harness.evals[-1]
    assert (last.triggered_by, last.deployment_id) == ("deployment-watcher", latest(harness).id)


def test_a_repeated_verdict_counts_once(harness):
    start(harness, web(2))
    judge(harness, live(harness)[:1])
    evaluations = len(harness.evals)
    judge(harness, live(harness)[:1])
    assert (counts(harness), len(harness.evals)) == ((2, 2, 1, 0), evaluations)


@pytest.mark.parametrize(("max_parallel", "step"), [(2, "0 0 1 1"), (3, "1 0 1 1")])
def test_new_placements_use_up_the_allowance(harness, max_parallel, step):
    establish(harness, web(2))
    start(harness, web(4, 1, max_parallel=max_parallel))
    assert versions(harness) == step


def test_each_group_keeps_its_own_pace_and_all_must_finish(harness):
    establish(harness, with_api(web(2), web(2)))
    start(harness, with_api(web(2, 1), web(2, 1, max_parallel=2)))
    judge(harness)
    assert (versions(harness), versions(harness, "api"), state(harness)) == ("1 1", "1 1", RUNNING)
    judge(harness)
    assert state(harness) == SUCCESSFUL


def test_a_lost_allocation_no_longer_counts_as_healthy(harness):
    start(harness, web(2))
    judge(harness, live(harness)[:1])
    move_to_b(harness)
    judge(harness, live(harness)[:1])
    assert (state(harness), counts(harness)) == (RUNNING, (2, 4, 2, 0))
    judge(harness)
    assert state(harness) == SUCCESSFUL


def test_one_that_is_out_of_contact_is_not_waited_for_once_it_has_a_stand_in(harness):
    start(harness, web(1, group={"disconnect": patient()}))
    report(harness, live(harness), "running")
    add_nodes(harness, "b")
    set_status(harness, "a", "disconnected")
    harness.advance("5s")
    judge(harness, [each for each in live(harness) if each.node_name == "b"])
    assert state(harness) == SUCCESSFUL


def test_a_step_that_has_to_wait_for_room_goes_on_when_there_is_some(harness):
    establish(harness, web(2))
    start(harness, mock.with_resources(web(2), cpu=9000))
    assert (versions(harness), harness.state.job_summary("app")["web"].queued) == ("0 0", 1)
    harness.advance("1h")
    add_nodes(harness, "b", cpu=20000)
    finish(harness)
    assert (versions(harness), state(harness)) == ("1 1", SUCCESSFUL)


# Unhealthy allocations and the progress deadline


def test_a_release_that_crashes_takes_down_no_more_than_max_parallel(harness):
    establish(harness, web(5))
    start(harness, web(5, 1))
    for _ in range(2):
        report(harness, undecided(harness), "failed")
        harness.cluster.evaluate("app")
        harness.settle()
        assert (versions(harness), state(harness)) == ("0 0 0 0", RUNNING)
        harness.advance("5s")
        assert versions(harness) == "1 0 0 0 0"
    finish(harness)
    assert state(harness) == SUCCESSFUL


def test_an_unhealthy_allocation_stops_the_rollout_until_it_is_replaced(harness):
    establish(harness, web(4))
    start(harness, web(4, 1, max_parallel=2))
    bad, good = undecided(harness)
    judge(harness, [bad], healthy=False)
    judge(harness, [good])
    assert (versions(harness), state(harness)) == ("1 1 0 0", RUNNING)
    assert notes(harness) == ["deployment is held up by 1 unhealthy"]
    report(harness, [bad], "failed")
    harness.advance("5s")
    finish(harness)
    assert (state(harness), counts(harness)) == (SUCCESSFUL, (4, 5, 4, 1))


@pytest.mark.parametrize("status", ["running", "failed"])
@pytest.mark.parametrize(
    ("job", "outcome"),
    [
        pytest.param(web(), RUNNING, id="there is time and an attempt"),
        pytest.param(web(progress_deadline=seconds(0)), UNHEALTHY, id="no deadline"),
        pytest.param(web(group={"reschedule": retries(0)}), UNHEALTHY, id="no attempt"),
    ],
)
def test_when_an_unhealthy_allocation_fails_the_deployment_at_once(harness, job, outcome, status):
    start(harness, job)
    harness.report(live(harness)[:1], status, healthy=False if status == "running" else None)
    assert (state(harness), progress(harness).unhealthy) == (outcome, 1)


def test_the_deployment_fails_with_the_last_attempt(harness):
    start(harness, web(1, group={"reschedule": retries(1)}))
    for outcome in (RUNNING, UNHEALTHY):
        report(harness, live(harness), "failed")
        harness.advance("5s")
        assert state(harness) == outcome


def test_the_deadline_starts_at_the_first_placement_and_moves_with_each_healthy_one(harness):
    start(harness, mock.with_resources(web(2), cpu=9000))
    harness.advance("1h")
    assert (state(harness), progress(harness).require_progress_by) == (RUNNING, None)
    add_nodes(harness, "b", cpu=20000)
    harness.advance("9m59s")
    judge(harness, live(harness)[:1])
    assert progress(harness).require_progress_by == harness.clock.now() + seconds(600)
    harness.advance("9m59s")
    assert state(harness) == RUNNING
    harness.advance("1s")
    assert (state(harness), harness.cluster.next_due()) == (LATE, None)


def test_a_replacement_does_not_move_the_deadline(harness):
    start(harness, web(1))
    harness.advance("9m")
    move_to_b(harness)
    harness.advance("1m")
    assert state(harness) == LATE


def test_with_no_deadline_a_deployment_waits_for_ever(harness):
    start(harness, web(progress_deadline=seconds(0)))
    assert (state(harness), harness.cluster.next_due()) == (RUNNING, None)


def test_a_group_that_is_done_does_not_miss_its_deadline(harness):
    start(harness, with_api(web(1), web(1, progress_deadline=seconds(3600))))
    judge(harness, [each for each in live(harness) if each.group == "web"])
    harness.advance("59m")
    assert state(harness) == RUNNING
    harness.advance("1m")
    assert state(harness) == LATE


def test_what_found_no_room_before_the_deadline_is_given_up(harness):
    start(harness, mock.with_resources(web(2), cpu=5000))
    judge(harness)
    harness.advance("10m")
    add_nodes(harness, "b", cpu=8000)
    assert (state(harness), versions(harness)) == (LATE, "0")
    why, way_out = notes(harness)
    assert why == f"deployment holds back updates and placements ({LATE[1]})"
    assert way_out.startswith("a new version starts afresh")


# Operators


@pytest.mark.parametrize(("action", "outcome"), [("pause", PAUSED), ("fail", MARKED)])
class TestHalted:
    @pytest.fixture(autouse=True)
    def _halt(self, harness, action):
        establish(harness, web(3))
        start(harness, web(3, 1))
        steer(harness, action)

    def test_it_updates_nothing_more(self, harness, outcome):
        judge(harness)
        harness.advance("1h")
        assert (versions(harness), state(harness)) == ("1 0 0", outcome)
        assert_at_rest(harness)

    def test_it_replaces_what_is_lost_even_after_a_wait(self, harness, outcome):
        set_status(harness, "a", "down")
        harness.cluster.collect_garbage()
        add_nodes(harness, "b")
        assert ([each.index for each in live(harness)], state(harness)) == ([0, 1, 2], outcome)

    def test_it_replaces_what_migrates(self, harness, outcome):
        old = live(harness)[2]
        harness.cluster.stop_allocation(old.id)
        harness.settle()
        assert (live(harness)[2].previous_allocation, state(harness)) == (old.id, outcome)

    def test_it_reschedules_a_failure_of_the_earlier_version(self, harness, outcome):
        report(harness, live(harness)[2:], "failed")
        harness.advance("5s")
        assert (len(live(harness)), state(harness)) == (3, outcome)


def test_a_failed_deployment_does_not_retry_its_own_failures_even_by_force(harness):
    start(harness, web(1))
    report(harness, live(harness), "failed")
    steer(harness, "fail")
    assert notes(harness)[0] == "1 failed in a failed deployment, and will not be rescheduled"
    harness.cluster.evaluate("app", force_reschedule=True)
    harness.advance("2h")
    harness.cluster.collect_garbage()
    assert_at_rest(harness)
    assert (live(harness), state(harness)) == ([], MARKED)


def test_resuming_goes_on_with_a_whole_deadline(harness):
    establish(harness, web(2))
    start(harness, web(2, 1))
    steer(harness, "pause")
    judge(harness)
    harness.advance("1h")
    steer(harness, "resume")
    harness.advance("9m59s")
    assert (versions(harness), state(harness)) == ("1 1", RUNNING)
    harness.advance("1s")
    assert state(harness) == LATE


def test_a_paused_deployment_succeeds_only_once_it_is_resumed(harness):
    start(harness, web(1))
    steer(harness, "pause")
    judge(harness)
    assert_at_rest(harness)
    assert state(harness) == PAUSED
    steer(harness, "resume")
    assert state(harness) == SUCCESSFUL


def test_an_operator_can_give_and_take_back_a_verdict(harness):
    start(harness, web(1))
    (alloc,) = live(harness)
    harness.cluster.set_deployment_health(latest(harness).id, {alloc.id: False})
    assert counts(harness) == (1, 1, 0, 1)
    harness.cluster.set_deployment_health(latest(harness).id, {alloc.id: True})
    harness.settle()
    assert (state(harness), counts(harness)) == (SUCCESSFUL, (1, 1, 1, 0))


def test_an_operators_verdict_moves_a_drain_on(harness):
    start(harness, web(2))
    add_nodes(harness, "b")
    harness.cluster.drain_node("a")
    harness.settle()
    verdicts = dict.fromkeys(ids(live(harness)), True)
    harness.cluster.set_deployment_health(latest(harness).id, verdicts)
    harness.settle()
    assert sorted(each.node_name for each in live(harness)) == ["a", "b"]


def test_a_verdict_on_a_stranger_refuses_them_all(harness):
    establish(harness, web(2))
    start(harness, web(2, 1))
    with pytest.raises(NotFound, match="has no allocation"):
        harness.cluster.set_deployment_health(
            latest(harness).id, dict.fromkeys(ids(live(harness)), True)
        )
    assert counts(harness) == (2, 1, 0, 0)


@pytest.mark.parametrize("action", ["promote", "pause", "resume", "fail"])
def test_a_deployment_that_has_ended_cannot_be_steered(harness, action):
    establish(harness, web(1))
    with pytest.raises(Conflict, match="has ended: Deployment completed successfully"):
        steer(harness, action)


@pytest.mark.parametrize("paused", [False, True])
@pytest.mark.parametrize(
    ("act", "why"),
    [
        pytest.param(lambda c: c.submit(web(1, 1)), "due to newer version of job", id="new"),
        pytest.param(lambda c: c.scale_job("app", "web", 2), "due to newer version of job"),
        pytest.param(lambda c: c.stop_job("app"), "because job is stopped", id="stop"),
        pytest.param(lambda c: c.stop_job("app", purge=True), "because job is stopped"),
    ],
)
def test_cancellation_is_at_once_and_final(harness, act, why, paused):
    start(harness, web(1, auto_revert=True))
    if paused:
        steer(harness, "pause")
    act(harness.cluster)
    cancelled = latest(harness)
    assert state(harness) == ("cancelled", f"Cancelled {why}")
    judge(harness)
    harness.advance("30m")
    assert harness.cluster.deployment(cancelled.id) == cancelled


def test_the_same_specification_again_cancels_nothing(harness):
    start(harness, web())
    before = latest(harness)
    start(harness, web())
    assert latest(harness) == before


def test_a_job_that_was_purged_leaves_its_deployment_behind(harness):
    start(harness, web(1))
    steer(harness, "fail")
    harness.cluster.stop_job("app", purge=True)
    establish(harness, web(2, 1))
    assert len(harness.cluster.deployments()) == 2


def test_namesakes_in_two_namespaces_roll_apart(harness):
    harness.cluster.apply_namespace(Namespace(name="other"))
    start(harness, web(1))
    start(harness, evolve(web(1), namespace="other"))
    judge(harness)
    found = harness.cluster.deployments(namespace="*")
    assert [each.status for each in found] == ["successful", "running"]


# Rolling back, and stable versions


@pytest.mark.parametrize(
    ("mishap", "reason"),
    [
        (lambda harness: steer(harness, "fail"), MARKED),
        (lambda harness: harness.advance("10m"), LATE),
        (lambda harness: judge(harness, healthy=False), UNHEALTHY),
    ],
)
def test_a_failure_rolls_back_to_the_latest_stable_version(harness, mishap, reason):
    establish(harness, web(2, "oldest"))
    kept = establish(harness, web(2, "good"))[1]
    start(harness, web(2, "bad", {"reschedule": retries(0)}, auto_revert=True))
    failing = latest(harness).id
    mishap(harness)
    description = harness.cluster.deployment(failing).status_description
    assert description == f"{reason[1]} - rolling back to job version 1"
    finish(harness)
    assert (versions(harness), state(harness), live(harness)[1].id) == ("3 3", SUCCESSFUL, kept.id)
    assert harness.cluster.job("app").groups[0].tasks[0].config == {"image": "good"}
    assert stable(harness) == [3, 1, 0]


def test_with_no_stable_version_nothing_is_rolled_back(harness):
    start(harness, web(auto_revert=True))
    assert steer(harness, "fail").reverted_to is None
    assert state(harness)[1] == f"{MARKED[1]} - no stable job version to auto revert to"


def test_a_rollback_that_fails_is_not_rolled_back(harness):
    establish(harness, web(auto_revert=True))
    start(harness, web(3, 1, auto_revert=True))
    assert steer(harness, "fail").reverted_to == 0
    harness.advance("30m")
    declined = "not rolling back to stable job version 0 as current job has same specification"
    assert state(harness)[1] == f"{LATE[1]} - {declined}"
    assert harness.cluster.job("app").version == 2


def test_a_stable_version_that_the_cluster_would_refuse_is_not_rolled_back_to(harness):
    harness.cluster.apply_node_pool(NodePool(name="old"))
    add_nodes(harness, "b", pool="old")
    establish(harness, evolve(web(1), node_pool="old"))
    start(harness, web(1, auto_revert=True))
    harness.cluster.purge_node("b")
    harness.cluster.delete_node_pool("old")
    assert steer(harness, "fail").reverted_to is None
    assert 'version 0 as there is no node pool "old"' in state(harness)[1]


@pytest.mark.parametrize(("failing", "version"), [("web", 2), ("api", 1)])
def test_the_group_that_fails_decides_whether_to_roll_back(harness, failing, version):
    never = {"reschedule": retries(0)}
    establish(harness, with_api(web(1), web(1)))
    start(harness, with_api(web(1, 1, never, auto_revert=True), web(1, 1, never)))
    judge(harness, [each for each in live(harness) if each.group == failing], healthy=False)
    assert harness.cluster.job("app").version == version


def test_the_stable_version_outlasts_any_number_of_later_ones(harness):
    establish(harness, web(1))
    for image in range(1, 9):
        start(harness, web(1, image, auto_revert=True))
    assert [each.version for each in harness.cluster.job_versions("app")] == [8, 7, 6, 5, 4, 0]
    assert steer(harness, "fail").reverted_to == 0


# Planning, explaining and simulating


@pytest.mark.parametrize(
    ("job", "changes"),
    [
        (web(3), GroupChanges(ignore=3)),
        (web(3, 1), GroupChanges(destructive=1, ignore=2)),
        (web(3, 1, max_parallel=0), GroupChanges(destructive=3)),
        (web(4, 1, max_parallel=2), GroupChanges(place=1, destructive=1, ignore=2)),
        (web(2, 1), GroupChanges(stop=1, destructive=1, ignore=1)),
        (web(3, 1, canary=2), GroupChanges(canary=2, ignore=3)),
        (web(5, 1, canary=1), GroupChanges(canary=1, ignore=3)),
        (touched(web(3, canary=2)), GroupChanges(in_place=3)),
    ],
)
def test_a_plan_counts_the_first_step_and_starts_nothing(harness, job, changes):
    establish(harness, web(3))
    assert harness.cluster.plan(job).changes == {"web": changes}
    assert len(harness.cluster.deployments()) == 1


def test_an_explanation_names_the_verdicts_that_a_group_waits_for(harness):
    establish(harness, with_api(web(2), web(1)))
    assert notes(harness) == []
    start(harness, with_api(web(2, 1), web(1, 1)))
    assert notes(harness) == ["deployment waits for 1 to be reported healthy"]
    assert notes(harness, "api") == []


@pytest.mark.parametrize(
    "job", [web(4, 1), web(4, 1, canary=2, auto_promote=True), touched(web(4))]
)
def test_on_simulated_nodes_a_deployment_runs_through_in_one_settle(harness, job):
    harness.cluster.purge_node("a")
    add_nodes(harness, "sim", simulated=True)
    start(harness, web(4))
    start(harness, job)
    assert (versions(harness), state(harness)) == ("1 1 1 1", SUCCESSFUL)
    assert harness.cluster.next_due() is None


def test_a_simulated_node_leaves_manual_health_to_the_operator(harness):
    harness.cluster.purge_node("a")
    add_nodes(harness, "sim", simulated=True)
    start(harness, web(1, health_check="manual"))
    set_status(harness, "sim", "initializing")
    set_status(harness, "sim", "ready")
    (alloc,) = undecided(harness)
    assert (alloc.client_status, state(harness)) == ("running", RUNNING)
    harness.cluster.set_deployment_health(latest(harness).id, {alloc.id: True})
    harness.settle()
    assert state(harness) == SUCCESSFUL
