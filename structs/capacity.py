"""Node arrays and their limits, and the nodes that Steppe starts from them."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

import attrs

from .frozen import map_field, tuple_field
from .job import Constraint, Resources


@attrs.frozen(kw_only=True)
class Shape:
    """One size of machine. Units are MHz and MB. A cap that is None is no cap."""

    name: str
    family: str = ""
    cores: int
    cpu: int
    memory: int
    disk: int
    price: float | None = None
    """For an hour."""
    max_count: int | None = None
    node: Mapping[str, Any] = map_field()
    """Fields of a node file, such as `devices`. They are laid over those of its array."""


@attrs.frozen(kw_only=True)
class NodeArray:
    """A template for nodes that need not exist yet."""

    name: str
    shapes: Sequence[Shape] = tuple_field()
    region: str = ""
    spot: bool = False
    node: Mapping[str, Any] = map_field()
    """Fields of a node file, such as `datacenter` and `meta`, that each new node will report."""
    min_count: int = 0
    max_count: int | None = None
    max_cores: int | None = None
    placement_groups: Sequence[str] = tuple_field()
    max_placement_group_size: int = 100
    idle_timeout: timedelta = timedelta(seconds=300)
    boot_timeout: timedelta = timedelta(seconds=1800)


@attrs.frozen(kw_only=True)
class ClusterLimit:
    max_cores: int | None = None
    max_count: int | None = None


@attrs.frozen(kw_only=True)
class Family:
    """The limit on one family of machines in one region."""

    name: str
    max_cores: int | None = None
    used_cores: int = 0
    """By machines that are not Steppe's."""


@attrs.frozen(kw_only=True)
class Region:
    """Spot nodes count against `max_spot_cores`, and against no other limit of the region."""

    name: str
    max_cores: int | None = None
    used_cores: int = 0
    max_spot_cores: int | None = None
    used_spot_cores: int = 0
    families: Sequence[Family] = tuple_field()


@attrs.frozen(kw_only=True)
class CapacityConfig:
    """What a capacity file holds. Where price does not decide, the order of the arrays does."""

    arrays: Sequence[NodeArray] = tuple_field()
    regions: Sequence[Region] = tuple_field()
    cluster: ClusterLimit | None = None

    def array(self, name: str) -> NodeArray | None:
        return next((each for each in self.arrays if each.name == name), None)


class NodeState(StrEnum):
    PLANNED = "planned"
    BOOTING = "booting"
    READY = "ready"
    FAILED = "failed"
    STOPPING = "stopping"


LEAVING = (NodeState.FAILED, NodeState.STOPPING)


@attrs.frozen(kw_only=True, slots=False)
class ManagedNode:
    """A node of an array, from when it is planned until its provider says that it is gone."""

    id: str
    """New each time, even when a name comes back."""
    name: str
    array: str
    shape: str
    placement_group: str = ""
    region: str = ""
    family: str = ""
    spot: bool = False
    cores: int
    price: float | None = None
    state: NodeState = attrs.field(default=NodeState.PLANNED, converter=NodeState)
    since: datetime
    """When it took that state."""
    idle_since: datetime | None = None
    keep_alive: bool = False
    reason: str = ""
    """Why it failed or is stopping, or which host volume keeps it."""
    stop_error: str = ""
    """Why the last attempt to stop it failed."""
    registered_id: str = ""
    """The ID of its `Node`, once it has registered."""


@attrs.frozen(kw_only=True)
class CapacityRequest:
    """An ask for `slot_count` slots, packed, or for `node_count` empty nodes with one on each."""

    id: str
    slot: Resources | None = None
    slot_count: int | None = None
    node_count: int | None = None
    constraints: Sequence[Constraint] = tuple_field()
    alternatives: Sequence[Sequence[Constraint]] = attrs.field(
        default=(), converter=lambda given: tuple(map(tuple, given))
    )
    """If there are any, a node must also meet all of one of them. The first is preferred."""
    exclusive: bool = False
    all_or_nothing: bool = False
    colocated: bool = False
    allow_existing: bool = True


class UnmetReason(StrEnum):
    NO_MATCH = "no_match"
    LIMIT = "limit"
    BACKOFF = "backoff"


@attrs.frozen(kw_only=True)
class Unmet:
    """Demand that gets no node. It is a job's group, a request, or an array's `min_count`."""

    count: int
    """Allocations, slots or nodes."""
    reason: UnmetReason = attrs.field(converter=UnmetReason)
    detail: str
    """Names the constraint, the resource or the limit."""
    namespace: str = ""
    job_id: str = ""
    group: str = ""
    request: str = ""
    array: str = ""


@attrs.frozen(kw_only=True)
class Granted:
    """What a request holds."""

    slots: Mapping[str, int] = map_field()
    """By the name of the node."""
    new: Sequence[ManagedNode] = tuple_field()
    """The nodes that this call planned."""
    unmet: Unmet | None = None


@attrs.frozen(kw_only=True)
class CapacityPlan:
    start: Sequence[ManagedNode] = tuple_field()
    """Planned nodes that no provider has been asked for yet."""
    stop: Sequence[ManagedNode] = tuple_field()
    """Idle and failed nodes that no provider has yet confirmed gone."""
    unmet: Sequence[Unmet] = tuple_field()
    again_at: datetime | None = None
    """When a timeout or a back-off next ends."""


@attrs.frozen(kw_only=True)
class LimitStatus:
    name: str
    """Such as `cluster`, `region "westus2"` or `family "F" in region "westus2"`."""
    unit: str
    """`cores` or `nodes`."""
    used: int
    most: int

    def __str__(self) -> str:
        return f"{self.name}: {self.used:,} of {self.most:,} {self.unit} in use"


@attrs.frozen(kw_only=True)
class BucketStatus:
    """Nodes that are interchangeable: of one array, one shape, and one placement group or none."""

    array: str
    shape: str
    placement_group: str
    cores: int
    price: float | None
    nodes: int
    room: int | None
    """How many more its limits allow. None if it has no limit."""
    limits: Sequence[LimitStatus] = tuple_field()
    """Those that it is charged to, the tightest first."""
    backoff_until: datetime | None = None


@attrs.frozen(kw_only=True)
class CapacityStatus:
    buckets: Sequence[BucketStatus] = tuple_field()
    limits: Sequence[LimitStatus] = tuple_field()
    nodes: Sequence[ManagedNode] = tuple_field()
    """By array and number."""
    claims: Mapping[str, int] = map_field()
    """By a node's name, the slots that waiting work and requests have on it."""
    requests: Sequence[CapacityRequest] = tuple_field()
    """Those that hold something, each with the count that it was granted."""
