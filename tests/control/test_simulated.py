from datetime import timedelta

import attrs
import pytest

from steppe.control import ManualClock
from steppe.structs import DisconnectStrategy, InvalidJob, Lifecycle, Task
from support.cluster import job, live, node, run


@pytest.fixture
def cluster(cluster):
    cluster.register_nodes([node("sim", simulated=True)])
    return cluster


def wait(cluster, clock, seconds):
    clock.advance(timedelta(seconds=seconds))
    cluster.settle()


def statuses(cluster, job_id):
    return [each.client_status for each in cluster.allocations(job_id)]


def test_an_allocation_is_running_and_healthy_at_once_and_complete_once_stopped(cluster, clock):
    run(cluster, job("web"))
    (alloc,) = live(cluster, "web")
    assert (alloc.client_status, alloc.healthy) == ("running", True)
    assert alloc.task_states["app"].started_at == clock.now()
    cluster.stop_job("web")
    cluster.settle()
    assert statuses(cluster, "web") == ["complete"]
    assert cluster.next_due() is None


def test_on_any_other_node_it_waits_for_a_report(cluster):
    cluster.register_nodes([node("real", pool="real")])
    run(cluster, job("web", node_pool="real", type="batch", config={"run_for": "1s"}))
    assert (statuses(cluster, "web"), cluster.next_due()) == (["pending"], None)


def test_work_ends_on_time_and_makes_room_for_the_next(cluster, clock):
    start = clock.now()
    run(cluster, job("etl", 2, cpu=4000, type="batch", config={"run_for": "30s"}))
    wait(cluster, clock, 29)
    assert statuses(cluster, "etl") == ["running"]
    wait(cluster, clock, 11)
    assert statuses(cluster, "etl") == ["complete", "running"]
    state = cluster.allocations("etl")[0].task_states["app"]
    assert (state.finished_at - start, state.exit_code) == (timedelta(seconds=30), 0)
    wait(cluster, clock, 30)
    assert cluster.job("etl").status == "dead"


def test_an_exit_code_fails_the_allocation_which_is_rescheduled(cluster, clock):
    run(cluster, job("etl", type="batch", config={"run_for": "10s", "exit_code": 3}))
    wait(cluster, clock, 10)
    assert cluster.allocations("etl")[0].task_states["app"].exit_code == 3
    wait(cluster, clock, 5)
    assert statuses(cluster, "etl") == ["failed", "running"]


@pytest.mark.parametrize(
    ("other", "seconds", "status"),
    [
        ({"config": {"run_for": "20s"}}, 20, "complete"),
        ({"config": {"run_for": "5s", "exit_code": 1}}, 5, "failed"),
        ({"config": {"run_for": "5s"}, "leader": True}, 5, "complete"),
        ({"lifecycle": Lifecycle("prestart", sidecar=True)}, 10, "complete"),
        ({}, None, "running"),
    ],
)
def test_the_end_of_a_group_of_tasks(cluster, clock, other, seconds, status):
    spec = job("etl", type="batch", config={"run_for": "10s"})
    tasks = [*spec.groups[0].tasks, Task(name="other", driver="exec", **other)]
    run(cluster, attrs.evolve(spec, groups=[attrs.evolve(spec.groups[0], tasks=tasks)]))
    assert cluster.next_due() == (seconds and clock.now() + timedelta(seconds=seconds))
    wait(cluster, clock, seconds or 3600)
    assert statuses(cluster, "etl") == [status]


def test_a_node_that_is_cut_off_says_nothing_until_it_returns(cluster, clock):
    patient = {"disconnect": DisconnectStrategy(lost_after=timedelta(hours=1), replace=False)}
    run(cluster, job("web", group=patient))
    run(cluster, job("etl", type="batch", config={"run_for": "10s"}, group=patient))
    cluster.set_node_status("sim", "disconnected")
    wait(cluster, clock, 60)
    assert statuses(cluster, "web") == statuses(cluster, "etl") == ["unknown"]
    cluster.set_node_status("sim", "ready")
    cluster.settle()
    assert (statuses(cluster, "web"), statuses(cluster, "etl")) == (["running"], ["complete"])


@pytest.mark.parametrize("config", [{"run_for": 30}, {"run_for": "1s", "exit_code": "one"}])
def test_a_setting_that_cannot_be_read_is_refused(cluster, config):
    with pytest.raises(InvalidJob, match=r"groups\[0\].tasks\[0\].config.run_for"):
        cluster.submit(job("etl", config=config))


class Hurried(ManualClock):
    """Each look at it takes a second, as a large round would."""

    def now(self):
        self.advance(timedelta(seconds=1))
        return super().now()


@pytest.mark.parametrize(("clock", "run_for"), [(ManualClock(), "0s"), (Hurried(), "100ms")])
def test_settle_returns_though_a_service_ends_faster_than_it_is_placed(cluster, clock, run_for):
    run(cluster, job("web", 2, cpu=4000, config={"run_for": run_for}))
    assert statuses(cluster, "web") == ["running"]
    assert cluster.next_due() is not None
