"""The page of a store."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .. import control
from ..structs import BucketStatus, CapacityStatus, ManagedNode
from ..structs.capacity import NodeState
from . import node_map as drawing
from .node_map import NodeMap
from .render import policy_for, render
from .shares import divisions
from .waiting import backlog

_SHEET = "cluster.css"


def cluster_page(cluster: control.Cluster) -> str:
    """Make one HTML page of the nodes, the queues and what waits, as they were at one index."""
    due, now = cluster.next_due(), cluster.now()
    with cluster.reading() as view:
        index, nodes, queues = view.index, NodeMap(view), view.queue_status()
        waiting, capacity = backlog(view, queues), view.capacity.status()
    return render(
        "cluster.html",
        _SHEET,
        cluster_policy(),
        now=now,
        index=index,
        overdue=due is not None and due <= now,
        map=nodes,
        drawing=drawing,
        divisions=list(divisions(queues)),
        backlog=waiting,
        arrays=arrays(capacity),
    )


def cluster_policy() -> str:
    """Return the page's Content-Security-Policy."""
    return policy_for(_SHEET)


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
