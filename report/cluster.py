"""The whole cluster on one page: the front page of a server, and the file of `steppe report`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .. import control
from ..structs import BucketStatus, CapacityStatus, ManagedNode
from ..structs.capacity import NodeState
from . import cells
from .drafts import Draft, Visit, frame
from .job_lines import backlog, job_lines, waiting_keys, with_deployment, with_explanation
from .links import Links
from .node_map import NodeMap
from .nodes import node_lines
from .queues import waits
from .shares import divisions

_SERVED_JOBS, _EXPLAINED_JOBS = 6, 20


def cluster_page(cluster: control.Cluster) -> str:
    """Make one HTML page of the jobs, the queues and the nodes, as they were at one index."""
    with cluster.reading() as view:
        values = _gathered(view, None, _EXPLAINED_JOBS)
        first = [with_explanation(each, view) for each in values["backlog"].first]
    values["backlog"] = values["backlog"]._replace(first=first)
    values["nodes"] = node_lines(values["map"].bookings, values["map"].layout)
    starts = cluster.expected_starts(waiting_keys(first)) if first else {}
    return Draft("cluster.html", values).html(starts)


def front_page(visit: Visit) -> Draft:
    """Show the whole cluster, with the first of its waiting and of its running jobs."""
    values = _gathered(visit.cluster, visit.links, _SERVED_JOBS)
    first = [with_deployment(each, visit.cluster) for each in values["backlog"].first]
    values["backlog"] = values["backlog"]._replace(first=first)
    return Draft("cluster.html", values | {"most_running": _SERVED_JOBS}, waiting_keys(first))


def _gathered(view: control.Cluster, links: Links | None, most_waiting: int) -> dict[str, Any]:
    queues = view.queue_status()
    lines = job_lines(view, queues)
    return frame(view, links) | {
        "map": NodeMap(view),
        "cells": cells,
        "divisions": [*divisions(queues)],
        "waits": waits(queues),
        "backlog": backlog(lines, most_waiting),
        "running": [each for each in lines if "running" in each.states],
        "arrays": arrays(view.capacity.status()),
    }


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
