"""One version of a job, with what the store adds to it."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import attrs

from .. import limits, names, policies
from ..fields import ANY_NODE, IN_PLACE, PRECEDENCE, SERVER, declare, declared, field
from ..fields.bounds import NAME, between, name_without
from ..frozen import EMPTY, amended
from ..policies import A_SECOND_OR_MORE
from .groups import TaskGroup
from .rules import Affinity, After, Constraint, Gang, Proximity, Spread, TopologyRule
from .statuses import JobStatus, JobType, Outcome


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
    """If a batch job was changed before its end, with a group in place: its `run_index` then."""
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
        """Whether a version is this one, or for a group an earlier one of the same run."""
        if version.version == self.version:
            return version.create_index == self.create_index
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
