"""What one allocation of a group asks of a node."""

from collections.abc import Hashable, Sequence
from hashlib import blake2b
from typing import Any

from ...state.columns.fleet import Fleet
from ...structs.alloc import AllocatedTask, resources_from, task_from
from ...structs.blocks.features import features_of
from ...structs.fields.declaration import placement_key
from ...structs.frozen import EMPTY, FrozenDict
from ...structs.job import Constraint, DeviceRequest, Job, Lifecycle, Network, Port, Task, TaskGroup
from ...structs.node import Node
from ...structs.resources import Footprint, free_on, how_many
from ...structs.settings import SchedulerConfig, is_for_gpus
from ...structs.syntax.operators import DISTINCT
from ...structs.volume import has_own_volumes

OFF = ("0", "f", "F", "false", "False", "FALSE")
"""The values that turn `distinct_hosts` off."""


def _stage(lifecycle: Lifecycle | None) -> str:
    if lifecycle is None:
        return "main"
    if lifecycle.hook == "prestart":
        return "sidecar" if lifecycle.sidecar else "init"
    return "cleanup" if lifecycle.hook == "poststop" else "main"


def _amounts_of(task: Task, config: SchedulerConfig) -> AllocatedTask:
    own = task.resources
    return task_from(
        {
            "cpu": 0 if own.cores else own.cpu,
            "memory": own.memory,
            "memory_max": own.memory_max if config.memory_oversubscription else 0,
            "named": own.named,
            "stage": _stage(task.lifecycle),
        }
    )


def fit_key(job: Job, group: TaskGroup, *, precedence: bool = False) -> Hashable:
    """Give a group's `placement_key`, with what it needs of a node's executor."""
    return placement_key(job, group, precedence=precedence), features_of(job, group), job.user


def shape_of(job: Job, group: TaskGroup) -> str:
    """Digest all that decides whether a group fits somewhere. Groups of one shape fit alike."""
    return blake2b(repr(fit_key(job, group)).encode(), digest_size=12).hexdigest()


def depends_on_others(job: Job, group: TaskGroup) -> bool:
    """Say whether volumes or distinct rules make a group's nodes depend on other allocations."""
    return bool(group.volumes or distinct_rules(job, group))


def distinct_rules(job: Job, group: TaskGroup) -> list[tuple[Constraint, str | None]]:
    """List each distinct rule that is on, with the group that it counts; None is the whole job."""
    scopes = ((job.constraints, None), (group.constraints, group.name))
    return [
        (rule, scope)
        for rules, scope in scopes
        for rule in rules
        if rule.operator in DISTINCT
        if rule.operator == "distinct_property" or not (rule.value in OFF or job.type.on_every_node)
    ]


class Ask:
    """A group's tasks, summed up as what one allocation needs and prefers."""

    def __init__(self, job: Job, group: TaskGroup, config: SchedulerConfig) -> None:
        self.job, self.group, self.cores = job, group, 0
        self.constraints = tuple(group.constraints)
        """The group's own, and then its tasks'."""
        self.affinities = [*job.affinities, *group.affinities]
        self.spreads = (*job.spreads, *group.spreads)
        self.distinct = distinct_rules(job, group) if job.constraints or group.constraints else []
        self.drivers: tuple[str, ...] = ()
        self.devices: tuple[DeviceRequest, ...] = ()
        self.devices_by_task: tuple[Sequence[DeviceRequest], ...] = ()
        self.task_networks: list[Network] = []
        self.device_task, tasks = "", {}
        """The last task that asks for devices."""
        for task in group.tasks:
            wants, tasks[task.name] = task.resources, _amounts_of(task, config)
            self.constraints += tuple(task.constraints)
            self.affinities += task.affinities
            self.drivers += (task.driver,)
            self.cores += wants.cores
            self.task_networks += wants.networks
            self.devices_by_task += (wants.devices,)
            if wants.devices:
                self.devices, self.device_task = (*self.devices, *wants.devices), task.name
        self.amounts = resources_from({"tasks": FrozenDict(tasks), "disk": group.disk.size})
        """The whole grant, if the group asks for no ports, devices or cores."""
        self.cpu, self.memory, self.disk, _, named = self.amounts.footprint
        self.named = {item[1]: named[item] for item in sorted(named)} if named else EMPTY
        self.group_ports: list[Port] = []
        for network in group.networks:
            self.group_ports += network.ports
        self.ports = [*self.group_ports]
        for network in self.task_networks:
            self.ports += network.ports
        self.gpus: tuple[DeviceRequest, ...] = ()
        self.device_weight = 0
        for request in self.devices:
            self.gpus += (request,) * is_for_gpus(request.name)
            self.device_weight += sum([abs(each.weight) for each in request.affinities])
        self.is_plain = not (self.cores or self.task_networks or named or self.devices[1:])
        """Whether it books at most the group's ports and one request for devices by name."""
        self.itemised = bool(self.ports or self.devices or not self.is_plain)
        """Whether it books anything by name, and not only amounts."""

    @property
    def differs_by_index(self) -> bool:
        """Whether each index has volumes of its own, so that one may fit where another does not."""
        return has_own_volumes(self.group)

    def wanted_on(self, node: Node) -> tuple[int, int, int, int]:
        """Return its amounts on a node, in the order of `free_on`. Whole cores count as cpu."""
        cpu = self.cpu + self.cores * node.core_mhz if self.cores else self.cpu
        return cpu, self.memory, self.disk, 1

    def wanted_on_each(self, fleet: Fleet) -> Sequence[Any]:
        """Return its cpu, memory and disk: each by row, or one number if that stands for all."""
        cpu = self.cpu + self.cores * fleet.core_mhz if self.cores else self.cpu
        return cpu, self.memory, self.disk

    def copies_on(self, node: Node, held: Footprint) -> int:
        """Count how many would fit on a node beside `held`, by their amounts alone."""
        return how_many(free_on(node, held), self.wanted_on(node))
