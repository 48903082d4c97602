"""A job's status and summary, brought up to date at the end of each operation."""

from collections import Counter
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from ...structs import Job
from ...structs.codec.packing import pack_plain, unpack_plain
from ...structs.job import JobStatus
from ..db import schema as s
from ..db.link import among, matching
from ..view import Counts, Tally, View, WritableView
from .alloc_reads import UNPLACED, JobKey
from .demand import demand_of, shift_demand
from .evals import OPEN_EVALS
from .jobs import JOB_ROWS, UPDATE_JOB, JobRow
from .queries import rows_of_jobs

_LIVE_AMONG = sa.select(s.jobs.c.namespace, s.jobs.c.id).where(
    matching(s.jobs, "namespace"),
    among(s.jobs.c.id),
    sa.exists().where(s.of_job(s.allocs), s.IS_BOOKED),
)
_ANY_EVAL = sa.select(sa.exists().where(matching(s.evals, "namespace", "job_id")))
_STATE = ("status", "summary", "modify_index", "modify_time")
_CHANGING = (*_STATE, "plan_index", "collected", "demand", "backoff")
_changing = attrgetter(*_CHANGING)
_UPDATE = UPDATE_JOB, (*_CHANGING, "the_namespace", "the_id")


def summary_field(client_status: str) -> str:
    """Return the field of a summary that counts allocations in this status."""
    return "starting" if client_status == "pending" else str(client_status)


def job_status(view: View, job: Job, row: JobRow, tally: Tally) -> JobStatus:
    """Work out a job's status. The tally must say whether it has a live allocation."""
    if job.type == "system" or job.is_parent:
        return JobStatus.DEAD if job.stop else JobStatus.RUNNING
    if tally.live:
        return JobStatus.RUNNING
    if OPEN_EVALS.get(view, job.key):
        return JobStatus.PENDING
    ended = job.stop or tally.evaluated or row.evaluated
    ended = ended or view.link.value(_ANY_EVAL, namespace=job.namespace, job_id=job.id)
    return JobStatus.DEAD if ended else JobStatus.PENDING


def refresh_jobs(tx: WritableView) -> None:
    """Update the row of each job that the operation touched, and the demand for GPUs."""
    unplaced = UNPLACED.entries(tx)
    if unknown := [k for k, own in tx.tallies.items() if own.live is None and k not in unplaced]:
        for key in rows_of_jobs(tx, _LIVE_AMONG, unknown):
            tx.tallies[key].live = True
    demand: list[tuple[bytes, bytes]] = []
    for key, tally in tx.tallies.items():
        row = JOB_ROWS.get(tx, key)
        if row and (after := _refresh(tx, key, row, tally).demand) != row.demand:
            demand.append((row.demand, after))
    if demand:
        shift_demand(tx, Counter(demand))


def _refresh(tx: WritableView, key: JobKey, row: JobRow, tally: Tally) -> JobRow:
    job = tx.spec(row.spec)
    status = str(job_status(tx, job, row, tally))
    values: dict[str, Any] = {}
    if status != row.status or tally.rewritten:
        tx.log("job", {key: (row.spec, status, tx.index, row.stable, row.tag)})
        values = {"status": status, "modify_index": tx.index, "modify_time": tx.time}
    if tally.counts or tally.queued is not None or (tally.rewritten and job.version):
        counts = _summary(job, row.summary, tally.counts, tally.queued)
        if (summary := pack_plain(counts)) != row.summary or values:
            values["summary"], values["demand"] = summary, demand_of(job, counts)
    if values:
        tx.log("job_summary", {key: None})
    if tally.planned:
        values["plan_index"] = tx.index
    if tally.backoff is not None:
        values["backoff"] = tally.backoff
    if tally.collected:
        values["collected"] = pack_plain(_summary(job, row.collected, tally.collected, None))
    if (changed := JobRow(*map(values.get, JobRow._fields, row))) != row:
        tx.link.write_tuples(*_UPDATE, [(*_changing(changed), *key)])
        JOB_ROWS.put(tx, {key: changed})
    return changed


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
