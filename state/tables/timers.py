"""Things that are to happen at a set time. They live in the store, so a restart loses none."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from ...structs import Job
from ...structs.errors import Fault, warn
from ...structs.syntax.cron import next_launch
from ..db import schema as s
from ..db.link import among, matching
from ..times import from_column, to_column
from ..view import View, WritableView
from .alloc_reads import JobKey

_SET = s.upsert(s.timers), ("kind", "key", "due_at")
_CANCEL = sa.delete(s.timers).where(matching(s.timers, "kind"), among(s.timers.c.key))
_DROP_KINDS = sa.delete(s.timers).where(among(s.timers.c.kind))
_DUE = (
    sa.select(s.timers)
    .where(s.timers.c.due_at <= sa.bindparam("the_now"))
    .order_by(s.timers.c.due_at, s.timers.c.kind, s.timers.c.key)
)
_STILL_DUE = _DUE.where(matching(s.timers, "kind"), among(s.timers.c.key)).order_by(None)
_NEXT_DUE = sa.select(sa.func.min(s.timers.c.due_at))
_NEXT_AFTER = _NEXT_DUE.where(s.timers.c.due_at > sa.bindparam("the_now"))
_ANY = sa.select(s.timers.c.due_at).where(matching(s.timers, "kind")).limit(1)

HEARTBEAT = "heartbeat"
"""The one kind that is not fired just because it is due. All the others are deadlines."""
# Compared as an expression, so that the index of due times is used and not that of kinds.
_IS_HEARTBEAT = s.timers.c.kind.concat("") == HEARTBEAT
_DUE_OF = {None: _DUE, True: _DUE.where(_IS_HEARTBEAT), False: _DUE.where(~_IS_HEARTBEAT)}
_FIRST_DEADLINE = _DUE_OF[False].with_only_columns(s.timers.c.due_at).limit(1)

AT_ONCE = from_column(0)
"""A due time for work that the present `settle` is to do, even if it is already under way."""


class Timer(NamedTuple):
    """Something that is due at a time. Its kind says what the key names."""

    kind: str
    key: str
    due: datetime


def set_timers(tx: WritableView, kind: str, due: Mapping[str, datetime]) -> None:
    """Set or move timers of one kind, by key."""
    if due:
        tx.link.write_tuples(*_SET, [(kind, key, to_column(at)) for key, at in due.items()])


def cancel_timers(tx: WritableView, kind: str, keys: Collection[str]) -> None:
    """Delete timers of one kind."""
    if keys:
        tx.link.rows_among(_CANCEL, keys, kind=kind)


def drop_timers(tx: WritableView, kinds: Collection[str]) -> None:
    """Delete every timer of these kinds."""
    tx.link.rows_among(_DROP_KINDS, kinds)


def take_timers(tx: WritableView, kind: str, keys: Collection[str], now: datetime) -> list[Timer]:
    """Remove those of these that are still due, and return them earliest first."""
    rows = tx.link.rows_among(_STILL_DUE, keys, kind=kind, now=to_column(now))
    cancel_timers(tx, kind, [key for _, key, _ in rows])
    timers = (Timer(kind, key, from_column(due_at)) for _, key, due_at in rows)
    return sorted(timers, key=lambda timer: (timer.due, timer.key))


def postpone_timers(tx: WritableView, kind: str, until: datetime) -> None:
    """Let none of a kind fire before a time."""
    early = (s.timers.c.kind == kind) & (s.timers.c.due_at < to_column(until))
    tx.link.run(sa.update(s.timers).where(early).values(due_at=to_column(until)))


def due_timers(view: View, now: datetime, *, heartbeats: bool | None = None) -> list[Timer]:
    """List what is due, earliest first: all of it, only the heartbeats, or only the deadlines."""
    rows = view.link.rows(_DUE_OF[heartbeats], now=to_column(now))
    return [Timer(kind, key, from_column(due_at)) for kind, key, due_at in rows]


def next_timer_due(view: View) -> datetime | None:
    """Return when the first timer is due. It is not cached, as setting one may take no index."""
    return view.link.time(_NEXT_DUE)


def next_timer_after(view: View, now: datetime) -> datetime | None:
    """Return when the first timer is due that is not due yet."""
    return view.link.time(_NEXT_AFTER, now=to_column(now))


def first_overdue_deadline(view: View, now: datetime) -> datetime | None:
    """Return the time of the first overdue timer that is not a heartbeat's."""
    return view.link.time(_FIRST_DEADLINE, now=to_column(now))


def any_timer(view: View, kind: str) -> bool:
    """Whether any timer of a kind is set."""
    return view.link.value(_ANY, kind=kind) is not None


LAUNCH_TIMER = "periodic"


def schedule(tx: WritableView, job: Job) -> None:
    """Set the timer for a job's next launch. A parameterized one has none until dispatched."""
    launches = job.periodic and not (job.stop or job.parameterized)
    if launches and job.periodic and (due := next_launch(job.periodic, tx.now)):
        set_timers(tx, LAUNCH_TIMER, {"/".join(job.key): due})
        return
    unschedule(tx, job)
    if launches and job.periodic and job.periodic.enabled:
        warn(f'job "{job.id}"', [Fault("periodic", "will never launch: all its times have passed")])


def unschedule(tx: WritableView, job: Job) -> None:
    """Cancel a job's next launch."""
    if job.periodic:
        cancel_timers(tx, LAUNCH_TIMER, ["/".join(job.key)])


def job_of(timer: Timer) -> JobKey:
    """Return the job that a timer launches. A namespace's name holds no slash."""
    namespace, _, job_id = timer.key.partition("/")
    return namespace, job_id
