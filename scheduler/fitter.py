"""Fitting a group's allocation on one given node, with or without preemption."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..state.rows import AllocRow
from ..structs import AllocatedResources, Node
from ..structs.footprint import Footprint
from .grant import Grant, grant
from .items import Shortage
from .preemption import PRIORITY_GAP, find_victims
from .scoring import fit_score, preemption_score
from .stack import Stack


class Fit(NamedTuple):
    """`terms` are those parts of the score that depend on this node alone."""

    row: int
    resources: AllocatedResources
    terms: dict[str, float]
    victims: Sequence[AllocRow] | None = None
    """None for an ordinary placement. Empty if releasing room is enough."""


class Fitter:
    def __init__(self, stack: Stack) -> None:
        self._draft, self._ask = stack.draft, stack.ask
        self._nodes, self._algorithm = stack.draft.fleet.nodes, stack.draft.config.algorithm
        self._plain = Grant(stack.ask.amounts)
        self._outranked: dict[int, list[AllocRow]] = {}
        self._ranked = not stack.ask.job.type.on_every_node
        self._own = stack.draft.proposed[stack.ask.group.name]

    def fit(self, row: int, salt: int = 0) -> Fit | None:
        ask, node = self._ask, self._nodes[row]
        booked, releasing = self._draft.usage[row]
        held = booked.plus(releasing) if releasing.allocs else booked
        if not ask.amounts_fit(node, held):
            return None
        given = grant(ask, node, held.items, salt) if ask.itemised else self._plain
        if isinstance(given, Shortage):
            return None
        return Fit(row, given.resources, self._terms(row, node, held, given))

    def _terms(self, row: int, node: Node, held: Footprint, given: Grant) -> dict[str, float]:
        ask = self._ask
        cpu, memory = held.cpu + ask.cpu_on(node), held.memory + ask.memory
        terms = {"binpack": fit_score(self._algorithm, cpu, memory, node.usable)}
        if ask.device_weight:
            terms["devices"] = given.device_score
        if self._ranked and (copies := self._own.get(row)):
            terms["job-anti-affinity"] = -(copies + 1) / ask.group.count
        return terms

    def survey(self, rows: Iterable[int]) -> Mapping[int, Sequence[AllocRow]]:
        """Read, for these nodes, the allocations that this job outranks, stopped ones included."""
        fleet, job = self._draft.fleet, self._ask.job
        used = [fleet.nodes[row].id for row in rows]
        for stored in self._draft.snapshot.holders(used, job.priority - PRIORITY_GAP):
            if stored.job.key != job.key:
                self._outranked.setdefault(fleet.rows[stored.node_id], []).append(stored)
        return self._outranked

    def evict(self, row: int, salt: int = 0) -> Fit | None:
        """Fit on releasing room and, if that is not enough, on that of the surveyed allocations."""
        draft, node = self._draft, self._draft.fleet.nodes[row]
        outranked = self._outranked.get(row, ())
        candidates = [r for r in outranked if not r.terminal and r.id not in draft.released]
        found = find_victims(
            self._ask, node, draft.usage[row].booked, candidates, draft.preempted, salt
        )
        if found is None:
            return None
        terms = self._terms(row, node, found.scored, found.grant)
        if found.victims and self._ranked:
            terms["preemption"] = preemption_score([each.job.priority for each in found.victims])
        return Fit(row, found.grant.resources, terms, found.victims)
