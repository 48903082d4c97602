"""Things that are to happen at a set time. They live in the store, so a restart loses none."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from . import schema as s
from .snapshot import Snapshot
from .transaction import Transaction
from .view import among, matching

_SET = s.upsert(s.timers)
_CANCEL = sa.delete(s.timers).where(matching(s.timers, "kind"), among(s.timers.c.key))
_DUE = (
    sa.select(s.timers)
    .where(s.timers.c.due_at <= sa.bindparam("the_now"))
    .order_by(s.timers.c.due_at, s.timers.c.key)
)
_NEXT_DUE = sa.select(sa.func.min(s.timers.c.due_at))


class Timer(NamedTuple):
    kind: str
    key: str
    due: datetime


def set_timers(tx: Transaction, kind: str, due: Mapping[str, datetime]) -> None:
    tx.write(
        _SET, [{"kind": kind, "key": key, "due_at": s.to_column(at)} for key, at in due.items()]
    )


def cancel_timers(tx: Transaction, kind: str, keys: Collection[str]) -> None:
    tx.run_among(_CANCEL, keys, kind=kind)


def due_timers(snapshot: Snapshot, now: datetime) -> list[Timer]:
    """Earliest first."""
    rows = snapshot.run(_DUE, now=s.to_column(now))
    return [Timer(kind, key, s.from_column(due_at)) for kind, key, due_at in rows]


def next_timer_due(snapshot: Snapshot) -> datetime | None:
    due_at = snapshot.link.scalar(_NEXT_DUE)
    return None if due_at is None else s.from_column(due_at)
