"""A job's status, outcome and summary, brought up to date at the end of each operation."""

from collections import Counter
from collections.abc import Mapping

import sqlalchemy as sa

from ...structs import Job, Outcome
from ...structs.codec.packing import pack_plain, unpack_plain
from ..db import schema as s
from ..db.link import matching
from ..view import Counts, Tally, View, WritableView
from .alloc_reads import JobKey
from .demand import demand_of, shift_demand
from .evals import OPEN_EVALS
from .gates.links import LinkState, standing_of
from .jobs import JOB_ROWS, JobRow, read_rows, save_rows
from .outcomes import job_outcome
from .rows import INTERRUPTED, TIMED_OUT

_ANY_EVAL = sa.select(sa.exists().where(matching(s.evals, "namespace", "job_id")))


def summary_fields(client_status: str, flags: int) -> tuple[str, ...]:
    """Return the fields of a summary that count allocations in this status, with these flags."""
    if client_status == "complete" and flags & (INTERRUPTED | TIMED_OUT):
        return "complete", "timed_out" if flags & TIMED_OUT else "interrupted"
    return ("starting" if client_status == "pending" else str(client_status),)


def job_status(view: View, job: Job, live: int, evaluated: bool) -> str:
    """Work out a job's status from its live allocations, and whether it is known as evaluated."""
    if job.after and not job.stop and (standing := standing_of(view, job.key)) < LinkState.MET:
        return "dead" if standing == LinkState.LOST else "pending"
    if job.type == "system" or job.is_parent:
        return "dead" if job.stop else "running"
    if live:
        return "running"
    if OPEN_EVALS.get(view, job.key):
        return "pending"
    ended = job.stop or evaluated
    ended = ended or view.link.value(_ANY_EVAL, namespace=job.namespace, job_id=job.id)
    return "dead" if ended else "pending"


def refresh_jobs(tx: WritableView) -> list[JobKey]:
    """Update the row of each job that the operation touched, and the demand for GPUs.

    Returns those that may have another outcome now, or none any longer.
    """
    changed: dict[JobKey, JobRow] = {}
    judged: list[JobKey] = []
    demand: list[tuple[bytes, bytes]] = []
    read_rows(tx, tx.tallies)
    for key, tally in tx.tallies.items():
        if (row := JOB_ROWS.get(tx, key)) and (after := _refreshed(tx, key, row, tally)) != row:
            changed[key] = after
            if after.demand != row.demand:
                demand.append((row.demand, after.demand))
        if row and (tally.rewritten or "dead" in (row.status, changed.get(key, row).status)):
            judged.append(key)
    save_rows(tx, changed)
    if demand:
        shift_demand(tx, Counter(demand))
    return judged


def _refreshed(tx: WritableView, key: JobKey, row: JobRow, tally: Tally) -> JobRow:
    job, index = tx.spec(row.spec), tx.index
    live, evaluated = row.live + tally.live, row.evaluated or tally.evaluated
    status = job_status(tx, job, live, evaluated)
    outcome = _outcome(tx, job, row, status) if job.type.finishes else ""
    modify_index, modify_time = row.modify_index, row.modify_time
    summary, collected, demand = row.summary, row.collected, row.demand
    if is_news := status != row.status or outcome != row.outcome or tally.rewritten:
        tx.log("job", {key: (row.spec, status, index, row.stable, row.tag, outcome)})
        modify_index, modify_time = index, tx.time
    if tally.counts or tally.queued is not None or (tally.rewritten and job.version):
        counts = _summary(job, summary, tally.counts, tally.queued)
        summary, demand = pack_plain(counts), demand_of(job, counts)
    if summary != row.summary and not is_news:
        tx.log("job_summary", {key: None})
    if tally.collected:
        collected = pack_plain(_summary(job, collected, tally.collected, None))
    plan_index = index if tally.planned else row.plan_index
    backoff = row.backoff if tally.backoff is None else tally.backoff
    rest = modify_time, summary, plan_index, live, evaluated, collected, demand, backoff
    marks = row.spec, status, modify_index, row.stable, row.tag, outcome
    return JobRow._make((*marks, *row[len(marks) : -len(rest)], *rest))


def _outcome(view: View, job: Job, row: JobRow, status: str) -> str:
    """Judge a batch job as it ends. The verdict stands until something runs again."""
    if job.after and not job.stop and (standing := standing_of(view, job.key)) < LinkState.MET:
        return Outcome.CANCELLED.value if standing == LinkState.LOST else ""
    if job.stop or status == "pending" or (status == row.status == "dead" and row.outcome):
        return row.outcome
    return job_outcome(view, job).value if status == "dead" else ""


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
