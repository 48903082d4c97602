"""Namespaces, node pools and volumes from Nomad's API JSON, and changes to the usage policy."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from . import nomad_json
from .nomad_json import fields_of, lookup, objects, read_value
from .queues import UsagePolicy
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


def changed_usage(
    current: UsagePolicy | None,
    enabled: bool | None,
    window: timedelta | None,
    half_life: timedelta | None,
    k: float | None,
) -> UsagePolicy | None:
    """None keeps a setting, and giving any turns the policy on. A half-life of 0 is none."""
    if enabled is False:
        return None
    if (enabled, window, half_life, k) == (None,) * 4:
        return current
    before = current or UsagePolicy()
    return UsagePolicy(
        window=before.window if window is None else window,
        half_life=before.half_life if half_life is None else half_life or None,
        k=before.k if k is None else k,
    )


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
