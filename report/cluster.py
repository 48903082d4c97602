"""The page of a store."""

from ..control import Cluster
from . import drawing
from .arrays import arrays
from .node_map import NodeMap
from .render import policy_for, render
from .shares import divisions
from .waiting import backlog

_SHEET = "cluster.css"


def cluster_page(cluster: Cluster) -> str:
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
