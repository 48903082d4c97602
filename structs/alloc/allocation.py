"""The allocation itself, with the record of its placement."""

from collections.abc import Mapping
from datetime import datetime, timedelta

import attrs

from .. import names
from ..fields import declare
from ..frozen import EMPTY, map_field, sparse
from ..job import Job, Outcome, TaskGroup
from ..resources import Charge
from .allocated import AllocatedResources
from .statuses import ENDED, ClientStatus, DesiredStatus, Phase, StatusChange, TaskState, outcome_of

_BOOKED, _RELEASING, _GONE = Phase  # a member is slow to look up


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
    resources: AllocatedResources = attrs.field(default=AllocatedResources())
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


def name_index(name: str) -> int:
    """Give the 2 of `web.api[2]`, or 0 if the name has no index."""
    digits = name[name.rfind("[") + 1 : -1]
    return int(digits) if digits.isdecimal() else 0
