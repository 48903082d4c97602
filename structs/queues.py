"""Queues, which divide a node pool between teams, and what Steppe says about them."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import attrs

from .frozen import map_field, tuple_field
from .waiting import Waiting

UNLIMITED = -1
"""A quota or a limit without bound."""
RESOURCES = ("cpu", "memory", "gpu")
"""What queues divide: MHz, MB, and whole devices of the type `gpu`."""


@attrs.frozen(kw_only=True)
class Allotment:
    """A queue's terms for one resource."""

    quota: int = 0
    """Guaranteed when it is asked for, and lent out while idle."""
    limit: int = UNLIMITED
    weight: int = 1
    """Its part of the spare capacity."""


UNGOVERNED = Allotment(quota=UNLIMITED)


@attrs.frozen(kw_only=True)
class Queue:
    """A resource that is None is not governed. A time that is None is inherited."""

    name: str
    description: str = ""
    parent: str = ""
    node_pool: str = ""
    """Only for a queue with no parent. If empty, it is `default`."""
    priority: int = 100
    cpu: Allotment | None = None
    memory: Allotment | None = None
    gpu: Allotment | None = None
    reclaim_min_runtime: timedelta | None = None
    preempt_min_runtime: timedelta | None = None
    reserve_after: timedelta | None = None
    create_index: int = 0
    modify_index: int = 0

    @property
    def allotments(self) -> tuple[Allotment, Allotment, Allotment]:
        """In the order of `RESOURCES`."""
        return self.cpu or UNGOVERNED, self.memory or UNGOVERNED, self.gpu or UNGOVERNED


@attrs.frozen(kw_only=True)
class UsagePolicy:
    """Time-based fair share: a queue that has used more of late gets less of the spare capacity."""

    window: timedelta = timedelta(weeks=1)
    half_life: timedelta | None = None
    k: float = 1.0
    """How strongly past use counts."""


@attrs.frozen(kw_only=True)
class Reservation:
    """Nodes that are kept for a job that has waited too long. A pool has at most one."""

    node_pool: str
    namespace: str
    job_id: str
    queue: str
    priority: int
    """The job's."""
    within_quota: bool
    """Whether its queue would be, with the job placed."""
    ask: Sequence[int] = tuple_field((0, 0, 0))
    """What the job waits for, in MHz, MB and millicores."""
    node_ids: Sequence[str] = tuple_field()
    expected_start: datetime | None = None
    """Known if all the work that it waits for has a `max_runtime`."""
    job_modify_index: int = 0
    create_index: int = 0
    modify_index: int = 0

    @property
    def name(self) -> str:
        return self.node_pool

    @property
    def job_key(self) -> tuple[str, str]:
        return self.namespace, self.job_id


@attrs.frozen(kw_only=True)
class ResourceStatus:
    """One resource of one queue, its descendants included. Parts of GPUs are rounded up."""

    quota: int
    limit: int
    weight: int
    demand: int
    share: int
    held: int
    non_preemptible: int
    capacity: int
    """What all the queues of the pool divide."""
    usage: float = 0.0
    """With time-based fair share, the part of the capacity that it has held of late."""


@attrs.frozen(kw_only=True)
class WaitingJob:
    namespace: str
    job_id: str
    priority: int
    position: int
    """In the order of service of the whole pool, from 1."""
    allocations: int
    """How many it lacks."""
    waiting: Waiting | None
    """None until it has been tried."""


@attrs.frozen(kw_only=True)
class QueueStatus:
    queue: Queue
    node_pool: str
    depth: int
    """0 for a queue with no parent."""
    resources: Mapping[str, ResourceStatus] = map_field()
    """By `cpu`, `memory` and `gpu`."""
    jobs: Sequence[WaitingJob] = tuple_field()
    """Those that wait in this very queue, in order."""
    reservation: Reservation | None = None
    """If one of those holds it."""
