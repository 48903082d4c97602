"""Writing the ledger: a row for each allocation as it stops being live, and dropping old rows.

An allocation that is live has no row for its present terms, and the sums read it beside them.
"""

from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

import sqlalchemy as sa

from ....structs import AllocatedResources, Allocation, Job, TaskGroup
from ....structs.codec.packing import pack_plain
from ....structs.ledger import Interruption
from ....structs.resources import gpus_by_model
from ....structs.settings import is_for_gpus
from ...db import schema as s
from ...db.link import among
from ...times import to_column
from ...view import RowCache, View, WritableView
from ..rows import AllocRow

DAY = 86_400_000_000
WEEK = 7 * DAY
_MICROSECOND = timedelta(microseconds=1)

_ADD = s.upsert(s.ledger), tuple(s.ledger.c.keys())
_OPEN = s.ledger_starts
_SAVE_START = s.upsert(_OPEN), ("alloc_id", "start_time")
_STARTS = sa.select(_OPEN).where(among(_OPEN.c.alloc_id))
_DROP_STARTS = sa.delete(_OPEN).where(among(_OPEN.c.alloc_id))
_ANY_START = sa.select(_OPEN.c.start_time).limit(1)
_HAS_STARTS = RowCache[None, bool](lambda view, _: bool(view.link.rows(_ANY_START)))
_BEFORE = sa.bindparam("the_before")
_IS_OLD = {
    s.ledger: (s.ledger.c.week <= sa.bindparam("the_week")) & (s.ledger.c.end_time < _BEFORE),
    s.past_jobs: s.past_jobs.c.end_time < _BEFORE,
}
_ANY_OLD = [sa.select(sa.exists().where(each)) for each in _IS_OLD.values()]
_OLDEST_WEEK = sa.select(sa.func.min(s.ledger.c.week))
_DROP_OLD = [sa.delete(table).where(each) for table, each in _IS_OLD.items()]


class LedgerRow(NamedTuple):
    """A row of `ledger`."""

    week: int
    queue: str
    namespace: str
    username: str
    model: str
    end_time: int
    start_time: int
    alloc_id: str
    cpu: int
    memory: int
    gpu: int
    is_first: int
    details: bytes


class Details(NamedTuple):
    """A row's `details`, in its stored order. The names are those of `LedgerEntry`."""

    name: str
    group: str
    node_id: str
    job_id: str
    job_create_index: int
    cards: int
    submit_time: int
    type: str
    node_pool: str
    priority: int
    gang: bool
    preemptible: bool
    time_limit: int | None
    any_model: bool
    outcome: str = ""
    interruption: Interruption = ""
    max_concurrent: int | None = None


def note_allocs(
    tx: WritableView, allocs: Sequence[Allocation], olds: Sequence[AllocRow | None]
) -> None:
    """Close the entry of each live allocation that now ends, or goes on under other terms."""
    closing = [
        (old, new)
        for new, old in zip(allocs, olds, strict=True)
        if old and not old.terminal and (new.terminal or _has_new_terms(old, new))
    ]
    if not closing:
        return
    later, rows, reopened = later_starts(tx, [old.id for old, _ in closing]), [], []
    for old, new in closing:
        start = later.get(old.id)
        if new.terminal:
            rows += rows_of(old, start, tx.time, (str(new.outcome), _interruption(new)))
        elif tx.time > (old.origin[2] if start is None else start):
            rows += rows_of(old, start, tx.time)
            reopened.append((old.id, tx.time))
    tx.link.write_tuples(*_ADD, rows)
    if later or reopened:
        ended = [old.id for old, new in closing if new.terminal and old.id in later]
        tx.link.rows_among(_DROP_STARTS, ended)
        tx.link.write_tuples(*_SAVE_START, reopened)
        _HAS_STARTS.entries(tx).clear()


def later_starts(view: View, alloc_ids: Collection[str]) -> dict[str, int]:
    """Say when the open entry began, for those of these live allocations that have earlier ones."""
    return dict(view.link.rows_among(_STARTS, alloc_ids)) if _HAS_STARTS.get(view, None) else {}


def _has_new_terms(old: AllocRow, new: Allocation) -> bool:
    """A batch job's every version counts, for its time of submission. A service's are too many."""
    was, job = old.job, new.job
    if was.job_modify_index != job.job_modify_index and (
        job.type.finishes or _terms(was) != _terms(job)
    ):
        return True
    return old.resources is not new.resources and old.resources.charge != new.charge


def _terms(job: Job) -> tuple[object, ...]:
    return job.create_index, job.user, job.queue, job.priority, job.evictable


def _interruption(alloc: Allocation) -> Interruption:
    if alloc.client_status == "lost":
        return "lost"
    if alloc.desired_status == "run" or alloc.overran or alloc.timed_out:
        return ""
    if alloc.desired_status == "evict":
        return "evicted"
    return "moved" if (alloc.migrate or alloc.drained) and not alloc.cancelled else "stopped"


def rows_of(
    alloc: AllocRow, later_start: int | None, end: int, ending: tuple[str, Interruption] = ("", "")
) -> Iterator[LedgerRow]:
    """Yield an entry's rows, one for each model of GPU. The first has the cpu and the memory."""
    job, resources, group = alloc.job, alloc.resources, alloc.job.group(alloc.group)
    start, is_first = (alloc.origin[2], 1) if later_start is None else (later_start, 0)
    end = max(start, end)  # the clock may have been set back
    (cpu, memory, gpu), limit = resources.charge, job.time_limit(alloc.group)
    models = gpus_by_model(resources.footprint).most_common() if gpu else [("", 0)]
    cards = _count_cards(resources) if gpu else 0
    details = Details(
        *(alloc.name, alloc.group, alloc.node_id, job.id, job.create_index, cards),
        to_column(job.submit_time) if job.submit_time else start,
        *(str(job.type), str(job.node_pool), job.priority, job.gang is not None, job.evictable),
        limit // _MICROSECOND if limit else None,
        not (gpu and group and _names_a_model(group)),
        *ending,
        group.max_concurrent if group else None,
    )
    body = pack_plain(details)
    for model, millicores in models:
        key = end // WEEK, job.queue, job.namespace, job.user, model, end, start, alloc.id
        yield LedgerRow(*key, cpu, memory, millicores, is_first, body)
        cpu = memory = is_first = 0


def _count_cards(resources: AllocatedResources) -> int:
    devices = (each for task in resources.tasks.values() for each in task.devices)
    return sum(len(each.ids) for each in devices if is_for_gpus(each.key))


def _names_a_model(group: TaskGroup) -> bool:
    requests = (each for task in group.tasks for each in task.resources.devices)
    return any(each.constraints or each.name.count("/") > 1 for each in requests)


def expiries(view: View, now: int, kept_for: timedelta) -> list[int]:
    """List the times for `drop_expired`, a week apart so that no commit is long. Mostly none.

    The last is a midnight, so there is something to drop only once a day.
    """
    before = (now - kept_for // _MICROSECOND) // DAY * DAY
    if not any(view.link.value(each, before=before, week=before // WEEK) for each in _ANY_OLD):
        return []
    oldest = view.link.value(_OLDEST_WEEK)
    return [*range(before if oldest is None else (oldest + 1) * WEEK, before, WEEK), before]


def drop_expired(tx: WritableView, before: int) -> None:
    """Delete the entries and the collected jobs that ended before a time."""
    for statement in _DROP_OLD:
        tx.link.run(statement, before=before, week=before // WEEK)
