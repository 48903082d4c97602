"""Nodes, as operators see and steer them. Where a path takes an ID, a node's name will do."""

from collections.abc import Callable

import attrs

from ...control import Cluster
from ...control.watchers import node_events
from ...state.snapshot import Snapshot
from ...state.tables.listing import last_alloc_change
from ...structs import Node
from ...structs.codec.key_check import Key, Others, keys
from ...structs.codec.nomad.api_allocs import Json
from ...structs.codec.nomad.api_nodes import node_json
from ...structs.syntax.duration import from_nanoseconds
from ...structs.validation.faults import brief
from .. import lists
from ..calls import Call, Refusal, found
from ..intake import body
from ..paging import window
from ..routing import Routes

routes = Routes()
_TERMS = keys("Deadline", "IgnoreSystemJobs", "ForceDeadline", "StartedAt", others=Others.REFUSED)
# A body with no `DrainSpec` ends the drain, so no other key may pass for one that starts it.
_DRAIN = attrs.evolve(
    body("NodeID", Key("DrainSpec", _TERMS), "MarkEligible", "Meta"), others=Others.REFUSED
)


def find_node(snapshot: Snapshot, id_or_name: str) -> Node | None:
    if by_id := snapshot.find_nodes("id", [id_or_name]):
        return by_id[0]
    return snapshot.node(id_or_name) if snapshot.find_nodes("name", [id_or_name]) else None


def changing_node(call: Call, cluster: Cluster, change: Callable[[Node], Json | None]) -> Json:
    """Make a change, and tell of the evaluations that it created."""
    with cluster._engine.snapshot() as snapshot:
        node, since = found(find_node(snapshot, call.id), "node"), snapshot.index
        call.body.agree("NodeID", node.id)
        more = change(node) or {}
        changes = snapshot.changes(since) if snapshot.index > since else ()
        created = [key for each in changes if each.kind == "evaluation" for key in each.keys]
        return more | {
            "NodeModifyIndex": snapshot.index if snapshot.index > since else node.modify_index,
            "EvalIDs": created or None,
            "EvalCreateIndex": snapshot.index if created else 0,
        }


@routes.listing("nodes", "node", query=lists.NODE_OPTIONS)
def nodes(call: Call, snapshot: Snapshot) -> list[Json]:
    return lists.nodes(call, snapshot.nodes())


@routes.read("node/{id}", "node")
def node(call: Call, snapshot: Snapshot) -> Json:
    stored = found(find_node(snapshot, call.id), "node")
    call.at(stored.modify_index)
    return node_json(stored)


def _node_id(call: Call, snapshot: Snapshot) -> str:
    """A purged node's ID still finds its allocations."""
    stored = find_node(snapshot, call.id)
    return stored.id if stored else call.id


@routes.listing(
    "node/{id}/allocations", "node_allocations", key=_node_id, query=lists.ALLOC_OPTIONS
)
def allocations(call: Call, snapshot: Snapshot) -> list[Json]:
    """What an executor blocks on. It is woken only for its own node, and sees every namespace."""
    node_id = _node_id(call, snapshot)
    call.at(last_alloc_change(snapshot, node_id=node_id))
    return lists.allocations(call, snapshot, window(call, "*"), whole=True, node_id=node_id)


@routes.write("node/{id}/eligibility", body("NodeID", "Eligibility"))
def eligibility(call: Call, cluster: Cluster) -> Json:
    word = call.body.need("Eligibility", str)
    if word not in ("eligible", "ineligible"):
        raise Refusal(f'Eligibility must be eligible or ineligible, got "{brief(word)}"')

    def change(node: Node) -> None:
        cluster.set_node_eligibility(node.id, word == "eligible")

    return changing_node(call, cluster, change)


@routes.write("node/{id}/drain", _DRAIN)
def drain(call: Call, cluster: Cluster) -> Json:
    body, terms = call.required_body, call.body.object("DrainSpec")

    def change(node: Node) -> None:
        meta = body.mapping("Meta")
        if body.get("DrainSpec", dict) is None:
            cluster.cancel_drain(node.id, eligible=body.flag("MarkEligible"), meta=meta)
            return
        span = terms.get("Deadline", int)
        deadline = from_nanoseconds(span) if span else None
        spare = terms.flag("IgnoreSystemJobs")
        cluster.drain_node(node.id, deadline=deadline, ignore_system_jobs=spare, meta=meta)

    return changing_node(call, cluster, change)


@routes.write("node/{id}/evaluate", body("NodeID"))
def evaluate(call: Call, cluster: Cluster) -> Json:
    def change(node: Node) -> None:
        with cluster._writing("evaluate") as (tx, new_id):
            node_events.save(tx, [node], new_id)

    return changing_node(call, cluster, change)


@routes.write("node/{id}/purge", body("NodeID"))
def purge(call: Call, cluster: Cluster) -> Json:
    return changing_node(call, cluster, lambda node: cluster.purge_node(node.id))
