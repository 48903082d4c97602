"""How a batch job has ended, and each of its elements.

A job's allocations are read once, as it ends. Its row keeps the outcome, which outlives them.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import sqlalchemy as sa

from ...structs import Job
from ...structs.alloc import outcome_of
from ...structs.job import Outcome
from ..db import schema as s
from ..db.link import among, matching
from ..view import View, WritableView
from .alloc_reads import ALLOC_IDS, JobKey, job_rows
from .jobs import JOB_ROWS, save_rows
from .rows import INTERRUPTED, OVERRAN, REPLACED

Element = tuple[str, str, str]
"""One place in a job: a group, an allocation's name and, in a sysbatch job, a node's ID."""


class _Attempt(NamedTuple):
    """The columns of an allocation that say how it ended."""

    seq: int
    spec: bytes
    task_group: str
    name: str
    node_id: str
    desired_status: str
    client_status: str
    flags: int


_ATTEMPTS = sa.select(*s.allocs.c[_Attempt._fields]).where(
    matching(s.allocs, "namespace", "job_id")
)
_STANDING = sa.select(*s.jobs.c["id", "type", "status", "live", "outcome"]).where(
    matching(s.jobs, "namespace"), among(s.jobs.c.id)
)


def element_outcomes(view: View, job: Job) -> dict[Element, Outcome | None]:
    """Say how the latest attempt at each element has ended. One that has succeeded stays so.

    It is None for one that is live. Those that have never been placed are left out.
    """
    found: dict[Element, Outcome | None] = {}
    per_node = job.type.on_every_node
    for _, _, group, name, node_id, desired, client, flags in _attempts_that_count(view, job):
        element = group, name, node_id if per_node else ""
        if found.get(element) is not Outcome.SUCCEEDED:
            marks = bool(flags & INTERRUPTED), bool(flags & OVERRAN)
            found[element] = outcome_of(desired, client, *marks)
    return found


def _attempts_that_count(view: View, job: Job) -> Iterator[_Attempt]:
    """Oldest first. A sysbatch job is done with a node until a version stops what ran there."""
    attempts = _attempts(view, job.key)
    versions = view.specs({each.spec for each in attempts})
    for each in attempts:
        version = versions[each.spec]
        counts = version.job_modify_index == job.job_modify_index
        if job.type.on_every_node:
            stands = version.create_index == job.create_index and each.desired_status == "run"
            counts = (counts or stands) and not each.flags & REPLACED
        if counts:
            yield each


def _attempts(view: View, key: JobKey) -> list[_Attempt]:
    if key not in ALLOC_IDS.entries(view):
        rows = view.link.rows(_ATTEMPTS, namespace=key[0], job_id=key[1])
        return sorted(map(_Attempt._make, rows))
    return [
        _Attempt(
            r.seq, r.spec, r.group, r.name, r.node_id, r.desired_status, r.client_status, r.flags
        )
        for r in job_rows(view, key)
    ]


def job_outcome(view: View, job: Job) -> Outcome:
    """Judge a version that is not stopped, as if nothing more of it would run."""
    ended = element_outcomes(view, job)
    if job.type.on_every_node:
        ran_nowhere = not ended and any(group.count for group in job.groups)
        return Outcome.FAILED if ran_nowhere else _worst(ended.values())
    done = Counter(group for (group, _, _), own in ended.items() if own is Outcome.SUCCEEDED)
    if all(done[group.name] >= group.count for group in job.groups):
        return Outcome.SUCCEEDED
    return _worst([Outcome.CANCELLED, *ended.values()])


def _worst(outcomes: Iterable[Outcome | None]) -> Outcome:
    seen = set(outcomes)
    if Outcome.FAILED in seen:
        return Outcome.FAILED
    return Outcome.SUCCEEDED if seen <= {Outcome.SUCCEEDED} else Outcome.CANCELLED


def outcome_on_saving(view: View, job: Job, before: Job | None) -> str:
    """Return what the row of a new version records. Only a stop decides an outcome in advance."""
    if not (job.stop and job.type.finishes) or job.is_parent:
        return ""
    row = JOB_ROWS.get(view, job.key)
    if row and before and before.groups == job.groups:
        if row.outcome:
            return row.outcome
        if not row.live and job_outcome(view, before) is Outcome.SUCCEEDED:
            return Outcome.SUCCEEDED.value
    return Outcome.CANCELLED.value


def decide_outcome(tx: WritableView, key: JobKey, outcome: Outcome) -> None:
    """Say how a job that this operation has stopped is to end."""
    if (row := JOB_ROWS.get(tx, key)) and row.outcome:
        save_rows(tx, {key: row._replace(outcome=outcome.value)})


class JobStanding(NamedTuple):
    """The columns of a job that say whether it has ended."""

    id: str
    type: str
    status: str
    live: int
    outcome: str


def job_standings(view: View, namespace: str, ids: Collection[str]) -> dict[str, JobStanding]:
    """Say how those of these jobs that exist stand, without decoding any."""
    rows = view.link.rows_among(_STANDING, ids, namespace=namespace)
    return {row[0]: JobStanding._make(row) for row in rows}
