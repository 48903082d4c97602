"""Finding room for one demand, part by part, in the domains that its topology allows."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from .areas import Areas, no_area
from .buckets import Bucket
from .demand import Demand, DemandPart, Together, Want
from .hosts import Area, Hosts
from .site import Site
from .starting import Preference, Starter, have_prices


class Tactic(NamedTuple):
    """How far to serve a demand, and in what way."""

    goal: Callable[[DemandPart], int]
    choosiest_first: bool = False
    """Otherwise the largest part comes first."""
    prefer: Preference | None = None
    """Otherwise the cheapest buckets come first."""
    shares: bool = True
    """Whether room on other nodes is used before any is started for a want."""


ALL, MINIMUM = Tactic(attrgetter("wanted")), Tactic(attrgetter("minimum"))


class Granter:
    """Claims room for demand: on the nodes that there are, and then on new ones."""

    def __init__(self, site: Site, hosts: Hosts, areas: Areas, starter: Starter) -> None:
        self._site, self._hosts, self._areas, self._starter = site, hosts, areas, starter

    def grant(self, demand: Demand, tactic: Tactic) -> None:
        """Claim what can be had of each part's goal. A want that falls short is told why."""
        parts = [part for part in demand.parts if part.got < tactic.goal(part)]
        if tactic.choosiest_first:
            parts = [part._replace(wants=sorted(part.wants, key=_choice)) for part in parts]
            parts.sort(key=lambda part: _choice(part.wants[0]))

        def in_area(area: Area) -> None:
            for part in parts:
                self._in_best(part.together, [part], area, self._filler(part, tactic))

        if parts:
            self._in_best(demand.together, demand.parts, self._areas.everywhere, in_area)

    def _filler(self, part: DemandPart, tactic: Tactic) -> Callable[[Area], None]:
        def fill(area: Area) -> None:
            lacking = tactic.goal(part) - part.got
            for want in part.wants:
                before, goal = want.got, min(want.count, want.got + lacking)
                if before < goal:
                    (self._replace if want.leaving else self._fill)(want, area, goal, tactic)
                    lacking -= want.got - before

        return fill

    def _fill(self, want: Want, area: Area, goal: int, tactic: Tactic) -> None:
        for slot in want.slots if tactic.shares else ():
            self._hosts.use_existing(want, slot, area, goal)
        for slot in want.slots:
            self._starter.start(want, slot, area, goal, tactic.prefer)
        if want.got < goal:
            want.refusal = self._starter.refusal(want, area)

    def _replace(self, want: Want, area: Area, goal: int, tactic: Tactic) -> None:
        """Serve slots in turn, as the scheduler does: each is given only what it replaces."""
        hosts = self._hosts
        while (before := want.got) < goal:
            mark = hosts.mark()
            hosts.vacate(want.leaving[before : before + 1], want.apart)
            self._fill(want, area, before + max(self._unrelated(want, goal), 1), tactic)
            if want.got == before:
                hosts.take_back(mark)
                return

    def _unrelated(self, want: Want, goal: int) -> int:
        """How many of the next slots free nothing that the want could use, and so can be packed."""
        rows, usable = self._site.fleet.rows, want.slots[0].usable
        nodes = (rows.get(want.leaving[at].node_id) for at in range(want.got, goal))
        return sum(1 for _ in takewhile(lambda row: row is None or not usable[row], nodes))

    def _in_best(
        self,
        rule: Together | None,
        parts: Sequence[DemandPart],
        outer: Area,
        act: Callable[[Area], None],
    ) -> None:
        """Try each domain that the rule leaves, and act in the best."""
        wants = [want for part in parts for want in part.wants]
        areas = self._areas.choices(rule, wants, outer) if rule else [outer]
        if areas[1:]:
            priced = have_prices(b for area in areas for b in self._buckets(wants, area))
            act(min(areas, key=lambda area: self._rate(parts, area, act, priced)))
        elif areas:
            act(areas[0])
        elif rule:
            for want in wants:
                slot = want.slots[0]
                unfit = self._site.buckets and not any(each.buckets for each in want.slots)
                want.refusal = self._starter.mismatch(slot, outer) if unfit else no_area(rule)

    def _buckets(self, wants: Sequence[Want], area: Area) -> list[Bucket]:
        slots = {slot: None for want in wants for slot in want.slots}
        return [bucket for slot in slots for bucket in self._starter.choices(slot, area)]

    def _rate(
        self, parts: Sequence[DemandPart], area: Area, act: Callable[[Area], None], priced: bool
    ) -> tuple:
        """The lower the better. Ties go to the first, which is by order of declaration."""
        hosts = self._hosts
        mark, known = hosts.mark(), len(hosts.new)
        act(area)
        granted, new = sum(part.got for part in parts), hosts.new[known:]
        worst = max((each.severity for part in parts if (each := part.obstacle)), default=-1)
        on_new = sum(sum(host.claims.values()) for host in new)
        hosts.take_back(mark)
        preferred = [not self._starter.choices(slot, area) for slot in parts[0].wants[0].slots]
        cost = sum(host.bucket.price or 0 for host in new if host.bucket)
        return worst, -granted, bool(new), preferred, (cost, len(new)) if priced else on_new


def _choice(want: Want) -> int:
    return len(want.slots[0].buckets)
