"""A store that any release wrote opens whole. A failure here is mended in the code, never in
tests/stores/, whose records `zcat` shows. With `--postgres` each is restored there."""

import gzip
import json
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from steppe.control import Cluster, ManualClock
from steppe.state.db import schema
from stores.record import differences, record
from support.cluster import job, live, node, placed, report, run

STORES = Path(__file__).parents[1] / "stores"
FORMATS = range(5, schema.VERSION + 1)


def unpacked(version, folder):
    file = folder / "released.db"
    file.write_bytes(gzip.decompress((STORES / f"format-{version}.db.gz").read_bytes()))
    return file


@pytest.fixture(params=FORMATS)
def version(request):
    return request.param


@pytest.fixture
def recorded(version):
    return json.loads(gzip.decompress((STORES / f"format-{version}.json.gz").read_bytes()))


@pytest.fixture
def clock(recorded):
    return ManualClock(datetime.fromisoformat(recorded["time"]))


@pytest.fixture(params=[pytest.param("opened", marks=pytest.mark.sqlite), "restored"])
def cluster(request, version, clock, tmp_path):
    file, restoring = unpacked(version, tmp_path), request.param == "restored"
    location = ":memory:" if restoring else file
    with Cluster.open(location, create=restoring, clock=clock, seed=2) as cluster:
        if restoring:
            cluster.restore_snapshot(file)
        yield cluster


def test_it_reads_as_it_did_and_passes_the_audit(cluster, recorded):
    assert list(differences(recorded["reads"], record(cluster))) == []
    assert cluster.check() == []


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


@pytest.mark.sqlite
def test_the_tables_change_only_with_the_version(tmp_path):
    def layout(file):
        with closing(sqlite3.connect(file)) as database:
            rows = database.execute("SELECT name, sql FROM sqlite_master")
            return {name: " ".join((sql or "").split()) for name, sql in rows}

    Cluster.open(tmp_path / "new.db").close()
    assert layout(tmp_path / "new.db") == layout(unpacked(schema.VERSION, tmp_path))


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
