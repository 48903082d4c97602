"""For time-based fair share: what each pool's leaf queues have held, span by span."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from ...structs.codec.packing import pack_plain, unpack_plain
from ..db import schema as s
from ..db.link import matching
from ..view import View, WritableView

Use = Mapping[str, Sequence[float]]
"""By leaf, an amount for each resource."""

_SPANS = sa.select(s.use_history.c.spans).where(matching(s.use_history, "pool"))
_RECENT = sa.select(s.use_history.c.recent).where(matching(s.use_history, "pool"))
_SAVE = s.upsert(s.use_history)


class Span(NamedTuple):
    """What was used in one span of time. Times are in seconds, and amounts in resource-seconds."""

    start: float
    end: float
    capacity: Sequence[float]
    used: Use


def spans_of(view: View, pool: str) -> list[Span]:
    """List a pool's spans, oldest first."""
    body = view.link.value(_SPANS, pool=pool)
    return [Span(*each) for each in unpack_plain(body)] if body else []


def recent_use(view: View, pool: str) -> Use:
    """Return what a pool's leaves have used of late, as parts of its capacity."""
    body = view.link.value(_RECENT, pool=pool)
    return unpack_plain(body) if body else {}


def save_history(tx: WritableView, pool: str, spans: Sequence[Span], recent: Use) -> None:
    """Replace a pool's spans, and the recent use that follows from them."""
    tx.link.write(_SAVE, [{"pool": pool, "spans": pack_plain(spans), "recent": pack_plain(recent)}])


def clear_history(tx: WritableView) -> None:
    """Forget every pool's history."""
    tx.link.run(sa.delete(s.use_history))
