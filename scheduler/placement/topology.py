"""A topology on the fleet: which domain each node is in, and which domains suit some members."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...state.columns.fleet import Column, Fleet, Ints, Mask, per_fleet, per_row
from ...structs import Topology, TopologyRule
from ..state import State

NOWHERE = 0
"""The code of a node that lacks the key of a level, or of one above it."""


class Tier(NamedTuple):
    """One level. Codes count from 1, in the order of the paths."""

    codes: Ints
    paths: Sequence[tuple[str, ...]]

    def sums(self, by_node: Ints | Mask) -> Ints:
        """Add up a figure of the nodes by domain, with nothing for `NOWHERE`."""
        sums = np.bincount(self.codes, by_node, len(self.paths) + 1).astype(np.int64)
        sums[NOWHERE] = 0
        return sums


def tiers_of(fleet: Fleet, topology: Topology) -> list[Tier]:
    """Group the nodes as a whole, and then by each level of a topology."""
    return tiers_by(fleet, tuple([each.meta for each in topology.levels]))


@per_fleet
def tiers_by(fleet: Fleet, keys: Sequence[str]) -> list[Tier]:
    """Group the nodes as a whole, and then by one more key of their metadata at a time."""
    places, tiers = _places(fleet, keys), []
    for depth in range(len(keys) + 1):
        paths = sorted(path for path in {place[:depth] for place in places.values} if all(path))
        codes = {path: code for code, path in enumerate(paths, 1)}
        listed = [codes.get(place[:depth], NOWHERE) for place in places.values]
        tiers.append(Tier(np.array(listed, np.int64)[places.codes], paths))
    return tiers


@per_row
def _places(fleet: Fleet, keys: Sequence[str]) -> Column[tuple[str, ...]]:
    return Column.of(tuple([node.meta.get(key, "") for key in keys]) for node in fleet.nodes)


class Need(NamedTuple):
    """One group's: its slots on each node, how many members it must place, and how many more."""

    slots: Ints
    members: int
    extras: int


class Scope(NamedTuple):
    """A rule, as the tiers to try: the preferred one first, and the required one last."""

    tiers: Sequence[Tier]
    required: bool
    preferred: Tier | None

    @classmethod
    def of(cls, view: State, rule: TopologyRule | None) -> "Scope":
        topology = (rule and view.find_setting(Topology, rule.name)) or _FLAT
        tiers = tiers_of(view.fleet, topology)
        widest = topology.depth(rule.required) if rule else 0
        narrowest = max(widest, topology.depth(rule.preferred) if rule else 0)
        preferred = tiers[narrowest] if narrowest > widest else None
        return cls(tiers[widest : narrowest + 1][::-1], widest > 0, preferred)

    def anchored(self, within: Mask, live: Ints) -> Mask | None:
        """The required domain of the members that run, if any do."""
        tier = self.tiers[-1]
        members = tier.sums(live)
        return within & (tier.codes == members.argmax()) if members.any() else None

    def domains(self, within: Mask, needs: Sequence[Need]) -> Iterator[Mask]:
        """Yield those with room for the members, best first. The largest group comes first."""
        for tier in self.tiers:
            slots = np.array([tier.sums(need.slots * within) for need in needs])
            members, extras = np.array([need[1:] for need in needs]).T[:, :, None]
            codes = np.flatnonzero((slots >= members).all(axis=0))
            roomy = (slots >= members + extras).all(axis=0)[codes]
            # If none holds the extras too, the roomiest at least holds the most of them.
            tightness = np.where(roomy, slots[0, codes], -slots[0, codes])
            for code in codes[np.lexsort((codes, tightness, ~roomy))]:
                yield within & (tier.codes == code)


_FLAT = Topology(name="")


def next_domain(slots: Ints, in_use: Mask, members: int) -> int:
    """Pick the tightest domain that holds all, or else the roomiest; one in use if it can."""
    slots = slots * in_use if (slots * in_use).any() else slots
    holding = np.flatnonzero(slots >= members)
    return int(holding[slots[holding].argmin()] if holding.size else slots.argmax())
