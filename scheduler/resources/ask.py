"""What one allocation of a group asks of a node."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ...state.columns.fleet import Column
from ...structs import (
    Affinity,
    AllocatedResources,
    AllocatedTask,
    Constraint,
    Job,
    Lifecycle,
    Network,
    Node,
    Resources,
    SchedulerConfig,
    TaskGroup,
    VolumeRequest,
)
from ...structs.alloc import peak
from ...structs.caches import cached, size_of
from ...structs.frozen import by_identity
from ...structs.resources import Footprint
from ...structs.settings import is_for_gpus
from ...structs.syntax.operators import DISTINCT
from ...structs.volume import has_own_volumes
from ..interface import T, Verdict
from ..plan.builder import PlanBuilder
from .devices import describe


def _stage(lifecycle: Lifecycle | None) -> str:
    if lifecycle is None:
        return "main"
    if lifecycle.hook == "prestart":
        return "sidecar" if lifecycle.sidecar else "init"
    return "cleanup" if lifecycle.hook == "poststop" else "main"


class _TaskShape(NamedTuple):
    name: str
    driver: str
    stage: str
    resources: Resources


class Needs:
    """All of an ask that the fixed checks and room depend on. Jobs that are alike share one.

    So what is worked out from it can be remembered under it, for as long as no node changes.
    """

    def __init__(
        self,
        location: tuple[str, Sequence[str]],
        job_constraints: Sequence[Constraint],
        constraints: Sequence[Constraint],
        networks: Sequence[Network],
        disk: int,
        shapes: Sequence[_TaskShape],
        oversubscribed: bool,
    ) -> None:
        rules, nameless = [*job_constraints, *constraints], [[*each[1:]] for each in shapes]
        self.decisive = [*location, rules, networks, disk, nameless]
        """All that decides whether it fits somewhere."""
        self.nbytes = size_of((location, *rules, *networks, *shapes))
        """What it counts as in a cache."""
        wants = [each.resources for each in shapes]
        tasks = {
            name: AllocatedTask(
                cpu=0 if own.cores else own.cpu,
                memory=own.memory,
                memory_max=own.memory_max if oversubscribed else 0,
                named=own.named,
                stage=stage,
            )
            for name, _, stage, own in shapes
        }
        self.amounts = AllocatedResources(tasks=tasks, disk=disk)
        """The whole grant, if the group asks for no ports, devices or cores."""
        self.cpu = peak([(task.stage, task.cpu) for task in tasks.values()])
        self.memory, self.disk = self.amounts.footprint[1:3]
        self.column = np.array([[self.cpu], [self.memory], [self.disk]])
        """Those three, to compare with the node table."""
        self.cores = sum(each.cores for each in wants)
        self.devices_by_task = tuple(each.devices for each in wants)
        self.devices = tuple(each for own in self.devices_by_task for each in own)
        self.gpus = tuple(each for each in self.devices if is_for_gpus(each.name))
        self.group_ports = tuple(port for network in networks for port in network.ports)
        self.task_networks = tuple(each for own in wants for each in own.networks)
        self.ports = (*self.group_ports, *(p for each in self.task_networks for p in each.ports))
        self.named = {name: n for (_, name, _), n in sorted(self.amounts.footprint.items.items())}
        others = bool(self.cores or self.ports or self.task_networks or self.named)
        self.itemised = others or bool(self.devices)
        self.only_device = self.devices[0] if len(self.devices) == 1 and not others else None
        """Its one ask for devices, if it books nothing else by name."""
        self.device_task = next((each.name for each in shapes if each.resources.devices), "")
        self.described = describe(self.only_device) if self.only_device else ""
        self.device_weight = sum(abs(a.weight) for each in self.devices for a in each.affinities)
        self.constraints = constraints
        self.distinct = any(r.operator in DISTINCT for r in rules)


_needs = cached(1024, weigh=lambda _, needs: needs.nbytes)(Needs)


def _shared_needs(job: Job, group: TaskGroup, config: SchedulerConfig) -> Needs:
    tasks = group.tasks
    return _needs(
        (job.node_pool, job.datacenters),
        job.constraints,
        (*group.constraints, *[rule for task in tasks for rule in task.constraints]),
        group.networks,
        group.disk.size,
        tuple([_TaskShape(t.name, t.driver, _stage(t.lifecycle), t.resources) for t in tasks]),
        config.memory_oversubscription,
    )


@by_identity
def _of_group(group: TaskGroup) -> tuple[dict[Hashable, Needs], Sequence[Affinity]]:
    """A place for its latest needs, and its own and its tasks' affinities."""
    return {}, [each for part in (group, *group.tasks) for each in part.affinities]


def needs_of(job: Job, group: TaskGroup, config: SchedulerConfig) -> Needs:
    setting = job.node_pool, job.datacenters, job.constraints, config.memory_oversubscription
    known = _of_group(group)[0]
    if (needs := known.get(setting)) is None:
        known.clear()  # jobs that share a group may differ without end
        needs = known[setting] = _shared_needs(job, group, config)
    return needs


class Ask(Needs):
    """It copies the attributes of its shared `needs`, and adds what is the job's own."""

    def __init__(self, job: Job, group: TaskGroup, config: SchedulerConfig) -> None:
        needs, affinities = needs_of(job, group, config), _of_group(group)[1]
        self.__dict__ = needs.__dict__.copy()
        self.needs, self.job, self.group = needs, job, group
        self.owner = job, group
        self.affinities = (*job.affinities, *affinities)
        self.spreads = (*job.spreads, *group.spreads)

    @property
    def differs_by_index(self) -> bool:
        """Whether each index has volumes of its own, so that one may fit where another does not."""
        return has_own_volumes(self.group)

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

    builder: PlanBuilder
    ask: Ask
    number: int = 0
    """The index in the allocation's name."""

    @property
    def job(self) -> Job:
        return self.ask.job

    @property
    def group(self) -> TaskGroup:
        return self.ask.group

    @property
    def nodes(self) -> Sequence[Node]:
        return self.builder.fleet.nodes

    def verdict(
        self, rule: str, *, wanted: str, read: Callable[[Node], T], test: Callable[[T], bool]
    ) -> Verdict:
        column = Column.of(map(read, self.nodes))
        return Verdict(rule, column.where(test), wanted, lambda row: str(column.at(row)))

    def volumes(self, kind: str) -> list[tuple[VolumeRequest, str]]:
        """The requests for `host` or `csi` volumes, each with its source for this allocation."""
        requests = self.ask.group.volumes.values()
        return [(each, each.source_for(self.number)) for each in requests if each.type == kind]
