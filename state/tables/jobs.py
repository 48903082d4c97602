"""Writing jobs, their versions and what is kept beside them."""

from collections.abc import Iterable
from datetime import datetime
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any

import attrs
import sqlalchemy as sa

from ...structs import Evaluation, Job, JobSource, JobStatus, ScalingEvent, VersionTag
from ...structs.codec.packing import pack, pack_plain
from ...structs.frozen import amended
from ..db import schema as s
from ..db.link import among, matching
from ..transaction import Transaction
from .alloc_reads import JobKey
from .demand import shift_demand
from .deployments import cancel_deployment
from .queued import PENDING_JOBS, note_jobs, note_outside_event
from .rows import AllocRow, JobRow, digest

KEPT_VERSIONS = 6
KEPT_SCALINGS = 20
_LINEAGE = ("parent_id", "dispatched", "payload", "idempotency_token")
_SAVE_SPEC = s.upsert(s.specs), ("ref", "unused_index", "body")
_FIRST = ("namespace", "id", "type", "parent_id", "idempotency_token", "version")
_REST = [name for name in s.jobs.c.keys() if name not in _FIRST]  # noqa: SIM118 (it yields columns)
_ADD_JOB, _rest_of = (sa.insert(s.jobs), (*_FIRST, *_REST)), attrgetter(*_REST)
_NEW = JobRow(
    spec=b"",
    status=JobStatus.PENDING.value,
    modify_index=0,
    stable=False,
    tag=b"",
    modify_time=0,
    plan_index=0,
    summary=b"",
    collected=pack_plain({}),
    demand=b"",
    evaluated=False,
    setbacks=b"",
)
_THE_JOB = matching(s.jobs, "namespace", "id")
_UPDATE_JOB = sa.update(s.jobs).where(_THE_JOB)
_ADD_VERSION = sa.insert(s.versions), tuple(s.versions.c.keys())
_SAVE_SOURCE = s.upsert(s.sources), tuple(s.sources.c.keys())


def _own(table: sa.Table) -> sa.ColumnElement[bool]:
    return matching(table, "namespace", "job_id")


def _those_in(column: sa.Column[str]) -> sa.Select[Any]:
    return sa.select(column).where(matching(column.table, "namespace"), among(column))


_TRACES = sa.union(*map(_those_in, (s.jobs.c.id, s.allocs.c.job_id, s.evals.c.job_id)))
"""Of these jobs, or of purged ones with the same IDs."""


def look_for(tx: Transaction, keys: Iterable[JobKey]) -> None:
    """Find out at once which jobs are new, where several steps for each would have to ask."""
    unknown = [key for key in keys if (JobRow, key) not in tx.memo]
    is_unaffected = tx.has_just_begun and tx.new_jobs.isdisjoint(unknown)
    read = tx.link.rows_ahead_of_writes if is_unaffected else tx.link.rows_among
    for namespace, own in groupby(sorted(unknown), itemgetter(0)) if unknown else ():
        new = {key[1] for key in own}
        new -= {row[0] for row in read(_TRACES, new, namespace=namespace)}
        for job_id in new:
            tx.new_jobs.add(key := (namespace, job_id))
            tx.memo[JobRow, key], tx.memo[Evaluation, key], tx.memo[AllocRow, key] = None, (), ()


def next_version(current: Job | None, job: Job, index: int, now: datetime) -> Job:
    """The job as the operation at an index would store it."""
    return amended(
        job,
        version=current.version + 1 if current else 0,
        status=JobStatus.PENDING,
        stable=False,
        tag=None,
        submit_time=now,
        create_index=current.create_index if current else index,
        modify_index=index,
        job_modify_index=index,
        **{name: getattr(current, name) for name in _LINEAGE} if current else {},
    )


def _fixed(job: Job) -> Job:
    """Without what may change while the version stays."""
    return amended(
        job, status=JobStatus.PENDING, stable=False, tag=None, modify_index=job.job_modify_index
    )


def save_spec(tx: Transaction, job: Job) -> bytes:
    """Keep a job version for as long as anything refers to it, and return its digest."""
    if row := tx.job_row(job.key):
        present = tx.spec(row.spec)
        if present is job or vars(present) == vars(_fixed(job)):
            return row.spec
    return _add_spec(tx, _fixed(job))


def _add_spec(tx: Transaction, fixed: Job) -> bytes:
    body = pack(fixed)
    ref = digest(body)
    tx.link.write_tuples(*_SAVE_SPEC, [(ref, None, body)])
    tx.remember_spec(ref, fixed, len(body))
    return ref


def save_job(tx: Transaction, job: Job, source: JobSource | None = None) -> Job:
    """Store a new version, even if it equals the last. That cancels the last one's deployment."""
    current = tx.find_job(job.key)
    job = next_version(current, job, tx.index, tx.now)
    _note_rewritten(tx, job.key)
    _note_changed(tx, job, current)
    ref = _add_spec(tx, job)
    if current:
        row = {"type": job.type.value, "version": job.version, "spec": ref}
        tx.link.write(_UPDATE_JOB, [row | {"the_namespace": job.namespace, "the_id": job.id}])
        tx.forget_job(job.key)
        cancel_deployment(tx, current, stopped=job.stop)
    else:
        _add_job(tx, job, ref)
    tx.link.write_tuples(*_ADD_VERSION, [(*job.key, job.version, ref, False, b"")])
    if source:
        tx.link.write_tuples(*_SAVE_SOURCE, [(*job.key, job.version, pack(source))])
    if job.version >= KEPT_VERSIONS:
        _forget_old_versions(tx, job.key)
    return job


def _note_changed(tx: Transaction, job: Job, before: Job | None = None) -> None:
    note_outside_event(tx)
    if job.queue or (before and before.queue):
        note_jobs(tx, PENDING_JOBS, [job.key])


def _add_job(tx: Transaction, job: Job, ref: bytes) -> None:
    """As a new job usually is when its operation ends, which corrects any that is not."""
    row = _NEW._replace(
        spec=ref,
        modify_index=tx.index,
        modify_time=tx.time,
        summary=pack_plain({group.name: {} for group in job.groups}),
    )
    lineage = str(job.type), job.parent_id, job.idempotency_token, job.version
    tx.link.write_tuples(*_ADD_JOB, [(*job.key, *lineage, *_rest_of(row))])
    tx.memo[JobRow, job.key] = row


def _note_rewritten(tx: Transaction, key: JobKey) -> None:
    """The job is logged when the operation ends, once its status is known."""
    tx.log("job_summary", {key: None})
    tx.tallies[key].rewritten = True


def _forget_old_versions(tx: Transaction, key: JobKey) -> None:
    """The latest stable version is always among those kept, and tagged ones are kept besides."""
    of_job = {"namespace": key[0], "job_id": key[1]}
    column = s.versions.c
    query = sa.select(column.version, column.stable, column.tag).where(_own(s.versions))
    rows = tx.link.records(query.order_by(column.version.desc()), **of_job)
    stable = next((row for row in rows if row.stable), None)
    untagged = sorted((row for row in rows if not row.tag), key=lambda row: row is not stable)
    old = [row.version for row in untagged[KEPT_VERSIONS:]]
    for table in (s.versions, s.sources):
        tx.link.rows_among(
            sa.delete(table).where(_own(table), among(table.c.version)), old, **of_job
        )


def mark_stable(tx: Transaction, key: JobKey, version: int, stable: bool = True) -> None:
    _mark(tx, key, version, stable=stable)


def set_tag(tx: Transaction, key: JobKey, version: int, tag: VersionTag | None) -> None:
    _mark(tx, key, version, tag=pack(tag) if tag else b"")


def _mark(tx: Transaction, key: JobKey, version: int, **marks: object) -> None:
    _note_rewritten(tx, key)
    statement = sa.update(s.versions).where(_own(s.versions), s.versions.c.version == version)
    tx.link.run(statement.values(**marks), namespace=key[0], job_id=key[1])
    tx.forget_job(key)


def save_scaling(tx: Transaction, key: JobKey, event: ScalingEvent) -> None:
    of_job = {"namespace": key[0], "job_id": key[1]}
    tx.log("job_summary", {key: None})
    body = pack(attrs.evolve(event, time=tx.now, create_index=tx.index))
    tx.link.write(sa.insert(s.scalings), [of_job | {"body": body}])
    seq = s.scalings.c.seq
    kept = sa.select(seq).where(_own(s.scalings)).order_by(seq.desc()).limit(KEPT_SCALINGS)
    tx.link.run(sa.delete(s.scalings).where(_own(s.scalings), seq.not_in(kept)), **of_job)


def delete_job(tx: Transaction, job: Job) -> None:
    """Forget a job. Its allocations keep the versions that they run."""
    last = tx.job_row(job.key)
    assert last is not None
    tx.log("job", {job.key: last[:5]}, deleted=True)
    _note_changed(tx, job)
    cancel_deployment(tx, job, stopped=True)
    shift_demand(tx, {(last.demand, b""): 1})
    tx.link.run(sa.delete(s.jobs).where(_THE_JOB), namespace=job.namespace, id=job.id)
    tx.forget_job(job.key)
    for table in (s.sticky_claims, s.versions, s.sources, s.scalings):
        tx.link.run(sa.delete(table).where(_own(table)), namespace=job.namespace, job_id=job.id)
