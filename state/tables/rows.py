"""Values to rows and back, for jobs, allocations and a node's use."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple

import attrs
from cattrs.gen import make_dict_unstructure_fn, override

from ...structs import (
    AllocatedResources,
    Allocation,
    ClientStatus,
    DesiredStatus,
    Job,
    JobStatus,
    PlacementMetrics,
    TaskState,
    VersionTag,
)
from ...structs.alloc import Phase, allocation_from, name_index
from ...structs.caches import MIB, Newest, cached
from ...structs.codec.packing import converter, pack, pack_plain, unpack, unpack_plain
from ...structs.frozen import EMPTY, amended, by_identity, freeze
from ...structs.resources import NOTHING, Charge, Footprint, Usage
from ..db.schema import allocs, from_column

# What a reconciler needs to know without decoding the row.
MIGRATE, OUT_OF_CONTACT, REPLACED, INTERRUPTED = 1, 2, 4, 8
DEPLOYED, CANARY, HEALTHY, UNHEALTHY, DRAINED, RESCHEDULE = 16, 32, 64, 128, 256, 512
BACKFILL = 1024
_RESOURCES = Newest[bytes, AllocatedResources](8192, 4 * MIB)
_BOOKED = int(Phase.BOOKED)
_VERDICTS = {None: 0, True: HEALTHY, False: UNHEALTHY}

_IN_COLUMNS = (
    *("id", "name", "job", "group", "node_id", "eval_id", "resources", "metrics"),
    *("desired_status", "client_status"),
    *("create_index", "modify_index", "create_time", "modify_time"),
)
_body_of = make_dict_unstructure_fn(
    Allocation,
    converter,
    _cattrs_omit_if_default=True,
    scores=override(unstruct_hook=lambda scores: scores),
    task_states=override(omit=True),
    history=override(omit=True),
    **{name: override(omit=True) for name in _IN_COLUMNS},  # pyright: ignore[reportArgumentType]
)
_BODY_TYPES = {each.name: each.type for each in attrs.fields(Allocation)}
_BODY_READERS = {
    name: converter.get_structure_hook(kind)
    for name, kind in _BODY_TYPES.items()
    if name not in _IN_COLUMNS
}
_read_states = _BODY_READERS["task_states"]


@cached(256)
def _task_states(packed: bytes) -> Mapping[str, TaskState]:
    return freeze(_read_states(unpack_plain(packed), _BODY_TYPES["task_states"]))


# Allocations that start together have the same.
_BODY_READERS["task_states"] = lambda plain, _: _task_states(pack_plain(plain))
_STATUSES = {each.value: each for each in JobStatus}
_DESIRED = {each.value: each for each in DesiredStatus}
_CLIENT = {each.value: each for each in ClientStatus}


def digest(body: bytes) -> bytes:
    return blake2b(body, digest_size=16).digest()


def body_packer() -> Callable[[Allocation], bytes]:
    """A function for one write. Allocations that start or end together share these parts."""
    known: dict[int, Any] = {}

    def plain(name: str, value: object) -> Any:
        if (found := known.get(id(value))) is None:
            found = known[id(value)] = converter.unstructure(value, _BODY_TYPES[name])
        return found

    def pack_body(alloc: Allocation) -> bytes:
        body = _body_of(alloc)
        if alloc.task_states:
            body["task_states"] = plain("task_states", alloc.task_states)
        if alloc.history:
            body["history"] = plain("history", alloc.history)
        return pack_plain(body)

    return pack_body


def flags_of(alloc: Allocation) -> int:
    return (
        (MIGRATE if alloc.migrate else 0)
        | (OUT_OF_CONTACT if alloc.history and alloc.out_of_contact_since else 0)
        | (REPLACED if alloc.next_allocation else 0)
        | (INTERRUPTED if alloc.interrupted else 0)
        | (DEPLOYED if alloc.deployment_id else 0)
        | (CANARY if alloc.canary else 0)
        | _VERDICTS[alloc.healthy]
        | (DRAINED if alloc.drained else 0)
        | (RESCHEDULE if alloc.reschedule else 0)
        | (BACKFILL if alloc.backfill else 0)
    )


def _resources(body: bytes) -> AllocatedResources:
    return _RESOURCES.get(body) or _RESOURCES.add(body, unpack(body, AllocatedResources), len(body))


@by_identity
def _packed_resources(resources: AllocatedResources) -> bytes:
    return pack(resources)


def pack_queued(resources: AllocatedResources) -> bytes:
    """Queued work is often evicted, so its resources are kept, and need not be decoded then."""
    _RESOURCES.add(body := _packed_resources(resources), resources, len(body))
    return body


@cached(1024)
def _charge(body: bytes) -> Charge:
    return Charge(*unpack_plain(body))


@cached(256)
def _metrics(body: bytes) -> PlacementMetrics:
    return unpack(body, PlacementMetrics)


ALLOC_COLUMNS = [
    allocs.c[name]
    for name in (
        *("spec", "metrics", "seq", "id", "task_group", "name", "node_id"),
        *("desired_status", "client_status", "phase", "flags", "resources"),
        *("eval_id", "create_index", "modify_index", "create_time", "modify_time", "body"),
        "charge",
    )
]


class AllocRow:
    """A stored allocation's slim columns. `full` decodes the rest, once."""

    __slots__ = (
        *(
            "_full",
            "_metrics",
            "_resources",
            "_rest",
            "client_status",
            "desired_status",
        ),
        *("flags", "group", "id", "job", "name", "node_id", "phase", "seq", "spec"),
    )

    def __init__(self, row: Sequence[Any], job: Job, metrics: bytes | None) -> None:
        self.job = job
        self.spec: bytes = row[0]
        self.seq: int = row[2]
        self.id: str = row[3]
        self.group: str = row[4]
        self.name: str = row[5]
        self.node_id: str = row[6]
        self.desired_status = _DESIRED[row[7]]
        self.client_status = _CLIENT[row[8]]
        self.phase: int = row[9]
        self.flags: int = row[10]
        self._resources: bytes = row[11]
        self._rest = row[12:]
        self._metrics = metrics
        self._full: Allocation | None = None

    @property
    def index(self) -> int:
        return name_index(self.name)

    @property
    def terminal(self) -> bool:
        return self.phase != _BOOKED

    @property
    def modify_index(self) -> int:
        return self._rest[2]

    @property
    def modify_time(self) -> datetime:
        return from_column(self._rest[4])

    @property
    def create_time(self) -> datetime:
        return from_column(self._rest[3])

    @property
    def create_index(self) -> int:
        return self._rest[1]

    @property
    def charge(self) -> Charge:
        packed = self._rest[6]
        return _charge(packed) if packed else _resources(self._resources).charge

    @property
    def footprint(self) -> Footprint:
        return _resources(self._resources).footprint

    def is_restated_by(self, alloc: Allocation) -> bool:
        """Whether a change of it is to its statuses and body alone."""
        own = self._full
        return (
            own is not None
            and alloc.job is own.job
            and alloc.resources is own.resources
            and alloc.metrics is own.metrics
            and (alloc.group, alloc.name, alloc.node_id) == (own.group, own.name, own.node_id)
            and alloc.eval_id == own.eval_id
        )

    @property
    def full(self) -> Allocation:
        if self._full is None:
            eval_id, create_index, modify_index, create_time, modify_time, body, _ = self._rest
            fields = {
                "id": self.id,
                "name": self.name,
                "job": self.job,
                "group": self.group,
                "node_id": self.node_id,
                "eval_id": eval_id,
                "resources": _resources(self._resources),
                "metrics": _metrics(self._metrics) if self._metrics else None,
                "desired_status": self.desired_status,
                "client_status": self.client_status,
                "create_index": create_index,
                "modify_index": modify_index,
                "create_time": from_column(create_time),
                "modify_time": from_column(modify_time),
            }
            for name, value in unpack_plain(body).items():
                read = _BODY_READERS[name](value, _BODY_TYPES[name])
                fields[name] = freeze(read) if type(read) is dict else read
            self._full = allocation_from(fields)
        return self._full


class JobRow(NamedTuple):
    """A job's columns, starting with those of `SELECT_JOBS`."""

    spec: bytes
    status: str
    modify_index: int
    stable: bool
    tag: bytes
    modify_time: int
    plan_index: int
    """That of the last plan that changed any of its allocations."""
    summary: bytes
    collected: bytes
    demand: bytes
    evaluated: bool
    setbacks: bytes


def marked(spec: Job, row: Sequence[Any]) -> Job:
    """A version, with what a row of `SELECT_JOBS` says of it."""
    _, status, modify_index, stable, tag = row[:5]
    if status == "pending" and modify_index == spec.modify_index and not (stable or tag):
        return spec
    return amended(
        spec,
        status=_STATUSES[status],
        modify_index=modify_index or spec.modify_index,
        stable=stable,
        tag=unpack(tag, VersionTag) if tag else None,
    )


def pack_usage(usage: Usage) -> bytes:
    parts = {"booked": usage.booked, "releasing": usage.releasing}
    return pack_plain({name: _plain_footprint(each) for name, each in parts.items() if each.allocs})


def _plain_footprint(footprint: Footprint) -> dict[str, Any]:
    cpu, memory, disk, count, items = footprint
    listed = [(*item, amount) for item, amount in items.items()]
    return {"cpu": cpu, "memory": memory, "disk": disk, "allocs": count, "items": listed}


@cached(256)
def unpack_usage(body: bytes) -> Usage:
    plain = unpack_plain(body)
    return Usage(_footprint(plain.get("booked")), _footprint(plain.get("releasing")))


def _footprint(plain: Mapping[str, Any] | None) -> Footprint:
    if not plain:
        return NOTHING
    items = {(kind, where, which): amount for kind, where, which, amount in plain["items"]}
    return Footprint(plain["cpu"], plain["memory"], plain["disk"], plain["allocs"], items or EMPTY)
