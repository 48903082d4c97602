"""What a namespace gives its jobs by default, and what it forbids them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...structs import Job, Task, TaskGroup
from ...structs.codec.nomad.nomad_json import lookup, objects
from ...structs.errors import brief
from ...structs.frozen import amended, freeze, thaw
from ...structs.job import UnnamedPool
from ...structs.settings import ALL_POOLS, AllowList, Namespace, NamespaceCapabilities
from ...structs.validation.faults import Faults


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
    if not (namespace.capabilities or namespace.vault or namespace.consul):
        return
    for here, group in at.each("groups", job.groups):
        _check_part(here, namespace, group, group)
        for there, task in here.each("tasks", group.tasks):
            _check_part(there, namespace, group, task)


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
