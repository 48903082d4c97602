"""A job's status and summary, brought up to date at the end of each operation."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import attrs
import sqlalchemy as sa

from ...structs import Job, JobStatus
from ...structs.alloc import Phase
from ...structs.codec.packing import pack_plain, unpack_plain
from ..db import schema as s
from ..db.link import among, matching
from ..snapshot import Snapshot
from .alloc_reads import JobKey
from .demand import demand_of, shift_demand
from .rows import JobRow

if TYPE_CHECKING:
    from ..transaction import Transaction

Counts = dict[tuple[int, str, str], int]
"""Allocations by their job's create index, their group and their summary field."""
_Alike = dict[Hashable, tuple[bytes, bytes, Job]]
"""The job is kept so that the IDs of its groups stay theirs."""


def _any(table: sa.Table, *conditions: sa.ColumnElement[bool]) -> sa.Select[Any]:
    return sa.select(sa.exists().where(matching(table, "namespace", "job_id"), *conditions))


_ANY_LIVE = _any(s.allocs, s.allocs.c.phase == int(Phase.BOOKED))
_LIVE_AMONG = sa.select(s.jobs.c.namespace, s.jobs.c.id).where(
    matching(s.jobs, "namespace"),
    among(s.jobs.c.id),
    sa.exists().where(
        s.allocs.c.namespace == s.jobs.c.namespace,
        s.allocs.c.job_id == s.jobs.c.id,
        s.allocs.c.phase == int(Phase.BOOKED),
    ),
)
_ANY_EVAL = _any(s.evals)
_CHANGING = (
    "status",
    "summary",
    "modify_index",
    "modify_time",
    "plan_index",
    "collected",
    "demand",
    "setbacks",
)
_changing = attrgetter(*_CHANGING)
_UPDATE = (
    sa.update(s.jobs).where(matching(s.jobs, "namespace", "id")),
    (*_CHANGING, "the_namespace", "the_id"),
)


@attrs.define
class Tally:
    """What one operation did to one job."""

    counts: Counts = attrs.Factory(lambda: defaultdict(int))
    collected: Counts = attrs.Factory(lambda: defaultdict(int))
    queued: Mapping[str, int] | None = None
    planned: bool = False
    """Plans that were made before this operation no longer hold."""
    rewritten: bool = False
    live: bool | None = None
    """Whether it has a live allocation, if known. This and `evaluated` only spare a query."""
    evaluated: bool = False
    setbacks: bytes | None = None


def summary_field(client_status: str) -> str:
    return "starting" if client_status == "pending" else str(client_status)


def job_status(view: Snapshot, job: Job, row: JobRow, tally: Tally) -> JobStatus:
    if job.type == "system" or job.is_parent:
        return JobStatus.DEAD if job.stop else JobStatus.RUNNING
    if tally.live or (
        tally.live is None
        and not view.never_placed(job.key)
        and view.link.value(_ANY_LIVE, namespace=job.namespace, job_id=job.id)
    ):
        return JobStatus.RUNNING
    if view.open_evaluations(job.key):
        return JobStatus.PENDING
    ended = job.stop or tally.evaluated or row.evaluated
    ended = ended or view.link.value(_ANY_EVAL, namespace=job.namespace, job_id=job.id)
    return JobStatus.DEAD if ended else JobStatus.PENDING


def refresh_jobs(tx: "Transaction") -> None:
    demand: Counter[tuple[bytes, bytes]] = Counter()
    alike: _Alike = {}
    if len(tx.tallies) > 1:
        _find_live(tx)
    for key, tally in tx.tallies.items():
        row = tx.job_row(key)
        if row and (after := _refresh(tx, key, row, tally, alike).demand) != row.demand:
            demand[row.demand, after] += 1
    if demand:
        shift_demand(tx, demand)


def _find_live(tx: "Transaction") -> None:
    """At once, where each job would have to ask."""
    unknown = [k for k, own in tx.tallies.items() if own.live is None and not tx.never_placed(k)]
    live = set(tx.rows_of_jobs(_LIVE_AMONG, unknown))
    for key in unknown:
        tx.tallies[key].live = key in live


def _refresh(tx: "Transaction", key: JobKey, row: JobRow, tally: Tally, alike: _Alike) -> JobRow:
    job = tx.spec(row.spec)
    status = str(job_status(tx, job, row, tally))
    values: dict[str, Any] = {}
    if status != row.status or tally.rewritten:
        tx.log("job", {key: (row.spec, status, tx.index, row.stable, row.tag)})
        values = {"status": status, "modify_index": tx.index, "modify_time": tx.time}
    if tally.counts or tally.queued is not None or (tally.rewritten and job.version):
        summary, demand = _packed_summary(job, row, tally, alike)
        if summary != row.summary or values:
            values["summary"], values["demand"] = summary, demand
    if values:
        tx.log("job_summary", {key: None})
    if tally.planned:
        values["plan_index"] = tx.index
    if tally.setbacks is not None:
        values["setbacks"] = tally.setbacks
    if tally.collected:
        values["collected"] = pack_plain(_summary(job, row.collected, tally.collected, None))
    if (changed := JobRow(*map(values.get, JobRow._fields, row))) != row:
        tx.link.write_tuples(*_UPDATE, [(*_changing(changed), *key)])
        tx.memo[JobRow, key] = changed
    return changed


def _packed_summary(job: Job, row: JobRow, tally: Tally, alike: _Alike) -> tuple[bytes, bytes]:
    """With its demand. The jobs of one operation mostly go through the same change."""
    queued = None if tally.queued is None else tuple(tally.queued.items())
    own = [(at[1:], n) for at, n in tally.counts.items() if at[0] == job.create_index]
    key = *map(id, job.groups), job.node_pool, row.summary, queued, *own
    if (known := alike.get(key)) is None:
        counts = _summary(job, row.summary, tally.counts, tally.queued)
        known = alike[key] = pack_plain(counts), demand_of(job, counts), job
    return known[:2]


def _summary(
    job: Job, stored: bytes, changes: Counts, queued: Mapping[str, int] | None
) -> dict[str, dict[str, int]]:
    named = {group.name: {} for group in job.groups}
    groups = named | unpack_plain(stored)
    for (create_index, group, field), change in changes.items():
        # Allocations of a purged job do not count towards a new job of the same name.
        if create_index == job.create_index:
            counts = groups.setdefault(group, {})
            counts[field] = counts.get(field, 0) + change
    summary = {}
    for group, counts in groups.items():
        if queued is not None:
            counts["queued"] = queued.get(group, 0)
        if (kept := {field: n for field, n in sorted(counts.items()) if n > 0}) or group in named:
            summary[group] = kept
    return summary
