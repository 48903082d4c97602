"""Finding room for one demand, part by part, in the domains that its topology allows."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain, takewhile
from operator import attrgetter
from typing import NamedTuple

from ..scheduler.placement.topology import NOWHERE, tiers_by
from ..state.columns.fleet import Fleet, per_fleet
from ..structs.capacity import PLACEMENT_GROUP, UnmetReason
from .buckets import Bucket
from .demand import Demand, DemandPart, Obstacle, Together, Want
from .hosts import Area, Hosts
from .site import Site
from .starting import Preference, Starter, have_prices


class Areas:
    """The same domain is always the same `Area`, so that what is known of it can be kept."""

    def __init__(self, site: Site, hosts: Hosts) -> None:
        self._site, self._hosts = site, hosts
        self.everywhere = Area(site.fleet.everywhere)
        self._known: dict[Hashable, Area] = {}

    def choices(self, rule: Together, wants: Sequence[Want], outer: Area) -> list[Area]:
        """Those in which nodes can be started. Allocations or claims tie it to their own."""
        codes, anchor = self._codes(rule), self._anchor(rule, wants)
        buckets = [
            bucket
            for bucket in self._site.buckets
            if codes[bucket.row] != NOWHERE and outer.mask[bucket.row]
            if anchor in (None, codes[bucket.row])
            if any(bucket in slot.buckets for want in wants for slot in want.slots)
        ]
        if rule.one_shape:
            alone = self._unalike([[each] for each in buckets], wants)
            return [self._of_bucket(each, outer) for (each,) in alone]
        domains: dict[int, list[Bucket]] = {}
        for bucket in buckets:
            domains.setdefault(codes[bucket.row], []).append(bucket)
        if PLACEMENT_GROUP in rule.keys:
            found = [codes[own[0].row] for own in self._unalike(domains.values(), wants)]
        else:
            found = [*dict.fromkeys([*domains, *filter(None, [anchor])])]
        return [self._of_domain(rule, code, outer) for code in found]

    def admits(self, rule: Together | None, wants: Sequence[Want], row: int) -> bool:
        """Whether a node is in a domain of the rule, and in the one that these are tied to."""
        if rule is None:
            return True
        code = self._codes(rule)[row]
        return code != NOWHERE and self._anchor(rule, wants) in (None, code)

    def _anchor(self, rule: Together, wants: Sequence[Want]) -> int | None:
        """The domain of the allocations that the rule covers, or else of the wants' claims."""
        codes = self._codes(rule)
        claimed = (host.row for want in wants for host in self._hosts.of_want.get(want.key, ()))
        return next((codes[r] for r in chain(rule.rows, claimed) if codes[r] != NOWHERE), None)

    def _codes(self, rule: Together) -> Sequence[int]:
        return _domain_codes(self._site.fleet, rule.keys)

    def _unalike(
        self, domains: Iterable[list[Bucket]], wants: Sequence[Want]
    ) -> list[list[Bucket]]:
        """Empty domains of the same shapes with the same room would all give the same answer."""
        occupied, slots = self._hosts.occupied(), {s: None for want in wants for s in want.slots}

        def kind_of(bucket: Bucket) -> Hashable:
            suits = tuple([bucket in slot.buckets for slot in slots])
            alike = *bucket.key[:2], bucket.room, bucket.backoff_until, suits
            return bucket if bucket in occupied else alike

        kinds: dict[Hashable, list[Bucket]] = {}
        for buckets in domains:
            kinds.setdefault(tuple(map(kind_of, buckets)), buckets)
        return [*kinds.values()]

    def _of_bucket(self, bucket: Bucket, outer: Area) -> Area:
        if (area := self._known.get((bucket, outer))) is None:
            mask = ~self.everywhere.mask
            mask[self._hosts.rows_in(bucket)] = True
            area = self._known[bucket, outer] = Area(mask & outer.mask, colocated=True)
        return area

    def _of_domain(self, rule: Together, code: int, outer: Area) -> Area:
        if (area := self._known.get(key := (rule.keys, code, outer))) is None:
            mask = [each == code for each in self._codes(rule)] & outer.mask
            area = self._known[key] = Area(mask, outer.colocated or PLACEMENT_GROUP in rule.keys)
        return area


def no_area(rule: Together) -> Obstacle:
    """Word the refusal of members that must stay together, where no array has a place for them."""
    what = "a placement group" if PLACEMENT_GROUP in rule.keys else f'meta "{rule.keys[-1]}"'
    near = " that its running allocations share" if rule.rows else ""
    return Obstacle(UnmetReason.NO_MATCH, f"no array that suits it has {what}{near}")


@per_fleet
def _domain_codes(fleet: Fleet, keys: Sequence[str]) -> list[int]:
    return tiers_by(fleet, keys)[-1].codes.tolist()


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
