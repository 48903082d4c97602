"""Namespaces, node pools and volumes, from Nomad's API JSON."""

from collections.abc import Mapping
from typing import Any

from . import nomad_json
from .nomad_json import fields_of, lookup, objects, read_value
from .setting_validation import validate_scope, validate_volume
from .settings import Namespace, NodePool
from .volume import CSIVolume, HostVolume


def namespace_from_api(plain: Mapping[str, Any]) -> Namespace:
    validate_scope(namespace := read_value(plain, Namespace, "the namespace"), Namespace)
    return namespace


def node_pool_from_api(plain: Mapping[str, Any]) -> NodePool:
    validate_scope(pool := read_value(plain, NodePool, "the node pool"), NodePool)
    return pool


def csi_volume_from_api(plain: Mapping[str, Any]) -> CSIVolume:
    validate_volume(volume := read_value(plain, CSIVolume, "the volume"))
    return volume


def host_volume_from_api(plain: Mapping[str, Any]) -> HostVolume:
    validate_volume(volume := read_value(plain, HostVolume, "the volume"))
    return volume


def _read_csi_volume(volume: dict[str, Any]) -> dict[str, Any]:
    def segments(*path: str) -> list[Any]:
        return [lookup(each, "Segments") or {} for each in objects(volume, *path)]

    return volume | {
        "requiredtopologies": segments("RequestedTopologies", "Required"),
        "preferredtopologies": segments("RequestedTopologies", "Preferred"),
        "topologies": segments("Topologies"),
    }


nomad_json.reshapers |= {
    CSIVolume: _read_csi_volume,
    NodePool: lambda pool: pool | fields_of(pool.get("schedulerconfiguration", {})),
}
