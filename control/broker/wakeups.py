"""Choosing the blocked evaluations that the latest capacity events make worth another try."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...scheduler.feasibility.offers import ANYONE, NodeOffer, offers_on
from ...scheduler.feasibility.wait_rules import compile_rules
from ...scheduler.plan.overlay import Overlay
from ...state.columns import waits as column
from ...state.columns.fleet import CHARGED, Ints, Mask
from ...state.columns.table import NodeTable, how_many_on_each
from ...state.columns.waits import WaitColumns
from ...state.snapshot import Snapshot
from ...state.tables import waiting
from ...structs.waits import CLOSED_BY_NEIGHBOURS, CLOSED_BY_VOLUMES, EVERYTHING, Wait
from .ordering import Ordering

_FIRST_STEP, _PAIRS = 48, 1 << 16
"""How many waits are tested first, and the most pairs of an offer and a wait in any one step."""
_OFFERS_FOR_A_TRY = 32
"""To test more offers for one evaluation would take longer than to ask the scheduler."""
_CLOSING = CLOSED_BY_VOLUMES, CLOSED_BY_NEIGHBOURS


class BlockedEval(NamedTuple):
    """A blocked evaluation's place in the order."""

    priority: int
    create_index: int
    id: str


class Wakeups:
    """Sifts the waits for one cycle. Room that a plan has taken wakes nobody after it."""

    def __init__(
        self, snapshot: Snapshot, waits: WaitColumns, overlay: Overlay, ordering: Ordering | None
    ) -> None:
        waits.catch_up(snapshot)
        self._snapshot, self._waits, self._overlay = snapshot, waits, overlay
        self._behind = waits.behind(waiting.unwoken_index(snapshot))
        self.due = len(self._behind) > 0
        self.ordering = ordering
        if ordering and self.due:
            self._behind = ordering.sorted(waits, self._behind)
        self._offers: list[NodeOffer] = []
        self._verdicts: list[dict[int, bool]] = []
        """For each offer, whether it passes the rules of some number."""
        self._booked = 0
        """How much of the overlay's journal the offers reflect."""
        self._failed: set[int] = set()
        self._closed: set[int] = set()
        """The shapes that have failed, and those of them that no event in their keys can help."""

    def note_failures(self, waits: Sequence[Wait]) -> None:
        """Note what has just found no room. Others that wait for the same are not tried."""
        for each in waits:
            if shape := self._waits.shapes.get(each.shape):
                self._failed.add(shape)
                self._closed.update([shape] * each.shape.startswith(_CLOSING))

    def blocked_evals(self) -> Iterator[BlockedEval]:
        """Yield them best first. Each is chosen on the overlay as it is by then."""
        if not self.due:
            return
        waits, behind, tried = self._waits, self._behind, set[str]()
        events = waiting.new_capacity_events(self._snapshot)
        node_ids = {*events.eased, *events.changed}
        if EVERYTHING in events.keys or len(node_ids) > _OFFERS_FOR_A_TRY * len(behind):
            is_called = np.ones(len(waits.owners), bool)
        else:
            is_called = waits.naming(events.keys) | (waits.columns[column.RULES] == 0)
            changed = events.changed if waits.columns[column.IS_NARROWED].any() else ()
            outranks = int(waits.columns[column.OUTRANKS].max())
            overlay = self._overlay
            view = self._snapshot.with_table(
                self._snapshot.table, lambda: overlay.snapshot().residents()
            )
            self._offers = [*offers_on(view, node_ids, changed, outranks)]
            self._verdicts = [{} for _ in self._offers]
        for some in _in_steps(behind, max(_FIRST_STEP, _PAIRS // (len(self._offers) or 1))):
            for position in self._sift(some, is_called):
                if (blocked := BlockedEval(*waits.owners[position])).id not in tried:
                    tried.add(blocked.id)
                    yield blocked

    def _sift(self, positions: Ints, is_called: Mask) -> Iterator[int]:
        """Yield those of some waits that are called, or that an offer could end."""
        self._follow_overlay()
        columns, called = self._waits.columns[:, positions], len(self._offers)
        fits = np.vstack([self._have_amounts(columns, range(called)), is_called[positions]])
        fits[:called] &= ~fits[called]
        closed = self._strike_closed(fits, columns, 0)
        self._narrow(fits[:called], columns, positions)
        done, tested, (ats, numbers) = -1, 0, np.nonzero(fits.T)
        pairs = np.array([ats, numbers, columns[column.RULES, ats]])
        for at, number, rules in zip(*pairs.tolist(), strict=True):
            if at == done or not fits[number, at]:
                continue
            if number != called:
                if (passes := self._verdicts[number].get(rules)) is None:
                    passes, tested = self._judge(number, rules), tested + 1
                if not (passes or (tested > _OFFERS_FOR_A_TRY * (at + 1))):
                    continue
                if self._rules_out(fits[:called], columns, at):
                    continue
            done = at
            yield int(positions[at])
            closed = self._strike_closed(fits, columns, closed)
            if stale := self._follow_overlay():
                fits[stale] &= self._have_amounts(columns, stale)

    def _strike_closed(self, fits: Mask, columns: Ints, struck: int) -> int:
        """Strike out the closed shapes, if there are more than were `struck`. Returns how many."""
        if len(self._closed) > struck:
            fits[:, np.isin(columns[column.SHAPE], [*self._closed])] = False
        return len(self._closed)

    def _have_amounts(self, columns: Ints, numbers: Sequence[int]) -> Mask:
        """By offer and wait."""
        wanted = columns[column.AMOUNTS]
        free = np.array([self._offers[each].amounts for each in numbers], np.int64)
        return np.logical_and.reduce(free.reshape(-1, len(wanted), 1) >= wanted, axis=1)

    def _narrow(self, fits: Mask, columns: Ints, positions: Ints) -> None:
        """Keep each offer to the waits that it is for, and whose rules it is not known to fail."""
        is_narrowed = columns[column.IS_NARROWED] > 0
        any_narrowed = is_narrowed.any()
        for number in np.flatnonzero(fits.any(axis=1)).tolist():
            if (offer := self._offers[number]).audience is not ANYONE:
                fits[number] &= (offer.audience <= columns[column.AUDIENCE].T).all(axis=1)
            if any_narrowed and not offer.audience.is_narrowed:
                fits[number] &= ~is_narrowed | self._waits.naming([offer.node.id])[positions]
            if failed := [rules for rules, passes in self._verdicts[number].items() if not passes]:
                may_pass = np.ones(len(self._waits.rules), bool)
                may_pass[failed] = False
                fits[number] &= may_pass[columns[column.RULES]]

    def _judge(self, number: int, rules: int) -> bool:
        compiled = self._waits.compiled
        if (tests := compiled.get(rules)) is None:
            tests = compiled[rules] = compile_rules(self._waits.rules[rules])
        passes = self._verdicts[number][rules] = self._offers[number].passes(tests)
        return passes

    def _rules_out(self, fits: Mask, columns: Ints, at: int) -> bool:
        """Say whether a wait must fail on any offer. If so, strike out all that must fail too."""
        if (shape := columns[column.SHAPE, at]) in self._failed:
            fits[:, columns[column.SHAPE] == shape] = False
            return True
        if columns[column.MEMBERS, at] < 2 or columns[column.OUTRANKS, at]:
            return False
        gangs = columns[column.GANG]
        if _has_room_for_gang(self._table(), gangs[:, at]):
            return False
        fits[:, (gangs >= gangs[:, [at]]).all(axis=0) & (columns[column.OUTRANKS] == 0)] = False
        return True

    def _table(self) -> NodeTable:
        return self._overlay.snapshot().table

    def _follow_overlay(self) -> list[int]:
        """Measure again the offers on which plans have booked, and return their numbers."""
        if not self._offers:
            return []
        table = self._table()
        rows, self._booked = {*table.journal[self._booked :]}, len(table.journal)
        stale = [n for n, each in enumerate(self._offers) if each.row in rows] if rows else []
        for number in stale:
            self._offers[number].measure(table)
            self._verdicts[number].clear()
        return stale


def _in_steps(positions: Ints, most: int) -> Iterator[Ints]:
    """The first few mostly take all the room, and what they show spares work on the others."""
    start, size = 0, _FIRST_STEP
    while start < len(positions):
        yield positions[start : start + size]
        start, size = start + size, min(16 * size, most)


def _has_room_for_gang(table: NodeTable, gang: Ints) -> bool:
    """Judge by the amounts alone. A time-sliced card holds more than its millicores say."""
    fleet, parts = table.fleet, 2 if table.fleet.cards.limits_shares else 3
    free = fleet.chargeable - table.held.amounts[CHARGED]
    return how_many_on_each(free[:parts], gang[:parts])[fleet.ready].sum() >= gang[-1]
