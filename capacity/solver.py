"""Serving demand in order: from the claims that it has, then present nodes, then new ones."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

from ..state.capacity import ClaimKey, Claims
from ..structs import UnmetReason
from .areas import Areas, no_area
from .buckets import Bucket
from .demand import Demand, Refusal, Together, Want
from .hosts import Area, Host, Hosts
from .site import Site, Slot, fit
from .starting import Starter, have_prices

_MINIMUM, _COUNT, _GOT = map(attrgetter, ("minimum", "count", "got"))
Goal = Callable[[Want], int]


class Solver:
    def __init__(self, site: Site, hosts: Hosts) -> None:
        self._site, self._hosts, self._areas = site, hosts, Areas(site, hosts)
        self._everywhere = self._areas.everywhere
        self._starter = Starter(site, hosts, self._everywhere)
        self._refused: dict[Hashable, Refusal] = {}

    def restore(self, demands: Sequence[Demand], stored: Mapping[str, Claims]) -> None:
        """Book the claims of earlier passes again, trimmed to the demand that remains."""
        by_id = self._hosts.by_id
        hosts = sorted((by_id[key] for key in stored if key in by_id), key=attrgetter("rank"))
        if not hosts:
            return
        kept = Counter[ClaimKey]()
        for host in hosts:
            kept.update(stored[host.id])
        fresh = [demand for demand in demands if not all(want.got for want in demand.wants)]
        # A gang that has lost a part starts afresh, as another domain may suit it better.
        whole = [each for each in fresh if not _lacks(each, lambda want: kept[want.key])]
        while whole:
            mark = self._hosts.mark()
            self._restore_all(whole, hosts, stored)
            still = [each for each in whole if not _lacks(each, _GOT)]
            if len(still) == len(whole):
                return
            self._hosts.take_back(mark)
            whole = still

    def _restore_all(
        self, demands: Sequence[Demand], hosts: Sequence[Host], stored: Mapping[str, Claims]
    ) -> None:
        wants = {w.key: (w, d.job is None) for d in demands for w in d.wants if not w.got}
        for host in hosts:
            for key, count in stored[host.id].items():
                if key in wants:
                    self._restore(host, count, *wants[key])

    def _restore(self, host: Host, count: int, want: Want, is_request: bool) -> None:
        slot = next((each for each in want.slots if each.allowed[host.row]), None)
        most = self._hosts.most_on(host, want, min(count, want.count - want.got))
        if not (slot and most):
            return
        count, held = fit(slot.ask, self._site.fleet, host.row, host.held, most)
        # The work on a request's node may be the very work that it asked for.
        if count := most if is_request and host.busy else count:
            self._hosts.claim(host, want, count, held)

    def serve(self, demands: Sequence[Demand]) -> None:
        """They come in order of priority, and then of age."""
        short = (d for d in demands if any(want.got < want.count for want in d.wants))
        for _, peers in groupby(short, attrgetter("priority")):
            runs = [(mixes, [*run]) for mixes, run in groupby(peers, self._mixes)]
            if sum(mixes for mixes, _ in runs) < 2 or not self._serve_as_one(runs):
                for mixes, run in runs:
                    self._serve_run(mixes, run)

    def _mixes(self, demand: Demand) -> bool:
        return demand.is_plain and demand.wants[0].slots[0].is_priced

    def _serve_as_one(self, runs: Sequence[tuple[bool, list[Demand]]]) -> bool:
        """Mix all the plain ones together, unless there is too little for them to jump the line."""
        mark, refused = self._hosts.mark(), self._refused.copy()
        self._serve_run(True, [demand for mixes, run in runs if mixes for demand in run])
        self._serve_run(False, [demand for mixes, run in runs if not mixes for demand in run])
        wants = (want for _, run in runs for demand in run for want in demand.wants)
        reasons = {want.refusal.reason for want in wants if want.got < want.count and want.refusal}
        if reasons <= {UnmetReason.NO_MATCH}:
            return True
        self._hosts.take_back(mark)
        self._refused = refused
        return False

    def _serve_run(self, mixes: bool, demands: Sequence[Demand]) -> None:
        if not mixes:
            for demand in demands:
                self._serve_alone(demand)
            return
        wants, area = [demand.wants[0] for demand in demands], self._everywhere
        for want in wants:
            self._hosts.use_existing(want, want.slots[0], area, want.count)
        self._starter.start_together(wants)
        refusals: dict[Slot, Refusal] = {}
        for want in (each for each in wants if each.got < each.count):
            if (slot := want.slots[0]) not in refusals:
                refusals[slot] = self._starter.refusal(want, area)
            want.refusal = refusals[slot]

    def _serve_alone(self, demand: Demand) -> None:
        if short := [want for want in demand.wants if want.got < want.minimum]:
            kind = _kind(demand)
            if refusal := self._refused.get(kind) or self._grant_minimum(demand, short):
                self._refused[kind] = refusal
                for want in demand.wants:
                    want.refusal = refusal
                return
        self._grant(demand, _COUNT)

    def _grant_minimum(self, demand: Demand, short: Sequence[Want]) -> Refusal | None:
        mark = self._hosts.mark()
        self._grant(demand, _MINIMUM)
        if failed := next((want for want in short if want.got < want.minimum), None):
            self._hosts.take_back(mark)
        return failed and failed.refusal

    def _grant(self, demand: Demand, goal: Goal) -> None:
        def in_area(area: Area) -> None:
            for want in (each for each in demand.wants if each.got < goal(each)):
                fill = self._filler(want, goal(want))
                self._in_best(want.together, [want], area, fill)

        if any(want.got < goal(want) for want in demand.wants):
            self._in_best(demand.together, demand.wants, self._everywhere, in_area)

    def _filler(self, want: Want, goal: int) -> Callable[[Area], None]:
        def fill(area: Area) -> None:
            for slot in want.slots:
                self._hosts.use_existing(want, slot, area, goal)
            for slot in want.slots:
                if want.got < goal:
                    self._starter.start(want, slot, area, goal)
            if want.got < goal:
                want.refusal = self._starter.refusal(want, area)

        return fill

    def _in_best(
        self, rule: Together | None, wants: Sequence[Want], outer: Area, act: Callable[[Area], None]
    ) -> None:
        """Try each domain that the rule leaves, and act in the best."""
        areas = self._areas.choices(rule, wants, outer) if rule else [outer]
        if areas[1:]:
            priced = have_prices(b for area in areas for b in self._buckets(wants, area))
            act(min(areas, key=lambda area: self._rate(wants, area, act, priced)))
        elif areas:
            act(areas[0])
        elif rule:
            for want in wants:
                slot = want.slots[0]
                unfit = self._site.buckets and not any(each.buckets for each in want.slots)
                want.refusal = self._starter.mismatch(slot, outer) if unfit else no_area(rule)

    def _buckets(self, wants: Sequence[Want], area: Area) -> list[Bucket]:
        return [
            b for want in wants for slot in want.slots for b in self._starter.choices(slot, area)
        ]

    def _rate(
        self, wants: Sequence[Want], area: Area, act: Callable[[Area], None], priced: bool
    ) -> tuple:
        """The lower the better. Ties go to the first, which is by order of declaration."""
        hosts = self._hosts
        mark, known = hosts.mark(), len(hosts.new)
        act(area)
        granted, new = sum(want.got for want in wants), hosts.new[known:]
        on_new = sum(sum(host.claims.values()) for host in new)
        hosts.take_back(mark)
        preferred = [not self._starter.choices(slot, area) for slot in wants[0].slots]
        cost = sum(host.bucket.price or 0 for host in new if host.bucket)
        return -granted, bool(new), preferred, (cost, len(new)) if priced else on_new


def _lacks(demand: Demand, held: Goal) -> bool:
    """Whether it is a gang that holds less than its minimum."""
    return demand.job is not None and any(held(want) < want.minimum for want in demand.wants)


def _kind(demand: Demand) -> Hashable:
    """Room only shrinks during a pass, so what was refused once is refused to its like."""
    wants = demand.wants
    rules = [demand.together, *(want.together for want in wants)]
    if not demand.job or any(w.got or w.apart for w in wants) or any(r and r.rows for r in rules):
        return demand
    return *[rule and rule.keys for rule in rules], *[(w.slots[0], w.minimum) for w in wants]
