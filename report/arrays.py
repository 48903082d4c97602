"""Node arrays, and those of their nodes that are on the way in or out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..structs import BucketStatus, CapacityStatus, ManagedNode, NodeState

MOST_ROWS = 40


class Arrays(NamedTuple):
    """The first rows of the tables of buckets and of nodes, and how many more there are."""

    buckets: Sequence[tuple[BucketStatus, Mapping[str, int]]]
    """Each with its nodes counted by state."""
    more_buckets: int
    changing: Sequence[ManagedNode]
    more_changing: int


def arrays(status: CapacityStatus) -> Arrays:
    """Pick the buckets and the nodes that most need to be seen."""
    counts = Counter((n.array, n.shape, n.placement_group, n.state) for n in status.nodes)
    buckets = [
        (b, {str(s): counts[b.array, b.shape, b.placement_group, s] for s in NodeState})
        for b in sorted(status.buckets, key=lambda each: not each.nodes)[:MOST_ROWS]
    ]
    changing = [each for each in status.nodes if each.state is not NodeState.READY]
    changing.sort(key=lambda each: not (each.state is NodeState.FAILED or each.stop_error))
    listed = changing[:MOST_ROWS]
    return Arrays(buckets, len(status.buckets) - len(buckets), listed, len(changing) - len(listed))
