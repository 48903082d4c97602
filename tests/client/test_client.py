import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from inspect import signature

import attrs
import pytest

from steppe import mock
from steppe.client.caller import USUAL_TIMEOUTS
from steppe.control.doors.catalog import ClusterCatalog
from steppe.control.doors.operation import Effect, operations_of
from steppe.structs import Conflict, InvalidJob, NotFound, Report, StoreError, TimedOut


def test_it_gives_the_values_that_the_cluster_does(client, cluster):
    client.register_nodes(mock.node() for _ in range(3))
    job = client.submit(mock.job()).job
    client.settle()
    allocs = client.allocations(job.id)
    assert allocs == cluster.allocations(job.id) != []
    assert len({id(each.job) for each in allocs}) == 1
    assert client.report([Report(allocs[0].id, "running")]) == []
    assert client.nodes() == cluster.nodes()
    assert client.index == cluster.index
    assert client.capacity.config() == cluster.capacity.config()


def test_it_waits_by_default_as_long_as_the_cluster_does():
    known = operations_of(ClusterCatalog)
    waits = {n: each for n, each in known.items() if each.effect is Effect.WAITS}
    usual = {n: signature(each.function).parameters["timeout"].default for n, each in waits.items()}
    assert {name: each for name, each in usual.items() if each is not None} == USUAL_TIMEOUTS


def test_errors_keep_their_fields(client, cluster):
    job = client.submit(mock.job()).job
    for kind, call in [
        (NotFound, lambda door: door.job("nope", namespace="default")),
        (Conflict, lambda door: door.submit(job, check_index=999)),
        (InvalidJob, lambda door: door.submit(attrs.evolve(job, priority=-4))),
        (InvalidJob, lambda door: door.submit(attrs.evolve(job, priority="high"))),
        (TimedOut, lambda door: door.wait_for_change(999, kinds=["job"], timeout=0.01)),
    ]:
        told = []
        for door in (client, cluster):
            with pytest.raises(kind) as caught:
                call(door)
            told.append((caught.type, str(caught.value), vars(caught.value)))
        assert told[0] == told[1]


def test_a_subscription_wakes_for_its_kinds_and_ends_with_its_client(client):
    subscription = client.subscribe(kinds=["job"])
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(subscription.get)
        client.register_nodes([mock.node()])
        job = client.submit(mock.job()).job
        assert [each.key for each in waiting.result(30).events] == [job.id]
        rest = pool.submit(list, subscription)
        client.close()
        assert all(e.kind == "job" for commit in rest.result(30) for e in commit.events)
    with pytest.raises(StoreError, match="is closed"):
        client.nodes()


def test_a_wait_outlasts_the_collection_of_one_of_its_jobs(client, cluster):
    first, second = (client.submit(mock.batch_job()).job.id for _ in "12")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(client.wait, [first, second], timeout=30)
        client.stop_job(first)
        client.settle()
        client.collect_garbage()
        assert cluster.find_job(first) is None
        client.stop_job(second)
        assert waiting.result() == {first: "cancelled", second: "cancelled"}


def test_local_members_say_why_they_are_missing(client):
    with pytest.raises(AttributeError, match="no lock is held across a network"):
        client.batch()
    with pytest.raises(AttributeError, match="provider"):
        client.capacity.scale(None)


def test_it_imports_neither_numpy_nor_sqlalchemy(server, cluster):
    cluster.register_nodes([mock.node()])
    cluster.submit(mock.job())
    script = f"""if True:
        import sys
        from steppe.client import Client
        client = Client({server.url!r})
        (job,) = client.jobs()
        client.totals(), client.job_diffs(job.id), client.explain(job.id), client.commits()
        assert not {{"numpy", "sqlalchemy"}} & sys.modules.keys()
    """
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
