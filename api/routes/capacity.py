"""Node arrays, their limits and their nodes. The provider is the server's, and has no route."""

from ...control import Cluster
from ...structs.faults import Faults
from ...structs.nomad import api_capacity
from ...structs.nomad.api_allocs import Json
from ..calls import Call, HttpError, RequestBody
from ..routing import Routes

routes = Routes()


class _KeepAlive(RequestBody):
    keep_alive: bool | None = None


# A node is ready as soon as it registers, before any pass has stored that.
@routes.read("capacity", "capacity", "node")
def status(_: Call, cluster: Cluster) -> Json:
    """Read the arrays and the limits, with their status."""
    return api_capacity.capacity_status_json(cluster.capacity.config(), cluster.capacity.status())


@routes.write("capacity")
def apply(call: Call, cluster: Cluster, body: Json) -> Json:
    """Apply the JSON of a capacity file."""
    call.require_body()
    config = api_capacity.read_capacity(body, faults := Faults())
    faults.raise_any("the request")
    return {"Warnings": "\n".join(cluster.capacity.apply(config))}


@routes.work("capacity/plan", ["GET"])
def plan(_: Call, cluster: Cluster) -> Json:
    """Say what a provider would start and stop now."""
    return api_capacity.capacity_plan_json(cluster.capacity.plan())


@routes.delete("capacity/array/{id}")
def delete_array(call: Call, cluster: Cluster) -> None:
    """Delete an array that has no nodes."""
    cluster.capacity.delete_array(call.id)


@routes.delete("capacity/region/{id:path}")
def delete_region(call: Call, cluster: Cluster) -> None:
    """Lift a region's limits."""
    cluster.capacity.delete_region(call.id)


@routes.write("capacity/node/{id}/keep-alive")
def keep_alive(call: Call, cluster: Cluster, body: _KeepAlive) -> Json:
    """Keep a node from being stopped for being idle, or end that."""
    if call.json and body.keep_alive is None:  # or a misspelt `false` would keep the node
        raise HttpError("KeepAlive is required")
    node = cluster.capacity.keep_alive(call.id, body.keep_alive is not False)
    return api_capacity.managed_node_json(node)
