"""Allocations and a node's use, to rows and back."""

from collections.abc import Callable, Mapping
from datetime import datetime
from hashlib import blake2b
from typing import Any

import attrs
import sqlalchemy as sa

from ...structs import AllocatedResources, Allocation, Job, PlacementMetrics
from ...structs.alloc import ClientStatus, DesiredStatus, Phase, allocation_from, name_index
from ...structs.caches import MIB, cached
from ...structs.codec.packing import (
    fields_of,
    pack,
    pack_plain,
    unpack,
    unpack_fields,
    unpack_plain,
)
from ...structs.frozen import EMPTY, FrozenDict, amended, freeze
from ...structs.resources import NOTHING, Charge, Footprint, Usage
from ..db.link import Row
from ..db.schema import allocs, specs
from ..times import from_column

# What a reconciler needs to know without decoding the row.
MIGRATE, OUT_OF_CONTACT, REPLACED, INTERRUPTED = 1, 2, 4, 8
DEPLOYED, CANARY, HEALTHY, UNHEALTHY, DRAINED, RESCHEDULE = 16, 32, 64, 128, 256, 512
BACKFILL, RESIZED, OVERRAN, TIMED_OUT, CANCELLED = 1024, 2048, 4096, 8192, 16384
_BOOKED = int(Phase.BOOKED)
_VERDICTS = {None: 0, True: HEALTHY, False: UNHEALTHY}
_DESIRED = {each.value: each for each in DesiredStatus}
_CLIENT = {each.value: each for each in ClientStatus}

_IN_COLUMNS = (
    *("id", "name", "job", "group", "node_id", "eval_id", "resources", "metrics"),
    *("desired_status", "client_status"),
    *("create_index", "modify_index", "create_time", "modify_time"),
)
_body_of = fields_of(Allocation, without=_IN_COLUMNS)
_FIELDS = attrs.fields_dict(Allocation)
# A group's allocations share these, but for their ports and devices.
_unpack_resources = cached(8192, budget=4 * MIB)(lambda body: unpack(body, AllocatedResources))
_unpack_charge = cached(1024)(lambda body: Charge(*unpack_plain(body)))
_unpack_metrics = cached(256)(lambda body: unpack(body, PlacementMetrics))


DIGEST_BYTES = 16
_INDEX_BYTES = 5
_JOB_FIELDS = tuple(attrs.fields_dict(Job))
BASE_REF = sa.func.substr(specs.c.ref, sa.literal_column(str(DIGEST_BYTES + 1)))
"""Empty for a job version that is stored whole."""
SHARES_METRICS = sa.func.length(allocs.c.metrics) == DIGEST_BYTES


def digest(body: bytes) -> bytes:
    """Return the key under which a value that many rows share is stored."""
    return blake2b(body, digest_size=DIGEST_BYTES).digest()


def pack_spec(job: Job, base_ref: bytes = b"", base: Job | None = None) -> tuple[bytes, bytes]:
    """Return a job version's reference and body. Given a base, the body has only what differs.

    A reference follows from the content. It starts with the version's index, so that new ones lie
    together in the store's index, and a base's reference is its end.
    """
    if base and job.meta.keys() >= base.meta.keys():
        meta = {key: text for key, text in job.meta.items() if base.meta.get(key) != text}
        own = {k: v for k in _JOB_FIELDS if (v := getattr(job, k)) != getattr(base, k)}
        body = pack(own | {"meta": meta})
    else:
        base_ref, body = b"", pack(job)
    index = (job.job_modify_index % 256**_INDEX_BYTES).to_bytes(_INDEX_BYTES)
    return index + digest(body)[_INDEX_BYTES:] + base_ref, body


def base_of(ref: bytes) -> bytes:
    """Return the reference of the whole version that one builds on, which may be its own."""
    return ref[-DIGEST_BYTES:]


def unpack_spec(body: bytes, base: Job | None) -> Job:
    """Decode a job version. One with a base shares all that it does not store."""
    if base is None:
        return unpack(body, Job)
    own = unpack_fields(body, Job)
    return amended(base, **own | {"meta": FrozenDict({**base.meta, **own.get("meta", EMPTY)})})


def pack_body(alloc: Allocation) -> bytes:
    """Encode the fields of an allocation that have no column."""
    return pack(_body_of(alloc))


def flags_of(alloc: Allocation) -> int:
    """Return an allocation's column `flags`."""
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
        | (RESIZED if alloc.resized else 0)
        | (OVERRAN if alloc.overran else 0)
        | (TIMED_OUT if alloc.timed_out else 0)
        | (CANCELLED if alloc.cancelled else 0)
    )


def is_final(client_status: str, flags: int) -> bool:
    """Say whether no change in place runs an element again: it has succeeded, or was cancelled."""
    has_succeeded = client_status == "complete" and not flags & (INTERRUPTED | TIMED_OUT)
    return has_succeeded or flags & (CANCELLED | REPLACED) == CANCELLED


@attrs.define(eq=False, repr=False, on_setattr=attrs.setters.NO_OP)
class AllocRow:
    """A stored allocation's slim columns. `full` decodes the rest, once."""

    job: Job
    _packed_metrics: bytes
    # The others are the columns of the same names.
    spec: bytes
    _metrics: bytes
    seq: int
    id: str
    group: str = attrs.field(alias="task_group")
    name: str
    node_id: str
    desired_status: DesiredStatus = attrs.field(converter=_DESIRED.__getitem__)
    client_status: ClientStatus = attrs.field(converter=_CLIENT.__getitem__)
    phase: int
    flags: int
    create_index: int
    modify_index: int
    _create_time: int
    _modify_time: int
    _eval_id: str
    _resources: bytes
    _charge: bytes
    _body: bytes
    _written: Allocation | None = None
    """The value that this process made the row of, which spares decoding it."""
    _full: Allocation | None = attrs.field(default=None, init=False)

    @classmethod
    def written(
        cls, alloc: Allocation, spec: Callable[[bytes], Job], origin: Row, state: Row, parts: Row
    ) -> "AllocRow":
        """Make the row of an allocation that is being stored."""
        (seq, born_index, born), (desired, client, phase, flags, index, time) = origin, state
        ref, metrics, resources, charge = map(bytes, parts)
        names = seq, alloc.id, alloc.group, alloc.name, alloc.node_id
        rest = born_index, index, born, time, alloc.eval_id, resources, charge, b"", alloc
        return cls(spec(ref), b"", ref, metrics, *names, desired, client, phase, flags, *rest)

    @property
    def origin(self) -> Row:
        """Its row number, and the index and time at which it was first stored."""
        return self.seq, self.create_index, self._create_time

    @property
    def parts(self) -> Row:
        """Its columns `spec`, `metrics`, `resources` and `charge`."""
        return self.spec, self._metrics, self._resources, self._charge

    @property
    def resources(self) -> AllocatedResources:
        known = self._written or self._full
        return known.resources if known else _unpack_resources(self._resources)

    @property
    def index(self) -> int:
        return name_index(self.name)

    @property
    def terminal(self) -> bool:
        return self.phase != _BOOKED

    @property
    def create_time(self) -> datetime:
        return from_column(self._create_time)

    @property
    def modify_time(self) -> datetime:
        return from_column(self._modify_time)

    @property
    def charge(self) -> Charge:
        packed = self._charge
        return _unpack_charge(packed) if packed else self.resources.charge

    @property
    def footprint(self) -> Footprint:
        return self.resources.footprint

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
            fields = {
                "job": self.job,
                "desired_status": self.desired_status,
                "client_status": self.client_status,
                "create_index": self.create_index,
                "modify_index": self.modify_index,
                "create_time": from_column(self._create_time),
                "modify_time": from_column(self._modify_time),
            }
            self._full = allocation_from(self._other_fields() | fields)
        return self._full

    def _other_fields(self) -> dict[str, Any]:
        if own := self._written:
            # An allocation has no converters, so its maker may have left these changeable.
            maps = {"scores": freeze(own.scores), "task_states": freeze(own.task_states)}
            return {name: each for name, each in vars(own).items() if name in _FIELDS} | maps
        return {
            "id": self.id,
            "name": self.name,
            "group": self.group,
            "node_id": self.node_id,
            "eval_id": self._eval_id,
            "resources": _unpack_resources(self._resources),
            "metrics": _unpack_metrics(self._packed_metrics) if self._packed_metrics else None,
            **unpack_fields(self._body, Allocation),
        }


ALLOC_COLUMNS = [allocs.c[each.alias] for each in attrs.fields(AllocRow) if each.alias in allocs.c]


def pack_usage(usage: Usage) -> bytes:
    """Encode what a node holds."""
    parts = {"booked": usage.booked, "releasing": usage.releasing}
    return pack_plain({name: _plain_footprint(each) for name, each in parts.items() if each.allocs})


def _plain_footprint(footprint: Footprint) -> dict[str, Any]:
    cpu, memory, disk, count, items = footprint
    listed = [(*item, amount) for item, amount in items.items()]
    return {"cpu": cpu, "memory": memory, "disk": disk, "allocs": count, "items": listed}


def unpack_usage(body: bytes) -> Usage:
    """Decode what a node holds."""
    plain = unpack_plain(body)
    return Usage(_footprint(plain.get("booked")), _footprint(plain.get("releasing")))


def _footprint(plain: Mapping[str, Any] | None) -> Footprint:
    if not plain:
        return NOTHING
    items = {(kind, where, which): amount for kind, where, which, amount in plain["items"]}
    return Footprint(plain["cpu"], plain["memory"], plain["disk"], plain["allocs"], items or EMPTY)
