"""Granting a minimum whole, on nodes where the scheduler would find it."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..structs.capacity import UnmetReason
from .buckets import Bucket, unbounded
from .demand import Demand, DemandPart, Obstacle
from .granting import MINIMUM, Granter, Tactic
from .hosts import Host, Hosts
from .rehearsal import Rehearsal, Seat
from .site import Site
from .slot import Requirement

Refused = tuple[int, Obstacle]
"""The place of a part that fell short of its minimum, and why it did."""
_Seating = Callable[[Demand, Sequence[Host]], list[Seat]]

_MOST_EVICTIONS = 8
"""In one pass, the rehearsals that may evict. Each costs as much as a pass over the queues."""
_NO_ARRANGEMENT = Obstacle(
    UnmetReason.NO_MATCH, "the scheduler finds no place for all of its members on new nodes"
)


class _Offer(NamedTuple):
    """The nodes on their way that a try claimed, and those that it planned and then took back."""

    coming: Sequence[Host]
    new: Sequence[Host]

    @property
    def kind(self) -> frozenset[Hashable]:
        return frozenset(Counter([*self.coming, *(host.bucket for host in self.new)]).items())


def _roomiest(slot: Requirement, bucket: Bucket) -> float:
    """For a limit on nodes. Of equals, the largest leaves most to other members."""
    return slot.buckets[bucket] + 1 - 1 / (bucket.shape.cpu + 1)


def _densest(slot: Requirement, bucket: Bucket) -> float:
    """For a limit on cores."""
    return slot.buckets[bucket] / bucket.shape.cores


def is_intricate(demand: Demand) -> bool:
    """Whether it is a gang for which one order of placing can fail where another fits."""
    if not (demand.job and any(part.minimum for part in demand.parts)):
        return False
    by_value = [each for each in demand.wants[0].apart if each.codes is not None]
    return len(demand.wants) > 1 or len(by_value) > 1


class Gangs:
    """Grants a gang its minimum as a whole, or nothing."""

    def __init__(self, site: Site, hosts: Hosts, granter: Granter) -> None:
        self._hosts, self._granter, self._rehearsal = hosts, granter, Rehearsal(site, hosts)
        self._evictions = _MOST_EVICTIONS

    def grant_minimum(self, demand: Demand) -> Refused | None:
        """Claim every part's minimum. Or claim nothing, and say which part fell short, and why."""
        offers: dict[Hashable, _Offer] = {}
        if not (refused := self._try_all(demand, offers)):
            return None
        if any(self._evicts_for(demand, offer) for offer in offers.values()):
            return None
        is_ruled = any(w.mount or any(r.codes is not None for r in w.apart) for w in demand.wants)
        if not is_ruled or refused[1].reason is UnmetReason.NO_MATCH:
            return refused
        # A limit that it meets first is not the cause, if a rule would stop it further on.
        mark = self._hosts.mark()
        with unbounded(_buckets(demand)):
            beyond = self._try_all(demand, {})
        self._hosts.take_back(mark)
        return beyond or refused

    def _try_all(self, demand: Demand, offers: dict[Hashable, _Offer]) -> Refused | None:
        """Try each tactic until one grants it. `offers` gets the nodes that each came to."""
        hosts, refusals = self._hosts, list[Refused]()
        for tactic in self._tactics(demand):
            mark, known = hosts.mark(), len(hosts.new)
            hosts.vacate(demand.leaving)
            self._granter.grant(demand, tactic)
            if not (demand.short_part or is_intricate(demand)):
                return None
            short = [(at, why) for at, part in enumerate(demand.parts) if (why := part.obstacle)]
            refusals += [max(short, key=_severity)] if short else []
            offer = _Offer(self._coming(demand, hosts.new[known:]), hosts.new[known:])
            hosts.take_back(mark)
            is_new = (offer.kind or not short) and offers.setdefault(offer.kind, offer) is offer
            if (
                is_new
                and is_intricate(demand)
                and self._rehearse(demand, offer, self._rehearsal.seats)
            ):
                return None
        return min(refusals, key=_severity, default=(0, _NO_ARRANGEMENT))

    def _evicts_for(self, demand: Demand, offer: _Offer) -> bool:
        """Grant a gang these nodes, if it would win the rest of its room from other work."""
        if not (
            offer.kind and self._evictions and demand.job and self._rehearsal.may_evict(demand.job)
        ):
            return False
        self._evictions -= 1
        return self._rehearse(demand, offer, self._rehearsal.seats_by_evicting)

    def _tactics(self, demand: Demand) -> Iterator[Tactic]:
        """The cheapest way first, and then those that may get round a limit or a rival part."""
        yield MINIMUM
        buckets = _buckets(demand)
        if not any(each.is_open for each in buckets) or any(map(_is_hopeless, demand.parts)):
            return
        # A request keeps to the order of its buckets.
        preferences = (None, _roomiest, _densest) if len(buckets) > 1 and demand.job else [None]
        for prefer in preferences:
            for choosiest_first in (False, True)[: len(demand.wants)]:
                if prefer or choosiest_first:
                    yield MINIMUM._replace(prefer=prefer, choosiest_first=choosiest_first)
        if is_intricate(demand):
            yield MINIMUM._replace(choosiest_first=True, shares=False)

    def _coming(self, demand: Demand, new: Iterable[Host]) -> list[Host]:
        """The hosts that it has claims on, and that were on their way before it was served."""
        own = {h: None for want in demand.wants for h in self._hosts.of_want.get(want.key, ())}
        planned = set(new)
        return [host for host in own if not (host.is_ready or host in planned)]

    def _rehearse(self, demand: Demand, offer: _Offer, seat: _Seating) -> bool:
        """Offer the scheduler these nodes, and plan and claim only what it would take."""
        hosts, mark = self._hosts, self._hosts.mark()
        offered = [*map(hosts.plan_again, offer.new)]
        seats = seat(demand, [*offer.coming, *offered])
        hosts.take_back(mark)
        # A stand-in has a name and an ID, so it can meet rules that no template is taken to meet.
        if not (seats and all(each.want.slots[0].allowed[each.host.row] for each in seats)):
            return False
        used = {each.host for each in seats}
        planned = {host: hosts.plan_again(host) for host in offered if host in used or host.shields}
        hosts.vacate(demand.leaving)
        for want, host, footprint in seats:
            host = planned.get(host, host)
            hosts.claim(host, want, 1, host.held.plus(footprint))
        return True


def _buckets(demand: Demand) -> set[Bucket]:
    return {bucket for want in demand.wants for slot in want.slots for bucket in slot.buckets}


def _severity(refused: Refused) -> int:
    return refused[1].severity


def _is_hopeless(part: DemandPart) -> bool:
    """Whether too few of its members could go on any node, present or new."""
    able = (want for want in part.wants if any(slot.allowed.any() for slot in want.slots))
    return sum(want.count for want in able) < part.minimum
