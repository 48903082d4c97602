"""When waiting jobs should start."""

import random
from datetime import timedelta

import pytest

from steppe.control import Cluster, ManualClock
from steppe.control.estimates import estimator
from steppe.state.db import schema
from steppe.structs import After, Gang, InvalidInput, Periodic, Report, UsagePolicy
from support.cluster import job, live, node, report, run
from support.queues import add_nodes, configure, gpu_node, queue, task

HOUR = timedelta(hours=1)


def whole(name, hours=None, **fields):
    """A batch job that fills a node."""
    return job(
        name, **{"type": "batch", "cpu": 4000, "max_runtime": hours and hours * HOUR} | fields
    )


def start_of(cluster, name, **options):
    return cluster.expected_starts([("default", name)], **options).get(("default", name))


def hours_to(cluster, *names):
    return [(start_of(cluster, each).at - cluster.now()) / HOUR for each in names]


def test_each_waits_for_the_limits_of_those_before_it(cluster):
    cluster.register_nodes([node("n", heartbeat_ttl="10s")])
    hourly = whole("hourly", 5, priority=90, periodic=Periodic(crons=["@hourly"]))
    run(cluster, hourly, whole("a", 2), whole("b", 3), whole("c", 1))
    run(cluster, whole("d", 1, cpu=10, after=[After("c")]))
    index = cluster.index
    assert hours_to(cluster, "b", "c", "d") == [2, 5, 6]
    assert (start_of(cluster, "a"), start_of(cluster, "nobody")) == (None, None)
    assert cluster.index == index


def test_simulated_work_takes_its_whole_limit_too(cluster):
    cluster.register_nodes([node("n", simulated=True)])
    spans = {"a": "1m", "b": "0s", "c": "1m"}
    run(cluster, *(whole(name, 2, config={"run_for": span}) for name, span in spans.items()))
    assert hours_to(cluster, "b", "c") == [2, 4]


def test_a_job_with_no_limit_is_named(cluster):
    cluster.register_nodes([node("n"), node("small", cpu=1000)])
    run(cluster, whole("a", 1), job("elsewhere"), whole("endless"), whole("b", 1))
    run(cluster, *(whole(k, 1, after=[After(v)]) for k, v in ("cb", "dc", ("e", "endless"))))
    assert hours_to(cluster, "endless") == [1]
    assert {start_of(cluster, each).behind for each in "bcde"} == {(("default", "endless"),)}
    assert str(start_of(cluster, "b")) == 'unknown: behind job "endless", which has no time limit'


def test_under_a_queues_limit_only_its_own_jobs_are_named(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("q", limit=2), queue("other")])
    run(cluster, task("big", "other", 4), task("own", "q", 2), task("b", "q"))
    assert start_of(cluster, "b").behind == (("default", "own"),)


def test_what_would_never_start_says_why(cluster):
    cluster.register_nodes([node("n")])
    run(cluster, whole("a", 1), whole("giant", cpu=9000), whole("held", 1))
    run(cluster, whole("next", after=[After("giant")]))
    run(cluster, whole("alarm", after=[After("a", outcome="failed")]))
    cluster.hold_job("held")
    assert "would not fit even if" in str(start_of(cluster, "giant"))
    assert 'after job "giant", which is not expected to end' in str(start_of(cluster, "next"))
    assert 'only if job "a" fails' in str(start_of(cluster, "alarm"))
    assert start_of(cluster, "held").reason.startswith("held")


def test_a_job_for_which_nothing_can_be_reserved_does_not_keep_it_going(cluster):
    add_nodes(cluster, 1)
    cluster.apply_queues([queue("q", 1)])
    run(cluster, task("web", "q", type="service"), task("b", "q"))
    assert start_of(cluster, "b", timeout=30).behind == (("default", "web"),)


def test_fair_shares_do_not_keep_it_going(cluster):
    add_nodes(cluster, 1)
    cluster.apply_queues([queue("q")])
    configure(cluster, usage=UsagePolicy())
    run(cluster, task("a", "q", max_runtime=3 * HOUR), task("b", "q"), task("c", "q"))
    assert hours_to(cluster, "b") == [3]
    assert start_of(cluster, "c", timeout=30).behind == (("default", "b"),)


def test_a_run_is_reused_until_something_changes(cluster, clock, monkeypatch):
    copies, copy = [], estimator.copy_present
    monkeypatch.setattr(estimator, "copy_present", lambda *a: copies.append(a) or copy(*a))
    cluster.register_nodes([node("n")])
    run(cluster, whole("a", 2), whole("b", 3), whole("c", 1))
    assert (start_of(cluster, "a"), copies) == (None, [])
    assert hours_to(cluster, "b") == [2]
    clock.advance(HOUR)
    assert (hours_to(cluster, "c", "b"), len(copies)) == ([4, 1], 1)
    report(cluster, live(cluster, "a"), "complete")
    assert (hours_to(cluster, "c"), len(copies)) == ([3], 2)


def test_it_says_when_it_gives_up(cluster):
    cluster.register_nodes([node("n")])
    run(cluster, whole("a", 2), whole("b"))
    assert start_of(cluster, "b", timeout=0).gave_up
    assert hours_to(cluster, "b") == [2]
    with pytest.raises(InvalidInput, match="timeout"):
        start_of(cluster, "b", timeout=3600)


def test_the_copy_has_no_history(cluster):
    cluster.register_nodes([node("n")])
    run(cluster, whole("old"))
    report(cluster, live(cluster, "old"), "complete")
    run(cluster, whole("a", 2), whole("b"))
    with cluster._engine.snapshot() as snapshot:
        copy = estimator.ForwardRun(cluster._worker, cluster.now()).engine
        estimator.copy_present(snapshot, copy, lambda: True)
    with copy.snapshot() as snapshot:
        tables = (schema.ledger, schema.changes, schema.jobs, schema.specs, schema.allocs)
        assert [len(snapshot.link.rows(each.select())) for each in tables] == [0, 0, 2, 2, 1]
    copy.close()


def drawn_job(draw, name, earlier, queues):
    count, minutes = draw.choice([1, 1, 1, 2, 5]), timedelta(minutes=draw.randint(5, 240))
    fields = draw.choice(
        [
            {"max_runtime": minutes},
            {"max_runtime": minutes, "gang": Gang()},
            {"group": {"max_run_duration": minutes, "max_concurrent": 2}},
        ]
    )
    after = [
        After(each) for each in draw.sample(earlier, min(len(earlier), draw.randint(0, 3) // 2))
    ]
    cards = draw.choice([1, 2, 4] if count > 2 else [1, 2, 4, 8])
    priority = draw.choice([30, 50, 50, 70])
    return task(name, draw.choice(queues), cards, count, priority=priority, after=after, **fields)


def play(cluster, clock, until=None):
    """Be an executor whose every task ends just at its limit."""
    while True:
        held = [a for a in cluster.allocations() if not a.ended]
        ends = {a.id: clock.now() if a.terminal else a.create_time + a.time_limit for a in held}
        times = [*ends.values(), *filter(None, [cluster.next_due()])]
        if not times or (until and min(times) > until):
            return
        clock.advance(min(times) - clock.now())
        cluster.report(Report(key, "complete") for key, at in ends.items() if at <= clock.now())
        cluster.settle(collect=False)


@pytest.mark.parametrize("seed", range(6))
def test_where_every_job_runs_for_its_limit_each_expected_start_is_the_real_one(seed):
    draw, clock = random.Random(seed), ManualClock()
    with Cluster.open(":memory:", clock=clock, seed=seed) as cluster:
        cluster.register_nodes([gpu_node(f"n{n}", simulated=False) for n in range(3)])
        cluster.apply_queues([queue("a", 8), queue("b", 12), queue("c", 4, limit=16)])
        queues, names = [[""], [*"abc"], [*"abc"], ["", *"abc"]][seed % 4], []
        if seed % 3 == 0:
            cluster.book_window(["n0"], start=clock.now() + 5 * HOUR, duration=3 * HOUR)
        for number in range(24):
            cluster.submit(drawn_job(draw, name := f"j{number}", names, queues))
            names.append(name)
            play(cluster, clock, until := clock.now() + timedelta(minutes=draw.randint(0, 5)))
            clock.advance(until - clock.now())
        index = cluster.index
        expected = cluster.expected_starts([("default", each) for each in names], timeout=30)
        play(cluster, clock)
        real = {}
        for each in cluster.allocations():
            if each.create_index > index and each.job.key in expected:
                real.setdefault(each.job.key, each.create_time)
        assert len(real) > 8
        assert {key: each.at for key, each in expected.items()} == real
