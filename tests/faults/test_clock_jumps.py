"""A clock that jumps, in a cluster that has something of everything that keeps time."""

from datetime import timedelta
from itertools import count
from types import SimpleNamespace

import pytest

from steppe.control import Cluster, ManualClock, SimulatedProvider
from steppe.state.tables import holdings
from steppe.structs import (
    CapacityConfig,
    Periodic,
    Report,
    ReschedulePolicy,
    UpdateStrategy,
    UsagePolicy,
)
from support.capacity import array, of
from support.cluster import job, live, node, placed, report, run
from support.queues import add_nodes, configure, queue, task

pytestmark = pytest.mark.sqlite

MINUTE, HOUR, YEAR = timedelta(minutes=1), timedelta(hours=1), timedelta(days=365)
JUMPS = {
    "years forward": [10 * YEAR],
    "hours back": [-2 * HOUR],
    "years back": [-10 * YEAR],
    "back to 1971": [-55 * YEAR],
    "there and back": [10 * YEAR, -10 * YEAR],
    "back and there": [-10 * YEAR, 10 * YEAR],
}
LONG_JUMPS = [-4 * HOUR, -10 * YEAR]
MOST_ROUNDS = 100


class World:
    def __init__(self, cluster, clock):
        self.cluster, self.clock = cluster, clock
        self.provider = SimulatedProvider(cluster)

    def settle(self):
        """Counted, so that one that would never end fails and does not hang."""
        rounds = count()
        self.cluster._broker.settle(lambda: next(rounds) < MOST_ROUNDS)
        assert next(rounds) < MOST_ROUNDS

    def jump(self, span):
        self.clock.advance(span)
        self.settle()
        self.cluster.capacity.scale(self.provider)
        self.settle()

    def wait(self, minutes):
        for _ in range(minutes):
            self.jump(MINUTE)

    def launches(self):
        return {each.id for each in self.cluster.jobs() if each.parent_id == "tick"}

    def run_on(self, name, *arguments, node_fields=None, **fields):
        """A job with a datacenter and a node of its own."""
        self.cluster.register_nodes([node(name, datacenter=name, **node_fields or {})])
        run(self.cluster, job(name, *arguments, datacenters=[name], **fields))

    def add_service(self):
        self.run_on("web", 2, node_fields={"simulated": True})

    def add_periodic_job(self):
        every_minute = {"type": "batch", "periodic": Periodic(crons=["* * * * *"])}
        self.run_on(
            "tick", config={"run_for": "1s"}, node_fields={"simulated": True}, **every_minute
        )

    def add_heartbeats(self):
        self.run_on("beats", node_fields={"heartbeat_ttl": "5m"})

    def add_stalled_deployment(self):
        self.run_on("stalled", group={"update": UpdateStrategy(progress_deadline=6 * MINUTE)})

    def add_delayed_retry(self):
        policy = ReschedulePolicy(delay=5 * MINUTE, unlimited=True)
        self.run_on("retried", type="batch", group={"reschedule": policy})
        report(self.cluster, live(self.cluster, "retried"), "failed")

    def add_queues(self):
        add_nodes(self.cluster, 8)
        self.cluster.apply_queues([queue("one"), queue("two")])
        configure(self.cluster, usage=UsagePolicy(window=4 * MINUTE, half_life=MINUTE))
        run(self.cluster, task("holder", "one", 4), task("waiter", "two", 16))

    def states(self):
        return [each.state for each in self.cluster.capacity.status().nodes]

    def add_array(self, **fields):
        self.cluster.capacity.apply(CapacityConfig(arrays=[array("htc", **fields)]))
        run(self.cluster, job("elastic", cpu=3000, constraints=of("htc")))


@pytest.fixture
def world(caplog):
    with Cluster.open(":memory:", clock=(clock := ManualClock()), seed=1) as cluster:
        yield World(cluster, clock)
        assert cluster.check() == []
    assert [each.getMessage() for each in caplog.get_records("call") if each.exc_info] == []


@pytest.mark.parametrize("jumps", JUMPS.values(), ids=JUMPS)
def test_what_runs_is_kept_and_new_work_is_placed(world, jumps):
    cluster, lasting = world.cluster, ("web", "holder", "elastic", "stalled")
    world.add_service()
    world.add_periodic_job()
    world.add_heartbeats()
    world.add_stalled_deployment()
    world.add_delayed_retry()
    world.add_queues()
    world.add_array()
    world.wait(3)
    running = {each.id for name in lasting for each in live(cluster, name)}
    assert len(running) == 5

    for number, span in enumerate(jumps):
        before = world.launches()
        world.jump(span)
        assert len(world.launches() - before) == (span > timedelta(0))
        names = [f"{kind}-{number}" for kind in ("plain", "queued", "scaled")]
        run(cluster, job(names[0], datacenters=["web"]), task(names[1], "two"))
        run(cluster, job(names[2], cpu=3000, constraints=of("htc")))
        world.wait(2)
        cluster.collect_garbage()
        assert [len(live(cluster, name)) for name in names] == [1, 1, 1]
        assert {each.id for name in lasting for each in live(cluster, name)} == running
        assert len(cluster.evaluations("waiter", status="blocked")) == 1


def test_whatever_fell_due_in_a_jump_forward_happens_at_once(world):
    world.add_heartbeats()
    world.add_stalled_deployment()
    world.add_delayed_retry()
    world.jump(10 * YEAR)
    assert world.cluster.node("beats").status == "down"
    assert [each.status for each in world.cluster.deployments("stalled")] == ["failed"]
    assert placed(world.cluster, "retried") == {"retried": 1}


def test_a_short_jump_back_repeats_no_launch(world):
    world.add_periodic_job()
    world.wait(10)
    before = world.launches()
    world.jump(-10 * MINUTE)
    world.wait(11)
    assert (len(before), len(world.launches() - before)) == (10, 1)


@pytest.mark.parametrize("span", LONG_JUMPS, ids=str)
class TestAfterALongJumpBack:
    def test_periodic_jobs_go_by_the_new_time(self, world, span):
        world.add_periodic_job()
        world.jump(span)
        world.wait(3)
        assert len(world.launches()) == 3

    def test_a_silent_node_goes_down_after_its_time_to_live(self, world, span):
        world.add_heartbeats()
        world.jump(span)
        world.wait(4)
        assert world.cluster.node("beats").status == "ready"
        world.wait(1)
        assert world.cluster.node("beats").status == "down"

    def test_a_stalled_deployment_fails_after_its_deadline(self, world, span):
        world.add_stalled_deployment()
        world.jump(span)
        world.wait(5)
        assert [each.status for each in world.cluster.deployments("stalled")] == ["running"]
        world.wait(1)
        assert [each.status for each in world.cluster.deployments("stalled")] == ["failed"]

    def test_a_failed_allocation_is_retried_after_its_delay(self, world, span):
        world.add_delayed_retry()
        world.jump(span)
        world.wait(6)
        assert placed(world.cluster, "retried") == {"retried": 1}

    def test_a_drain_is_forced_after_its_deadline(self, world, span):
        world.run_on("slow", type="batch")
        world.cluster.drain_node("slow", deadline=5 * MINUTE)
        world.jump(span)
        world.wait(4)
        assert placed(world.cluster, "slow") == {"slow": 1}
        world.wait(1)
        assert (placed(world.cluster, "slow"), world.cluster.node("slow").drain) == ({}, None)

    def test_a_job_is_stopped_after_its_max_runtime_whatever_it_reports(self, world, span):
        world.run_on("long", type="batch", max_runtime=5 * MINUTE)
        world.jump(span)
        world.wait(4)
        report(world.cluster, live(world.cluster, "long"), "running")
        assert not world.cluster.job("long").stop
        world.wait(1)
        assert world.cluster.job("long").stop

    def test_an_idle_node_is_stopped_after_its_timeout(self, world, span):
        world.add_array(idle_timeout=5 * MINUTE)
        world.wait(2)
        world.cluster.stop_job("elastic")
        world.wait(1)
        world.jump(span)
        world.wait(4)
        assert world.states() == ["ready"]
        world.wait(2)
        assert world.states() == []

    def test_a_node_that_never_boots_fails_and_is_tried_again(self, world, span):
        started = []
        world.provider = SimpleNamespace(start=lambda *n: started.append(n), stop=lambda _: None)
        world.add_array(boot_timeout=5 * MINUTE)
        world.wait(1)
        world.jump(span)
        world.wait(4)
        assert (world.states(), len(started)) == (["booting"], 1)
        world.wait(1)
        assert "booting" not in world.states()
        world.jump(span)
        world.wait(6)
        assert len(started) == 2

    def test_a_simulated_node_finishes_its_boot(self, world, span):
        world.add_array()
        world.cluster.capacity.scale(world.provider)
        world.jump(span)
        assert len(live(world.cluster, "elastic")) == 1

    def test_forced_collection_takes_what_ended_before_it(self, world, span):
        world.run_on("done", type="batch")
        world.cluster.report([Report(each.id, "complete") for each in live(world.cluster, "done")])
        world.jump(span)
        assert world.cluster.collect_garbage().jobs == 1


def recent_gpu_use(cluster):
    with cluster._engine.snapshot() as snapshot:
        return {name: max(own) for name, own in holdings.recent_use(snapshot, "default").items()}


@pytest.mark.parametrize("span", [*LONG_JUMPS, 10 * YEAR], ids=str)
def test_past_use_is_kept_and_then_fades(world, span):
    world.add_queues()
    world.wait(4)
    world.jump(span)
    assert recent_gpu_use(world.cluster) == {"one": 0.5}
    world.cluster.stop_job("holder")
    run(world.cluster, task("next", "two", 2))
    world.wait(5)
    assert recent_gpu_use(world.cluster) == {"two": 0.25}
