"""A job: what to run, how many times, and where it may go. Units are MHz, MB and Mbit/s.

`extra` holds the settings that only an executor reads, in Nomad's JSON form; `blocks/` declares
them. `fields/` explains the declarations.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

import attrs

from . import limits, names, policies
from .fields import ANY_NODE, IN_PLACE, PRECEDENCE, SERVER, declare, declared, field
from .fields.bounds import NAME, NETWORK_MODE, at_least, between, name_without, one_of, other_than
from .frozen import EMPTY, amended, exact, freeze, tuple_field
from .names import MYPY
from .policies import A_SECOND_OR_MORE, NOT_NEGATIVE

_NOT_EMPTY = other_than("", "is required")


if MYPY:
    JobType = names.JobTypeName


class JobType(StrEnum):
    """Whether a job's work ends, and whether it runs on every node."""

    SERVICE = "service"
    BATCH = "batch"
    SYSTEM = "system"
    SYSBATCH = "sysbatch"

    @property
    def on_every_node(self) -> bool:
        return self in ("system", "sysbatch")  # a member is slow to look up

    @property
    def finishes(self) -> bool:
        return self in ("batch", "sysbatch")


if MYPY:
    JobStatus = names.JobStatusName


class JobStatus(StrEnum):
    """Whether a job has started, and whether all of it has ended."""

    PENDING = "pending"
    RUNNING = "running"
    DEAD = "dead"


@attrs.frozen
class Constraint:
    """A rule that a node, or a device, must meet."""

    attribute: str = field("", json="LTarget")
    operator: str = field("=", json="Operand")
    value: str = field("", json="RTarget")

    def __str__(self) -> str:
        return f"{self.attribute} {self.operator} {self.value}"


@attrs.frozen
class Affinity:
    """A preference for nodes or devices that meet a rule; a negative weight repels."""

    attribute: str = field("", _NOT_EMPTY, json="LTarget")
    operator: str = field("=", json="Operand")
    value: str = field("", json="RTarget")
    weight: int = field(50, between(-100, 100), other_than(0, "must not be 0"))


@attrs.frozen
class SpreadTarget:
    """The part of a group's allocations that should have one value of an attribute."""

    value: str = field("", label=True)
    percent: int = field(0, between(0, 100))


@attrs.frozen
class Spread:
    """A preference for dividing allocations among an attribute's values; evenly by default."""

    attribute: str = field("", _NOT_EMPTY)
    weight: int = field(50, between(1, 100))
    targets: Sequence[SpreadTarget] = field((), json="SpreadTarget")


@attrs.frozen
class Port:
    """A host port: the number in `static`, or any free one if that is 0."""

    label: str = field("", NAME, label=True)
    static: int = field(0, between(0, limits.MAX_PORT), json="Value")
    to: int = field(0, between(-1, limits.MAX_PORT))
    host_network: str = "default"
    ignore_collision: bool = False


@attrs.frozen(kw_only=True)
class Network:
    """The ports and the bandwidth that a group or a task asks for."""

    mode: str = field("host", NETWORK_MODE)
    mbits: int = field(0, at_least(0), json="MBits")
    ports: Sequence[Port] = field((), internal=True, unordered=True)
    extra: Mapping[str, Any] = field(EMPTY, internal=True)


@attrs.frozen(cache_hash=True)
class DeviceRequest:
    """An ask for devices named `type`, `vendor/type` or `vendor/type/model`.

    With `millicores`, `memory` (MiB) or `tiles`, it is for that much of each of `count` cards.
    """

    name: str = field("", NAME, label=True)
    count: int = field(1, at_least(1))
    constraints: Sequence[Constraint] = tuple_field()
    affinities: Sequence[Affinity] = tuple_field()
    millicores: int | None = field(None, between(1, limits.WHOLE_DEVICE), kw_only=True)
    memory: int | None = field(None, at_least(1), json="MemoryMB", kw_only=True)
    tiles: int | None = field(None, between(1, limits.TILES_IN_CARD), kw_only=True)


@attrs.frozen(kw_only=True, cache_hash=True)
class Resources:
    """What one task asks for. It gives `cpu` or `cores`, never both."""

    cores: int = field(0, at_least(0))
    cpu: int = field(attrs.Factory(lambda self: 0 if self.cores else 100, True), json="CPU")
    memory: int = field(300, at_least(10), json="MemoryMB")
    memory_max: int = field(0, at_least(-1), json="MemoryMaxMB")
    networks: Sequence[Network] = tuple_field()
    devices: Sequence[DeviceRequest] = tuple_field()
    named: Mapping[str, int] = field(EMPTY)
    """Amounts of what nodes count by name, such as licences."""
    extra: Mapping[str, Any] = field(EMPTY, internal=True)


@attrs.frozen
class Lifecycle:
    """When a task runs, relative to the main ones. That decides how much its group books."""

    hook: str = field("", one_of("prestart", "poststart", "poststop"))
    sidecar: bool = False


_TASK_NAME = name_without("/\\")
_NOT_ALLOC = other_than("alloc", '"alloc" is the name of the directory that tasks share')
_RESTART: dict[str, Any] = {"json": "RestartPolicy", "unless": "render_templates"}


@attrs.frozen(kw_only=True, slots=False)
class Task:
    """One process of a group, and what it needs."""

    name: str = field("", _TASK_NAME, _NOT_ALLOC, ANY_NODE, label=True)
    driver: str = field("", NAME)
    user: str = field("", ANY_NODE)
    config: Mapping[str, Any] = attrs.field(
        default=EMPTY, converter=freeze, eq=exact, metadata=declare(ANY_NODE)
    )
    env: Mapping[str, str] = field(EMPTY, ANY_NODE)
    meta: Mapping[str, str] = field(EMPTY, ANY_NODE)
    resources: Resources = Resources()
    constraints: Sequence[Constraint] = field((), IN_PLACE)
    affinities: Sequence[Affinity] = field((), IN_PLACE, ANY_NODE)
    lifecycle: Lifecycle | None = None
    leader: bool = field(False, IN_PLACE, ANY_NODE)
    kill_timeout: timedelta = field(timedelta(seconds=5), NOT_NEGATIVE, IN_PLACE, ANY_NODE)
    restart: policies.RestartPolicy | None = field(
        None, IN_PLACE, ANY_NODE, checked=False, **_RESTART
    )
    extra: Mapping[str, Any] = field(EMPTY, IN_PLACE, ANY_NODE, internal=True)


@attrs.frozen(kw_only=True)
class EphemeralDisk:
    """The disk that a group's tasks share, and whether a replacement should find it again."""

    size: int = field(300, at_least(10), json="SizeMB")
    sticky: bool = False
    migrate: bool = False


@attrs.frozen(kw_only=True)
class VolumeRequest:
    """A group's ask for a `host` or `csi` volume."""

    name: str = field("", label=True)
    type: str = field("host", one_of("host", "csi"))
    source: str = field("", NAME)
    read_only: bool = False
    per_alloc: bool = False
    sticky: bool = False
    access_mode: str = ""
    attachment_mode: str = ""
    extra: Mapping[str, Any] = field(EMPTY, internal=True)

    def source_for(self, index: int) -> str:
        return f"{self.source}[{index}]" if self.per_alloc else self.source


@attrs.frozen(kw_only=True)
class Gang:
    """The minimum of every group is placed, and evicted, together or not at all."""

    grace: timedelta = field(timedelta(seconds=60), NOT_NEGATIVE, endless="never")
    """How long it may stay below that minimum before its survivors are stopped."""


@attrs.frozen
class TopologyRule:
    """Keeps allocations together, by the levels of the topology of this name."""

    name: str = field("", NAME)
    required: str = attrs.field(default="", kw_only=True)
    preferred: str = attrs.field(default="", kw_only=True)


@attrs.frozen(kw_only=True)
class Proximity:
    """A `near` or an `apart` block: a rule about the other jobs of the same namespace."""

    jobs: Mapping[str, str] = field(EMPTY)
    """The meta that those jobs have."""
    within: str = ""
    """A property of nodes, such as `${meta.rack}`. By default it is about the node itself."""
    weight: int | None = field(None, between(1, 100))
    """With one it is a preference, and with none a requirement."""

    def __str__(self) -> str:
        meta = ", ".join(f"{key}={value}" for key, value in self.jobs.items())
        within = f" within {self.within}" if self.within else ""
        return meta + within + (f" (weight {self.weight})" if self.weight else "")


@attrs.frozen(kw_only=True, slots=False)
class TaskGroup:
    """Tasks that run together on one node. Each of its `count` copies is an allocation."""

    name: str = field("", NAME, ANY_NODE, label=True)
    count: int = field(1, at_least(0), between(0, limits.ALLOCS_IN_JOB), IN_PLACE, ANY_NODE)
    tasks: Sequence[Task] = field((), most=limits.TASKS_IN_GROUP)
    constraints: Sequence[Constraint] = field((), IN_PLACE)
    affinities: Sequence[Affinity] = field((), IN_PLACE, ANY_NODE)
    spreads: Sequence[Spread] = field((), IN_PLACE, ANY_NODE)
    networks: Sequence[Network] = tuple_field()
    volumes: Mapping[str, VolumeRequest] = field(EMPTY)
    disk: EphemeralDisk = field(EphemeralDisk(), json="EphemeralDisk", hcl="ephemeral_disk")
    meta: Mapping[str, str] = field(EMPTY, ANY_NODE)
    restart: policies.RestartPolicy | None = field(None, IN_PLACE, ANY_NODE, **_RESTART)
    reschedule: policies.ReschedulePolicy | None = field(
        None, IN_PLACE, ANY_NODE, checked=False, json="ReschedulePolicy"
    )
    update: policies.UpdateStrategy | None = field(None, IN_PLACE, ANY_NODE)
    migrate: policies.MigrateStrategy | None = field(None, IN_PLACE, ANY_NODE)
    disconnect: policies.DisconnectStrategy | None = field(None, IN_PLACE, ANY_NODE)
    min_count: int | None = field(None, IN_PLACE, ANY_NODE)
    topology: TopologyRule | None = field(None, IN_PLACE)
    near: Sequence[Proximity] = field((), IN_PLACE)
    apart: Sequence[Proximity] = field((), IN_PLACE)
    extra: Mapping[str, Any] = field(EMPTY, IN_PLACE, ANY_NODE, internal=True)

    @property
    def minimum(self) -> int:
        """How many of it a gang needs."""
        return self.count if self.min_count is None else self.min_count


@attrs.frozen(kw_only=True)
class VersionTag:
    """A name for a version, which keeps that version and its job from being collected."""

    name: str
    description: str = ""
    time: datetime | None = field(None, json="TaggedTime", unix=True)


def _job_type(kind: JobType | names.JobTypeName) -> JobType:
    return JobType(kind)


class UnnamedPool(str):
    """The pool of a job that names none. It reads `default`, until its namespace has had a say."""

    __slots__ = ()


@attrs.frozen(kw_only=True, slots=False)
class Job:
    """Groups of tasks to run, with the rules for where and when."""

    id: str = field("", name_without(" "), IN_PLACE, ANY_NODE)
    name: str = field(attrs.Factory(lambda self: self.id, takes_self=True), IN_PLACE, ANY_NODE)
    type: JobType = attrs.field(
        default=JobType.SERVICE, converter=_job_type, metadata=declare(PRECEDENCE)
    )
    namespace: str = field("default", NAME, IN_PLACE)
    region: str = field("global", IN_PLACE, ANY_NODE)
    priority: int = field(50, between(1, 100), IN_PLACE, PRECEDENCE)
    datacenters: Sequence[str] = field(("*",), NAME, IN_PLACE)
    node_pool: str = field(UnnamedPool("default"), NAME, IN_PLACE)
    all_at_once: bool = field(False, IN_PLACE, ANY_NODE)
    groups: Sequence[TaskGroup] = field((), ANY_NODE, most=limits.GROUPS_IN_JOB, json="TaskGroups")
    constraints: Sequence[Constraint] = field((), IN_PLACE)
    affinities: Sequence[Affinity] = field((), IN_PLACE, ANY_NODE)
    spreads: Sequence[Spread] = field((), IN_PLACE, ANY_NODE)
    update: policies.UpdateStrategy | None = field(None, IN_PLACE, ANY_NODE, checked=False)
    """For the groups that have none. It is checked there."""
    periodic: policies.Periodic | None = field(None, IN_PLACE, ANY_NODE)
    parameterized: policies.Parameterized | None = field(
        None, IN_PLACE, ANY_NODE, json="ParameterizedJob"
    )
    queue: str = field("", IN_PLACE, PRECEDENCE)
    preemptible: bool | None = field(None, IN_PLACE, PRECEDENCE)
    """In a queue, None means that a batch job is and a service is not."""
    max_runtime: timedelta | None = field(None, A_SECOND_OR_MORE, IN_PLACE, PRECEDENCE)
    run_once: bool = field(False, IN_PLACE, ANY_NODE)
    """Whether an allocation that ends, however it does, is not replaced until a new version."""
    gang: Gang | None = field(None, IN_PLACE, ANY_NODE)
    topology: TopologyRule | None = field(None, IN_PLACE)
    exclusive_by: str = field("", IN_PLACE)
    """A key of `meta`. It shares a node only with jobs that have the same value there."""
    near: Sequence[Proximity] = field((), IN_PLACE)
    apart: Sequence[Proximity] = field((), IN_PLACE)
    meta: Mapping[str, str] = field(EMPTY, ANY_NODE)
    extra: Mapping[str, Any] = field(EMPTY, IN_PLACE, ANY_NODE, internal=True)
    stop: bool = field(False, IN_PLACE, ANY_NODE, hcl=None)

    version: int = field(0, SERVER)
    status: JobStatus = field(JobStatus.PENDING, SERVER)
    stable: bool = field(False, SERVER)
    """Whether this version's deployment succeeded."""
    tag: VersionTag | None = field(None, SERVER, json="VersionTag")
    parent_id: str = field("", SERVER)
    """The periodic or parameterized job that launched it."""
    dispatched: bool = field(False, SERVER)
    payload: bytes = field(b"", SERVER)
    idempotency_token: str = field("", SERVER, json="DispatchIdempotencyToken")
    submit_time: datetime | None = field(None, SERVER, unix=True)
    create_index: int = field(0, SERVER)
    modify_index: int = field(0, SERVER)
    job_modify_index: int = field(0, SERVER)

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.id

    @property
    def is_parent(self) -> bool:
        """Whether it is periodic or parameterized: a template, never scheduled itself."""
        return self.periodic is not None or self.parameterized is not None

    @property
    def evictable(self) -> bool:
        """Whether it can be preempted. By default, any job outside a queue can."""
        if self.preemptible is None:
            return not self.queue or self.type.finishes
        return self.preemptible

    def group(self, name: str) -> TaskGroup | None:
        for group in self.groups:
            if group.name == name:
                return group
        return None

    def spec(self) -> "Job":
        """The job as its author wrote it, without what the store adds."""
        return amended(self, **SET_BY_STORE)


SET_BY_STORE = {each.name: each.default for each in declared(Job) if each.change is SERVER}
"""The fields that are no part of a job's specification, with their defaults."""


@attrs.frozen(kw_only=True)
class GroupSummary:
    """A group's allocations by client status, and how many still wait for a node."""

    queued: int = 0
    starting: int = 0
    running: int = 0
    unknown: int = 0
    lost: int = 0
    complete: int = 0
    failed: int = 0
