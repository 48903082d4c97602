"""The store's invariants, worked out afresh from the allocations."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any

import attrs
import sqlalchemy as sa

from ..structs import Fault, Job, Node
from ..structs.alloc import ENDED, Phase
from ..structs.codec.packing import unpack_plain
from ..structs.errors import Damaged
from ..structs.resources import NO_CHARGE, UNUSED, Usage, overages, total
from ..structs.volume import SHARED, SOLE_WRITER, Claim, access_mode, claims_of
from .db import schema as s
from .neighbour_audit import neighbour_faults
from .snapshot import Snapshot
from .tables.alloc_reads import SELECT_ALLOCS, alloc_rows
from .tables.allocs import shifted
from .tables.demand import demand_of, unpack_demand
from .tables.gates.linking import gate_of
from .tables.holdings import holdings, net_charges
from .tables.jobs import unpack_summary
from .tables.outcomes import job_outcome
from .tables.rows import BASE_REF, OUT_OF_CONTACT, SHARES_METRICS, AllocRow, unpack_usage
from .tables.summaries import job_status, summary_fields
from .tables.volumes import SELECT_CLAIMS

_USAGE = sa.select(s.usage.c.node_id, s.usage.c.body)
_JOBS = sa.select(s.jobs.c.spec, s.jobs.c.summary, s.jobs.c.demand)
_DEMAND = sa.select(s.demand)


def _dangling(name: sa.Column[Any], source: Any, target: Any) -> Any:
    return sa.select(name).where(sa.func.length(source) > 0, ~sa.exists().where(target == source))


_ALLOC, _SPEC = s.allocs.c, s.specs.c.ref
_PHASE = sa.case(
    (_ALLOC.client_status.in_([each.value for each in ENDED]), int(Phase.GONE)),
    (_ALLOC.desired_status == "run", int(Phase.BOOKED)),
    else_=int(Phase.RELEASING),
)
_METRICS_MISSING = _dangling(_ALLOC.id, _ALLOC.metrics, s.metrics.c.ref).where(SHARES_METRICS)
_BASE_MISSING = _dangling(_SPEC, BASE_REF, s.specs.alias().c.ref)
_OUT_OF_PHASE = sa.select(_ALLOC.id).where(_ALLOC.phase != _PHASE)
_EVAL_MISSING = _dangling(s.waits.c.eval_id, s.waits.c.eval_id, s.evals.c.id)
# Each query lists the things of one kind that have one fault.
_BROKEN_ROWS = [
    ("allocation", _dangling(_ALLOC.id, _ALLOC.spec, _SPEC), "its job version is missing"),
    ("allocation", _METRICS_MISSING, "its placement metrics are missing"),
    ("allocation", _OUT_OF_PHASE, "the room recorded for it does not match its statuses"),
    ("job", _dangling(s.jobs.c.id, s.jobs.c.spec, _SPEC), "its specification is missing"),
    ("job", _dangling(s.versions.c.job_id, s.versions.c.spec, _SPEC), "a version is missing"),
    ("waiting entry", _EVAL_MISSING, "its evaluation is missing"),
]
_NODE_KEYS = sa.select(_ALLOC.node_id, _ALLOC.node_key).distinct()
_HOLDERS = SELECT_ALLOCS.where(s.IS_HOLDING)
_BY_STATUS = (_ALLOC.spec, _ALLOC.task_group, _ALLOC.client_status, _ALLOC.flags)
_COUNTS = sa.select(*_BY_STATUS, sa.func.count()).group_by(*_BY_STATUS)


def audit(snapshot: Snapshot) -> list[Fault]:
    """List every fault in room, volumes, rules about other jobs, references and summaries."""
    snapshot.cached = defaultdict(dict)  # it is the file that is checked
    # The other checks follow references, so they need them whole.
    if broken := [*_references(snapshot)]:
        return broken
    try:
        holders = alloc_rows(snapshot, snapshot.link.rows(_HOLDERS))
        parts = _nodes, _volumes, _names, neighbour_faults, _queues, _jobs
        checks = [each(snapshot, holders) for each in parts]
        return [*chain(*checks), *_demand(snapshot)]
    except Damaged as error:
        return [Fault("database file", str(error))]


def _references(snapshot: Snapshot) -> Iterator[Fault]:
    yield from (Fault("database file", finding) for finding in snapshot.link.damage())
    for kind, query, message in _BROKEN_ROWS:
        yield from (Fault(f"{kind} {each}", message) for each in snapshot.link.column(query))
    for ref in snapshot.link.column(_BASE_MISSING):
        yield Fault(f"job version {ref.hex()}", "its parent's specification is missing")
    for node_id, key in snapshot.link.rows(_NODE_KEYS):
        if key != s.node_key(node_id):
            yield Fault(f"node {node_id}", "an allocation on it is indexed under another node")


def _nodes(snapshot: Snapshot, holders: list[AllocRow]) -> Iterator[Fault]:
    by_node: dict[str, list[AllocRow]] = defaultdict(list)
    for row in holders:
        by_node[row.node_id].append(row)
    rows = snapshot.link.rows(_USAGE)
    recorded = {node_id: unpack_usage(body) for node_id, body in rows}
    table = snapshot.table
    for node_id in sorted(by_node.keys() | recorded.keys()):
        usage = UNUSED
        for row in by_node[node_id]:
            usage = shifted(usage, row.footprint, row.phase, 1)
        node = table.fleet.get(node_id)
        label = f"node {node.name} ({node_id})" if node else f"node {node_id}"
        cached = table.usage[table.fleet.rows[node_id]] if node else usage
        if not usage == cached == recorded.get(node_id, UNUSED):
            yield Fault(label, "its recorded use is not the sum of its allocations")
        if node:
            yield from _capacity(label, node, usage, by_node[node_id])


def _capacity(label: str, node: Node, usage: Usage, rows: list[AllocRow]) -> Iterator[Fault]:
    over = overages(node, usage.booked)
    for each in over:
        yield Fault(f"{label}, {each.what}", f"{each.used} booked, but it has {each.capacity}")
    if not over and overages(node, usage.held):
        present = {row.id for row in rows}
        running = total(row.footprint for row in rows if present.isdisjoint(row.full.waits_for))
        for each in overages(node, running):
            message = f"{each.used} may be in use at once, but it has {each.capacity}"
            yield Fault(f"{label}, {each.what}", message)


def _volumes(snapshot: Snapshot, holders: list[AllocRow]) -> Iterator[Fault]:
    users = (row for row in holders if (group := row.job.group(row.group)) and group.volumes)
    claims = {claim for row in users for claim in claims_of(row.full)}
    rows = snapshot.link.rows(SELECT_CLAIMS)
    for claim in sorted(claims ^ set(map(Claim._make, rows))):
        yield Fault(f"allocation {claim.alloc_id}", f"its claim on {claim.source} is misrecorded")
    writing = [c for c in claims if c.write and not c.releasing]
    writers = Counter((c.namespace, c.source) for c in writing if c.type == "csi")
    for (namespace, source), count in sorted(writers.items()):
        if count > 1 and (volume := snapshot.find_csi_volume(namespace, source)):
            live = (c for c in snapshot.claims("csi", source, namespace) if not c.releasing)
            if (mode := access_mode(volume, [c for c in live if c.write], SHARED)) != SHARED:
                yield Fault(f"volume {source} in {namespace}", f"{count} writers, but it is {mode}")
    sole = Counter((c.node_id, c.source) for c in writing if c.access_mode == SOLE_WRITER)
    for (node_id, source), count in sorted(sole.items()):
        if count > 1:
            yield Fault(f"host volume {source} on node {node_id}", f"{count} sole writers")


def _names(snapshot: Snapshot, holders: list[AllocRow]) -> Iterator[Fault]:
    """Find what is placed twice. One out of contact may have a stand-in, and any other a canary."""
    live: dict[tuple[object, ...], list[AllocRow]] = defaultdict(list)
    for row in holders:
        if not row.terminal and not row.flags & OUT_OF_CONTACT:
            where = row.node_id if row.job.type.on_every_node else ""
            live[*row.job.key, row.job.create_index, row.name, where].append(row)
    for rows in (each for each in live.values() if len(each) > 1):
        job, name = rows[0].job, rows[0].name
        deployments = snapshot.deployments(job.id, namespace=job.namespace)
        groups = ((each.id, group) for each in deployments for group in each.groups.values())
        canaries = {canary: owner for owner, group in groups for canary in group.placed_canaries}
        if max(Counter(canaries.get(row.id) for row in rows).values()) > 1:
            yield Fault(f"allocation {name} in {job.namespace}", f"is placed {len(rows)} times")


def _queues(snapshot: Snapshot, holders: list[AllocRow]) -> Iterator[Fault]:
    left = {name: (own.held, own.non_preemptible) for name, own in holdings(snapshot).items()}
    charges = net_charges(holders, (), snapshot.queue_tree().models)
    for (name, is_non_preemptible), charge in charges.items():
        held, non_preemptible = left.get(name, (NO_CHARGE, NO_CHARGE))
        left[name] = held.plus(charge, -1), non_preemptible.plus(charge, -is_non_preemptible)
    for name, (held, non_preemptible) in sorted(left.items()):
        if any(held) or any(non_preemptible):
            yield Fault(f"queue {name}", "what it holds is not the sum of its allocations")


def _jobs(snapshot: Snapshot, holders: list[AllocRow]) -> Iterator[Fault]:
    live = Counter(row.job.key for row in holders if not row.terminal)
    rows = snapshot.link.rows(_COUNTS)
    specs = snapshot.specs({row[0] for row in rows})
    counted: dict[tuple[object, ...], Counter[tuple[str, str]]] = defaultdict(Counter)
    for ref, group, status, flags, count in rows:
        for field in summary_fields(status, flags):
            counted[*specs[ref].key, specs[ref].create_index][group, field] += count
    for job in snapshot.jobs(namespace="*"):
        label = f"job {job.id} in {job.namespace}"
        row = snapshot.job_row(job.key)
        assert row is not None
        if row.live != live[job.key]:
            yield Fault(label, "its number of live allocations is misrecorded")
        status = job_status(snapshot, job, live[job.key], row.evaluated)
        if status != job.status:
            yield Fault(label, f"is recorded as {job.status}, but is {status}")
        elif not _has_its_outcome(snapshot, job):
            yield Fault(label, "its outcome is misrecorded")
        if _flat(row.summary) != counted[*job.key, job.create_index] + _flat(row.collected):
            yield Fault(f"{label}, summary", "does not match its allocations")


def _has_its_outcome(snapshot: Snapshot, job: Job) -> bool:
    if job.status != "dead" or job.is_parent or not job.type.finishes:
        return job.outcome is None
    if gate_of(snapshot, job).state == "barred":
        return job.outcome == "cancelled"
    # A stopped job's allocations may have been collected.
    return job.outcome is not None if job.stop else job.outcome is job_outcome(snapshot, job)


def _demand(snapshot: Snapshot) -> Iterator[Fault]:
    rows = snapshot.link.rows(_JOBS)
    specs = snapshot.specs({row[0] for row in rows})
    counted = Counter[tuple[str, bytes]]()
    for ref, summary, recorded in rows:
        job = specs[ref]
        counted.update(unpack_demand(demand := demand_of(job, unpack_plain(summary))))
        if demand != recorded:
            yield Fault(f"job {job.id} in {job.namespace}", "its demand for GPUs is misrecorded")
    stored = {(pool, shape): tasks for shape, pool, tasks in snapshot.link.rows(_DEMAND)}
    wrong = {pool for (pool, _), _ in stored.items() ^ counted.items()}
    sums = Counter({pool: own.tasks for pool, own in snapshot.typical().items()})
    for (pool, _), tasks in counted.items():
        sums[pool] -= tasks
    for pool in sorted(wrong.union(pool for pool, left in sums.items() if left)):
        yield Fault(f"node pool {pool}", "its demand for GPUs is not the sum of its jobs'")


def _flat(body: bytes) -> Counter[tuple[str, str]]:
    groups = ((name, attrs.asdict(counts)) for name, counts in unpack_summary(body).items())
    return Counter({(g, k): n for g, own in groups for k, n in own.items() if n and k != "queued"})
