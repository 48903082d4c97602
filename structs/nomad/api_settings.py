"""Namespaces, node pools, the scheduler's configuration and volumes to and from API JSON."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from ..alloc import Allocation
from ..blocks.settings import CSIVolumeExtra, HostVolumeExtra, NamespaceExtra, PoolExtra
from ..codec.nomad_json import lookup, without_unset, write
from ..codec.reader import Unreadable, fields_of, read
from ..errors import Fault
from ..fields import declared, json_form
from ..fields.scalars import expect
from ..queues import UsagePolicy
from ..settings import AllowList, Namespace, NodePool, SchedulerConfig
from ..validation.settings import validate_scope, validate_volume
from ..volume import Claim, CSIPlugin, CSIVolume, HostVolume, access_mode
from .api_allocs import Json, alloc_stub

REDACTED = "[REDACTED]"


def namespace_from_api(plain: Mapping[str, Any]) -> Namespace:
    """Read and validate a namespace."""
    validate_scope(namespace := read(Namespace, plain, "the namespace"), Namespace)
    return namespace


def node_pool_from_api(plain: Mapping[str, Any]) -> NodePool:
    """Read and validate a node pool."""
    validate_scope(pool := read(NodePool, plain, "the node pool"), NodePool)
    return pool


def csi_volume_from_api(plain: Mapping[str, Any]) -> CSIVolume:
    """Read and validate a CSI volume."""
    validate_volume(volume := read(CSIVolume, plain, "the volume"))
    return volume


def host_volume_from_api(plain: Mapping[str, Any]) -> HostVolume:
    """Read and validate a host volume."""
    validate_volume(volume := read(HostVolume, plain, "the volume"))
    return volume


def changed_usage(
    current: UsagePolicy | None,
    enabled: bool | None,
    window: timedelta | None,
    half_life: timedelta | None,
    k: float | None,
) -> UsagePolicy | None:
    """Change a usage policy. None keeps a setting, any turns it on; a half-life of 0 is none."""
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
        raise Unreadable([Fault("quota", "Steppe has no quotas; a queue can limit a team")])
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


def _read_pool(pool: dict[str, Any]) -> dict[str, Any]:
    return pool | fields_of(pool.get("schedulerconfiguration", {}))


json_form(beside=NamespaceExtra, read=_read_namespace)(Namespace)
json_form(beside=PoolExtra, read=_read_pool)(NodePool)
json_form(beside=CSIVolumeExtra, read=_read_csi_volume)(CSIVolume)
json_form(beside=HostVolumeExtra)(HostVolume)


def namespace_json(namespace: Namespace) -> Json:
    """Write a namespace, with only the restrictions that it has. `Allowed` may be `[]`."""
    plain = write(namespace)
    lists = {each.json: each.name for each in declared(Namespace) if each.inner is AllowList}
    for key, name in lists.items():
        if (choices := getattr(namespace, name)) and choices.allowed is not None:
            plain[key]["Allowed"] = list(choices.allowed)
    return without_unset(plain, ["Capabilities", "Queues", "MaxPriority", *lists])


def node_pool_json(pool: NodePool) -> Json:
    """Write a node pool."""
    plain = write(pool)
    own = {key: plain.pop(key) for key in ("SchedulerAlgorithm", "MemoryOversubscriptionEnabled")}
    overrides = any(each is not None for each in own.values())
    return plain | {"SchedulerConfiguration": own if overrides else None}


def scheduler_config_json(config: SchedulerConfig) -> Json:
    """Write the scheduler's configuration."""
    return {
        "SchedulerConfig": {
            "SchedulerAlgorithm": config.algorithm.value,
            "MemoryOversubscriptionEnabled": config.memory_oversubscription,
            "PreemptionConfig": {
                "SystemSchedulerEnabled": config.preempt_system,
                "SysBatchSchedulerEnabled": config.preempt_sysbatch,
                "ServiceSchedulerEnabled": config.preempt_service,
                "BatchSchedulerEnabled": config.preempt_batch,
            },
            "DefaultQueue": config.default_queue,
            "ReclaimMargin": config.reclaim_margin,
            "MaxMoves": config.max_moves,
            "SearchBudget": config.search_budget,
            "Usage": _usage(config.usage),
            "LedgerRetention": write(config.ledger_retention),
            # The defaults date from a new store's index. Clients take 0 for "do not check".
            "CreateIndex": config.create_index or 1,
            "ModifyIndex": config.modify_index or 1,
        }
    }


def _usage(policy: UsagePolicy | None) -> Json:
    """Write the usage policy. "Off" and "no half-life" are not null, which would keep a setting."""
    plain = write(policy or UsagePolicy())
    return {"Enabled": policy is not None} | plain | {"HalfLife": plain["HalfLife"] or 0}


def csi_volume_stub(volume: CSIVolume, plugin: CSIPlugin, claims: Sequence[Claim]) -> Json:
    """Write a CSI volume for a list."""
    writers, in_use = sum(each.write for each in claims), volume.capabilities if claims else ()
    return {
        "ID": volume.id,
        "Name": volume.name,
        "Namespace": volume.namespace,
        "ExternalID": volume.external_id,
        "PluginID": volume.plugin_id,
        "Topologies": _topologies(volume.topologies),
        # The first claim fixes the mode.
        "AccessMode": access_mode(volume, claims, "") if claims else "",
        "AttachmentMode": in_use[0].attachment_mode if in_use else "",
        "CurrentReaders": len(claims) - writers,
        "CurrentWriters": writers,
        "Schedulable": plugin.schedulable,
        "NodesExpected": plugin.nodes_expected,
        "NodesHealthy": plugin.nodes_healthy,
        "ControllerRequired": plugin.controller_required,
        "ControllersHealthy": plugin.controllers_healthy,
        "CreateIndex": volume.create_index,
        "ModifyIndex": volume.modify_index,
    }


def csi_volume_fields(volume: CSIVolume) -> Json:
    """Write a CSI volume's own fields, without its mount flags, which may hold a password."""
    plain = write(volume)
    if isinstance(options := plain.get("MountOptions"), dict) and lookup(options, "MountFlags"):
        shown = {key: value for key, value in options.items() if key.lower() != "mountflags"}
        plain["MountOptions"] = shown | {"MountFlags": [REDACTED]}
    return plain


def csi_volume_json(
    volume: CSIVolume, plugin: CSIPlugin, claims: Sequence[Claim], allocs: Iterable[Allocation]
) -> Json:
    """Write a whole CSI volume. `allocs` are those that hold the claims."""
    requested = {
        "Required": _topologies(volume.required_topologies),
        "Preferred": _topologies(volume.preferred_topologies),
    }
    plain = csi_volume_fields(volume)
    del plain["RequiredTopologies"], plain["PreferredTopologies"]
    return {
        **plain,
        **csi_volume_stub(volume, plugin, claims),
        "RequestedTopologies": requested if any(requested.values()) else None,
        "ReadAllocs": {each.alloc_id: None for each in claims if not each.write},
        "WriteAllocs": {each.alloc_id: None for each in claims if each.write},
        "Allocations": [alloc_stub(each) for each in allocs],
    }


def host_volume_stub(volume: HostVolume) -> Json:
    """Write a host volume for a list."""
    plain = write(volume)
    del plain["RequestedCapabilities"]
    return plain


def host_volume_json(volume: HostVolume, allocs: Iterable[Allocation]) -> Json:
    """Write a whole host volume, with the allocations that use it."""
    return write(volume) | {"Allocations": [alloc_stub(each) for each in allocs]}


def _topologies(topologies: Iterable[Mapping[str, str]]) -> list[Json]:
    return [{"Segments": dict(each)} for each in topologies]
