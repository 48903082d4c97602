"""Namespaces, node pools and volumes, from Nomad's API JSON."""

from collections.abc import Mapping
from typing import Any, TypeVar

from . import nomad_json
from .faults import Faults
from .nomad_json import fields_of, lookup, objects
from .reading import read
from .setting_validation import validate_scope, validate_volume
from .settings import Namespace, NodePool
from .volume import CSIVolume, HostVolume

T = TypeVar("T")


def _read(plain: Mapping[str, Any], kind: type[T], subject: str) -> T:
    faults = Faults()
    value = read(nomad_json.converter, plain, kind, faults)
    faults.raise_any(subject)
    assert value is not None
    return value


def namespace_from_api(plain: Mapping[str, Any]) -> Namespace:
    validate_scope(namespace := _read(plain, Namespace, "the namespace"))
    return namespace


def node_pool_from_api(plain: Mapping[str, Any]) -> NodePool:
    validate_scope(pool := _read(plain, NodePool, "the node pool"))
    return pool


def csi_volume_from_api(plain: Mapping[str, Any]) -> CSIVolume:
    validate_volume(volume := _read(plain, CSIVolume, "the volume"))
    return volume


def host_volume_from_api(plain: Mapping[str, Any]) -> HostVolume:
    validate_volume(volume := _read(plain, HostVolume, "the volume"))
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
