"""Words for the failed allocations that keep a group below its count, though no node refuses."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from ..state.rows import REPLACED, AllocRow
from ..structs import Job, TaskGroup
from ..structs.duration import format_duration
from .changes import is_outdated
from .reschedule import failure_time, next_retry


def failure_notes(
    job: Job, group: TaskGroup, rows: Sequence[AllocRow], now: datetime
) -> Iterator[str]:
    if job.stop or job.type.on_every_node:
        return
    failed = [row.full for row in rows if row.group == group.name and _holds_slot(row, job)]
    retries = [next_retry(each, group.reschedule, failure_time(each, now)) for each in failed]
    if waits := [each.due - now for each in retries if each and each.due > now]:
        soonest = format_duration(timedelta(seconds=round(min(waits).total_seconds())))
        yield f"{len(waits):,} failed and will be rescheduled, the next in {soonest}"
    if spent := retries.count(None):
        yield f"{spent:,} failed with no reschedule attempt left"


def _holds_slot(row: AllocRow, job: Job) -> bool:
    superseded = row.job.create_index != job.create_index or (
        job.type.finishes and is_outdated(row, job)
    )
    failed = row.client_status == "failed" and row.desired_status == "run"
    return failed and not row.flags & REPLACED and not superseded
