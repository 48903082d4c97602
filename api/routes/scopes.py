"""Namespaces and node pools."""

from ...control import Cluster
from ...control.values import maybe
from ...structs.nomad import api_settings
from ...structs.nomad.api_allocs import Json
from ...structs.nomad.api_settings import namespace_json, node_pool_json
from ...structs.settings import ALL_POOLS, NodePool
from .. import lists
from ..calls import Call, found
from ..lists import in_order, page
from ..routing import Routes

routes = Routes()


@routes.listing("namespaces", "namespace")
def namespaces(call: Call, cluster: Cluster) -> list[Json]:
    """List the namespaces."""
    return page(call, in_order(call, cluster.namespaces(), lambda n: n.name), namespace_json)


@routes.read("namespace/{id}", "namespace")
def namespace(call: Call, cluster: Cluster) -> Json:
    """Read a namespace."""
    return namespace_json(found(maybe(cluster.namespace, call.id), "Namespace"))


@routes.write("namespace")
@routes.write("namespace/{id}")
def apply_namespace(call: Call, cluster: Cluster, body: Json) -> None:
    """Add or replace a namespace."""
    cluster.apply_namespace(api_settings.namespace_from_api(call.named(body)))


@routes.delete("namespace/{id}")
def delete_namespace(call: Call, cluster: Cluster) -> None:
    """Delete a namespace."""
    cluster.delete_namespace(call.id)


def _pool(call: Call, cluster: Cluster) -> NodePool:
    return found(maybe(cluster.node_pool, call.id), "node pool")


@routes.listing("node/pools", "node_pool")
def pools(call: Call, cluster: Cluster) -> list[Json]:
    """List the node pools."""
    return page(call, in_order(call, cluster.node_pools(), lambda p: p.name), node_pool_json)


@routes.read("node/pool/{id}", "node_pool")
def pool(call: Call, cluster: Cluster) -> Json:
    """Read a node pool."""
    return node_pool_json(_pool(call, cluster))


@routes.listing("node/pool/{id}/nodes", "node", query=lists.NODE_OPTIONS)
def pool_nodes(call: Call, cluster: Cluster) -> list[Json]:
    """List a pool's nodes."""
    name = _pool(call, cluster).name
    return lists.nodes(call, cluster, None if name == ALL_POOLS else name)


@routes.listing("node/pool/{id}/jobs", "job", "job_summary", query=lists.JOB_OPTIONS)
def pool_jobs(call: Call, cluster: Cluster) -> list[Json]:
    """List a pool's jobs."""
    return lists.jobs(call, cluster, _pool(call, cluster).name)


@routes.write("node/pools")
@routes.write("node/pool/{id}")
def apply_pool(call: Call, cluster: Cluster, body: Json) -> None:
    """Add or replace a node pool."""
    cluster.apply_node_pool(api_settings.node_pool_from_api(call.named(body)))


@routes.delete("node/pool/{id}")
def delete_pool(call: Call, cluster: Cluster) -> None:
    """Delete a node pool."""
    cluster.delete_node_pool(call.id)
