"""Sticky host volumes: the node on which each index of a group keeps its data.

A row names its owner as `group[index]`. One that names only the group is given to an index when
it is read.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count

import sqlalchemy as sa

from ...structs import Allocation
from ...structs.volume import sticky_sources
from ..db import schema as s
from ..db.link import matching
from ..view import View, WritableView
from .alloc_reads import JobKey, job_rows
from .jobs import find_job
from .volumes import list_host_volumes

_TABLE = s.sticky_claims
_OF_SOURCE = sa.select(_TABLE.c.task_group, _TABLE.c.node_id).where(
    matching(_TABLE, "namespace", "job_id", "source")
)
_ALL = sa.select(*_TABLE.c["namespace", "job_id", "task_group", "source", "node_id"])
_DROP = sa.delete(_TABLE).where(matching(_TABLE, "namespace", "job_id", "task_group", "source"))
_ADD = s.upsert(_TABLE)


def claim_volumes(tx: WritableView, placed: Iterable[Allocation]) -> None:
    """Record the sticky volumes of new allocations, in place of any that their indexes had."""
    rows = [
        {"namespace": each.namespace, "job_id": each.job_id, "source": source}
        | {"task_group": f"{each.group}[{each.index}]", "node_id": each.node_id}
        for each in placed
        for source in sticky_sources(each.job, each.group)
    ]
    tx.link.write(_DROP, [{f"the_{name}": value for name, value in row.items()} for row in rows])
    tx.link.write(_ADD, rows)


def sticky_nodes(view: View, key: JobKey, group: str, source: str) -> dict[int, str]:
    """By index, the ID of the node that has its volume. A volume that is gone binds nobody."""
    registered = {each.node_id for each in list_host_volumes(view, namespace=key[0], name=source)}
    claimed, unnumbered = {}, set()
    for owner, node_id in view.link.rows(
        _OF_SOURCE, namespace=key[0], job_id=key[1], source=source
    ):
        node = view.fleet.get(node_id)
        if node is None or not (source in node.host_volumes or node_id in registered):
            continue
        name, _, index = owner.removesuffix("]").rpartition("[")
        if owner == group:
            unnumbered.add(node_id)
        elif name == group and index.isdecimal():
            claimed[int(index)] = node_id
    return _numbered(view, key, group, claimed, unnumbered) if unnumbered else claimed


def claims_in_force(view: View) -> Iterator[tuple[str, str]]:
    """The node's ID and the volume of each claim that its job's present version still makes."""
    for namespace, job_id, owner, source, node_id in view.link.rows(_ALL):
        job = find_job(view, (namespace, job_id))
        groups = owner, owner.rpartition("[")[0]
        if job and any(source in sticky_sources(job, group) for group in groups):
            yield node_id, source


def _numbered(
    view: View, key: JobKey, group: str, claimed: Mapping[int, str], node_ids: set[str]
) -> dict[int, str]:
    """Give each node to the indexes that last ran there, or else to the lowest that has none."""
    rows = (row for row in job_rows(view, key) if row.group == group and row.node_id in node_ids)
    nodes = {row.index: row.node_id for row in rows} | dict(claimed)
    free = (index for index in count() if index not in nodes)
    return nodes | dict(zip(free, sorted(node_ids.difference(nodes.values())), strict=False))
