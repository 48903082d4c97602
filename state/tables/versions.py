"""A job's versions: storing a new one, marking and tagging them, and reading those kept."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from ...structs import Job, JobSource
from ...structs.codec.essence import is_destructive
from ...structs.codec.packing import pack, pack_plain
from ...structs.errors import NotFound, brief
from ...structs.faults import suggest
from ...structs.frozen import EMPTY, FrozenDict, amended
from ...structs.job import JobStatus, JobType, Outcome, VersionTag
from ...structs.validation.typecheck import require_type
from ..db import schema as s
from ..db.link import among, matching
from ..view import View, WritableView
from .alloc_reads import JobKey, is_unplaced
from .deployments import LATEST_DEPLOYMENTS, cancel_deployment
from .jobs import JOB_ROWS, JobRow, get_job, jobs_from, marked, note_changed, save_rows
from .outcomes import outcome_on_saving
from .queries import first, of_the_job, text
from .residents import note_rules
from .rows import base_of, pack_spec

_VERSION = s.versions.c
KEPT_VERSIONS = 6
Rerun = Literal["changed", "failed", "all"]
"""Which of a batch job's ended elements a new version runs again, at the least."""
_LINEAGE = ("parent_id", "dispatched", "payload", "idempotency_token", "held")
_UNMARKED = {"status": JobStatus.PENDING, "outcome": None, "stable": False, "tag": None}
_LIVE = sa.select(sa.func.count()).where(of_the_job(s.allocs), s.IS_BOOKED)
_VERSIONS = (
    sa.select(_VERSION.spec, sa.literal("pending"), sa.literal(0), _VERSION.stable, _VERSION.tag)
    .add_columns(sa.literal(""))
    .where(of_the_job(s.versions))
    .order_by(_VERSION.version.desc())
)
_BY_NUMBER, _BY_TAG = (_VERSIONS.where(matching(s.versions, n)) for n in ("version", "tag_name"))
_MARKS = _BY_TAG.with_only_columns(*_VERSION["version", "stable"])
_ANY_LATER_STABLE = sa.select(
    sa.exists().where(
        of_the_job(s.versions), _VERSION.version > sa.bindparam("the_version"), _VERSION.stable
    )
)
_ANY_TAG = sa.select(sa.exists().where(of_the_job(s.versions), sa.func.length(_VERSION.tag) > 0))
_MARK = sa.update(s.versions).where(of_the_job(s.versions), matching(s.versions, "version"))
_FORGET = [sa.delete(t).where(of_the_job(t), among(t.c.version)) for t in (s.versions, s.sources)]
_SOURCE = sa.select(s.sources.c.body).where(of_the_job(s.sources), matching(s.sources, "version"))
_ADD_VERSION = sa.insert(s.versions), tuple(_VERSION.keys())
_SAVE_SPEC = s.upsert(s.specs), ("ref", "unused_index", "body")
_SAVE_SOURCE = s.upsert(s.sources), tuple(s.sources.c.keys())


def job_versions(view: View, job_id: str, *, namespace: str = "default") -> list[Job]:
    """List a job's versions that are kept, newest first."""
    current = get_job(view, job_id, namespace=namespace)
    rows = view.link.rows(_VERSIONS, namespace=namespace, job_id=job_id)
    return [current, *jobs_from(view, rows)]


def find_version(view: View, job: Job, version: int | str) -> Job | None:
    """Return a version that is kept of a stored job, by its number or its tag, or None."""
    if version == job.version or (job.tag and version == job.tag.name):
        return job
    of_job, rows = {"namespace": job.namespace, "job_id": job.id}, []
    if isinstance(version, str) and version:
        rows = view.link.rows(_BY_TAG, tag_name=text(version), **of_job)
    elif isinstance(version, int) and 0 <= version < job.version:
        rows = view.link.rows(_BY_NUMBER, version=version, **of_job)
    return next(iter(jobs_from(view, rows)), None)


def get_version(view: View, job: Job, version: int | str) -> Job:
    """Return a version as `find_version` does, or raise NotFound with those that there are."""
    if found := find_version(view, job, version):
        return found
    kept = job_versions(view, job.id, namespace=job.namespace)
    if isinstance(version, str):
        hint = suggest(version, (each.tag.name for each in kept if each.tag))
        raise NotFound(
            f'job "{job.id}" has no version tagged "{brief(version)}"{hint}',
            "version",
            version,
            job.namespace,
        )
    numbers = brief(", ".join(str(each.version) for each in reversed(kept)))
    raise NotFound(
        f'job "{job.id}" has no version {version}; it has {numbers}',
        "version",
        str(version),
        job.namespace,
    )


def has_tag(view: View, job: Job) -> bool:
    """Whether any version of a stored job is tagged."""
    of_job = {"namespace": job.namespace, "job_id": job.id}
    return bool(job.tag or (job.version and view.link.value(_ANY_TAG, **of_job)))


def job_source(
    view: View, job_id: str, version: int, *, namespace: str = "default"
) -> JobSource | None:
    """Return the file that a version came from, or None if it was submitted without one."""
    require_type(version, int, "the version")
    of_job = {"namespace": text(namespace), "job_id": text(job_id)}
    return first(view, _SOURCE, JobSource, version=version, **of_job)


def next_version(
    current: Job | None, job: Job, index: int, now: datetime, rerun: Rerun = "changed"
) -> Job:
    """Return the job as the operation at an index would store it."""
    return amended(
        job,
        version=current.version + 1 if current else 0,
        **_UNMARKED,
        submit_time=now,
        create_index=current.create_index if current else index,
        modify_index=index,
        job_modify_index=index,
        same_since=_same_since(current, job) if current and rerun != "all" else EMPTY,
        resumes_index=_resumed_index(current, job) if current and rerun == "changed" else 0,
        **{name: getattr(current, name) for name in _LINEAGE} if current else {},
    )


def _same_since(current: Job, job: Job) -> Mapping[str, int]:
    """Say, for each group whose tasks stay the same, since which version they have been."""
    if job.type is not JobType.BATCH or (job.gang and not _has_succeeded_as(current, job)):
        return EMPTY
    same = (group.name for group in job.groups if not is_destructive(current, job, group.name))
    since = FrozenDict({name: current.same_since.get(name, current.version) for name in same})
    return EMPTY if job.gang and len(since) < len(job.groups) else since


def _resumed_index(current: Job, job: Job) -> int:
    """Give the index of the run that a batch job goes on with, or 0 if it starts another."""
    if job.type is not JobType.BATCH or job.stop or current.stop or current.status == "dead":
        return 0
    is_new_work = all(is_destructive(current, job, group.name) for group in job.groups)
    return 0 if is_new_work else current.run_index


def _has_succeeded_as(current: Job, gang: Job) -> bool:
    """A gang's members need each other, so it inherits the success of all of them or of none."""
    counts = [{group.name: group.count for group in each.groups} for each in (current, gang)]
    has_inherited = bool(current.gang and current.same_since)
    return counts[0] == counts[1] and (current.outcome is Outcome.SUCCEEDED or has_inherited)


def _fixed(job: Job) -> Job:
    """Return a version without what may change while it stays."""
    return amended(job, **_UNMARKED, modify_index=job.job_modify_index)


def save_spec(tx: WritableView, job: Job) -> bytes:
    """Keep a job version for as long as anything refers to it, and return its digest."""
    if row := JOB_ROWS.get(tx, job.key):
        present = tx.spec(row.spec)
        if present is job or vars(present) == vars(_fixed(job)):
            return row.spec
    return _add_spec(tx, _fixed(job), row)


def _add_spec(tx: WritableView, fixed: Job, present: JobRow | None) -> bytes:
    """Store a version. A child's is stored as what differs from its parent's at its launch."""
    note_rules(tx, fixed)
    source = fixed.parent_id and (present or JOB_ROWS.get(tx, (fixed.namespace, fixed.parent_id)))
    if source:
        ref, body = pack_spec(fixed, base := base_of(source.spec), tx.spec(base))
    else:
        ref, body = pack_spec(fixed)
    tx.link.write_tuples(*_SAVE_SPEC, [(ref, None, body)])
    tx.remember_spec(ref, fixed, len(body))
    return ref


def save_job(
    tx: WritableView, job: Job, source: JobSource | None = None, rerun: Rerun = "changed"
) -> Job:
    """Store a new version, even if it equals the last. That cancels the last one's deployment."""
    row = JOB_ROWS.get(tx, key := job.key)
    current = row and marked(tx.spec(row.spec), row)
    job = next_version(current, job, tx.index, tx.now, rerun)
    outcome = outcome_on_saving(tx, job, current)
    _note_rewritten(tx, key)
    note_changed(tx, job, current)
    ref = _add_spec(tx, job, row)
    if source:
        tx.link.write_tuples(*_SAVE_SOURCE, [(*key, job.version, pack(source))])
    if not (row and current):
        save_rows(tx, {key: _new_row(tx, job, ref, outcome)})
        if not job.type.finishes:
            LATEST_DEPLOYMENTS.put(tx, {(*key, job.create_index): None})
        return job
    marks = row.stable, row.tag, current.tag.name if current.tag else ""
    tx.link.write_tuples(*_ADD_VERSION, [(*key, current.version, row.spec, *marks)])
    row = row._replace(spec=ref, stable=False, tag=b"", outcome=outcome, type=str(job.type))
    save_rows(tx, {key: row})
    cancel_deployment(tx, current, stopped=job.stop)
    if job.version >= KEPT_VERSIONS:
        _forget_old_versions(tx, key)
    return job


def amend_job(tx: WritableView, job: Job, **fields: Any) -> Job:
    """Change what the store has added to a job's present version, without making a new one."""
    row, after = JOB_ROWS.get(tx, job.key), amended(job, **fields)
    assert row is not None
    _note_rewritten(tx, job.key)
    note_changed(tx, after)
    save_rows(tx, {job.key: row._replace(spec=_add_spec(tx, _fixed(after), row))})
    return after


def _new_row(tx: WritableView, job: Job, ref: bytes, outcome: str) -> JobRow:
    """Make a new job's row. Its status and its counts are put right when the operation ends."""
    if not is_unplaced(tx, job.key):
        tx.tallies[job.key].live = tx.link.value(_LIVE, namespace=job.namespace, job_id=job.id)
    names = job.namespace, job.id, str(job.type), job.parent_id, job.idempotency_token
    summary = pack_plain({group.name: {} for group in job.groups})
    return JobRow(ref, "pending", tx.index, False, b"", outcome, *names, tx.time, summary)


def _note_rewritten(tx: WritableView, key: JobKey) -> None:
    """Have the job logged when the operation ends, once its status is known."""
    tx.log("job_summary", {key: None})
    tx.tallies[key].rewritten = True


def _forget_old_versions(tx: WritableView, key: JobKey) -> None:
    """Keep the latest few, always with the latest stable one, and the tagged ones besides."""
    of_job = {"namespace": key[0], "job_id": key[1]}
    untagged = tx.link.rows(_MARKS, tag_name="", **of_job)
    room, kept = KEPT_VERSIONS - 1, [version for version, _ in untagged]  # the present one is too
    stable = next((version for version, is_stable in untagged if is_stable), None)
    if stable in kept[room:] and not tx.link.value(_ANY_LATER_STABLE, version=stable, **of_job):
        kept.sort(key=lambda version: version != stable)
    for statement in _FORGET:
        tx.link.rows_among(statement, kept[room:], **of_job)


def mark_stable(tx: WritableView, key: JobKey, version: int, stable: bool = True) -> None:
    """Mark a version as one to revert to, or unmark it."""
    _mark(tx, key, version, stable=stable)


def set_tag(tx: WritableView, key: JobKey, version: int, tag: VersionTag | None) -> None:
    """Tag a version, or with None, take its tag off."""
    _mark(tx, key, version, tag=pack(tag) if tag else b"", tag_name=tag.name if tag else "")


def _mark(tx: WritableView, key: JobKey, version: int, **marks: Any) -> None:
    _note_rewritten(tx, key)
    if (row := JOB_ROWS.get(tx, key)) and tx.spec(row.spec).version == version:
        marks.pop("tag_name", None)
        save_rows(tx, {key: row._replace(**marks)})
    else:
        which = {"the_namespace": key[0], "the_job_id": key[1], "the_version": version}
        tx.link.write(_MARK, [marks | which])
