"""An allocation: one copy of a task group, placed on one node."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from enum import IntEnum, StrEnum
from functools import cached_property
from itertools import repeat

import attrs

from . import names
from .fields import declare, field
from .frozen import EMPTY, FrozenDict, amended, map_field, sparse, tuple_field
from .job import Job, Outcome, TaskGroup
from .limits import WHOLE_DEVICE
from .names import MYPY
from .resources import CARD_MEMORY, HOLDERS, TILE_HOLDERS, Charge, Footprint, Item, tile_kind

if MYPY:
    DesiredStatus = names.DesiredStatusName


class DesiredStatus(StrEnum):
    """What the scheduler wants of an allocation."""

    RUN = "run"
    STOP = "stop"
    EVICT = "evict"


if MYPY:
    ClientStatus = names.ClientStatusName


class ClientStatus(StrEnum):
    """What an allocation's executor last said of it, or that its node is out of contact."""

    PENDING = "pending"
    RUNNING = "running"
    UNKNOWN = "unknown"
    COMPLETE = "complete"
    FAILED = "failed"
    LOST = "lost"


ENDED = frozenset({ClientStatus.COMPLETE, ClientStatus.FAILED, ClientStatus.LOST})


class Phase(IntEnum):
    """What an allocation does to its node's room. Only a booked one is not terminal."""

    BOOKED = 0
    RELEASING = 1
    GONE = 2


_BOOKED, _RELEASING, _GONE = Phase  # a member is slow to look up


@attrs.frozen(kw_only=True)
class AllocatedPort:
    """A host port that an allocation holds."""

    label: str
    """Its name in the job."""
    value: int
    """Its number on the host."""
    address: str = attrs.field(metadata=declare(json="HostIP"))
    """The node's address on which it is held."""
    to: int = 0
    """The port inside the task that it is mapped to."""
    ignore_collision: bool = field(False, shown=False)


@attrs.frozen(kw_only=True)
class AllocatedNetwork:
    """A task's own network, the older form that also books bandwidth."""

    device: str
    address: str
    mbits: int = 0
    ports: Sequence[AllocatedPort] = tuple_field()


@attrs.frozen(kw_only=True, slots=False)
class AllocatedDevice:
    """The cards that a task holds. Amounts are for each; `tiles` is in the order of `ids`."""

    vendor: str
    """Such as `nvidia`."""
    type: str
    """Such as `gpu`."""
    name: str
    """The model."""
    ids: Sequence[str] = tuple_field()
    """The cards' IDs."""
    millicores: int = WHOLE_DEVICE
    """The part of each card, of 1,000."""
    memory: int = 0
    """The MiB of each card; 0 for a plain whole one."""
    tiles: Sequence[Sequence[int]] = attrs.field(
        default=(), converter=lambda lists: tuple(map(tuple, lists))
    )
    """For each card, the numbers of its tiles."""

    @property
    def shared(self) -> bool:
        """Whether it is a part of each card, and not the plain whole."""
        return self.millicores < WHOLE_DEVICE or bool(self.memory or self.tiles)

    @property
    def key(self) -> str:
        return f"{self.vendor}/{self.type}/{self.name}"


@attrs.frozen(kw_only=True, slots=False)
class AllocatedTask:
    """What one task was given. `stage` says which other tasks run at the same time."""

    cpu: int = 0
    """In MHz, also if it has whole cores."""
    memory: int = 0
    """The MB that are booked for it."""
    memory_max: int = 0
    """The MB that it may burst to; 0 if it may not, and -1 for no limit."""
    cores: Sequence[int] = tuple_field()
    """The numbers of the cores that it has to itself."""
    networks: Sequence[AllocatedNetwork] = tuple_field()
    devices: Sequence[AllocatedDevice] = tuple_field()
    """Its cards."""
    named: Mapping[str, int] = map_field()
    """Its amounts of what the node counts by name."""
    stage: str = "main"


@attrs.frozen(kw_only=True, slots=False)
class AllocatedResources:
    """All that an allocation was given on its node."""

    tasks: Mapping[str, AllocatedTask] = map_field()
    """What each task was given, by name."""
    disk: int = 0
    """The MB that the tasks share."""
    ports: Sequence[AllocatedPort] = tuple_field()
    """The group's own ports."""

    @cached_property
    def footprint(self) -> Footprint:
        pinned, cpu, memory, by_name = 0, [], [], self.ports
        for task in self.tasks.values():
            memory.append((task.stage, task.memory))
            if task.cores:
                pinned += task.cpu
            else:
                cpu.append((task.stage, task.cpu))
            by_name = by_name or task.cores or task.networks or task.devices or task.named
        items = (self._items() if by_name else None) or EMPTY
        return Footprint(pinned + peak(cpu), peak(memory), self.disk, 1, items)

    @property
    def charge(self) -> Charge:
        # Not a `cached_property`, whose lock costs more than this.
        known = vars(self)
        return known.get("_charge") or known.setdefault("_charge", Charge.of(self.footprint))

    def with_items(
        self, ports: Sequence[AllocatedPort], task: str, devices: Sequence[AllocatedDevice]
    ) -> "AllocatedResources":
        """A copy with ports for the group and cards for a task. It must book nothing by name."""
        tasks = self.tasks
        items = {("port", p.address, p.value): 1 for p in ports if not p.ignore_collision}
        if devices:
            tasks = FrozenDict({**tasks, task: amended(tasks[task], devices=devices)})
            for each in devices:
                items |= device_items(each)
        copy = resources_from({"tasks": tasks, "disk": self.disk, "ports": ports})
        vars(copy)["footprint"] = Footprint(*self.footprint[:4], items or EMPTY)
        return copy

    @property
    def all_ports(self) -> list[AllocatedPort]:
        """The group's ports and those of its tasks."""
        networks = (each for task in self.tasks.values() for each in task.networks)
        return [*self.ports, *(port for each in networks for port in each.ports)]

    def _items(self) -> dict[Item, int]:
        items: defaultdict[Item, int] = defaultdict(int)
        for port in self.all_ports:
            if not port.ignore_collision:
                items["port", port.address, port.value] += 1
        for task in self.tasks.values():
            for core in task.cores:
                items["core", "", core] += 1
            for network in task.networks:
                items["bandwidth", network.device, ""] += network.mbits
            for device in task.devices:
                for item, amount in device_items(device).items():
                    items[item] += amount
        for name in {name for task in self.tasks.values() for name in task.named}:
            asked = [(task.stage, task.named.get(name, 0)) for task in self.tasks.values()]
            items["resource", name, ""] = peak(asked)
        return {item: amount for item, amount in items.items() if amount}


def device_items(device: AllocatedDevice) -> dict[Item, int]:
    """List what a grant of cards books. For a whole card, its millicores say all."""
    key = device.key
    items: dict[Item, int] = {("device", key, card): device.millicores for card in device.ids}
    if device.shared:
        for card, tiles in zip(device.ids, device.tiles or repeat(()), strict=False):
            items[HOLDERS, key, card] = 1
            if device.memory:
                items[CARD_MEMORY, key, card] = device.memory
            if tiles:
                items |= {(kind, key, card): 1 for kind in (TILE_HOLDERS, *map(tile_kind, tiles))}
    return items


def peak(amounts: Sequence[tuple[str, int]]) -> int:
    """The most that tasks of these stages use at once.

    `init` tasks run before the `main` ones, `sidecar` ones beside both, and `cleanup` ones last.
    """
    sums = {"init": 0, "sidecar": 0, "main": 0, "cleanup": 0}
    for stage, amount in amounts:
        sums[stage] += amount
    return max(sums["sidecar"] + max(sums["init"], sums["main"]), sums["cleanup"])


@attrs.frozen(kw_only=True, slots=False)
class TaskState:
    """A task as its executor last reported it: `pending`, `running` or `dead`."""

    state: names.TaskStateName = "pending"
    """`pending`, `running` or `dead`."""
    failed: bool = False
    """Whether it ended in failure."""
    started_at: datetime | None = None
    """When it started."""
    finished_at: datetime | None = None
    """When it ended. A reschedule's delay counts from the last task's."""
    exit_code: int | None = None
    """That of its process, once it has ended."""
    message: str = ""
    """Words for people to read."""


@attrs.frozen
class StatusChange:
    """An entry in the history of an allocation's contact with the cluster."""

    status: ClientStatus = attrs.field(metadata=declare(json="Value"))
    time: datetime


@attrs.frozen(kw_only=True)
class RescheduleEvent:
    """One replacement of a failed allocation."""

    time: datetime = attrs.field(metadata=declare(json="RescheduleTime", unix=True))
    previous_allocation: str = attrs.field(metadata=declare(json="PrevAllocID"))
    previous_node_id: str = attrs.field(metadata=declare(json="PrevNodeID"))
    delay: timedelta


@attrs.frozen(kw_only=True, slots=False)
class PlacementMetrics:
    """What became of the candidate nodes when a group was placed, or could not be."""

    node_pool: str = "default"
    """The pool in which nodes were looked for."""
    nodes_in_pool: int = 0
    """How many were ready in the job's pool and datacenters."""
    nodes_available: Mapping[str, int] = map_field()
    """The same, by datacenter."""
    nodes_evaluated: int = 0
    """How many were judged."""
    nodes_filtered: int = 0
    """How many a rule refused."""
    class_filtered: Mapping[str, int] = map_field()
    """The same, by node class."""
    constraint_filtered: Mapping[str, int] = map_field()
    """The same, by the rule."""
    nodes_exhausted: int = 0
    """How many passed every rule, but had no room."""
    class_exhausted: Mapping[str, int] = map_field()
    """The same, by node class."""
    dimension_exhausted: Mapping[str, int] = map_field()
    """The same, by what ran out."""
    resources_exhausted: Mapping[str, Mapping[str, int]] = map_field()
    """By task, the cpu and memory that were asked for in vain."""
    coalesced_failures: int = 0
    """How many more of the group failed alike."""


@attrs.frozen(kw_only=True)
class Rendezvous:
    """How a member of a gang finds the others, as they stood when it was placed."""

    rank: int
    """Its number in the gang. The groups follow each other in the job's order."""
    world_size: int
    """The sum of the groups' counts."""
    master_address: str
    """That of rank 0's node."""
    master_port: int
    """A port that rank 0 holds there, or 0 if none was free."""
    peers: str = ""
    """Each rank's address, with commas between. Empty for a gang of more than 1,024."""


# A plan builds and copies thousands, so it has no converters, and a dict rather than slots.
@attrs.frozen(kw_only=True, slots=False)
class Allocation:
    """One copy of a task group, placed on one node. `job` is the version that it runs."""

    id: str
    """Unique in the cluster."""
    name: str
    """Such as `web.api[2]`: its job, its group and its index. A replacement has the same."""
    job: Job = attrs.field(repr=lambda job: f"<{job.id} version {job.version}>")
    """The version of the job that it runs."""
    group: str
    """The name of its group."""
    node_id: str
    """The ID of its node."""
    node_name: str = ""
    """The name that its node had when it was placed."""
    eval_id: str = ""
    resources: AllocatedResources = AllocatedResources()
    """All that it was given on its node."""
    metrics: PlacementMetrics | None = None
    """What became of the other nodes when it was placed."""
    scores: Mapping[str, float] = EMPTY
    """How its node scored then, by term."""
    rendezvous: Rendezvous | None = None
    """In a gang, how it finds the other members."""

    desired_status: DesiredStatus = DesiredStatus.RUN
    """What the scheduler wants of it: `run`, `stop` or `evict`."""
    desired_description: str = ""
    client_status: ClientStatus = ClientStatus.PENDING
    """`pending`, `running`, `complete` or `failed` as reported; else `unknown` or `lost`."""
    client_description: str = ""
    task_states: Mapping[str, TaskState] = EMPTY
    """Each task's state as last reported, by name."""
    healthy: bool | None = None
    """The executor's verdict. An update in place clears it if a deployment waits for another."""
    deployment_id: str = ""
    """The deployment that it is part of, if any."""
    canary: bool = False
    """Until it is promoted."""
    history: tuple[StatusChange, ...] = ()
    interrupted: bool = False
    """It was told to stop before it ended, or its gang restarted. So its work is not done."""

    migrate: bool = False
    """Whether a drain or an operator has marked it to be stopped."""
    drained: bool = False
    """A drain's deadline stopped this batch work, so it is not run again."""
    reschedule: bool = False
    """An operator stopped this batch work, to be replaced as if it had failed."""
    force_reschedule: bool = False
    overran: bool = False
    """Its job reached its `max_runtime`, so it ends as failed."""
    timed_out: bool = False
    """It reached its group's `max_run_duration`, so it has failed, and is not rescheduled."""
    cancelled: bool = False
    """A user ended its element, so it is not replaced."""
    backfill: bool = False
    """It started on a reserved node, and is evicted once that lets the reservation's job start."""
    adopted: bool = False
    """It ran before Steppe knew of it."""
    resized: bool = False
    """Its cpu or memory has been changed in place, so its `resources` may differ from its job's."""

    previous_allocation: str = ""
    next_allocation: str = ""
    follow_up_eval_id: str = ""
    reschedule_events: tuple[RescheduleEvent, ...] = ()
    preempted_allocations: tuple[str, ...] = ()
    preempted_by: str = ""
    eviction_cause: names.EvictionCause = ""
    """`reclaim`, `preemption`, `consolidation` or `reservation`."""
    waits_for: tuple[str, ...] = ()
    """Stopped allocations that must have ended before the executor starts this one."""

    create_index: int = 0
    modify_index: int = 0
    create_time: datetime | None = None
    modify_time: datetime | None = None

    @property
    def namespace(self) -> str:
        """Its job's namespace."""
        return self.job.namespace

    @property
    def job_id(self) -> str:
        """Its job's ID."""
        return self.job.id

    @property
    def charge(self) -> Charge:
        return self.resources.charge

    @property
    def task_group(self) -> TaskGroup | None:
        """Its group, in the version of the job that it runs."""
        return self.job.group(self.group)

    @property
    def time_limit(self) -> timedelta | None:
        """How long it may run, from its `create_time`."""
        return self.job.time_limit(self.group)

    @property
    def index(self) -> int:
        """Its number within its group."""
        return name_index(self.name)

    @property
    def phase(self) -> Phase:
        if self.client_status in ENDED:
            return _GONE
        return _BOOKED if self.desired_status == "run" else _RELEASING

    @property
    def terminal(self) -> bool:
        """Whether it has ended, or has been told to."""
        return self.phase is not _BOOKED

    @property
    def ended(self) -> bool:
        """Whether it is over on its node too. A terminal one may still be stopping."""
        return self.client_status in ENDED

    @property
    def outcome(self) -> Outcome | None:
        """How it has ended, once it is terminal. One that was stopped or evicted is `cancelled`."""
        too_slow = self.overran or self.timed_out
        return outcome_of(self.desired_status, self.client_status, self.interrupted, too_slow)

    @property
    def out_of_contact_since(self) -> datetime | None:
        """When it turned `unknown`, unless a scheduler has since taken it back."""
        if self.history and self.history[-1].status == ClientStatus.UNKNOWN:
            return self.history[-1].time
        return None


allocation_from, metrics_from = sparse(Allocation), sparse(PlacementMetrics)
resources_from, task_from = sparse(AllocatedResources), sparse(AllocatedTask)


def outcome_of(desired: str, client: str, interrupted: bool, too_slow: bool) -> Outcome | None:
    """Judge an allocation by its statuses, and by whether it was stopped or ran out of time."""
    if desired == "run" and client not in ENDED:
        return None
    if too_slow or client == "lost" or (client == "failed" and not interrupted):
        return Outcome.FAILED
    return Outcome.SUCCEEDED if client == "complete" and not interrupted else Outcome.CANCELLED


def name_index(name: str) -> int:
    """Give the 2 of `web.api[2]`, or 0 if the name has no index."""
    digits = name[name.rfind("[") + 1 : -1]
    return int(digits) if digits.isdecimal() else 0


def _client_status(status: ClientStatus | names.ClientStatusName) -> ClientStatus:
    return ClientStatus(status)


@attrs.frozen
class Report:
    """An executor's word on one allocation. Task states are derived if it gives none."""

    alloc_id: str
    """The allocation's ID."""
    status: ClientStatus = attrs.field(converter=_client_status)
    """`pending`, `running`, `complete` or `failed`."""
    healthy: bool | None = None
    """Its verdict, or None to leave that as it is."""
    task_states: Mapping[str, TaskState] = map_field()
    """Each task's state, by name."""
