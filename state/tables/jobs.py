"""Jobs in their present versions, and their scaling events."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import sqlalchemy as sa

from ...structs import GroupSummary, Job
from ...structs.codec.packing import from_plain, pack, pack_plain, unpack, unpack_plain
from ...structs.frozen import amended
from ...structs.history import Children, ScalingEvent
from ...structs.job import JobStatus, JobType, Outcome, VersionTag
from ...structs.names import JobTypeName
from ..db import schema as s
from ..db.link import among, matching
from ..view import SPEC_BODIES, RowCache, View, WritableView
from .alloc_reads import ALLOC_IDS, JobKey
from .demand import shift_demand
from .deployments import cancel_deployment
from .evals import OPEN_EVALS, read_open_ahead
from .gates.links import GATES
from .queries import found, narrowed, of_the_job, rows_of_jobs, text, values
from .queued import PENDING_JOBS, note_jobs, note_outside_event
from .rows import base_of

KEPT_SCALINGS = 20
_STATUSES = {each.value: each for each in JobStatus}


class JobRow(NamedTuple):
    """A row of `jobs`. It starts with the columns of `SELECT_JOBS`."""

    spec: bytes
    status: str
    modify_index: int
    stable: bool
    tag: bytes
    outcome: str
    namespace: str
    id: str
    type: str
    parent_id: str
    idempotency_token: str
    modify_time: int
    summary: bytes
    plan_index: int = 0
    """That of the last plan that changed any of its allocations."""
    live: int = 0
    """How many of its allocations are not terminal, with those of any purged job of its ID."""
    evaluated: bool = False
    collected: bytes = pack_plain({})
    demand: bytes = b""
    backoff: bytes = b""


def _jobs_among(column: sa.Column[str]) -> Any:
    table = column.table
    found = sa.select(table.c.namespace, column).distinct()
    return found.where(matching(table, "namespace"), among(column))


_JOB, _THE_JOB = s.jobs.c, matching(s.jobs, "namespace", "id")
SELECT_JOBS = sa.select(*_JOB["spec", "status", "modify_index", "stable", "tag", "outcome"])
_IN_ORDER = SELECT_JOBS.order_by(*s.jobs.primary_key)
_ROW = sa.select(s.jobs).where(_THE_JOB)
_ROWS_AMONG = sa.select(s.jobs).where(matching(s.jobs, "namespace"), among(_JOB.id))
_PLACED = _jobs_among(s.allocs.c.job_id)
_TRACES = sa.union_all(_jobs_among(_JOB.id), _PLACED, _jobs_among(s.evals.c.job_id))
"""Of these jobs, or of purged ones with the same IDs."""
_DELETE_JOB = sa.delete(s.jobs).where(_THE_JOB)
_DELETE_PARTS = [
    sa.delete(each).where(of_the_job(each))
    for each in (s.sticky_claims, s.versions, s.sources, s.scalings)
]
_ADD_SCALING, _SEQ = sa.insert(s.scalings), s.scalings.c.seq
_LATEST_SCALINGS = (
    sa.select(_SEQ).where(of_the_job(s.scalings)).order_by(_SEQ.desc()).limit(KEPT_SCALINGS)
)
_FORGET_SCALINGS = sa.delete(s.scalings).where(
    of_the_job(s.scalings), _SEQ.not_in(_LATEST_SCALINGS)
)
_NOT_DEAD = _IN_ORDER.where(_JOB.status != "dead")
_SCALINGS = sa.select(s.scalings.c.body).order_by(s.scalings.c.seq.desc())
_OF_PARENT = matching(s.jobs, "namespace", "parent_id") & s.IS_CHILD
_CHILDREN = sa.select(_JOB.status, sa.func.count()).where(_OF_PARENT).group_by(_JOB.status)
_ANY_LATER_CHILD = sa.select(sa.exists().where(_OF_PARENT, _JOB.id > sa.bindparam("the_id")))
_SAVE_JOB = s.upsert(s.jobs), JobRow._fields


def _read_row(view: View, key: JobKey) -> JobRow | None:
    rows = view.link.rows(_ROW, namespace=key[0], id=key[1])
    return JobRow._make(rows[0]) if rows else None


JOB_ROWS = RowCache(_read_row, 8192)


def marked(spec: Job, row: Sequence[Any]) -> Job:
    """Return a version with what a row of `SELECT_JOBS` says of it."""
    status, modify_index, stable, tag, outcome = row[1:6]
    if status == "pending" and modify_index == spec.modify_index and not (stable or tag):
        return spec
    return amended(
        spec,
        status=_STATUSES[status],
        outcome=Outcome(outcome) if outcome and status == "dead" else None,
        modify_index=modify_index or spec.modify_index,
        stable=stable,
        tag=unpack(tag, VersionTag) if tag else None,
    )


def jobs_from(view: View, rows: Sequence[Sequence[Any]]) -> list[Job]:
    """Turn rows of `SELECT_JOBS` into jobs."""
    specs = view.specs({row[0] for row in rows})
    return [marked(specs[row[0]], row) for row in rows]


def find_job(view: View, key: JobKey) -> Job | None:
    """Return a job's present version, or None."""
    row = JOB_ROWS.get(view, key)
    return marked(view.spec(row.spec), row) if row else None


def get_job(view: View, job_id: str, *, namespace: str = "default") -> Job:
    """Return a job's present version."""
    return found(find_job(view, (text(namespace), text(job_id))), "job", job_id, namespace)


def list_jobs(
    view: View,
    *,
    namespace: str = "default",
    type: JobType | JobTypeName | None = None,
    parent_id: str | None = None,
) -> list[Job]:
    """List jobs by namespace and ID, the dead ones included."""
    query, the = narrowed(_IN_ORDER, s.jobs, namespace, type=type, parent_id=parent_id)
    return jobs_from(view, view.link.rows(query, **the))


def live_jobs(view: View, namespace: str = "*", **columns: str) -> list[Job]:
    """List the jobs that are not dead, and whose columns have these values."""
    query, the = narrowed(_NOT_DEAD, s.jobs, namespace, **columns)
    return jobs_from(view, view.link.rows(query, **the))


def live_jobs_naming(view: View, names: Collection[str]) -> list[Job]:
    """List the jobs that are not dead, and have any of these names anywhere in their text.

    That finds the users of a queue, a pool or a topology without decoding the other jobs.
    """
    rows, words = view.link.rows(_NOT_DEAD) if names else [], [each.encode() for each in names]
    bodies = view.link.rows_among(SPEC_BODIES, {ref for r in rows for ref in (r[0], base_of(r[0]))})
    naming = {ref for word in words for ref, body in bodies if word in body}
    return jobs_from(view, [row for row in rows if row[0] in naming or base_of(row[0]) in naming])


def jobs_on_every_node(view: View, namespace: str = "*") -> list[Job]:
    """List the system and sysbatch jobs that would take one more node."""
    jobs = live_jobs(view, namespace, type="system") + live_jobs(view, namespace, type="sysbatch")
    return [job for job in jobs if not (job.stop or job.is_parent)]


def job_summary(view: View, job_id: str, *, namespace: str = "default") -> dict[str, GroupSummary]:
    """Count a job's allocations by group and state."""
    row = JOB_ROWS.get(view, (text(namespace), text(job_id)))
    return unpack_summary(found(row, "job", job_id, namespace).summary)


def unpack_summary(body: bytes) -> dict[str, GroupSummary]:
    """Decode a job's column `summary` or `collected`."""
    return {group: from_plain(n, GroupSummary) for group, n in unpack_plain(body).items()}


def scaling_events(view: View, job_id: str, *, namespace: str = "default") -> list[ScalingEvent]:
    """List a job's latest scaling events, newest first."""
    query, the = narrowed(_SCALINGS, s.scalings, namespace, job_id=job_id)
    return values(view, query, ScalingEvent, **the)


def dispatched_with(view: View, parent: Job, token: str) -> Job | None:
    """Return the child that was dispatched with an idempotency token, or None."""
    lineage = {"parent_id": parent.id, "idempotency_token": token}
    query, the = narrowed(SELECT_JOBS, s.jobs, parent.namespace, **lineage)
    return next(iter(jobs_from(view, view.link.rows(query, **the))), None)


def children(view: View, job: Job) -> Children:
    """Count the children of a periodic or parameterized job by status."""
    of_parent = {"namespace": job.namespace, "parent_id": job.id}
    return Children(**dict(view.link.rows(_CHILDREN, **of_parent) if job.is_parent else ()))


def has_later_sibling(view: View, child: Job) -> bool:
    """Whether a job's periodic parent has launched another since. Their IDs sort by time."""
    of_parent = {"namespace": child.namespace, "parent_id": child.parent_id}
    return bool(view.link.value(_ANY_LATER_CHILD, id=child.id, **of_parent))


def has_read(view: View, key: JobKey) -> bool:
    """Whether a job's row is cached."""
    return key in JOB_ROWS.entries(view)


def read_rows(view: View, keys: Iterable[JobKey]) -> dict[JobKey, JobRow]:
    """Cache the rows of these jobs, in a few queries. Return those that had to be read."""
    known = JOB_ROWS.entries(view)
    if not (unread := [key for key in keys if key not in known]):
        return {}
    read = map(JobRow._make, rows_of_jobs(view, _ROWS_AMONG, unread))
    rows = {(row.namespace, row.id): row for row in read}
    view.specs({row.spec for row in rows.values()})
    JOB_ROWS.put(view, dict.fromkeys(unread) | rows)
    return rows


def read_ahead(view: View, keys: Collection[JobKey]) -> None:
    """Cache these jobs and their open evaluations, in a few queries."""
    if not keys:
        return
    if unplaced := {key for key, row in read_rows(view, keys).items() if not row.plan_index}:
        unplaced.difference_update(rows_of_jobs(view, _PLACED, unplaced))
        ALLOC_IDS.put(view, dict.fromkeys(unplaced, ()))
    read_open_ahead(view, keys)


def look_for(view: View, keys: Iterable[JobKey]) -> None:
    """Find out at once which jobs are new, where several steps for each would have to ask."""
    known = JOB_ROWS.entries(view)
    if not (new := {key for key in keys if key not in known}):
        return
    new.difference_update(rows_of_jobs(view, _TRACES, new))
    JOB_ROWS.put(view, dict.fromkeys(new))
    OPEN_EVALS.put(view, dict.fromkeys(new, ()))
    ALLOC_IDS.put(view, dict.fromkeys(new, ()))


def save_rows(tx: WritableView, rows: Mapping[JobKey, JobRow]) -> None:
    """Store jobs' rows, without logging them."""
    if rows:
        tx.link.write_tuples(*_SAVE_JOB, [*rows.values()])
        JOB_ROWS.put(tx, rows)


def note_changed(tx: WritableView, job: Job, before: Job | None = None) -> None:
    """Have its queue and its gate, if it has or had any, look at a written or deleted job."""
    note_outside_event(tx)
    if job.queue or (before and before.queue):
        note_jobs(tx, PENDING_JOBS, [job.key])
    if job.after or (before and before.after):
        tx.log(GATES, {job.key: None})


def save_scaling(tx: WritableView, key: JobKey, event: ScalingEvent) -> None:
    """Store a scaling event, and forget the job's oldest ones."""
    of_job = {"namespace": key[0], "job_id": key[1]}
    tx.log("job_summary", {key: None})
    body = pack(attrs.evolve(event, time=tx.now, create_index=tx.index))
    tx.link.write(_ADD_SCALING, [of_job | {"body": body}])
    tx.link.run(_FORGET_SCALINGS, **of_job)


def delete_job(tx: WritableView, job: Job) -> None:
    """Forget a job. Its allocations keep the versions that they run."""
    row = found(JOB_ROWS.get(tx, job.key), "job", job.id, job.namespace)
    tx.log("job", {job.key: row[:6]}, deleted=True)
    note_changed(tx, job)
    cancel_deployment(tx, job, stopped=True)
    shift_demand(tx, {(row.demand, b""): 1})
    tx.link.run(_DELETE_JOB, namespace=job.namespace, id=job.id)
    JOB_ROWS.put(tx, {job.key: None})
    for statement in _DELETE_PARTS:
        tx.link.run(statement, namespace=job.namespace, job_id=job.id)
