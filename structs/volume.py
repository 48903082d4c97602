"""Registered volumes, and the rules for claiming them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from .alloc import Allocation
from .fields import SERVER, declare, field
from .fields.bounds import NAME, one_of
from .frozen import EMPTY, freeze
from .job import Job, TaskGroup, VolumeRequest

SHARED = "multi-node-multi-writer"
# The most permissive comes last.
CSI_ACCESS_MODES = (
    "single-node-reader-only",
    "multi-node-reader-only",
    "single-node-writer",
    "multi-node-single-writer",
    SHARED,
)
SOLE_WRITER = "single-node-single-writer"
HOST_ACCESS_MODES = (
    "single-node-reader-only",
    "single-node-writer",
    SOLE_WRITER,
    "single-node-multi-writer",
)
ATTACHMENT_MODES = ("file-system", "block-device")


@attrs.frozen
class Capability:
    """One way in which a volume may be used."""

    access_mode: str = "single-node-writer"
    """How it is shared, such as `single-node-writer`."""
    attachment_mode: str = field("file-system", one_of(*ATTACHMENT_MODES))
    """`file-system` or `block-device`."""


def _topologies_field() -> Any:
    metadata = declare(internal=True)
    return attrs.field(default=(), converter=lambda own: tuple(map(freeze, own)), metadata=metadata)


@attrs.frozen(kw_only=True)
class CSIVolume:
    """A volume that a CSI plugin attaches.

    Only `topologies` limits placement; registration fills it from `required_topologies`.
    """

    id: str = attrs.field(metadata=declare(NAME))
    """Unique within its namespace. A job gives it as its `source`."""
    name: str = field(attrs.Factory(lambda self: self.id, takes_self=True), NAME)
    """For people to read. By default it is the ID."""
    namespace: str = "default"
    """The namespace whose jobs may use it."""
    plugin_id: str = attrs.field(metadata=declare(NAME))
    """The CSI plugin that attaches it."""
    external_id: str = ""
    """What the storage provider calls it."""
    capabilities: Sequence[Capability] = field((Capability(),), json="RequestedCapabilities")
    """The ways in which it may be used."""
    required_topologies: Sequence[Mapping[str, str]] = _topologies_field()
    """Where it was asked to be reachable from."""
    preferred_topologies: Sequence[Mapping[str, str]] = _topologies_field()
    """Where it would rather be. Placement does not depend on it."""
    topologies: Sequence[Mapping[str, str]] = _topologies_field()
    """Where it is reachable from. A node's plugin must match one, if there are any."""
    extra: Mapping[str, Any] = field(EMPTY, internal=True)
    """What only an executor reads, in Nomad's JSON form."""
    create_index: int = field(0, SERVER)
    """The index of the write that first stored it. The store sets it."""
    modify_index: int = field(0, SERVER)
    """The index of the write that last changed it. The store sets it."""


@attrs.frozen(kw_only=True)
class HostVolume:
    """A host volume registered apart from its node. Jobs ask for it by `name`."""

    name: str = attrs.field(metadata=declare(NAME))
    """What a job gives as its `source`. It is unique on its node."""
    node_id: str = attrs.field(metadata=declare(NAME))
    """The ID of its node."""
    id: str = ""
    """Unique in the cluster. Registration makes one if it is empty."""
    namespace: str = "default"
    """The namespace whose jobs may use it."""
    path: str = field("", json="HostPath", hcl="host_path")
    """Where it is on its node."""
    state: str = field("ready", hcl=None)
    """Only one that is `ready` is used."""
    capabilities: Sequence[Capability] = field((Capability(),), json="RequestedCapabilities")
    """The ways in which it may be used."""
    extra: Mapping[str, Any] = field(EMPTY, internal=True)
    """What only an executor reads, in Nomad's JSON form."""
    create_index: int = field(0, SERVER)
    """The index of the write that first stored it. The store sets it."""
    modify_index: int = field(0, SERVER)
    """The index of the write that last changed it. The store sets it."""


@attrs.frozen(kw_only=True)
class CSIPlugin:
    """A plugin across the cluster, as the nodes that are not down report it."""

    id: str
    nodes_expected: int = 0
    nodes_healthy: int = 0
    controller_required: bool = False
    controllers_healthy: int = 0

    @property
    def schedulable(self) -> bool:
        has_controller = self.controllers_healthy > 0 or not self.controller_required
        return self.nodes_healthy > 0 and has_controller


class Claim(NamedTuple):
    """An allocation's use of a volume, from its plan until it has ended on the node."""

    type: str
    namespace: str
    source: str
    alloc_id: str
    job_id: str
    node_id: str
    write: bool
    access_mode: str
    releasing: bool


def claims_of(alloc: Allocation) -> list[Claim]:
    """List an allocation's claims. Of a volume asked for twice, the write request stands."""
    group = alloc.task_group
    requests = sorted(group.volumes.values(), key=lambda each: not each.read_only) if group else []
    by_volume = {(each.type, each.source_for(alloc.index)): each for each in requests}
    holder, releasing = (alloc.id, alloc.job_id, alloc.node_id), alloc.terminal
    return [
        Claim(kind, alloc.namespace, source, *holder, not r.read_only, r.access_mode, releasing)
        for (kind, source), r in by_volume.items()
    ]


def has_own_volumes(group: TaskGroup) -> bool:
    """Whether each index of a group has a volume to itself."""
    return any(each.per_alloc or each.sticky for each in group.volumes.values())


def sticky_sources(job: Job, group_name: str) -> list[str]:
    """The host volumes that bind a group's indexes. A system job's stay on their nodes anyway."""
    group = None if job.type.on_every_node else job.group(group_name)
    return [each.source for each in group.volumes.values() if each.sticky] if group else []


def access_mode(volume: CSIVolume, claims: Sequence[Claim], asked: str) -> str:
    """The mode that the first claim fixed, else the one asked for.

    Writers share a volume only if each of them asked to.
    """
    modes = [claims[0].access_mode if claims else asked, asked]
    modes += {each.access_mode: None for each in claims if each.write}
    resolved = (_declared(volume, mode) for mode in modes)
    return next((mode for mode in resolved if mode != SHARED), SHARED)


def _declared(volume: CSIVolume, mode: str) -> str:
    """Give a mode if the volume declares it, or else the most permissive that it does."""
    declared = {each.access_mode for each in volume.capabilities}
    if mode in declared:
        return mode
    return next((each for each in reversed(CSI_ACCESS_MODES) if each in declared), "")


def is_writable(mode: str) -> bool:
    """Say whether an access mode allows writing."""
    return mode.endswith("writer")


def rival_writers(mode: str, claims: Iterable[Claim], job_id: str) -> list[Claim]:
    """The claims that keep this job from writing. Its own stopped writer can be waited for."""
    if mode == SHARED:
        return []
    return [c for c in claims if c.write and not (c.releasing and c.job_id == job_id)]


def host_capability(request: VolumeRequest) -> Capability:
    """Give what a request for a host volume asks of it, with the defaults."""
    default = "single-node-reader-only" if request.read_only else "single-node-writer"
    return Capability(request.access_mode or default, request.attachment_mode or "file-system")
