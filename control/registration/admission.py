"""What a cluster adds to a valid job, and the jobs that it refuses.

Every way in which a job's work can start or grow goes through `completed`, and then `admit`.
"""

from collections.abc import Iterator

from ...state.snapshot import Snapshot
from ...structs import UNLIMITED, InvalidJob, Job, Namespace, NodePool
from ...structs.frozen import amended
from ...structs.queue_tree import lineage
from ...structs.queues import RESOURCES
from ...structs.settings import ALL_POOLS, is_for_gpus
from ...structs.validation.faults import Faults, suggest
from ...structs.validation.job_warnings import job_warnings
from ...structs.warning import warn
from .queue_rules import check_job
from .restrictions import check_restrictions, with_namespace_defaults


def received(view: Snapshot, job: Job) -> Job:
    """Complete a job that a user has just sent, and warn of what in it has no effect."""
    job, at = completed(view, job), Faults()
    _warn_of_memory_max(at, view, job)
    if job.type.on_every_node and (limited := {*_limits_passed(view, job)} - {"gpu"}):
        limit = f"the default queue's {' and '.join(sorted(limited))} limit"
        at.add("type", f"a {job.type} job is in no queue, so {limit} does not bound it")
    warn(f'job "{job.id}"', [*job_warnings(job), *at.found])
    return job


def completed(view: Snapshot, job: Job) -> Job:
    """Give a prepared job its namespace's defaults, and the default queue if that suits it."""
    if namespace := view.find_setting(Namespace, job.namespace):
        job = with_namespace_defaults(namespace, job)
    if job.queue or not (name := view.scheduler_config().default_queue):
        return job
    suits = not job.type.on_every_node and view.queue_tree().pools.get(name) == job.node_pool
    return amended(job, queue=name) if suits else job


def admit(view: Snapshot, job: Job) -> Job | None:
    """Refuse a completed job that this cluster cannot take. Return its present version."""
    faults, current = Faults(), view.find_job(job.key)
    if view.find_setting(Namespace, job.namespace) is None:
        hint = suggest(job.namespace, (each.name for each in view.namespaces()))
        faults.add("namespace", f'there is no namespace "{job.namespace}"{hint}')
    if view.find_setting(NodePool, job.node_pool) is None:
        hint = suggest(job.node_pool, (each.name for each in view.node_pools()))
        faults.add("node_pool", f'there is no node pool "{job.node_pool}"{hint}')
    check_rules(faults, view, job)
    check_job(faults, view, job)
    if current and current.type is not job.type:
        faults.add("type", f"cannot change from {current.type} to {job.type}; purge the job first")
    for field in ("periodic", "parameterized") if current else ():
        if (getattr(current, field) is None) != (getattr(job, field) is None):
            faults.add(field, "cannot be added to or removed from a job; purge the job first")
    faults.raise_any(f'job "{job.id}"', InvalidJob)
    return current


def check_rules(at: Faults, view: Snapshot, job: Job) -> None:
    """Add a fault for what a job's namespace forbids, and for a way round the default queue."""
    if namespace := view.find_setting(Namespace, job.namespace):
        check_restrictions(at, namespace, job)
    if job.queue or not (default := view.scheduler_config().default_queue):
        return
    if not job.type.on_every_node and job.node_pool == ALL_POOLS:
        pool = view.queue_tree().pools[default]
        problem = f'"{ALL_POOLS}" would use pool "{pool}" outside its default queue "{default}"'
        at.add("node_pool", f"{problem}; name one pool")
    if job.type.on_every_node and "gpu" in _limits_passed(view, job):
        problem = f'its GPUs would pass the limit of the default queue "{default}"'
        at.add("type", f"a {job.type} job is in no queue, so {problem}; use a service or batch job")


def _limits_passed(view: Snapshot, job: Job) -> Iterator[str]:
    """Yield what the default queue limits, and a job outside it takes in its pool."""
    if not (name := view.scheduler_config().default_queue):
        return
    tree = view.queue_tree()
    if job.node_pool not in (ALL_POOLS, tree.pools[name]):
        return
    devices = (d for g in job.groups for task in g.tasks for d in task.resources.devices)
    asks_for_gpus = any(is_for_gpus(each.name) for each in devices)
    for queue in lineage(tree.queues, tree.queues[name]):
        for resource, terms in zip(RESOURCES, queue.allotments, strict=True):
            if terms.limit != UNLIMITED and (resource != "gpu" or asks_for_gpus):
                yield resource


def _warn_of_memory_max(at: Faults, view: Snapshot, job: Job) -> None:
    if not any(task.resources.memory_max for group in job.groups for task in group.tasks):
        return
    pool = view.find_setting(NodePool, job.node_pool)
    if not view.scheduler_config().for_pool(pool).memory_oversubscription:
        at.add("memory_max", "has no effect until memory oversubscription is turned on")
