"""A small store with a row in every table, and nearly every kind of value."""

from datetime import timedelta

from steppe.control import Cluster, ManualClock, SimulatedProvider
from steppe.structs import (
    Capability,
    CapacityConfig,
    CapacityRequest,
    CSIVolume,
    HostVolume,
    JobSource,
    Namespace,
    NodePool,
    Parameterized,
    Periodic,
    Report,
    UsagePolicy,
    VolumeRequest,
)

from .capacity import array, of
from .cluster import csi, job, live, node, report, run
from .queues import FABRIC, configure, gang, gpu_node, queue, task


def build(location, clock=None):
    clock = clock or ManualClock()
    cluster = Cluster.open(location, clock=clock, seed=1)
    for step in (_fleet, _services, _launches, _queued, _arrays):
        step(cluster)
        clock.advance(timedelta(seconds=10))
        cluster.settle()
    return cluster


def _fleet(cluster):
    cluster.apply_namespace(Namespace(name="lab"))
    cluster.apply_node_pool(NodePool(name="spare"))
    host = node("host", cpu=16_000, csi_plugins={"ebs": {}}, heartbeat_ttl="1h")
    cards = gpu_node("cards", 4, datacenter="gpu", meta={"block": "b", "rack": "r"})
    cluster.register_nodes([host, cards, node("old", pool="spare")])
    cluster.drain_node("old")
    modes = [Capability("single-node-writer")]
    cluster.register_volume(CSIVolume(id="data", plugin_id="ebs", capabilities=modes))
    cluster.register_volume(HostVolume(name="scratch", node_id="host", path="/srv"))


def _services(cluster):
    here = {"datacenters": ["dc1"]}
    sticky = VolumeRequest(name="s", type="host", source="scratch", sticky=True)
    cluster.submit(job("web", 2, **here), source=JobSource(source='job "web" {}'))
    run(cluster, job("db", group=csi("data")), job("cache", group={"volumes": {"s": sticky}}))
    cluster.report([Report(each.id, "running", True) for each in live(cluster, "web")])
    cluster.tag_version("web", "gold")
    cluster.scale_job("web", "main", 3, message="more")
    run(cluster, job("logs", type="system", cpu=10, **here), job("giant", cpu=10**6))
    run(cluster, job("étude", type="batch", namespace="lab", **here))
    report(cluster, live(cluster, "db"), "failed")


def _launches(cluster):
    cluster.submit(job("cron", type="batch", periodic=Periodic(crons=["@daily"])))
    cluster.submit(job("task", type="batch", parameterized=Parameterized()))
    cluster.dispatch("task", payload=b"\0\xff", idempotency_token="once")


def _queued(cluster):
    cluster.apply_queues([queue("a", 2), queue("b", 2)], topologies=[FABRIC])
    configure(cluster, usage=UsagePolicy())
    run(cluster, task("half", "a", millicores=500), gang("pair", "b", 1, 2))
    run(cluster, gang("large", "a", 1, 4))


def _arrays(cluster):
    cluster.capacity.apply(CapacityConfig(arrays=[array("htc", max_count=2)]))
    cluster.capacity.allocate(CapacityRequest(id="held", node_count=1, constraints=of("htc")))
    cluster.capacity.scale(SimulatedProvider(cluster, boot_delay=timedelta(minutes=5)))
