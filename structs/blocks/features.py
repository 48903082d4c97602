"""The parts of a job that only an executor acts on, and that a node may say it cannot."""

from collections.abc import Iterator

from ..codec.nomad_json import lookup
from ..job import Job, Task, TaskGroup

_OF_TASK = {
    "Actions": "action",
    "Artifacts": "artifact",
    "CSIPluginConfig": "csi_plugin",
    "Consul": "consul",
    "DispatchPayload": "dispatch_payload",
    "Identities": "identity",
    "Schedule": "schedule",
    "Secrets": "secret",
    "Services": "service",
    "ShutdownDelay": "shutdown_delay",
    "Templates": "template",
    "Vault": "vault",
    "VolumeMounts": "volume_mount",
}
_OF_GROUP = {
    "Consul": "consul",
    "Services": "service",
    "ShutdownDelay": "shutdown_delay",
}
"""By their keys in `extra`."""


def features_of(job: Job, group: TaskGroup) -> tuple[str, ...]:
    """List the features that a group uses, by their names in `Node.features`."""
    used = [*_of_group(group)]
    for task in group.tasks:
        if task.extra or task.user or task.resources.extra:
            used += _of_task(job, task)
    return tuple(sorted(set(used))) if used else ()


def _of_group(group: TaskGroup) -> Iterator[str]:
    if group.extra:
        yield from (name for key, name in _OF_GROUP.items() if _is_set(group.extra.get(key), key))
    if group.volumes and any(each.type == "csi" for each in group.volumes.values()):
        yield "csi_volume"
    if group.networks and any(each.extra.get("DNS") for each in group.networks):
        yield "dns"
    if group.disk.migrate:
        yield "migrate_disk"
    if group.disconnect and group.disconnect.stop_on_client_after:
        yield "stop_on_client_after"


def _of_task(job: Job, task: Task) -> Iterator[str]:
    yield from (name for key, name in _OF_TASK.items() if _is_set(task.extra.get(key), key))
    # Nomad writes every task with an identity, which does nothing unless the task is given it.
    if any(lookup(task.extra.get("Identity"), key) for key in ("Env", "File")):
        yield "identity"
    if lookup(task.resources.extra.get("NUMA"), "Affinity") not in (None, "", "none"):
        yield "numa"
    if task.user and task.user != job.user:
        yield "task_user"


def _is_set(block: object, key: str) -> bool:
    """Nomad also writes a `consul` block that names nothing but the default cluster."""
    if key == "Consul":
        return any(lookup(block, each) for each in ("Namespace", "Partition"))
    return bool(block)
