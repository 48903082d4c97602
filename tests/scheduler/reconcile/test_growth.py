"""One change reads as many allocations in a large job as in a small one.

A story sets its job up, and then yields before each step that it takes.
"""

from datetime import timedelta
from functools import partial

import attrs
import pytest

from steppe.control import Cluster, ManualClock
from steppe.state.db.sqlite_link import SQLiteLink
from steppe.structs import Queue, Report, ReschedulePolicy, UpdateStrategy
from support.cluster import job, live, node, report, run

pytestmark = pytest.mark.sqlite
NEW = {"config": {"image": "new"}}


def add_nodes(cluster, count, each=1):
    cluster.register_nodes(node(f"n{n}", cpu=64_000, max_allocs=each) for n in range(count))


def written_by(cluster, change):
    """Make a change and settle. Return the allocations that are then to be started."""
    since = cluster.index
    change()
    cluster.settle()
    written = cluster.activity(since).allocations
    report(cluster, [a for a in written if a.terminal and not a.ended], "complete")
    written = cluster.activity(since).allocations
    return [a for a in written if a.client_status == "pending" and not a.terminal]


def one_by_one(cluster, change, status="running", healthy=True):
    """Report on each allocation that a change starts, and on each that those reports start."""
    waiting = written_by(cluster, change)
    while waiting:
        yield
        verdict = Report(waiting.pop(0).id, status, healthy)
        waiting += written_by(cluster, lambda verdict=verdict: cluster.report([verdict]))


def running(cluster, spec):
    run(cluster, spec)
    cluster.report(Report(each.id, "running", True) for each in live(cluster, spec.id))
    cluster.settle()


def first_verdicts(cluster, size):
    add_nodes(cluster, size)
    yield from one_by_one(cluster, lambda: cluster.submit(job("web", size)))


def update(cluster, old):
    running(cluster, old)
    new = attrs.evolve(old, meta={"release": "2"})
    yield from one_by_one(cluster, lambda: cluster.submit(new))


def rolling_update(cluster, size):
    add_nodes(cluster, size, each=2)
    yield from update(cluster, job("web", size))


def rolling_update_of_two_groups(cluster, size):
    add_nodes(cluster, size, each=3)
    one = job("web", size)
    other = attrs.evolve(one.groups[0], name="other")
    yield from update(cluster, attrs.evolve(one, groups=[*one.groups, other]))


def system_rolling_update(cluster, size):
    add_nodes(cluster, size, each=2)
    yield from update(cluster, job("agent", type="system"))


def many_canaries(cluster, size):
    add_nodes(cluster, size, each=2)
    strategy = UpdateStrategy(canary=size, max_parallel=size, auto_promote=True)
    yield from update(cluster, job("web", size, group={"update": strategy}))


def array(cluster, size, status="complete", **fields):
    add_nodes(cluster, 2)
    spec = job("array", size, type="batch", **fields)
    yield from one_by_one(cluster, lambda: cluster.submit(spec), status, None)


def array_in_a_queue(cluster, size):
    cluster.apply_queues([Queue(name="q")])
    yield from array(cluster, size, queue="q")


def array_that_fails(cluster, size):
    never = ReschedulePolicy(attempts=0, unlimited=False)
    yield from array(cluster, size, "failed", group={"reschedule": never})


def drain(cluster, size):
    add_nodes(cluster, size)
    running(cluster, job("web", size))
    cluster.register_nodes([node("large", cpu=2000 * size, memory=512 * size, disk=10**7)])
    yield from one_by_one(cluster, lambda: [cluster.drain_node(f"n{n}") for n in range(size)])


def nodes_go(cluster, size, spec):
    add_nodes(cluster, size)
    running(cluster, spec)
    for number in range(size):
        yield
        cluster.set_node_status(f"n{number}", "down")
        cluster.settle()


def losses_with_no_room(cluster, size):
    yield from nodes_go(cluster, size, job("web", size))


def purges(cluster, size):
    add_nodes(cluster, size)
    running(cluster, job("web", size))
    for number in range(size):
        yield
        cluster.purge_node(f"n{number}")
        cluster.settle()


def losses_of_a_system_job(cluster, size):
    yield from nodes_go(cluster, size, job("agent", type="system"))


def failures_within_their_delay(cluster, size):
    add_nodes(cluster, size)
    running(cluster, job("web", size))
    for each in live(cluster, "web"):
        yield
        report(cluster, [each], "failed")


def retries_that_wait_for_room(cluster, size):
    add_nodes(cluster, size)
    run(cluster, job("array", size, type="batch"))
    report(cluster, live(cluster, "array"), "failed")
    for number in range(2, size):
        cluster.set_node_eligibility(f"n{number}", False)
    later = partial(cluster._engine.clock.advance, timedelta(minutes=1))
    yield from one_by_one(cluster, later, "complete", None)


def nodes_join_a_finished_sysbatch_job(cluster, size):
    add_nodes(cluster, size)
    run(cluster, job("once", type="sysbatch"))
    report(cluster, live(cluster, "once")[1:], "complete")
    for number in range(size):
        yield
        started = written_by(cluster, lambda n=number: cluster.register_nodes([node(f"late{n}")]))
        report(cluster, started, "complete")


def stops_after_scaling_down(cluster, size):
    add_nodes(cluster, size, each=2)
    running(cluster, job("web", 2 * size, group={"update": UpdateStrategy(max_parallel=0)}))
    cluster.scale_job("web", "main", size)
    cluster.settle()
    for each in live(cluster, "web"):
        yield
        written_by(cluster, lambda each=each: cluster.stop_allocation(each.id))


STORIES = [
    *(first_verdicts, rolling_update, rolling_update_of_two_groups, system_rolling_update),
    *(many_canaries, array, array_in_a_queue, array_that_fails, drain),
    *(losses_with_no_room, purges, losses_of_a_system_job),
    *(failures_within_their_delay, retries_that_wait_for_room),
    *(nodes_join_a_finished_sysbatch_job, stops_after_scaling_down),
]


@pytest.mark.parametrize("story", STORIES)
def test_a_step_reads_no_more_as_the_job_grows(story, monkeypatch):
    counts, sql = [0], SQLiteLink.sql

    def counting(link, text, *more):
        rows = sql(link, text, *more)
        counts[-1] += len(rows) if "FROM steppe_allocs" in text else 0
        return rows

    monkeypatch.setattr(SQLiteLink, "sql", counting)
    with Cluster.open(":memory:", clock=ManualClock()) as cluster:
        for _ in zip(range(36), story(cluster, 100), strict=False):
            counts.append(0)
    assert len(counts) == 37
    assert 0 < max(counts[-6:-1]) <= 20
