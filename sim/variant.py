"""The settings of one simulated run."""

from collections.abc import Sequence
from datetime import timedelta

import attrs

from ..structs import Algorithm, CapacityConfig, Node, Queue, Topology
from ..structs.frozen import tuple_field


@attrs.frozen(kw_only=True)
class Variant:
    """What is to differ from the cluster that a simulation copies."""

    name: str = "default"
    """What results and reports call it."""
    algorithm: Algorithm | None = attrs.field(
        default=None, converter=attrs.converters.optional(Algorithm)
    )
    """For every pool. None leaves the cluster's own."""
    compress: float = 1.0
    """Submit times are divided by it. Durations are not."""
    nodes: Sequence[Node] = tuple_field()
    """Nodes to add to the cluster's, or to put in the place of those of the same names."""
    queues: Sequence[Queue] = tuple_field()
    """Queues to add or replace likewise."""
    topologies: Sequence[Topology] = tuple_field()
    """Topologies to add or replace likewise."""
    capacity: CapacityConfig | None = None
    """Arrays and regions to add or replace likewise."""
    boot_delay: timedelta = timedelta(minutes=2)
    """For the nodes of arrays."""
    mean_time_to_failure: timedelta | None = None
    """Of each node. With None, none fails."""
    repair_time: timedelta = timedelta(hours=1)
    """How long a node that has failed stays down."""
