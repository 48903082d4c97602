"""What a committed write changed."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar

import attrs

from .alloc import Allocation
from .deployment import Deployment
from .evaluation import Evaluation
from .job import Job
from .node import Node
from .queues import Queue, Reservation
from .settings import Namespace, NodePool, SchedulerConfig
from .topology import Topology
from .volume import CSIVolume, HostVolume

K = TypeVar("K", covariant=True)
V = TypeVar("V", covariant=True)

EventKind: TypeAlias = Literal[
    "namespace", "node_pool", "scheduler_config", "queue", "topology", "node", "csi_volume",
    "host_volume", "job", "deployment", "allocation", "evaluation", "reservation",
]  # fmt: skip
"""What an event is about."""
KINDS: dict[EventKind, type] = {
    "namespace": Namespace,
    "node_pool": NodePool,
    "scheduler_config": SchedulerConfig,
    "queue": Queue,
    "topology": Topology,
    "node": Node,
    "csi_volume": CSIVolume,
    "host_volume": HostVolume,
    "job": Job,
    "deployment": Deployment,
    "allocation": Allocation,
    "evaluation": Evaluation,
    "reservation": Reservation,
}
"""The class of each kind's values, in the order in which a commit lists them."""

if TYPE_CHECKING:

    @attrs.frozen(kw_only=True)
    class EventOf(Generic[K, V]):
        """An event of one kind. At run time, those of all kinds have the one class `Event`."""

        kind: K
        key: str
        value: V
        deleted: bool = False

    Event: TypeAlias = (
        EventOf[Literal["namespace"], Namespace]
        | EventOf[Literal["node_pool"], NodePool]
        | EventOf[Literal["scheduler_config"], SchedulerConfig]
        | EventOf[Literal["queue"], Queue]
        | EventOf[Literal["topology"], Topology]
        | EventOf[Literal["node"], Node]
        | EventOf[Literal["csi_volume"], CSIVolume]
        | EventOf[Literal["host_volume"], HostVolume]
        | EventOf[Literal["job"], Job]
        | EventOf[Literal["deployment"], Deployment]
        | EventOf[Literal["allocation"], Allocation]
        | EventOf[Literal["evaluation"], Evaluation]
        | EventOf[Literal["reservation"], Reservation]
    )
    """One value that was written or deleted. A test of `kind` tells the type of `value`."""

    def event_of(*, kind: str, key: str, value: Any, deleted: bool = False) -> Event:
        """Make an event whose kind is known only at run time."""
        ...

else:

    @attrs.frozen(kw_only=True)
    class Event:
        """One value that was written or deleted. A test of `kind` tells the type of `value`."""

        kind: EventKind
        """What the value is, such as `job`, `allocation` or `node`."""
        key: str
        """The value's ID, or else its name."""
        value: Any
        """As the write left it, or as it was when deleted."""
        deleted: bool = False
        """Whether the write deleted it."""

    event_of = Event


@attrs.frozen(kw_only=True)
class Commit:
    """The events of one write. They share an index, so a reader resumes between commits."""

    index: int
    """The write's index. Subscribe from it to get what follows."""
    time: datetime
    """When it was made, by the cluster's clock."""
    cause: str
    """A word for the write, such as `plan`, `report`, `drain` or `gc`."""
    actor: str = ""
    """Who made it: a user's name, or `agent:` and a token's ID.

    It is empty for Steppe's own work, such as a plan, and on a server that asks for no token.
    """
    events: Sequence[Event]
    """One for each value that it wrote or deleted."""
