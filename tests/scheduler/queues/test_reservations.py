"""Reservations, backfill and `max_runtime`."""

from datetime import timedelta

import attrs
import pytest

from steppe.state.tables.settings import save_setting
from steppe.structs import NEVER, Constraint, Network, Port
from steppe.structs.queues import Reservation
from support.cluster import commit, live, placed, planned, report, run
from support.queues import add_nodes, counts, evicted, gang, gpu_node, queue, task, waiting

MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)


@pytest.mark.parametrize(("patience", "starts"), [(timedelta(minutes=2), True), (NEVER, False)])
def test_a_stream_of_small_jobs_cannot_starve_a_gang(cluster, advance, patience, starts):
    add_nodes(cluster, 4, 4)
    cluster.apply_queues([queue("a", reserve_after=patience)])
    for number in range(24):
        if number == 6:
            run(cluster, gang("big", "a", 4, 2))
        run(cluster, task(f"s{number}", "a", config={"run_for": "60s"}))
        advance(cluster, seconds=10)
    assert counts(cluster, "big") == [2 * starts]
    causes = {each.eviction_cause for each in cluster.allocations() if each.preempted_by}
    assert (causes, cluster.reservations()) == ({"reservation"} if starts else set(), [])


@pytest.fixture
def reserved(cluster, advance):
    """The job `big` has reserved n1, on which `short` has 45 minutes left."""
    add_nodes(cluster, 4, 4)
    cluster.apply_queues([queue("a", 9), queue("b", 1)])
    run(cluster, task("short", "a", max_runtime=HOUR))
    run(cluster, task("long", "a", 4))
    run(cluster, task("big", "a", 4))
    advance(cluster, minutes=14)
    assert cluster.reservations() == []
    advance(cluster, minutes=1)
    return cluster


def test_a_held_job_gives_up_its_reservation_and_gets_it_back_on_release(reserved):
    reserved.hold_job("big")
    reserved.settle()
    assert reserved.reservations() == []
    reserved.release_job("big")
    reserved.settle()
    assert [each.job_id for each in reserved.reservations()] == ["big"]


def test_a_reservation_names_its_nodes_and_its_start(reserved, clock):
    (held,) = reserved.reservations()
    assert (held.job_id, held.node_ids) == ("big", (reserved.node("n1").id,))
    assert held.expected_start == clock.now() + timedelta(minutes=45)
    assert reserved.explain("big").reservation == reserved.queue_status("a")[0].reservation == held
    assert not evicted(reserved)


@pytest.mark.parametrize(
    ("spec", "outcome"),
    [
        (task("j", "a", preemptible=False), "reserved"),
        (task("j", "a", preemptible=False, max_runtime=HOUR), "reserved"),
        (task("j", "b", preemptible=False), "reserved"),
        (task("j", "a", preemptible=False, max_runtime=HOUR / 2), "stays"),
        (task("j", "a", preemptible=False, group={"max_run_duration": HOUR}), "reserved"),
        (task("j", "a", preemptible=False, group={"max_run_duration": HOUR / 2}), "stays"),
        (task("j", "a", preemptible=False, priority=60), "stays"),
        (task("j", "a"), "guest"),
    ],
)
def test_who_may_start_on_a_reserved_node(reserved, spec, outcome):
    run(reserved, spec)
    allocs = live(reserved, "j")
    found = (
        ("guest" if allocs[0].backfill else "stays") if allocs else waiting(reserved, "j").reason
    )
    assert found == outcome


def test_a_job_that_would_end_in_time_is_tried_though_its_longer_equal_has_failed(reserved):
    limits = {"slow": 2 * HOUR, "quick": 30 * MINUTE}
    run(reserved, *(task(k, "a", preemptible=False, max_runtime=v) for k, v in limits.items()))
    assert counts(reserved, "slow", "quick") == [0, 1]


def test_a_change_in_place_keeps_a_reservation_and_its_claim_on_the_backfill(reserved, advance):
    run(reserved, task("guest", "a"))
    (before,) = reserved.reservations()
    run(reserved, task("big", "a", 4, priority=50, max_runtime=HOUR))
    (after,) = reserved.reservations()
    assert after.create_index == before.create_index < after.job_modify_index
    advance(reserved, minutes=45)
    assert (counts(reserved, "big"), evicted(reserved)) == ([1], {"guest": 1})


def test_a_guest_goes_as_soon_as_that_lets_the_holder_start(reserved, advance):
    reserved.apply_queues([queue("b", 1, reclaim_min_runtime=HOUR, preempt_min_runtime=HOUR)])
    run(reserved, task("guest", "b"))
    advance(reserved, minutes=44)
    assert counts(reserved, "guest", "big") == [1, 0]
    advance(reserved, minutes=1)
    assert (counts(reserved, "guest", "big"), reserved.reservations()) == ([0, 1], [])


def test_a_queue_within_its_quota_is_exempt_from_a_holder_that_is_not(reserved):
    reserved.apply_queues([queue("a", 6)])
    reserved.settle()
    run(reserved, task("j", "b", preemptible=False))
    assert placed(reserved, "j") == {"n1": 1}


def test_a_queue_is_exempt_once_its_own_preemptions_bring_it_within_its_quota(reserved):
    reserved.register_nodes([gpu_node("n3", 3)])
    reserved.apply_queues([queue("a", 6), queue("b", 2)])
    run(reserved, task("low", "b", 3, priority=10), task("idle", "b", 0, priority=10))
    apart = {"constraints": [Constraint(operator="distinct_hosts")]}
    run(reserved, task("j", "b", 1, 2, priority=90, preemptible=False, group=apart))
    assert placed(reserved, "j") == {"n1": 1, "n3": 1}


def test_a_reserved_node_that_goes_down_is_replaced(reserved):
    reserved.set_node_status("n1", "down")
    reserved.settle()
    assert reserved.reservations()[0].node_ids == (reserved.node("n2").id,)


@pytest.mark.parametrize(
    "end", [lambda c: c.stop_job("big"), lambda c: c.apply_queues([queue("a", limit=5)])]
)
def test_it_ends_when_the_holder_no_longer_qualifies(reserved, end):
    end(reserved)
    reserved.settle()
    assert reserved.reservations() == []


def test_no_node_with_a_service_that_is_not_preemptible_is_reserved(cluster, advance):
    add_nodes(cluster, 4, 4)
    cluster.apply_queues([queue("a", 8)])
    run(cluster, task("web", "a", type="service"))
    run(cluster, task("long", "a", 4), task("big", "a", 4))
    advance(cluster, minutes=15)
    (held,) = cluster.reservations()
    assert (held.node_ids, held.expected_start) == ((cluster.node("n2").id,), None)


def test_the_applier_checks_a_reservation_again(cluster):
    add_nodes(cluster, 4)
    cluster.apply_queues([queue("a", 8)])
    run(cluster, task("short", "a"))
    late = task("late", "a", preemptible=False)
    plan = planned(cluster, late)
    cluster.submit(task("big", "a", 4))
    with cluster._engine.operation() as tx:
        terms = {
            "queue": "a",
            "priority": 50,
            "within_quota": True,
            "node_ids": [cluster.node("n1").id],
        }
        save_setting(
            tx, Reservation(node_pool="default", namespace="default", job_id="big", **terms)
        )
    assert 'reserved for job "big"' in str(commit(cluster, plan).rejections)


@pytest.mark.parametrize("simulated", [True, False])
def test_a_job_that_reaches_its_max_runtime_is_stopped_and_fails(cluster, advance, simulated):
    add_nodes(cluster, 2, simulated=simulated)
    run(cluster, task("j", "", count=2, max_runtime=HOUR))
    advance(cluster, minutes=59)
    assert counts(cluster, "j") == [2]
    advance(cluster, minutes=1)
    report(cluster, cluster.allocations("j"), "complete")
    ends = {(a.client_status, a.desired_description) for a in cluster.allocations("j")}
    assert ends == {("failed", "alloc is stopped as its job reached its max_runtime")}
    assert (cluster.job("j").status, cluster.next_due()) == ("dead", None)
    (record,) = cluster.evaluations("j", status="failed")
    assert record.status_description == "the job reached its max_runtime of 1h"


def test_work_that_ends_in_time_leaves_no_timer(cluster, advance):
    add_nodes(cluster, 1)
    run(cluster, task("j", "", max_runtime=HOUR, config={"run_for": "1m"}))
    advance(cluster, minutes=1)
    assert (cluster.job_summary("j")["main"].complete, cluster.next_due()) == (1, None)


def test_the_holder_is_tried_though_an_equal_job_ahead_of_it_fails(cluster, advance):
    add_nodes(cluster, 4, 4)
    shielded = queue("low", reclaim_min_runtime=5 * MINUTE)
    cluster.apply_queues([queue("a", 8, reserve_after=MINUTE), shielded])
    run(cluster, task("first", "a", 4, preemptible=False))
    run(cluster, task("low", "low", count=4))
    run(cluster, task("holder", "a", 4, preemptible=False))
    advance(cluster, seconds=70)
    cluster.set_node_status("n1", "down")
    advance(cluster, minutes=5)
    assert counts(cluster, "first", "holder", "low") == [0, 1, 0]


def test_guests_may_not_take_the_holder_past_its_limit(cluster, advance):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("a", 8, limit=8, reserve_after=MINUTE), queue("b", 4)])
    run(cluster, task("firm", "b", 4, preemptible=False))
    run(cluster, gang("big", "a", 1, 6))
    advance(cluster, seconds=70)
    run(cluster, task("small", "a", count=4))
    assert (counts(cluster, "small"), waiting(cluster, "small").reason) == ([2], "reserved")
    report(cluster, live(cluster, "firm"), "complete")
    assert counts(cluster, "big") == [6]


def test_nodes_are_chosen_again_once_an_obstacle_has_gone(cluster, advance):
    add_nodes(cluster, 4)
    cluster.apply_queues([queue("a", 4, reserve_after=MINUTE)])
    run(cluster, task("web", "a", type="service"), task("batch", "a"), task("big", "a", 4))
    advance(cluster, seconds=70)
    assert cluster.reservations() == []
    cluster.stop_job("web")
    advance(cluster, minutes=1)
    assert [each.job_id for each in cluster.reservations()] == ["big"]


def test_a_job_with_two_waiting_groups_keeps_the_reservation_of_the_one_that_can_have_it(
    cluster, advance, caplog
):
    add_nodes(cluster, 4)
    cluster.apply_queues([queue("a", 8)])
    run(cluster, task("first", "a", 3))
    port = {"networks": [Network(ports=[Port("http", static=80)])]}
    (blocks_itself,), (large,) = task("", "", 0, 2, group=port).groups, task("", "", 2).groups
    groups = [blocks_itself, attrs.evolve(large, name="large")]
    run(cluster, attrs.evolve(task("second", "a"), groups=groups))

    advance(cluster, minutes=20)
    (held,) = cluster.reservations()
    assert (held.job_id, held.modify_index, caplog.records) == ("second", held.create_index, [])


def test_the_reason_does_not_change_unseen_when_a_minimum_runtime_ends(cluster, advance):
    """Only a move could make room, on a node that is reserved, and of work that is shielded."""
    add_nodes(cluster, 4, 4)
    cluster.apply_queues([queue("a", 16, preempt_min_runtime=HOUR)])
    run(cluster, task("spread", "a", 1, 2, constraints=[Constraint(operator="distinct_hosts")]))
    cluster.register_nodes([gpu_node("small", 1)])
    run(cluster, gang("big", "a", 4, 2))
    advance(cluster, minutes=15)
    run(cluster, task("firm", "a", 4, preemptible=False))
    for _ in range(2):
        assert waiting(cluster, "firm").reason == cluster.explain("firm").waiting.reason
        advance(cluster, hours=1)
    assert waiting(cluster, "firm").reason == "reserved"
