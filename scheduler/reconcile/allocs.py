"""A job's allocations as one evaluation sees them: most are counted, and only a few are read."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import chain, islice

import attrs

from ...state.columns.fleet import Ints
from ...state.tables.alloc_states import Stored
from ...state.tables.rows import AllocRow
from ...structs import Job
from ...structs.frozen import EMPTY
from ..interface import Context
from ..state import State
from .recovery import DUE_WINDOW
from .roles import FREE, has_failed
from .slot_table import SetKey, SettledSlots, SlotTable, SlotTables

Census = Mapping[Stored, int]
"""How many allocations are in each state. A row may stand for its own."""
_NO_SLOTS = SettledSlots()


@attrs.define
class JobAllocs:
    """A job's stored allocations. Each slot is either settled, or has all its own in `rows`."""

    snapshot: State
    rows: list[AllocRow]
    """Those that a reconciler must look at. Within a slot, the oldest comes first."""
    sets: Mapping[SetKey, SettledSlots] = EMPTY
    census: Census = EMPTY
    """How many are in each state, whether they are read or not. Those that are `past` aside."""
    past: Iterable[Stored] = ()
    """The states of those that have ended, and have been replaced."""
    holding: Mapping[str, Ints] = EMPTY
    """By group, how many hold room on each node. A group with none may be left out."""
    live: Mapping[str, Ints] = EMPTY
    """Likewise, how many are live."""

    @property
    def states(self) -> Iterator[Stored]:
        """Each state that any of them is in."""
        return chain(self.census, self.past)

    def census_without(self, rows: Iterable[AllocRow]) -> Census:
        """Give the census once these have gone. Each is in it as -1, beside its state."""
        return {**self.census, **{row: self.census.get(row, 0) - 1 for row in rows}}

    def settled(self, key: SetKey) -> SettledSlots:
        return self.sets.get(key, _NO_SLOTS)

    def unsettle(self, slots: SettledSlots, numbers: Iterable[int]) -> list[AllocRow]:
        """Add the allocations that decide some settled slots to `rows`, and return them."""
        seqs = {number: seq for number in numbers if (seq := slots.seqs[number])}
        for number in seqs:
            slots.set(number, FREE, 0)
        self.rows += (rows := self.snapshot.rows_by_seq(seqs.values()))
        return rows

    def read(
        self, slots: SettledSlots, numbers: Iterator[int]
    ) -> Iterator[tuple[int, AllocRow | None]]:
        """Yield slots with the allocations that decide them, reading a few more each time."""
        size, end = 1, len(slots.seqs)
        while some := {n: slots.seqs[n] if n < end else 0 for n in islice(numbers, size)}:
            rows = {row.seq: row for row in self.snapshot.rows_by_seq({*some.values()} - {0})}
            yield from ((number, rows.get(seq)) for number, seq in some.items())
            size *= 4

    def rows_of(self, slots: SettledSlots, numbers: Iterator[int]) -> Iterator[AllocRow]:
        """Yield the holders of these slots, as they are wanted."""
        return (row for _, row in self.read(slots, numbers) if row)


def read_allocs(context: Context) -> JobAllocs:
    """Read the allocations of an evaluation's job."""
    snapshot, job, key = context.snapshot, context.job, context.evaluation.job_key
    if job and job.key == key:
        return allocs_of(snapshot, job, snapshot.index, context.now, context.evaluation.id)
    return JobAllocs(snapshot, snapshot.job_rows(key))


def allocs_of(snapshot: State, job: Job, index: int, now: datetime, eval_id: str = "") -> JobAllocs:
    """Read a job's allocations, at a cost in proportion to what changed since the last time.

    `index` is the latest at which any of them can have been written. `eval_id` is the evaluation
    that they are read for.
    """
    if snapshot.is_unplaced(key := job.key):
        return JobAllocs(snapshot, [])
    stored, fleet = snapshot.find_job(key), snapshot.fleet
    waiting = (each for each in snapshot.open_evaluations(key) if each.id != eval_id)
    soon = now + DUE_WINDOW
    alarms = {each.id: time for each in waiting if (time := each.wait_until) and time > soon}
    with snapshot.caches.lend(SlotTables, index) as tables:
        if not stored or stored.job_modify_index != job.job_modify_index:
            tables = SlotTables()  # a version that is only planned must leave no trace
        table = tables.take(key)
        if table is None or not table.can_follow(snapshot, job):
            table = SlotTable(snapshot.alloc_feed(key), job)
        table.catch_up(snapshot, job)
        table.follow_time(now, alarms)
        sets, seqs = table.take_stock(fleet)
        for row in (rows := snapshot.rows_by_seq(seqs)):
            if has_failed(row):
                table.mark_failure(row, now, alarms)
        tables.keep(key, table)
        return JobAllocs(
            snapshot, rows, sets, {**table.census}, table.past, *table.nodes.by_row(fleet)
        )
