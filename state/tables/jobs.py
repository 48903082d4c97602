"""Jobs, their versions and what is kept beside them: sources and scaling events."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import attrs
import sqlalchemy as sa

from ...structs import GroupSummary, Job, JobSource
from ...structs.codec.packing import from_plain, pack, pack_plain, unpack, unpack_plain
from ...structs.frozen import amended
from ...structs.history import Children, ScalingEvent
from ...structs.job import JobStatus, VersionTag
from ...structs.validation.typecheck import require_type
from ..db import schema as s
from ..db.link import among, matching
from ..view import RowCache, View, WritableView
from .alloc_reads import UNPLACED, JobKey
from .demand import shift_demand
from .deployments import cancel_deployment
from .evals import OPEN_EVALS, read_open_ahead
from .queries import first, found, narrowed, narrowed_once, rows_of_jobs, text, values
from .queued import PENDING_JOBS, note_jobs, note_outside_event
from .rows import digest

KEPT_VERSIONS = 6
KEPT_SCALINGS = 20
_LINEAGE = ("parent_id", "dispatched", "payload", "idempotency_token")
_UNMARKED = {"status": JobStatus.PENDING, "stable": False, "tag": None}
_STATUSES = {each.value: each for each in JobStatus}


class JobRow(NamedTuple):
    """A job's columns that change, starting with those of `SELECT_JOBS`."""

    spec: bytes
    status: str
    modify_index: int
    stable: bool = False
    tag: bytes = b""
    modify_time: int = 0
    plan_index: int = 0
    """That of the last plan that changed any of its allocations."""
    summary: bytes = b""
    collected: bytes = pack_plain({})
    demand: bytes = b""
    evaluated: bool = False
    backoff: bytes = b""


def _own(table: sa.Table) -> sa.ColumnElement[bool]:
    return matching(table, "namespace", "job_id")


def _jobs_among(column: sa.Column[str]) -> Any:
    table = column.table
    return sa.select(table.c.namespace, column).where(matching(table, "namespace"), among(column))


_JOB, _VERSION, _THE_JOB = s.jobs.c, s.versions.c, matching(s.jobs, "namespace", "id")
_IS_PRESENT = s.of_job(s.versions) & (_VERSION.version == _JOB.version)
SELECT_JOBS = sa.select(*_JOB["spec", "status", "modify_index"], *_VERSION["stable", "tag"])
SELECT_JOBS = SELECT_JOBS.join_from(s.jobs, s.versions, _IS_PRESENT)
_IN_ORDER = SELECT_JOBS.order_by(*s.jobs.primary_key)
_ROWS = SELECT_JOBS.add_columns(
    *_JOB["modify_time", "plan_index", "summary", "collected", "demand", "evaluated", "backoff"]
)
_ROW = _ROWS.where(_THE_JOB)
_ROWS_AMONG = _ROWS.add_columns(*_JOB["namespace", "id"]).where(
    matching(s.jobs, "namespace"), among(_JOB.id)
)
_PLACED = _jobs_among(s.allocs.c.job_id)
_TRACES = sa.union(_jobs_among(_JOB.id), _PLACED, _jobs_among(s.evals.c.job_id))
"""Of these jobs, or of purged ones with the same IDs."""
_VERSIONS = (
    sa.select(_VERSION.spec, sa.literal("pending"), sa.literal(0), _VERSION.stable, _VERSION.tag)
    .where(_own(s.versions))
    .order_by(_VERSION.version.desc())
)
_MARKS = _VERSIONS.with_only_columns(*_VERSION["version", "stable", "tag"])
_SOURCE = sa.select(s.sources.c.body).where(_own(s.sources), matching(s.sources, "version"))
_OF_PARENT = matching(s.jobs, "namespace", "parent_id") & s.IS_CHILD
_CHILDREN = sa.select(_JOB.status, sa.func.count()).where(_OF_PARENT).group_by(_JOB.status)
_ANY_LATER_CHILD = sa.select(sa.exists().where(_OF_PARENT, _JOB.id > sa.bindparam("the_id")))
_ADD_JOB = sa.insert(s.jobs), tuple(_JOB.keys())
UPDATE_JOB = sa.update(s.jobs).where(_THE_JOB)
_ADD_VERSION = sa.insert(s.versions), tuple(_VERSION.keys())
_SAVE_SPEC = s.upsert(s.specs), ("ref", "unused_index", "body")
_SAVE_SOURCE = s.upsert(s.sources), tuple(s.sources.c.keys())


def _read_row(view: View, key: JobKey) -> JobRow | None:
    rows = view.link.rows(_ROW, namespace=key[0], id=key[1])
    return JobRow._make(rows[0]) if rows else None


JOB_ROWS = RowCache(_read_row, 8192)


def _marked(spec: Job, row: Sequence[Any]) -> Job:
    """Return a version with what a row of `SELECT_JOBS` says of it."""
    _, status, modify_index, stable, tag, *_ = row
    if status == "pending" and modify_index == spec.modify_index and not (stable or tag):
        return spec
    return amended(
        spec,
        status=_STATUSES[status],
        modify_index=modify_index or spec.modify_index,
        stable=stable,
        tag=unpack(tag, VersionTag) if tag else None,
    )


def jobs_from(view: View, rows: Sequence[Sequence[Any]]) -> list[Job]:
    """Turn rows of `SELECT_JOBS` into jobs."""
    specs = view.specs({row[0] for row in rows})
    return [_marked(specs[row[0]], row) for row in rows]


def find_job(view: View, key: JobKey) -> Job | None:
    """Return a job's present version, or None."""
    row = JOB_ROWS.get(view, key)
    return _marked(view.spec(row.spec), row) if row else None


def get_job(view: View, job_id: str, *, namespace: str = "default") -> Job:
    """Return a job's present version."""
    return found(find_job(view, (text(namespace), text(job_id))), "job", job_id, namespace)


def list_jobs(
    view: View, *, namespace: str = "default", type: str | None = None, parent_id: str | None = None
) -> list[Job]:
    """List jobs by namespace and ID, the dead ones included."""
    query = narrowed_once(_IN_ORDER, s.jobs, namespace, type=type, parent_id=parent_id)
    return jobs_from(view, view.link.rows(query))


def live_jobs(view: View, namespace: str = "*", **columns: str) -> list[Job]:
    """List the jobs that are not dead, and whose columns have these values."""
    query = narrowed(_IN_ORDER, s.jobs, namespace, **columns).where(_JOB.status != "dead")
    return jobs_from(view, view.link.rows(query))


def jobs_on_every_node(view: View, namespace: str = "*") -> list[Job]:
    """List the system and sysbatch jobs that would take one more node."""
    jobs = live_jobs(view, namespace, type="system") + live_jobs(view, namespace, type="sysbatch")
    return [job for job in jobs if not (job.stop or job.is_parent)]


def job_versions(view: View, job_id: str, *, namespace: str = "default") -> list[Job]:
    """List a job's versions that are kept, newest first."""
    current = get_job(view, job_id, namespace=namespace)
    rows = view.link.rows(_VERSIONS, namespace=namespace, job_id=job_id)
    return [current, *jobs_from(view, rows[1:])]


def job_source(
    view: View, job_id: str, version: int, *, namespace: str = "default"
) -> JobSource | None:
    """Return the file that a version came from, or None if it was submitted without one."""
    require_type(version, int, "the version")
    of_job = {"namespace": text(namespace), "job_id": text(job_id)}
    return first(view, _SOURCE, JobSource, version=version, **of_job)


def job_summary(view: View, job_id: str, *, namespace: str = "default") -> dict[str, GroupSummary]:
    """Count a job's allocations by group and state."""
    row = JOB_ROWS.get(view, (text(namespace), text(job_id)))
    return unpack_summary(found(row, "job", job_id, namespace).summary)


def unpack_summary(body: bytes) -> dict[str, GroupSummary]:
    """Decode a job's column `summary` or `collected`."""
    return {group: from_plain(n, GroupSummary) for group, n in unpack_plain(body).items()}


def scaling_events(view: View, job_id: str, *, namespace: str = "default") -> list[ScalingEvent]:
    """List a job's latest scaling events, newest first."""
    query = sa.select(s.scalings.c.body).order_by(s.scalings.c.seq.desc())
    return values(view, narrowed(query, s.scalings, namespace, job_id=job_id), ScalingEvent)


def dispatched_with(view: View, parent: Job, token: str) -> Job | None:
    """Return the child that was dispatched with an idempotency token, or None."""
    lineage = {"parent_id": parent.id, "idempotency_token": token}
    rows = view.link.rows(narrowed(SELECT_JOBS, s.jobs, parent.namespace, **lineage))
    return next(iter(jobs_from(view, rows)), None)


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


def read_ahead(view: View, keys: Collection[JobKey]) -> None:
    """Cache these jobs and their open evaluations, in a few queries."""
    if not keys:
        return
    known = JOB_ROWS.entries(view)
    rows: dict[JobKey, JobRow | None] = {key: None for key in keys if key not in known}
    for *row, namespace, job_id in rows_of_jobs(view, _ROWS_AMONG, rows):
        rows[namespace, job_id] = JobRow._make(row)
    view.specs({row.spec for row in rows.values() if row})
    unplaced = {key for key, row in rows.items() if row and not row.plan_index}
    unplaced.difference_update(rows_of_jobs(view, _PLACED, unplaced))
    JOB_ROWS.put(view, rows)
    UNPLACED.put(view, dict.fromkeys(unplaced, True))
    read_open_ahead(view, keys)


def look_for(view: View, keys: Iterable[JobKey]) -> None:
    """Find out at once which jobs are new, where several steps for each would have to ask."""
    known = JOB_ROWS.entries(view)
    new = {key for key in keys if key not in known}
    new.difference_update(rows_of_jobs(view, _TRACES, new))
    JOB_ROWS.put(view, dict.fromkeys(new))
    OPEN_EVALS.put(view, dict.fromkeys(new, ()))
    UNPLACED.put(view, dict.fromkeys(new, True))


def next_version(current: Job | None, job: Job, index: int, now: datetime) -> Job:
    """Return the job as the operation at an index would store it."""
    return amended(
        job,
        version=current.version + 1 if current else 0,
        **_UNMARKED,
        submit_time=now,
        create_index=current.create_index if current else index,
        modify_index=index,
        job_modify_index=index,
        **{name: getattr(current, name) for name in _LINEAGE} if current else {},
    )


def _fixed(job: Job) -> Job:
    """Return a version without what may change while it stays."""
    return amended(job, **_UNMARKED, modify_index=job.job_modify_index)


def save_spec(tx: WritableView, job: Job) -> bytes:
    """Keep a job version for as long as anything refers to it, and return its digest."""
    if row := JOB_ROWS.get(tx, job.key):
        present = tx.spec(row.spec)
        if present is job or vars(present) == vars(_fixed(job)):
            return row.spec
    return _add_spec(tx, _fixed(job))


def _add_spec(tx: WritableView, fixed: Job) -> bytes:
    ref = digest(body := pack(fixed))
    tx.link.write_tuples(*_SAVE_SPEC, [(ref, None, body)])
    tx.remember_spec(ref, fixed, len(body))
    return ref


def save_job(tx: WritableView, job: Job, source: JobSource | None = None) -> Job:
    """Store a new version, even if it equals the last. That cancels the last one's deployment."""
    current = find_job(tx, key := job.key)
    job = next_version(current, job, tx.index, tx.now)
    _note_rewritten(tx, key)
    _note_changed(tx, job, current)
    ref = _add_spec(tx, job)
    if current:
        update_row(tx, key, type=str(job.type), version=job.version, spec=ref)
        cancel_deployment(tx, current, stopped=job.stop)
    else:
        _add_job(tx, job, ref)
    tx.link.write_tuples(*_ADD_VERSION, [(*key, job.version, ref, False, b"")])
    if source:
        tx.link.write_tuples(*_SAVE_SOURCE, [(*key, job.version, pack(source))])
    if job.version >= KEPT_VERSIONS:
        _forget_old_versions(tx, key)
    return job


def update_row(tx: WritableView, key: JobKey, **columns: object) -> None:
    """Set some columns of a job's row, without logging it."""
    tx.link.write(UPDATE_JOB, [columns | {"the_namespace": key[0], "the_id": key[1]}])
    JOB_ROWS.entries(tx).pop(key, None)


def _note_changed(tx: WritableView, job: Job, before: Job | None = None) -> None:
    note_outside_event(tx)
    if job.queue or (before and before.queue):
        note_jobs(tx, PENDING_JOBS, [job.key])


def _add_job(tx: WritableView, job: Job, ref: bytes) -> None:
    """Insert a row as a new job's usually is when its operation ends, which corrects any other."""
    summary = pack_plain({group.name: {} for group in job.groups})
    row = JobRow(ref, "pending", tx.index, modify_time=tx.time, summary=summary)
    names = job.namespace, job.id, str(job.type), job.parent_id, job.idempotency_token
    state = row.status, ref, summary, row.modify_index, row.modify_time, row.plan_index
    rest = row.evaluated, row.collected, row.demand, row.backoff
    tx.link.write_tuples(*_ADD_JOB, [(*names, job.version, *state, *rest)])
    JOB_ROWS.put(tx, {job.key: row})


def _note_rewritten(tx: WritableView, key: JobKey) -> None:
    """Have the job logged when the operation ends, once its status is known."""
    tx.log("job_summary", {key: None})
    tx.tallies[key].rewritten = True


def _forget_old_versions(tx: WritableView, key: JobKey) -> None:
    """Keep the latest few, always with the latest stable one, and the tagged ones besides."""
    of_job = {"namespace": key[0], "job_id": key[1]}
    rows = tx.link.rows(_MARKS, **of_job)
    stable = next((version for version, is_stable, _ in rows if is_stable), None)
    untagged = sorted((version for version, _, tag in rows if not tag), key=lambda v: v != stable)
    for table in (s.versions, s.sources):
        delete = sa.delete(table).where(_own(table), among(table.c.version))
        tx.link.rows_among(delete, untagged[KEPT_VERSIONS:], **of_job)


def mark_stable(tx: WritableView, key: JobKey, version: int, stable: bool = True) -> None:
    """Mark a version as one to revert to, or unmark it."""
    _mark(tx, key, version, stable=stable)


def set_tag(tx: WritableView, key: JobKey, version: int, tag: VersionTag | None) -> None:
    """Tag a version, or with None, take its tag off."""
    _mark(tx, key, version, tag=pack(tag) if tag else b"")


def _mark(tx: WritableView, key: JobKey, version: int, **marks: object) -> None:
    _note_rewritten(tx, key)
    statement = sa.update(s.versions).where(_own(s.versions), _VERSION.version == version)
    tx.link.run(statement.values(**marks), namespace=key[0], job_id=key[1])
    JOB_ROWS.entries(tx).pop(key, None)


def save_scaling(tx: WritableView, key: JobKey, event: ScalingEvent) -> None:
    """Store a scaling event, and forget the job's oldest ones."""
    of_job = {"namespace": key[0], "job_id": key[1]}
    tx.log("job_summary", {key: None})
    body = pack(attrs.evolve(event, time=tx.now, create_index=tx.index))
    tx.link.write(sa.insert(s.scalings), [of_job | {"body": body}])
    seq = s.scalings.c.seq
    kept = sa.select(seq).where(_own(s.scalings)).order_by(seq.desc()).limit(KEPT_SCALINGS)
    tx.link.run(sa.delete(s.scalings).where(_own(s.scalings), seq.not_in(kept)), **of_job)


def delete_job(tx: WritableView, job: Job) -> None:
    """Forget a job. Its allocations keep the versions that they run."""
    row = found(JOB_ROWS.get(tx, job.key), "job", job.id, job.namespace)
    logged = row.spec, row.status, row.modify_index, row.stable, row.tag
    tx.log("job", {job.key: logged}, deleted=True)
    _note_changed(tx, job)
    cancel_deployment(tx, job, stopped=True)
    shift_demand(tx, {(row.demand, b""): 1})
    tx.link.run(sa.delete(s.jobs).where(_THE_JOB), namespace=job.namespace, id=job.id)
    JOB_ROWS.put(tx, {job.key: None})
    for table in (s.sticky_claims, s.versions, s.sources, s.scalings):
        tx.link.run(sa.delete(table).where(_own(table)), namespace=job.namespace, job_id=job.id)
