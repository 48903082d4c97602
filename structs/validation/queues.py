"""Everything for which a queue, a topology or a job's use of them is refused on its own."""

from .. import limits
from ..errors import brief
from ..faults import Faults
from ..job import Job, TaskGroup, TopologyRule
from ..queues import RESOURCES, Queue
from ..settings import ALL_POOLS
from ..topology import Topology
from .typecheck import check_bounds


def check_queue(at: Faults, queue: Queue) -> None:
    """Add the faults that a queue has by itself."""
    check_bounds(at, queue)
    at.refuse(queue.parent and queue.node_pool, "node_pool", "is only for a queue with no parent")
    at.refuse(queue.node_pool == ALL_POOLS, "node_pool", f'must be one pool, not "{ALL_POOLS}"')
    default, most = queue.default_max_runtime, queue.greatest_max_runtime
    too_long = "must be at most greatest_max_runtime"
    at.refuse(default and most and default > most, "default_max_runtime", too_long)
    models = {f'gpu_models["{brief(name)}"]': own for name, own in queue.gpu_models.items()}
    for name in queue.gpu_models:
        at.name("gpu_models", name)
    if len(models) > limits.GPU_MODELS:
        at.add("gpu_models", f"must be at most {limits.GPU_MODELS}, got {len(models):,}")
    for name, terms in (*zip(RESOURCES, queue.allotments, strict=True), *models.items()):
        if 0 <= terms.limit < terms.quota:
            most = f"must be at most the limit ({terms.limit:,})"
            at.add(f"{name}.quota", f"{most}, got {terms.quota:,}")


def check_topology(at: Faults, topology: Topology) -> None:
    """Add the faults that a topology has by itself."""
    if not 0 < len(topology.levels) <= limits.LEVELS:
        check_bounds(at, topology, but=["levels"])
        at.add("levels", f"must be from 1 to {limits.LEVELS}, got {len(topology.levels):,}")
        return
    check_bounds(at, topology)
    at.distinct("levels", (each.name for each in topology.levels if each.name), "level")
    at.distinct("levels", (each.meta for each in topology.levels if each.meta), "meta key")


def check_queue_terms(at: Faults, job: Job) -> None:
    """Check a job's queue, gang and topology, and its groups' part in them."""
    if job.type.on_every_node:
        endless = "is not for system jobs, which are kept running; make it a sysbatch job"
        at.refuse(job.run_once and job.type == "system", "run_once", endless)
        refusal = f"is only for service and batch jobs, and this is a {job.type} job"
        for field in ("queue", "preemptible", "max_runtime", "gang", "topology"):
            at.refuse(getattr(job, field) not in (None, ""), field, refusal)
        for here, group in at.each("groups", job.groups):
            for field in ("min_count", "topology"):
                here.refuse(getattr(group, field) is not None, field, refusal)
        return
    if job.topology:
        at.refuse(not job.gang, "topology", "needs a gang block; or put it inside a group")
        _check_rule(at, job.topology)
    if job.gang and job.groups and not any(group.minimum for group in job.groups):
        at.add("gang", "needs at least one member; every group's minimum is 0")
    for number, group in enumerate(job.groups):
        if job.gang or group.topology or group.min_count is not None:
            _check_group(at.at(f"groups[{number}]"), job, group)


def _check_group(at: Faults, job: Job, group: TaskGroup) -> None:
    if group.topology:
        _check_rule(at, group.topology)
    if job.gang and group.update and group.update.canary:
        at.add("update.canary", "cannot be used in a gang, which is replaced whole")
    if group.min_count is None:
        return
    if not job.gang:
        at.add("min_count", "needs a gang block in the job")
    elif not 0 <= group.min_count <= max(group.count, 0):
        at.add("min_count", f"must be from 0 to count ({group.count:,}), got {group.min_count}")
    elif job.gang.restart == "all" and group.min_count < group.count:
        at.add("min_count", 'cannot be below count in a gang with restart = "all"')


def _check_rule(at: Faults, rule: TopologyRule) -> None:
    if not (rule.required or rule.preferred):
        at.add("topology", f'must name a required or a preferred level of "{brief(rule.name)}"')
