"""The audit finds each kind of fault, and none in a sound store."""

import sqlite3
from contextlib import closing

import pytest

from steppe import mock
from steppe.control import Cluster
from steppe.state import StateStore
from steppe.structs import CSIVolume, DeviceRequest, Network, Port
from support.cluster import csi, gpus, job, live, node, run

pytestmark = pytest.mark.sqlite


@pytest.fixture
def path(tmp_path):
    with Cluster.open(tmp_path / "s.db") as cluster:
        cluster.register_nodes([node("a", devices=gpus(1), csi_plugins={"ebs": {}})])
        cluster.register_volume(CSIVolume(id="data", plugin_id="ebs"))
        group = csi("data") | {"networks": [Network(ports=[Port("http", 80)])]}
        run(cluster, job("web", cpu=3000, devices=[DeviceRequest("gpu")], group=group))
        run(cluster, job("waiting", cpu=3000))
        assert cluster.check() == []
    return tmp_path / "s.db"


def test_a_second_copy_of_an_allocation_overbooks_all_that_it_holds(path):
    with StateStore(path) as store:
        (alloc,) = live(store, "web")
        same = {"job": alloc.job, "group": "main", "resources": alloc.resources}
        store.upsert_alloc(mock.alloc(node_id=alloc.node_id, **same))
        found = "\n".join(map(str, store.check()))
    for words in [
        "cpu: 6000 booked, but it has 4000",
        "port 192.0.2.1 80: 2 booked",
        "device nvidia/gpu/A100 a-A100-0: 2000 booked",
        "volume data in default: 2 writers",
        "web.main[0] in default: is placed 2 times",
    ]:
        assert words in found


def test_starting_on_releasing_room_without_waiting_is_a_fault(path):
    with StateStore(path) as store:
        (alloc,) = live(store, "web")
        same = {"node_id": alloc.node_id, "resources": alloc.resources}
        store.upsert_alloc(mock.alloc(desired_status="stop", **same))
        assert "cpu: 6000 may be in use at once" in "\n".join(map(str, store.check()))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("DELETE FROM steppe_usage", "recorded use is not the sum"),
        ("DELETE FROM steppe_claims", "claim on data is misrecorded"),
        ("UPDATE steppe_nodes SET body = x'c1'", "a row of the store is damaged"),
        ("UPDATE steppe_allocs SET node_key = 0", "indexed under another node"),
        ("DELETE FROM steppe_specs", "job version is missing"),
        ("UPDATE steppe_allocs SET metrics = spec", "placement metrics are missing"),
        ("UPDATE steppe_jobs SET live = 7", "number of live allocations is misrecorded"),
        ("DELETE FROM steppe_evals", "evaluation is missing"),
        ("UPDATE steppe_jobs SET status = 'dead'", "recorded as dead, but is running"),
        ("UPDATE steppe_allocs SET client_status = 'running'", "summary: does not match"),
        ("UPDATE steppe_allocs SET client_status = 'failed'", "does not match its statuses"),
    ],
)
def test_damage_to_the_tables_is_found(path, damage, words):
    with closing(sqlite3.connect(path)) as link, link:
        link.execute(damage)
    with StateStore(path) as store:
        assert words in "\n".join(map(str, store.check()))
