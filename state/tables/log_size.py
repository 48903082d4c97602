"""Bounding the change log in bytes, with the job versions and metrics that only it still needs."""

from collections import Counter
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from ..db import schema as s
from ..view import View

MOST_BYTES = 1 << 30
_ROW_BYTES = {s.changes: 100, s.past_allocs: 400, s.specs: 50, s.metrics: 50}
"""About what a row's other columns and its indexes take."""
_STEPS = 1000
IN_USE = {
    s.specs: sa.union(sa.select(s.versions.c.spec), sa.select(s.allocs.c.spec)),
    s.metrics: sa.select(s.allocs.c.metrics).distinct(),
}


def last_index_by(view: View, time: datetime) -> int:
    """Return the index up to which the log has only changes that were made by a time."""
    at = s.changes.c.op_index
    first_later = sa.select(at).where(s.changes.c.time > s.to_column(time)).order_by(at).limit(1)
    return (view.link.value(first_later) or view.index + 1) - 1


def excess(view: View, before: datetime) -> int:
    """Return the index up to which the log must go for the rest to fit, or 0. Later ones stay."""
    if view.link.stored_bytes() <= MOST_BYTES:
        return 0
    step = max(1, (view.index - view.trimmed_index) // _STEPS)
    sizes, kept = _sizes(view, step), 0
    for number in sorted(sizes, reverse=True):
        if (kept := kept + sizes[number]) > MOST_BYTES:
            return min((number + 1) * step - 1, last_index_by(view, before))
    return 0


def _sizes(view: View, step: int) -> Counter[int]:
    """Count, for each run of `step` indexes, the bytes that go when the log is trimmed past it."""
    sizes = Counter[int]()

    def add(table: sa.Table, index: Any, *conditions: Any) -> None:
        blobs = [each for each in table.c if isinstance(each.type, sa.LargeBinary)]
        size = sum(map(sa.func.length, blobs), sa.literal(_ROW_BYTES[table]))
        number = index // sa.literal_column(str(step), sa.BigInteger)
        query = sa.select(number, sa.func.sum(size)).where(*conditions).group_by(number)
        for at, total in view.link.rows(query):
            sizes[view.index // step if at is None else at] += int(total)

    add(s.changes, s.changes.c.op_index)
    add(s.past_allocs, s.past_allocs.c.replaced_index)
    for table, refs in IN_USE.items():
        add(table, table.c.unused_index, table.c.ref.not_in(refs))
    return sizes
