"""Which changes to a job its running tasks would notice, and so need new allocations."""

from typing import Any

from ...structs import Job, Network, Task, TaskGroup
from ...structs.codec.nomad.nomad_json import lookup
from ...structs.frozen import exact
from ...structs.validation.defaults import services_of

_TASK_EXTRAS = (
    *("Artifacts", "CSIPluginConfig", "Consul", "Identities", "Identity", "Secrets"),
    *("Templates", "Vault", "VolumeMounts"),
)


def is_destructive(old: Job, new: Job, group_name: str) -> bool:
    before, after = old.group(group_name), new.group(group_name)
    if before is None or after is None or old.type is not new.type:
        return True
    return group_essence(old, before) != group_essence(new, after)


def group_essence(job: Job, group: TaskGroup) -> dict[str, Any]:
    connect = [lookup(each, "Connect") for each in services_of(group)]
    return {
        "tasks": {task.name: task_essence(job, group, task) for task in group.tasks},
        "disk": group.disk,
        "volumes": group.volumes,
        "networks": [_network_essence(each) for each in group.networks],
        "consul": group.extra.get("Consul"),
        "connect": [each for each in connect if each is not None],
        "render_templates": bool(group.restart and group.restart.render_templates),
    }


def task_essence(job: Job, group: TaskGroup, task: Task) -> dict[str, Any]:
    wants = task.resources
    return {
        "process": (task.driver, task.user, exact(task.config), task.env),
        # When a task runs decides how much the group books.
        "lifecycle": task.lifecycle,
        "meta": {**job.meta, **group.meta, **task.meta},
        "amounts": (wants.cpu, wants.cores, wants.memory, wants.memory_max, wants.extra),
        "devices": wants.devices,
        "named": wants.named,
        "networks": [_network_essence(each) for each in wants.networks],
        "logs_disabled": bool(lookup(task.extra, "LogConfig", "Disabled")),
        "render_templates": bool(task.restart and task.restart.render_templates),
        # An empty list says nothing, but an empty block, such as `vault {}`, asks for something.
        **{
            name: value
            for name in _TASK_EXTRAS
            if (value := task.extra.get(name)) not in (None, [])
        },
    }


def _network_essence(network: Network) -> tuple[Any, ...]:
    return network.mode, network.mbits, network.extra, frozenset(network.ports)


class UpdateKinds:
    """`is_destructive` against one job, worked out once for each earlier version and group."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._known: dict[tuple[int, str], bool] = {}

    def destructive(self, old: Job, group_name: str) -> bool:
        key = id(old), group_name
        if key not in self._known:
            self._known[key] = is_destructive(old, self._job, group_name)
        return self._known[key]
