"""What one queue holds and may hold, of all and of a GPU model. Amounts are those of a `Charge`."""

import math
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import lru_cache
from operator import attrgetter, mul, or_
from typing import Any

from ...structs import UNLIMITED, Allotment, Queue, Waiting
from ...structs.queues import RESOURCES
from ...structs.resources import NO_CHARGE, UNITS, Charge
from ...structs.waiting import Reason

Bounds = Sequence[float]
_ALL = (0, 1, 2)


def _bounds(amounts: Iterable[int]) -> Bounds:
    pairs = zip(amounts, UNITS, strict=True)
    return [math.inf if amount == UNLIMITED else amount * unit for amount, unit in pairs]


@lru_cache(4096)
def _terms(allotments: Sequence[Allotment]) -> tuple[Bounds, Bounds, Sequence[bool]]:
    """Give a queue's quotas and limits, and say for which resources it has either."""
    quota, limit = (_bounds(map(attrgetter(each), allotments)) for each in ("quota", "limit"))
    return quota, limit, [min(pair) < math.inf for pair in zip(quota, limit, strict=True)]


class Account:
    """What one queue holds and may hold. Its sums include its descendants."""

    demand: Sequence[int] = NO_CHARGE
    """In the units of a quota. This and the next three are set by `QueueUsage.divide`."""
    share: Bounds = NO_CHARGE
    entitlement: Bounds = NO_CHARGE
    use: Sequence[float] = NO_CHARGE
    model = ""

    def __init__(self, queue: Queue, parent: "Account | None") -> None:
        self.queue, self.name = queue, queue.name
        self.above: Sequence[Account] = parent.path if parent else ()
        self.children: list[Account] = []
        self.quota, self.limit, has_bound = _terms(queue.allotments)
        self.is_limited: bool = min(self.limit) < math.inf or bool(parent and parent.is_limited)
        self.is_governed: Sequence[bool] = (
            [*map(or_, parent.is_governed, has_bound)] if parent else has_bound
        )
        self.held = self.non_preemptible = NO_CHARGE

    @property
    def path(self) -> Sequence["Account"]:
        """Itself, and then its ancestors."""
        return self, *self.above

    def inherited(self, field: str) -> timedelta | None:
        spans = (getattr(each.queue, field) for each in self.path)
        return next((span for span in spans if span is not None), None)

    def governed(self, charge: Iterable[Any]) -> Charge:
        """Leave out the resources for which neither it nor an ancestor has a bound."""
        return Charge(*map(mul, charge, self.is_governed))

    def within_quota(self, more: Charge, resources: Iterable[int] = _ALL) -> bool:
        return all(self.held[at] + more[at] <= self.quota[at] for at in resources)

    def passing(self, reason: Reason, more: Charge) -> Waiting | None:
        """The first resource in which it would pass the bound that goes with a reason."""
        held, bounds = self.standing(reason)
        for at in _ALL:
            if more[at] > 0 and held[at] + more[at] > bounds[at]:
                figures = self.figures(reason, RESOURCES[at])
                ask = more.whole[at]
                return Waiting(reason=reason, queue=self.name, model=self.model, ask=ask, **figures)
        return None

    def headroom(self, reason: Reason) -> Bounds:
        """How much more it may hold before it passes the bound that goes with a reason."""
        held, bounds = self.standing(reason)
        return [bound - own if bound > own else 0 for own, bound in zip(held, bounds, strict=True)]

    def standing(self, reason: Reason) -> tuple[Charge, Bounds]:
        if reason is Reason.NON_PREEMPTIBLE_OVER_QUOTA:
            return self.non_preemptible, self.quota
        if reason is Reason.OVER_QUOTA:
            return self.held, self.quota
        return self.held, self.limit if reason is Reason.OVER_LIMIT else self.share

    def figures(self, reason: Reason, resource: str) -> dict:
        (held, bounds), at = self.standing(reason), RESOURCES.index(resource)
        bound = UNLIMITED if bounds[at] == math.inf else int(bounds[at] // UNITS[at])
        return {"resource": resource, "held": held.whole[at], "bound": bound}


class ModelAccount(Account):
    """What one queue holds and may hold of one GPU model, as if that were all its GPUs."""

    def __init__(self, queue: Queue, model: str, parent: "ModelAccount | None") -> None:
        terms = queue.gpu_models.get(model)
        gpu = terms and Allotment(quota=terms.quota, limit=terms.limit)
        super().__init__(Queue(name=queue.name, gpu=gpu), parent)
        self.model, self.has_terms = model, terms is not None
        self.keeps_all = not terms and queue.gpu is not None and queue.gpu.quota == UNLIMITED
        self.below: list[ModelAccount] = []
        if parent:
            parent.below.append(self)
        self.unpromised: tuple[float, Sequence[ModelAccount]] | None = None
        """What no quota around it promises, and the leaves with no terms that share that."""

    def standing(self, reason: Reason) -> tuple[Charge, Bounds]:
        held, bounds = super().standing(reason)
        if self.unpromised and reason is Reason.NON_PREEMPTIBLE_OVER_QUOTA:
            spare, sharers = self.unpromised
            taken = sum([each.non_preemptible.gpu for each in sharers if each is not self])
            return held, (*bounds[:2], max(0, spare - taken))
        return held, bounds

    @property
    def guaranteed(self) -> float:
        """Its quota, or if it has no terms for the model, the sum of its children's."""
        return self.quota[2] if self.has_terms else sum(each.guaranteed for each in self.below)

    @property
    def borrowed(self) -> float:
        """What it holds beyond that. A queue with an unlimited quota of GPUs borrows none."""
        return 0 if self.keeps_all else self.held.gpu - self.guaranteed


def keep_promises(siblings: Sequence[ModelAccount], total: float) -> None:
    """Bound the work that cannot be evicted, in the leaves that have no terms for a model.

    Together they get what the others' quotas leave of `total`, so that those can be taken back.
    """
    promised, below, sharers = sum(each.guaranteed for each in siblings), [*siblings], []
    while below:
        if (each := below.pop()).has_terms:
            keep_promises(each.below, min(each.guaranteed, total))
        elif each.below:
            below += each.below
        elif not each.keeps_all:
            sharers.append(each)
    for each in sharers if promised else ():
        each.unpromised = max(0, total - promised), sharers
