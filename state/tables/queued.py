"""Queued jobs: when a scheduling cycle is due for them, which have changed, and their backoff."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from ...structs.codec.packing import pack_plain, unpack_plain
from ..db import schema as s
from ..db.link import among, matching
from ..times import from_column, to_column
from ..view import View, WritableView
from .alloc_reads import ALLOC_IDS, SELECT_ALLOCS, JobKey, alloc_rows, rows_by_id
from .queries import rows_of_jobs
from .rows import AllocRow
from .settings import list_reservations

PENDING_JOBS, RUNNING_JOBS = "pending_jobs", "running_jobs"
"""Kinds in the change log: the queued jobs whose evaluations, or allocations, were written.

A key of the second has the queue too, after the namespace and the ID.
"""

_QUEUED = sa.select(s.evals.c.namespace, s.evals.c.job_id).where(s.IS_IN_QUEUE)
_ANY_QUEUED = sa.select(sa.exists().where(s.IS_IN_QUEUE))
_LIVE = SELECT_ALLOCS.where(s.IS_BOOKED)
_ALL_LIVE = _LIVE.where(s.IS_HOLDING, sa.func.length(s.allocs.c.charge) > 0)
_LIVE_OF = _LIVE.where(matching(s.allocs, "namespace"), among(s.allocs.c.job_id))


def note_jobs(tx: WritableView, kind: str, keys: Collection[tuple[str, ...]]) -> None:
    """Log that these queued jobs have changed, so that a cycle looks at them."""
    if keys:
        tx.log(kind, dict.fromkeys(keys))
        tx.head["queue_index"] = tx.index


def note_outside_event(tx: WritableView) -> None:
    """Note a change that no cycle caused. It lets a job that backs off evict again."""
    tx.head["outside_index"] = tx.index


def last_outside_event(view: View) -> int:
    """Return the index of the last change that no cycle caused."""
    return max(view.head["outside_index"], view.head["nodes_index"])


def queues_due(view: View) -> datetime | None:
    """Return when a cycle is due: a time long past, if anything has changed since the last."""
    head = view.head
    if not head["queue_index"]:
        return None
    changed = max(head["queue_index"], head["capacity_event_index"], last_outside_event(view))
    if changed > head["cycle_index"]:
        if view.link.value(_ANY_QUEUED) or list_reservations(view):
            return from_column(0)
        return None
    return from_column(head["next_cycle_at"]) if head["next_cycle_at"] else None


def mark_queues_served(tx: WritableView, index: int, again_at: datetime | None) -> None:
    """Record that nothing could be done at an index, and would not be before a time."""
    tx.head["cycle_index"] = index
    tx.head["next_cycle_at"] = to_column(again_at) if again_at else 0


def changed_jobs(view: View, kind: str, since: int) -> set[Any]:
    """Return the keys that were logged under one of the two kinds after an index."""
    return set(view.logged_keys(kind, since))


def pending_jobs(view: View) -> set[JobKey]:
    """Return the queued jobs that have an open evaluation."""
    return set(view.link.rows(_QUEUED))


def live_rows(view: View, keys: Collection[JobKey] | None) -> list[AllocRow]:
    """List the allocations that queues are charged for: of these jobs, or with None, of all."""
    known = ALLOC_IDS.entries(view)
    if keys is None:
        rows = alloc_rows(view, view.link.rows(_ALL_LIVE))
    elif all(key in known for key in keys):
        rows = rows_by_id(view, [each for key in keys for each in known[key]]).values()
    else:
        rows = alloc_rows(view, rows_of_jobs(view, _LIVE_OF, keys))
    return [row for row in rows if row.job.queue and not row.terminal]


_FIRST_BACKOFF, _LONGEST_BACKOFF = timedelta(seconds=30), timedelta(minutes=10)
_SHORT_RUN = timedelta(minutes=1)
_LONGEST_REST = timedelta(hours=1)


class Backoff(NamedTuple):
    """How long a queued job must refrain from evicting, and from borrowing."""

    has_evicted: bool = False
    """Since it was last evicted itself."""
    strikes: int = 0
    """How often it was evicted after evicting."""
    barred_index: int = 0
    barred_until: datetime | None = None
    """It may evict again once this has passed, and an outside event has followed that index."""
    reclaims: int = 0
    """How many times it was reclaimed, with only short runs in between."""
    rests_until: datetime | None = None
    """Till then it borrows nothing that a busy queue below its share is waiting for."""

    @classmethod
    def of(cls, body: bytes) -> "Backoff":
        return cls(*unpack_plain(body)) if body else _NONE

    @property
    def body(self) -> bytes:
        return b"" if self == _NONE else pack_plain(self)

    def evicted(self, index: int, now: datetime) -> "Backoff":
        if not self.has_evicted:
            return self
        until = now + min(_FIRST_BACKOFF * 2 ** min(self.strikes, 16), _LONGEST_BACKOFF)
        strikes = self.strikes + 1
        return self._replace(
            has_evicted=False, strikes=strikes, barred_index=index, barred_until=until
        )

    def reclaimed(self, started: datetime, now: datetime) -> "Backoff":
        times = self.reclaims + 1 if now - started < _SHORT_RUN else 1
        # Jobs whose rests end in the same minute can share an equivalence class.
        until = (now + _LONGEST_REST).replace(second=0, microsecond=0) if times > 1 else None
        return self._replace(reclaims=times, rests_until=until)


_NONE = Backoff()
