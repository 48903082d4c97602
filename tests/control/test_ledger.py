"""Who used what: the ledger's sums and entries, through all that can happen to an allocation."""

from datetime import datetime, timedelta
from random import Random

import attrs
import pytest

from steppe.control import ActingCluster, Cluster
from steppe.structs import (
    DeviceRequest,
    InvalidInput,
    Namespace,
    NotFound,
    Queue,
    Resources,
    SchedulerConfig,
)
from support.cluster import gpus, job, live, node, report, run
from support.queues import add_nodes, configure, queue, task

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


@pytest.fixture(autouse=True)
def _site(cluster):
    add_nodes(cluster, 8)
    cluster.apply_queues([queue("a", 8), queue("b")])


def hours(cluster, by="queue", amount="gpu_hours", **period):
    totals = cluster.usage(by=[by], **period)
    return {getattr(each, by): pytest.approx(getattr(each, amount)) for each in totals}


def finish(cluster, job_id, status="complete"):
    report(cluster, live(cluster, job_id), status)


def as_user(cluster, name, *namespaces):
    token = cluster.create_token("user", user=name, namespaces=namespaces or ["default"])
    return ActingCluster(cluster, cluster.authenticate(token.secret))


def test_running_work_counts_and_is_cut_to_the_period(cluster, clock):
    start = clock.now()
    run(cluster, task("done", "a", 2), task("runs", "b", 1, count=3))
    clock.advance(2 * HOUR)
    finish(cluster, "done")
    clock.advance(3 * HOUR)
    assert hours(cluster) == {"a": 4, "b": 15}
    assert hours(cluster, since=start + HOUR, until=start + 3 * HOUR) == {"a": 2, "b": 6}
    assert hours(cluster, since=start + 2 * HOUR, until=start + 99 * HOUR) == {"b": 9}
    assert hours(cluster, until=start) == hours(cluster, since=start + 6 * HOUR) == {}
    assert hours(cluster, amount="started") == {"a": 1, "b": 3}
    assert hours(cluster, amount="started", since=start + HOUR) == {"a": 0, "b": 0}
    (total,) = cluster.usage(by=[])
    assert attrs.astuple(total) == pytest.approx((None, None, None, None, 19, 1.7, 4.25, 4))


def test_models_and_parts_of_cards_are_told_apart_and_cpu_counts_once(cluster, clock):
    cluster.register_nodes([node("mixed", devices=gpus(2, name="H100") + gpus(1, name="T4"))])
    both = [DeviceRequest("nvidia/gpu/H100", 2), DeviceRequest("nvidia/gpu/T4", 1)]
    run(cluster, job("both", devices=both, type="batch"), task("part", "a", millicores=250))
    run(cluster, task("none", "a", 0))
    clock.advance(2 * HOUR)
    for _ in ("live", "ended"):
        assert hours(cluster, "model") == {"": 0, "A100": 0.5, "H100": 4, "T4": 2}
        assert hours(cluster, "queue", "cpu_ghz_hours") == {"": 2, "a": 0.4}
        assert hours(cluster, "queue", "started") == {"": 1, "a": 2}
        (entry,) = (each for each in cluster.ledger() if each.job_id == "both")
        assert (entry.gpus, entry.cards, entry.cpu) == ({"H100": 2000, "T4": 1000}, 3, 1000)
        for name in ("both", "part", "none"):
            finish(cluster, name)


def test_a_resize_counts_each_size_for_its_time(cluster, clock):
    run(cluster, job("box", cpu=1000))
    (alloc,) = live(cluster, "box")
    for cpu, span in [(9000, 0), (3000, 2), (500, 4)]:
        clock.advance(HOUR * (cpu == 9000))
        cluster.resize(alloc.id, {"app": Resources(cpu=cpu, memory=256)})
        clock.advance(span * HOUR)
    assert hours(cluster, amount="cpu_ghz_hours") == {"": 1 + 6 + 2}
    cluster.resize(alloc.id, {"app": Resources(cpu=700, memory=256)})
    cluster.stop_job("box")
    cluster.settle()
    clock.advance(HOUR)
    assert hours(cluster, amount="cpu_ghz_hours") == {"": 9}
    assert hours(cluster, amount="started") == {"": 1}
    ends = [(each.cpu, each.outcome) for each in cluster.ledger()]
    assert ends == [(1000, None), (3000, None), (500, None), (700, "cancelled")]


@pytest.mark.parametrize("kind", ["batch", "service"])
def test_a_change_of_queue_in_place_divides_the_time(cluster, clock, kind):
    run(cluster, task("moves", "a", 2, type=kind, preemptible=True))
    clock.advance(HOUR)
    run(cluster, task("moves", "b", 2, type=kind, preemptible=True))
    clock.advance(3 * HOUR)
    assert len(cluster.allocations("moves")) == 1
    assert hours(cluster) == {"a": 2, "b": 6}
    finish(cluster, "moves", "failed")
    assert hours(cluster) == {"a": 2, "b": 6}


def test_scaling_a_service_writes_no_entry(cluster, clock):
    run(cluster, job("web", 2))
    clock.advance(HOUR)
    cluster.scale_job("web", "main", 3)
    cluster.settle()
    assert [each.end_time for each in cluster.ledger()] == [None] * 3


def test_an_eviction_and_a_lost_node_end_the_charge(cluster, clock):
    run(cluster, task("borrows", "b", 8))
    clock.advance(HOUR)
    run(cluster, task("owns", "a", 8))
    clock.advance(2 * HOUR)
    cluster.set_node_status("n1", "down")
    cluster.settle()
    clock.advance(5 * HOUR)
    assert hours(cluster) == {"a": 16, "b": 8}
    ends = [(each.job_id, each.outcome, each.interruption) for each in cluster.ledger()]
    assert ends == [("borrows", "cancelled", "evicted"), ("owns", "failed", "lost")]


def test_it_outlives_a_purge_collection_and_a_reused_id(cluster, clock, tmp_path):
    for name, in_queue in [("ann", "a"), ("bob", "b")]:
        as_user(cluster, name).submit(task("train", in_queue, 4))
        cluster.settle()
        clock.advance(HOUR)
        cluster.stop_job("train", purge=True)
        cluster.settle()
    cluster.collect_garbage()
    assert cluster.allocations() == []
    assert len({each.job_create_index for each in cluster.ledger()}) == 2
    cluster.save_snapshot(tmp_path / "copy.db")
    with Cluster.open(":memory:", clock=clock) as restored:
        restored.restore_snapshot(tmp_path / "copy.db")
        for each in (cluster, restored):
            assert (hours(each, "user"), hours(each)) == ({"ann": 4, "bob": 4}, {"a": 4, "b": 4})


def test_a_fork_has_the_ledger_unless_it_is_told_that_it_need_not(host, clock):
    with Cluster.open(host, clock=clock) as shared:
        add_nodes(shared, 8)
        run(shared, task("done", ""))
        clock.advance(HOUR)
        finish(shared, "done")
        with shared.fork() as whole, shared.fork(ledger=False) as light:
            assert (hours(whole), hours(light), light.check()) == ({"": 1}, {}, [])


def test_a_shorter_retention_drops_all_the_old_weeks_and_no_more(cluster, clock):
    for number in range(6):
        run(cluster, task(f"j{number}", "a"))
        clock.advance(10 * DAY)
        finish(cluster, f"j{number}")
    configure(cluster, ledger_retention=15 * DAY)
    cluster.collect_garbage()
    assert [each.job_id for each in cluster.ledger()] == ["j4", "j5"]


def test_another_process_sees_when_an_entry_began(connect, clock):
    one, other = connect(), connect()
    add_nodes(one, 0)
    run(one, job("box", cpu=1000))
    assert hours(other, amount="cpu_ghz_hours") == {"": 0}
    clock.advance(HOUR)
    one.resize(live(one, "box")[0].id, {"app": Resources(cpu=2000, memory=256)})
    clock.advance(HOUR)
    finish(other, "box", "failed")
    assert hours(one, amount="cpu_ghz_hours") == {"": 3}


@pytest.mark.parametrize("days", [400, 30])
def test_it_is_kept_for_as_long_as_the_configuration_says(cluster, clock, days):
    if days != 400:
        configure(cluster, ledger_retention=days * DAY)
    run(cluster, task("old", "a"))
    clock.advance(HOUR)
    finish(cluster, "old")
    clock.advance(days * DAY)
    cluster.collect_garbage()
    assert (hours(cluster), cluster.past_job("old").outcome) == ({"a": 1}, "succeeded")
    clock.advance(DAY)
    cluster.collect_garbage()
    assert cluster.usage() == []
    with pytest.raises(NotFound):
        cluster.past_job("old")


def test_a_collected_job_keeps_its_outcome_until_its_id_is_purged(cluster, clock):
    submitted = clock.now()
    as_user(cluster, "ann").submit(task("train", "a", count=2, run_once=True))
    clock.advance(HOUR)
    cluster.settle()
    clock.advance(HOUR)
    finish(cluster, "train", "failed")
    clock.advance(HOUR)
    assert cluster.collect_garbage().jobs == 1
    past = cluster.past_job("train")
    assert (past.outcome, past.user, past.summary["main"].failed) == ("failed", "ann", 2)
    times = past.submit_time, past.start_time, past.end_time
    assert times == (submitted, submitted + HOUR, submitted + 2 * HOUR)
    assert cluster.wait(["train"], timeout=0) == {"train": "failed"}

    run(cluster, task("train", "a"))
    finish(cluster, "train")
    assert cluster.wait(["train"], timeout=0) == {"train": "succeeded"}
    cluster.stop_job("train", purge=True)
    with pytest.raises(NotFound):
        cluster.wait(["train"], timeout=0)


def test_a_user_gets_every_sum_but_only_the_entries_of_their_namespaces(cluster, clock):
    cluster.apply_namespace(Namespace(name="lab"))
    run(cluster, task("theirs", "a", 2), task("own", "a", namespace="lab"), task("ends", "a"))
    clock.advance(HOUR)
    finish(cluster, "ends")
    eve = as_user(cluster, "eve", "lab")
    assert hours(eve, "namespace") == {"default": 3, "lab": 1}
    assert [each.job_id for each in eve.ledger()] == ["own"]


def test_use_over_time_is_the_mean_of_each_span_and_includes_descendants(cluster, clock):
    cluster.apply_queues([Queue(name="top"), queue("x", parent="top"), queue("y", parent="top")])
    dice, start = Random(1), clock.now()
    for number in range(30):
        run(cluster, task(f"j{number}", dice.choice("xya"), millicores=dice.choice([100, 250])))
        clock.advance(timedelta(minutes=dice.randrange(900)))
        finish(cluster, f"j{dice.randrange(number + 1)}")
    spans = cluster.usage_over_time("top", since=start + DAY, until=clock.now() + DAY, spans=13)
    assert (len(spans), spans[0].start, spans[-1].end) == (13, start + DAY, clock.now() + DAY)
    for span in spans:
        totals = cluster.usage(since=span.start, until=span.end)
        held = sum(each.gpu_hours for each in totals if each.queue != "a")
        assert span.gpus == pytest.approx(held / ((span.end - span.start) / HOUR), abs=1e-6)
    assert max(each.gpus for each in spans) > 0
    assert {each.gpus for each in cluster.usage_over_time("b")} == {0}


def test_a_queue_s_load_has_parts_of_cards_and_all_that_waits(cluster):
    cluster.apply_queues([Queue(name="top"), queue("x", 1, limit=2, parent="top")])
    run(cluster, task("part", "x", millicores=500), task("many", "x", count=6))
    loads = {each.queue: each for each in cluster.queue_loads()}
    for own in (loads["x"], loads["top"]):
        assert (own.share["gpus"], own.held["gpus"], own.waiting["gpus"]) == (2, 1.5, 5)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda c: c.usage(by=["team"]), "must be one of"),
        (lambda c: c.usage(by=["user", "user"]), "more than once"),
        (lambda c: c.usage(by="user"), "the list of keys"),
        (lambda c: c.usage(since=datetime.fromisoformat("2026-01-01")), "with a zone"),
        (lambda c: c.ledger(since=c.now(), until=c.now()), "must be after since"),
        (lambda c: c.usage_over_time("a", spans=0), "spans"),
        (lambda c: c.set_scheduler_config(SchedulerConfig(ledger_retention=HOUR)), "from 1 to"),
    ],
)
def test_bad_input_is_refused(cluster, call, words):
    with pytest.raises((InvalidInput, TypeError), match=words):
        call(cluster)
