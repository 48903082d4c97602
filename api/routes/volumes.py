"""CSI volumes, their plugins, and registered host volumes."""

from typing import TypeVar

import attrs

from ...control import Cluster
from ...state.snapshot import Snapshot
from ...structs import Allocation, CSIPlugin, CSIVolume, HostVolume
from ...structs.codec.nomad.api_allocs import Json
from ...structs.codec.nomad.api_nodes import node_json
from ...structs.codec.nomad.api_settings import (
    csi_volume_json,
    csi_volume_stub,
    host_volume_json,
    host_volume_stub,
)
from ...structs.codec.nomad.nomad_json import write
from ...structs.codec.nomad.setting_json import csi_volume_from_api, host_volume_from_api
from ...structs.errors import Fault
from ...structs.validation.faults import brief
from ...structs.warning import warn
from ..calls import Call, Fields, Refusal, found
from ..intake import POLICY_OVERRIDE, body
from ..paging import in_order, page
from ..routing import Routes

routes = Routes()
V = TypeVar("V", CSIVolume, HostVolume)
_CLAIMED = ("csi_volume", "host_volume", "allocation", "node")


def _plugin_of(snapshot: Snapshot, volume: CSIVolume) -> CSIPlugin:
    return snapshot.csi_plugins().get(volume.plugin_id) or CSIPlugin(id=volume.plugin_id)


def _holders(snapshot: Snapshot, volume: CSIVolume | HostVolume) -> list[Allocation]:
    ids = [claim.alloc_id for claim in snapshot.volume_claims(volume)]
    return [row.full for row in snapshot.rows_by_id(ids).values()]


def _csi_json(snapshot: Snapshot, volume: CSIVolume) -> Json:
    claims = snapshot.volume_claims(volume)
    return csi_volume_json(volume, _plugin_of(snapshot, volume), claims, _holders(snapshot, volume))


def _placed_in_namespace(call: Call, given: Fields, volume: V) -> V:
    """Its own namespace stands, if it names one."""
    own, asked = given.text("Namespace"), call.namespace_of("the request")
    if own and asked not in (own, "default"):
        text = f'"{brief(asked)}" is ignored, as the volume names "{brief(own)}"'
        warn("the request", [Fault("namespace", text)])
    return attrs.evolve(volume, namespace=own or asked)


@routes.listing("volumes", *_CLAIMED, query=["type", "node_id", "plugin_id", "node_pool"])
def volumes(call: Call, snapshot: Snapshot) -> list[Json]:
    if (kind := call.text("type")) not in ("csi", "host"):
        raise Refusal(f'the parameter type must be csi or host, got "{brief(kind)}"')
    if call.text(other := "node_pool" if kind == "csi" else "plugin_id"):
        raise Refusal(f"the parameter {other} is not for {kind} volumes")
    return (_csi_volumes if kind == "csi" else _host_volumes)(call, snapshot)


def _csi_volumes(call: Call, snapshot: Snapshot) -> list[Json]:
    def is_wanted(volume: CSIVolume) -> bool:
        users = (claim.node_id for claim in snapshot.volume_claims(volume))
        on_node = not call.text("node_id") or call.text("node_id") in users
        return on_node and call.text("plugin_id") in ("", volume.plugin_id)

    def stub(volume: CSIVolume) -> Json:
        return csi_volume_stub(volume, _plugin_of(snapshot, volume), snapshot.volume_claims(volume))

    wanted = filter(is_wanted, snapshot.csi_volumes(namespace=call.namespace))
    entries = in_order(call, wanted, lambda each: each.id, lambda each: each.namespace)
    return page(call, entries, stub, lambda volume: _csi_json(snapshot, volume))


def _pool_of(snapshot: Snapshot, volume: HostVolume) -> Json:
    node = snapshot.fleet.get(volume.node_id)
    return {"NodePool": node.pool if node else ""}


def _host_volumes(call: Call, snapshot: Snapshot) -> list[Json]:
    def is_wanted(volume: HostVolume) -> bool:
        in_pool = call.text("node_pool") in ("", _pool_of(snapshot, volume)["NodePool"])
        return in_pool and call.text("node_id") in ("", volume.node_id)

    wanted = filter(is_wanted, snapshot.host_volumes(namespace=call.namespace))
    entries = in_order(call, wanted, lambda each: each.id)
    return page(call, entries, lambda each: host_volume_stub(each) | _pool_of(snapshot, each))


@routes.read("volume/csi/{id:path}", *_CLAIMED)
def csi_volume(call: Call, snapshot: Snapshot) -> Json:
    return _csi_json(snapshot, found(snapshot.find_csi_volume(call.namespace, call.id), "volume"))


@routes.write("volume/csi/{id:path}", body("Volumes", POLICY_OVERRIDE))
def register_csi(call: Call, cluster: Cluster) -> Json:
    if not (listed := call.body.objects("Volumes")):
        raise Refusal("Volumes must list the volume")
    listed[0].agree("ID", call.id)
    given = [_placed_in_namespace(call, each, csi_volume_from_api(each.plain)) for each in listed]
    stored = [cluster.register_volume(each) for each in given]
    with cluster._engine.snapshot() as snapshot:
        return {"Volumes": [_csi_json(snapshot, each) for each in stored], "Warnings": ""}


@routes.delete("volume/csi/{id:path}", ["force"])
def deregister_csi(call: Call, cluster: Cluster) -> None:
    cluster.csi_volume(call.id, namespace=call.namespace)
    cluster.deregister_volume(call.id, namespace=call.namespace, force=call.flag("force"))


@routes.write("volume/host/register", body("Volume", POLICY_OVERRIDE))
def register_host(call: Call, cluster: Cluster) -> Json:
    given = Fields(call.body.need("Volume", dict), "Volume")
    volume = _placed_in_namespace(call, given, host_volume_from_api(given.plain))
    return {"Volume": write(cluster.register_volume(volume))}


def _host_volume(call: Call, snapshot: Snapshot) -> HostVolume:
    stored = snapshot.host_volumes(namespace=call.namespace)
    return found(next((each for each in stored if each.id == call.id), None), "volume")


@routes.read("volume/host/{id}", *_CLAIMED)
def host_volume(call: Call, snapshot: Snapshot) -> Json:
    volume = _host_volume(call, snapshot)
    return host_volume_json(volume, _holders(snapshot, volume)) | _pool_of(snapshot, volume)


@routes.delete("volume/host/{id}", ["force"])
def deregister_host(call: Call, cluster: Cluster) -> Json:
    with cluster._engine.snapshot() as snapshot:
        volume = _host_volume(call, snapshot)
    cluster.deregister_volume(volume.id, namespace=volume.namespace, force=call.flag("force"))
    return {}


@routes.listing("plugins", "node", query=["type"])
def plugins(call: Call, snapshot: Snapshot) -> list[Json]:
    if call.text("type") not in ("", "csi"):
        raise Refusal(f'the parameter type must be csi, got "{brief(call.text("type"))}"')
    return page(call, in_order(call, snapshot.csi_plugins().values(), lambda p: p.id), write)


@routes.read("plugin/csi/{id}", "node")
def plugin(call: Call, snapshot: Snapshot) -> Json:
    summary = found(snapshot.csi_plugins().get(call.id), "plugin")
    hosts = (node for node in snapshot.nodes() if call.id in node.csi_plugins)
    on_nodes = {node.id: node_json(node)["CSINodePlugins"][call.id] for node in hosts}
    return write(summary) | {"Nodes": on_nodes, "Controllers": {}, "Allocations": []}
