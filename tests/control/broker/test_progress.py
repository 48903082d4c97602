"""Whatever goes round in circles is put off: `settle` ends, and the others are served."""

import itertools
from datetime import timedelta

import attrs
import pytest

from steppe.control import Cluster
from steppe.control.applier.queue_check import QueueCheck
from steppe.control.broker import timers
from steppe.control.watchers import drains
from steppe.scheduler import Planner
from steppe.scheduler.queues.reserving import Reserving
from steppe.structs import Report, ReschedulePolicy, UpdateStrategy
from support.cluster import job, live, node, placed, run
from support.queues import queue, task

MINUTE = timedelta(minutes=1)


class Restless:
    """It moves its one allocation, and asks to be run again at once."""

    attempts = 2

    def schedule(self, context):
        planner = Planner(context)
        for each in (each for each in planner.allocations if not each.terminal):
            planner.stop(each)
        planner.place("main", 0)
        again = context.evaluation.follow_up(context.new_id(), "alloc-stop")
        return attrs.evolve(planner.finish(), follow_ups=[again])


@pytest.mark.parametrize("in_queue", ["", "q"])
def test_a_scheduler_that_never_rests_is_put_off_and_starves_nobody(clock, caplog, in_queue):
    with Cluster.open(":memory:", clock=clock, schedulers={"batch": Restless()}) as cluster:
        cluster.register_nodes([node("a", simulated=True)])
        cluster.apply_queues([queue("q")])
        cluster.submit(job("restless", type="batch", priority=90, queue=in_queue))
        run(cluster, job("web", priority=10, queue=in_queue))

        assert placed(cluster, "web") == {"a": 1}
        assert cluster.next_due() == clock.now() + MINUTE
        (resting,) = cluster.evaluations("restless", status="pending")
        assert "round in circles" in resting.status_description
        assert caplog.messages == ['job "restless" is put off, as its plans went round in circles']


def test_a_queued_job_that_the_applier_always_refuses_is_put_off(cluster, monkeypatch):
    def rejection(_, plan, *__):
        return "no" if plan.job.id == "refused" else ""

    monkeypatch.setattr(QueueCheck, "rejection", rejection)
    cluster.register_nodes([node("a")])
    cluster.apply_queues([queue("q")])
    run(cluster, task("refused", "q", 0, priority=90), task("other", "q", 0))
    assert (placed(cluster, "refused"), placed(cluster, "other")) == ({}, {"a": 1})


def test_reservations_that_come_and_go_keep_no_other_pool_waiting(
    cluster, clock, monkeypatch, caplog
):
    monkeypatch.setattr(Reserving, "has_lapsed", lambda self: bool(self._pool.reservation))
    cluster.register_nodes([node("a"), node("z", pool="later")])
    cluster.apply_queues([queue("q"), queue("r", node_pool="later")])
    run(cluster, task("first", "q", 0, cpu=3000), task("second", "q", 0, cpu=2000))
    clock.advance(20 * MINUTE)

    run(cluster, task("other", "r", 0, node_pool="later"))
    assert placed(cluster, "other") == {"z": 1}
    assert cluster.next_due() == clock.now() + MINUTE
    assert caplog.messages == ["reservations are put off, as they went round in circles"]


def test_a_timer_that_sets_itself_again_at_once_is_put_off(cluster, clock, monkeypatch):
    handler = "drain", lambda tx, *_: drains.look_soon(tx)
    monkeypatch.setitem(timers._HANDLERS, drains.TIMER, handler)
    cluster.register_nodes([node("a"), node("b")])
    cluster.drain_node("a")
    run(cluster, job("web", group={"update": UpdateStrategy(max_parallel=0)}))
    assert (placed(cluster, "web"), cluster.next_due()) == ({"b": 1}, clock.now() + MINUTE)


def test_a_plan_that_always_commits_only_in_part_is_given_up(clock):
    class Overreaching(Restless):
        def schedule(self, context):
            plan = attrs.evolve(super().schedule(context), follow_ups=[])
            stray = attrs.evolve(plan.placed[0], id=context.new_id(), name="x[1]", node_id="gone")
            return attrs.evolve(plan, node_allocation={**plan.node_allocation, "gone": [stray]})

    with Cluster.open(":memory:", clock=clock, schedulers={"batch": Overreaching()}) as cluster:
        cluster.register_nodes([node("a", simulated=True)])
        run(cluster, job("j", type="batch"))
        (failed,) = cluster.evaluations(status="failed")
        assert failed.status_description == "maximum attempts reached (100)"


def test_a_task_that_fails_in_no_time_waits_for_the_shortest_delay(cluster, clock, caplog):
    policy = ReschedulePolicy(unlimited=True, delay=timedelta(seconds=1))
    failing = {"run_for": "0s", "exit_code": 1}
    cluster.register_nodes([node("a", simulated=True)])
    run(cluster, job("j", type="batch", config=failing, group={"reschedule": policy}))
    assert (len(cluster.allocations()), caplog.messages) == (1, [])
    assert cluster.next_due() == clock.now() + policy.delay


@pytest.mark.parametrize("in_queue", ["", "q"])
def test_a_long_rollout_and_a_long_drain_are_no_circles(cluster, caplog, in_queue):
    cluster.register_nodes(node(name, cpu=20_000, memory=50_000, simulated=True) for name in "ab")
    cluster.apply_queues([queue("q")])
    cluster.set_node_eligibility("b", False)
    for image in (1, 2):
        run(cluster, job("web", 110, cpu=100, config={"image": image}, queue=in_queue))
    cluster.set_node_eligibility("b", True)
    cluster.drain_node("a")
    cluster.settle()
    assert (placed(cluster, "web"), caplog.messages) == ({"b": 110}, [])
    assert cluster.job("web").stable


def test_a_stream_of_reports_that_never_lets_up_is_no_circle(cluster, caplog):
    cluster.register_nodes([node("a", cpu=20_000, memory=50_000)])
    run(cluster, job("web", 110, cpu=100))
    waiting, rounds = live(cluster, "web"), itertools.count()

    def keep_going():
        cluster.report(Report(each.id, "running", True) for each in waiting[next(rounds) :][:1])
        return True

    cluster._broker.settle(keep_going)
    assert (cluster.job("web").stable, caplog.messages) == (True, [])
