"""Fitting a group's allocation on one given node, with or without preemption."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...state.tables.rows import AllocRow
from ...structs import Algorithm, AllocatedResources
from ...structs.resources import Footprint, total
from ..feasibility.stack import Stack
from ..preemption.min_runtime import shielded_until
from ..preemption.victims import PRIORITY_GAP, find_victims
from ..resources.grant import Grant, grant, grant_on
from ..resources.items import Shortage
from .fragmentation.score import Fragmentation
from .gpu_packing import GpuPacking
from .scoring import fit_score, preemption_score


class Fit(NamedTuple):
    """`terms` are those parts of the score that depend on this node alone."""

    row: int
    resources: AllocatedResources
    terms: dict[str, float]
    victims: Sequence[AllocRow] | None = None
    """None for an ordinary placement. Empty if releasing room is enough."""


class NodeFitter:
    def __init__(self, stack: Stack) -> None:
        self._builder, self._ask = stack.builder, stack.ask
        self._nodes, self._algorithm = stack.builder.fleet.nodes, stack.builder.config.algorithm
        self._plain = Grant(stack.ask.amounts)
        self.outranked: dict[int, list[AllocRow]] = {}
        """By row, the allocations that could be victims, or are already stopping."""
        self._ranked = not stack.ask.job.type.on_every_node
        job, by_fragments = stack.ask.job, self._algorithm is Algorithm.FRAGMENTATION
        # Its cached scores take releasing room as used.
        by_fragments = by_fragments and not stack.builder.overlay.evicts
        packs = bool(stack.ask.gpus and (job.queue or job.gang))
        self.packing = GpuPacking(stack) if packs and not by_fragments else None
        apart = self._ranked and not (packs or job.gang)
        self.repelled_by = stack.builder.proposed[stack.ask.group.name] if apart else {}
        """By row, the allocations that count for `job-anti-affinity`."""
        self.fragmentation = Fragmentation(stack.builder, stack.ask) if by_fragments else None

    def fit(self, row: int, salt: int = 0) -> Fit | None:
        ask, node = self._ask, self._nodes[row]
        held = self._builder.overlay.held_on(row)
        if not ask.amounts_fit(node, held) or (self.packing and self.packing.left(row, held) < 0):
            return None
        if self.fragmentation and ask.only_device:
            return self._scored(row, held, None, salt)
        given = grant_on(ask, self._builder.fleet, row, held, salt) if ask.itemised else self._plain
        return None if isinstance(given, Shortage) else self._scored(row, held, given, salt)

    def _scored(self, row: int, held: Footprint, given: Grant | None, salt: int) -> Fit | None:
        """`given` shows that it fits, on the cards that the groups' policies pick.

        One ask alone fits or not whichever cards come first, so it needs no such proof.
        """
        ask, node = self._ask, self._nodes[row]
        if self.fragmentation:
            score, cards = self.fragmentation.at(row, held)
            terms = {"fragmentation": score}
            better = grant(ask, node, held.items, salt, cards) if ask.devices else given
            given = better if isinstance(better, Grant) else given
        elif self.packing:
            terms = {"gpu-pack": self.packing.at(row, held)}
        else:
            cpu, memory = held.cpu + ask.cpu_on(node), held.memory + ask.memory
            terms = {"binpack": fit_score(self._algorithm, cpu, memory, node.usable)}
        if given is None:
            return None
        if ask.device_weight:
            terms["devices"] = given.device_score
        if copies := self.repelled_by.get(row):
            terms["job-anti-affinity"] = -(copies + 1) / max(ask.group.count, 1)
        return Fit(row, given.resources, terms)

    def survey(self, rows: Iterable[int]) -> list[int]:
        """Find what this job outranks on these nodes, and return those that it could win.

        Only a job that could win some node by evicting may use releasing room instead.
        """
        fleet, job = self._builder.fleet, self._ask.job
        lowest = self._builder.snapshot.lowest_priority()
        if lowest is None or lowest > job.priority - PRIORITY_GAP:
            return []
        used = [fleet.nodes[row].id for row in rows]
        for stored in self._builder.snapshot.holders(used, job.priority - PRIORITY_GAP):
            if stored.job.key != job.key and self._may_go(stored):
                self.outranked.setdefault(fleet.rows[stored.node_id], []).append(stored)
        return [row for row in self.outranked if self._could_win(row)]

    def _may_go(self, stored: AllocRow) -> bool:
        builder, job = self._builder, stored.job
        if stored.terminal or not job.queue:
            return stored.terminal or job.evictable
        until = shielded_until(builder.snapshot, stored) if job.evictable else None
        if until and until > builder.context.now:
            builder.look_again = min(until, builder.look_again or until)
            return False
        return job.evictable

    def _could_win(self, row: int) -> bool:
        builder, node = self._builder, self._nodes[row]
        gone = (each.footprint for each in self.outranked[row] if each.id not in builder.released)
        held = builder.usage[row].held.minus(total(gone))
        fits = self._ask.amounts_fit(node, held)
        return fits and isinstance(grant(self._ask, node, held.items), Grant)

    def evict(self, row: int, salt: int = 0) -> Fit | None:
        """Fit on releasing room and, if that is not enough, on that of the surveyed allocations."""
        builder, node = self._builder, self._builder.fleet.nodes[row]
        outranked = self.outranked.get(row, ())
        candidates = [r for r in outranked if not r.terminal and r.id not in builder.released]
        found = find_victims(
            self._ask, node, builder.usage[row].booked, candidates, builder.preempted, salt
        )
        if found is None:
            return None
        left = self._without(row, found.victims) if self.fragmentation else found.scored
        fit = self._scored(row, left, found.grant, salt)
        assert fit is not None
        if found.victims and self._ranked:
            priorities = [each.job.priority for each in found.victims]
            fit.terms["preemption"] = preemption_score(priorities)
        return fit._replace(victims=found.victims)

    def _without(self, row: int, victims: Sequence[AllocRow]) -> Footprint:
        """What stays booked."""
        return self._builder.usage[row].booked.minus(total(each.footprint for each in victims))
