"""Short ways to build nodes and jobs for a `Cluster`."""

from collections import Counter

from steppe.structs import (
    Job,
    Report,
    Resources,
    Task,
    TaskGroup,
    VolumeRequest,
    nodes_from_entries,
)


def node(name, **fields):
    size = {"cpu": 4000, "cores": 4, "memory": 8192, "disk": 100_000}
    return nodes_from_entries([{"name": name} | size | fields])[0]


def gpus(count, **fields):
    return [{"vendor": "nvidia", "type": "gpu", "name": "A100", "count": count} | fields]


def job(name, count=1, *, cpu=1000, config=None, devices=(), group=None, **fields):
    resources = Resources(cpu=cpu, memory=256, devices=devices)
    task = Task(name="app", driver="exec", config=config or {}, resources=resources)
    groups = [TaskGroup(name="main", count=count, tasks=[task], **(group or {}))]
    return Job(id=name, groups=groups, **fields)


def csi(source, mode="single-node-writer"):
    modes = {"access_mode": mode, "attachment_mode": "file-system"}
    return {"volumes": {source: VolumeRequest(name=source, type="csi", source=source, **modes)}}


def run(cluster, *jobs):
    for each in jobs:
        cluster.submit(each)
    cluster.settle()


def live(cluster, job_id):
    return [each for each in cluster.allocations(job_id) if not each.terminal]


def placed(cluster, job_id):
    return Counter(each.node_name for each in live(cluster, job_id))


def report(cluster, allocs, status):
    cluster.report(Report(each.id, status) for each in allocs)
    cluster.settle()


def propose(cluster, evaluation):
    worker = cluster._worker
    with worker.engine.snapshot() as snapshot:
        return worker.propose(worker.context(snapshot, evaluation, worker.engine.clock.now()))


def planned(cluster, spec):
    return propose(cluster, cluster.submit(spec).evaluation)


def commit(cluster, plan):
    with cluster._engine.transaction() as tx:
        return cluster._worker.apply(tx, plan)


def compete(cluster, name):
    """What each of several rivals does to one store."""
    cluster.register_nodes([node("a"), node("b")])
    for number in range(5):
        run(cluster, job("shared", 2, cpu=500, priority=90), job(f"{name}-{number}", cpu=500))
