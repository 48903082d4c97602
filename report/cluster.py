"""The page of a store."""

from ..capacity.status import capacity_status
from ..control import Cluster
from ..control.operations.dry_run import dry_run
from ..control.operations.queue_status import queue_status
from . import drawing
from .arrays import arrays
from .node_map import NodeMap
from .render import policy_for, render
from .shares import divisions
from .waiting import backlog

_SHEET = "cluster.css"


def cluster_page(cluster: Cluster) -> str:
    """One HTML page of the nodes, the queues and what waits, all as they were at one index."""
    worker, due = cluster._worker, cluster.next_due()
    now = worker.engine.clock.now()
    with worker.engine.snapshot() as snapshot:
        index, nodes = snapshot.index, NodeMap(snapshot)
        queues = queue_status(worker, snapshot, None)
        waiting = backlog(snapshot, queues, lambda job: dry_run(worker, snapshot, job)[1])
        capacity = capacity_status(snapshot, now)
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
    """The page's Content-Security-Policy."""
    return policy_for(_SHEET)
