"""How values map to Nomad's JSON: its names for our fields, read in any letter case."""

from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from enum import Enum
from functools import cache
from typing import Any, TypeVar

import attrs
from cattrs.gen import make_dict_structure_fn

from ... import job as j
from ... import limits
from ...capacity import Shape
from ...errors import InvalidInput
from ...frozen import thaw
from ...queues import Queue
from ...settings import Algorithm, Namespace, NodePool
from ...syntax.duration import NEVER, from_nanoseconds, to_nanoseconds
from ...validation.faults import Faults
from ...volume import CSIVolume, HostVolume
from ..reading import Hook, expect, read, register_enums, strict_converter, whole_number

T = TypeVar("T")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_RULE = {"attribute": "LTarget", "operator": "Operand", "value": "RTarget"}

# Any field not listed is its own name in capitals: `node_pool` is `NodePool`, `job_id` is `JobID`.
_NAMES: dict[type, dict[str, str]] = {
    j.Constraint: _RULE,
    j.Affinity: _RULE,
    j.Spread: {"targets": "SpreadTarget"},
    j.Port: {"static": "Value"},
    j.Network: {"mbits": "MBits"},
    j.Resources: {"cpu": "CPU", "memory": "MemoryMB", "memory_max": "MemoryMaxMB"},
    j.DeviceRequest: {"memory": "MemoryMB"},
    j.Task: {"restart": "RestartPolicy"},
    j.EphemeralDisk: {"size": "SizeMB"},
    j.TaskGroup: {
        "disk": "EphemeralDisk",
        "restart": "RestartPolicy",
        "reschedule": "ReschedulePolicy",
    },
    j.Periodic: {"crons": "Specs"},
    j.VersionTag: {"time": "TaggedTime"},
    j.Job: {
        "groups": "TaskGroups",
        "parameterized": "ParameterizedJob",
        "tag": "VersionTag",
        "idempotency_token": "DispatchIdempotencyToken",
    },
    Queue: {"cpu": "CPU", "gpu": "GPU"},
    Shape: {"cpu": "CPU"},
    Namespace: {
        "node_pools": "NodePoolConfiguration",
        "vault": "VaultConfiguration",
        "consul": "ConsulConfiguration",
    },
    NodePool: {
        "algorithm": "SchedulerAlgorithm",
        "memory_oversubscription": "MemoryOversubscriptionEnabled",
    },
    CSIVolume: {"capabilities": "RequestedCapabilities"},
    HostVolume: {"capabilities": "RequestedCapabilities", "path": "HostPath"},
}

# What only an executor reads. It goes to `extra` as it is.
KEPT: dict[type, list[str]] = {
    j.Network: ["Hostname", "DNS", "CNI"],
    j.Resources: ["NUMA", "SecretsMB", "DiskMB"],
    j.VolumeRequest: ["MountOptions"],
    j.Task: [
        *("Actions", "Artifacts", "CSIPluginConfig", "Consul", "DispatchPayload", "Identities"),
        *("Identity", "KillSignal", "Kind", "LogConfig", "ScalingPolicies", "Schedule"),
        *("Secrets", "Services", "ShutdownDelay", "Templates", "Vault", "VolumeMounts"),
    ],
    j.TaskGroup: ["Consul", "MaxRunDuration", "Scaling", "Services", "ShutdownDelay"],
    j.Job: ["ConsulNamespace", "Multiregion", "UI", "VaultNamespace"],
    Namespace: ["OptionalExtraClaims", "RequiredExtraClaims"],
    CSIVolume: [
        *("Context", "MountOptions", "Parameters", "RequestedCapacityMax", "RequestedCapacityMin"),
    ],
    HostVolume: ["CapacityBytes", "NodePool", "Parameters", "PluginID"],
}

OPTIONAL_IN_JOB = ("Queue", "Preemptible", "MaxRuntime", "Gang", "Topology")
"""Nomad has none of these, so a job that does not set one is written without it."""
OPTIONAL_IN_GROUP = ("MinCount", "Topology")
ENDLESS = -1
"""`NEVER` in JSON, as it is also an unlimited amount. The word "never" is read too."""


@cache
def api_name(kind: type, field: str) -> str:
    words = ("ID" if word == "id" else word.title() for word in field.split("_"))
    return _NAMES.get(kind, {}).get(field) or "".join(words)


def fields_of(plain: Any) -> dict[str, Any]:
    """An object with its keys in lower case. Null means "use the default", and so is dropped."""
    fields = expect(plain, Mapping, "an object")
    return {str(key).lower(): value for key, value in fields.items() if value is not None}


def lookup(plain: Any, *path: str) -> Any:
    """Follow keys, in any letter case, through free-form JSON. None if there is no such path."""
    for key in path:
        plain = fields_of(plain).get(key.lower()) if isinstance(plain, Mapping) else None
    return plain


def objects(plain: Any, *path: str) -> list[Mapping[str, Any]]:
    """The objects in the list at such a path."""
    found = lookup(plain, *path) if plain else None
    return [each for each in found if isinstance(each, Mapping)] if isinstance(found, list) else []


def without_unset(plain: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    """False and 0 are set."""
    for key in keys:
        if plain[key] is None or plain[key] == "":
            del plain[key]
    return plain


def read_never(count: Any) -> Any:
    """The nanoseconds of a duration that may be endless."""
    return to_nanoseconds(NEVER) if count in (ENDLESS, "never") else count


def write_never(count: int | None) -> int | None:
    return ENDLESS if count == to_nanoseconds(NEVER) else count


def _without_nulls(plain: Any, depth: int = 0) -> Any:
    """What is nested too deeply is left as it is, for the reader to refuse."""
    if depth > limits.NESTING:
        return plain
    if isinstance(plain, Mapping):
        return {k: _without_nulls(each, depth + 1) for k, each in plain.items() if each is not None}
    return [_without_nulls(each, depth + 1) for each in plain] if isinstance(plain, list) else plain


Reshape = Callable[[dict[str, Any]], dict[str, Any]]
reshapers: dict[type, Reshape] = {}
"""For a class whose JSON has another shape: from lower-case keys to those of its fields."""


def _reader(kind: type) -> Hook:
    structure = make_dict_structure_fn(kind, converter)
    fields = {api_name(kind, each.name).lower(): each for each in attrs.fields(kind)}
    kept = {name.lower(): name for name in KEPT.get(kind, [])}
    ignored = j.SET_BY_STORE if kind is j.Job else ()

    def hook(plain: Any, _: object) -> Any:
        given = reshapers.get(kind, dict)(fields_of(plain))
        named = {
            field.name: value
            for key, value in given.items()
            # Go writes an unset string as "".
            if (field := fields.get(key)) and field.name not in ignored and value != ""
        }
        if kept:
            named["extra"] = {
                name: _without_nulls(value)
                for key, name in kept.items()
                # An empty block, such as `vault {}`, still says something.
                if (value := given.get(key)) or isinstance(value, Mapping)
            }
        return structure(named, kind)

    return hook


def _read_duration(count: Any) -> timedelta:
    return from_nanoseconds(whole_number(count))


converter = strict_converter()
converter.register_structure_hook_factory(attrs.has, _reader)
converter.register_structure_hook(datetime, lambda count, _: EPOCH + _read_duration(count))
converter.register_structure_hook(timedelta, lambda count, _: _read_duration(count))
register_enums(converter, j.JobType, Algorithm)


def read_value(
    plain: Any, kind: type[T], subject: str, error: type[InvalidInput] = InvalidInput
) -> T:
    """The value, or an error that lists every field of the wrong type."""
    faults = Faults()
    if (value := read(converter, plain, kind, faults)) is None:
        raise error(subject, dict.fromkeys(faults.found))
    return value


def unix_nanoseconds(moment: datetime | None) -> int:
    return to_nanoseconds(moment - EPOCH) if moment else 0


writers: dict[type, Reshape] = {}
"""The reverse of `reshapers`, on keys as Nomad spells them."""


def write(value: Any) -> Any:
    """A value as JSON, field by field. As in Nomad, an empty list or map is null."""
    kind = type(value)
    if attrs.has(kind):
        fields = {each.name: getattr(value, each.name) for each in attrs.fields(kind)}
        extra, config = fields.pop("extra", {}), fields.get("config")
        plain = {api_name(kind, name): write(each) for name, each in fields.items()}
        plain |= thaw(extra) | ({"Config": thaw(config)} if config else {})
        return writers.get(kind, dict)(plain)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, timedelta):
        return to_nanoseconds(value)
    if isinstance(value, datetime):
        return unix_nanoseconds(value)
    if isinstance(value, bytes):
        return b64encode(value).decode() or None
    if isinstance(value, Mapping):
        return {key: write(each) for key, each in value.items()} or None
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [write(each) for each in value] or None
    return value
