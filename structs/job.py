"""A job: what to run, how many times, and where it may go. Units are MHz, MB and Mbit/s.

`extra` holds the settings that only an executor reads, in Nomad's JSON form.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

import attrs

from .frozen import EMPTY, amended, exact, freeze, map_field, tuple_field


class JobType(StrEnum):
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


class JobStatus(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    DEAD = "dead"


@attrs.frozen
class Constraint:
    """A rule that a node, or a device, must meet."""

    attribute: str = ""
    operator: str = "="
    value: str = ""

    def __str__(self) -> str:
        return f"{self.attribute} {self.operator} {self.value}"


@attrs.frozen
class Affinity:
    """A preference for nodes or devices that meet a rule; a negative weight repels."""

    attribute: str = ""
    operator: str = "="
    value: str = ""
    weight: int = 50


@attrs.frozen
class SpreadTarget:
    value: str = ""
    percent: int = 0


@attrs.frozen
class Spread:
    """A preference for dividing allocations among an attribute's values; evenly by default."""

    attribute: str = ""
    weight: int = 50
    targets: Sequence[SpreadTarget] = tuple_field()


@attrs.frozen
class Port:
    """A host port: the number in `static`, or any free one if that is 0."""

    label: str = ""
    static: int = 0
    to: int = 0
    host_network: str = "default"
    ignore_collision: bool = False


@attrs.frozen(kw_only=True)
class Network:
    mode: str = "host"
    mbits: int = 0
    ports: Sequence[Port] = tuple_field()
    extra: Mapping[str, Any] = map_field()


@attrs.frozen(cache_hash=True)
class DeviceRequest:
    """An ask for devices named `type`, `vendor/type` or `vendor/type/model`.

    With `millicores`, `memory` (MiB) or `tiles`, it is for that much of each of `count` cards.
    """

    name: str = ""
    count: int = 1
    constraints: Sequence[Constraint] = tuple_field()
    affinities: Sequence[Affinity] = tuple_field()
    millicores: int | None = attrs.field(default=None, kw_only=True)
    memory: int | None = attrs.field(default=None, kw_only=True)
    tiles: int | None = attrs.field(default=None, kw_only=True)


@attrs.frozen(kw_only=True, cache_hash=True)
class Resources:
    """What one task asks for. It gives `cpu` or `cores`, never both."""

    cores: int = 0
    cpu: int = attrs.Factory(lambda self: 0 if self.cores else 100, takes_self=True)
    memory: int = 300
    memory_max: int = 0
    networks: Sequence[Network] = tuple_field()
    devices: Sequence[DeviceRequest] = tuple_field()
    named: Mapping[str, int] = map_field()
    """Amounts of what nodes count by name, such as licences."""
    extra: Mapping[str, Any] = map_field()


@attrs.frozen
class Lifecycle:
    """When a task runs, relative to the main ones: `prestart`, `poststart` or `poststop`."""

    hook: str = ""
    sidecar: bool = False


@attrs.frozen(kw_only=True)
class RestartPolicy:
    """How an executor restarts a task where it is."""

    attempts: int = 2
    interval: timedelta = timedelta(minutes=30)
    delay: timedelta = timedelta(seconds=15)
    mode: str = "fail"
    render_templates: bool = False


@attrs.frozen(kw_only=True, slots=False)
class Task:
    name: str = ""
    driver: str = ""
    user: str = ""
    config: Mapping[str, Any] = attrs.field(default=EMPTY, converter=freeze, eq=exact)
    env: Mapping[str, str] = map_field()
    meta: Mapping[str, str] = map_field()
    resources: Resources = Resources()
    constraints: Sequence[Constraint] = tuple_field()
    affinities: Sequence[Affinity] = tuple_field()
    lifecycle: Lifecycle | None = None
    leader: bool = False
    kill_timeout: timedelta = timedelta(seconds=5)
    restart: RestartPolicy | None = None
    extra: Mapping[str, Any] = map_field()


@attrs.frozen(kw_only=True)
class EphemeralDisk:
    size: int = 300
    sticky: bool = False
    migrate: bool = False


@attrs.frozen(kw_only=True)
class VolumeRequest:
    """A group's ask for a `host` or `csi` volume."""

    name: str = ""
    type: str = "host"
    source: str = ""
    read_only: bool = False
    per_alloc: bool = False
    sticky: bool = False
    access_mode: str = ""
    attachment_mode: str = ""
    extra: Mapping[str, Any] = map_field()

    def source_for(self, index: int) -> str:
        return f"{self.source}[{index}]" if self.per_alloc else self.source


@attrs.frozen(kw_only=True)
class ReschedulePolicy:
    """When a failed allocation is placed again. The defaults turn that off."""

    attempts: int = 0
    interval: timedelta = timedelta(0)
    delay: timedelta = timedelta(seconds=5)
    delay_function: str = "constant"
    max_delay: timedelta = timedelta(0)
    unlimited: bool = False

    @property
    def enabled(self) -> bool:
        return self.unlimited or self.attempts > 0


@attrs.frozen(kw_only=True)
class UpdateStrategy:
    stagger: timedelta = timedelta(seconds=30)
    max_parallel: int = 1
    health_check: str = "checks"
    min_healthy_time: timedelta = timedelta(seconds=10)
    healthy_deadline: timedelta = timedelta(minutes=5)
    progress_deadline: timedelta = timedelta(minutes=10)
    canary: int = 0
    auto_revert: bool = False
    auto_promote: bool = False


@attrs.frozen(kw_only=True)
class MigrateStrategy:
    max_parallel: int = 1
    health_check: str = "checks"
    min_healthy_time: timedelta = timedelta(seconds=10)
    healthy_deadline: timedelta = timedelta(minutes=5)


@attrs.frozen(kw_only=True)
class DisconnectStrategy:
    """What happens to an allocation whose node loses contact."""

    lost_after: timedelta = timedelta(0)
    replace: bool = True
    reconcile: str = "best_score"
    stop_on_client_after: timedelta | None = None


@attrs.frozen(kw_only=True)
class Gang:
    """The minimum of every group is placed, and evicted, together or not at all."""

    grace: timedelta = timedelta(seconds=60)
    """How long it may stay below that minimum before its survivors are stopped."""


@attrs.frozen
class TopologyRule:
    """Keeps allocations together, by the levels of the topology of this name."""

    name: str = ""
    required: str = attrs.field(default="", kw_only=True)
    preferred: str = attrs.field(default="", kw_only=True)


@attrs.frozen(kw_only=True, slots=False)
class TaskGroup:
    """Tasks that run together on one node. Each of its `count` copies is an allocation."""

    name: str = ""
    count: int = 1
    tasks: Sequence[Task] = tuple_field()
    constraints: Sequence[Constraint] = tuple_field()
    affinities: Sequence[Affinity] = tuple_field()
    spreads: Sequence[Spread] = tuple_field()
    networks: Sequence[Network] = tuple_field()
    volumes: Mapping[str, VolumeRequest] = map_field()
    disk: EphemeralDisk = EphemeralDisk()
    meta: Mapping[str, str] = map_field()
    restart: RestartPolicy | None = None
    reschedule: ReschedulePolicy | None = None
    update: UpdateStrategy | None = None
    migrate: MigrateStrategy | None = None
    disconnect: DisconnectStrategy | None = None
    min_count: int | None = None
    topology: TopologyRule | None = None
    extra: Mapping[str, Any] = map_field()

    @property
    def minimum(self) -> int:
        """How many of it a gang needs."""
        return self.count if self.min_count is None else self.min_count


@attrs.frozen(kw_only=True)
class Periodic:
    crons: Sequence[str] = tuple_field()
    enabled: bool = True
    prohibit_overlap: bool = False
    time_zone: str = "UTC"


@attrs.frozen(kw_only=True)
class Parameterized:
    payload: str = "optional"
    meta_required: Sequence[str] = tuple_field()
    meta_optional: Sequence[str] = tuple_field()


@attrs.frozen(kw_only=True)
class VersionTag:
    """A name for a version, which keeps that version and its job from being collected."""

    name: str
    description: str = ""
    time: datetime | None = None


class UnnamedPool(str):
    """The pool of a job that names none. It reads `default`, until its namespace has had a say."""

    __slots__ = ()


@attrs.frozen(kw_only=True, slots=False)
class Job:
    """The fields from `version` on are set by the store."""

    id: str = ""
    name: str = attrs.Factory(lambda self: self.id, takes_self=True)
    type: JobType = attrs.field(default=JobType.SERVICE, converter=JobType)
    namespace: str = "default"
    region: str = "global"
    priority: int = 50
    datacenters: Sequence[str] = tuple_field(["*"])
    node_pool: str = UnnamedPool("default")
    all_at_once: bool = False
    groups: Sequence[TaskGroup] = tuple_field()
    constraints: Sequence[Constraint] = tuple_field()
    affinities: Sequence[Affinity] = tuple_field()
    spreads: Sequence[Spread] = tuple_field()
    update: UpdateStrategy | None = None
    periodic: Periodic | None = None
    parameterized: Parameterized | None = None
    queue: str = ""
    preemptible: bool | None = None
    """In a queue, None means that a batch job is and a service is not."""
    max_runtime: timedelta | None = None
    gang: Gang | None = None
    topology: TopologyRule | None = None
    meta: Mapping[str, str] = map_field()
    extra: Mapping[str, Any] = map_field()
    stop: bool = False

    version: int = 0
    status: JobStatus = JobStatus.PENDING
    stable: bool = False
    """Whether this version's deployment succeeded."""
    tag: VersionTag | None = None
    parent_id: str = ""
    """The periodic or parameterized job that launched it."""
    dispatched: bool = False
    payload: bytes = b""
    idempotency_token: str = ""
    submit_time: datetime | None = None
    create_index: int = 0
    modify_index: int = 0
    job_modify_index: int = 0

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.id

    @property
    def is_parent(self) -> bool:
        """A periodic or parameterized job is a template, and is never scheduled itself."""
        return self.periodic is not None or self.parameterized is not None

    @property
    def evictable(self) -> bool:
        """`preemptible`, with its default. Outside a queue, any job can be preempted."""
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


_JOB_FIELDS = list(attrs.fields(Job))
SET_BY_STORE = {
    each.name: each.default for each in _JOB_FIELDS[_JOB_FIELDS.index(attrs.fields(Job).version) :]
}
"""Those fields, with their defaults."""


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
