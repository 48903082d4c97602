"""`run_once`: however an allocation ends, nothing takes its place."""

from datetime import timedelta

import attrs
import pytest

from steppe.jobspec import parse_job
from steppe.structs import (
    Allotment,
    DisconnectStrategy,
    Gang,
    InvalidJob,
    Queue,
    Report,
    SchedulerConfig,
    job_from_api,
)
from support.cluster import job, live, node, placed, report, run

KINDS = pytest.mark.parametrize("kind", ["service", "batch"])


def evict(cluster, alloc):
    preempting = {"preempt_service": True, "preempt_batch": True}
    cluster.set_scheduler_config(SchedulerConfig(**preempting))
    run(cluster, job("urgent", cpu=4000, priority=90, datacenters=["dc1"]))
    assert cluster.allocation(alloc.id).desired_status == "evict"


ENDINGS = {
    "fails": lambda cluster, alloc: report(cluster, [alloc], "failed"),
    "exits": lambda cluster, alloc: report(cluster, [alloc], "complete"),
    "is lost": lambda cluster, _: cluster.set_node_status("a", "down"),
    "loses its node": lambda cluster, _: cluster.purge_node("a"),
    "is cut off": lambda cluster, _: cluster.set_node_status("a", "disconnected"),
    "is stopped": lambda cluster, alloc: cluster.stop_allocation(alloc.id, reschedule=True),
    "is drained": lambda cluster, _: cluster.drain_node("a", deadline=timedelta(minutes=5)),
    "is evicted": evict,
}


def start(cluster, spec):
    """Run a job on `a`, with an empty node beside it."""
    cluster.register_nodes([node("a")])
    run(cluster, spec)
    cluster.report(Report(each.id, "running", healthy=True) for each in live(cluster, spec.id))
    cluster.register_nodes([node("b", datacenter="dc2")])
    cluster.settle()
    return live(cluster, spec.id)


@KINDS
@pytest.mark.parametrize("count", [1, 30])
@pytest.mark.parametrize("ending", ENDINGS)
def test_nothing_replaces_it(cluster, advance, kind, ending, count):
    patient = {"disconnect": DisconnectStrategy(lost_after=timedelta(minutes=10))}
    allocs = start(cluster, job("box", count, cpu=100, type=kind, run_once=True, group=patient))
    ENDINGS[ending](cluster, allocs[0])
    advance(cluster, minutes=30)
    report(
        cluster, [a for a in cluster.allocations("box") if a.terminal and not a.ended], "complete"
    )
    advance(cluster, hours=2)
    cluster.evaluate("box", force_reschedule=True)
    cluster.settle()
    assert [each.id for each in cluster.allocations("box")] == [each.id for each in allocs]
    assert cluster.allocation(allocs[0].id).terminal
    assert (cluster.open_evaluations("box"), cluster.job_summary("box")["main"].queued) == ([], 0)


@KINDS
def test_a_job_that_is_over_says_why_and_is_collected(cluster, kind):
    report(cluster, start(cluster, job("box", type=kind, run_once=True)), "failed")
    assert cluster.job("box").status == "dead"
    assert "1 ended, and will not be replaced" in str(cluster.explain("box"))
    assert cluster.collect_garbage().jobs == 1


@KINDS
@pytest.mark.parametrize("ending", ["fails", "is lost"])
def test_only_a_new_version_runs_again(cluster, kind, ending):
    spec = job("box", type=kind, run_once=True)
    ENDINGS[ending](cluster, start(cluster, spec)[0])
    run(cluster, spec)
    assert (live(cluster, "box"), bool(cluster.place(spec))) == ([], False)
    run(cluster, attrs.evolve(spec, priority=51))
    assert len(live(cluster, "box")) == 1


@KINDS
def test_a_drain_leaves_it_until_the_deadline(cluster, advance, kind):
    allocs = start(cluster, job("box", type=kind, run_once=True))
    cluster.drain_node("a", deadline=timedelta(minutes=5))
    advance(cluster, minutes=4)
    assert live(cluster, "box") == allocs
    advance(cluster, minutes=2)
    assert (live(cluster, "box"), cluster.node("a").drain) == ([], None)


@pytest.mark.parametrize("gang", [None, Gang()])
def test_what_is_reclaimed_does_not_wait_in_its_queue(cluster, advance, gang):
    cluster.register_nodes([node("a")])
    cluster.apply_queues(
        [
            Queue(name="owner", cpu=Allotment(quota=4000)),
            Queue(name="guest", cpu=Allotment(quota=0)),
        ]
    )
    run(cluster, job("box", 2, cpu=2000, type="batch", queue="guest", run_once=True, gang=gang))
    run(cluster, job("claim", cpu=4000, type="batch", queue="owner"))
    victims = cluster.allocations("box")
    assert [each.eviction_cause for each in victims] == ["reclaim"] * 2
    report(cluster, victims, "complete")
    cluster.register_nodes([node("b")])
    advance(cluster, hours=1)
    assert (len(cluster.allocations("box")), cluster.job("box").status) == (2, "dead")


def test_a_gang_that_loses_a_member_ends(cluster, advance):
    first, _ = start(cluster, job("box", 2, type="batch", gang=Gang(), run_once=True))
    report(cluster, [first], "failed")
    advance(cluster, hours=1)
    assert [each.terminal for each in cluster.allocations("box")] == [True, True]


@pytest.mark.parametrize("why", ["", "run_once", "resized"])
def test_consolidation_moves_only_what_may_run_again_as_it_is(cluster, why):
    cluster.apply_queues([Queue(name="team", cpu=Allotment(quota=8000))])
    cluster.register_nodes([node("a"), node("b")])
    for name in "ab":
        spec = job(f"on-{name}", type="batch", queue="team", run_once=why == "run_once")
        alloc = cluster.adopt(spec, node=name)
        if why == "resized":
            cluster.resize(
                alloc.id, {"app": attrs.evolve(spec.groups[0].tasks[0].resources, cpu=900)}
            )
    run(cluster, job("large", cpu=4000, type="batch", queue="team"))
    moved = [each for each in cluster.allocations() if each.eviction_cause == "consolidation"]
    assert (len(moved), placed(cluster, "large").total()) == ((0, 0) if why else (1, 1))


def test_it_is_read_from_a_job_file_and_refused_for_a_system_job(cluster):
    text = 'job "box" {\n run_once = true\n task "app" {\n driver = "exec"\n }\n}'
    plain = parse_job(text)
    assert (plain["RunOnce"], job_from_api(plain).run_once) == (True, True)
    with pytest.raises(InvalidJob, match="run_once: is not for system jobs"):
        cluster.submit(job("agent", type="system", run_once=True))
