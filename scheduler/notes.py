"""Words for the ended allocations that keep a group below its count, though no node refuses."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from ..state.rows import REPLACED, AllocRow
from ..structs import Job, TaskGroup
from ..structs.duration import format_duration
from .changes import is_outdated
from .reschedule import failure_time, next_retry


def ended_notes(
    job: Job, group: TaskGroup, rows: Sequence[AllocRow], now: datetime
) -> Iterator[str]:
    own = [] if job.stop else [r for r in rows if r.group == group.name and _still_counts(r, job)]
    complete = sum(row.client_status == "complete" for row in own)
    failed = [row.full for row in own if row.client_status == "failed"]
    if complete and job.type.finishes:
        yield f"{complete:,} finished"
    if job.type.on_every_node:
        if failed:
            yield f"{len(failed):,} failed"
        return
    retries = [next_retry(each, group.reschedule, failure_time(each, now)) for each in failed]
    if waits := [each.due - now for each in retries if each and each.due > now]:
        soonest = format_duration(timedelta(seconds=round(min(waits).total_seconds())))
        yield f"{len(waits):,} failed and will be rescheduled, the next in {soonest}"
    if spent := retries.count(None):
        yield f"{spent:,} failed with no reschedule attempt left"


def _still_counts(row: AllocRow, job: Job) -> bool:
    """A new version of a batch job runs afresh; so does a job that was purged."""
    rerun = job.type == "batch" and is_outdated(row, job)
    superseded = rerun or row.job.create_index != job.create_index
    return row.desired_status == "run" and not row.flags & REPLACED and not superseded
