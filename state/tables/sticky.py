"""Sticky host volumes: the node on which each index of a group keeps its data."""

from collections.abc import Iterable, Iterator

import sqlalchemy as sa

from ...structs import Allocation
from ...structs.volume import sticky_sources
from ..db import schema as s
from ..db.link import matching
from ..view import View, WritableView
from .alloc_reads import JobKey
from .jobs import find_job
from .volumes import list_host_volumes

_ALL = sa.select(s.sticky_claims)
_OF_GROUP = sa.select(*s.sticky_claims.c["alloc_index", "node_id"]).where(
    matching(s.sticky_claims, "namespace", "job_id", "task_group", "source")
)
_SAVE = s.upsert(s.sticky_claims), tuple(s.sticky_claims.c.keys())


def claim_volumes(tx: WritableView, placed: Iterable[Allocation]) -> None:
    """Record the sticky volumes of new allocations, in place of any that their indexes had."""
    rows = [
        (*each.job.key, each.group, source, each.index, each.node_id)
        for each in placed
        for source in sticky_sources(each.job, each.group)
    ]
    tx.link.write_tuples(*_SAVE, rows)


def sticky_nodes(view: View, key: JobKey, group: str, source: str) -> dict[int, str]:
    """Return, by index, the node that has its volume. A volume that is gone binds nobody."""
    registered = {each.node_id for each in list_host_volumes(view, namespace=key[0], name=source)}
    of_group = {"namespace": key[0], "job_id": key[1], "task_group": group}
    return {
        index: node_id
        for index, node_id in view.link.rows(_OF_GROUP, source=source, **of_group)
        if (node := view.fleet.get(node_id))
        if source in node.host_volumes or node_id in registered
    }


def claims_in_force(view: View) -> Iterator[tuple[str, str]]:
    """Yield the node and the volume of each claim that its job's present version still makes."""
    for namespace, job_id, group, source, _, node_id in view.link.rows(_ALL):
        if (job := find_job(view, (namespace, job_id))) and source in sticky_sources(job, group):
            yield node_id, source
