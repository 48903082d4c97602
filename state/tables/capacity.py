"""What capacity passes keep in the store, and what they read of jobs and allocations."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from ...structs import CapacityConfig, CapacityRequest, Job, ManagedNode, Waiting
from ...structs.alloc import Phase
from ...structs.caches import MIB, cached
from ...structs.capacity import LEAVING
from ...structs.codec.packing import converter, pack, pack_plain, unpack, unpack_plain
from ...structs.frozen import EMPTY
from ..db import schema as s
from ..db.link import among, matching
from ..log import last_change
from ..snapshot import Snapshot
from ..transaction import Transaction
from .sticky import claims_in_force

CAPACITY = "capacity"
"""The kind in the change log of all that is written here."""

ClaimKey = tuple[str, str, str]
"""A namespace, a job and a group; or a request's ID between two empty strings.

Where a group's slots differ, a null character and a label follow its name.
"""
Claims = Mapping[ClaimKey, int]
"""Slots on one node, in the order in which they were booked."""
BucketKey = tuple[str, str, str]
"""An array, a shape and a placement group."""

_CONFIG, _NODE, _CLAIMS = "capacity_config", "managed_node", "capacity_claims"
_REQUEST, _BACKOFFS = "capacity_request", "capacity_backoffs"

_ROWS = sa.select(s.settings.c.name, s.settings.c.body).where(matching(s.settings, "kind"))
_SOME_ROWS = _ROWS.where(among(s.settings.c.name))
_SAVE = s.upsert(s.settings), ("kind", "name", "body")
_DELETE = sa.delete(s.settings).where(matching(s.settings, "kind"), among(s.settings.c.name))
_OF_JOB = (s.jobs.c.namespace == s.allocs.c.namespace) & (s.jobs.c.id == s.allocs.c.job_id)
_OF_DAEMON = _OF_JOB & s.jobs.c.type.in_(["system", "sysbatch"])
_ALLOCS_OF_TYPE = sa.select(s.allocs.c.node_id).where(
    sa.tuple_(s.allocs.c.namespace, s.allocs.c.job_id).in_(
        sa.select(s.jobs.c.namespace, s.jobs.c.id).where(matching(s.jobs, "type"))
    ),
    s.allocs.c.phase != int(Phase.GONE),
)
_HOST_VOLUMES = sa.select(s.host_volumes.c.node_id, s.host_volumes.c.name).order_by(
    s.host_volumes.c.seq
)
_LAST_WORK = (
    sa.select(s.allocs.c.node_id, sa.func.max(s.allocs.c.modify_time))
    .where(among(s.allocs.c.node_key), ~sa.exists().where(_OF_DAEMON))
    .group_by(s.allocs.c.node_id)
)
_OF_OTHER_VERSION = sa.exists().where(
    _OF_JOB,
    (s.allocs.c.phase == int(Phase.BOOKED)) | (s.jobs.c.type == "service"),
    s.allocs.c.spec != s.jobs.c.spec,
)
_HALTED = sa.exists().where(
    s.deployments.c.namespace == s.jobs.c.namespace,
    s.deployments.c.job_id == s.jobs.c.id,
    (s.deployments.c.status == "paused") | (s.deployments.c.status == "failed"),
)
_BLOCKED = (
    sa.select(s.jobs.c.spec, s.evals.c.body, _OF_OTHER_VERSION | _HALTED)
    .where(s.jobs.c.namespace == s.evals.c.namespace, s.jobs.c.id == s.evals.c.job_id)
    .where(s.evals.c.status == "blocked")
    .order_by(s.evals.c.seq)
)


class Backoff(NamedTuple):
    failures: int
    since: datetime
    until: datetime
    reason: str = ""
    """Which node failed last, and why."""
    dying: bool = False
    """Whether a machine of this series died soon after it had booted."""


class Inventory(NamedTuple):
    """All of it is by ID but the back-offs. A managed node's claims are under its own ID."""

    config: CapacityConfig
    nodes: Mapping[str, ManagedNode]
    claims: Mapping[str, Claims]
    requests: Mapping[str, CapacityRequest]
    backoffs: Mapping[BucketKey, Backoff]


class Blocked(NamedTuple):
    job: Job
    unplaced: Mapping[str, int]
    """By group."""
    waiting: Waiting | None
    has_history: bool
    """Whether allocations of another version, or a halted deployment, may bear on what it lacks."""

    @property
    def needed(self) -> Mapping[str, int]:
        """By group, the members of a gang that must be placed together."""
        return self.waiting.needed if self.waiting and self.job.gang else EMPTY


def _bodies(view: Snapshot, kind: str) -> dict[str, bytes]:
    return dict(view.link.rows(_ROWS, kind=kind))


@lru_cache(maxsize=4)
def _config(body: bytes | None) -> CapacityConfig:
    return unpack(body, CapacityConfig) if body else CapacityConfig()


@cached(16_384, budget=16 * MIB)
def _node(body: bytes) -> ManagedNode:
    """Each pass reads them all, and few have changed."""
    return unpack(body, ManagedNode)


def read_config(view: Snapshot) -> CapacityConfig:
    return _config(_bodies(view, _CONFIG).get(""))


def read_nodes(view: Snapshot, ids: Collection[str] | None = None) -> dict[str, ManagedNode]:
    if ids is None:
        return {key: _node(body) for key, body in _bodies(view, _NODE).items()}
    return {key: _node(body) for key, body in view.link.rows_among(_SOME_ROWS, ids, kind=_NODE)}


def is_being_stopped(view: Snapshot, node_id: str) -> bool:
    """Whether a registered node is of an array, and its machine has been given up."""
    own = (each for each in read_nodes(view).values() if node_id in (each.id, each.registered_id))
    return any(each.state in LEAVING for each in own)


def read_backoffs(view: Snapshot) -> dict[BucketKey, Backoff]:
    body = _bodies(view, _BACKOFFS).get("")
    return {tuple(key): Backoff(*each) for key, each in (unpack_plain(body) if body else ())}


def read_inventory(view: Snapshot) -> Inventory:
    claims = {
        key: {(namespace, job, group): n for namespace, job, group, n in unpack_plain(body)}
        for key, body in _bodies(view, _CLAIMS).items()
    }
    requests = {
        key: unpack(body, CapacityRequest) for key, body in sorted(_bodies(view, _REQUEST).items())
    }
    return Inventory(read_config(view), read_nodes(view), claims, requests, read_backoffs(view))


def changed_since(view: Snapshot, index: int) -> bool:
    return last_change(view, CAPACITY) > index


def _write(tx: Transaction, kind: str, bodies: Mapping[str, bytes | None]) -> None:
    """None deletes."""
    if bodies:
        tx.log(CAPACITY, {"": None})
        tx.link.write_tuples(*_SAVE, [(kind, key, body) for key, body in bodies.items() if body])
        tx.link.rows_among(_DELETE, [key for key, body in bodies.items() if not body], kind=kind)


def save_config(tx: Transaction, config: CapacityConfig) -> None:
    _write(tx, _CONFIG, {"": pack(config)})


def save_managed(tx: Transaction, nodes: Sequence[ManagedNode]) -> None:
    _write(tx, _NODE, {node.id: pack(node) for node in nodes})


def forget_managed(tx: Transaction, ids: Collection[str]) -> None:
    for kind in (_NODE, _CLAIMS):
        _write(tx, kind, dict.fromkeys(ids))


def save_backoffs(tx: Transaction, backoffs: Mapping[BucketKey, Backoff]) -> None:
    _write(tx, _BACKOFFS, {"": pack_plain([*backoffs.items()]) if backoffs else None})


def save_inventory(tx: Transaction, old: Inventory, new: Inventory) -> None:
    """Write what differs. The configuration is not looked at."""
    for kind, before, after, packed in (
        (_NODE, old.nodes, new.nodes, pack),
        (_CLAIMS, old.claims, new.claims, _pack_claims),
        (_REQUEST, old.requests, new.requests, pack),
    ):
        _write(tx, kind, {key: each and packed(each) for key, each in _diff(before, after).items()})
    if new.backoffs != old.backoffs:
        save_backoffs(tx, new.backoffs)


def _pack_claims(claims: Any) -> bytes:
    return pack_plain([(*key, count) for key, count in claims.items()])


def _diff(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    changed = {
        k: each for k, each in new.items() if (was := old.get(k)) is not each and was != each
    }
    return changed | dict.fromkeys(key for key in old if key not in new)


def blocked_jobs(view: Snapshot) -> list[Blocked]:
    """Each job once, by its latest evaluation; the one that has been blocked longest first."""
    latest: dict[bytes, tuple[Any, bool]] = {}
    for spec, body, has_history in view.link.rows(_BLOCKED):
        # Most of an evaluation is its metrics, which would be slow to turn into values.
        if any((plain := unpack_plain(body)).get("queued", EMPTY).values()):
            latest[spec] = plain, bool(has_history)
    jobs = view.specs(latest)
    return [
        Blocked(
            jobs[spec],
            plain["queued"],
            converter.structure(plain["waiting"], Waiting) if plain.get("waiting") else None,
            has_history,
        )
        for spec, (plain, has_history) in latest.items()
    ]


def work_counts(view: Snapshot) -> dict[str, int]:
    """By a node's ID, how many allocations that are not a system job's have not ended there."""
    table, daemons = view.table, Counter(view.link.column(_ALLOCS_OF_TYPE, type="system"))
    pairs = zip(table.fleet.rows, table.usage, strict=True)
    counts = ((key, use.booked.allocs + use.releasing.allocs) for key, use in pairs)
    return {key: own for key, count in counts if (own := count - daemons.get(key, 0)) > 0}


def busy_nodes(view: Snapshot) -> set[str]:
    """The IDs of those with an allocation that is not a system job's, and has not ended."""
    return set(work_counts(view))


def working_nodes(view: Snapshot) -> set[str]:
    """The busy ones, without those that run only sysbatch work, which comes to every node."""
    passing = Counter(view.link.column(_ALLOCS_OF_TYPE, type="sysbatch"))
    return {key for key, count in work_counts(view).items() if count > passing[key]}


def volume_nodes(view: Snapshot) -> dict[str, str]:
    """By a node's ID, a host volume whose data would be lost with it.

    That is one registered on it, or one that it declares and a sticky group has claimed.
    """
    claimed = sorted(claims_in_force(view))
    declared = (
        (k, n) for k, n in claimed if (node := view.fleet.get(k)) and n in node.host_volumes
    )
    return dict(declared) | dict(view.link.rows(_HOST_VOLUMES))


def nodes_in_use(view: Snapshot) -> set[str]:
    """The IDs of those that must not be stopped, for their work or their data."""
    return busy_nodes(view).union(volume_nodes(view))


def last_work(view: Snapshot, node_ids: Collection[str]) -> dict[str, datetime]:
    """When an allocation of a service or batch job last changed on each, as far as is kept."""
    rows = view.link.rows_among(_LAST_WORK, s.node_keys(node_ids))
    return {key: s.from_column(at) for key, at in rows}
