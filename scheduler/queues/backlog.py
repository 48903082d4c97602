"""One pool's waiting units, as columns that last from cycle to cycle."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import count, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import attrs
import numpy as np

from ...state.columns.fleet import Fleet, Ints, Mask
from ...state.db.schema import to_column
from ...state.tables.queued import Backoff
from ...state.tables.waiting import CapacityEvents
from ...structs import Evaluation, Job
from ...structs.resources import Charge
from ...structs.waits import EVERYTHING
from ..feasibility.offers import ANYONE, NodeOffer
from ..interface import Context
from ..placement.placer import Part, could_ever_fit
from ..resources.ask import Ask
from .columns import AMOUNTS, ItemColumns
from .shapes import Members, UnitShape, parts_of, shape_key

ARRIVED, SINCE = 0, 1
"""The index of its evaluation, or 0 once that is blocked, and when the job began to wait."""
QUEUE, SHAPE, PRIORITY, NON_PREEMPTIBLE, REPLACES, MEMBERS = range(2, 8)
BARRED_INDEX, BARRED_UNTIL, RESTS_UNTIL = range(8, 11)
IS_MEASURED, COULD_FIT, INTRICATE, FICKLE, UNRESERVABLE_UNTIL = range(11, 16)
TOLD, CONFIRMED = 16, 17
"""The sieve's summary when its reason was last worked out, and the state of the pool by then."""
CHARGE, DEMAND = slice(18, 21), slice(21, 24)
"""Of one unit, and of all that its job lacks of the kind."""
NEED = slice(24, 24 + AMOUNTS)
"""The least that any member takes of a node."""
OUTLOOK = slice(NEED.stop, NEED.stop + 5)
RETRY_AT = slice(OUTLOOK.stop, OUTLOOK.stop + 5)
"""For each action, what is known of the unit's chances, and till when that is not questioned."""
NODES = slice(RETRY_AT.stop, None)
"""The shape's, as words."""

_ORDER = attrgetter("order")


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

    def __init__(self, queues: Sequence[str], fleet: Fleet) -> None:
        self.queues = {name: number for number, name in enumerate(queues)}
        self.units = ItemColumns[PendingUnit](_width(fleet))
        self._ranked: list[PendingUnit] = []
        """By queue, and then in the order of service."""
        self._positions = array("q")
        """Of those, in the columns."""
        self._shapes: dict[Hashable, UnitShape] = {}
        self._numbers, self._fleet = count(), fleet
        self.eased: set[str] = set()
        """The nodes that have gained room since the outlook for allocating was stored."""
        self.state: object = None
        """What the other outlooks rest on, and below, how often that has changed."""
        self.changes = 0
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
    ) -> PendingUnit:
        """Enter a unit. If it is `alone`, it shares its shape with no other."""
        job, backoff, config = entry.job, entry.backoff, context.snapshot.scheduler_config()
        if (shape := self._shapes.get(key := shape_key(job, members, alone=alone))) is None:
            shape = self._shapes[key] = UnitShape(key, next(self._numbers), job)
        shape.units += 1
        asks = [Ask(job, job.groups[at], config) for at, _ in members]
        queue, is_extra = self.queues[job.queue], bool(job.gang and job.group(group))
        unit = PendingUnit(
            (queue, -job.priority, is_extra, job.job_modify_index, job.id, job.namespace, *members),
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
        self.units.add(unit, (0, 0, *terms, size, backoff.barred_index, *times))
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
        unit.shape.units -= 1
        if not unit.shape.units:
            del self._shapes[unit.shape.key]

    def follow(self, entry: PendingJob) -> None:
        """Note a job's evaluation. Its reason is looked at again."""
        evaluation, values = entry.evaluation, self.units.values
        arrived = 0 if evaluation.status == "blocked" else evaluation.create_index
        for unit in entry.wants:
            values[ARRIVED, unit.at], values[SINCE, unit.at] = arrived, to_column(entry.since)
            values[TOLD, unit.at] = 0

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
        """Mark the units of its shape that are no smaller, or with `sign` -1, no larger."""
        values = self.units.values
        needs, own = values[NEED], values[NEED, unit.at, None]
        within = needs >= own if sign > 0 else needs <= own
        return within.all(axis=0) & (values[SHAPE] == unit.shape.number)

    # Measuring

    def note(self, context: Context, events: CapacityEvents) -> None:
        """Forget what some capacity events may have made untrue."""
        before, fleet = self._fleet, context.snapshot.fleet
        self._fleet, keys = fleet, set(events.keys)
        self.eased.update(events.eased)
        if fleet is before and not keys:
            return
        self.units.widen(_width(fleet))
        rows = [fleet.rows[each] for each in events.changed if each in fleet.rows]
        have_moved = len(fleet) != len(before) + sum(row >= len(before) for row in rows)
        have_moved |= any(before.rows.get(fleet.nodes[row].id, row) != row for row in rows)
        offers = [NodeOffer(context.snapshot.table, row, ANYONE) for row in rows]
        outdated = [
            shape
            for shape in self._shapes.values()
            if shape.is_measured
            if have_moved or EVERYTHING in keys or _is_touched(shape, keys, offers)
        ]
        for shape in outdated:
            shape.is_measured = False
        if outdated:
            values = self.units.values
            values[IS_MEASURED:, np.isin(values[SHAPE], [each.number for each in outdated])] = 0

    def _measure_new(self, context: Context) -> None:
        """Work out what each new unit costs, where it may run, and whether it could ever fit."""
        by_shape, items = defaultdict[UnitShape, list[PendingUnit]](list), self.units.items
        for at in np.flatnonzero(self.units.values[IS_MEASURED] == 0).tolist():
            by_shape[items[at].shape].append(items[at])
        for shape, units in by_shape.items():
            self._measure(context, shape, units)

    def _measure(self, context: Context, shape: UnitShape, units: Sequence[PendingUnit]) -> None:
        known: dict[int, list[Part]] = {}

        def parts(at: int) -> list[Part]:
            if at not in known:
                job, evaluation = units[at].entry.job, units[at].entry.evaluation
                own = attrs.evolve(context, evaluation=evaluation, job=job)
                known[at] = parts_of(own, job, units[at].members)
            return known[at]

        if not shape.is_measured:
            shape.measure(parts(0))
        values, positions = self.units.values, [each.at for each in units]
        by_part = np.array([each.size for each in units]) + shape.added
        counts = np.array([n for _, n in units[0].members])
        needs = by_part[:, counts > 0].min(axis=1).T
        # One that fits speaks for all that are smaller, and one that does not for the larger.
        fits = (needs[:, :, None] <= shape.largest[:, None]).all(axis=0).any(axis=1)
        unknown = ~fits
        while unknown.any():
            need = needs[:, at := int((needs.sum(axis=0) * unknown).argmax()), None]
            if could_ever_fit([part for part in parts(at) if part.slots]):
                shape.largest = np.hstack([shape.largest, need])
                fits |= (needs <= need).all(axis=0)
            unknown &= ~(fits | (needs >= need).all(axis=0))
        lacking = np.array([each.lacking for each in units]) * fits[:, None]
        block = values[:, positions]
        block[IS_MEASURED], block[COULD_FIT], block[INTRICATE] = 1, fits, shape.is_intricate
        block[NEED], block[CHARGE] = needs, (counts @ by_part[:, :, :3]).T
        block[DEMAND] = (lacking[:, :, None] * by_part[:, :, :3]).sum(axis=1).T
        block[NODES][: len(shape.words)] = shape.words[:, None]
        values[:, positions] = block


def _width(fleet: Fleet) -> int:
    return NODES.start + -(-len(fleet) // 64)


def _is_touched(shape: UnitShape, keys: set[str], offers: Sequence[NodeOffer]) -> bool:
    """Whether one of these events concerns it, or a changed node was or may now be of use."""
    return not keys.isdisjoint(shape.keys) or any(
        shape.allows(offer.row) or any(map(offer.passes, shape.rules)) for offer in offers
    )
