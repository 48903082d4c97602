"""Finding nodes for a whole unit, inside the domains that its topology allows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ...state.columns.fleet import Mask
from ...state.columns.table import NodeTable
from ...state.tables.rows import AllocRow
from ...structs import PlacementMetrics
from ...structs.resources import NO_CHARGE, UNUSED, Charge, Usage
from ..feasibility.counts import most_members
from ..feasibility.result import FilterResult
from ..feasibility.stack import Stack
from ..plan.builder import PlanBuilder
from ..preemption.survey import survey
from ..ranking.node_fit import Fit
from ..ranking.ranking import Ranking
from ..reconcile.changes import Slot
from ..reconcile.gangs import has_topology
from .arrangement import MemberKind, Reach, arrange, is_small, kinds_of
from .evaluation import salt_of
from .topology import NOWHERE, Need, Scope, Tier, next_domain
from .trial import Spot, Trial

_MOST_BEHIND = 32
"""With more nodes than this to score again, ranking them all afresh is quicker."""


class Part(NamedTuple):
    """The members that a unit has in one group, and how many more could follow."""

    stack: Stack
    slots: Sequence[Slot]
    extras: int = 0

    def need(self, table: NodeTable | None = None) -> Need:
        return Need(self.stack.copies(table), len(self.slots), self.extras)


def largest_first(parts: Iterable[Part]) -> list[Part]:
    """Sort a unit's parts by what one member costs."""
    return sorted(parts, key=lambda part: part.stack.charge.size, reverse=True)


def ask_of(parts: Iterable[Part]) -> Charge:
    """Add up what a unit would be charged."""
    total = NO_CHARGE
    for part in parts:
        total = total.plus(part.stack.charge, len(part.slots))
    return total


def is_plain(parts: Sequence[Part]) -> bool:
    """Whether it is one allocation that may go anywhere."""
    return len(parts) == len(parts[0].slots) == 1 and not has_topology(parts[0].stack.ask.job)


def could_ever_fit(parts: Sequence[Part]) -> bool:
    """Say whether a unit might fit, were the ready nodes empty. A no is certain."""
    stack = parts[0].stack
    fleet, view = stack.builder.fleet, stack.builder.snapshot
    needs = [Need(part.stack.copies_if_empty, len(part.slots), 0) for part in parts]
    if is_plain(parts):
        return bool(needs[0].slots.any())
    usable, ask = np.any([need.slots > 0 for need in needs], axis=0), ask_of(parts)
    return any(
        Charge(*(fleet.chargeable @ domain).tolist()).covers(ask)
        and all(_fits_alone(part, need, domain) for part, need in zip(parts, needs, strict=True))
        and _fit_together(parts, domain)
        for domain in Scope.of(view, stack.ask.job.topology).domains(usable, needs)
    )


def _fits_alone(part: Part, need: Need, within: Mask) -> bool:
    scope = Scope.of(part.stack.builder.snapshot, part.stack.ask.group.topology)
    slots = (need.slots * domain for domain in scope.domains(within, [need]))
    return any(most_members(part.stack.query, each) >= need.members for each in slots)


def _fit_together(parts: Sequence[Part], within: Mask) -> bool:
    kinds = [MemberKind(part.stack, part.slots, within) for part in parts]
    if len(kinds) == 1 or not is_small(kinds):
        return True
    return bool(Reach(kinds, NodeTable.unused(parts[0].stack.builder.fleet)))


def _orders(parts: Sequence[Part]) -> Iterator[Sequence[Part]]:
    """Largest first can take the only nodes of a smaller group, so the choosiest first follows."""
    yield parts
    choosiest = sorted(parts, key=lambda part: np.count_nonzero(part.stack.copies_if_empty))
    if [each.stack for each in choosiest] != [each.stack for each in parts]:
        yield choosiest


class RoomMaker(Protocol):
    """What lets a placer go beyond the room that is free."""

    @property
    def must_evict(self) -> bool:
        """True only if no member can fit before it has made room."""
        ...

    def domains(self, tier: Tier, part: Part, within: Mask) -> Iterable[int]:
        """The codes of those in which room might be made, best first."""
        ...

    def walk(self, part: Part, within: Mask) -> Iterator[bool]:
        """Make room for one more member like the first, at each step."""
        ...

    def evictable(self, part: Part, within: Mask) -> Iterable[AllocRow]:
        """All that it might evict to make room there."""
        ...


class Placer:
    """Tries out places for a unit's members, on a trial that can be taken back."""

    def __init__(self, builder: PlanBuilder, trial: Trial, *, goes_on: bool = False) -> None:
        """Unless it `goes_on` to other units in one trial, a lone allocation is not booked."""
        self.builder, self.trial, self._goes_on = builder, trial, goes_on
        self._rankings: dict[tuple[Stack, bool], tuple[Ranking, PlacementMetrics]] = {}
        self._maker: RoomMaker | None = None
        self._preempts = False

    def attempt(
        self,
        parts: Sequence[Part],
        among: Mask | None = None,
        maker: RoomMaker | None = None,
        *,
        preempts: bool = False,
    ) -> bool:
        """Add a spot for every member to the trial, or for none. The largest part comes first.

        With a maker, or by Nomad's preemption, it evicts; but never for a preferred level.
        """
        self._maker, self._preempts = maker, preempts
        try:
            if is_plain(parts):
                return self._fill(parts[0], parts[0].slots, among, books=self._goes_on) == 1
            return self._place_unit(
                parts, self.builder.fleet.everywhere if among is None else among
            )
        finally:
            self._maker = None  # it refers to this placer, and would keep the whole plan in memory

    def find(
        self, parts: Sequence[Part], among: Mask | None = None, *, preempts: bool = False
    ) -> list[Spot]:
        """Return a spot for every member, or for none, and leave the plan as it was."""
        mark = self.trial.mark()
        spots = [*self.trial.spots] if self.attempt(parts, among, preempts=preempts) else []
        self.trial.undo(mark)
        return spots

    def _place_unit(self, parts: Sequence[Part], within: Mask) -> bool:
        job = parts[0].stack.ask.job
        scope, mark = Scope.of(self.builder.snapshot, job.topology), self.trial.mark()
        for domain in self._domains(scope, within, parts, None):
            for order in _orders(parts):
                if all(self._place_part(part, domain, scope) for part in order):
                    return True
                self.trial.undo(mark)
            if self._arrange(parts, domain):
                return True
        return False

    def _arrange(self, parts: Sequence[Part], within: Mask) -> bool:
        """Try the arrangements that placing one member after another can miss."""
        if not (parts[1:] or parts[0].stack.looks_elsewhere):
            return False
        kinds = [kind for part in parts for kind in kinds_of(part.stack, part.slots, within)]
        fleet = self.builder.fleet

        def put(stack: Stack, slots: Sequence[Slot], row: int) -> bool:
            node = fleet.mask([fleet.nodes[row].id])
            return self._fill(Part(stack, slots), slots, node) == len(slots)

        return is_small(kinds) and arrange(kinds, self._room_for(parts, within), self.trial, put)

    def _room_for(self, parts: Sequence[Part], within: Mask) -> NodeTable:
        """The nodes as they would be, were all gone that the unit may evict."""
        builder, rows = self.builder, self.builder.fleet.rows
        if self._maker:
            victims = [row for part in parts for row in self._maker.evictable(part, within)]
        elif self._preempts:
            outranked = survey(builder, parts[0].stack.ask, within).outranked
            victims = [row for own in outranked.values() for row in own]
        else:
            return builder.table
        eased: dict[int, Usage] = {}
        for each in {each.id: each for each in victims if each.id not in builder.released}.values():
            if not each.terminal and (row := rows.get(each.node_id)) is not None:
                booked = eased.get(row, builder.usage[row]).booked.minus(each.footprint)
                eased[row] = UNUSED._replace(booked=booked)
        return builder.table.once_released().with_usage(eased)

    def _domains(
        self, scope: Scope, within: Mask, parts: Sequence[Part], group: str | None
    ) -> Iterable[Mask]:
        evicts, widest = self._maker or self._preempts, scope.tiers[-1]
        if scope.required or scope.preferred:
            anchored = scope.anchored(within, self.builder.counts(group, live=True))
            if anchored is not None:
                return [anchored]
        if not evicts:
            return scope.domains(within, [part.need() for part in parts])
        if not scope.required:
            return [within]
        if self._maker:
            codes = self._maker.domains(widest, parts[0], within)
        else:
            most_first = np.argsort(-widest.sums(parts[0].need().slots * within), kind="stable")
            codes = (code for code in most_first.tolist() if code != NOWHERE)
        return (within & (widest.codes == code) for code in codes)

    def _place_part(self, part: Part, within: Mask, outer: Scope) -> bool:
        group, mark = part.stack.ask.group, self.trial.mark()
        if group.topology is None:
            return self._gather(part, within, outer.preferred, None)
        scope = Scope.of(self.builder.snapshot, group.topology)
        tier, of = (scope.preferred, group.name) if scope.preferred else (outer.preferred, None)
        for domain in self._domains(scope, within, [part], group.name):
            if self._gather(part, domain, tier, of):
                return True
            self.trial.undo(mark)
        return False

    def _gather(self, part: Part, within: Mask, tier: Tier | None, group: str | None) -> bool:
        """In as few domains of the preferred tier as it can. Nodes that are in none come last."""
        left = part.slots
        if tier and not self._maker:
            slots = tier.sums(part.need().slots * within)
            in_use = tier.sums(self.builder.counts(group, live=True)) > 0
            while left and slots.any():
                code = next_domain(slots, in_use, len(left))
                domain = within & (tier.codes == code)
                left, slots[code] = left[self._fill(part, left, domain, free=True) :], 0
        return self._fill(part, left, within) == len(left)

    def _fill(
        self,
        part: Part,
        slots: Sequence[Slot],
        within: Mask | None,
        *,
        free: bool = False,
        books: bool = True,
    ) -> int:
        """Place members in order until one does not fit, and return how many did."""
        stack, maker = part.stack, self._maker
        scope = self.builder.fleet.everywhere if within is None else within
        add, walk = self.trial.book if books else self.trial.note, iter(())
        for placed, slot in enumerate(slots):
            if maker and (not placed or stack.ask.differs_by_index):
                walk = maker.walk(part._replace(slots=slots[placed:]), scope)
            if maker and maker.must_evict and not next(walk, False):
                return placed
            alloc_id = self.builder.context.new_id()
            salt = salt_of(alloc_id) if stack.ask.ports else 0
            while not (
                found := self._choose(stack, slot, salt, within, self._preempts and not free)
            ):
                if not next(walk, False):
                    return placed
            add(Spot(stack, slot, alloc_id, *found))
        return len(slots)

    def _choose(
        self, stack: Stack, slot: Slot, salt: int, within: Mask | None, preempts: bool
    ) -> tuple[Fit, PlacementMetrics] | None:
        known = self._rankings.get(key := (stack, self.builder.usage.evicts))
        if known is None or known[0].behind > _MOST_BEHIND:
            filtered = FilterResult(stack, slot.number)
            metrics = known[1] if known else filtered.metrics()
            known = self._rankings[key] = Ranking(filtered), metrics
        fit = known[0].choose(slot, salt, among=within, preempts=preempts)
        return fit and (fit, known[1])
