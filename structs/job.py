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


if MYPY:
    Outcome = names.OutcomeName


class Outcome(StrEnum):
    """How a batch job, or one allocation, has ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


@attrs.frozen
class Constraint:
    """A rule that a node, or a device, must meet."""

    attribute: str = field("", json="LTarget")
    """What is tested, such as `${meta.rack}`."""
    operator: str = field("=", json="Operand")
    """How it is compared, such as `=`, `regexp` or `distinct_hosts`."""
    value: str = field("", json="RTarget")
    """What it is compared with."""

    def __str__(self) -> str:
        return f"{self.attribute} {self.operator} {self.value}"


@attrs.frozen
class Affinity:
    """A preference for nodes or devices that meet a rule; a negative weight repels."""

    attribute: str = field("", _NOT_EMPTY, json="LTarget")
    """What is tested, such as `${meta.rack}`."""
    operator: str = field("=", json="Operand")
    """How it is compared, such as `=` or `regexp`."""
    value: str = field("", json="RTarget")
    """What it is compared with."""
    weight: int = field(50, between(-100, 100), other_than(0, "must not be 0"))
    """From -100 to 100, and not 0."""


@attrs.frozen
class SpreadTarget:
    """The part of a group's allocations that should have one value of an attribute."""

    value: str = field("", label=True)
    """One value of the attribute."""
    percent: int = field(0, between(0, 100))
    """The part that it should have."""


@attrs.frozen
class Spread:
    """A preference for dividing allocations among an attribute's values; evenly by default."""

    attribute: str = field("", _NOT_EMPTY)
    """What tells nodes apart, such as `${node.datacenter}`."""
    weight: int = field(50, between(1, 100))
    """From 1 to 100, relative to the other spreads."""
    targets: Sequence[SpreadTarget] = field((), json="SpreadTarget")
    """The parts that some values should have."""


@attrs.frozen
class Port:
    """A host port: the number in `static`, or any free one if that is 0."""

    label: str = field("", NAME, label=True)
    """Its name within the group."""
    static: int = field(0, between(0, limits.MAX_PORT), json="Value")
    """The number that it must have, or 0 for any."""
    to: int = field(0, between(-1, limits.MAX_PORT))
    """The port inside the task that it is mapped to."""
    host_network: str = "default"
    """The name of the node's network on which it is opened."""
    ignore_collision: bool = False
    """Whether others may have the same static port."""


@attrs.frozen(kw_only=True)
class Network:
    """The ports and the bandwidth that a group or a task asks for."""

    mode: str = field("host", NETWORK_MODE)
    """Such as `host` or `bridge`."""
    mbits: int = field(0, at_least(0), json="MBits")
    """The bandwidth that it books. Only a task's own network books any."""
    ports: Sequence[Port] = field((), internal=True, unordered=True)
    """The host ports that it needs."""
    extra: Mapping[str, Any] = field(EMPTY, internal=True)
    """What only an executor reads, in Nomad's JSON form."""


@attrs.frozen(cache_hash=True)
class DeviceRequest:
    """An ask for devices named `type`, `vendor/type` or `vendor/type/model`.

    With `millicores`, `memory` (MiB) or `tiles`, it is for that much of each of `count` cards.
    """

    name: str = field("", NAME, label=True)
    """Which devices will do, such as `gpu` or `nvidia/gpu/A100`."""
    count: int = field(1, at_least(1))
    """How many distinct ones it needs."""
    constraints: Sequence[Constraint] = tuple_field()
    """Rules that each must meet."""
    affinities: Sequence[Affinity] = tuple_field()
    """Preferences among those that do."""
    millicores: int | None = field(None, between(1, limits.WHOLE_DEVICE), kw_only=True)
    """The part of each card, of 1,000."""
    memory: int | None = field(None, at_least(1), json="MemoryMB", kw_only=True)
    """The MiB of each card."""
    tiles: int | None = field(None, between(1, limits.TILES_IN_CARD), kw_only=True)
    """The tiles of each card."""


@attrs.frozen(kw_only=True, cache_hash=True)
class Resources:
    """What one task asks for. It gives `cpu` or `cores`, never both."""

    cores: int = field(0, at_least(0))
    """How many whole cores it has to itself."""
    cpu: int = field(attrs.Factory(lambda self: 0 if self.cores else 100, True), json="CPU")
    """In MHz. By default 100, or 0 with `cores`."""
    memory: int = field(300, at_least(10), json="MemoryMB")
    """The MB that are booked for it."""
    memory_max: int = field(0, at_least(-1), json="MemoryMaxMB")
    """With memory oversubscription, the MB that it may burst to; -1 for no limit."""
    networks: Sequence[Network] = tuple_field()
    """The task's own ports and bandwidth. Newer jobs give ports in the group."""
    devices: Sequence[DeviceRequest] = tuple_field()
    """The cards and other devices that it needs."""
    named: Mapping[str, int] = field(EMPTY)
    """Amounts of what nodes count by name, such as licences."""
    extra: Mapping[str, Any] = field(EMPTY, internal=True)
    """What only an executor reads, in Nomad's JSON form."""


@attrs.frozen
class Lifecycle:
    """When a task runs, relative to the main ones. That decides how much its group books."""

    hook: str = field("", one_of("prestart", "poststart", "poststop"))
    """`prestart`, `poststart` or `poststop`."""
    sidecar: bool = False
    """Whether it keeps running beside the main tasks."""


_TASK_NAME = name_without("/\\")
_NOT_ALLOC = other_than("alloc", '"alloc" is the name of the directory that tasks share')
_RESTART: dict[str, Any] = {"json": "RestartPolicy", "unless": "render_templates"}


@attrs.frozen(kw_only=True, slots=False)
class Task:
    """One process of a group, and what it needs."""

    name: str = field("", _TASK_NAME, _NOT_ALLOC, ANY_NODE, label=True)
    """Unique within its group."""
    driver: str = field("", NAME)
    """What runs it, such as `docker`. Its node must have that driver."""
    user: str = field("", ANY_NODE)
    """The account that an executor runs it as."""
    config: Mapping[str, Any] = attrs.field(
        default=EMPTY, converter=freeze, eq=exact, metadata=declare(ANY_NODE)
    )
    """The driver's settings, as free-form JSON."""
    env: Mapping[str, str] = field(EMPTY, ANY_NODE)
    """Its environment variables."""
    meta: Mapping[str, str] = field(EMPTY, ANY_NODE)
    """Your own keys and values, over those of its group and job."""
    resources: Resources = Resources()
    """What it needs of its node."""
    constraints: Sequence[Constraint] = field((), IN_PLACE)
    """Rules that its group's nodes must meet."""
    affinities: Sequence[Affinity] = field((), IN_PLACE, ANY_NODE)
    """Its preferences among nodes."""
    lifecycle: Lifecycle | None = None
    """When it runs, if it is not a main task."""
    leader: bool = field(False, IN_PLACE, ANY_NODE)
    """Whether the others are to be stopped once it ends."""
    kill_timeout: timedelta = field(timedelta(seconds=5), NOT_NEGATIVE, IN_PLACE, ANY_NODE)
    """How long it is given to end before it is killed."""
    restart: policies.RestartPolicy | None = field(
        None, IN_PLACE, ANY_NODE, checked=False, **_RESTART
    )
    """How an executor restarts it. By default, as its group says."""
    extra: Mapping[str, Any] = field(EMPTY, IN_PLACE, ANY_NODE, internal=True)
    """What only an executor reads, in Nomad's JSON form."""


@attrs.frozen(kw_only=True)
class EphemeralDisk:
    """The disk that a group's tasks share, and whether a replacement should find it again."""

    size: int = field(300, at_least(10), json="SizeMB")
    """In MB."""
    sticky: bool = False
    """Whether a replacement prefers the same node."""
    migrate: bool = False
    """Whether an executor is to bring the data to a replacement."""


@attrs.frozen(kw_only=True)
class VolumeRequest:
    """A group's ask for a `host` or `csi` volume."""

    name: str = field("", label=True)
    """What the group's tasks know it by."""
    type: str = field("host", one_of("host", "csi"))
    """`host` or `csi`."""
    source: str = field("", NAME)
    """The host volume's name, or the CSI volume's ID."""
    read_only: bool = False
    """Whether it only reads."""
    per_alloc: bool = False
    """Whether each index has its own volume, named as in `source[2]`."""
    sticky: bool = False
    """Whether each index keeps the host volume that it first got."""
    access_mode: str = ""
    """How it is shared, such as `single-node-writer`."""
    attachment_mode: str = ""
    """`file-system` or `block-device`."""
    extra: Mapping[str, Any] = field(EMPTY, internal=True)
    """What only an executor reads, in Nomad's JSON form."""

    def source_for(self, index: int) -> str:
        return f"{self.source}[{index}]" if self.per_alloc else self.source


@attrs.frozen(kw_only=True)
class Gang:
    """The minimum of every group is placed, and evicted, together or not at all."""

    grace: timedelta = field(timedelta(seconds=60), NOT_NEGATIVE, endless="never")
    """How long it may stay below that minimum before its survivors are stopped."""
    restart: str = field("member", one_of("member", "all"))
    """Whether a `member` is replaced alone, or `all` are replaced when one is."""


@attrs.frozen
class TopologyRule:
    """Keeps allocations together, by the levels of the topology of this name."""

    name: str = field("", NAME)
    """The topology's name."""
    required: str = attrs.field(default="", kw_only=True)
    """The level of which all must be in one domain."""
    preferred: str = attrs.field(default="", kw_only=True)
    """A narrower level, of which they should use few domains."""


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


AWAITED_OUTCOMES = "succeeded", "failed", "any"


@attrs.frozen
class After:
    """A batch job of the same namespace that must have ended before this one starts."""

    job: str = field("", name_without(" "), label=True)
    """Its ID."""
    outcome: str = field("succeeded", one_of(*AWAITED_OUTCOMES), kw_only=True)
    """How it must have ended: `succeeded`, `failed`, or in `any` way."""

    def __str__(self) -> str:
        return self.job if self.outcome == "succeeded" else f"{self.job} ({self.outcome})"


@attrs.frozen(kw_only=True, slots=False)
class TaskGroup:
    """Tasks that run together on one node. Each of its `count` copies is an allocation."""

    name: str = field("", NAME, ANY_NODE, label=True)
    """Unique within its job."""
    count: int = field(1, at_least(0), between(0, limits.ALLOCS_IN_JOB), IN_PLACE, ANY_NODE)
    """How many allocations it has; for a system job, on each node."""
    max_concurrent: int | None = field(None, at_least(1), IN_PLACE, ANY_NODE)
    """In a batch job, the most of them that run at once."""
    max_run_duration: timedelta | None = field(None, NOT_NEGATIVE, IN_PLACE, PRECEDENCE)
    """In a batch or sysbatch job, how long each may run. The others go on. Zero is no limit."""
    tasks: Sequence[Task] = field((), most=limits.TASKS_IN_GROUP)
    """What each allocation runs."""
    constraints: Sequence[Constraint] = field((), IN_PLACE)
    """Rules that its nodes must meet, beside the job's."""
    affinities: Sequence[Affinity] = field((), IN_PLACE, ANY_NODE)
    """Its preferences among nodes, beside the job's."""
    spreads: Sequence[Spread] = field((), IN_PLACE, ANY_NODE)
    """How it should be divided among nodes, beside what the job says."""
    networks: Sequence[Network] = tuple_field()
    """The ports that its tasks share."""
    volumes: Mapping[str, VolumeRequest] = field(EMPTY)
    """The volumes that it needs, by the names that its tasks know them by."""
    disk: EphemeralDisk = field(EphemeralDisk(), json="EphemeralDisk", hcl="ephemeral_disk")
    """The disk that its tasks share."""
    meta: Mapping[str, str] = field(EMPTY, ANY_NODE)
    """Your own keys and values, over those of its job."""
    restart: policies.RestartPolicy | None = field(None, IN_PLACE, ANY_NODE, **_RESTART)
    """How an executor restarts its tasks where they are."""
    reschedule: policies.ReschedulePolicy | None = field(
        None, IN_PLACE, ANY_NODE, checked=False, json="ReschedulePolicy"
    )
    """When a failed allocation is placed again."""
    update: policies.UpdateStrategy | None = field(None, IN_PLACE, ANY_NODE)
    """How a deployment replaces its allocations."""
    migrate: policies.MigrateStrategy | None = field(None, IN_PLACE, ANY_NODE)
    """How a drain moves its allocations."""
    disconnect: policies.DisconnectStrategy | None = field(None, IN_PLACE, ANY_NODE)
    """What happens when an allocation's node loses contact."""
    min_count: int | None = field(None, IN_PLACE, ANY_NODE)
    """In a gang, how many of it must run. By default, all."""
    topology: TopologyRule | None = field(None, IN_PLACE)
    """Keeps its allocations close together."""
    near: Sequence[Proximity] = field((), IN_PLACE)
    """Other jobs that it must, or would rather, be close to."""
    apart: Sequence[Proximity] = field((), IN_PLACE)
    """Other jobs that it must, or would rather, keep away from."""
    extra: Mapping[str, Any] = field(EMPTY, IN_PLACE, ANY_NODE, internal=True)
    """What only an executor reads, in Nomad's JSON form."""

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
    """Unique within its namespace."""
    name: str = field(attrs.Factory(lambda self: self.id, takes_self=True), IN_PLACE, ANY_NODE)
    """For people to read. By default it is the ID."""
    type: JobType = attrs.field(
        default=JobType.SERVICE, converter=_job_type, metadata=declare(PRECEDENCE)
    )
    """`service`, `batch`, `system` or `sysbatch`."""
    namespace: str = field("default", NAME, IN_PLACE)
    """The namespace that it belongs to."""
    region: str = field("global", IN_PLACE, ANY_NODE)
    """As in Nomad's job files. Placement does not depend on it."""
    priority: int = field(50, between(1, 100), IN_PLACE, PRECEDENCE)
    """From 1 to 100. The higher is served first, and may preempt the lower."""
    datacenters: Sequence[str] = field(("*",), NAME, IN_PLACE)
    """Those in which it may run. In a name, `*` is any text."""
    node_pool: str = field(UnnamedPool("default"), NAME, IN_PLACE)
    """The pool in which it runs. By default that is its namespace's."""
    all_at_once: bool = field(False, IN_PLACE, ANY_NODE)
    """Whether each plan for it commits whole or not at all."""
    groups: Sequence[TaskGroup] = field((), ANY_NODE, most=limits.GROUPS_IN_JOB, json="TaskGroups")
    """What it runs."""
    constraints: Sequence[Constraint] = field((), IN_PLACE)
    """Rules that the nodes of every group must meet."""
    affinities: Sequence[Affinity] = field((), IN_PLACE, ANY_NODE)
    """Preferences among nodes, for every group."""
    spreads: Sequence[Spread] = field((), IN_PLACE, ANY_NODE)
    """How every group should be divided among nodes."""
    update: policies.UpdateStrategy | None = field(None, IN_PLACE, ANY_NODE, checked=False)
    """For the groups that have none. It is checked there."""
    periodic: policies.Periodic | None = field(None, IN_PLACE, ANY_NODE)
    """If set, it launches children on a schedule, and does not run itself."""
    parameterized: policies.Parameterized | None = field(
        None, IN_PLACE, ANY_NODE, json="ParameterizedJob"
    )
    """If set, it launches a child for each dispatch, and does not run itself."""
    queue: str = field("", IN_PLACE, PRECEDENCE)
    """The queue that it waits in and is charged to, or empty for none."""
    preemptible: bool | None = field(None, IN_PLACE, PRECEDENCE)
    """In a queue, None means that a batch job is and a service is not."""
    max_runtime: timedelta | None = field(None, A_SECOND_OR_MORE, IN_PLACE, PRECEDENCE)
    """How long each allocation may run before it is stopped as failed."""
    run_once: bool = field(False, IN_PLACE, ANY_NODE)
    """Whether an allocation that ends, however it does, is not replaced until a new version."""
    after: Sequence[After] = field((), IN_PLACE, ANY_NODE, most=limits.CAUSES_OF_JOB, json="After")
    """The jobs that must have ended before it starts."""
    gang: Gang | None = field(None, IN_PLACE, ANY_NODE)
    """If set, its groups' minimums are placed and evicted together."""
    topology: TopologyRule | None = field(None, IN_PLACE)
    """Keeps all the members of a gang close together."""
    exclusive_by: str = field("", IN_PLACE)
    """A key of `meta`. It shares a node only with jobs that have the same value there."""
    near: Sequence[Proximity] = field((), IN_PLACE)
    """Other jobs that every group must, or would rather, be close to."""
    apart: Sequence[Proximity] = field((), IN_PLACE)
    """Other jobs that every group must, or would rather, keep away from."""
    meta: Mapping[str, str] = field(EMPTY, ANY_NODE)
    """Your own keys and values, which its tasks inherit."""
    extra: Mapping[str, Any] = field(EMPTY, IN_PLACE, ANY_NODE, internal=True)
    """What only an executor reads, in Nomad's JSON form."""
    stop: bool = field(False, IN_PLACE, ANY_NODE, hcl=None)
    """Whether it has been stopped."""

    version: int = field(0, SERVER)
    """Counts its changes, from 0."""
    status: JobStatus = field(JobStatus.PENDING, SERVER)
    """`pending`, `running` or `dead`."""
    outcome: Outcome | None = field(None, SERVER)
    """`succeeded`, `failed` or `cancelled`, for a batch or sysbatch job that is dead."""
    held: bool = field(False, SERVER)
    """Whether `hold_job` keeps its waiting elements from being placed."""
    same_since: Mapping[str, int] = field(EMPTY, SERVER, internal=True, shown=False)
    """For a batch job's groups, the earlier version since which all changes were in place."""
    resumes_index: int = field(0, SERVER, internal=True, shown=False)
    """If a batch job was changed in place before it had ended, the `run_index` that it had."""
    stable: bool = field(False, SERVER)
    """Whether this version's deployment succeeded."""
    tag: VersionTag | None = field(None, SERVER, json="VersionTag")
    """This version's name, if it has one."""
    user: str = field("", SERVER)
    """Who submitted this version. It is empty if a server that asks for no token took it."""
    parent_id: str = field("", SERVER)
    """The periodic or parameterized job that launched it."""
    dispatched: bool = field(False, SERVER)
    """Whether a dispatch launched it."""
    payload: bytes = field(b"", SERVER)
    """What that dispatch gave it."""
    idempotency_token: str = field("", SERVER, json="DispatchIdempotencyToken")
    """The token of that dispatch."""
    submit_time: datetime | None = field(None, SERVER, unix=True)
    """When this version was stored."""
    create_index: int = field(0, SERVER)
    """The index of the write that first stored it. The store sets it."""
    modify_index: int = field(0, SERVER)
    """The index of the write that last changed it. The store sets it."""
    job_modify_index: int = field(0, SERVER)
    """The index at which this version was stored. `check_index` is compared with it."""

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

    @property
    def is_throttled(self) -> bool:
        """Whether any of its groups has a `max_concurrent`."""
        return any(group.max_concurrent for group in self.groups)

    def inherits(self, version: "Job", group: str) -> bool:
        """Whether a group's elements that have succeeded under a version count for this one."""
        first = self.same_since.get(group, self.version)
        return version.create_index == self.create_index and first <= version.version

    @property
    def run_index(self) -> int:
        """The index at which its present run began. That is its place in line."""
        return self.resumes_index or self.job_modify_index

    def keeps_place_of(self, index: int) -> bool:
        """Whether it is a batch job whose present run had begun by an index at which it waited."""
        return self.type == "batch" and index >= self.run_index

    def resumes(self, version: "Job", group: str) -> bool:
        """Whether a group's elements that have failed under a version count for this one."""
        return version.job_modify_index >= self.run_index and self.inherits(version, group)

    def time_limit(self, group: str) -> timedelta | None:
        """How long an allocation of a group may run, from when it is placed."""
        own = found.max_run_duration if (found := self.group(group)) else None
        return min(own, self.max_runtime or own) if own else self.max_runtime

    @property
    def longest_time_limit(self) -> timedelta | None:
        """How long any of its allocations may run. None if some have no limit."""
        known = [limit for each in self.groups if (limit := self.time_limit(each.name))]
        return max(known) if known and len(known) == len(self.groups) else None

    def spec(self) -> "Job":
        """The job as its author wrote it, without what the store adds."""
        return amended(self, **SET_BY_STORE)


SET_BY_STORE = {each.name: each.default for each in declared(Job) if each.change is SERVER}
"""The fields that are no part of a job's specification, with their defaults."""


@attrs.frozen(kw_only=True)
class GroupSummary:
    """A group's allocations by client status, and how many still wait for a node."""

    queued: int = 0
    """Those that wait for a node."""
    starting: int = 0
    """Those that are placed, and still `pending`."""
    running: int = 0
    """Those that run."""
    unknown: int = 0
    """Those whose node is out of contact."""
    lost: int = 0
    """Those that were given up with their node."""
    complete: int = 0
    """Those that ended without failing, as Nomad counts them: with the two kinds below."""
    failed: int = 0
    """Those that failed."""
    interrupted: int = attrs.field(default=0, eq=False, metadata=declare(shown=False))
    """Those of `complete` that were stopped or evicted first. `==` compares only Nomad's counts."""
    timed_out: int = attrs.field(default=0, eq=False, metadata=declare(shown=False))
    """Those of `complete` that reached their `max_run_duration`."""

    def as_shown(self) -> dict[str, int]:
        """Give the counts by name, with only what has done its work as `complete`."""
        return attrs.asdict(self) | {"complete": self.complete - self.interrupted - self.timed_out}
