"""Reading the ledger, with the live allocations beside it as if they ended now.

Times are microseconds, and a period has its start but not its end.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from ....structs.codec.packing import unpack_plain
from ....structs.job import JobType, Outcome
from ....structs.ledger import USAGE_KEYS, HeldSpan, LedgerEntry, UsageKey, UsageTotal
from ....structs.limits import WHOLE_DEVICE
from ...db import schema as s
from ...db.link import Row, among
from ...times import from_column
from ...view import View
from ..alloc_reads import rows_where
from ..queries import narrowed
from ..queued import live_rows
from ..rows import AllocRow
from .writes import WEEK, Details, LedgerRow, later_starts, rows_of

_HOUR = 3_600_000_000
_C = s.ledger.c
_SINCE, _UNTIL = (sa.bindparam(f"the_{name}", type_=sa.BigInteger) for name in ("since", "until"))
_IN_PERIOD = _C.week >= sa.bindparam("the_week"), _C.end_time >= _SINCE, _C.start_time < _UNTIL
_START = sa.case((_C.start_time > _SINCE, _C.start_time), else_=_SINCE)
_END = sa.case((_C.end_time < _UNTIL, _C.end_time), else_=_UNTIL)
_AMOUNTS = _C.cpu, _C.memory, _C.gpu


_OWNER = "queue", "username", "namespace", "model"
"""In the order of `USAGE_KEYS`."""
_SUMS = [
    # In floats, as the products overflow 64 bits.
    *(sa.func.sum(sa.cast(_END - _START, sa.Double) * each).label(each.name) for each in _AMOUNTS),
    sa.func.count().filter(_C.is_first == 1, _C.start_time >= _SINCE).label("started"),
]
_WEEKLY = (
    sa.select(*_C[_OWNER], *_SUMS)
    .where(*_IN_PERIOD)
    .group_by(*_C["week", "queue", "namespace", "username", "model"])
    .subquery()
)
"""Grouped in the order of the table's key, so only these sums are sorted, and not the rows."""
_TOTALS = sa.select(
    *_WEEKLY.c[_OWNER], *(sa.func.sum(_WEEKLY.c[each.name]) for each in _SUMS)
).group_by(*_WEEKLY.c[_OWNER])
_ROWS = sa.select(s.ledger).where(*_IN_PERIOD)
_IN_QUEUES = sa.select(_C.start_time, _C.end_time, *_AMOUNTS).where(*_IN_PERIOD, among(_C.queue))


class Period(NamedTuple):
    """From one time until another, as seen at a third."""

    since: int
    until: int
    now: int

    @property
    def parameters(self) -> dict[str, int]:
        return {"since": self.since, "until": self.until, "week": self.since // WEEK}

    def cut(self, row: LedgerRow) -> tuple[int, int]:
        return max(row.start_time, self.since), min(row.end_time, self.until)


def _open_rows(view: View, allocs: Sequence[AllocRow], period: Period) -> Iterator[LedgerRow]:
    """Yield the rows that these live allocations would get if they ended now."""
    later = later_starts(view, [each.id for each in allocs])
    for alloc in allocs:
        for row in rows_of(alloc, later.get(alloc.id), period.now):
            if row.end_time >= period.since and row.start_time < period.until:
                yield row


def usage_totals(view: View, period: Period, by: Sequence[UsageKey]) -> list[UsageTotal]:
    """Add up what was held, for each combination of some keys. They are sorted by those."""
    places, sums = [*map(USAGE_KEYS.index, by)], defaultdict[Row, list[float]](lambda: [0.0] * 4)
    for row in chain(view.link.rows(_TOTALS, **period.parameters), _open_totals(view, period)):
        key = tuple([row[at] for at in places])
        sums[key] = [total + float(more) for total, more in zip(sums[key], row[4:], strict=True)]
    used = sorted(key for key, amounts in sums.items() if any(amounts))
    return [_total(dict(zip(by, key, strict=True)), *sums[key]) for key in used]


def _open_totals(view: View, period: Period) -> Iterator[Row]:
    for row in _open_rows(view, rows_where(view, live=True), period):
        start, end = period.cut(row)
        held = ((end - start) * each for each in (row.cpu, row.memory, row.gpu))
        has_started = row.is_first and row.start_time >= period.since
        yield row.queue, row.username, row.namespace, row.model, *held, has_started


def _total(keys: Any, cpu: float, memory: float, gpu: float, started: float) -> UsageTotal:
    return UsageTotal(
        **keys,
        gpu_hours=gpu / (WHOLE_DEVICE * _HOUR),
        cpu_ghz_hours=cpu / (1000 * _HOUR),
        memory_gb_hours=memory / (1024 * _HOUR),
        started=int(started),
    )


def held_over_time(
    view: View, period: Period, queues: Collection[str], count: int
) -> list[HeldSpan]:
    """Work out what some queues held on average, in each of a period's equal spans."""
    rows = view.link.rows_among(_IN_QUEUES, queues, **period.parameters)
    live = [each for each in live_rows(view, None) if each.job.queue in queues]
    later = later_starts(view, [each.id for each in live])
    for alloc in live:
        start: int = later.get(alloc.id) or alloc.origin[2]
        rows.append((start, max(start, period.now), *alloc.charge))
    table = np.fromiter(chain.from_iterable(rows), np.int64, 5 * len(rows)).reshape(-1, 5)
    length = period.until - period.since
    edges = np.array([length * number // count for number in range(count + 1)])
    starts, ends = np.clip(table[:, :2] - period.since, 0, length).T
    held = _held_from(edges, starts, table[:, 2:]) - _held_from(edges, ends, table[:, 2:])
    means = np.maximum(held / np.diff(edges)[:, None], 0).round(6).tolist()
    times = [from_column(period.since + each) for each in edges.tolist()]
    return [
        HeldSpan(start=start, end=end, cpu=cpu, memory=memory, gpus=gpu / WHOLE_DEVICE)
        for start, end, (cpu, memory, gpu) in zip(times, times[1:], means, strict=False)
    ]


def _held_from(edges: NDArray[Any], times: NDArray[Any], amounts: NDArray[Any]) -> NDArray[Any]:
    """Give the amount times time in each span, if each row were held from its time on for ever."""
    count = len(edges) - 1
    spans = np.minimum(np.searchsorted(edges, times, "right") - 1, count - 1)
    rest = (edges[spans + 1] - times).astype(float)
    in_own = np.stack([np.bincount(spans, rest * each, count) for each in amounts.T], 1)
    added = np.stack([np.bincount(spans, each, count) for each in amounts.T], 1)
    return in_own + (added.cumsum(0) - added) * np.diff(edges)[:, None]


def ledger_entries(view: View, period: Period, namespace: str) -> list[LedgerEntry]:
    """List the entries that reach into a period, whole, by their starts."""
    query, the = narrowed(_ROWS, s.ledger, namespace)
    closed = map(LedgerRow._make, view.link.rows(query, **the, **period.parameters))
    live = _open_rows(view, rows_where(view, namespace, live=True), period)
    by_entry = defaultdict[tuple[int, bool, str, int], list[LedgerRow]](list)
    for is_open, rows in enumerate((closed, live)):
        for row in rows:
            by_entry[row.start_time, bool(is_open), row.alloc_id, row.end_time].append(row)
    return [_entry(by_entry[key], is_open=key[1]) for key in sorted(by_entry)]


def _entry(rows: Sequence[LedgerRow], *, is_open: bool) -> LedgerEntry:
    """Put together the rows of one entry's models."""
    row = rows[0]
    details = Details(*unpack_plain(row.details))
    read = {
        "submit_time": from_column(details.submit_time),
        "type": JobType(details.type),
        "time_limit": details.time_limit and timedelta(microseconds=details.time_limit),
        "outcome": Outcome(details.outcome) if details.outcome else None,
    }
    return LedgerEntry(
        alloc_id=row.alloc_id,
        namespace=row.namespace,
        user=row.username,
        queue=row.queue,
        cpu=sum(each.cpu for each in rows),
        memory=sum(each.memory for each in rows),
        gpus={each.model: each.gpu for each in rows if each.gpu},
        start_time=from_column(row.start_time),
        end_time=None if is_open else from_column(row.end_time),
        **details._asdict() | read,
    )
