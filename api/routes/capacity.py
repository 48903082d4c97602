"""Node arrays, their limits and their nodes. The provider is the server's, and has no route."""

from ...capacity.status import capacity_status
from ...control import Cluster
from ...state.snapshot import Snapshot
from ...state.tables.capacity import CAPACITY, read_config
from ...structs.codec.nomad.api_allocs import Json
from ...structs.codec.nomad.api_capacity import (
    capacity_plan_json,
    capacity_status_json,
    managed_node_json,
)
from ...structs.codec.nomad.capacity_json import read_capacity
from ...structs.validation.faults import Faults
from ..calls import Call
from ..intake import body
from ..routing import Routes

routes = Routes()


# A node is ready as soon as it registers, before any pass has stored that.
@routes.read("capacity", CAPACITY, "node")
def status(call: Call, snapshot: Snapshot) -> Json:
    standing = capacity_status(snapshot, call.cluster._engine.clock.now())
    return capacity_status_json(read_config(snapshot), standing)


@routes.write("capacity")
def apply(call: Call, cluster: Cluster) -> Json:
    config = read_capacity(call.required_body.plain, faults := Faults())
    faults.raise_any("the request")
    return {"Warnings": "\n".join(cluster.capacity.apply(config))}


@routes.work_out("capacity/plan")
def plan(_: Call, cluster: Cluster) -> Json:
    return capacity_plan_json(cluster.capacity.plan())


@routes.delete("capacity/array/{id}")
def delete_array(call: Call, cluster: Cluster) -> None:
    cluster.capacity.delete_array(call.id)


@routes.delete("capacity/region/{id:path}")
def delete_region(call: Call, cluster: Cluster) -> None:
    cluster.capacity.delete_region(call.id)


@routes.write("capacity/node/{id}/keep-alive", body("KeepAlive"))
def keep_alive(call: Call, cluster: Cluster) -> Json:
    """A body must say which, or a misspelt `false` would keep the node."""
    keep = call.body.need("KeepAlive", bool) if call.body.plain else True
    return managed_node_json(cluster.capacity.keep_alive(call.id, keep))
