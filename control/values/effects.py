"""What has come of some writes."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from ...structs import Allocation, Deployment, Node
from .jobs import JobKey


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
