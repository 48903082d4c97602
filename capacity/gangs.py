"""Granting a minimum whole, on nodes where the scheduler would find it."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

from ..structs import UnmetReason
from .buckets import Bucket, unbounded
from .demand import Demand, Part, Refusal
from .granting import MINIMUM, Granter, Tactic
from .hosts import Host, Hosts
from .rehearsal import Rehearsal
from .site import Site
from .slot import Slot

_MILDEST_FIRST = UnmetReason.BACKOFF, UnmetReason.LIMIT, UnmetReason.NO_MATCH
_NO_ARRANGEMENT = Refusal(
    UnmetReason.NO_MATCH, "the scheduler finds no place for all of its members on new nodes"
)


def _roomiest(slot: Slot, bucket: Bucket) -> float:
    """For a limit on nodes. Of equals, the largest leaves most to other members."""
    return slot.buckets[bucket] + 1 - 1 / (bucket.shape.cpu + 1)


def _densest(slot: Slot, bucket: Bucket) -> float:
    """For a limit on cores."""
    return slot.buckets[bucket] / bucket.shape.cores


def is_intricate(demand: Demand) -> bool:
    """Whether it is a gang for which one order of placing can fail where another fits."""
    if not (demand.job and any(part.minimum for part in demand.parts)):
        return False
    by_value = [each for each in demand.wants[0].apart if each.codes is not None]
    return len(demand.wants) > 1 or len(by_value) > 1


class Gangs:
    def __init__(self, site: Site, hosts: Hosts, granter: Granter) -> None:
        self._hosts, self._granter, self._rehearsal = hosts, granter, Rehearsal(site, hosts)

    def grant_minimum(self, demand: Demand) -> tuple[int, Refusal] | None:
        """Claim every part's minimum. Or claim nothing, and say which part fell short, and why."""
        refused = self._try_all(demand)
        is_ruled = any(w.mount or any(r.codes is not None for r in w.apart) for w in demand.wants)
        if not (refused and is_ruled) or refused[1].reason is UnmetReason.NO_MATCH:
            return refused
        # A limit that it meets first is not the cause, if a rule would stop it further on.
        mark = self._hosts.mark()
        with unbounded(_buckets(demand)):
            beyond = self._try_all(demand)
        self._hosts.take_back(mark)
        return beyond or refused

    def _try_all(self, demand: Demand) -> tuple[int, Refusal] | None:
        hosts, refusals, tried = self._hosts, [], set[Hashable]()
        for tactic in self._tactics(demand):
            mark, known = hosts.mark(), len(hosts.new)
            hosts.vacate(demand.leaving)
            self._granter.grant(demand, tactic)
            is_short = demand.short_part is not None
            if not (is_short or is_intricate(demand)):
                return None
            refusals += [max(_refusals(demand), key=_severity)] if is_short else []
            new, coming = hosts.new[known:], self._coming(demand, hosts.new[known:])
            hosts.take_back(mark)
            offer = frozenset(Counter([*(host.bucket for host in new), *coming]).items())
            if is_intricate(demand) and offer not in tried and (offer or not is_short):
                tried.add(offer)
                if self._rehearse(demand, coming, new):
                    return None
        return min(refusals, key=_severity, default=(0, _NO_ARRANGEMENT))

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

    def _rehearse(self, demand: Demand, coming: Sequence[Host], new: Sequence[Host]) -> bool:
        """Offer the scheduler these nodes, and claim what it would take.

        The `new` ones have been taken back. Only those that it uses are planned again.
        """
        hosts, mark = self._hosts, self._hosts.mark()
        offered = [*map(hosts.plan_again, new)]
        seats = self._rehearsal.seats(demand, [*coming, *offered])
        hosts.take_back(mark)
        if not seats:
            return False
        used = {seat.host for seat in seats}
        planned = {host: hosts.plan_again(host) for host in offered if host in used or host.shields}
        hosts.vacate(demand.leaving)
        for want, host, footprint in seats:
            host = planned.get(host, host)
            hosts.claim(host, want, 1, host.held.plus(footprint))
        return True


def _buckets(demand: Demand) -> set[Bucket]:
    return {bucket for want in demand.wants for slot in want.slots for bucket in slot.buckets}


def _refusals(demand: Demand) -> Iterator[tuple[int, Refusal]]:
    """For each part below its minimum: its place, and the worst cause that it cannot get round."""
    for at, part in enumerate(demand.parts):
        if (lacking := part.minimum - part.got) > 0:
            short = [((at, w.refusal), w.count - w.got) for w in part.wants if w.refusal]
            for refused, count in sorted(short, key=lambda each: _severity(each[0])):
                if (lacking := lacking - count) <= 0:
                    yield refused
                    break


def _severity(refused: tuple[int, Refusal]) -> int:
    return _MILDEST_FIRST.index(refused[1].reason)


def _is_hopeless(part: Part) -> bool:
    """Whether too few of its members could go on any node, present or new."""
    able = (want for want in part.wants if any(slot.allowed.any() for slot in want.slots))
    return sum(want.count for want in able) < part.minimum
