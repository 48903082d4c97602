"""A store that any release wrote opens whole. A failure here is mended in the code, never in
tests/stores/, whose records `zcat` shows."""

import sqlite3
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from steppe.control import Cluster, ManualClock
from steppe.state.db import schema
from stores import samples
from stores.record import differences, record
from support.cluster import job, live, node, placed, report, run

FORMATS = range(schema.OLDEST_VERSION, schema.VERSION + 1)


@pytest.fixture(params=FORMATS)
def version(request):
    return request.param


@pytest.fixture
def recorded(version):
    return samples.recorded(version)


@pytest.fixture
def clock(recorded):
    return ManualClock(datetime.fromisoformat(recorded["time"]))


@pytest.fixture(params=["opened", "restored"])
def cluster(request, version, clock, tmp_path):
    restoring = request.param == "restored"
    location = ":memory:" if restoring else samples.sample(request, version)
    with Cluster.open(location, create=restoring, clock=clock, seed=2) as cluster:
        if restoring:
            cluster.restore_snapshot(samples.unpacked(version, tmp_path))
        yield cluster


def test_it_reads_as_it_did_and_passes_the_audit(cluster, recorded):
    found = {name: each for name, each in record(cluster).items() if name in recorded["reads"]}
    assert list(differences(recorded["reads"], found)) == []
    assert cluster.check() == []


def test_the_ledger_has_every_allocation_that_the_store_has(cluster):
    assert_the_ledger_agrees(cluster)


@pytest.mark.sqlite
def test_the_migration_reads_each_kind_of_allocation_for_the_ledger(tmp_path):
    with closing(sqlite3.connect(file := samples.unpacked(5, tmp_path))) as raw, raw:
        raw.execute("UPDATE allocs SET phase = 2, client_status = 'complete' WHERE phase = 0")
    with Cluster.open(file) as cluster:
        assert_the_ledger_agrees(cluster)
        assert any(each.end_time and each.gpus for each in cluster.ledger())


def assert_the_ledger_agrees(cluster):
    entries, allocs = {e.alloc_id: e for e in cluster.ledger()}, cluster.allocations(namespace="*")
    assert any(each.terminal for each in allocs)
    for alloc in allocs:
        own, job = entries[alloc.id], alloc.job
        assert (own.cpu, own.memory, sum(own.gpus.values())) == alloc.charge
        assert (own.end_time is not None) == alloc.terminal
        assert own.outcome == alloc.outcome or alloc.client_status == "lost"
        terms = own.namespace, own.queue, own.priority, own.time_limit, own.preemptible, own.gang
        wanted = job.namespace, job.queue, job.priority, alloc.time_limit, job.evictable
        assert terms == (*wanted, job.gang is not None)
        assert (own.submit_time, own.type) == (job.submit_time, job.type)


def test_new_and_blocked_work_is_placed(cluster):
    cluster.register_nodes([node("new", datacenter="new", cpu=10**6 + 1000)])
    run(cluster, job("later", datacenters=["new"]))
    assert (placed(cluster, "later"), placed(cluster, "giant")) == ({"new": 1}, {"new": 1})
    assert cluster.check() == []


def test_what_was_under_way_goes_on(cluster, clock):
    (canary,) = (each for each in live(cluster, "api") if each.canary)
    cluster.set_deployment_health(canary.deployment_id, {canary.id: True})
    cluster.promote_deployment(canary.deployment_id)
    report(cluster, cluster.allocations("meek"), "complete")
    assert [each.id for each in live(cluster, "api")] == [canary.id]

    cluster.stop_job("first")
    cluster.settle()
    assert placed(cluster, "starved") == {"pod": 2}

    clock.advance(timedelta(hours=2))
    cluster.settle()
    assert cluster.node("host").status == "down"
    assert [each.client_status for each in cluster.allocations("remote")] == ["lost"]
    assert cluster.check() == []


@pytest.mark.parametrize(
    ("found", "told"),
    [
        pytest.param({"cpu": 1, "meta": {}, "gpu": 0}, [], id="a new field"),
        pytest.param({"mhz": 1, "meta": {}}, [".cpu is gone"], id="a renamed field"),
        pytest.param({"cpu": 2, "meta": {}}, [".cpu was 1, and is 2"], id="another default"),
        pytest.param({"cpu": 1, "meta": {"a": ""}}, [".meta.a is new"], id="a new key"),
    ],
)
def test_only_a_new_field_is_no_difference(found, told):
    kind = {"$class": "Node"}
    assert list(differences(kind | {"cpu": 1, "meta": {}}, kind | found)) == told
