"""What one allocation of a group asks of a node."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..state.fleet import Column
from ..structs import (
    AllocatedResources,
    AllocatedTask,
    Job,
    Node,
    SchedulerConfig,
    Task,
    TaskGroup,
    VolumeRequest,
)
from ..structs.alloc import peak
from ..structs.footprint import Footprint
from .draft import Draft
from .rules import T
from .verdict import Verdict


def stage_of(task: Task) -> str:
    match task.lifecycle:
        case None:
            return "main"
        case lifecycle if lifecycle.hook == "prestart":
            return "sidecar" if lifecycle.sidecar else "init"
        case lifecycle:
            return "cleanup" if lifecycle.hook == "poststop" else "main"


class Ask:
    def __init__(self, job: Job, group: TaskGroup, config: SchedulerConfig) -> None:
        self.job, self.group = job, group
        tasks = {
            task.name: AllocatedTask(
                cpu=0 if task.resources.cores else task.resources.cpu,
                memory=task.resources.memory,
                memory_max=task.resources.memory_max if config.memory_oversubscription else 0,
                named=task.resources.named,
                stage=stage_of(task),
            )
            for task in group.tasks
        }
        self.amounts = AllocatedResources(tasks=tasks, disk=group.disk.size)
        """The whole grant, if the group asks for no ports, devices or cores."""
        self.cpu = peak([(task.stage, task.cpu) for task in tasks.values()])
        self.memory, self.disk = self.amounts.footprint[1:3]
        self.cores = sum(task.resources.cores for task in group.tasks)
        self.devices_by_task = [task.resources.devices for task in group.tasks]
        self.devices = [each for own in self.devices_by_task for each in own]
        self.group_ports = [port for network in group.networks for port in network.ports]
        self.task_networks = [each for task in group.tasks for each in task.resources.networks]
        self.ports = [*self.group_ports, *(p for each in self.task_networks for p in each.ports)]
        self.named = {name: n for (_, name, _), n in sorted(self.amounts.footprint.items.items())}
        others = bool(self.cores or self.ports or self.task_networks or self.named)
        self.itemised = others or bool(self.devices)
        self.only_device = self.devices[0] if len(self.devices) == 1 and not others else None
        """Its one ask for devices, if it books nothing else by name."""
        self.device_weight = sum(abs(a.weight) for each in self.devices for a in each.affinities)
        self.constraints = [*group.constraints, *(c for t in group.tasks for c in t.constraints)]
        self.affinities = [each for part in (job, group, *group.tasks) for each in part.affinities]
        self.spreads = [*job.spreads, *group.spreads]

    def cpu_on(self, node: Node) -> int:
        return self.cpu + self.cores * node.core_mhz if self.cores else self.cpu

    def amounts_fit(self, node: Node, held: Footprint) -> bool:
        cpu, memory, disk = node.usable
        return (
            held.cpu + self.cpu_on(node) <= cpu
            and held.memory + self.memory <= memory
            and held.disk + self.disk <= disk
            and not 0 < node.max_allocs <= held.allocs
        )


class GroupQuery(NamedTuple):
    """A `rules.Query`, with the more that built-in checks need to judge one allocation."""

    draft: Draft
    ask: Ask
    number: int = 0
    """The index in the allocation's name."""
    replacing: bool = False

    @property
    def job(self) -> Job:
        return self.ask.job

    @property
    def group(self) -> TaskGroup:
        return self.ask.group

    @property
    def nodes(self) -> Sequence[Node]:
        return self.draft.fleet.nodes

    def verdict(
        self, rule: str, *, wanted: str, read: Callable[[Node], T], test: Callable[[T], bool]
    ) -> Verdict:
        column = Column.of(map(read, self.nodes))
        return Verdict(rule, column.where(test), wanted, lambda row: str(column.at(row)))

    def volumes(self, kind: str) -> list[tuple[VolumeRequest, str]]:
        """The requests for `host` or `csi` volumes, each with its source for this allocation."""
        requests = self.ask.group.volumes.values()
        return [(each, each.source_for(self.number)) for each in requests if each.type == kind]
