"""A job's status and summary, brought up to date at the end of each operation."""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

import attrs
import sqlalchemy as sa

from ..structs import Job, JobStatus
from ..structs.alloc import Phase
from ..structs.packing import pack_plain, unpack_plain
from . import schema as s
from .demand import demand_of, shift_demand
from .link import matching
from .snapshot import IS_OPEN, JOBS_WITH_MARKS, JobKey

if TYPE_CHECKING:
    from .transaction import Transaction

Counts = Counter[tuple[int, str, str]]
"""Allocations by their job's create index, their group and their summary field."""


def _any(table: sa.Table, *conditions: sa.ColumnElement[bool]) -> sa.Exists:
    own = (table.c.namespace == s.jobs.c.namespace, table.c.job_id == s.jobs.c.id)
    return sa.exists().where(*own, *conditions)


FACTS = (
    sa.select(
        s.jobs.c.spec,
        s.jobs.c.status,
        s.jobs.c.summary,
        s.jobs.c.collected,
        s.jobs.c.demand,
        s.versions.c.stable,
        s.versions.c.tag,
        _any(s.allocs, s.allocs.c.phase == int(Phase.BOOKED)).label("live_alloc"),
        _any(s.evals, IS_OPEN).label("open_eval"),
        (s.jobs.c.evaluated | _any(s.evals)).label("any_eval"),
    )
    .select_from(JOBS_WITH_MARKS)
    .where(matching(s.jobs, "namespace", "id"))
)
_UPDATE = sa.update(s.jobs).where(matching(s.jobs, "namespace", "id"))


@attrs.define
class Tally:
    """What one operation did to one job."""

    counts: Counts = attrs.Factory(Counter)
    collected: Counts = attrs.Factory(Counter)
    queued: Mapping[str, int] | None = None
    planned: bool = False
    """Plans that were made before this operation no longer hold."""
    rewritten: bool = False


def summary_field(client_status: str) -> str:
    return "starting" if client_status == "pending" else str(client_status)


def job_status(job: Job, live_alloc: bool, open_eval: bool, any_eval: bool) -> JobStatus:
    if job.type == "system" or job.is_parent:
        return JobStatus.DEAD if job.stop else JobStatus.RUNNING
    if live_alloc:
        return JobStatus.RUNNING
    return JobStatus.DEAD if not open_eval and (job.stop or any_eval) else JobStatus.PENDING


def refresh_job(tx: "Transaction", key: JobKey, tally: Tally) -> None:
    if not (found := tx.link.records(FACTS, namespace=key[0], id=key[1])):
        return
    (row,) = found
    job = tx.specs([row.spec])[row.spec]
    status = job_status(job, row.live_alloc, row.open_eval, row.any_eval)
    counts = _summary(job, unpack_plain(row.summary), tally.counts, tally.queued)
    summary = pack_plain(counts)
    values: dict[str, object] = {}
    if status != row.status or tally.rewritten:
        tx.log("job", {key: (row.spec, status.value, tx.index, row.stable, row.tag)})
        values |= {"status": status.value, "modify_index": tx.index}
        values["modify_time"] = s.to_column(tx.now)
    if values or summary != row.summary:
        tx.log("job_summary", {key: None})
        values["summary"] = summary
        if (demand := demand_of(job, counts)) != row.demand:
            shift_demand(tx, row.demand, demand)
            values["demand"] = demand
    if tally.planned:
        values["plan_index"] = tx.index
    if tally.collected:
        values["collected"] = pack_plain(
            _summary(job, unpack_plain(row.collected), tally.collected, None)
        )
    if values:
        tx.link.write(_UPDATE, [values | {"the_namespace": key[0], "the_id": key[1]}])


def _summary(
    job: Job, stored: dict[str, dict[str, int]], changes: Counts, queued: Mapping[str, int] | None
) -> dict[str, dict[str, int]]:
    groups = {name: Counter(stored.get(name)) for name in (*(g.name for g in job.groups), *stored)}
    for (create_index, group, field), change in changes.items():
        # Allocations of a purged job do not count towards a new job of the same name.
        if create_index == job.create_index:
            groups.setdefault(group, Counter())[field] += change
    if queued is not None:
        for group, counts in groups.items():
            counts["queued"] = queued.get(group, 0)
    counted = {group: dict(sorted((+counts).items())) for group, counts in groups.items()}
    named = {group.name for group in job.groups}
    return {group: counts for group, counts in counted.items() if counts or group in named}
