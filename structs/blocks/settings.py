"""What Nomad's formats have beside the fields of a namespace, a node pool and a volume."""

from collections.abc import Mapping, Sequence

from ..fields import JsonObject, UnknownKeys, field, unused
from ..frozen import EMPTY
from ..job import Constraint
from .job import MountOptionsBlock

_NO_CREATING = "has no effect: Steppe creates no volumes"
_OF_ANY_VOLUME = ("Allocations", "CreateTime", "ModifyTime")
_OF_A_CSI_VOLUME = (
    *("AccessMode", "AttachmentMode", "ReadAllocs", "WriteAllocs", "Capacity", "CurrentReaders"),
    *("CurrentWriters", "Schedulable", "ResourceExhausted", "Provider", "ProviderVersion"),
    *("ControllerRequired", "ControllersExpected", "ControllersHealthy", "NodesExpected"),
    *("NodesHealthy", *_OF_ANY_VOLUME),
)
"""What a GET adds."""


class NamespaceExtra(JsonObject, ignored=("Hash",)):
    """What a namespace has beside its fields."""

    optional_extra_claims: Mapping[str, str] = EMPTY
    required_extra_claims: Mapping[str, str] = EMPTY
    quota: str | None = field(None, kept=False)


class _PoolScheduler(JsonObject):
    algorithm: str | None = field(None, json="SchedulerAlgorithm", hcl="scheduler_algorithm")
    memory_oversubscription_enabled: bool | None = None


class PoolExtra(JsonObject, ignored=("Hash",)):
    """What a node pool has beside its fields."""

    scheduler_config: _PoolScheduler | None = field(None, json="SchedulerConfiguration", kept=False)
    node_identity_ttl: str | None = unused(
        "node_identity_ttl has no effect: Steppe gives nodes no identities", json="NodeIdentityTTL"
    )


class _Segments(JsonObject, unknown=UnknownKeys.REFUSED):
    segments: Mapping[str, str] = EMPTY


class _TopologyRequest(JsonObject, unknown=UnknownKeys.REFUSED):
    required: Sequence[_Segments] = ()
    preferred: Sequence[_Segments] = ()


class CSIVolumeExtra(JsonObject, ignored=_OF_A_CSI_VOLUME):
    """What a CSI volume has beside its fields."""

    context: Mapping[str, str] = EMPTY
    mount_options: MountOptionsBlock | None = None
    parameters: Mapping[str, str] = EMPTY
    capacity_max: int | None = field(None, json="RequestedCapacityMax")
    capacity_min: int | None = field(None, json="RequestedCapacityMin")
    type: str | None = field(None, kept=False)
    topology_request: _TopologyRequest | None = field(None, json="RequestedTopologies", kept=False)
    topologies: Sequence[_Segments] = field((), hcl=None, kept=False)
    snapshot_id: str | None = unused(f"snapshot_id {_NO_CREATING}")
    clone_id: str | None = unused(f"clone_id {_NO_CREATING}")
    secrets: Mapping[str, str] | None = unused(
        "secrets has no effect: they are not kept, so give them to your executor"
    )


class HostVolumeExtra(JsonObject, ignored=_OF_ANY_VOLUME):
    """What a host volume has beside its fields."""

    capacity: int | None = field(None, json="CapacityBytes")
    node_pool: str | None = None
    parameters: Mapping[str, str] = EMPTY
    plugin_id: str | None = None
    type: str | None = field(None, kept=False)
    constraints: Sequence[Constraint] | None = unused(
        "constraint has no effect: node_id names the volume's node"
    )
    capacity_min: int | None = unused(
        f"capacity_min {_NO_CREATING}", json="RequestedCapacityMinBytes"
    )
    capacity_max: int | None = unused(
        f"capacity_max {_NO_CREATING}", json="RequestedCapacityMaxBytes"
    )
