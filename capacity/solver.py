"""Serving demand in order: from the claims that it has, then present nodes, then new ones."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

from ..state.tables.capacity import ClaimKey, Claims
from ..structs.capacity import UnmetReason
from .demand import Demand, DemandPart, Obstacle, Want
from .gangs import Gangs, Refused, is_intricate
from .granting import ALL, Areas, Granter
from .hosts import Host, Hosts
from .site import Site
from .slot import Requirement
from .starting import Starter

_GOT = attrgetter("got")


class Solver:
    """Meets each demand in turn, with the nodes that there are and the cheapest new ones."""

    def __init__(self, site: Site, hosts: Hosts) -> None:
        self._hosts, self._areas = hosts, (areas := Areas(site, hosts))
        self._everywhere = areas.everywhere
        self._starter = Starter(site, hosts, self._everywhere)
        self._granter = Granter(site, hosts, areas, self._starter)
        self._gangs = Gangs(site, hosts, self._granter)
        self._refused: dict[Hashable, Refused] = {}
        """By kind of demand."""

    def restore(self, demands: Sequence[Demand], stored: Mapping[str, Claims]) -> None:
        """Book the claims of earlier passes again, trimmed to the demand that remains."""
        by_id = self._hosts.by_id
        hosts = sorted((by_id[key] for key in stored if key in by_id), key=attrgetter("rank"))
        if not hosts:
            return
        kept, coming = Counter[ClaimKey](), set[ClaimKey]()
        for host in hosts:
            kept.update(stored[host.id])
            coming.update(() if host.is_ready else stored[host.id])
        # A gang that has lost a part starts afresh, as another domain may suit it better. So does
        # one that still waits with all of its nodes ready, as the scheduler may need others.
        whole = [
            each
            for each in demands
            if not all(want.got for want in each.wants)
            if not _lacks(each, lambda want: kept[want.key])
            if not is_intricate(each) or any(want.key in coming for want in each.wants)
        ]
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
        wants = {
            want.key: (want, demand, part)
            for demand in demands
            for part in demand.parts
            for want in part.wants
            if not want.got
        }
        self._hosts.vacate(row for each in demands for row in each.leaving)
        # Replacements on new nodes vacate the room that claims on ready ones may count on.
        for host in sorted(hosts, key=attrgetter("is_ready")) if _replace(demands) else hosts:
            for key, count in stored[host.id].items():
                if key in wants:
                    self._restore(host, count, *wants[key])

    def _restore(
        self, host: Host, count: int, want: Want, demand: Demand, part: DemandPart
    ) -> None:
        # Its rule may be new, or its first allocation may have gone to another domain.
        for rule, wants in ((demand.together, demand.wants), (part.together, part.wants)):
            if not self._areas.admits(rule, wants, host.row):
                return
        slot = next((each for each in want.slots if each.allowed[host.row]), None)
        mark = self._hosts.mark()
        self._hosts.vacate(want.leaving[want.got : want.got + 1], want.apart)
        most = self._hosts.most_on(host, want, min(count, want.count - want.got)) if slot else 0
        count, held = self._hosts.room_on(host, slot or want.slots[0], most)
        # The work on a request's node may be the very work that it asked for.
        if count := most if demand.job is None and host.busy else count:
            self._hosts.claim(host, want, count, held)
        else:
            self._hosts.take_back(mark)

    def serve(self, demands: Sequence[Demand]) -> None:
        """They come in order of priority, and then of age."""
        short = (d for d in demands if any(want.got < want.count for want in d.wants))
        for _, peers in groupby(short, attrgetter("priority")):
            runs = [(mixes, [*run]) for mixes, run in groupby(peers, self._mixes)]
            if sum(mixes for mixes, _ in runs) < 2 or not self._serve_as_one(runs):
                for mixes, run in runs:
                    self._serve_run(mixes, run)

    def _mixes(self, demand: Demand) -> bool:
        return demand.is_plain and self._starter.can_mix(demand.wants[0].slots[0])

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
        refusals: dict[Requirement, Obstacle] = {}
        for want in (each for each in wants if each.got < each.count):
            if (slot := want.slots[0]) not in refusals:
                refusals[slot] = self._starter.refusal(want, area)
            want.refusal = refusals[slot]

    def _serve_alone(self, demand: Demand) -> None:
        if demand.short_part:
            kind = _kind(demand)
            if refused := self._refused.get(kind) or self._gangs.grant_minimum(demand):
                self._refused[kind] = refused
                _refuse(demand, *refused)
                return
        self._granter.grant(demand, ALL)
        if _replace([demand]):
            self._refused = {}


def _refuse(demand: Demand, at: int, refusal: Obstacle) -> None:
    """Tell all of a demand's wants why its part at some place got too little."""
    name = demand.parts[at].wants[0].group
    for_others = refusal._replace(detail=f'it waits for group "{name}": {refusal.detail}')
    for want in demand.wants:
        want.refusal = refusal if want.group == name else for_others


def _replace(demands: Sequence[Demand]) -> bool:
    """Whether any of them takes the place of a running allocation."""
    return any(each.leaving or any(want.leaving for want in each.wants) for each in demands)


def _lacks(demand: Demand, held: Callable[[Want], int]) -> bool:
    """Whether it is a gang that holds less than its minimum."""
    parts = demand.parts if demand.job else ()
    return any(part.minimum and sum(map(held, part.wants)) < part.minimum for part in parts)


def _kind(demand: Demand) -> Hashable:
    """Until room is vacated it only shrinks, so what was refused once is refused to its like."""
    rules = [demand.together, *(part.together for part in demand.parts)]
    is_unique = any(want.got or want.apart or want.mount for want in demand.wants)
    if not demand.job or demand.leaving or is_unique or any(r and r.rows for r in rules):
        return demand
    parts = [(p.minimum, *[(w.slots[0], w.count) for w in p.wants]) for p in demand.parts]
    # One that may evict more could succeed where the other failed.
    return demand.priority, demand.job.queue, *[rule and rule.keys for rule in rules], *parts
