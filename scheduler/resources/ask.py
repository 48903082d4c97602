"""What one allocation of a group asks of a node."""

from hashlib import blake2b

import numpy as np

from ...state.columns.fleet import CPU, Fleet, Ints
from ...structs.alloc import AllocatedResources, AllocatedTask
from ...structs.fields.declaration import placement_key
from ...structs.job import Job, Lifecycle, Task, TaskGroup
from ...structs.node import Node
from ...structs.resources import Footprint, free_on, how_many
from ...structs.settings import SchedulerConfig, is_for_gpus
from ...structs.syntax.operators import DISTINCT
from ...structs.volume import has_own_volumes


def _stage(lifecycle: Lifecycle | None) -> str:
    if lifecycle is None:
        return "main"
    if lifecycle.hook == "prestart":
        return "sidecar" if lifecycle.sidecar else "init"
    return "cleanup" if lifecycle.hook == "poststop" else "main"


def _amounts_of(task: Task, config: SchedulerConfig) -> AllocatedTask:
    own = task.resources
    return AllocatedTask(
        cpu=0 if own.cores else own.cpu,
        memory=own.memory,
        memory_max=own.memory_max if config.memory_oversubscription else 0,
        named=own.named,
        stage=_stage(task.lifecycle),
    )


def shape_of(job: Job, group: TaskGroup) -> str:
    """Digest all that decides whether a group fits somewhere. Groups of one shape fit alike."""
    return blake2b(repr(placement_key(job, group)).encode(), digest_size=12).hexdigest()


def depends_on_others(job: Job, group: TaskGroup) -> bool:
    """Say whether volumes or distinct rules make a group's nodes depend on other allocations."""
    rules = (*job.constraints, *group.constraints)
    return bool(group.volumes) or any(rule.operator in DISTINCT for rule in rules)


class Ask:
    """A group's tasks, summed up as what one allocation needs and prefers."""

    def __init__(self, job: Job, group: TaskGroup, config: SchedulerConfig) -> None:
        self.job, self.group = job, group
        wants = [task.resources for task in group.tasks]
        tasks = {task.name: _amounts_of(task, config) for task in group.tasks}
        self.amounts = AllocatedResources(tasks=tasks, disk=group.disk.size)
        """The whole grant, if the group asks for no ports, devices or cores."""
        self.cpu, self.memory, self.disk, _, named = self.amounts.footprint
        self.named = {name: amount for (_, name, _), amount in sorted(named.items())}
        self.cores = sum([each.cores for each in wants])
        self.devices_by_task = tuple([each.devices for each in wants])
        self.devices = tuple([each for own in self.devices_by_task for each in own])
        self.gpus = tuple([each for each in self.devices if is_for_gpus(each.name)])
        self.group_ports = [port for network in group.networks for port in network.ports]
        self.task_networks = [each for own in wants for each in own.networks]
        self.ports = [*self.group_ports, *[p for each in self.task_networks for p in each.ports]]
        others = bool(self.cores or self.ports or self.task_networks or self.named)
        self.itemised = others or bool(self.devices)
        """Whether it books anything by name, and not only amounts."""
        self.only_device = self.devices[0] if len(self.devices) == 1 and not others else None
        """Its one request for devices, if it books nothing else by name."""
        self.device_weight = sum([abs(a.weight) for each in self.devices for a in each.affinities])
        self.constraints = [each for part in (group, *group.tasks) for each in part.constraints]
        """The group's own, and then its tasks'."""
        self.affinities = [each for part in (job, group, *group.tasks) for each in part.affinities]
        self.spreads = (*job.spreads, *group.spreads)

    @property
    def differs_by_index(self) -> bool:
        """Whether each index has volumes of its own, so that one may fit where another does not."""
        return has_own_volumes(self.group)

    def wanted_on(self, node: Node) -> tuple[int, int, int, int]:
        """Return its amounts on a node, in the order of `free_on`. Whole cores count as cpu."""
        cpu = self.cpu + self.cores * node.core_mhz if self.cores else self.cpu
        return cpu, self.memory, self.disk, 1

    def wanted_on_each(self, fleet: Fleet) -> Ints:
        """Return its cpu, memory and disk by column and row; one row if that stands for all."""
        wanted = np.array([[self.cpu], [self.memory], [self.disk]])
        if self.cores:
            wanted = np.tile(wanted, len(fleet))
            wanted[CPU] += self.cores * fleet.core_mhz
        return wanted

    def copies_on(self, node: Node, held: Footprint) -> int:
        """Count how many would fit on a node beside `held`, by their amounts alone."""
        return how_many(free_on(node, held), self.wanted_on(node))
