"""Namespaces, node pools and volumes from Nomad's API JSON, and changes to the usage policy."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, TypeVar

from ...errors import Fault
from ...queues import UsagePolicy
from ...settings import Namespace, NodePool
from ...validation.settings import validate_scope, validate_volume
from ...volume import CSIVolume, HostVolume
from ..key_check import check_keys
from ..reading import WrongFields, expect
from . import nomad_json
from .api_keys import keys_of
from .nomad_json import fields_of, lookup, read_value

T = TypeVar("T")


def namespace_from_api(plain: Mapping[str, Any]) -> Namespace:
    validate_scope(namespace := _read(plain, Namespace, "the namespace"), Namespace)
    return namespace


def node_pool_from_api(plain: Mapping[str, Any]) -> NodePool:
    validate_scope(pool := _read(plain, NodePool, "the node pool"), NodePool)
    return pool


def csi_volume_from_api(plain: Mapping[str, Any]) -> CSIVolume:
    validate_volume(volume := _read(plain, CSIVolume, "the volume"))
    return volume


def host_volume_from_api(plain: Mapping[str, Any]) -> HostVolume:
    validate_volume(volume := _read(plain, HostVolume, "the volume"))
    return volume


def _read(plain: Mapping[str, Any], kind: type[T], subject: str) -> T:
    check_keys(plain, keys_of(kind), subject)
    return read_value(plain, kind, subject)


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


def _read_namespace(namespace: dict[str, Any]) -> dict[str, Any]:
    if namespace.get("quota"):
        raise WrongFields([Fault("quota", "Steppe has no quotas; a queue can limit a team")])
    return namespace


def _read_csi_volume(volume: dict[str, Any]) -> dict[str, Any]:
    def segments(*path: str) -> list[Any]:
        listed = expect(lookup(volume, *path) or [], list, "given its topologies in lists")
        return [fields_of(each).get("segments", {}) for each in listed if each is not None]

    expect(volume.get("requestedtopologies", {}), Mapping, "given RequestedTopologies as an object")
    # An older client gives the volume's one capability in its own fields.
    if volume.get("accessmode") and not volume.get("requestedcapabilities"):
        modes = {key: volume.get(key) for key in ("accessmode", "attachmentmode")}
        volume["requestedcapabilities"] = [modes]
    return volume | {
        "requiredtopologies": segments("RequestedTopologies", "Required"),
        "preferredtopologies": segments("RequestedTopologies", "Preferred"),
        "topologies": segments("Topologies"),
    }


nomad_json.reshapers |= {
    Namespace: _read_namespace,
    CSIVolume: _read_csi_volume,
    NodePool: lambda pool: pool | fields_of(pool.get("schedulerconfiguration", {})),
}
