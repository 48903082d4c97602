"""One pool's waiting units, as columns that last from cycle to cycle."""

from array import array
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import pairwise
from operator import add, attrgetter
from typing import Any, NamedTuple

import attrs
import numpy as np

from ...state.columns.fleet import NO_LIMIT, Fleet, Ints, Mask
from ...state.tables.queued import Backoff
from ...state.tables.waiting import CapacityEvents
from ...state.times import to_column
from ...structs import Evaluation, Job
from ...structs.resources import NO_CHARGE, Charge
from ..feasibility.barriers import RuleForm
from ..interface import Context
from ..order import place_in
from ..placement.reasons import gist
from ..reconcile.gangs import has_topology
from ..resources.ask import Ask
from .columns import AMOUNTS, ItemColumns
from .shapes import Members, UnitShape, UnitShapes, parts_of

ARRIVED, SINCE = 0, 1
"""The index of its evaluation, or 0 once that is blocked, and when the job began to wait."""
QUEUE, SHAPE, PRIORITY, NON_PREEMPTIBLE, REPLACES, MEMBERS = range(2, 8)
BARRED_INDEX, BARRED_UNTIL, RESTS_UNTIL, TIME_LIMIT = range(8, 12)
IS_MEASURED, CHARGE, DEMAND = 12, slice(13, 16), slice(16, 19)
"""The charges are of one unit, and of all that its job lacks of the kind."""
NEED = slice(19, 19 + AMOUNTS)
"""The least that any member takes of a node."""
COULD_FIT, INTRICATE, TOLD, CONFIRMED, FICKLE, UNRESERVABLE_UNTIL = range(25, 31)
"""`TOLD` is the sieve's summary when its reason was last worked out, and `CONFIRMED` is when."""
MEASURED = slice(IS_MEASURED, INTRICATE + 1)
OUTLOOK, RETRY_AT = slice(31, 36), slice(36, 41)
"""For each action, what is known of the unit's chances, and till when that is not questioned."""
NODES = slice(RETRY_AT.stop, None)
"""The shape's, as words."""

_OUTDATED = -1
"""In `IS_MEASURED`: its figures are from before its shape was outdated."""
_ORDER = attrgetter("order")
_TICK = timedelta(microseconds=1)


@attrs.define(eq=False)
class PendingJob:
    """A job with an evaluation that is due or blocked."""

    job: Job
    evaluation: Evaluation
    """The one to serve."""
    backoff: Backoff
    since: datetime
    wants: list["PendingUnit"] = attrs.Factory(list)
    """The first gives the job its reason for waiting."""
    terms: object = None
    """All that its wants were made from."""


@attrs.define(eq=False)
class PendingUnit:
    """A gang's minimum, or the single allocations that one group lacks."""

    order: tuple[Any, ...]
    entry: PendingJob
    pool_name: str
    group: str
    """`CORE` for a gang's minimum."""
    members: Members
    lacking: Sequence[int]
    """For each part, extras included."""
    shape: UnitShape
    size: Sequence[Sequence[int]]
    """For each part, a member's cpu, memory and disk, laid out as a need."""
    at: int = 0
    told: tuple[Hashable, int] = None, 0
    """The gist of the reason that was last worked out, and the summary that it goes with."""


class Turn(NamedTuple):
    """A queue's next unit that has a chance."""

    unit: PendingUnit
    charge: Charge
    """The most that it or any of those ahead asks for. The queue is ranked by that."""
    passed: Ints
    """The positions of those ahead, which have no chance, and then its own."""


Line = Iterator[Turn]


class PoolBacklog:
    """The units of one pool, with what each needs and what has been proved about it."""

    def __init__(self, queues: Sequence[str], fleet: Fleet, forms: Sequence[RuleForm]) -> None:
        self.queues = {name: number for number, name in enumerate(queues)}
        self.units = ItemColumns[PendingUnit](_width(fleet))
        self._ranked: list[PendingUnit] = []
        """By queue, and then in the order of service."""
        self._positions = array("q")
        """Of those, in the columns."""
        self.shapes = UnitShapes(fleet, forms)
        self.eased: set[str] = set()
        """The nodes that have gained room since the outlook for allocating was stored."""
        self.state: object = None
        """What the other outlooks rest on."""
        self.changes = self.confirmed = 0
        """How often that has changed, and how often it had when reasons were last confirmed."""
        self.debt = 0.0
        """The steps that confirming reasons has taken, less those that have been paid off."""
        self.waste = 0.0
        """The steps that failed searches for moves have taken of late."""
        self.expires: datetime | None = None
        """When time alone may outdate them."""
        self.reserved_on: tuple[object, object, datetime] | None = None
        """The last check of the reserved nodes: its terms, what was on them, and its time."""

    def add(
        self,
        context: Context,
        entry: PendingJob,
        group: str,
        members: Members,
        lacking: Mapping[str, int],
        *,
        alone: bool,
        inherits: bool,
    ) -> PendingUnit:
        """Enter a unit. If it is `alone`, it shares its shape with no other.

        If its job `inherits` the allocations of a purged one, it replaces those as an update would.
        """
        job, backoff, config = entry.job, entry.backoff, context.snapshot.scheduler_config()
        shape = self.shapes.take(job, members, alone=alone or inherits)
        shape.replaces |= inherits
        asks = [Ask(job, job.groups[at], config) for at, _ in members]
        queue, is_extra = self.queues[job.queue], bool(job.gang and job.group(group))
        by_age = job.run_index, job.id, job.namespace
        unit = PendingUnit(
            (queue, -job.priority, is_extra, place_in(context.order, job), *by_age, *members),
            entry,
            job.node_pool,
            group,
            members,
            [lacking[ask.group.name] for ask in asks],
            shape,
            [(ask.cpu, ask.memory, 0, ask.disk, 0, 0) for ask in asks],
        )
        terms = queue, shape.number, job.priority, not job.evictable, shape.replaces
        times = (to_column(t) if t else 0 for t in (backoff.barred_until, backoff.rests_until))
        size = sum([n for _, n in members])
        limit = min(span // _TICK, NO_LIMIT) if (span := job.longest_time_limit) else NO_LIMIT
        self.units.add(unit, (0, 0, *terms, size, backoff.barred_index, *times, limit))
        self._ranked.insert(rank := self._rank(unit), unit)
        self._positions.insert(rank, unit.at)
        return unit

    def _rank(self, unit: PendingUnit) -> int:
        return bisect_left(self._ranked, unit.order, key=_ORDER)

    def remove(self, unit: PendingUnit) -> None:
        """Take a unit out."""
        self._positions[self._rank(self.units.items[-1])] = unit.at
        del self._ranked[rank := self._rank(unit)], self._positions[rank]
        self.units.remove(unit)
        self.shapes.give_back(unit.shape)

    def follow(self, entry: PendingJob) -> None:
        """Note a job's evaluation. Its reason is looked at again, unless it is the one expected."""
        evaluation, values = entry.evaluation, self.units.values
        arrived = 0 if evaluation.status == "blocked" else evaluation.create_index
        for unit in entry.wants:
            values[ARRIVED, unit.at], values[SINCE, unit.at] = arrived, to_column(entry.since)
            is_expected = not arrived and unit.told[0] == gist(evaluation.waiting)
            values[TOLD, unit.at] = unit.told[1] * is_expected

    def following(self, unit: PendingUnit, count: int) -> list[PendingJob]:
        """List the jobs of a unit and of the next few after it."""
        start = self._rank(unit)
        return [each.entry for each in self._ranked[start : start + count]]

    def charge(self, unit: PendingUnit, columns: slice = CHARGE) -> Charge:
        """Return what one unit costs, or with `DEMAND`, all of them."""
        return Charge(*self.units.values[columns, unit.at].tolist())

    def ranked(self, among: Mask) -> Ints:
        """List the positions of some units, by queue and then in the order of service."""
        positions = np.array(self._positions)
        return positions[among[positions]]

    def lines(self, waiting: Mask, chosen: Mask) -> dict[str, Line]:
        """Line up the `chosen` ones of some units by queue, in the order of service."""
        positions = self.ranked(waiting)
        starts = np.searchsorted(self.units.values[QUEUE, positions], range(len(self.queues) + 1))
        turns = np.flatnonzero(chosen[positions])
        firsts = pairwise(np.searchsorted(turns, starts).tolist())
        return {
            name: self._line(positions, start, turns[first:end])
            for name, start, (first, end) in zip(self.queues, starts.tolist(), firsts, strict=False)
            if first < end
        }

    def _line(self, positions: Ints, start: int, turns: Ints) -> Line:
        charges = self.units.values[CHARGE]
        for turn in turns:
            passed, start = positions[start : turn + 1], turn + 1
            most = charges[:, passed].max(axis=1) if len(passed) > 1 else charges[:, passed[0]]
            yield Turn(self.units.items[passed[-1]], Charge(*most.tolist()), passed)

    def units_of(self, entry: PendingJob | None) -> Mask:
        """Mark a job's units."""
        marked = np.zeros(len(self.units.items), bool)
        marked[[each.at for each in entry.wants] if entry else []] = True
        return marked

    def demand(self, context: Context) -> dict[str, Charge]:
        """Measure the units that are new, and add up what waits in each queue."""
        self._measure_new(context)
        values = self.units.values
        sums = np.zeros((3, len(self.queues)), np.int64)
        for total, amounts in zip(sums, values[DEMAND], strict=True):
            np.add.at(total, values[QUEUE], amounts)
        return dict(zip(self.queues, map(Charge._make, sums.T.tolist()), strict=True))

    def at_least(self, unit: PendingUnit, sign: int = 1) -> Mask:
        """Mark its shape's units that are no smaller or shorter, or with `sign` -1, the reverse."""
        values, within = self.units.values, np.greater_equal if sign > 0 else np.less_equal
        by_size = within(values[NEED], values[NEED, unit.at, None]).all(axis=0)
        by_time = within(values[TIME_LIMIT], values[TIME_LIMIT, unit.at])
        return by_size & by_time & (values[SHAPE] == unit.shape.number)

    # Measuring

    def note(self, context: Context, events: CapacityEvents) -> None:
        """Forget what some capacity events may have made untrue."""
        self.eased.update(events.eased)
        self.units.widen(_width(context.snapshot.fleet))
        if (expires := self.shapes.expires) and expires <= context.now:
            self.reserved_on = None
        if outdated := self.shapes.outdate(context.snapshot, events, context.now):
            values = self.units.values
            positions = np.flatnonzero(np.isin(values[SHAPE], outdated))
            values[IS_MEASURED, positions] = _OUTDATED * (values[IS_MEASURED, positions] != 0)
            values[FICKLE:, positions] = 0
            # A gang that could never fit is told how many of its members would.
            is_counted = (values[MEMBERS, positions] > 1) & (values[COULD_FIT, positions] == 0)
            values[TOLD, positions] *= (1 - values[INTRICATE, positions]) * ~is_counted

    def _measure_new(self, context: Context) -> None:
        """Work out what each new unit costs, where it may run, and whether it could ever fit."""
        values, items = self.units.values, self.units.items
        if len(outdated := np.flatnonzero(values[IS_MEASURED] == _OUTDATED)):
            values[IS_MEASURED, outdated] = 0
            outdated = outdated[values[SHAPE, outdated].argsort(kind="stable")]
            for alike in np.split(outdated, np.flatnonzero(np.diff(values[SHAPE, outdated])) + 1):
                self._confirm(context, alike)
        new = [items[at] for at in np.flatnonzero(values[IS_MEASURED] == 0).tolist()]
        # One that could fit speaks for all that are smaller, so the largest come first.
        for unit in sorted(new, key=attrgetter("size"), reverse=True):
            shape, column = unit.shape, values[:, unit.at]
            column[MEASURED] = 1, *self._figures(context, unit)
            column[NODES][: len(shape.words)] = shape.words

    def _confirm(self, context: Context, positions: Ints) -> None:
        """Keep the figures of those units of one shape that cost what they did, and still fit."""
        values, items = self.units.values, self.units.items
        left = positions[values[COULD_FIT, positions] > 0]
        while len(left) > 1:
            unit = items[left[np.lexsort(values[NEED][:2, left])[-1]]]
            figures = self._figures(context, unit)
            if figures != tuple(values[MEASURED, unit.at].tolist()[1:]):
                return
            is_covered = (values[NEED][:, left] <= values[NEED, unit.at, None]).all(axis=0)
            words = unit.shape.words
            values[NODES][: len(words), left[is_covered]] = words[:, None]
            values[IS_MEASURED, left[is_covered]], left = 1, left[~is_covered]

    def _figures(self, context: Context, unit: PendingUnit) -> tuple[int, ...]:
        """What a unit has in the columns from `CHARGE` to `INTRICATE`."""
        entry, shape = unit.entry, unit.shape
        parts = cache(partial(parts_of, context, entry.job, entry.evaluation, unit.members))
        if not shape.is_measured:
            self.shapes.measure(shape, parts())
        each = [[*map(add, *pair)] for pair in zip(unit.size, shape.added, strict=True)]
        needed = [own for own, (_, count) in zip(each, unit.members, strict=True) if count]
        need = [*map(min, *needed)] if needed[1:] else needed[0]
        could_fit, charge, demand = shape.could_fit(need, parts), NO_CHARGE, NO_CHARGE
        for own, (_, count), lacking in zip(each, unit.members, unit.lacking, strict=True):
            member = Charge(*own[:3])
            charge, demand = charge.plus(member, count), demand.plus(member, lacking * could_fit)
        is_intricate = shape.is_intricate or (not could_fit and has_topology(entry.job))
        return *charge, *demand, *need, could_fit, is_intricate


def _width(fleet: Fleet) -> int:
    return NODES.start + -(-len(fleet) // 64)
