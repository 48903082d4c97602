"""Queues, which divide a node pool between teams, and what Steppe says about them."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import attrs

from . import limits
from .fields import SERVER, UnknownKeys, declare, field, json_form
from .fields.bounds import DESCRIPTION, SHORT_NAME, at_least
from .frozen import EMPTY, map_field, tuple_field
from .policies import A_SECOND_OR_MORE, NOT_NEGATIVE
from .waiting import Waiting

UNLIMITED = -1
"""A quota or a limit without bound."""
RESOURCES = ("cpu", "memory", "gpu")
"""What queues divide: MHz, MB, and whole devices of the type `gpu`."""
_MOST = 2**53


def _amount(amount: int) -> str | None:
    sound = UNLIMITED <= amount <= _MOST
    return None if sound else f'must be from 0 to {_MOST:,}, or "unlimited", got {amount}'


@json_form(unknown=UnknownKeys.FORBIDDEN)
@attrs.frozen(kw_only=True, cache_hash=True)
class Allotment:
    """A queue's terms for one resource."""

    quota: int = field(0, _amount, endless="unlimited")
    """Guaranteed when it is asked for, and lent out while idle."""
    limit: int = field(UNLIMITED, _amount, endless="unlimited")
    """The most that it may hold."""
    weight: int = field(1, at_least(0))
    """Its part of the spare capacity."""


UNGOVERNED = Allotment(quota=UNLIMITED)


@json_form(unknown=UnknownKeys.FORBIDDEN)
@attrs.frozen(kw_only=True)
class ModelAllotment:
    """A queue's terms for one model of GPU, in whole cards. Those count as its GPUs too."""

    quota: int = field(0, _amount, endless="unlimited")
    """What it may take back from queues that hold more than their own quota of the model."""
    limit: int = field(UNLIMITED, _amount, endless="unlimited")
    """The most that it may hold."""


@json_form(unknown=UnknownKeys.FORBIDDEN, ignored=("Status",))
@attrs.frozen(kw_only=True)
class Queue:
    """A team's claim on a pool. A resource that is None is not governed, and a time inherited."""

    name: str = attrs.field(metadata=declare(SHORT_NAME, label=True))
    """Unique in the cluster."""
    description: str = field("", DESCRIPTION)
    """Words for people to read."""
    parent: str = ""
    """The queue whose share it divides with its siblings, or empty for none."""
    node_pool: str = ""
    """Only for a queue with no parent. If empty, it is `default`."""
    priority: int = field(100, at_least(0))
    """Among siblings, the higher get spare capacity first."""
    cpu: Allotment | None = field(None, json="CPU")
    """Its terms for cpu, in MHz."""
    memory: Allotment | None = None
    """Its terms for memory, in MB."""
    gpu: Allotment | None = field(None, json="GPU")
    """Its terms for GPUs, in whole cards."""
    gpu_models: Mapping[str, ModelAllotment] = field(EMPTY, json="GPUModels")
    """Its terms for single models, by whole words of their cards' names, such as `H100`."""
    reclaim_min_runtime: timedelta | None = field(None, NOT_NEGATIVE)
    """How long its work runs before another queue may reclaim it."""
    preempt_min_runtime: timedelta | None = field(None, NOT_NEGATIVE)
    """How long its work runs before it may be preempted or moved."""
    reserve_after: timedelta | None = field(None, NOT_NEGATIVE, endless="never")
    """How long a job waits in it before nodes may be reserved for that job."""
    default_max_runtime: timedelta | None = field(None, A_SECOND_OR_MORE)
    """The `max_runtime` of a batch job that comes with no time limit."""
    greatest_max_runtime: timedelta | None = field(None, A_SECOND_OR_MORE)
    """The longest time limit that a job may have, here or in any queue below."""
    create_index: int = field(0, SERVER)
    """The index of the write that first stored it. The store sets it."""
    modify_index: int = field(0, SERVER)
    """The index of the write that last changed it. The store sets it."""

    @property
    def allotments(self) -> tuple[Allotment, Allotment, Allotment]:
        """In the order of `RESOURCES`."""
        return self.cpu or UNGOVERNED, self.memory or UNGOVERNED, self.gpu or UNGOVERNED


@attrs.frozen(kw_only=True)
class UsagePolicy:
    """Time-based fair share: a queue that has used more of late gets less of the spare capacity."""

    window: timedelta = field(timedelta(weeks=1), A_SECOND_OR_MORE)
    """How far back use counts."""
    half_life: timedelta | None = field(None, A_SECOND_OR_MORE)
    """If set, the age at which use counts half."""
    k: float = field(1.0, at_least(0.0))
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
    """What is guaranteed to it."""
    limit: int
    """The most that it may hold."""
    weight: int
    demand: int
    """What it holds and waits for, up to its limit."""
    share: int
    """What it is due now: its quota as far as it asks for that, and a part of the spare."""
    held: int
    """What its live allocations hold."""
    non_preemptible: int
    """The part of that which cannot be evicted."""
    capacity: int
    """What all the queues of the pool divide."""
    unqueued: int = 0
    """What jobs with no queue hold of the pool's ready nodes, which have that and the capacity."""
    usage: float = 0.0
    """With time-based fair share, the part of the capacity that it has held of late."""


@attrs.frozen(kw_only=True)
class ModelStatus:
    """One GPU model in one queue, its descendants included. Parts of cards are rounded up."""

    quota: int
    """What is guaranteed to it: its own quota, or else the sum of its children's."""
    limit: int
    """The most that it may hold."""
    held: int
    """What its live allocations hold."""
    non_preemptible: int
    """The part of that which cannot be evicted."""
    capacity: int
    """The healthy cards of the model on the pool's ready nodes."""


@attrs.frozen(kw_only=True)
class WaitingJob:
    """A job that waits in a queue."""

    namespace: str
    job_id: str
    priority: int
    position: int
    """In the order of service of the whole pool, from 1."""
    allocations: int
    """How many it lacks."""
    waiting: Waiting | None
    """None until it has been tried."""
    since: datetime | None = None
    """When it began to wait. To have a part placed does not change that."""

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.job_id


@attrs.frozen(kw_only=True)
class QueueStatus:
    """A queue, with what it holds and what waits in it."""

    queue: Queue
    """As stored."""
    node_pool: str
    depth: int
    """0 for a queue with no parent."""
    resources: Mapping[str, ResourceStatus] = map_field()
    """By `cpu`, `memory` and `gpu`."""
    gpu_models: Mapping[str, ModelStatus] = map_field()
    """By name, the models that any queue of the pool governs."""
    jobs: Sequence[WaitingJob] = tuple_field()
    """Those that wait in this very queue, in order."""
    reservation: Reservation | None = None
    """If one of those holds it."""


def lineage(queues: Mapping[str, Queue], queue: Queue) -> list[Queue]:
    """A queue and then its ancestors, up to any that is unknown, repeated or too far."""
    line = {queue.name: queue}
    while queue.parent in queues and queue.parent not in line and len(line) <= limits.NESTING:
        queue = queues[queue.parent]
        line[queue.name] = queue
    return [*line.values()]


class QueueTree:
    """Siblings are listed oldest first, and then by name."""

    def __init__(self, queues: Mapping[str, Queue]) -> None:
        self.queues = queues
        self.children: dict[str, list[Queue]] = {}
        self.tops: dict[str, list[Queue]] = {}
        """By node pool."""
        for queue in sorted(queues.values(), key=lambda each: (each.create_index, each.name)):
            if queue.parent:
                self.children.setdefault(queue.parent, []).append(queue)
            else:
                self.tops.setdefault(queue.node_pool or "default", []).append(queue)
        self.pools: dict[str, str] = {}
        """By queue, each parent before its children. One that is cut off from a top is missing."""
        left = [(queue, pool) for pool, tops in sorted(self.tops.items()) for queue in tops][::-1]
        while left:
            queue, pool = left.pop()
            self.pools[queue.name] = pool
            left += [(child, pool) for child in reversed(self.children.get(queue.name, ()))]
        self.models: dict[str, tuple[str, ...]] = {}
        """By node pool, the GPU models that its queues govern, if they govern any."""
        governed = {
            (p, model) for name, p in self.pools.items() for model in queues[name].gpu_models
        }
        for pool, model in sorted(governed):
            self.models[pool] = (*self.models.get(pool, ()), model)

    def is_leaf(self, name: str) -> bool:
        return name in self.pools and name not in self.children
