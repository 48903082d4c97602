"""The jobs that garbage collection has removed. Of several with one ID, only the last is kept."""

from collections.abc import Sequence

import sqlalchemy as sa

from ....structs import Job, Outcome
from ....structs.codec.packing import pack
from ....structs.ledger import PastJob
from ...db import schema as s
from ...db.link import matching
from ...times import from_column, to_column
from ...view import View, WritableView
from ..alloc_reads import JobKey
from ..jobs import JOB_ROWS, unpack_summary
from ..queries import first, found
from ..rows import AllocRow
from ..versions import job_versions

_THE_JOB = matching(s.past_jobs, "namespace", "id")
_FIND = sa.select(s.past_jobs.c.body).where(_THE_JOB)
_FORGET = sa.delete(s.past_jobs).where(_THE_JOB)
_SAVE = s.upsert(s.past_jobs), ("namespace", "id", "end_time", "body")


def find_past_job(view: View, key: JobKey) -> PastJob | None:
    """Return what is kept of a collected job, or None. A stored job may have taken its ID since."""
    return first(view, _FIND, PastJob, namespace=key[0], id=key[1])


def save_past_job(tx: WritableView, job: Job, allocs: Sequence[AllocRow]) -> None:
    """Keep the record of a dead job that is about to be collected with these allocations."""
    row = found(JOB_ROWS.get(tx, job.key), "job", job.id, job.namespace)
    own = [each for each in allocs if each.job.create_index == job.create_index]
    versions = job_versions(tx, job.id, namespace=job.namespace) if job.version else [job]
    end_time = from_column(row.modify_time)
    if own and job.outcome in (Outcome.SUCCEEDED, Outcome.FAILED):  # a later stop is no end
        end_time = min(end_time, max(each.modify_time for each in own))
    past = PastJob(
        id=job.id,
        namespace=job.namespace,
        type=job.type,
        user=job.user,
        queue=job.queue,
        priority=job.priority,
        outcome=job.outcome,
        summary=unpack_summary(row.summary),
        submit_time=versions[-1].submit_time,
        start_time=min((each.create_time for each in own), default=None),
        end_time=end_time,
        create_index=job.create_index,
    )
    tx.link.write_tuples(*_SAVE, [(*job.key, to_column(end_time), pack(past))])


def forget_past_job(tx: WritableView, key: JobKey) -> None:
    """Drop a collected job's record, which would otherwise answer for a purged namesake."""
    tx.link.run(_FORGET, namespace=key[0], id=key[1])
