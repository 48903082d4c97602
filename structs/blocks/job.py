"""What Nomad's format has beside the fields of a job and its parts, and which of those it lacks."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import cache
from typing import Any

from ..fields import IN_PLACE, SERVER, DeclaredField, JsonObject, declared, field, unused
from ..fields.bounds import at_least
from ..frozen import EMPTY
from ..job import DeviceRequest, Job, Network, Port, Resources, Task, TaskGroup, VolumeRequest
from ..policies import NO_TIME, NOT_NEGATIVE, MigrateStrategy, Periodic, ReschedulePolicy
from . import task
from .service import ServiceBlock

# A fact about Nomad 1.11. A field that Steppe adds does not go here.
_NOMAD_HAS = {
    Job: "id name type namespace region priority datacenters node_pool all_at_once groups "
    "constraints affinities spreads update periodic parameterized meta stop",
    TaskGroup: "name count tasks constraints affinities spreads networks volumes disk meta "
    "restart reschedule update migrate disconnect",
    Task: "name driver user config env meta resources constraints affinities lifecycle leader "
    "kill_timeout restart",
    Resources: "cores cpu memory memory_max networks devices",
    DeviceRequest: "name count constraints affinities",
}


@cache
def own_fields(kind: type) -> list[DeclaredField]:
    """List the fields of a job or its part that only Steppe has, and that Nomad's clients drop."""
    fields = declared(kind) if kind in _NOMAD_HAS else ()
    given = (each for each in fields if not each.internal and each.change is not SERVER)
    return [each for each in given if each.name not in _NOMAD_HAS[kind].split()]


class TaskExtra(JsonObject, beside=Task):
    """What a task's `extra` holds."""

    actions: Sequence[task.ActionBlock] = field((), IN_PLACE)
    artifacts: Sequence[task.ArtifactBlock] = ()
    csi_plugin: task.CSIPluginBlock | None = field(None, json="CSIPluginConfig")
    consul: task.ConsulBlock | None = None
    dispatch_payload: task.PayloadBlock | None = field(None, IN_PLACE)
    identities: Sequence[task.IdentityBlock] = ()
    identity: task.IdentityBlock | None = field(None, hcl=None)
    kill_signal: str = field("", IN_PLACE)
    kind: str = field("", IN_PLACE)
    logs: task.LogsBlock | None = field(None, IN_PLACE, unless="Disabled", json="LogConfig")
    scaling: Sequence[task.ScalingBlock] = field((), IN_PLACE, json="ScalingPolicies")
    schedule: task.ScheduleBlock | None = field(None, IN_PLACE)
    secrets: Sequence[task.SecretBlock] = ()
    services: Sequence[ServiceBlock] = field((), IN_PLACE, unless="Connect")
    shutdown_delay: timedelta = field(NO_TIME, NOT_NEGATIVE, IN_PLACE)
    templates: Sequence[task.TemplateBlock] = ()
    vault: task.VaultBlock | None = None
    volume_mounts: Sequence[task.MountBlock] = ()


def _older(word: str, successor: str) -> Any:
    return unused(f"{word} is read as the disconnect block's {successor}; write that")


class GroupExtra(JsonObject, beside=TaskGroup):
    """What a group's `extra` holds, and the older spellings of its `disconnect` block."""

    consul: task.ConsulBlock | None = None
    scaling: task.ScalingBlock | None = field(None, IN_PLACE)
    services: Sequence[ServiceBlock] = field((), IN_PLACE, unless="Connect")
    shutdown_delay: timedelta | None = field(None, NOT_NEGATIVE, IN_PLACE)
    max_client_disconnect: timedelta | None = _older("max_client_disconnect", "lost_after")
    prevent_reschedule_on_lost: bool | None = _older(
        "prevent_reschedule_on_lost", "replace = false"
    )
    stop_after_client_disconnect: timedelta | None = _older(
        "stop_after_client_disconnect", "stop_on_client_after"
    )


class _Strategy(JsonObject):
    max_parallel: int | None = None
    on_failure: str | None = None


class _Region(JsonObject):
    name: str = field("", label=True)
    count: int | None = None
    datacenters: Sequence[str] = ()
    node_pool: str = ""
    meta: Mapping[str, str] = EMPTY


class _Multiregion(JsonObject):
    strategy: _Strategy | None = None
    regions: Sequence[_Region] = ()


class _Link(JsonObject):
    label: str = ""
    url: str = field("", json="URL")


class _UI(JsonObject):
    description: str = ""
    links: Sequence[_Link] = ()


class _JobExtra(JsonObject, beside=Job, ignored=("JobSummary", "Elements", "Reservation")):
    consul_namespace: str | None = field(None, IN_PLACE, hcl=None)
    multiregion: _Multiregion | None = field(None, IN_PLACE)
    ui: _UI | None = field(None, IN_PLACE, json="UI")
    vault_namespace: str | None = field(None, IN_PLACE, hcl=None)
    nomad_token_id: str | None = field(None, SERVER, kept=False)
    status_description: str | None = field(None, SERVER, kept=False)
    # It hands these to its groups.
    reschedule: ReschedulePolicy | None = field(None, kept=False)
    migrate: MigrateStrategy | None = field(None, kept=False)


class _NUMA(JsonObject):
    affinity: str = ""
    devices: Sequence[str] = ()


class ResourcesExtra(JsonObject, beside=Resources):
    """What the `extra` of a task's resources holds."""

    numa: _NUMA | None = field(None, json="NUMA")
    secrets: int | None = field(None, at_least(0), json="SecretsMB")
    disk: int | None = field(None, json="DiskMB")
    iops: int | None = unused("iops has no effect: no node counts them", json="IOPS")


class _DNS(JsonObject):
    servers: Sequence[str] = ()
    searches: Sequence[str] = ()
    options: Sequence[str] = ()


class CNIBlock(JsonObject):
    """The arguments for a network's CNI plugins."""

    args: Mapping[str, str] = EMPTY


class _DynamicPort(Port, JsonObject):
    static: int = unused("it has no effect: list the port in ReservedPorts", json="Value")


_NO_ADDRESS = "has no effect: a port's host_network chooses the address"


class _NetworkExtra(JsonObject, beside=Network):
    device: str = field("", unused=f"device {_NO_ADDRESS}", kept=False)
    cidr: str = field("", unused=f"cidr {_NO_ADDRESS}", kept=False, json="CIDR")
    ip: str = field("", unused=f"ip {_NO_ADDRESS}", kept=False, json="IP")
    hostname: str = ""
    dns: _DNS | None = field(None, json="DNS")
    cni: CNIBlock | None = field(None, json="CNI")
    reserved_ports: Sequence[Port] = field((), hcl=None, kept=False)
    dynamic_ports: Sequence[_DynamicPort] = field((), hcl=None, kept=False)


class MountOptionsBlock(JsonObject):
    """How a CSI volume's file system is mounted."""

    fs_type: str = field("", json="FSType")
    mount_flags: Sequence[str] = ()


class _VolumeExtra(JsonObject, beside=VolumeRequest):
    mount_options: MountOptionsBlock | None = None


class _PeriodicExtra(JsonObject, beside=Periodic):
    cron: str | None = field(None, json="Spec", kept=False)
    spec_type: str | None = field(None, hcl=None, kept=False)
