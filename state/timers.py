"""Things that are to happen at a set time. They live in the store, so a restart loses none."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from . import schema as s
from .link import among, matching
from .snapshot import Snapshot
from .transaction import Transaction

_SET = s.upsert(s.timers)
_CANCEL = sa.delete(s.timers).where(matching(s.timers, "kind"), among(s.timers.c.key))
_DUE = (
    sa.select(s.timers)
    .where(s.timers.c.due_at <= sa.bindparam("the_now"))
    .order_by(s.timers.c.due_at, s.timers.c.kind, s.timers.c.key)
)
_STILL_DUE = _DUE.where(matching(s.timers, "kind"), among(s.timers.c.key)).order_by(None)
_NEXT_DUE = sa.select(sa.func.min(s.timers.c.due_at))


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


def due_timers(snapshot: Snapshot, now: datetime) -> list[Timer]:
    """Earliest first."""
    rows = snapshot.link.rows(_DUE, now=s.to_column(now))
    return [Timer(kind, key, s.from_column(due_at)) for kind, key, due_at in rows]


def next_timer_due(snapshot: Snapshot) -> datetime | None:
    due_at = snapshot.link.value(_NEXT_DUE)
    return None if due_at is None else s.from_column(due_at)
