"""The copy of a cluster that a simulation runs on, and the jobs that stand for its workload."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

import attrs

from ..capacity.buckets import templates
from ..control import Cluster, ManualClock
from ..structs import Arrival, Constraint, DeviceRequest, Job, Namespace, Node, limits
from ..structs.errors import brief
from ..structs.faults import Faults, suggest
from ..structs.frozen import amended
from ..structs.job import EphemeralDisk, Gang, JobType, Resources, Task, TaskGroup
from ..structs.limits import WHOLE_DEVICE
from ..structs.queues import QueueTree
from ..structs.settings import ALL_POOLS
from ..structs.syntax.duration import format_duration
from ..structs.validation.job import prepare_job
from ..structs.validation.policies import at_least
from ..structs.validation.typecheck import require_type
from .sizing import Sizing
from .variant import Variant
from .workload_resources import MOST_CORES

NAMESPACE = "steppe-simulation"
LONGEST = timedelta(days=36_500)
USUAL = Variant()
_MOST_FAULTS = 20


def check(workload: Sequence[Arrival], variant: Variant, seed: int) -> None:
    """Refuse a workload, a variant or a seed that cannot be replayed."""
    require_type(variant, Variant, "the variant")
    require_type(workload, Sequence[Arrival], "the workload")
    require_type(seed, int, "the seed")
    at, last = Faults(), max((each.submit.total_seconds() for each in workload), default=0)
    if not (math.isfinite(variant.compress) and variant.compress > 0):
        at.add("compress", f"must be a number above 0, got {variant.compress}")
    elif last / variant.compress > LONGEST.total_seconds():
        at.add("compress", f"leaves the last arrival more than {LONGEST.days:,} days away")
    at_least(at, "boot_delay", variant.boot_delay)
    at_least(at, "repair_time", variant.repair_time)
    if variant.mean_time_to_failure is not None:
        at_least(at, "mean_time_to_failure", variant.mean_time_to_failure, timedelta(seconds=1))
    at.raise_any("the variant")
    for here, arrival in at.each("", workload):
        if len(at.found) < _MOST_FAULTS:
            _check_arrival(here, arrival)
            for there, group in here.each("other_groups", arrival.other_groups):
                _check_arrival(there, group)
    at.raise_any("the workload")


def _check_arrival(at: Faults, arrival: Arrival) -> None:
    at_least(at, "submit", arrival.submit)
    spans = arrival.duration, *arrival.durations
    at_least(at, "duration", min(spans))
    at.refuse(max(spans) > LONGEST, "duration", f"must be at most {LONGEST.days:,} days")
    if arrival.durations:
        at.refuse(len(spans) - 1 != arrival.count, "durations", "needs one for each allocation")
        at.refuse(arrival.divisible, "durations", "cannot be given for a job that is divisible")
    at.between("count", arrival.count, 1, limits.ALLOCS_IN_JOB)
    at.refuse(not 0 <= arrival.cores <= MOST_CORES, "cores", f"must be from 0 to {MOST_CORES:,}")
    at.between("cpu", arrival.cpu, 0)
    at.between("memory", arrival.memory, 1)
    at.between("gpus", arrival.gpus, 0)
    at.between("millicores", arrival.millicores, 1, WHOLE_DEVICE)


def copy_of(cluster: Cluster, variant: Variant, seed: int, clock: ManualClock) -> Cluster:
    """Fork a cluster with all its nodes simulated, and apply a variant to the copy."""
    copy = cluster.fork(simulate=True, clock=clock, seed=seed, ledger=False)
    try:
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


class Prepared(NamedTuple):
    """A workload as one cluster runs it, in the same order."""

    arrivals: list[Arrival]
    """In the cluster's terms: see `Sizing`."""
    jobs: list[Job]
    """Ready to be stored."""
    warnings: list[str]


def prepare(cluster: Cluster, workload: Sequence[Arrival]) -> Prepared:
    """Make a job of each arrival. In a cluster with no queues, the name of one is only a label."""
    tree = QueueTree({each.name: each for each in cluster.queues()})
    default = cluster.scheduler_config().default_queue
    _check_queues(tree, workload)
    nodes, startable = cluster.nodes(), templates(cluster.capacity.config())
    sizing, driver = Sizing(nodes, startable), _commonest_driver([*nodes, *startable])
    pools = {node.pool for node in (*nodes, *startable)}
    alike: dict[Hashable, tuple[Arrival, Job]] = {}
    arrivals, jobs = [], []
    for number, arrival in enumerate(workload):
        if (kind := _kind(arrival)) not in alike:
            queue = (arrival.queue or default) if tree.pools else ""
            own_pool = arrival.node_pool if arrival.node_pool in pools else ALL_POOLS
            pool = tree.pools.get(queue, own_pool)
            fitted, *others = (sizing.fit(each, pool) for each in arrival.groups)
            fitted = attrs.evolve(fitted, other_groups=others) if others else fitted
            alike[kind] = fitted, _job(fitted, driver, queue, pool)
        fitted, job = alike[kind]
        arrivals.append(_with_times(fitted, arrival))
        jobs.append(amended(job, id=(name := f"job-{number:07}"), name=name))
    return Prepared(arrivals, jobs, [*sizing.warnings])


def _with_times(fitted: Arrival, own: Arrival) -> Arrival:
    """Give the fitted form of some arrival the name and the times of another of its kind."""
    times = {"submit": own.submit, "duration": own.duration, "durations": own.durations}
    others = [*map(_with_times, fitted.other_groups, own.other_groups)]
    return attrs.evolve(fitted, name=own.name, other_groups=others, **times)


def _check_queues(tree: QueueTree, workload: Sequence[Arrival]) -> None:
    faults = Faults()
    for name in dict.fromkeys(each.queue for each in workload if each.queue and tree.pools):
        if name not in tree.pools and len(faults.found) < _MOST_FAULTS:
            faults.add("queue", f'there is no queue "{brief(name)}"{suggest(name, tree.pools)}')
        elif any(each.parent == name for each in tree.queues.values()):
            faults.add("queue", f'queue "{name}" has children, so it takes no jobs')
    faults.raise_any("the workload")


def _kind(each: Arrival) -> Hashable:
    asks = each.count, each.cores, each.cpu, each.memory, each.gpus, each.millicores, each.models
    terms = each.queue, each.node_pool, each.priority, each.gang, each.preemptible
    terms += each.time_limit, each.max_concurrent
    return asks, each.exact_models, each.divisible, terms, *map(_kind, each.other_groups)


def _commonest_driver(nodes: Sequence[Node]) -> str:
    counts = Counter(name for node in nodes for name, own in node.drivers.items() if own.healthy)
    return max(sorted(counts), key=counts.__getitem__, default="exec")


def gpu_request(arrival: Arrival) -> DeviceRequest:
    """Make the device request of an arrival's task."""
    rule = Constraint("${device.model}", "set_contains_any", ",".join(sorted({*arrival.models})))
    part = arrival.millicores if arrival.millicores < WHOLE_DEVICE else None
    return DeviceRequest("gpu", arrival.gpus, [rule] if arrival.models else [], millicores=part)


def _group(number: int, arrival: Arrival, driver: str) -> TaskGroup:
    devices = [gpu_request(arrival)] if arrival.gpus else []
    cores, cpu = (round(arrival.cores), 0) if arrival.cores else (0, arrival.cpu)
    resources = Resources(cores=cores, cpu=cpu, memory=arrival.memory, devices=devices)
    task = Task(name="task", driver=driver, resources=resources)
    return TaskGroup(
        name=f"group-{number}" if number else "main",
        count=arrival.count,
        tasks=[task],
        disk=EphemeralDisk(size=10),
        max_run_duration=arrival.time_limit,
        max_concurrent=arrival.max_concurrent,
    )


def _job(arrival: Arrival, driver: str, queue: str, pool: str) -> Job:
    # Until it is stored it bears the row's name, so that a fault names the row.
    job = Job(
        id=re.sub(r"[^\w.-]", "_", arrival.name[:50]) or "_",
        namespace=NAMESPACE,
        type=JobType.BATCH,
        priority=arrival.priority,
        node_pool=pool,
        queue=queue,
        gang=Gang() if arrival.gang else None,
        preemptible=None if arrival.preemptible else False,
        groups=[_group(number, each, driver) for number, each in enumerate(arrival.groups)],
    )
    return prepare_job(job)


def idle_settings(
    copy: Cluster, workload: Sequence[Arrival], jobs: Sequence[Job], variant: Variant
) -> Iterator[str]:
    """Yield a warning for each. `jobs` stand for the workload in the variant's `copy`."""
    if variant.boot_delay != USUAL.boot_delay and not copy.capacity.config().arrays:
        yield "the boot delay has no effect, as the cluster has no node arrays"
    if variant.repair_time != USUAL.repair_time and not variant.mean_time_to_failure:
        yield "the repair time has no effect, as no node fails"
    if not jobs:
        return
    if variant.compress != 1 and not any(each.submit for each in workload):
        yield "compression has no effect, as every job arrives at the start"
    if variant.queues and not any(job.queue for job in jobs):
        yield 'the queues have no effect on the workload, as no job has a "queue"'
    if variant.topologies:
        yield "the topologies have no effect on the workload, whose jobs ask for none"
    driver = jobs[0].groups[0].tasks[0].driver
    if node := next((each for each in variant.nodes if driver not in each.drivers), None):
        yield f'node "{node.name}" gets no job, as it lacks the commonest driver, "{driver}"'
    for each in workload:
        if not each.gpus and (each.models or each.millicores != WHOLE_DEVICE):
            yield f'"{brief(each.name)}" asks for no GPUs, so its kind of card has no effect'
            break
