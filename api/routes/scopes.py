"""Namespaces and node pools."""

from ...control import Cluster
from ...state.snapshot import Snapshot
from ...structs import Namespace, NodePool
from ...structs.codec.nomad.api_allocs import Json
from ...structs.codec.nomad.api_settings import namespace_json, node_pool_json
from ...structs.codec.nomad.setting_json import namespace_from_api, node_pool_from_api
from ...structs.settings import ALL_POOLS
from .. import lists
from ..calls import Call, found
from ..paging import in_order, page
from ..routing import Routes

routes = Routes()


@routes.listing("namespaces", "namespace")
def namespaces(call: Call, snapshot: Snapshot) -> list[Json]:
    return page(call, in_order(call, snapshot.namespaces(), lambda n: n.name), namespace_json)


@routes.read("namespace/{id}", "namespace")
def namespace(call: Call, snapshot: Snapshot) -> Json:
    return namespace_json(found(snapshot.find_setting(Namespace, call.id), "Namespace"))


@routes.write("namespace")
@routes.write("namespace/{id}")
def apply_namespace(call: Call, cluster: Cluster) -> None:
    cluster.apply_namespace(namespace_from_api(call.named(call.body)))


@routes.delete("namespace/{id}")
def delete_namespace(call: Call, cluster: Cluster) -> None:
    cluster.delete_namespace(call.id)


def _pool(call: Call, snapshot: Snapshot) -> NodePool:
    return found(snapshot.find_setting(NodePool, call.id), "node pool")


@routes.listing("node/pools", "node_pool")
def pools(call: Call, snapshot: Snapshot) -> list[Json]:
    return page(call, in_order(call, snapshot.node_pools(), lambda p: p.name), node_pool_json)


@routes.read("node/pool/{id}", "node_pool")
def pool(call: Call, snapshot: Snapshot) -> Json:
    return node_pool_json(_pool(call, snapshot))


@routes.listing("node/pool/{id}/nodes", "node", query=lists.NODE_OPTIONS)
def pool_nodes(call: Call, snapshot: Snapshot) -> list[Json]:
    name = _pool(call, snapshot).name
    return lists.nodes(call, (n for n in snapshot.nodes() if name in (n.pool, ALL_POOLS)))


@routes.listing("node/pool/{id}/jobs", "job", "job_summary", query=lists.JOB_OPTIONS)
def pool_jobs(call: Call, snapshot: Snapshot) -> list[Json]:
    name = _pool(call, snapshot).name
    return lists.jobs(call, snapshot, lambda job: job.node_pool == name)


@routes.write("node/pools")
@routes.write("node/pool/{id}")
def apply_pool(call: Call, cluster: Cluster) -> None:
    cluster.apply_node_pool(node_pool_from_api(call.named(call.body)))


@routes.delete("node/pool/{id}")
def delete_pool(call: Call, cluster: Cluster) -> None:
    cluster.delete_node_pool(call.id)
