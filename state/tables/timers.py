"""Things that are to happen at a set time. They live in the store, so a restart loses none."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from ..db import schema as s
from ..db.link import among, matching
from ..snapshot import Snapshot
from ..transaction import Transaction

_SET = s.upsert(s.timers)
_CANCEL = sa.delete(s.timers).where(matching(s.timers, "kind"), among(s.timers.c.key))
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

AT_ONCE = s.from_column(0)
"""A due time for work that the present `settle` is to do, even if it is already under way."""


class Timer(NamedTuple):
    kind: str
    key: str
    due: datetime


def set_timers(tx: Transaction, kind: str, due: Mapping[str, datetime]) -> None:
    tx.link.write(
        _SET, [{"kind": kind, "key": key, "due_at": s.to_column(at)} for key, at in due.items()]
    )


def cancel_timers(tx: Transaction, kind: str, keys: Collection[str]) -> None:
    tx.link.rows_among(_CANCEL, keys, kind=kind)


def take_timers(tx: Transaction, kind: str, keys: Collection[str], now: datetime) -> list[Timer]:
    """Remove those of these that are still due, and return them earliest first."""
    rows = tx.link.rows_among(_STILL_DUE, keys, kind=kind, now=s.to_column(now))
    cancel_timers(tx, kind, [key for _, key, _ in rows])
    timers = (Timer(kind, key, s.from_column(due_at)) for _, key, due_at in rows)
    return sorted(timers, key=lambda timer: (timer.due, timer.key))


def postpone_timers(tx: Transaction, kind: str, until: datetime) -> None:
    """Let none of a kind fire before a time."""
    early = (s.timers.c.kind == kind) & (s.timers.c.due_at < s.to_column(until))
    tx.link.run(sa.update(s.timers).where(early).values(due_at=s.to_column(until)))


def due_timers(snapshot: Snapshot, now: datetime, *, heartbeats: bool | None = None) -> list[Timer]:
    """List what is due, earliest first: all of it, only the heartbeats, or only the deadlines."""
    rows = snapshot.link.rows(_DUE_OF[heartbeats], now=s.to_column(now))
    return [Timer(kind, key, s.from_column(due_at)) for kind, key, due_at in rows]


def next_timer_due(snapshot: Snapshot) -> datetime | None:
    return _time(snapshot.link.value(_NEXT_DUE))


def next_timer_after(snapshot: Snapshot, now: datetime) -> datetime | None:
    return _time(snapshot.link.value(_NEXT_AFTER, now=s.to_column(now)))


def first_overdue_deadline(snapshot: Snapshot, now: datetime) -> datetime | None:
    return _time(snapshot.link.value(_FIRST_DEADLINE, now=s.to_column(now)))


def any_timer(snapshot: Snapshot, kind: str) -> bool:
    return snapshot.link.value(_ANY, kind=kind) is not None


def _time(due_at: int | None) -> datetime | None:
    return None if due_at is None else s.from_column(due_at)
