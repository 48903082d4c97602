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
    algorithm: Algorithm | None = attrs.field(
        default=None, converter=attrs.converters.optional(Algorithm)
    )
    """For every pool. None leaves the cluster's own."""
    compress: float = 1.0
    """Submit times are divided by it. Durations are not."""
    nodes: Sequence[Node] = tuple_field()
    queues: Sequence[Queue] = tuple_field()
    topologies: Sequence[Topology] = tuple_field()
    capacity: CapacityConfig | None = None
    """These four are added to the cluster's own, or replace those of the same names."""
    boot_delay: timedelta = timedelta(minutes=2)
    """For the nodes of arrays."""
    mean_time_to_failure: timedelta | None = None
    """Of each node. With None, none fails."""
    repair_time: timedelta = timedelta(hours=1)
