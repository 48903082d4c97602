"""What a cluster adds to a valid job, and the jobs that it refuses.

Every way in which a job's work can start or grow goes through `completed`, and then `admit`.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...state.snapshot import Snapshot
from ...state.tables.alloc_reads import JobKey
from ...structs import AllowList, Namespace, NamespaceCapabilities, NodePool, Topology
from ...structs.access import current_actor
from ...structs.codec.nomad_json import lookup, objects
from ...structs.errors import InvalidJob, brief, warn
from ...structs.faults import Faults, suggest
from ...structs.frozen import EMPTY, amended, freeze, thaw
from ...structs.job import Job, Task, TaskGroup, TopologyRule, UnnamedPool
from ...structs.queues import RESOURCES, UNLIMITED, QueueTree, lineage
from ...structs.settings import ALL_POOLS, is_for_gpus
from ...structs.validation.job import job_warnings
from .dependencies import causes_first, check_dependencies
from .ownership import with_its_user
from .time_limits import check_time_limit, with_time_limit

_USUAL_PRIORITY = Job().priority


def received(view: Snapshot, job: Job) -> Job:
    """Complete a job that a user has just sent, and warn of what in it has no effect."""
    job, at = completed(view, with_its_user(view, job)), Faults()
    _warn_of_memory_max(at, view, job)
    if job.type.on_every_node and (limited := {*_limits_passed(view, job)} - {"gpu"}):
        limit = f"the default queue's {' and '.join(sorted(limited))} limit"
        at.add("type", f"a {job.type} job is in no queue, so {limit} does not bound it")
    warn(f'job "{job.id}"', [*job_warnings(job), *at.found])
    return job


def completed(view: Snapshot, job: Job) -> Job:
    """Give a prepared job the default queue if that suits it, and the other defaults that apply."""
    if namespace := view.find_setting(Namespace, job.namespace):
        job = with_namespace_defaults(namespace, _with_namespace_queue(view, namespace, job))
        if (most := namespace.max_priority) and most < job.priority == _USUAL_PRIORITY:
            job = amended(job, priority=most)
    if not job.queue and (name := view.scheduler_config().default_queue):
        suits = not job.type.on_every_node and view.queue_tree().pools.get(name) == job.node_pool
        job = amended(job, queue=name) if suits else job
    return with_time_limit(view, job) if job.queue else job


def _with_namespace_queue(view: Snapshot, namespace: Namespace, job: Job) -> Job:
    """Give a job its namespace's first queue, and its queue's pool, where it names none."""
    if not namespace.queues or job.type.on_every_node:
        return job
    queue = job.queue or namespace.queues[0]
    pool = view.queue_tree().pools.get(queue) if isinstance(job.node_pool, UnnamedPool) else None
    return amended(job, queue=queue, node_pool=pool or job.node_pool)


def admit(view: Snapshot, job: Job, beside: Mapping[JobKey, Job] = EMPTY) -> Job | None:
    """Refuse a completed job that this cluster cannot take. Return its present version.

    `beside` has all that are submitted together, for which the caller has looked for a cycle.
    """
    faults, current = Faults(), view.find_job(job.key)
    if view.find_setting(Namespace, job.namespace) is None:
        hint = suggest(job.namespace, filter(current_actor().works_in, view.named(Namespace)))
        faults.add("namespace", f'there is no namespace "{job.namespace}"{hint}')
    if view.find_setting(NodePool, job.node_pool) is None:
        hint = suggest(job.node_pool, (each.name for each in view.node_pools()))
        faults.add("node_pool", f'there is no node pool "{job.node_pool}"{hint}')
    check_rules(faults, view, job)
    check_job(faults, view, job)
    if job.after:
        check_dependencies(faults, view, job, beside)
        causes_first(view, () if beside else [job])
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
        if asks_for_gpus and any(each.limit != UNLIMITED for each in queue.gpu_models.values()):
            yield "gpu"


def _warn_of_memory_max(at: Faults, view: Snapshot, job: Job) -> None:
    if not any(task.resources.memory_max for group in job.groups for task in group.tasks):
        return
    pool = view.find_setting(NodePool, job.node_pool)
    if not view.scheduler_config().for_pool(pool).memory_oversubscription:
        at.add("memory_max", "has no effect until memory oversubscription is turned on")


def check_job(at: Faults, view: Snapshot, job: Job) -> None:
    """Add a fault for a queue or a topology that a job cannot use."""
    if job.queue:
        check_leaf(at, "queue", tree := view.queue_tree(), job.queue)
        check_time_limit(at, view, job)
        if (pool := tree.pools.get(job.queue, job.node_pool)) != job.node_pool:
            at.add("queue", f'"{job.queue}" is of node pool "{pool}", not "{job.node_pool}"')
    for path, rule in rules_of(job):
        if topology := view.find_setting(Topology, rule.name):
            check_rule(at.at(path), rule, topology)
        else:
            hint = suggest(rule.name, view.named(Topology))
            at.add(f"{path}.name", f'there is no topology "{brief(rule.name)}"{hint}')


def check_leaf(at: Faults, field: str, tree: QueueTree, name: str) -> None:
    """Add a fault unless a queue exists and has no children."""
    if name not in tree.queues:
        at.add(field, f'there is no queue "{brief(name)}"{suggest(name, tree.queues)}')
    elif children := tree.children.get(name):
        names = brief(", ".join(each.name for each in children))
        at.add(field, f'"{name}" has children ({names}), and only a leaf takes jobs')


def rules_of(job: Job) -> list[tuple[str, TopologyRule]]:
    """List a job's topology rules, each with its path in the job."""
    rules = [(f"groups[{n}].topology", g.topology) for n, g in enumerate(job.groups) if g.topology]
    return [("topology", job.topology), *rules] if job.topology else rules


def check_rule(at: Faults, rule: TopologyRule, topology: Topology) -> None:
    """Add a fault for a level that a topology lacks, and for levels in the wrong order."""
    for field, level in (("required", rule.required), ("preferred", rule.preferred)):
        if level:
            at.one_of(field, level, [each.name for each in topology.levels])
    if 0 < topology.depth(rule.preferred) < topology.depth(rule.required):
        at.add("preferred", f'"{rule.preferred}" is wider than the required "{rule.required}"')


def with_namespace_defaults(namespace: Namespace, job: Job) -> Job:
    """Give a job its namespace's node pool, and Vault and Consul clusters, where it names none."""
    if isinstance(job.node_pool, UnnamedPool):
        pools = namespace.node_pools
        job = amended(job, node_pool=(pools and pools.default) or "default")
    if not any(each and each.default for each in (namespace.vault, namespace.consul)):
        return job
    return amended(job, groups=tuple(_group_with_clusters(namespace, each) for each in job.groups))


def check_restrictions(at: Faults, namespace: Namespace, job: Job) -> None:
    """Add a fault for everything in a job that its namespace forbids."""
    check_pool(at, namespace, job.node_pool)
    _check_precedence(at, namespace, job)
    if not (namespace.capabilities or namespace.vault or namespace.consul):
        return
    for here, group in at.each("groups", job.groups):
        _check_part(here, namespace, group, group)
        for there, task in here.each("tasks", group.tasks):
            _check_part(there, namespace, group, task)


def _check_precedence(at: Faults, namespace: Namespace, job: Job) -> None:
    if (most := namespace.max_priority) and job.priority > most:
        at.add("priority", f'is {job.priority}; namespace "{namespace.name}" allows at most {most}')
    if namespace.queues and job.queue not in namespace.queues:
        only = f'namespace "{namespace.name}" allows only the queues: {", ".join(namespace.queues)}'
        if not job.type.on_every_node:
            at.add("queue", f'is "{brief(job.queue)}"; {only}')
        elif not current_actor().is_operator:
            at.add("type", f"a {job.type} job is in no queue, and so is for operators; {only}")


def check_pool(at: Faults, namespace: Namespace, pool: str) -> None:
    """Add a fault for a pool that is forbidden. `all` passes no list of denied pools."""
    if (pools := namespace.node_pools) is None:
        return
    if pool == ALL_POOLS != pools.default:
        allows = not pools.denied and (pools.allowed is None or {pool, "*"} & {*pools.allowed})
    else:
        allows = pools.allows(pool)
    if not allows:
        at.add("node_pool", _forbids(namespace, "node pool", pool))


def _forbids(namespace: Namespace, kind: str, name: str) -> str:
    return f'namespace "{namespace.name}" does not allow the {kind} "{brief(name)}"'


def _check_part(at: Faults, namespace: Namespace, group: TaskGroup, part: TaskGroup | Task) -> None:
    if namespace.capabilities:
        _check_capabilities(at, namespace, namespace.capabilities, part)
    for use in _cluster_uses(namespace, group, part.extra):
        if not use.choices.allows(use.cluster):
            at.add(use.field, _forbids(namespace, f"{use.kind} cluster", use.cluster))


def _check_capabilities(
    at: Faults, namespace: Namespace, lists: NamespaceCapabilities, part: TaskGroup | Task
) -> None:
    if isinstance(part, Task):
        if not _permits(lists.enabled_task_drivers, lists.disabled_task_drivers, part.driver):
            at.add("driver", _forbids(namespace, "driver", part.driver))
        networks = at.each("resources.networks", part.resources.networks)
    else:
        networks = at.each("networks", part.networks)
    for here, network in networks:
        if not _permits(lists.enabled_network_modes, lists.disabled_network_modes, network.mode):
            here.add("mode", _forbids(namespace, "network mode", network.mode))


def _permits(enabled: Sequence[str], disabled: Sequence[str], name: str) -> bool:
    """Whether a name is allowed. `Raw-Exec` in a list stands for `raw_exec`."""
    yes, no, (own,) = (
        {each.lower().replace("-", "_") for each in names} for names in (enabled, disabled, [name])
    )
    return own not in no and (not yes or own in yes)


class _ClusterUse(NamedTuple):
    """A block that uses a Vault or Consul cluster, of which its namespace has a list."""

    kind: str
    field: str
    block: Any
    choices: AllowList
    cluster: str
    """The one that the block names, or else inherits."""


def _cluster_uses(
    namespace: Namespace, group: TaskGroup, extra: Mapping[str, Any]
) -> Iterator[_ClusterUse]:
    def use(kind: str, field: str, block: Any, choices: AllowList, *outer: Any) -> _ClusterUse:
        named = (lookup(each, "Cluster") for each in (block, *outer))
        cluster = next(filter(None, named), choices.default or "default")
        return _ClusterUse(kind, field, block, choices, str(cluster))

    if namespace.vault and isinstance(vault := extra.get("Vault"), Mapping):
        yield use("Vault", "vault", vault, namespace.vault)
    if namespace.consul:
        own, shared = extra.get("Consul"), group.extra.get("Consul")
        if isinstance(own, Mapping):
            yield use("Consul", "consul", own, namespace.consul, shared)
        for service in objects(extra, "Services"):
            if lookup(service, "Provider") != "nomad":
                yield use("Consul", "services", service, namespace.consul, own, shared)


def _group_with_clusters(namespace: Namespace, group: TaskGroup) -> TaskGroup:
    def filled(extra: Mapping[str, Any]) -> Mapping[str, Any]:
        for use in _cluster_uses(namespace, group, copy := thaw(extra)):
            if use.choices.default and not lookup(use.block, "Cluster"):
                use.block["Cluster"] = use.cluster
        return freeze(copy)

    tasks = tuple(amended(task, extra=filled(task.extra)) for task in group.tasks)
    return amended(group, tasks=tasks, extra=filled(group.extra))
