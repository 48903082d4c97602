"""What a process keeps between its transactions."""

import gc
import weakref

import pytest

from steppe.control import Cluster
from steppe.structs import (
    Constraint,
    DeviceRequest,
    Namespace,
    Network,
    NotFound,
    Port,
    SchedulerConfig,
)
from support.caches import assert_caches_are_true
from support.cluster import gpus, job, node, placed, run


@pytest.fixture
def cluster(tmp_path):
    with Cluster.open(tmp_path / "s.db") as opened:
        yield opened


def test_another_process_s_write_is_seen_at_once(cluster, tmp_path):
    cluster.register_nodes([node("a")])
    cluster.submit(job("web", 1))
    assert cluster.job("web").status == "pending"
    with pytest.raises(NotFound):
        cluster.namespace("lab")
    with Cluster.open(tmp_path / "s.db") as other:
        other.apply_namespace(Namespace(name="lab"))
        other.settle()
    assert (cluster.job("web").status, cluster.namespace("lab").name) == ("running", "lab")
    assert (cluster.settle(), placed(cluster, "web")) == (0, {"a": 1})


def test_a_batch_that_fails_is_forgotten_though_another_takes_its_index(cluster, tmp_path):
    def fail():
        with cluster.batch():
            cluster.submit(job("lost"))
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    with Cluster.open(tmp_path / "s.db") as other:
        other.submit(job("kept"))
    with pytest.raises(NotFound):
        cluster.job("lost")
    with cluster._engine.snapshot() as snapshot:
        assert_caches_are_true(snapshot)


def test_an_outdated_fleet_is_freed_without_the_cycle_collector(cluster):
    cluster.set_scheduler_config(SchedulerConfig(algorithm="fragmentation"))
    cluster.register_nodes([node("a", devices=gpus(2))])
    ports = [Port("http"), Port("admin", host_network="${meta.network}")]
    rules = [Constraint("${node.datacenter}", "=", "dc1")]
    gpu = [DeviceRequest("gpu", millicores=500)]
    gc.disable()
    try:
        run(cluster, job("fits", devices=gpu, constraints=rules))
        run(cluster, job("waits", group={"networks": [Network(ports=ports)]}))
        old = weakref.ref(cluster._engine._columns.fleet)
        cluster.register_nodes([node("b")])
        run(cluster, job("next"))
        assert (placed(cluster, "fits"), old()) == ({"a": 1}, None)
    finally:
        gc.enable()


def test_a_job_that_has_left_the_cache_is_not_taken_for_a_new_one(cluster):
    with cluster.batch(), cluster._engine.transaction() as tx:
        for name, count in [("a", 1), ("b", 1), ("a", 2), ("c", 1), ("b", 2)]:
            cluster.submit(job(name, count))
            tx.cached.clear()  # as a long batch would
    assert [(each.id, each.version) for each in cluster.jobs()] == [("a", 1), ("b", 1), ("c", 0)]
