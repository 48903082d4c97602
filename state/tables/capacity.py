"""What capacity passes keep in the store, and what they read of jobs and allocations."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from ...structs import CapacityConfig, CapacityRequest, Job, ManagedNode, Waiting
from ...structs.alloc import Phase
from ...structs.caches import MIB, cached
from ...structs.capacity import LEAVING
from ...structs.codec.packing import from_plain, pack, pack_plain, unpack, unpack_plain
from ...structs.frozen import EMPTY
from ..db import schema as s
from ..db.link import among, matching
from ..db.named_rows import read_named, write_named
from ..log import last_change
from ..times import from_column
from ..view import View, WritableView
from .volumes import claims_in_force

T = TypeVar("T")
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

_OF_JOB = s.of_job(s.allocs)
_OF_DAEMON = _OF_JOB & s.jobs.c.type.in_(["system", "sysbatch"])
_ALLOCS_OF_TYPE = sa.select(s.allocs.c.node_id).where(
    sa.tuple_(s.allocs.c.namespace, s.allocs.c.job_id).in_(
        sa.select(s.jobs.c.namespace, s.jobs.c.id).where(
            matching(s.jobs, "type"), s.IS_ON_EVERY_NODE
        )
    ),
    s.allocs.c.phase != int(Phase.GONE),
)
_HOST_VOLUMES = sa.select(*s.host_volumes.c["node_id", "name"]).order_by(s.host_volumes.c.seq)
_LAST_WORK = (
    sa.select(s.allocs.c.node_id, sa.func.max(s.allocs.c.modify_time))
    .where(among(s.allocs.c.node_key), ~sa.exists().where(_OF_DAEMON))
    .group_by(s.allocs.c.node_id)
)
_OF_OTHER_VERSION = sa.exists().where(
    _OF_JOB, s.IS_BOOKED | (s.jobs.c.type == "service"), s.allocs.c.spec != s.jobs.c.spec
)
_HALTED = sa.exists().where(
    s.of_job(s.deployments), s.deployments.c.status.in_(["paused", "failed"])
)
_BLOCKED = (
    sa.select(s.jobs.c.spec, s.evals.c.body, _OF_OTHER_VERSION | _HALTED)
    .where(s.of_job(s.evals), s.evals.c.status == "blocked")
    .order_by(s.evals.c.seq)
)


class BucketBackoff(NamedTuple):
    """How long a bucket starts no node, after some have failed."""

    failures: int
    since: datetime
    until: datetime
    reason: str = ""
    """Which node failed last, and why."""
    dying: bool = False
    """Whether a machine of this series died soon after it had booted."""


class Inventory(NamedTuple):
    """All that capacity passes have stored. A managed node's claims are under its own ID."""

    config: CapacityConfig
    nodes: Mapping[str, ManagedNode]
    claims: Mapping[str, Claims]
    requests: Mapping[str, CapacityRequest]
    backoffs: Mapping[BucketKey, BucketBackoff]


class Blocked(NamedTuple):
    """A job with allocations that could not be placed."""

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


@lru_cache(maxsize=4)
def _config(body: bytes | None) -> CapacityConfig:
    return unpack(body, CapacityConfig) if body else CapacityConfig()


@cached(16_384, budget=16 * MIB)
def _node(body: bytes) -> ManagedNode:
    """Decode a managed node. Each capacity pass reads them all, and few have changed."""
    return unpack(body, ManagedNode)


def read_config(view: View) -> CapacityConfig:
    """Return the node arrays and their settings."""
    return _config(read_named(view.link, _CONFIG).get(""))


def read_nodes(view: View, ids: Collection[str] | None = None) -> dict[str, ManagedNode]:
    """Return the arrays' nodes by ID: all, or these."""
    return {key: _node(body) for key, body in read_named(view.link, _NODE, ids).items()}


def is_being_stopped(view: View, node_id: str) -> bool:
    """Whether a registered node is of an array, and its machine has been given up."""
    own = (each for each in read_nodes(view).values() if node_id in (each.id, each.registered_id))
    return any(each.state in LEAVING for each in own)


def read_backoffs(view: View) -> dict[BucketKey, BucketBackoff]:
    """Return the backoff of each bucket that has one."""
    body = read_named(view.link, _BACKOFFS).get("")
    return {tuple(key): BucketBackoff(*each) for key, each in (unpack_plain(body) if body else ())}


def read_inventory(view: View) -> Inventory:
    """Return all that capacity passes have stored."""
    claims = {
        key: {(namespace, job, group): n for namespace, job, group, n in unpack_plain(body)}
        for key, body in read_named(view.link, _CLAIMS).items()
    }
    bodies = sorted(read_named(view.link, _REQUEST).items())
    requests = {key: unpack(body, CapacityRequest) for key, body in bodies}
    return Inventory(read_config(view), read_nodes(view), claims, requests, read_backoffs(view))


def changed_since(view: View, index: int) -> bool:
    """Whether any of the inventory has changed after an index."""
    return last_change(view, CAPACITY) > index


def _write(tx: WritableView, kind: str, bodies: Mapping[str, bytes | None]) -> None:
    if bodies:
        tx.log(CAPACITY, {"": None})
        write_named(tx.link, kind, bodies)


def save_config(tx: WritableView, config: CapacityConfig) -> None:
    """Store the node arrays and their settings."""
    _write(tx, _CONFIG, {"": pack(config)})


def save_managed(tx: WritableView, nodes: Sequence[ManagedNode]) -> None:
    """Store nodes of the arrays."""
    _write(tx, _NODE, {node.id: pack(node) for node in nodes})


def forget_managed(tx: WritableView, ids: Collection[str]) -> None:
    """Delete nodes of the arrays, with their claims."""
    for kind in (_NODE, _CLAIMS):
        _write(tx, kind, dict.fromkeys(ids))


def save_backoffs(tx: WritableView, backoffs: Mapping[BucketKey, BucketBackoff]) -> None:
    """Replace the buckets' backoffs."""
    _write(tx, _BACKOFFS, {"": pack_plain([*backoffs.items()]) if backoffs else None})


def save_inventory(tx: WritableView, old: Inventory, new: Inventory) -> None:
    """Write what differs. The configuration is not looked at."""
    _write(tx, _NODE, _changed(old.nodes, new.nodes, pack))
    _write(tx, _CLAIMS, _changed(old.claims, new.claims, _pack_claims))
    _write(tx, _REQUEST, _changed(old.requests, new.requests, pack))
    if new.backoffs != old.backoffs:
        save_backoffs(tx, new.backoffs)


def _pack_claims(claims: Claims) -> bytes:
    return pack_plain([(*key, count) for key, count in claims.items()])


def _changed(
    old: Mapping[str, T], new: Mapping[str, T], packed: Callable[[T], bytes]
) -> dict[str, bytes | None]:
    bodies: dict[str, bytes | None] = dict.fromkeys(key for key in old if key not in new)
    for key, each in new.items():
        if (was := old.get(key)) is not each and was != each:
            bodies[key] = packed(each) if each else None
    return bodies


def blocked_jobs(view: View) -> list[Blocked]:
    """List each blocked job by its latest evaluation, the one blocked longest first."""
    latest: dict[bytes, tuple[Any, bool]] = {}
    for spec, body, has_history in view.link.rows(_BLOCKED):
        # Most of an evaluation is its metrics, which would be slow to turn into values.
        if any((plain := unpack_plain(body)).get("queued", EMPTY).values()):
            latest[spec] = plain, bool(has_history)
    jobs, blocked = view.specs(latest), []
    for spec, (plain, has_history) in latest.items():
        waiting = from_plain(plain["waiting"], Waiting) if plain.get("waiting") else None
        blocked.append(Blocked(jobs[spec], plain["queued"], waiting, has_history))
    return blocked


def work_counts(view: View) -> dict[str, int]:
    """Count, by node ID, the allocations that have not ended and are not a system job's."""
    table, daemons = view.table, Counter(view.link.column(_ALLOCS_OF_TYPE, type="system"))
    pairs = zip(table.fleet.rows, table.usage, strict=True)
    counts = ((key, use.booked.allocs + use.releasing.allocs) for key, use in pairs)
    return {key: own for key, count in counts if (own := count - daemons.get(key, 0)) > 0}


def busy_nodes(view: View) -> set[str]:
    """Return the IDs of the nodes that have such an allocation."""
    return set(work_counts(view))


def working_nodes(view: View) -> set[str]:
    """Return the busy nodes, less those that run only sysbatch work, which comes to every node."""
    passing = Counter(view.link.column(_ALLOCS_OF_TYPE, type="sysbatch"))
    return {key for key, count in work_counts(view).items() if count > passing[key]}


def volume_nodes(view: View) -> dict[str, str]:
    """Name, by a node's ID, a host volume whose data would be lost with it.

    That is one registered on it, or one that it declares and a sticky group has claimed.
    """
    claimed = sorted(claims_in_force(view))
    declared = {k: n for k, n in claimed if (node := view.fleet.get(k)) and n in node.host_volumes}
    return declared | dict(view.link.rows(_HOST_VOLUMES))


def nodes_in_use(view: View) -> set[str]:
    """Return the IDs of the nodes that must not be stopped, for their work or their data."""
    return busy_nodes(view).union(volume_nodes(view))


def last_work(view: View, node_ids: Collection[str]) -> dict[str, datetime]:
    """Return when a service or batch allocation last changed on each node, as far as is kept."""
    rows = view.link.rows_among(_LAST_WORK, s.node_keys(node_ids))
    return {key: from_column(at) for key, at in rows}
