"""A job's allocations in brief: enough to tell which of them are worth reading."""

import attrs
import sqlalchemy as sa

from ...structs import Job
from ...structs.alloc import ClientStatus, DesiredStatus, Phase
from ..db import schema as s
from ..db.link import Row, matching
from ..view import View, WritableView
from .alloc_reads import SELECT_ALLOCS, JobKey, alloc_rows
from .jobs import JOB_ROWS
from .rows import AllocRow

_STATE = s.allocs.c["spec", "task_group", "desired_status", "client_status", "phase", "flags"]
_WRITTEN_SINCE = (
    matching(s.allocs, "namespace", "job_id"),
    s.allocs.c.phase.in_([*map(int, Phase)]),  # which the index has before the next
    s.allocs.c.modify_index > sa.bindparam("the_since"),
)
_CHANGED = sa.select(*s.allocs.c["modify_index", "seq", "name", "node_id"], *_STATE).where(
    *_WRITTEN_SINCE
)
_CHANGED_ROWS = SELECT_ALLOCS.where(*_WRITTEN_SINCE)


@attrs.frozen(eq=False)
class AllocState:
    """The fields of an `AllocRow` that many allocations of a job have in common."""

    job: Job
    group: str
    desired_status: DesiredStatus
    client_status: ClientStatus
    phase: int
    flags: int
    terminal: bool


Stored = AllocRow | AllocState
"""One allocation, or all that are in one state."""
Brief = tuple[int, str, str, AllocState]
"""An allocation's row number, name, node ID and state."""


class AllocFeed:
    """Follows one job's allocations. Each `read` gives those that were written since the last."""

    def __init__(self, view: View, key: JobKey) -> None:
        self._key, self._collected_index = key, view.head["collected_index"]
        self._collected = (row := JOB_ROWS.get(view, key)) and row.collected
        self._since = self._newest = -1
        self.states: dict[Row, AllocState] = {}

    def read(self, view: View) -> list[Brief]:
        namespace, job_id = self._key
        rows = view.link.rows(_CHANGED, namespace=namespace, job_id=job_id, since=self._since)
        self._newest = max(self._newest, max(rows)[0]) if rows else self._newest
        # An operation that is under way may write more at its index.
        self._since = min(self._newest, view.index - isinstance(view, WritableView))
        known = self.states.get
        return [(r[1], r[2], r[3], known(r[4:]) or self._state(view, r[4:])) for r in rows]

    def can_read(self, view: View) -> bool:
        if self._collected_index == view.head["collected_index"]:
            return True
        self._collected_index, row = view.head["collected_index"], JOB_ROWS.get(view, self._key)
        if row is None or row.collected != self._collected:
            return False
        # A job's row does not count what was collected of a purged job with its ID.
        created = view.spec(row.spec).create_index
        return all(each.job.create_index == created for each in self.states.values())

    def _state(self, view: View, columns: Row) -> AllocState:
        spec, group, desired, client, phase, flags = columns
        statuses = DesiredStatus(desired), ClientStatus(client)
        state = AllocState(view.spec(spec), group, *statuses, phase, flags, phase != Phase.BOOKED)
        return self.states.setdefault(columns, state)


def alloc_feed(view: View, key: JobKey) -> AllocFeed:
    """Start to follow a job's allocations."""
    return AllocFeed(view, key)


def continues(view: View, feed: AllocFeed) -> bool:
    """Say whether a feed can go on at a later index. It cannot tell of deletions."""
    return feed.can_read(view)


def changed_allocs(view: View, feed: AllocFeed) -> list[Brief]:
    """List the allocations that were written since a feed was last read. Some may come twice."""
    return feed.read(view)


def job_rows_since(view: View, key: JobKey, since: int) -> list[AllocRow]:
    """List a job's allocations that were written after an index, oldest first."""
    rows = view.link.rows(_CHANGED_ROWS, namespace=key[0], job_id=key[1], since=since)
    return alloc_rows(view, rows)
