"""Cutting demand down to what queues would let run: more nodes would not help the rest."""

import math
from collections.abc import Callable, Sequence

from ..scheduler.queues.books import Books
from ..state.snapshot import Snapshot
from ..structs import Job, Reason
from ..structs.charge import NO_CHARGE, Charge
from .demand import Demand, Want
from .site import Slot


class Allowance:
    def __init__(self, view: Snapshot) -> None:
        self._view = view
        self._books: dict[str, Books] = {}
        self._unmet: set[tuple[Slot, int]] = set()

    def serve(self, demands: Sequence[Demand], serve: Callable[[list[Demand]], None]) -> None:
        """Lower each want's count to what is allowed, and serve it.

        What gets no nodes hands its allowance on, or one job could starve all of its queue.
        """
        wanted = {want: want.count for each in demands if _job(each) for want in each.wants}
        for want in wanted:
            want.count = 0
        while demands:
            admitted = [each for each in demands if not _job(each) or self._admit(each, wanted)]
            serve(admitted)
            unmet = {each: None for each in admitted if _job(each) and self._hand_back(each)}
            demands = [
                each
                for each in (demands if unmet else ())
                if _job(each) and each not in unmet
                if any(w.count < wanted[w] and _kind(w) not in self._unmet for w in each.wants)
            ]

    def _admit(self, demand: Demand, wanted: dict[Want, int]) -> bool:
        job, before = _job(demand), [want.count for want in demand.wants]
        assert job is not None
        least = NO_CHARGE
        for want in demand.wants:
            least = least.plus(want.slots[0].charge, max(0, want.minimum - want.count))
        if self._headroom(job, least) < 1:
            return False
        self._shift(job, least)
        for want in demand.wants:
            want.count, charge = max(want.count, want.minimum), want.slots[0].charge
            more = int(min(wanted[want] - want.count, self._headroom(job, charge)))
            self._shift(job, NO_CHARGE.plus(charge, more))
            want.count += more
        return before != [want.count for want in demand.wants]

    def _hand_back(self, demand: Demand) -> bool:
        short = [want for want in demand.wants if want.got < want.count]
        for want in short:
            assert demand.job is not None
            self._shift(demand.job, NO_CHARGE.plus(want.slots[0].charge, want.got - want.count))
            if not (want.apart or want.together or demand.together or demand.wants[1:]):
                self._unmet.add(_kind(want))
        return bool(short)

    def _books_of(self, job: Job) -> Books:
        pool = self._view.queue_tree().pools.get(job.queue, "")
        return self._books.get(pool) or self._books.setdefault(pool, Books(self._view, pool))

    def _shift(self, job: Job, charge: Charge) -> None:
        if any(charge):
            self._books_of(job).shift(job.queue, charge, NO_CHARGE if job.evictable else charge)

    def _headroom(self, job: Job, charge: Charge) -> float:
        """How many times over its queue could take this charge."""
        leaf, room = self._books_of(job).leaf(job.queue), math.inf
        if leaf is None or not any(charge) or (job.evictable and not leaf.is_limited):
            return room
        for account in leaf.path:
            for reason in (Reason.OVER_LIMIT, Reason.NON_PREEMPTIBLE_OVER_QUOTA)[
                : 2 - job.evictable
            ]:
                for asked, held, bound in zip(charge, *account.standing(reason), strict=True):
                    if asked and bound < math.inf:
                        room = min(room, max(0, bound - held) // asked)
        return room


def _job(demand: Demand) -> Job | None:
    """If it is in a queue."""
    return demand.job if demand.job and demand.job.queue else None


def _kind(want: Want) -> tuple[Slot, int]:
    return want.slots[0], want.minimum
