"""The lists of jobs, allocations, evaluations and nodes, which many routes give."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

from ..control import Cluster
from ..control.api_json import listing_json
from ..control.values import JobListing
from ..devices.api_json import handover_json
from ..structs import Allocation, Node
from ..structs.codec.nomad.api_allocs import (
    OPTIONAL_IN_ALLOC,
    OPTIONAL_IN_EVAL,
    Json,
    alloc_json,
    alloc_stub,
    eval_json,
    granted_json,
)
from ..structs.codec.nomad.api_nodes import node_json, node_stub
from ..structs.codec.nomad.nomad_json import OPTIONAL_IN_JOB, write
from .calls import Call
from .paging import in_order, page, stored

# The parameters that these lists take, beside those of every list.
JOB_OPTIONS = ("meta",)
ALLOC_OPTIONS = ("resources", "task_states")
NODE_OPTIONS = ("resources", "os")


def jobs(call: Call, cluster: Cluster, pool: str | None = None) -> list[Json]:
    """Give a page of the jobs, or of those in one node pool."""
    with_meta = call.flag("meta")

    def stub(each: JobListing) -> Json:
        return listing_json(each) | ({"Meta": each.job.meta or None} if with_meta else {})

    entries = stored(call, cluster.job_page, lambda each: pool in (None, each.job.node_pool))
    return page(call, entries, stub, lambda each: write(each.job), OPTIONAL_IN_JOB)


def whole_allocations(cluster: Cluster) -> Callable[[Allocation], Json]:
    """Make the writer for one reply. It writes each job version, and reads each node, only once."""
    find_node = cache(cluster.find_node)
    written: dict[tuple[Any, ...], Json] = {}

    def shape(alloc: Allocation) -> Json:
        if (key := (*alloc.job.key, alloc.job.job_modify_index)) not in written:
            written[key] = write(alloc.job)
        return alloc_json(alloc, written[key]) | handover_json(alloc, find_node(alloc.node_id))

    return shape


def allocations(
    call: Call,
    cluster: Cluster,
    namespace: str = "",
    keep: Callable[[Allocation], bool] | None = None,
    *,
    whole: bool = False,
    **equal: str,
) -> list[Json]:
    """Give a page of the allocations that match, as stubs or `whole`."""
    with_resources, with_states = call.flag("resources"), call.flag("task_states", True)

    def stub(alloc: Allocation) -> Json:
        plain = alloc_stub(alloc)
        if with_resources:
            plain["AllocatedResources"] = granted_json(alloc)
        if not with_states:
            plain["TaskStates"] = None
        return plain

    entries = stored(call, partial(cluster.allocation_page, **equal), keep, namespace)
    record = whole_allocations(cluster)
    return page(call, entries, record if whole else stub, record, OPTIONAL_IN_ALLOC)


def evaluations(call: Call, cluster: Cluster, **equal: str | None) -> list[Json]:
    """Give a page of the evaluations that match."""
    entries = stored(call, partial(cluster.evaluation_page, **equal))
    return page(call, entries, eval_json, optional=OPTIONAL_IN_EVAL)


def nodes(call: Call, values: Iterable[Node]) -> list[Json]:
    """Give a page of these nodes."""
    with_resources, with_os = call.flag("resources"), call.flag("os")

    def stub(node: Node) -> Json:
        plain = node_stub(node)
        if with_resources:
            whole = node_json(node)
            plain |= {name: whole[name] for name in ("NodeResources", "ReservedResources")}
        if with_os:
            plain["Attributes"] = {"os.name": node.attributes.get("os.name", "")}
        return plain

    return page(call, in_order(call, values, lambda node: node.id), stub, node_json)
