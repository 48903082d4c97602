"""A job's status and summary, brought up to date at the end of each operation."""

from collections import Counter
from collections.abc import Mapping

import attrs
import sqlalchemy as sa

from ..structs import Job, JobStatus
from ..structs.alloc import Phase
from ..structs.packing import pack_plain, unpack_plain
from . import schema as s
from .snapshot import IS_OPEN, JobKey, Snapshot
from .view import matching


def _any(table: sa.Table, *conditions: sa.ColumnElement[bool]) -> sa.Exists:
    own = (table.c.namespace == s.jobs.c.namespace, table.c.job_id == s.jobs.c.id)
    return sa.exists().where(*own, *conditions)


FACTS = sa.select(
    s.jobs.c.spec,
    s.jobs.c.status,
    s.jobs.c.summary,
    s.jobs.c.modify_index,
    s.jobs.c.plan_index,
    _any(s.allocs, s.allocs.c.phase == int(Phase.BOOKED)).label("live_alloc"),
    _any(s.evals, IS_OPEN).label("open_eval"),
    _any(s.evals).label("any_eval"),
).where(matching(s.jobs, "namespace", "id"))
_UPDATE = sa.update(s.jobs).where(matching(s.jobs, "namespace", "id"))


@attrs.define
class Tally:
    """What one operation did to one job."""

    counts: Counter[tuple[int, str, str]] = attrs.Factory(Counter)
    """Changes by the job's create index, group and summary field."""
    queued: Mapping[str, int] | None = None
    planned: bool = False


def summary_field(client_status: str) -> str:
    return "starting" if client_status == "pending" else str(client_status)


def job_status(job: Job, live_alloc: bool, open_eval: bool, any_eval: bool) -> JobStatus:
    if job.type == "system" or job.is_parent:
        return JobStatus.DEAD if job.stop else JobStatus.RUNNING
    if live_alloc:
        return JobStatus.RUNNING
    return JobStatus.DEAD if not open_eval and (job.stop or any_eval) else JobStatus.PENDING


def refresh_job(tx: Snapshot, key: JobKey, tally: Tally) -> bool:
    """Return whether the status or the summary changed."""
    row = tx.run(FACTS, namespace=key[0], id=key[1]).first()
    if row is None:
        return False
    job = tx.specs([row.spec])[row.spec]
    status = job_status(job, row.live_alloc, row.open_eval, row.any_eval)
    summary = pack_plain(_summary(job, unpack_plain(row.summary), tally))
    changed = status != row.status or summary != row.summary
    if changed or tally.planned:
        values = {
            "status": status.value,
            "summary": summary,
            "modify_index": row.modify_index if status == row.status else tx.index,
            "plan_index": tx.index if tally.planned else row.plan_index,
        }
        tx.link.execute(_UPDATE, values | {"the_namespace": key[0], "the_id": key[1]})
    return changed


def _summary(
    job: Job, stored: dict[str, dict[str, int]], tally: Tally
) -> dict[str, dict[str, int]]:
    groups = {name: Counter(stored.get(name)) for name in (*(g.name for g in job.groups), *stored)}
    for (create_index, group, field), change in tally.counts.items():
        # Allocations of a purged job do not count towards a new job of the same name.
        if create_index == job.create_index:
            groups.setdefault(group, Counter())[field] += change
    if tally.queued is not None:
        for group, counts in groups.items():
            counts["queued"] = tally.queued.get(group, 0)
    counted = {group: dict(sorted((+counts).items())) for group, counts in groups.items()}
    named = {group.name for group in job.groups}
    return {group: counts for group, counts in counted.items() if counts or group in named}
