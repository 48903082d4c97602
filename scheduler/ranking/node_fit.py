"""Fitting and scoring a group's allocation on one given node, with or without preemption."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...state.columns.fleet import Mask
from ...state.tables.rows import AllocRow
from ...structs.alloc import AllocatedResources
from ...structs.frozen import FrozenDict
from ...structs.resources import Footprint, total
from ..feasibility.result import FilterResult
from ..interface import Score
from ..preemption.survey import Survey
from ..preemption.victims import Preempted, find_victims
from ..resources.grant import Grant, grant
from .scorers import SCORE, Candidate, NodeScorer, ScoreQuery, ceiling


class Fit(NamedTuple):
    """What one allocation would get on one node, and how that node scores."""

    row: int
    resources: AllocatedResources
    scores: Mapping[str, float]
    """Each term that counts, and then their mean."""
    total: float
    weight: float = 1
    """The weighted sum of the terms, and the sum of their weights."""
    victims: Sequence[AllocRow] | None = None
    """None for an ordinary placement. Empty if releasing room is enough."""

    def with_terms(self, terms: Iterable[Score]) -> "Fit":
        """Add its node's part of some more terms to its score."""
        scores, added, weights = {**self.scores}, self.total, self.weight
        del scores[SCORE]
        for name, values, _, skips_zero, weight in terms:
            if (value := np.asarray(values).item(self.row)) or not skips_zero:
                scores[name], added, weights = value, added + value * weight, weights + weight
        scores[SCORE] = added / weights
        return Fit(self.row, self.resources, FrozenDict(scores), added, weights, self.victims)


class NodeFitter:
    """Asks the scorers about a group, and then fits it on one node at a time."""

    def __init__(self, filtered: FilterResult, scorers: Iterable[NodeScorer]) -> None:
        self.query = query = ScoreQuery(filtered)
        self._builder, self._ask = builder, ask = query.builder, query.ask
        self._nodes = builder.fleet.nodes
        self.scores: list[Score] = []
        for scorer in scorers:
            self.scores += scorer(query)
        self._fixed = [np.asarray(each.values) for each in self.scores if each.on_node is None]
        self._scores_cards = bool(ask.device_weight or query.fragmentation)
        self._amounts = Grant(ask.amounts)
        self._alike: dict[Hashable, Fit | None] = {}

    def fit(self, row: int, salt: int = 0) -> Fit | None:
        """Fit it on the room that is free. `salt` says where to look for dynamic ports."""
        scored = self.score(row)
        return scored and self.granted(scored, salt)

    def as_first_scored(self, row: int) -> Fit | None:
        """Return what `score` would for a node that had room, and has not changed since."""
        return (
            self.score(row) if self._ask.device_weight else self._scored(row, self._amounts, None)
        )

    def score(self, row: int, salt: int = 0) -> Fit | None:
        """Score it on the room that is free. Unless the score depends on it, nothing is picked."""
        node, held, query = self._nodes[row], self._builder.usage.held_on(row), self.query
        if query.packs_gpus and not query.fragmentation and query.gpus_left(row, held) < 0:
            return None
        if self._scores_cards:
            given = self._ask.copies_on(node, held) and self._grant(row, held, salt)
            return self._scored(row, given, Candidate(row, held, given)) if given else None
        if query.packs_gpus:
            return self._by_amounts(row, held)
        # It scores the same on nodes that are alike.
        liked = tuple([each.item(row) for each in self._fixed]) if self._fixed else ()
        kind = node.usable, node.max_allocs, node.cpu, node.cores, held[:4], query.copies_on(row)
        if (known := self._alike.get(key := (kind, liked))) is None:
            known = self._alike[key] = self._by_amounts(row, held)
            return known
        return Fit(row, known.resources, known.scores, known.total, known.weight)

    def granted(self, scored: Fit, salt: int) -> Fit | None:
        """Pick the ports, devices and cores for what `score` returned, if the node has them."""
        ask = self._ask
        if not ask.itemised or not (ask.ports or scored.resources is ask.amounts):
            return scored
        given = self._grant(scored.row, self._builder.usage.held_on(scored.row), salt)
        return given and Fit(
            scored.row, given.resources, scored.scores, scored.total, scored.weight
        )

    def _by_amounts(self, row: int, held: Footprint) -> Fit | None:
        fits = self._ask.copies_on(self._nodes[row], held)
        return (
            self._scored(row, self._amounts, Candidate(row, held, self._amounts)) if fits else None
        )

    def _grant(self, row: int, held: Footprint, salt: int) -> Grant | None:
        ask = self._ask
        if self.query.fragmentation and ask.is_plain and ask.devices:
            # One request fits or not whichever cards come first.
            return self._on_best_cards(row, held, salt)
        given = grant(ask, self._nodes[row], held.items, salt)
        return (self._on_best_cards(row, held, salt) or given) if isinstance(given, Grant) else None

    def _on_best_cards(self, row: int, held: Footprint, salt: int) -> Grant | None:
        """On those that the `fragmentation` algorithm would take, if that is in use."""
        if not (self.query.fragmentation and self._ask.devices):
            return None
        cards = self.query.fragmentation.at(row, held).cards
        given = grant(self._ask, self._nodes[row], held.items, salt, cards)
        return given if isinstance(given, Grant) else None

    def ceilings(self, rows: Mask, lowest_priority: int) -> list[Score]:
        """Return the most that each term could be on these nodes, were victims taken there."""
        return [ceiling(self.query, each, rows, lowest_priority) for each in self.scores]

    def evict(
        self, found: Survey, row: int, salt: int = 0, preempted: Preempted | None = None
    ) -> Fit | None:
        """Fit it on releasing room and, if that is not enough, on that of outranked allocations."""
        builder, booked = self._builder, self._builder.usage[row].booked
        outranked = found.outranked.get(row, ())
        candidates = [r for r in outranked if not r.terminal and r.id not in builder.released]
        if (rivals := found.rivals_among(row, candidates)) is None:
            return None
        if rivals:
            candidates = [each for each in candidates if each not in rivals]
            booked = booked.minus(total(each.footprint for each in rivals))
        node, preempted = self._nodes[row], builder.preempted if preempted is None else preempted
        if not (way := find_victims(self._ask, node, booked, candidates, preempted, salt)):
            return None
        left = way.scored
        if self.query.fragmentation:
            left = booked.minus(total(each.footprint for each in way.victims))
        given = self._on_best_cards(row, left, salt) or way.grant
        victims = [*rivals, *way.victims]
        return self._scored(row, given, Candidate(row, left, given, victims))._replace(
            victims=victims
        )

    def _scored(self, row: int, given: Grant, candidate: Candidate | None) -> Fit:
        """Without a candidate, each term is as it was for all the nodes."""
        terms, added, weights = {}, 0.0, 0
        for name, values, on_node, skips_zero, weight in self.scores:
            if on_node and candidate:
                value: Any = on_node(candidate)
            else:
                value = values.item(row) if isinstance(values, np.ndarray) else values
            if value or not skips_zero:
                terms[name], added, weights = value, added + value * weight, weights + weight
        terms[SCORE] = added / weights
        return Fit(row, given.resources, FrozenDict(terms), added, weights)
