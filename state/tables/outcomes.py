"""How a batch job has ended, and each of its elements.

A job's allocations are read once, as it ends. Its row keeps the outcome, which outlives them.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import NamedTuple

import sqlalchemy as sa

from ...structs import Job
from ...structs.alloc import name_index, outcome_of
from ...structs.job import Outcome
from ..db import schema as s
from ..db.link import among, matching
from ..view import View, WritableView
from .alloc_reads import ALLOC_IDS, SELECT_ALLOCS, JobKey, alloc_rows, job_rows
from .jobs import JOB_ROWS, save_rows
from .rows import CANCELLED, INTERRUPTED, OVERRAN, REPLACED, TIMED_OUT, AllocRow

Element = tuple[str, str, str]
"""One place in a job: a group, an allocation's name and, in a sysbatch job, a node's ID."""
ElementEnding = tuple[Outcome | None, int]
"""An element's outcome, or None while it is live, and the row number of that allocation."""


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
_CANCELLED = SELECT_ALLOCS.where(
    matching(s.allocs, "namespace", "job_id"), s.allocs.c.flags.bitwise_and(CANCELLED) != 0
)
_STANDING = sa.select(*s.jobs.c["id", "type", "status", "live", "outcome"]).where(
    matching(s.jobs, "namespace"), among(s.jobs.c.id)
)


def element_endings(view: View, job: Job) -> dict[Element, ElementEnding]:
    """Say how the latest attempt at each element has ended. One that has succeeded stays so.

    Those that have never been placed are left out.
    """
    found: dict[Element, ElementEnding] = {}
    per_node, final = job.type.on_every_node, set[Element]()
    judged = cache(_judged)
    for seq, _, group, name, node_id, desired, client, flags in _attempts_that_count(view, job):
        if (element := (group, name, node_id if per_node else "")) not in final:
            found[element] = (outcome := judged(desired, client, flags)), seq
            if outcome is Outcome.SUCCEEDED:
                final.add(element)
    return found


def _judged(desired: str, client: str, flags: int) -> Outcome | None:
    too_slow = bool(flags & (OVERRAN | TIMED_OUT))
    return outcome_of(desired, client, bool(flags & INTERRUPTED), too_slow)


def _attempts_that_count(view: View, job: Job) -> Iterator[_Attempt]:
    """Oldest first."""
    attempts = _attempts(view, job.key)
    versions = view.specs({each.spec for each in attempts})
    if job.type.on_every_node:
        return (each for each in attempts if _counts_on_node(job, versions[each.spec], each))

    @cache
    def end(spec: bytes, name: str) -> float:
        """No index from here on counts. A gang's members need not have the lowest."""
        if not ((group := job.group(name)) and job.inherits(versions[spec], name)):
            return 0
        return math.inf if job.gang else group.count

    return (each for each in attempts if name_index(each.name) < end(each.spec, each.task_group))


def _counts_on_node(job: Job, version: Job, attempt: _Attempt) -> bool:
    """A sysbatch job is done with a node until a version stops what ran there."""
    is_present = version.job_modify_index == job.job_modify_index
    stands = version.create_index == job.create_index and attempt.desired_status == "run"
    return (is_present or stands) and not attempt.flags & REPLACED


def cancelled_rows(view: View, key: JobKey) -> list[AllocRow]:
    """List a job's allocations whose elements a user has ended."""
    return alloc_rows(view, view.link.rows(_CANCELLED, namespace=key[0], job_id=key[1]))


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
    ended = {element: own for element, (own, _) in element_endings(view, job).items()}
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
