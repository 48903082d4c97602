"""How a batch job has ended, and each of its elements.

A job's allocations are read once, as it ends. Its row keeps the outcome, which outlives them.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from operator import attrgetter, itemgetter
from typing import NamedTuple

import attrs
import sqlalchemy as sa

from ...structs import Job
from ...structs.alloc import name_index, outcome_of
from ...structs.job import Outcome
from ..db import schema as s
from ..db.link import Row, among, matching
from ..view import View, WritableView
from .alloc_reads import ALLOC_IDS, SELECT_ALLOCS, JobKey, alloc_rows, job_rows
from .jobs import JOB_ROWS, save_rows
from .rows import CANCELLED, INTERRUPTED, OVERRAN, REPLACED, TIMED_OUT, AllocRow

Element = tuple[str, str, str]
"""One place in a job: a group, an allocation's name and, in a sysbatch job, a node's ID."""


@attrs.frozen(eq=False)
class AttemptState:
    """What many of a job's allocations have in common, and what that says of their elements."""

    group: str
    outcome: Outcome | None
    """None while they are live."""
    end: float
    """None of them counts from this index on."""


ElementEnding = tuple[AttemptState, int]
"""The state and the row number of the allocation that decides an element."""
_STATE = "spec", "task_group", "desired_status", "client_status", "flags"
_ATTEMPTS = sa.select(*s.allocs.c["seq", "name", "node_id", *_STATE]).where(
    matching(s.allocs, "namespace", "job_id")
)
_COLUMNS_OF = attrgetter("seq", "name", "node_id", "spec", "group", *_STATE[2:])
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
    states: dict[Row, AttemptState] = {}
    per_node, succeeded = job.type.on_every_node, Outcome.SUCCEEDED
    for row in _attempts(view, job.key):
        if (state := states.get(row[3:])) is None:
            state = states[row[3:]] = _judged(job, view.spec(row[3]), *row[4:])
        if name_index(row[1]) < state.end:
            earlier = found.get(element := (state.group, row[1], row[2] if per_node else ""))
            if not (earlier and earlier[0].outcome is succeeded):
                found[element] = state, row[0]
    return found


def _judged(
    job: Job, version: Job, group: str, desired: str, client: str, flags: int
) -> AttemptState:
    too_slow = bool(flags & (OVERRAN | TIMED_OUT))
    outcome = outcome_of(desired, client, bool(flags & INTERRUPTED), too_slow)
    if job.type.on_every_node:
        end = math.inf if _counts_on_node(job, version, desired, flags) else 0
    elif (own := job.group(group)) and job.inherits(version, group):
        end = math.inf if job.gang else own.count  # a gang's members need not have the lowest
    else:
        end = 0
    return AttemptState(group, outcome, end)


def _counts_on_node(job: Job, version: Job, desired: str, flags: int) -> bool:
    """A sysbatch job is done with a node until a version stops what ran there."""
    is_present = version.job_modify_index == job.job_modify_index
    stands = version.create_index == job.create_index and desired == "run"
    return (is_present or stands) and not flags & REPLACED


def cancelled_rows(view: View, key: JobKey) -> list[AllocRow]:
    """List a job's allocations whose elements a user has ended."""
    return alloc_rows(view, view.link.rows(_CANCELLED, namespace=key[0], job_id=key[1]))


def _attempts(view: View, key: JobKey) -> list[Row]:
    """Oldest first."""
    if key not in ALLOC_IDS.entries(view):
        return sorted(view.link.rows(_ATTEMPTS, namespace=key[0], job_id=key[1]), key=itemgetter(0))
    return [*map(_COLUMNS_OF, job_rows(view, key))]


def job_outcome(view: View, job: Job) -> Outcome:
    """Judge a version that is not stopped, as if nothing more of it would run."""
    ended = {element: own.outcome for element, (own, _) in element_endings(view, job).items()}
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
