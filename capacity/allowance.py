"""Cutting demand down to what queues would let run: more nodes would not help the rest."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from operator import attrgetter

from ..scheduler.interface import Context
from ..scheduler.queues.books import Books
from ..scheduler.queues.shields import shielded_until
from ..state.holdings import net_charges
from ..state.rows import AllocRow
from ..structs import Job
from ..structs.charge import NO_CHARGE, Charge
from .demand import Demand, Want
from .site import Slot

Net = dict[tuple[str, bool], Charge]
"""What `net_charges` returns."""
_PRIORITY = attrgetter("job.priority")


class Allowance:
    def __init__(self, context: Context) -> None:
        self._view, self._now = context.snapshot, context.now
        self._books: dict[str, Books] = {}
        self._unmet: set[tuple[Slot, int]] = set()
        self._victims: defaultdict[Demand, list[AllocRow]] = defaultdict(list)
        self._evicted: set[str] = set()
        """The IDs of all of those."""

    def serve(self, demands: Sequence[Demand], serve: Callable[[list[Demand]], None]) -> None:
        """Lower each want's count to what is allowed, and serve it.

        What gets no nodes hands its allowance on, or one job could starve all of its queue.
        """
        wanted = {want: want.count for each in demands if _is_queued(each) for want in each.wants}
        for want in wanted:
            want.count = 0
        while demands:
            admitted = [
                each for each in demands if not _is_queued(each) or self._admit(each, wanted)
            ]
            serve(admitted)
            unmet = {each: None for each in admitted if _is_queued(each) and self._hand_back(each)}
            demands = [
                each
                for each in (demands if unmet else ())
                if _is_queued(each) and each not in unmet and _kind(each) not in self._unmet
                if any(want.count < wanted[want] for want in each.wants)
            ]

    def _admit(self, demand: Demand, wanted: dict[Want, int]) -> bool:
        before = [want.count for want in demand.wants]
        if not any(before) and (least := _minimum(demand, wanted)):
            nets = [_net(want, 0, count) for want, count in least.items()]
            if not self._take(demand, _sum([net_charges((), demand.leaving), *nets])):
                return False
            for want, count in least.items():
                want.count = count
        for want in demand.wants:
            self._raise_count(demand, want, wanted[want])
        return before != [want.count for want in demand.wants]

    def _raise_count(self, demand: Demand, want: Want, wanted: int) -> None:
        books = self._books_of(demand)

        def is_refused(count: int) -> bool:
            return books.refusal(_net(want, want.count, count)) is not None

        while want.count < wanted:
            # A slot that replaces another is judged before the next frees anything.
            count = want.count + 1 if want.leaving else wanted
            if count > want.count + 1 and is_refused(count):
                allowed = bisect_left(range(want.count + 1, count), True, key=is_refused)
                count = want.count + max(allowed, 1)
            if not self._take(demand, _net(want, want.count, count)):
                return
            want.count = count

    def _take(self, demand: Demand, net: Net) -> bool:
        """Book a unit if its queues allow it, once it has preempted what it may in its own."""
        books, victims = self._books_of(demand), list[AllocRow]()
        if books.refusal(net):
            for row in self._outranked_by(_job(demand)):
                victims.append(row)
                if not books.refusal(net := _sum([net, net_charges((), [row])])):
                    break
            else:
                return False
            self._victims[demand] += victims
            self._evicted.update(row.id for row in victims)
        books.shift_all(net)
        return True

    def _outranked_by(self, job: Job) -> Iterator[AllocRow]:
        """The running work that a job could preempt in its queue, the lowest priority first."""
        line = self._preemptible.get(job.queue, ()) if job.priority > self._lowest_priority else ()
        for row in takewhile(lambda each: each.job.priority < job.priority, line):
            may_go = row.job.key != job.key and row.id not in self._evicted
            if may_go and (shielded_until(self._view, row) or self._now) <= self._now:
                yield row

    @cached_property
    def _lowest_priority(self) -> int:
        return self._view.lowest_priority() or 2**31

    @cached_property
    def _preemptible(self) -> Mapping[str, list[AllocRow]]:
        """By queue, in order of priority."""
        found = defaultdict(list)
        for row in sorted(self._view.holders([*self._view.fleet.rows]), key=_PRIORITY):
            if row.job.queue and row.job.evictable and not row.terminal:
                found[row.job.queue].append(row)
        return found

    def _hand_back(self, demand: Demand) -> bool:
        short = [want for want in demand.wants if want.got < want.count]
        nets = [_net(want, want.got, want.count) for want in short]
        if demand.short_part:
            nets.append(net_charges((), demand.leaving))
        if short and (victims := self._victims.pop(demand, None)):
            nets.append(net_charges((), victims))
            self._evicted.difference_update(row.id for row in victims)
        self._books_of(demand).shift_all(_sum(nets, -1))
        if short and (kind := _kind(demand)):
            self._unmet.add(kind)
        return bool(short)

    def _books_of(self, demand: Demand) -> Books:
        pool = _job(demand).node_pool
        return self._books.get(pool) or self._books.setdefault(pool, Books(self._view, pool))


def _is_queued(demand: Demand) -> bool:
    return bool(demand.job and demand.job.queue)


def _job(demand: Demand) -> Job:
    assert demand.job is not None
    return demand.job


def _minimum(demand: Demand, wanted: dict[Want, int]) -> dict[Want, int]:
    """How many slots of each want make up a gang's minimum."""
    counts = {}
    for part in (each for each in demand.parts if each.minimum):
        left = part.minimum
        for want in part.wants:
            counts[want] = min(wanted[want], left)
            left -= counts[want]
    return counts


def _net(want: Want, start: int, end: int) -> Net:
    """What some of a want's slots would add to their queues, less what they replace."""
    assert want.job is not None
    own = {
        (want.job.queue, not want.job.evictable): NO_CHARGE.plus(want.slots[0].charge, end - start)
    }
    return _sum([own, net_charges((), want.leaving[start:end])]) if want.leaving else own


def _sum(nets: Iterable[Net], sign: int = 1) -> Net:
    found: Net = {}
    for net in nets:
        for key, charge in net.items():
            found[key] = found.get(key, NO_CHARGE).plus(charge, sign)
    return found


def _kind(demand: Demand) -> tuple[Slot, int] | None:
    """What it shares with others that would get no node if it gets none."""
    (part, *others), want = demand.parts, demand.wants[0]
    is_ruled = others or demand.wants[1:] or demand.together or part.together or demand.leaving
    return (want.slots[0], part.minimum) if want.is_plain and not is_ruled else None
