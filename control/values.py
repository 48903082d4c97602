"""What the operations of a `Cluster` take and return, beside the values in `structs`."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import attrs

from ..structs import (
    Allocation,
    Deployment,
    Evaluation,
    Explanation,
    Job,
    JobSource,
    Node,
    NotFound,
    Outcome,
    Waiting,
)
from ..structs.history import Children
from ..structs.job import GroupSummary, JobStatus, JobType
from ..structs.volume import Claim, CSIPlugin, CSIVolume, HostVolume

P = ParamSpec("P")
T = TypeVar("T")
JobKey = tuple[str, str]
"""A job's namespace and ID."""
Volume = CSIVolume | HostVolume


def maybe(read: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T | None:
    """Call a read of one thing, and return None where it raises NotFound."""
    try:
        return read(*arguments, **options)
    except NotFound:
        return None


@attrs.frozen
class JobRequest:
    """A job for `submit_all`, with the options of `submit`."""

    job: Job
    """The job to register."""
    check_index: int | None = attrs.field(default=None, kw_only=True)
    """The `job_modify_index` that the stored job must have; 0 if there must be none."""
    source: JobSource | None = attrs.field(default=None, kw_only=True)
    """The file that it was made from."""
    preserve_counts: bool = attrs.field(default=False, kw_only=True)
    """Whether the stored job's counts are kept."""
    preserve_resources: bool = attrs.field(default=False, kw_only=True)
    """Whether the resources of the stored job's tasks are kept."""


@attrs.frozen(kw_only=True)
class Submission:
    """A job as a write stored it, and the evaluation that will schedule it."""

    job: Job
    """As stored, with its version and indexes."""
    evaluation: Evaluation | None
    """None for a periodic or parameterized job, which is never scheduled itself."""


@attrs.frozen(kw_only=True)
class DeploymentUpdate:
    """A deployment as a write stored it, and what follows from that."""

    deployment: Deployment
    evaluation: Evaluation | None = None
    reverted_to: int | None = None
    """The stable version that was registered again, after a failure with `auto_revert`."""


@attrs.frozen(kw_only=True)
class Collected:
    """How many of each a garbage collection deleted."""

    jobs: int = 0
    allocations: int = 0
    evaluations: int = 0
    deployments: int = 0
    nodes: int = 0


@attrs.frozen(kw_only=True)
class Paging:
    """Which part of a long list is wanted. `prefix` is of IDs, and the namespace `*` means all."""

    namespace: str = "default"
    """The one to list, or `*` for all."""
    prefix: str = ""
    """What the IDs must start with."""
    reverse: bool = False
    """Whether to start from the end of the list."""
    next_token: str = ""
    """That of the page before, or empty for the first."""
    size: int | None = None
    """The most items in the page, or None for all."""


@attrs.frozen(kw_only=True)
class Page(Generic[T]):
    """A part of a long list. Each item is under the token with which a page would start at it."""

    items: Mapping[str, T]
    """In the order of the list, each under its token."""
    next_token: str
    """Empty on the last page."""


@attrs.frozen(kw_only=True)
class JobListing:
    """A job, with its allocations counted by group and its children by status."""

    job: Job
    summary: Mapping[str, GroupSummary]
    children: Children


@attrs.frozen(kw_only=True)
class ElementCounts:
    """The elements of one group of a batch job, by how they stand. They add up to its count."""

    waiting: int = 0
    """Those that have yet to be placed, or will be placed again."""
    running: int = 0
    """Those that have a live allocation."""
    succeeded: int = 0
    """Those that have completed without being stopped."""
    failed: int = 0
    """Those that have failed, and will not be placed again."""
    cancelled: int = 0
    """Those that were ended for good, or had not ended when the job was stopped."""
    failed_indexes: str = ""
    """As ranges, such as `3-5,9`."""


def lacking(job: Job, summary: Mapping[str, GroupSummary]) -> int:
    """Count the allocations that a job is short of.

    Those are the queued ones, and what a service misses though nothing is being placed, as after
    its deployment has failed.
    """
    queued = sum([each.queued for each in summary.values()])
    if job.type != "service" or job.stop or job.is_parent or job.run_once:
        return queued
    own = ((group.count, summary.get(group.name, GroupSummary())) for group in job.groups)
    return max(queued, sum([max(0, n - e.starting - e.running - e.unknown) for n, e in own]))


class JobBrief(NamedTuple):
    """A job in a few fields. The first twelve are the job's own."""

    namespace: str
    id: str
    name: str = ""
    type: JobType = JobType.BATCH
    user: str = ""
    queue: str = ""
    priority: int = 50
    status: JobStatus = JobStatus.PENDING
    outcome: Outcome | None = None
    stop: bool = False
    is_parent: bool = False
    submit_time: datetime | None = None
    placed: int = 0
    """How many of its allocations have yet to end."""
    lacking: int = 0
    """How many it is short of."""
    waiting: Waiting | None = None
    """The reason on record, if it has a blocked evaluation."""
    obstacles: Sequence[str] = ()
    """What nodes were short of when it was last tried, or else the rules that refused them."""
    since: datetime | None = None
    """When it began to wait. To have a part placed does not change that."""
    is_due: bool = False
    """Whether the scheduler has yet to look at a change to it."""

    @property
    def key(self) -> JobKey:
        """Its namespace and its ID."""
        return self.namespace, self.id


@attrs.frozen(kw_only=True)
class GroupHealth:
    """The live allocations of one group, counted by what their executors have said of them."""

    placed: int = 0
    running: int = 0
    healthy: int = 0
    unhealthy: int = 0
    healthy_canaries: int = 0
    undecided: Sequence[str] = ()
    """The IDs of those that have no verdict."""


@attrs.frozen(kw_only=True)
class AllocationOverview:
    """The first of some allocations, with those that hold room before those that have ended."""

    first: Sequence[Allocation]
    total: int
    unreported: int
    """How many of them all wait to be started or stopped by an executor that is not Steppe."""


@attrs.frozen(kw_only=True)
class JobProgress:
    """What has happened to a job after an index."""

    index: int
    """The index up to which it tells."""
    job: Job
    """As it is now."""
    allocations: Sequence[Allocation]
    """Those that have been placed or have changed, oldest first."""
    evaluations: Sequence[Evaluation]
    """All that are pending or blocked."""


@attrs.frozen(kw_only=True)
class JobOverview:
    """The first of some jobs, with the dead ones last, and how many have each status."""

    first: Sequence[JobListing]
    by_status: Mapping[str, int]


@attrs.frozen(kw_only=True)
class VolumeStatus:
    """A volume, with where it is and who claims it."""

    volume: CSIVolume | HostVolume
    claims: Sequence[Claim]
    holders: Sequence[Allocation]
    """The allocations of the claims, if they were asked for."""
    plugin: CSIPlugin
    """Of a CSI volume. That of a host volume has no ID."""
    node: Node | None
    """Of a host volume, unless it has been purged."""


@attrs.frozen
class NodeAmounts:
    """Some of a node's room."""

    cpu: int
    """In MHz."""
    memory: int
    """In MB."""
    disk: int
    """In MB."""


@attrs.frozen
class CardAmounts:
    """Some of a card's room."""

    millicores: int
    """A whole card has 1,000."""
    memory: int
    """In MiB. A card that does not say how much it has counts as having 0."""
    tiles: int
    """A card that does not say how many it has counts as having 1."""


@attrs.frozen(kw_only=True)
class CardUsage:
    """What one card has, and what is taken of that."""

    id: str
    """The card's ID."""
    device: str
    """Its group's `vendor/type/model`."""
    healthy: bool
    """If it is not, nothing of it is free."""
    capacity: CardAmounts
    """All that it has."""
    booked: CardAmounts
    """What live allocations hold. One that has the whole card holds all of it."""
    releasing: CardAmounts
    """What stopped allocations hold until they have ended."""
    used_memory: int
    """The MiB that something other than an allocation uses."""
    free: CardAmounts
    """What is left beside all of those."""


@attrs.frozen(kw_only=True)
class NodeUsage:
    """What one node has, and what is taken of that."""

    node_id: str
    """The node's ID."""
    capacity: NodeAmounts
    """What it has, less what it reserves for itself."""
    booked: NodeAmounts
    """What live allocations hold."""
    releasing: NodeAmounts
    """What stopped allocations hold until they have ended."""
    free: NodeAmounts
    """What is neither booked nor releasing."""
    cards: Sequence[CardUsage]
    """One for each of its devices, in their order."""


class NodeLoad(NamedTuple):
    """A node, with what is booked on it and what it has, in MHz, MB and millicores."""

    node: Node
    cpu: int
    memory: int
    gpu: int
    """Only healthy GPUs count, here and in its capacity."""
    cpu_capacity: int
    memory_capacity: int
    gpu_capacity: int
    allocations: int
    unhealthy: int
    """How many of its cards are."""
    cards: Sequence[int]
    """What is booked of each of its devices, in their order."""


@attrs.frozen(kw_only=True)
class QueueLoad:
    """A queue's amounts, its descendants' included, by `cpu_mhz`, `memory_mb` and `gpus`."""

    queue: str
    """Its name."""
    share: Mapping[str, float]
    """What it is due now."""
    held: Mapping[str, float]
    """What its live allocations hold."""
    waiting: Mapping[str, float]
    """What its waiting work asks for, even beyond its limit."""


@attrs.frozen(kw_only=True)
class Totals:
    """The whole cluster in figures. Room and cards are those of the nodes that are not down."""

    nodes: Mapping[str, int]
    jobs: Mapping[str, int]
    evaluations: Mapping[str, int]
    deployments: Mapping[str, int]
    allocations: Mapping[str, int]
    """These five are by status. Allocations that have ended are left out."""
    capacity: Mapping[str, int]
    booked: Mapping[str, int]
    releasing: Mapping[str, int]
    """These three are by resource: `cpu_mhz`, `memory_mb` and `disk_mb`."""
    device_capacity: Mapping[str, float]
    device_unhealthy: Mapping[str, float]
    device_booked: Mapping[str, float]
    """These three are in cards, by `vendor/type/model`."""


@attrs.frozen(kw_only=True)
class Activity:
    """What has been written since an index, for a program that plays every executor."""

    index: int
    allocations: Sequence[Allocation]
    """As they are now, oldest first."""
    nodes_changed: bool
    anything_waits: bool
    """Whether any evaluation is pending or blocked."""


@attrs.frozen(kw_only=True)
class AllocationChange:
    """The allocations of one job to which one thing happened, such as `placed` or `lost`."""

    what: str
    node_names: Sequence[str]
    """One for each allocation."""
    first: Sequence[Allocation]
    """At most ten, by group and index."""


@attrs.frozen(kw_only=True)
class NodeChange:
    """A node that was written, or on which a drain has moved on."""

    before: Node
    after: Node
    left: int
    """If it is draining, how many allocations still hold room on it."""


@attrs.frozen(kw_only=True)
class Effects:
    """What the writes after the index `since` did, up to `index`."""

    since: int
    index: int
    allocations: Mapping[JobKey, Sequence[AllocationChange]]
    deployments: Sequence[Deployment]
    nodes: Sequence[NodeChange]
    unreported: int
    """How many of the allocations wait for an executor that is not Steppe."""


@attrs.frozen
class ChangeStep:
    """One write of a change, as it is sent."""

    operation: str
    arguments: bytes
    """As the body of a call of that operation would be."""


@attrs.frozen(kw_only=True)
class Changed:
    """What `Client.change` did."""

    results: Sequence[Any]
    """What each of its calls returned."""
    effects: Effects
    """What became of allocations, deployments and nodes."""


class Fate(StrEnum):
    """What a drain does to an allocation."""

    MOVES = "moves"
    STOPS = "stops"
    NO_ROOM = "no-room"
    WAITS = "waits"
    STAYS = "stays"


@attrs.frozen(kw_only=True)
class Prospect:
    """What a drain would make of one allocation that exists now."""

    alloc: Allocation
    fate: Fate
    to: Allocation | None
    at_deadline: bool
    preempted: bool


@attrs.frozen(kw_only=True)
class DrainForecast:
    """What draining some nodes on these terms would do."""

    nodes: Sequence[Node]
    deadline: timedelta | None
    ignore_system_jobs: bool
    prospects: Sequence[Prospect]
    no_room: Sequence[Explanation]
    """For each job that would have more allocations waiting than it has now."""
