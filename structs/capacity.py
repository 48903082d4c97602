"""Node arrays and their limits, and the nodes that Steppe starts from them."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

import attrs

from . import limits, names
from .errors import brief
from .fields import UnknownKeys, declare, field, json_form
from .fields.bounds import NAME, POSITIVE, SHORT_NAME, at_least, between, optional
from .fields.scalars import whole_number
from .frozen import EMPTY, map_field, thaw, tuple_field
from .job import Constraint, Resources
from .names import MYPY
from .policies import NOT_NEGATIVE
from .syntax.duration import from_nanoseconds, parse_duration

_STRICT = json_form(unknown=UnknownKeys.FORBIDDEN)
_MOST_PRICE = 10**9
_MILLISECOND = 10**6


def _price(price: float) -> str | None:
    return f"must be at most {_MOST_PRICE:,}, got {price}" if price > _MOST_PRICE else None


def _no_leading_hyphen(name: str) -> str | None:
    return "must not start with a hyphen" if name.startswith("-") else None


def _read_timeout(plain: Any) -> timedelta:
    if isinstance(plain, str):
        return parse_duration(brief(plain))
    if 0 < (count := whole_number(plain)) < _MILLISECOND:
        advice = f'for seconds write "{count}s"'
        raise ValueError(f"is {count} nanoseconds, which is too short; {advice}")
    return from_nanoseconds(count)


@_STRICT
@attrs.frozen(kw_only=True)
class Shape:
    """One size of machine. Units are MHz and MB. A cap that is None is no cap."""

    name: str = attrs.field(metadata=declare(NAME, label=True))
    """Such as the cloud's name for the size."""
    family: str = field("", optional(NAME))
    """The family whose limit it counts against."""
    cores: int = attrs.field(metadata=declare(between(1, limits.CORES_IN_NODE)))
    """How many cores it has."""
    cpu: int = attrs.field(metadata=declare(at_least(1), json="CPU"))
    """The MHz of all of them together."""
    memory: int = attrs.field(metadata=declare(at_least(1)))
    """In MB."""
    disk: int = attrs.field(metadata=declare(at_least(1)))
    """In MB."""
    price: float | None = field(None, at_least(0.0), _price)
    """For an hour."""
    max_count: int | None = field(None, at_least(0))
    """The most nodes of this shape in its array."""
    node: Mapping[str, Any] = field(EMPTY, hcl=None)
    """Fields of a node file, such as `devices`. They are laid over those of its array."""


@_STRICT
@attrs.frozen(kw_only=True)
class NodeArray:
    """A template for nodes that need not exist yet."""

    name: str = attrs.field(metadata=declare(SHORT_NAME, _no_leading_hyphen, label=True))
    """Unique in the cluster. Its nodes' names start with it."""
    shapes: Sequence[Shape] = field((), most=limits.BUCKETS)
    """The sizes that its nodes may have."""
    region: str = field("", optional(NAME))
    """The region whose limits it counts against."""
    spot: bool = False
    """Whether its nodes are spot machines."""
    node: Mapping[str, Any] = field(EMPTY, hcl=None)
    """Fields of a node file, such as `datacenter` and `meta`, that each new node will report."""
    min_count: int = field(0, between(0, limits.NODES_IN_FILE))
    """How many nodes it keeps, even if they are idle."""
    max_count: int | None = field(None, at_least(0))
    """The most nodes, or None for no cap."""
    max_cores: int | None = field(None, at_least(0))
    """The most cores, or None for no cap."""
    placement_groups: Sequence[str] = field((), SHORT_NAME)
    """The names of the placement groups that its nodes may be started in."""
    max_placement_group_size: int = field(100, at_least(1))
    """The most nodes in each of those."""
    idle_timeout: timedelta = field(timedelta(seconds=300), NOT_NEGATIVE, parse=_read_timeout)
    """How long a node is idle before it is stopped."""
    boot_timeout: timedelta = field(timedelta(seconds=1800), POSITIVE, parse=_read_timeout)
    """How long a node may take to register before it counts as failed."""


@_STRICT
@attrs.frozen(kw_only=True)
class ClusterLimit:
    """The caps on all the nodes that Steppe starts."""

    max_cores: int | None = field(None, at_least(0))
    """The most cores, or None for no cap."""
    max_count: int | None = field(None, at_least(0))
    """The most nodes, or None for no cap."""


@_STRICT
@attrs.frozen(kw_only=True)
class Family:
    """The limit on one family of machines in one region."""

    name: str = attrs.field(metadata=declare(NAME, label=True))
    """As shapes give it in their `family`."""
    max_cores: int | None = field(None, at_least(0))
    """The most cores of this family, or None for no cap."""
    used_cores: int = field(0, at_least(0))
    """By machines that are not Steppe's."""


@_STRICT
@attrs.frozen(kw_only=True)
class Region:
    """The limits of a cloud region. Spot nodes count against `max_spot_cores`, and no other."""

    name: str = attrs.field(metadata=declare(NAME, label=True))
    """As arrays give it in their `region`."""
    max_cores: int | None = field(None, at_least(0))
    """The most cores that are not spot, or None for no cap."""
    used_cores: int = field(0, at_least(0))
    """How many of those are used by machines that are not Steppe's."""
    max_spot_cores: int | None = field(None, at_least(0))
    """The most spot cores, or None for no cap."""
    used_spot_cores: int = field(0, at_least(0))
    """How many of those are used by machines that are not Steppe's."""
    families: Sequence[Family] = field((), most=limits.BUCKETS)
    """The limits on families of machines in it."""


@json_form(unknown=UnknownKeys.FORBIDDEN, ignored=("Status",))
@attrs.frozen(kw_only=True)
class CapacityConfig:
    """What a capacity file holds. Where price does not decide, the order of the arrays does."""

    arrays: Sequence[NodeArray] = field((), most=limits.BUCKETS)
    """The templates of the nodes that may be started."""
    regions: Sequence[Region] = field((), most=limits.BUCKETS)
    """The limits of cloud regions."""
    cluster: ClusterLimit | None = None
    """The caps on all started nodes together."""

    def array(self, name: str) -> NodeArray | None:
        return next((each for each in self.arrays if each.name == name), None)


if MYPY:
    NodeState = names.NodeStateName


class NodeState(StrEnum):
    """How far a managed node is in its life."""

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
    """The name under which it is to register."""
    array: str
    """The name of its array."""
    shape: str
    """The name of its shape."""
    placement_group: str = ""
    """Its placement group, or empty for none."""
    region: str = ""
    """Its array's region."""
    family: str = ""
    spot: bool = False
    """Whether it is a spot machine."""
    cores: int
    price: float | None = None
    state: NodeState = attrs.field(default=NodeState.PLANNED, converter=NodeState)
    """`planned`, `booting`, `ready`, `failed` or `stopping`."""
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

    id: str = attrs.field(metadata=declare(NAME))
    """Names it, so that it can be repeated or released."""
    slot: Resources | None = field(None, checked=False)
    """What one slot needs."""
    slot_count: int | None = field(None, between(1, limits.ALLOCS_IN_JOB))
    """How many slots it wants, packed onto nodes."""
    node_count: int | None = field(None, between(1, limits.ALLOCS_IN_JOB))
    """How many empty nodes it wants instead."""
    constraints: Sequence[Constraint] = tuple_field()
    """Rules that its nodes must meet."""
    alternatives: Sequence[Sequence[Constraint]] = attrs.field(
        default=(), converter=lambda given: tuple(map(tuple, given))
    )
    """If there are any, a node must also meet all of one of them. The first is preferred."""
    exclusive: bool = False
    """Whether it takes only nodes with no work or claim, which others then cannot claim."""
    all_or_nothing: bool = False
    """Whether it takes nothing unless it gets all."""
    colocated: bool = False
    """Whether it is all or nothing, on one shape in one placement group."""
    allow_existing: bool = True
    """Whether nodes that are already there may serve it."""


if MYPY:
    UnmetReason = names.UnmetReasonName


class UnmetReason(StrEnum):
    """Why demand gets no node."""

    NO_MATCH = "no_match"
    LIMIT = "limit"
    BACKOFF = "backoff"


@attrs.frozen(kw_only=True)
class Unmet:
    """Demand that gets no node. It is a job's group, a request, or an array's `min_count`."""

    count: int
    """Allocations, slots or nodes."""
    reason: UnmetReason = attrs.field(converter=UnmetReason)
    """`no_match`, `limit` or `backoff`."""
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
    """What it did not get, and why."""


@attrs.frozen(kw_only=True)
class CapacityPlan:
    """The nodes that a provider should start and stop."""

    start: Sequence[ManagedNode] = tuple_field()
    """Planned nodes that no provider has been asked for yet."""
    stop: Sequence[ManagedNode] = tuple_field()
    """Idle and failed nodes that no provider has yet confirmed gone."""
    unmet: Sequence[Unmet] = tuple_field()
    """The demand that gets no node, and why."""
    again_at: datetime | None = None
    """When a timeout or a back-off next ends."""


@attrs.frozen(kw_only=True)
class LimitStatus:
    """How much of one limit is in use."""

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
    """The array's name."""
    shape: str
    """The shape's name."""
    placement_group: str
    """The placement group's name, or empty for none."""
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
    """The managed nodes, and the room that is left for more."""

    buckets: Sequence[BucketStatus] = tuple_field()
    """Each kind of node that can be started, with the room that its limits leave."""
    limits: Sequence[LimitStatus] = tuple_field()
    """How much of each limit is in use."""
    nodes: Sequence[ManagedNode] = tuple_field()
    """By array and number."""
    claims: Mapping[str, int] = map_field()
    """By a node's name, the slots that waiting work and requests have on it."""
    requests: Sequence[CapacityRequest] = tuple_field()
    """Those that hold something, each with the count that it was granted."""


META = "capacity."
"""The start of the keys in a node's `meta` that say where it comes from."""
PLACEMENT_GROUP = f"{META}placement_group"
SET_BY_STEPPE = ("name", "id", "count")
SET_BY_SHAPE = ("cores", "cpu", "memory", "disk")


def node_entry(
    array: NodeArray, shape: Shape, placement_group: str, name: str, node_id: str
) -> dict[str, Any]:
    """Make a new node's entry, as in a node file. A shape's map is merged into its array's."""
    entry: dict[str, Any] = {"name": name, "id": node_id}
    entry |= {field: getattr(shape, field) for field in SET_BY_SHAPE}
    for fields in (array.node, shape.node, {"meta": _origin(array, shape, placement_group)}):
        for key, value in thaw(fields).items():
            known = entry.get(key := key.lower())
            if isinstance(known, dict) and isinstance(value, dict):
                value = known | value
            entry[key] = value
    return entry


def entry_of(config: CapacityConfig, node: ManagedNode) -> dict[str, Any]:
    """Make the entry of a managed node."""
    array = config.array(node.array)
    assert array is not None, "an array cannot be deleted while it has nodes"
    shape = next(each for each in array.shapes if each.name == node.shape)
    return node_entry(array, shape, node.placement_group, node.name, node.id)


def _origin(array: NodeArray, shape: Shape, placement_group: str) -> dict[str, str]:
    facts = {
        "array": array.name,
        "shape": shape.name,
        "family": shape.family,
        "cores": str(shape.cores),
        "region": array.region,
        "spot": str(array.spot).lower(),
        # Two arrays may each have a group of one name, and a topology must tell them apart.
        "placement_group": placement_group and f"{array.name}/{placement_group}",
    }
    return {META + key: value for key, value in facts.items() if value}
