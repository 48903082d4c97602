"""The children of periodic and parameterized jobs."""

import re
from datetime import timedelta

import pytest

from steppe.structs import Conflict, InvalidInput, Namespace, Parameterized, Periodic
from support.cluster import job, live, node, placed, report, run

START = 1767225600


def hourly(kind="batch", fields=None, **periodic):
    block = Periodic(**{"crons": ["@hourly"]} | periodic)
    return job("cron", type=kind, periodic=block, **(fields or {}))


def template(fields=None, **terms):
    return job("task", type="batch", parameterized=Parameterized(**terms), **(fields or {}))


def launched(cluster, parent="cron"):
    """In minutes from the start, as the children's IDs have it."""
    children = cluster.jobs(parent_id=parent)
    return [(int(each.id.rpartition("-")[2]) - START) / 60 for each in children]


@pytest.mark.parametrize("kind", ["batch", "sysbatch"])
def test_a_periodic_job_runs_only_through_its_children(cluster, advance, kind):
    cluster.register_nodes([node("a")])
    assert cluster.submit(hourly(kind)).evaluation is None
    advance(cluster, minutes=179)
    assert launched(cluster) == [60, 120]
    child = cluster.job(f"cron/periodic-{START + 3600}")
    assert (child.name, child.periodic, placed(cluster, child.id)) == (child.id, None, {"a": 1})
    assert [each.triggered_by for each in cluster.evaluations(child.id)] == ["periodic-job"]
    assert (cluster.evaluations("cron"), cluster.allocations("cron")) == ([], [])
    assert cluster.job("cron").status == "running"


@pytest.mark.parametrize(
    ("periodic", "minutes"),
    [
        pytest.param({"enabled": False}, [], id="disabled"),
        pytest.param({"crons": ["10 * * * *", "10,40 0 * * *"]}, [10, 40, 70], id="several"),
        pytest.param({"crons": ["0 6 * * *"], "time_zone": "Asia/Kolkata"}, [30], id="a zone"),
        pytest.param({"crons": ["30 5 0 * * * *"]}, [5.5], id="seconds"),
        pytest.param({"crons": ["* * * * * 2025"]}, [], id="a year that is over"),
    ],
)
def test_when_it_launches(cluster, advance, periodic, minutes):
    cluster.submit(hourly(**periodic))
    advance(cluster, minutes=90)
    assert launched(cluster) == minutes


def test_settling_in_the_hour_that_repeats_launches_once(cluster, clock):
    cluster.submit(hourly(crons=["30 1 * * *"], time_zone="America/New_York"))
    clock.advance(timedelta(days=304, hours=6, minutes=10))
    cluster.settle()
    assert (len(launched(cluster)), cluster.next_due() - clock.now()) == (1, timedelta(minutes=20))


@pytest.mark.parametrize(
    ("down_for", "minutes"),
    [
        pytest.param(59, [60], id="none missed"),
        pytest.param(70, [60, 120], id="one is late"),
        pytest.param(200, [200, 240], id="three collapse"),
    ],
)
def test_launches_across_a_restart(connect, clock, advance, down_for, minutes):
    with connect() as cluster:
        cluster.submit(hourly())
    clock.advance(timedelta(minutes=down_for))
    advance(cluster := connect(), minutes=55)
    assert launched(cluster) == minutes


@pytest.mark.parametrize("room", [True, False], ids=["a child runs", "a child waits"])
def test_prohibit_overlap_skips_launches_and_does_not_make_them_up(cluster, advance, room):
    cluster.register_nodes([node("a")] if room else [])
    cluster.submit(hourly(prohibit_overlap=True))
    advance(cluster, minutes=150)
    cluster.register_nodes([node("a")])
    cluster.settle()
    report(cluster, cluster.node_allocations("a"), "complete")
    advance(cluster, minutes=30)
    assert launched(cluster) == [60, 180]


def test_a_stopped_job_launches_nothing_and_leaves_its_children(cluster, advance):
    cluster.register_nodes([node("a")])
    cluster.submit(hourly())
    advance(cluster, minutes=60)
    assert cluster.stop_job("cron") is None
    advance(cluster, minutes=150)
    cluster.start_job("cron")
    advance(cluster, minutes=30)
    assert launched(cluster) == [60, 240]
    cluster.stop_job("cron", purge=True)
    cluster.settle()
    assert (cluster.next_due(), [each.status for each in cluster.jobs()]) == (None, ["running"] * 2)


def test_an_overdue_launch_survives_a_new_version_and_runs_that(cluster, clock):
    cluster.submit(hourly())
    clock.advance(timedelta(minutes=61))
    run(cluster, hourly(fields={"priority": 70}))
    assert [each.priority for each in cluster.jobs(parent_id="cron")] == [70]


def test_the_schedule_follows_updates_and_reverts(cluster, advance):
    run(cluster, hourly(), hourly(crons=["10 * * * *"]))
    advance(cluster, minutes=65)
    cluster.revert_job("cron", 0)
    advance(cluster, minutes=60)
    assert launched(cluster) == [10, 120]


def test_namesakes_in_two_namespaces_keep_their_own_schedules(cluster, advance):
    cluster.apply_namespace(Namespace(name="team"))
    run(cluster, hourly(), hourly(fields={"namespace": "team"}))
    cluster.stop_job("cron")
    advance(cluster, hours=1)
    assert [each.namespace for each in cluster.jobs(namespace="*", parent_id="cron")] == ["team"]


def test_forced_launches_ignore_overlap_and_never_share_an_id(cluster, clock):
    cluster.submit(hourly(prohibit_overlap=True))
    forced = [cluster.force_launch("cron").job.id for _ in range(2)]
    assert forced == [f"cron/periodic-{START}", f"cron/periodic-{START + 1}"]
    cluster.settle()
    assert cluster.next_due() == clock.now() + timedelta(hours=1)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (job("cron"), "is not periodic"),
        (hourly(enabled=False), "is disabled"),
        (hourly(fields={"stop": True}), "is stopped"),
        (hourly(fields={"parameterized": Parameterized()}), "dispatch it"),
    ],
)
def test_what_cannot_be_forced(cluster, spec, words):
    cluster.submit(spec)
    with pytest.raises(Conflict, match=words):
        cluster.force_launch("cron")


def test_a_dispatched_child_has_the_payload_and_the_meta(cluster):
    cluster.register_nodes([node("a")])
    own = {"meta": {"size": "s", "team": "x"}}
    run(cluster, template(own, meta_required=["url"], meta_optional=["size"]))
    done = cluster.dispatch("task", meta={"url": "u", "size": "l"}, payload=b"\xff" * 16384)
    child = done.job
    assert re.fullmatch(f"task/dispatch-{START}-[0-9a-f]{{8}}", child.id)
    assert (child.name, child.parent_id, child.dispatched) == (child.id, "task", True)
    assert child.meta == {"url": "u", "size": "l", "team": "x"}
    assert (child, done.evaluation.triggered_by) == (cluster.job(child.id), "job-register")
    cluster.scale_job(child.id, "main", 2)
    cluster.settle()
    assert [each.job.payload for each in live(cluster, child.id)] == [b"\xff" * 16384] * 2
    assert cluster.evaluations("task") == []


def test_a_dispatch_may_set_a_priority_and_a_prefix(cluster):
    cluster.submit(template())
    done = cluster.dispatch("task", priority=80, id_prefix="night")
    assert done.job.id.startswith(f"task/dispatch-night-{START}-")
    assert done.job.priority == done.evaluation.priority == 80


@pytest.mark.parametrize(
    ("terms", "order", "words"),
    [
        ({"payload": "required"}, {}, "payload: is required"),
        ({"payload": "forbidden"}, {"payload": b"x"}, "payload: is forbidden"),
        ({}, {"payload": b"x" * 16385}, "at most 16,384 bytes"),
        ({}, {"payload": "text"}, "payload: must be bytes"),
        ({"meta_required": ["a", "b"]}, {"meta": {"a": ""}}, "lacks the required b"),
        ({"meta_optional": ["a"]}, {"meta": {"b": ""}}, "has b, but .* are: a"),
        ({"meta_optional": ["a"]}, {"meta": {"a": 1}}, "must be a string"),
        ({}, {"priority": 101}, "priority"),
        ({}, {"id_prefix": "a b"}, "id"),
        ({}, {"idempotency_token": "x" * 300}, "at most 255 bytes"),
    ],
)
def test_a_bad_dispatch_writes_nothing(cluster, terms, order, words):
    cluster.submit(template(**terms))
    index = cluster.index
    with pytest.raises(InvalidInput, match=words):
        cluster.dispatch("task", **order)
    assert cluster.index == index


@pytest.mark.parametrize(
    ("spec", "words"),
    [(job("task"), "is not parameterized"), (template({"stop": True}), "is stopped")],
)
def test_what_cannot_be_dispatched(cluster, spec, words):
    cluster.submit(spec)
    with pytest.raises(Conflict, match=words):
        cluster.dispatch("task")


def test_a_repeated_token_gives_the_same_child_while_that_exists(cluster):
    run(cluster, template(), job("other", type="batch", parameterized=Parameterized()))
    first = cluster.dispatch("task", idempotency_token="t").job
    index, again = cluster.index, cluster.dispatch("task", idempotency_token="t")
    assert (again.job, again.evaluation, cluster.index) == (first, None, index)
    assert cluster.dispatch("other", idempotency_token="t").job.parent_id == "other"
    assert cluster.dispatch("task").job.id != cluster.dispatch("task").job.id
    cluster.stop_job(first.id, purge=True)
    assert cluster.dispatch("task", idempotency_token="t").job.id != first.id


def test_dispatching_a_job_that_is_both_gives_a_periodic_child(cluster, advance):
    cluster.submit(hourly(fields={"parameterized": Parameterized(meta_optional=["a"])}))
    advance(cluster, hours=1)
    done = cluster.dispatch("cron", meta={"a": "1"}, payload=b"p")
    advance(cluster, hours=1)
    assert (cluster.jobs(parent_id="cron"), done.evaluation) == ([done.job], None)
    (grandchild,) = cluster.jobs(parent_id=done.job.id)
    assert launched(cluster, done.job.id) == [120]
    assert (grandchild.meta, grandchild.payload) == ({"a": "1"}, b"p")


def test_a_parent_counts_its_children(cluster):
    cluster.register_nodes([node("a", cpu=2000)])
    cluster.submit(template())
    first, *_ = (cluster.dispatch("task").job for _ in range(4))
    cluster.settle()
    report(cluster, live(cluster, first.id), "complete")
    with cluster._engine.snapshot() as snapshot:
        children = snapshot.children(snapshot.job("task"))
    assert (children.pending, children.running, children.dead) == (1, 2, 1)
