"""Draining a node: what moves, how fast, and when the drain ends."""

from datetime import timedelta

import attrs
import pytest

from steppe.structs import Conflict, MigrateStrategy, Report
from support.cluster import job, live, node, placed, report, run

HOUR = timedelta(hours=1)


def service(name, count, max_parallel=1):
    return job(name, count, cpu=100, group={"migrate": MigrateStrategy(max_parallel=max_parallel)})


def plugin(name):
    spec = job(name, cpu=100)
    (group,) = spec.groups
    config = {"CSIPluginConfig": {"ID": "ebs", "Type": "node", "MountDir": "/csi"}}
    task = attrs.evolve(group.tasks[0], extra=config)
    return attrs.evolve(spec, groups=[attrs.evolve(group, tasks=[task])])


def judge(cluster, allocs, healthy=True):
    cluster.report(Report(each.id, "running", healthy) for each in allocs)
    cluster.settle()


def occupy(cluster, *jobs):
    """Run jobs on the node `a`, healthy, and then add the empty node `b`."""
    cluster.register_nodes([node("a")])
    run(cluster, *jobs)
    judge(cluster, cluster.node_allocations("a"))
    cluster.register_nodes([node("b")])
    cluster.settle()


def drain(cluster, name="a", **terms):
    cluster.drain_node(name, **terms)
    cluster.settle()


def staying(cluster):
    return sorted(each.job_id for each in cluster.node_allocations("a") if not each.terminal)


def confirm_stops(cluster):
    report(cluster, [each for each in cluster.node_allocations("a") if each.terminal], "complete")


def test_a_drain_closes_the_node_and_leaves_it_closed(cluster, clock):
    cluster.register_nodes([node("a")])
    started = cluster.drain_node("a", meta={"why": "disk"})
    assert (started.eligible, started.drain.force_at) == (False, clock.now() + HOUR)
    with pytest.raises(Conflict, match="is draining"):
        cluster.set_node_eligibility("a", True)
    cluster.settle()
    done = cluster.node("a")
    assert (done.drain, done.eligible, cluster.next_due()) == (None, False, None)
    assert (done.last_drain.status, done.last_drain.meta) == ("complete", {"why": "disk"})


@pytest.mark.parametrize(
    ("verdicts", "max_parallel", "moved"),
    [
        pytest.param([True] * 10, 2, 2, id="all judged"),
        pytest.param([True] * 9, 2, 1, id="one undecided"),
        pytest.param([True] * 8, 2, 0, id="two undecided"),
        pytest.param([True] * 8 + [False] * 2, 2, 2, id="unhealthy is a verdict too"),
        pytest.param([], 10, 0, id="none judged"),
        pytest.param([True] * 10, 50, 10, id="no limit to speak of"),
    ],
)
def test_verdicts_set_the_pace(cluster, verdicts, max_parallel, moved):
    cluster.register_nodes([node("a")])
    run(cluster, service("web", 10, max_parallel))
    judged = zip(live(cluster, "web"), verdicts, strict=False)
    cluster.report(Report(each.id, "running", verdict) for each, verdict in judged)
    drain(cluster)
    assert sum(each.migrate for each in cluster.allocations("web")) == moved


def test_the_next_moves_when_a_replacement_is_judged(cluster):
    occupy(cluster, service("web", 3))
    drain(cluster)
    for moved in (1, 2, 3):
        assert placed(cluster, "web")["b"] == moved
        confirm_stops(cluster)
        report(cluster, cluster.node_allocations("b"), "running")
        assert placed(cluster, "web")["b"] == moved
        judge(cluster, cluster.node_allocations("b"))
    assert cluster.node("a").last_drain.status == "complete"
    assert [e.triggered_by for e in cluster.evaluations("web")].count("node-drain") == 3
    reasons = {each.desired_description for each in cluster.node_allocations("a")}
    assert reasons == {"alloc is being migrated"}


def test_the_pace_is_shared_by_all_draining_nodes(cluster):
    cluster.register_nodes([node("a"), node("b")])
    run(cluster, job("web", 4, cpu=2000))
    judge(cluster, live(cluster, "web"))
    cluster.register_nodes([node("c", cpu=8000)])
    cluster.drain_node("a")
    drain(cluster, "b")
    assert placed(cluster, "web")["c"] == 1


def test_with_nowhere_to_go_the_rest_stay(cluster):
    cluster.register_nodes([node("a", simulated=True)])
    run(cluster, service("web", 3))
    drain(cluster)
    assert placed(cluster, "web") == {"a": 2}
    cluster.register_nodes([node("b", simulated=True)])
    cluster.settle()
    assert (placed(cluster, "web"), cluster.node("a").drain) == ({"b": 3}, None)


@pytest.mark.parametrize("kind", ["batch", "sysbatch"])
def test_batch_work_finishes_and_system_jobs_and_plugins_go_last(cluster, kind):
    system = job("agent", type="system", cpu=100)
    occupy(cluster, service("web", 1), job("work", type=kind), system, plugin("csi"))
    drain(cluster)
    assert staying(cluster) == ["agent", "csi", "work"]
    report(cluster, [each for each in live(cluster, "work") if each.node_name == "a"], "complete")
    assert staying(cluster) == ["agent", "csi"], "the service has yet to confirm its end"
    confirm_stops(cluster)
    assert (staying(cluster), cluster.node("a").drain) == ([], None)


@pytest.mark.parametrize(("ignore", "left"), [(False, []), (True, ["agent"])])
@pytest.mark.parametrize("deadline", [HOUR, timedelta(0), -HOUR])
def test_the_deadline_stops_all_that_is_left(cluster, advance, deadline, ignore, left):
    occupy(cluster, service("web", 3), job("work", type="batch"), job("agent", type="system"))
    drain(cluster, deadline=deadline, ignore_system_jobs=ignore)
    if deadline == HOUR:
        advance(cluster, seconds=3599)
        assert staying(cluster) == ["agent", "web", "web", "work"]
        advance(cluster, seconds=1)
    assert (staying(cluster), cluster.node("a").last_drain.status) == (left, "complete")
    assert placed(cluster, "web") == {"b": 3}


def test_batch_work_stopped_by_the_deadline_never_runs_again(cluster):
    occupy(cluster, job("work", type="batch"))
    drain(cluster, deadline=-HOUR)
    cluster.set_node_eligibility("a", True)
    cluster.settle()
    confirm_stops(cluster)
    cluster.evaluate("work")
    cluster.settle()
    assert len(cluster.allocations("work")) == 1


def test_a_deadline_of_zero_is_none(cluster, advance):
    occupy(cluster, job("work", type="batch"))
    drain(cluster, deadline=None)
    advance(cluster, days=30)
    assert (staying(cluster), cluster.next_due()) == (["work"], None)


def test_new_terms_replace_the_deadline_and_keep_the_start(cluster, advance):
    occupy(cluster, job("work", type="batch"))
    first = cluster.drain_node("a", meta={"why": "disk"})
    advance(cluster, minutes=30)
    second = cluster.drain_node("a", deadline=2 * HOUR)
    assert second.drain.started_at == first.drain.started_at
    assert second.last_drain.meta == {"why": "disk"}
    advance(cluster, minutes=119)
    assert staying(cluster) == ["work"]
    advance(cluster, minutes=1)
    assert staying(cluster) == []


@pytest.mark.parametrize("eligible", [True, False])
def test_a_canceled_drain_moves_no_more(cluster, advance, eligible):
    occupy(cluster, service("web", 3))
    drain(cluster)
    after = cluster.cancel_drain("a", eligible=eligible)
    assert (after.drain, after.eligible, after.last_drain.status) == (None, eligible, "canceled")
    judge(cluster, cluster.node_allocations("b"))
    advance(cluster, hours=2)
    assert placed(cluster, "web") == {"a": 2, "b": 1}


@pytest.mark.parametrize(
    "emptying",
    [
        pytest.param(lambda cluster: cluster.set_node_status("a", "down"), id="the node dies"),
        pytest.param(lambda cluster: cluster.stop_job("work", purge=True), id="the job is purged"),
        pytest.param(lambda cluster: cluster.stop_job("work"), id="the job is stopped"),
    ],
)
def test_a_drain_ends_however_the_node_is_emptied(cluster, emptying):
    cluster.register_nodes([node("a")])
    run(cluster, job("work", type="batch"))
    drain(cluster, deadline=None)
    emptying(cluster)
    cluster.settle()
    cluster.collect_garbage()  # it never started, so it goes unconfirmed
    cluster.settle()
    assert [each for each in cluster.nodes() if each.drain] == []


def test_a_purged_node_leaves_no_deadline(cluster):
    occupy(cluster, job("work", type="batch"))
    drain(cluster)
    cluster.purge_node("a")
    cluster.settle()
    assert cluster.next_due() is None


def test_a_node_that_registers_with_a_drain_has_its_deadline(cluster, clock):
    occupy(cluster, job("work", type="batch"))
    draining = cluster.drain_node("a")
    cluster.purge_node("a")
    cluster.register_nodes([draining])
    cluster.settle()
    assert cluster.next_due() == clock.now() + HOUR


def test_a_drain_and_its_deadline_survive_a_restart(connect, advance):
    with connect() as cluster:
        occupy(cluster, service("web", 3))
        cluster.drain_node("a")
    with connect() as cluster:
        cluster.register_nodes([node("a", meta={"new": "yes"})])
        cluster.settle()
        assert placed(cluster, "web") == {"a": 2, "b": 1}
    advance(cluster := connect(), hours=1)
    assert placed(cluster, "web") == {"b": 3}
