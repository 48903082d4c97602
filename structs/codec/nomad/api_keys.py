"""The keys that the API JSON of a job, a namespace, a node pool or a volume may have."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, get_args, get_origin

import attrs

from ... import job as j
from ...settings import AllowList, Namespace, NamespaceCapabilities, NodePool
from ...volume import CSIVolume, HostVolume
from ..key_check import Key, Keys, Others, keys
from .nomad_json import KEPT, api_name


def _unused(key: str, word: str, reason: str) -> Key:
    return Key(key, unused=f"{word} has no effect: {reason}")


def _replaced(key: str, word: str, successor: str) -> Key:
    return Key(key, unused=f"{word} is read as the disconnect block's {successor}; write that")


_NO_CREATING = "Steppe creates no volumes"
_PORT = ("Label", "To", "HostNetwork", "IgnoreCollision")
_SEGMENTS = keys("Segments", others=Others.REFUSED)
_TOPOLOGIES = keys(Key("Required", _SEGMENTS), Key("Preferred", _SEGMENTS), others=Others.REFUSED)
_POOL_SCHEDULER = attrs.evolve(
    keys("SchedulerAlgorithm", "MemoryOversubscriptionEnabled"),
    aliases={"algorithm": "SchedulerAlgorithm"},
)

# Beside a class's fields: what its JSON has in another shape, what a GET adds, and what is unused.
_FURTHER: dict[type, Sequence[Key | str]] = {
    j.Job: ["NomadTokenID", "StatusDescription", "JobSummary", "Reservation"],
    j.TaskGroup: [
        _replaced("MaxClientDisconnect", "max_client_disconnect", "lost_after"),
        _replaced("PreventRescheduleOnLost", "prevent_reschedule_on_lost", "replace = false"),
        _replaced(
            "StopAfterClientDisconnect", "stop_after_client_disconnect", "stop_on_client_after"
        ),
    ],
    j.Resources: [_unused("IOPS", "iops", "no node counts them")],
    j.Network: [
        Key("ReservedPorts", keys(*_PORT, "Value")),
        Key("DynamicPorts", keys(*_PORT, _unused("Value", "it", "list the port in ReservedPorts"))),
        *(
            _unused(key, key.lower(), "a port's host_network chooses the address")
            for key in ("Device", "CIDR", "IP")
        ),
    ],
    j.Periodic: ["Spec", "SpecType"],
    Namespace: ["Quota", "Hash"],
    NodePool: [
        *(Key("SchedulerConfiguration", _POOL_SCHEDULER), "Hash"),
        _unused("NodeIdentityTTL", "node_identity_ttl", "Steppe gives nodes no identities"),
    ],
    CSIVolume: [
        *(Key("RequestedTopologies", _TOPOLOGIES), Key("Topologies", _SEGMENTS), "Type"),
        *("AccessMode", "AttachmentMode", "Allocations", "ReadAllocs", "WriteAllocs", "Capacity"),
        *("CurrentReaders", "CurrentWriters", "Schedulable", "ResourceExhausted", "Provider"),
        *("ProviderVersion", "ControllerRequired", "ControllersExpected", "ControllersHealthy"),
        *("NodesExpected", "NodesHealthy", "CreateTime", "ModifyTime"),
        _unused("Secrets", "secrets", "they are not kept, so give them to your executor"),
        _unused("SnapshotID", "snapshot_id", _NO_CREATING),
        _unused("CloneID", "clone_id", _NO_CREATING),
    ],
    HostVolume: [
        *("Type", "Allocations", "CreateTime", "ModifyTime"),
        _unused("Constraints", "constraint", "node_id names the volume's node"),
        _unused("RequestedCapacityMinBytes", "capacity_min", _NO_CREATING),
        _unused("RequestedCapacityMaxBytes", "capacity_max", _NO_CREATING),
    ],
}
_NOT_IN_JSON = ("extra", "ports", "required_topologies", "preferred_topologies")
_INHERITED = {"Reschedule": j.ReschedulePolicy, "Migrate": j.MigrateStrategy}
"""The blocks that a job has only in JSON, where it hands them to its groups."""


@cache
def keys_of(kind: type) -> Keys:
    """The keys of a class's JSON. Those inside what only an executor reads are not looked at."""
    fields = [each for each in attrs.fields(kind) if each.name not in _NOT_IN_JSON]
    found = keys(
        *(_key(api_name(kind, each.name), each.type) for each in fields),
        *KEPT.get(kind, ()),
        *_FURTHER.get(kind, ()),
        *(_key(name, block) for name, block in _INHERITED.items() if kind is j.Job),
        others=Others.REFUSED if kind in (NamespaceCapabilities, AllowList) else Others.WARNED,
    )
    return attrs.evolve(found, aliases={each.name: api_name(kind, each.name) for each in fields})


def _key(name: str, kind: Any) -> Key:
    inner = next((each for each in (kind, *get_args(kind)) if attrs.has(each)), None)
    return Key(name, inner and keys_of(inner), by_label=get_origin(kind) is Mapping)
