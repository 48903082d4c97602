"""CSI volumes, their plugins, and registered host volumes."""

from collections.abc import Sequence
from typing import Any, TypeVar

import attrs

from ...control import Cluster
from ...control.api_json import volume_json, volume_stub
from ...control.values import Volume, VolumeStatus, maybe
from ...structs.codec.nomad_json import lookup, write
from ...structs.errors import Fault, brief, warn
from ...structs.nomad.api_allocs import Json
from ...structs.nomad.api_nodes import node_json
from ...structs.nomad.api_settings import csi_volume_from_api, host_volume_from_api
from ...structs.volume import CSIVolume, HostVolume
from ..calls import Call, HttpError, PolicedBody, agree, found
from ..lists import in_order, page
from ..routing import Routes

routes = Routes()
V = TypeVar("V", CSIVolume, HostVolume)
_CLAIMED = ("csi_volume", "host_volume", "allocation", "node")


class _RegisterCSI(PolicedBody):
    volumes: Sequence[dict[str, Any]] = ()


class _RegisterHost(PolicedBody):
    volume: dict[str, Any]


def _whole(cluster: Cluster, volume: Volume) -> Json:
    return volume_json(cluster.volume_status(volume, holders=True))


def _in_namespace(call: Call, body: PolicedBody, given: Json, volume: V) -> V:
    """Put a volume in the request's namespace, unless it names its own."""
    own, asked = lookup(given, "Namespace"), call.namespace_of("the request", body.namespace)
    if own and asked not in (own, "default"):
        text = f'"{brief(asked)}" is ignored, as the volume names "{brief(own)}"'
        warn("the request", [Fault("namespace", text)])
    return attrs.evolve(volume, namespace=own or asked)


@routes.listing("volumes", *_CLAIMED, query=["type", "node_id", "plugin_id", "node_pool"])
def volumes(call: Call, cluster: Cluster) -> list[Json]:
    """List the volumes of one type."""
    if (kind := call.text("type")) not in ("csi", "host"):
        raise HttpError(f'the parameter type must be csi or host, got "{brief(kind)}"')
    if call.text(other := "node_pool" if kind == "csi" else "plugin_id"):
        raise HttpError(f"the parameter {other} is not for {kind} volumes")

    def is_wanted(status: VolumeStatus) -> bool:
        own = [status.volume] if isinstance(status.volume, HostVolume) else status.claims
        return (
            call.text("node_id") in ("", *(each.node_id for each in own))
            and call.text("plugin_id") in ("", status.plugin.id)
            and call.text("node_pool") in ("", status.node and status.node.pool)
        )

    known = cluster.volumes(namespace=call.namespace, type=kind)
    listed = in_order(call, known, lambda v: v.id, lambda v: v.namespace if kind == "csi" else "")
    statuses = ((token, cluster.volume_status(each)) for token, each in listed)
    wanted = (entry for entry in statuses if is_wanted(entry[1]))
    return page(call, wanted, volume_stub, lambda each: _whole(cluster, each.volume))


@routes.read("volume/csi/{id:path}", *_CLAIMED)
def csi_volume(call: Call, cluster: Cluster) -> Json:
    """Read a CSI volume, with its claims."""
    volume = maybe(cluster.csi_volume, call.id, namespace=call.namespace)
    return _whole(cluster, found(volume, "volume"))


@routes.write("volume/csi/{id:path}")
def register_csi(call: Call, cluster: Cluster, body: _RegisterCSI) -> Json:
    """Register CSI volumes."""
    if not body.volumes:
        raise HttpError("Volumes must list the volume")
    agree("Volumes[0].ID", lookup(body.volumes[0], "ID"), call.id)
    given = [_in_namespace(call, body, each, csi_volume_from_api(each)) for each in body.volumes]
    stored = [cluster.register_volume(each) for each in given]
    return {"Volumes": [_whole(cluster, each) for each in stored], "Warnings": ""}


@routes.delete("volume/csi/{id:path}", ["force"])
def deregister_csi(call: Call, cluster: Cluster) -> None:
    """Forget a CSI volume."""
    cluster.csi_volume(call.id, namespace=call.namespace)
    cluster.deregister_volume(call.id, namespace=call.namespace, force=call.flag("force"))


@routes.write("volume/host/register")
def register_host(call: Call, cluster: Cluster, body: _RegisterHost) -> Json:
    """Register a host volume."""
    volume = _in_namespace(call, body, body.volume, host_volume_from_api(body.volume))
    return {"Volume": write(cluster.register_volume(volume))}


def _host_volume(call: Call, cluster: Cluster) -> HostVolume:
    stored = cluster.host_volumes(namespace=call.namespace)
    return found(next((each for each in stored if each.id == call.id), None), "volume")


@routes.read("volume/host/{id}", *_CLAIMED)
def host_volume(call: Call, cluster: Cluster) -> Json:
    """Read a host volume, with its holders."""
    return _whole(cluster, _host_volume(call, cluster))


@routes.delete("volume/host/{id}", ["force"])
def deregister_host(call: Call, cluster: Cluster) -> Json:
    """Forget a host volume."""
    volume = _host_volume(call, cluster)
    cluster.deregister_volume(volume.id, namespace=volume.namespace, force=call.flag("force"))
    return {}


@routes.listing("plugins", "node", query=["type"])
def plugins(call: Call, cluster: Cluster) -> list[Json]:
    """List the CSI plugins."""
    if call.text("type") not in ("", "csi"):
        raise HttpError(f'the parameter type must be csi, got "{brief(call.text("type"))}"')
    return page(call, in_order(call, cluster.csi_plugins().values(), lambda p: p.id), write)


@routes.read("plugin/csi/{id}", "node")
def plugin(call: Call, cluster: Cluster) -> Json:
    """Read a CSI plugin, with its nodes."""
    summary = found(cluster.csi_plugins().get(call.id), "plugin")
    hosts = (node for node in cluster.nodes() if call.id in node.csi_plugins)
    on_nodes = {node.id: node_json(node)["CSINodePlugins"][call.id] for node in hosts}
    return write(summary) | {"Nodes": on_nodes, "Controllers": {}, "Allocations": []}
