"""The change log, and following it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from steppe.control import subscription
from steppe.structs import Conflict, CSIVolume, InvalidInput, Namespace, Report
from support.cluster import job, live, node, report, run


def present(cluster):
    values = {
        "node": cluster.nodes(),
        "job": cluster.jobs(),
        "allocation": cluster.allocations(),
        "evaluation": cluster.evaluations(),
        "deployment": cluster.deployments(),
        "csi_volume": cluster.csi_volumes(),
    }
    return {(kind, each.id): each for kind, listed in values.items() for each in listed}


def replayed(commits, index):
    values = {}
    for event in (event for each in commits if each.index <= index for event in each.events):
        values[event.kind, event.key] = event.value
        if event.deleted:
            del values[event.kind, event.key]
    return values


def available(following):
    return list(iter(lambda: following.get(0), None))


def keys(commits):
    return [event.key for each in commits for event in each.events]


def test_the_log_gives_every_value_as_it_was_at_each_index(cluster):
    steps = [
        lambda: cluster.register_nodes([node("a", csi_plugins={"ebs": {}}), node("b")]),
        lambda: cluster.register_volume(CSIVolume(id="data", plugin_id="ebs")),
        lambda: run(cluster, job("web", 2), job("work", type="batch"), job("unstarted")),
        lambda: cluster.report(Report(each.id, "running", True) for each in live(cluster, "web")),
        lambda: cluster.tag_version("web", "gold"),
        lambda: run(cluster, job("web", 2, priority=60)),
        lambda: report(cluster, live(cluster, "work"), "complete"),
        lambda: cluster.drain_node("a"),
        cluster.settle,
        lambda: cluster.stop_job("unstarted"),
        lambda: cluster.stop_job("web", purge=True),
        cluster.settle,
        cluster.collect_garbage,
        lambda: cluster.deregister_volume("data"),
        lambda: [cluster.purge_node(name) for name in "ab"],
        cluster.settle,
        cluster.collect_garbage,
    ]
    then = {}
    for step in steps:
        step()
        then[cluster.index] = present(cluster)
    commits = cluster.commits(limit=1000)
    assert (cluster.allocations(), cluster.jobs()) == ([], [])
    for index, values in then.items():
        assert replayed(commits, index) == values


def test_what_is_kept_of_the_log_stays_readable_as_the_rest_is_trimmed(cluster, advance):
    cluster.register_nodes([node("a", simulated=True)])
    seen = {}
    for number in range(14):
        run(cluster, job("web", cpu=100 + number))
        advance(cluster, hours=5)
        kept = cluster.commits(limit=1000)
        assert [seen.setdefault(each.index, each) for each in kept] == kept
    assert kept[0].index > min(seen)


def test_a_commit_has_its_time_and_cause_and_a_deletion_the_last_value(cluster, clock):
    (stored,) = cluster.register_nodes([node("a")])
    cluster.purge_node("a")
    (commit,) = cluster.commits(stored.modify_index)
    assert (commit.index, commit.time, commit.cause) == (cluster.index, clock.now(), "deregister")
    assert [(each.value, each.deleted) for each in commit.events] == [(stored, True)]


def test_a_subscription_starts_now_and_resumes_from_its_index(cluster):
    cluster.submit(job("before"))
    names = [f"job{number}" for number in range(45)]
    with cluster.subscribe(kinds=["job"]) as first:
        for name in names:
            cluster.submit(job(name))
        got = [next(first) for _ in range(3)]
    assert first.get() is None
    with cluster.subscribe(first.index, kinds=["job"]) as second:
        assert keys(got + available(second)) == names
        assert second.index == cluster.index


def test_it_gives_only_what_is_committed(cluster):
    with cluster.subscribe(kinds=["job"]) as following:
        with suppress(ZeroDivisionError), cluster.batch():
            cluster.submit(job("undone"))
            with pytest.raises(Conflict, match="outside the batch"):
                following.get(0)
            raise ZeroDivisionError
        cluster.submit(job("done"))
        assert keys(available(following)) == ["done"]


def waiting(pool, following, monkeypatch):
    """Start reading on another thread, and return once that has found nothing."""
    asleep, wait = threading.Event(), following._stirred.wait
    monkeypatch.setattr(following._stirred, "wait", lambda span: asleep.set() or wait(span))
    future = pool.submit(next, following, None)
    assert asleep.wait(60)
    return future


def test_it_sees_what_another_process_writes(connect, monkeypatch):
    reader, writer = connect(), connect()
    with ThreadPoolExecutor(1) as pool, reader.subscribe() as following:
        future = waiting(pool, following, monkeypatch)
        writer.apply_namespace(Namespace(name="team"))
        assert keys([future.result(60)]) == ["team"]


@pytest.mark.parametrize("event", ["a commit", "closing it", "closing the cluster"])
def test_a_waiting_reader_is_woken_without_polling(connect, monkeypatch, event):
    monkeypatch.setattr(subscription, "POLL", 100)
    cluster = connect()
    with ThreadPoolExecutor(1) as pool, cluster.subscribe() as following:
        future = waiting(pool, following, monkeypatch)
        if event == "a commit":
            cluster.submit(job("web"))
        else:
            (following if event == "closing it" else cluster).close()
        assert (future.result(60) is not None) == (event == "a commit")


def test_falling_behind_the_log_is_a_conflict_and_never_a_gap(cluster, advance):
    slow, quiet = cluster.subscribe(), cluster.subscribe(kinds=["node"])
    run(cluster, job("web", 0))
    cluster.collect_garbage()
    advance(cluster, hours=23, minutes=55)
    assert (cluster.commits(slow.index) != [], quiet.get(0)) == (True, None)
    advance(cluster, minutes=5)
    for read in (slow.get, lambda: cluster.subscribe(slow.index), lambda: cluster.commits(1)):
        with pytest.raises(Conflict, match="no longer kept"):
            read()
    (stored,) = cluster.register_nodes([node("a")])
    assert keys(available(quiet)) == keys(available(cluster.subscribe(0))) == [stored.id]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"since": -1}, "since: must be from 0"),
        ({"since": "3"}, "whole number"),
        ({"kinds": ["jobs"]}, "must be one of"),
        ({"kinds": [None]}, "must be one of"),
        ({"kinds": "job"}, r'such as \["job"\]'),
    ],
)
@pytest.mark.parametrize("method", ["subscribe", "commits"])
def test_bad_arguments(cluster, method, arguments, words):
    with pytest.raises(InvalidInput, match=words):
        getattr(cluster, method)(**arguments)


def test_a_limit_must_be_positive(cluster):
    with pytest.raises(InvalidInput, match="limit: must be 1 or more"):
        cluster.commits(limit=-1)


def test_an_index_that_was_never_committed_is_a_conflict(cluster):
    for follow in (cluster.subscribe, cluster.commits):
        with pytest.raises(Conflict, match="never reached"):
            follow(cluster.index + 1)
    with cluster.batch(), pytest.raises(Conflict, match="outside the batch"):
        cluster.subscribe()


def test_it_reads_no_further_ahead_than_one_large_commit(cluster, monkeypatch):
    monkeypatch.setattr("steppe.control.subscription._EVENTS_IN_PAGE", 5)
    with cluster.subscribe() as subscription:
        for batch in range(3):
            cluster.register_nodes(node(f"n{batch}-{number}") for number in range(5))
        for _ in range(3):
            assert (len(subscription.get(0).events), len(subscription._ready)) == (5, 0)
        assert (subscription.get(0), subscription.index) == (None, cluster.index)
