"""Short ways to build GPU nodes, queues and their jobs."""

from collections import Counter

import attrs

from steppe.structs import Allotment, DeviceRequest, Gang, Level, Queue, Topology

from .cluster import gpus, job, live, node

FABRIC = Topology(name="fabric", levels=[Level("block", "block"), Level("rack", "rack")])


def gpu_node(name, cards=8, **fields):
    fields = {"cpu": 64_000, "memory": 262_144, "simulated": True} | fields
    return node(name, devices=gpus(cards) if cards else [], **fields)


def add_nodes(cluster, *cards, **fields):
    cluster.register_nodes([gpu_node(f"n{at}", n, **fields) for at, n in enumerate(cards, 1)])


def queue(name, quota=0, *, limit=-1, weight=1, **fields):
    return Queue(name=name, gpu=Allotment(quota=quota, limit=limit, weight=weight), **fields)


def task(name, in_queue, cards=1, count=1, *, millicores=None, **fields):
    devices = [DeviceRequest("gpu", cards, millicores=millicores)] if cards else []
    fields = {"type": "batch", "cpu": 100} | fields
    return job(name, count, devices=devices, queue=in_queue, **fields)


def gang(name, in_queue, cards, count, *, least=None, group=None, **fields):
    group = {"min_count": least} | (group or {})
    return task(name, in_queue, cards, count, group=group, **{"gang": Gang()} | fields)


def configure(cluster, **fields):
    cluster.set_scheduler_config(attrs.evolve(cluster.scheduler_config(), **fields))


def counts(cluster, *job_ids):
    return [len(live(cluster, each)) for each in job_ids]


def waiting(cluster, job_id):
    """Why it waits, from its one blocked evaluation."""
    (blocked,) = cluster.evaluations(job_id, status="blocked")
    return blocked.waiting


def evicted(cluster):
    return Counter(a.job_id for a in cluster.allocations() if a.desired_status == "evict")


def figure(cluster, name, resource="gpu"):
    return {
        each.queue.name: getattr(each.resources[resource], name) for each in cluster.queue_status()
    }
