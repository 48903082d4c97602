"""The jobs and units that wait, and the classes of units that would succeed or fail alike."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

import attrs

from ...state.columns.fleet import Fleet
from ...state.tables.backoff import Backoff
from ...structs import Evaluation, Job, Reservation
from ...structs.resources import NO_CHARGE, Charge
from ..feasibility.stack import Stack
from ..interface import Context
from ..placement.placer import Part, could_ever_fit
from ..plan.builder import PlanBuilder
from ..reconcile.changes import Slot
from ..reconcile.rollout import has_canaries

ORDER = attrgetter("order")


@attrs.define(eq=False)
class PendingJob:
    """A job with an evaluation that is due or blocked."""

    job: Job
    evaluation: Evaluation
    """The one to serve."""
    backoff: Backoff
    since: datetime
    wants: list[tuple["PendingUnit", "EquivalenceClass"]] = attrs.Factory(list)


class PendingUnit(NamedTuple):
    """A gang's minimum, or the single allocations that one group lacks."""

    order: tuple[Any, ...]
    entry: PendingJob
    group: str
    """`CORE` for a gang's minimum."""
    lacking: tuple[int, ...]
    """For each part of its class, extras included."""
    told: Hashable
    """The gist of the reason that its evaluation has on record, if it is the job's first want."""


SPOKEN_FOR = "another want of its job gives the reason"


class EquivalenceClass:
    """Waiting units that ask for the same on the same terms, in their order of service."""

    def __init__(self, key: Hashable, job: Job, parts: Sequence[tuple[int, int]]) -> None:
        # Each part is the place of a group in the job, and how many of it make one unit.
        self.key, self.queue, self.pool_name, self.parts = key, job.queue, job.node_pool, parts
        self.replaces = may_replace(job)
        """Whether its one job may give up room, so that only its run knows what it asks for."""
        self.wants: list[PendingUnit] = []
        self.lacking = [0] * len(parts)
        self.told = Counter[Hashable]()
        self.charge, self.could_fit = NO_CHARGE, True
        """Of one unit, and whether it would fit in an empty pool. `measure` sets them."""
        self.varies = False
        """Whether volumes or distinct rules have a say. `measure` sets it too."""
        self.reserved_on: tuple[int, datetime, Reservation | None] | None = None
        """When nodes were last chosen for it: the fleet's index, the time, the reservation."""
        self._each: list[Charge] = []
        self._measured_on: Fleet | None = None

    def count(self, want: PendingUnit, times: int) -> None:
        self.lacking = [a + b * times for a, b in zip(self.lacking, want.lacking, strict=True)]
        self.told[want.told] += times

    def following(self, want: PendingUnit, count: int) -> list[PendingJob]:
        """List the jobs of a unit and of the next few after it."""
        start = bisect_left(self.wants, want.order, key=ORDER)
        return [each.entry for each in self.wants[start : start + count]]

    def measure(self, context: Context) -> None:
        """Work out what one unit costs and whether it could ever fit, once for a fleet."""
        if self._measured_on is context.snapshot.fleet:
            return
        entry = self.wants[0].entry
        context = attrs.evolve(context, evaluation=entry.evaluation, job=entry.job)
        try:
            self._measure(context, entry.job)
        except Exception:
            # An embedder's check must not stop the others. It raises again in the job's own turn.
            self._measure(attrs.evolve(context, checks=()), entry.job)

    def _measure(self, context: Context, job: Job) -> None:
        builder = PlanBuilder(context)
        parts = [Part(Stack(builder, job, job.groups[at]), [Slot(0)] * n) for at, n in self.parts]
        self._each = [part.stack.charge for part in parts]
        self.charge = self._sum([n for _, n in self.parts])
        self.could_fit = could_ever_fit([part for part in parts if part.slots])
        self.varies = any(part.stack.varies for part in parts)
        self._measured_on = builder.fleet

    def _sum(self, counts: Sequence[int]) -> Charge:
        total = NO_CHARGE
        for charge, count in zip(self._each, counts, strict=True):
            total = total.plus(charge, count)
        return total

    def demand(self, want: PendingUnit | None = None) -> Charge:
        """Add up what all its units would be charged, or one."""
        return self._sum(want.lacking if want else self.lacking) if self.could_fit else NO_CHARGE


def may_replace(job: Job) -> bool:
    """Whether it may replace what runs, or while canaries wait, repair an earlier version."""
    return job.version > 0 and (job.status == "running" or has_canaries(job))
