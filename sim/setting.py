"""The copy of a cluster that a simulation runs on, and the jobs that stand for its workload."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from datetime import timedelta

import attrs

from ..capacity.buckets import templates
from ..control import Cluster, ManualClock
from ..structs import (
    Arrival,
    Constraint,
    DeviceRequest,
    EphemeralDisk,
    Gang,
    Job,
    JobType,
    Namespace,
    Resources,
    Task,
    TaskGroup,
    limits,
)
from ..structs.cards import WHOLE_DEVICE
from ..structs.duration import format_duration
from ..structs.faults import Faults, brief, suggest
from ..structs.frozen import amended
from ..structs.job_validation import prepare_job
from ..structs.policy_validation import at_least
from ..structs.settings import ALL_POOLS
from ..structs.typecheck import require_type
from .variant import Variant

NAMESPACE = "steppe-simulation"
LONGEST = timedelta(days=36_500)
_MOST_FAULTS = 20


def check(workload: Sequence[Arrival], variant: Variant, seed: int) -> None:
    require_type(variant, Variant, "the variant")
    require_type(workload, Sequence[Arrival], "the workload")
    require_type(seed, int, "the seed")
    at = Faults()
    if not (math.isfinite(variant.compress) and variant.compress > 0):
        at.add("compress", f"must be a number above 0, got {variant.compress}")
    elif max((e.submit.total_seconds() for e in workload), default=0) / variant.compress > (
        LONGEST.total_seconds()
    ):
        at.add("compress", f"leaves the last arrival more than {LONGEST.days:,} days away")
    at_least(at, "boot_delay", variant.boot_delay)
    at_least(at, "repair_time", variant.repair_time)
    if variant.mean_time_to_failure is not None:
        at_least(at, "mean_time_to_failure", variant.mean_time_to_failure, timedelta(seconds=1))
    at.raise_any("the variant")
    for here, arrival in at.each("", workload):
        if len(at.found) < _MOST_FAULTS:
            _check_arrival(here, arrival)
    at.raise_any("the workload")


def _check_arrival(at: Faults, arrival: Arrival) -> None:
    at_least(at, "submit", arrival.submit)
    at_least(at, "duration", arrival.duration)
    at.refuse(arrival.duration > LONGEST, "duration", f"must be at most {LONGEST.days:,} days")
    at.between("count", arrival.count, 1, limits.ALLOCS_IN_JOB)
    at.between("gpus", arrival.gpus, 0)
    at.between("millicores", arrival.millicores, 1, WHOLE_DEVICE)


def copy_of(cluster: Cluster, variant: Variant, seed: int, clock: ManualClock) -> Cluster:
    copy = cluster.fork(simulate=True, clock=clock)
    try:
        copy._worker.seed = seed
        _vary(copy, variant)
        _check_boot_delay(copy, variant.boot_delay)
    except BaseException:
        copy.close()
        raise
    return copy


def _check_boot_delay(cluster: Cluster, delay: timedelta) -> None:
    faults = Faults()
    for array in cluster.capacity.config().arrays:
        if delay > array.boot_timeout:
            limit = f'the boot_timeout of array "{array.name}"'
            words = f"is above {limit} ({format_duration(array.boot_timeout)})"
            faults.add("boot_delay", f"{words}, so none of its nodes would ever start")
    faults.raise_any("the variant")


def _vary(cluster: Cluster, variant: Variant) -> None:
    cluster.apply_namespace(Namespace(name=NAMESPACE))
    cluster.register_nodes(amended(n, simulated=True, heartbeat_ttl=None) for n in variant.nodes)
    if variant.capacity:
        cluster.capacity.apply(variant.capacity)
    if variant.queues or variant.topologies:
        cluster.apply_queues(variant.queues, topologies=variant.topologies)
    if variant.algorithm:
        config = cluster.scheduler_config()
        cluster.set_scheduler_config(attrs.evolve(config, algorithm=variant.algorithm))
        for pool in (each for each in cluster.node_pools() if each.algorithm):
            cluster.apply_node_pool(attrs.evolve(pool, algorithm=None))


def jobs_for(cluster: Cluster, workload: Sequence[Arrival]) -> list[Job]:
    """Ready to be stored. In a cluster with no queues, the name of one is only a label."""
    with cluster._engine.snapshot() as snapshot:
        tree, default = snapshot.queue_tree(), snapshot.scheduler_config().default_queue
    faults, driver = Faults(), _commonest_driver(cluster)
    for name in dict.fromkeys(each.queue for each in workload if each.queue and tree.pools):
        if name not in tree.pools and len(faults.found) < _MOST_FAULTS:
            faults.add("queue", f'there is no queue "{brief(name)}"{suggest(name, tree.pools)}')
        elif any(each.parent == name for each in tree.queues.values()):
            faults.add("queue", f'queue "{name}" has children, so it takes no jobs')
    faults.raise_any("the workload")
    alike: dict[Hashable, Job] = {}
    jobs = []
    for number, arrival in enumerate(workload):
        kind = _kind(arrival)
        if kind not in alike:
            queue = (arrival.queue or default) if tree.pools else ""
            alike[kind] = _job(arrival, driver, queue, tree.pools.get(queue, ALL_POOLS))
        jobs.append(amended(alike[kind], id=(name := f"job-{number:07}"), name=name))
    return jobs


def _kind(each: Arrival) -> Hashable:
    asks = each.count, each.cpu, each.memory, each.gpus, each.millicores, each.models
    return asks, each.queue, each.priority, each.gang


def _commonest_driver(cluster: Cluster) -> str:
    nodes = [*cluster.nodes(), *templates(cluster.capacity.config())]
    counts = Counter(name for node in nodes for name, own in node.drivers.items() if own.healthy)
    return max(sorted(counts), key=counts.__getitem__, default="exec")


def gpu_request(arrival: Arrival) -> DeviceRequest:
    rule = Constraint("${device.model}", "set_contains_any", ",".join(sorted({*arrival.models})))
    part = arrival.millicores if arrival.millicores < WHOLE_DEVICE else None
    return DeviceRequest("gpu", arrival.gpus, [rule] if arrival.models else [], millicores=part)


def _job(arrival: Arrival, driver: str, queue: str, pool: str) -> Job:
    devices = [gpu_request(arrival)] if arrival.gpus else []
    resources = Resources(cpu=arrival.cpu, memory=arrival.memory, devices=devices)
    task = Task(name="task", driver=driver, resources=resources)
    group = TaskGroup(name="main", count=arrival.count, tasks=[task], disk=EphemeralDisk(size=10))
    # Until it is stored it bears the row's name, so that a fault names the row.
    job = Job(
        id=re.sub(r"[^\w.-]", "_", arrival.name[:50]) or "_",
        namespace=NAMESPACE,
        type=JobType.BATCH,
        priority=arrival.priority,
        node_pool=pool,
        queue=queue,
        gang=Gang() if arrival.gang else None,
        groups=[group],
    )
    return prepare_job(job)
