"""Replaying a cluster's own ledger."""

from datetime import timedelta
from random import Random

import attrs
import pytest

from steppe import sim
from steppe.structs import Gang, Report, Resources
from support.cluster import job, live, report, run
from support.queues import add_nodes, gang, queue, task

MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)


@pytest.fixture(autouse=True)
def _site(cluster):
    add_nodes(cluster, 8, 8)
    cluster.apply_queues([queue("a", 16), queue("b")])


def replayed(cluster, **period):
    with sim.idle_copy(cluster) as copy:
        return sim.simulate(copy, sim.load_history(cluster, **period))


def test_a_job_keeps_its_gang_priority_limit_and_time_of_submission(cluster, clock):
    run(cluster, task("first", "a", 8, count=2))
    clock.advance(10 * MINUTE)
    workers = gang("train", "a", 8, 2, priority=40, max_runtime=5 * HOUR, preemptible=False)
    launcher = attrs.evolve(job("", cpu=300).groups[0], name="launcher")
    run(cluster, attrs.evolve(workers, groups=[*workers.groups, launcher], gang=Gang()))
    for each in live(cluster, "first"):
        clock.advance(HOUR)
        report(cluster, [each], "complete")
    clock.advance(3 * HOUR)
    first, train = sim.load_history(cluster)
    assert (first.submit, first.durations) == (timedelta(0), (70 * MINUTE, 130 * MINUTE))
    terms = train.submit, train.gang, train.priority, train.time_limit, train.preemptible
    assert terms == (10 * MINUTE, True, 40, 5 * HOUR, False)
    sizes = [(each.count, each.cpu, each.gpus, each.duration) for each in train.groups]
    assert sizes == [(1, 300, 0, 3 * HOUR), (2, 100, 8, 3 * HOUR)]
    result = replayed(cluster)
    assert (result.finished, result.waits.worst, result.span) == (2, 2 * HOUR, 310 * MINUTE)


def test_maintenance_that_came_later_holds_up_no_replay(cluster, clock):
    run(cluster, task("first", "a", 8, count=2))
    clock.advance(HOUR)
    report(cluster, live(cluster, "first"), "complete")
    one, other = cluster.nodes()
    cluster.book_window([one.id], start=cluster.now() + 100 * HOUR, duration=HOUR)
    cluster.disable_device(other.id, other.devices[0].instances[0].id)
    with sim.idle_copy(cluster) as copy:
        assert not any(each.windows or each.disabled for each in copy.nodes())
    assert replayed(cluster).span == HOUR


def test_a_queues_default_limit_does_not_cut_a_service_short(cluster, clock):
    cluster.apply_queues([attrs.evolve(queue("a", 16), default_max_runtime=HOUR)])
    run(cluster, task("serve", "a", 8, type="service"))
    clock.advance(5 * HOUR)
    assert replayed(cluster).span == 5 * HOUR


def test_evicted_work_is_replayed_once_and_is_evicted_again(cluster, clock):
    run(cluster, task("borrows", "b", 8, count=2))
    clock.advance(HOUR)
    run(cluster, task("owns", "a", 8, count=2))
    for name in ("owns", "borrows"):
        clock.advance(2 * HOUR)
        report(cluster, live(cluster, name), "complete")
    found = [(each.name, each.count, each.duration) for each in sim.load_history(cluster)]
    assert found == [("borrows", 2, 2 * HOUR), ("owns", 2, 2 * HOUR)]
    result = replayed(cluster)
    assert (result.evictions, result.span) == (2, 5 * HOUR)


def test_a_reused_id_a_resize_and_a_period(cluster, clock, caplog):
    start = clock.now()
    run(cluster, job("box", cpu=500), job("daemon", type="system"))
    clock.advance(HOUR)
    cluster.resize(live(cluster, "box")[0].id, {"app": Resources(cpu=900, memory=256)})
    clock.advance(3 * HOUR)
    cluster.stop_job("box", purge=True)
    cluster.settle()
    run(cluster, task("box", "a", millicores=250))
    clock.advance(3 * HOUR)

    def listed(**period):
        arrivals = sim.load_history(cluster, **period)
        return [(e.name, e.submit / HOUR, e.duration / HOUR, e.cpu, e.millicores) for e in arrivals]

    assert listed() == [("box", 0, 4, 900, 1000), ("box (2)", 4, 3, 100, 250)]
    cut = listed(since=start + 2 * HOUR, until=start + 5 * HOUR)
    assert cut == [("box", 0, 2, 900, 1000), ("box (2)", 2, 1, 100, 250)]
    assert listed(since=start + 4 * HOUR) == [("box", 0, 3, 100, 250)]
    assert "system and sysbatch jobs are not replayed" in caplog.text


@pytest.mark.parametrize("seed", range(3))
def test_on_the_same_cluster_the_waits_are_the_ones_that_were(cluster, clock, seed):
    dice, start, submitted, lengths = Random(seed), clock.now(), {}, {}
    for minute in range(10_000):
        now = clock.now()
        running = cluster.allocations(live=True)
        due = [each for each in running if now >= each.create_time + lengths[each.job_id]]
        cluster.report(Report(each.id, "complete") for each in due)
        if minute < 20:
            name, make = f"j{minute:02}", dice.choice([task, gang])
            submitted[name], lengths[name] = now, dice.randint(2, 9) * MINUTE
            cluster.submit(make(name, "a", 8, dice.randint(1, 2), preemptible=False))
        cluster.settle(collect=False)
        if not cluster.allocations(live=True):
            break
        clock.advance(MINUTE)
    waits = [each.start_time - submitted[each.job_id] for each in cluster.ledger()]
    result = replayed(cluster)
    assert (result.finished, result.span) == (20, clock.now() - start)
    assert result.waits.worst == max(waits) > timedelta(0)
