"""Nodes, as operators see and steer them. Where a path takes an ID, a node's name will do."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from ...control import Cluster
from ...structs.fields import JsonObject, UnknownKeys, field, one_of
from ...structs.frozen import EMPTY
from ...structs.nomad.api_allocs import Json
from ...structs.nomad.api_nodes import node_json, node_stub
from ...structs.syntax.dates import read_moment
from ...structs.syntax.duration import from_nanoseconds
from .. import lists
from ..calls import Call, RequestBody, agree, found
from ..routing import Routes

routes = Routes()
T = TypeVar("T")


class NodeBody(RequestBody):
    """The body of a change to one node."""

    node_id: str = ""


class _Eligibility(NodeBody):
    eligibility: str = field("", one_of("eligible", "ineligible"), required=True)


class _Terms(
    JsonObject, json_paths=True, unknown=UnknownKeys.REFUSED, ignored=["ForceDeadline", "StartedAt"]
):
    deadline: int = 0
    ignore_system_jobs: bool = False


# A body with no `DrainSpec` ends the drain, so no other key may pass for one that starts it.
class _Drain(NodeBody, unknown=UnknownKeys.REFUSED):
    drain_spec: _Terms | None = None
    mark_eligible: bool = False
    meta: dict[str, Any] = EMPTY


class _Nodes(RequestBody, unknown=UnknownKeys.REFUSED):
    nodes: Sequence[str] = field((), required=True)


class _Window(_Nodes):
    start: datetime | None = field(None, parse=read_moment)
    duration: timedelta | None = None
    drain_spec: _Terms | None = None
    meta: dict[str, Any] = EMPTY


class _Device(NodeBody, unknown=UnknownKeys.REFUSED):
    card: str = field("", required=True)
    disabled: bool = field(False, required=True)
    message: str = ""
    evict: bool = False


def changing_node(
    call: Call, cluster: Cluster, body: NodeBody, change: Callable[[str], T]
) -> tuple[T, Json]:
    """Run an operation on the path's node. Return its result, and a reply on its evaluations."""
    node, since = found(cluster.find_node(call.id), "node"), cluster.index
    agree("NodeID", body.node_id, node.id)
    result, index = change(node.id), cluster.index
    commits = cluster.commits(since, kinds=["evaluation"]) if index > since else ()
    created = [event.key for each in commits for event in each.events]
    return result, {
        "NodeModifyIndex": index if index > since else node.modify_index,
        "EvalIDs": created or None,
        "EvalCreateIndex": index if created else 0,
    }


@routes.listing("nodes", "node", query=lists.NODE_OPTIONS)
def nodes(call: Call, cluster: Cluster) -> list[Json]:
    """List the nodes."""
    return lists.nodes(call, cluster)


@routes.read("node/{id}", "node")
def node(call: Call, cluster: Cluster) -> Json:
    """Read a node."""
    stored = found(cluster.find_node(call.id), "node")
    call.at(stored.modify_index)
    return node_json(stored)


def _node_id(call: Call, cluster: Cluster) -> str:
    """Return the ID that the path means. A purged node's still finds its allocations."""
    stored = cluster.find_node(call.id)
    return stored.id if stored else call.id


@routes.listing(
    "node/{id}/allocations", "node_allocations", key=_node_id, query=lists.ALLOC_OPTIONS
)
def allocations(call: Call, cluster: Cluster) -> list[Any]:
    """List a node's allocations, whole and of every namespace. An executor blocks on this."""
    call.at(cluster.last_allocation_change(node_id=call.key))
    return lists.node_allocations(call, cluster, call.key)


@routes.write("node/{id}/eligibility")
def eligibility(call: Call, cluster: Cluster, body: _Eligibility) -> Json:
    """Open or close a node to new work."""
    change = partial(cluster.set_node_eligibility, eligible=body.eligibility == "eligible")
    return changing_node(call, cluster, body, change)[1]


@routes.write("node/{id}/drain")
def drain(call: Call, cluster: Cluster, body: _Drain) -> Json:
    """Start a drain, change its terms, or with no `DrainSpec` cancel it."""
    call.require_body()
    if (spec := body.drain_spec) is None:
        change = partial(cluster.cancel_drain, eligible=body.mark_eligible)
    else:
        span = from_nanoseconds(spec.deadline) if spec.deadline else None
        spare = spec.ignore_system_jobs
        change = partial(cluster.drain_node, deadline=span, ignore_system_jobs=spare)
    return changing_node(call, cluster, body, partial(change, meta=body.meta))[1]


@routes.write("nodes/windows")
def book_window(call: Call, cluster: Cluster, body: _Window) -> Json:
    """Book a window on some nodes. With no `DrainSpec`, what is left at its start is stopped."""
    spec = body.drain_spec or _Terms(deadline=-1)
    nodes = cluster.book_window(
        body.nodes,
        start=body.start,
        duration=body.duration,
        deadline=from_nanoseconds(spec.deadline) if spec.deadline else None,
        ignore_system_jobs=spec.ignore_system_jobs,
        meta=body.meta,
    )
    return {"Nodes": [*map(node_stub, nodes)]}


@routes.write("nodes/windows/cancel")
def cancel_windows(call: Call, cluster: Cluster, body: _Nodes) -> Json:
    """Call off the windows of some nodes."""
    return {"Nodes": [*map(node_stub, cluster.cancel_windows(body.nodes))]}


@routes.write("node/{id}/device")
def device(call: Call, cluster: Cluster, body: _Device) -> Json:
    """Disable a card, or enable it again."""
    disable = partial(cluster.disable_device, message=body.message, evict=body.evict)
    change = partial(disable if body.disabled else cluster.enable_device, card=body.card)
    return changing_node(call, cluster, body, change)[1]


@routes.write("node/{id}/evaluate")
def evaluate(call: Call, cluster: Cluster, body: NodeBody) -> Json:
    """Have the jobs that concern a node looked at again."""
    return changing_node(call, cluster, body, cluster.evaluate_node)[1]


@routes.write("node/{id}/purge")
def purge(call: Call, cluster: Cluster, body: NodeBody) -> Json:
    """Forget a node."""
    return changing_node(call, cluster, body, cluster.purge_node)[1]
