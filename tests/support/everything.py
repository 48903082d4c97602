"""A small store with a row in every table, and nearly every kind of value."""

from datetime import timedelta

from steppe.control import Cluster, ManualClock, SimulatedProvider
from steppe.structs import (
    Affinity,
    After,
    Capability,
    CapacityConfig,
    CapacityRequest,
    Constraint,
    CSIVolume,
    DeviceRequest,
    DisconnectStrategy,
    HostVolume,
    JobSource,
    Namespace,
    Network,
    NodePool,
    Parameterized,
    Periodic,
    Port,
    Report,
    Resources,
    Spread,
    SpreadTarget,
    TopologyRule,
    UpdateStrategy,
    UsagePolicy,
    VolumeRequest,
)

from .capacity import array, of
from .cluster import csi, gpus, job, live, node, report, run
from .queues import FABRIC, configure, gang, gpu_node, queue, task


def build(location, clock=None, *, large=False):
    """A large one adds ports, tiles, a canary, an eviction, a reservation and a silent node."""
    clock = clock or ManualClock()
    cluster = Cluster.open(location, clock=clock, seed=1)
    more = (_hardware, _rollout, _troubles) if large else ()
    usual = _collected, _fleet, _services, _launches, _queued, _arrays, _batch_work, _resized
    for step in (*usual, *more):
        step(cluster)
        clock.advance(timedelta(seconds=10))
        cluster.settle()
    return cluster


def _collected(cluster):
    cluster.submit(job("bygone", 0, type="batch"))
    cluster.settle()
    cluster.collect_garbage()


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


def _batch_work(cluster):
    cluster.create_token("user", user="ann", namespaces=["lab"], ttl=timedelta(days=30))
    cluster.apply_node_pool(NodePool(name="sweeps"))
    cluster.register_nodes([gpu_node("worn", 2, pool="sweeps")])
    cluster.disable_device("worn", cluster.node("worn").devices[0].instances[0].id, message="hot")
    cluster.book_window(["worn"], start=cluster.now() + timedelta(days=1), duration=timedelta(1))
    limits = {"max_concurrent": 2, "max_run_duration": timedelta(hours=5)}
    run(cluster, job("sweep", 5, type="batch", node_pool="sweeps", group=limits))
    done, cancelled = live(cluster, "sweep")
    report(cluster, [done], "complete")
    cluster.cancel_allocation(cancelled.id)
    cluster.settle()
    cluster.hold_job("sweep")
    run(cluster, job("summary", type="batch", after=[After("sweep"), After("bygone")]))


def _resized(cluster):
    (name,) = (grown := live(cluster, "sweep")[0]).resources.tasks
    cluster.resize(grown.id, {name: Resources(cpu=1200, memory=1200)})


def _hardware(cluster):
    cards = gpus(1, vendor="intel", name="Max", attributes={"memory": "48 GiB", "tiles": "2"})
    cluster.register_nodes([node("tiled", datacenter="edge", pool="spare", devices=cards)])
    ports = [Port(label="http", to=80), Port(label="admin", static=9000)]
    group = {"networks": [Network(ports=ports)]}
    rules = {
        "constraints": [Constraint("${node.unique.name}", "!=", "old")],
        "affinities": [Affinity("${node.datacenter}", "=", "edge")],
        "spreads": [Spread(attribute="${node.datacenter}", targets=[SpreadTarget("edge", 100)])],
    }
    config = {"args": ["-n", 1, 0.5, True, None], "nested": {"a": {}}}
    tile = [DeviceRequest("gpu", tiles=1)]
    run(cluster, job("tile", devices=tile, config=config, group=group, node_pool="spare", **rules))


def _rollout(cluster):
    update = {"update": UpdateStrategy(canary=1, auto_revert=True)}
    run(cluster, job("api", datacenters=["dc1"], group=update))
    cluster.report([Report(each.id, "running", True) for each in live(cluster, "api")])
    run(cluster, job("api", datacenters=["dc1"], group=update, config={"image": "2"}))


def _troubles(cluster):
    cluster.register_nodes([node(name, datacenter=name, pool="spare") for name in ("far", "tight")])
    patient = {"disconnect": DisconnectStrategy(lost_after=timedelta(hours=2))}
    run(cluster, job("remote", datacenters=["far"], node_pool="spare", group=patient))
    report(cluster, live(cluster, "remote"), "running")
    cluster.set_node_status("far", "disconnected")

    tight = {"cpu": 3000, "datacenters": ["tight"], "node_pool": "spare"}
    run(cluster, job("meek", priority=10, **tight))
    run(cluster, job("urgent", type="system", priority=90, **tight))

    cluster.apply_node_pool(NodePool(name="racks"))
    cluster.register_nodes([gpu_node("pod", 2, pool="racks", meta={"block": "b", "rack": "r"})])
    cluster.apply_queues([queue("c", 2, node_pool="racks", reserve_after=timedelta(seconds=5))])
    run(cluster, task("first", "c", node_pool="racks", max_runtime=timedelta(hours=1)))
    rack = {"topology": TopologyRule("fabric", required="rack")}
    run(cluster, gang("starved", "c", 1, 2, node_pool="racks", group=rack))
