"""Cutting demand down to what queues would let run: more nodes would not help the rest."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from ..scheduler.interface import Context
from ..scheduler.preemption.survey import protected_until
from ..scheduler.queues.usage import NetCharges, QueueUsage
from ..state.tables.alloc_reads import JobKey
from ..state.tables.rows import AllocRow
from ..structs import Job
from ..structs.resources import NO_CHARGE, Charge
from .demand import Demand, Want
from .slot import Requirement

Net = dict[tuple[str, bool], Charge]
"""What `net_charges` returns."""


class Allowance:
    """Holds the demand of queued jobs to what their queues' limits would let them run."""

    def __init__(self, context: Context) -> None:
        self._view, self._now = context.snapshot, context.now
        self._queues: dict[str, QueueUsage] = {}
        self._unmet: set[tuple[Requirement, int]] = set()
        self._short: set[Want] = set()
        """Those that have handed their allowance back, and get no more."""
        self._held_below: dict[tuple[str, int], dict[JobKey | None, Charge]] = {}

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
            unmet = [each for each in admitted if _is_queued(each) and self._hand_back(each)]
            demands = [
                each
                for each in (demands if unmet else ())
                if _is_queued(each) and _kind(each) not in self._unmet
                if any(w.count < wanted[w] and w not in self._short for w in each.wants)
            ]

    def _admit(self, demand: Demand, wanted: dict[Want, int]) -> bool:
        before = [want.count for want in demand.wants]
        if not any(before):
            self._keep_affordable(demand, wanted)
        if not any(before) and (least := _minimum(demand, wanted)):
            if self._refuses(demand, net := _total(self._queues_of(demand), demand, least)):
                return False
            self._queues_of(demand).shift_all(net)
            for want, count in least.items():
                want.count = count
        for want in (each for each in demand.wants if each not in self._short):
            self._raise_count(demand, want, wanted[want])
        return before != [want.count for want in demand.wants]

    def _keep_affordable(self, demand: Demand, wanted: dict[Want, int]) -> None:
        """Close the nodes on which cores or shared cards would cost too much for its first unit."""
        least = _minimum(demand, wanted)
        for want in demand.wants:
            while want.slots[0].charge_varies and self._refuses(
                demand, _total(self._queues_of(demand), demand, least or {want: 1})
            ):
                want.slots = [want.slots[0].cheaper]
            self._avoid_spent_models(demand, want)

    def _avoid_spent_models(self, demand: Demand, want: Want) -> None:
        """Close the nodes of a GPU model that it need not have, and its queue has no room for."""
        queues, (sure, possible) = self._queues_of(demand), want.slots[0].models
        for model in (each for each in possible if each not in sure):
            if queues.refusal(queues.net_of(_job(demand), NO_CHARGE, {model: possible[model]})):
                want.slots = [want.slots[0].without(model)]

    def _raise_count(self, demand: Demand, want: Want, wanted: int) -> None:
        queues = self._queues_of(demand)

        def is_refused(count: int) -> bool:
            return self._refuses(demand, _net(queues, want, want.count, count))

        while want.count < wanted:
            # A slot that replaces another is judged before the next frees anything.
            goal = count = want.count + 1 if want.leaving else wanted
            if is_refused(goal):
                count = want.count + bisect_left(range(want.count + 1, goal), True, key=is_refused)
            queues.shift_all(_net(queues, want, want.count, count))
            want.count = count
            if count < goal:
                return

    def _refuses(self, demand: Demand, net: Net) -> bool:
        """Whether its queues would refuse this, even once it had preempted all that it may."""
        queues, job = self._queues_of(demand), _job(demand)
        if queues.refusal(net) is None:
            return False
        if job.priority <= self._lowest_priority:
            return True
        held = self._outranked(job.queue, job.priority)
        freed = held[None].plus(held.get(job.key, NO_CHARGE), -1)
        return (
            queues.refusal(_sum([net, {(job.queue, False): NO_CHARGE.plus(freed, -1)}])) is not None
        )

    @cached_property
    def _lowest_priority(self) -> int:
        return self._view.lowest_priority() or 2**31

    def _outranked(self, queue: str, priority: int) -> Mapping[JobKey | None, Charge]:
        """What a priority could preempt in a queue: by job, and under None, in all."""
        if (held := self._held_below.get((queue, priority))) is None:
            held = self._held_below[queue, priority] = {None: NO_CHARGE}
            for row in self._preemptible.get(queue, ()):
                for key in (None, row.job.key) if row.job.priority < priority else ():
                    held[key] = held.get(key, NO_CHARGE).plus(row.charge)
        return held

    @cached_property
    def _preemptible(self) -> Mapping[str, list[AllocRow]]:
        """By queue, the running work that no minimum runtime protects."""
        view, found = self._view, defaultdict(list)
        for row in view.holders([*view.fleet.rows]):
            may_go = row.job.queue and row.job.evictable and not row.terminal
            if may_go and (protected_until(view, row) or self._now) <= self._now:
                found[row.job.queue].append(row)
        return found

    def _hand_back(self, demand: Demand) -> bool:
        short = [want for want in demand.wants if want.got < want.count and want not in self._short]
        self._short.update(demand.wants if demand.short_part else short)
        nets = [_net(self._queues_of(demand), want, want.got, want.count) for want in short]
        if demand.short_part:
            nets.append(self._queues_of(demand).net((), demand.leaving))
        self._queues_of(demand).shift_all(_sum(nets, -1))
        if short and (kind := _kind(demand)):
            self._unmet.add(kind)
        return bool(short)

    def _queues_of(self, demand: Demand) -> QueueUsage:
        pool = _job(demand).node_pool
        return self._queues.get(pool) or self._queues.setdefault(pool, QueueUsage(self._view, pool))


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


def _total(queues: QueueUsage, demand: Demand, counts: Mapping[Want, int]) -> Net:
    """What the first slots of these wants would add, less all that they replace."""
    nets = [_net(queues, want, 0, count) for want, count in counts.items()]
    return _sum([queues.net((), demand.leaving), *nets])


def _net(queues: QueueUsage, want: Want, start: int, end: int) -> Net:
    """What some of a want's slots would add to their queues, less what they replace."""
    assert want.job is not None
    slot = want.slots[0]
    own = _sum([queues.net_of(want.job, slot.charge, slot.models.sure)], end - start)
    return _sum([own, queues.net((), want.leaving[start:end])]) if want.leaving else own


def _sum(nets: Iterable[NetCharges], times: int = 1) -> Net:
    found: Net = {}
    for net in nets:
        for key, charge in net.items():
            found[key] = found.get(key, NO_CHARGE).plus(charge, times)
    return found


def _kind(demand: Demand) -> tuple[Requirement, int] | None:
    """What it shares with others that would get no node if it gets none."""
    (part, *others), want = demand.parts, demand.wants[0]
    is_ruled = others or demand.wants[1:] or demand.together or part.together or demand.leaving
    return (want.slots[0], part.minimum) if want.is_plain and not is_ruled else None
