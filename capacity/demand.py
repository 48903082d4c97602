"""Demand: what blocked jobs and requests want of nodes."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs

from ..scheduler.reconcile.changes import Slot
from ..state.tables.capacity import ClaimKey
from ..state.tables.rows import AllocRow
from ..structs import CapacityRequest, EphemeralDisk, Job, Resources, Task, TaskGroup
from ..structs.capacity import PLACEMENT_GROUP, UnmetReason
from ..structs.settings import ALL_POOLS
from .rules import Mount, Separation
from .site import Site
from .slot import Requirement

_BEFORE_ANY_JOB = 2**31
_NO_RESOURCES = Resources(cpu=0, memory=0)


class Obstacle(NamedTuple):
    """Why some demand cannot be met."""

    reason: UnmetReason
    detail: str

    @property
    def severity(self) -> int:
        """A back-off ends by itself, and a limit can be raised."""
        return (UnmetReason.BACKOFF, UnmetReason.LIMIT, UnmetReason.NO_MATCH).index(self.reason)


class Together(NamedTuple):
    """A rule that keeps slots in one domain."""

    keys: tuple[str, ...]
    """The keys in a node's `meta` that make the domain's path."""
    rows: Sequence[int] = ()
    """Nodes of the domain in which allocations that it covers already run."""
    one_shape: bool = False


@attrs.define(eq=False)
class Want:
    """Slots that are interchangeable: those of a request, or some of one group of a job."""

    key: ClaimKey
    slots: Sequence[Requirement]
    """Its alternatives, in order of preference."""
    count: int
    job: Job | None = None
    """The version that it would run."""
    group: str = ""
    members: Sequence[Slot] = ()
    """The allocations that it stands for, if the job was reconciled."""
    leaving: Sequence[AllocRow] = ()
    """For each slot in turn, the running allocation whose place it takes."""
    apart: Sequence[Separation] = ()
    mount: Mount | None = None
    exclusive: bool = False
    scatter: bool = False
    allow_existing: bool = True
    got: int = 0
    refusal: Obstacle | None = None
    """Why it last fell short."""

    @property
    def is_plain(self) -> bool:
        """Whether it only packs, with no other option."""
        is_ruled = self.apart or self.mount or self.leaving or self.exclusive or self.scatter
        return self.allow_existing and not (is_ruled or self.slots[1:])


class DemandPart(NamedTuple):
    """The wants of one group, or the one of a request."""

    wants: Sequence[Want]
    minimum: int = 0
    """So many are granted together with the minimum of the demand's other parts, or none is."""
    together: Together | None = None

    @property
    def got(self) -> int:
        return sum([want.got for want in self.wants])

    @property
    def wanted(self) -> int:
        return sum([want.count for want in self.wants])

    @property
    def obstacle(self) -> Obstacle | None:
        """If it is below its minimum, the worst cause that it could not get round."""
        if (lacking := self.minimum - self.got) <= 0:
            return None
        short = [(want.refusal, want.count - want.got) for want in self.wants if want.refusal]
        for refusal, count in sorted(short, key=lambda each: each[0].severity):
            if (lacking := lacking - count) <= 0:
                return refusal
        return None


@attrs.define(eq=False)
class Demand:
    """Parts that are served as one."""

    parts: Sequence[DemandPart]
    priority: int
    job: Job | None = None
    together: Together | None = None
    leaving: Sequence[AllocRow] = ()
    """The running allocations that a gang's minimum replaces."""
    wants: Sequence[Want] = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.wants = [want for part in self.parts for want in part.wants]

    @property
    def is_plain(self) -> bool:
        """Whether it is one want that only packs."""
        part = self.parts[0]
        is_whole = self.together or self.wants[1:] or part.minimum or part.together
        return not is_whole and self.wants[0].is_plain

    @property
    def short_part(self) -> DemandPart | None:
        """The first that holds less than its minimum."""
        return next((part for part in self.parts if part.minimum > part.got), None)


def request_key(request_id: str) -> ClaimKey:
    """Make the key under which a request's claims are stored."""
    return "", request_id, ""


def of_request(site: Site, request: CapacityRequest) -> Demand:
    """Turn a request for capacity into demand."""
    count = request.slot_count or request.node_count or 0
    task = Task(name="slot", resources=request.slot or _NO_RESOURCES)
    group = TaskGroup(name="slot", tasks=[task], disk=EphemeralDisk(size=0))
    jobs = (
        Job(id=request.id, node_pool=ALL_POOLS, groups=[group], constraints=rules)
        for alternative in request.alternatives or [()]
        for rules in [(*request.constraints, *alternative)]
    )
    want = Want(
        request_key(request.id),
        [*map(site.driverless_slot, jobs)],
        count,
        exclusive=request.exclusive,
        scatter=request.node_count is not None,
        allow_existing=request.allow_existing,
    )
    minimum = count if request.all_or_nothing or request.colocated else 0
    together = Together((PLACEMENT_GROUP,), one_shape=True) if request.colocated else None
    return Demand([DemandPart([want], minimum, together)], _BEFORE_ANY_JOB)
