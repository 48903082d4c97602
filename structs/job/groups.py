"""Tasks, and the groups in which they run together."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import attrs

from .. import limits, policies
from ..fields import ANY_NODE, IN_PLACE, PRECEDENCE, declare, field
from ..fields.bounds import NAME, at_least, between, name_without, one_of, other_than
from ..frozen import EMPTY, exact, freeze, tuple_field
from ..policies import NOT_NEGATIVE
from .asks import EphemeralDisk, Network, Resources, VolumeRequest
from .rules import Affinity, Constraint, Proximity, Spread, TopologyRule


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
    resources: Resources = attrs.field(default=Resources())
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
