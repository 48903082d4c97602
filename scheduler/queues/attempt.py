"""One unit's attempt to find room by one action."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from ...state.columns.fleet import Mask
from ...structs import Waiting
from ...structs.queues import Reservation
from ...structs.resources import Charge
from ...structs.waiting import Reason
from ..feasibility.counts import charges_on
from ..placement.placer import Part, Placer, ask_of
from ..placement.reasons import NO_CAPACITY
from ..placement.trial import Spot
from .gpu_models import models_at, with_less
from .pool import Action, ModelChoice, PoolState, QuotaRequest
from .reservations import Access, access
from .usage import combined
from .victims.consolidation import Consolidation
from .victims.search import STEPS_IN_TRIAL, Found, Loss, OutOfSteps, Search
from .victims.sources import PoolVictims, Preemption, Reclaim

SOURCES: dict[Action, type[PoolVictims]] = {
    Action.RESERVED: PoolVictims,
    Action.CONSOLIDATE: Consolidation,
    Action.RECLAIM: Reclaim,
    Action.PREEMPT: Preemption,
}
_NO_VICTIMS = Waiting(reason=Reason.NO_VICTIMS)


def plain_failure(action: Action) -> Waiting:
    """Word the failure of an action that no rule has hindered."""
    return _NO_VICTIMS if action is Action.RECLAIM else NO_CAPACITY


def seek(
    pool: PoolState,
    action: Action,
    request_for: Callable[..., QuotaRequest],
    placer: Placer,
    parts: Sequence[Part],
    among: Mask | None,
) -> tuple[Found, "Attempt"] | Waiting:
    """Find places that a unit can afford, and leave the plan as it was.

    Cores and shared cards cost more on some nodes. The dearer claim is judged in turn, and if it
    is refused, cheaper nodes are tried. So are other nodes, if these would take its queue past
    a bound on their model of GPU.
    """
    ask = least = ask_of(parts)
    dear, first = None, None
    while True:
        attempt = Attempt(pool, request := request_for(ask), placer, parts, among)
        found = (dear and pool.refusal(request, action)) or attempt.take(action)
        if isinstance(found, Found):
            charges = (spot.fit.resources.charge for spot in found.spots)
            if not ask.covers(actual := reduce(Charge.plus, charges)):
                ask, dear = Charge(*map(max, ask, actual)), found
            elif pool.queues.models and (passed := _passed_bound(pool, request_for, actual, found)):
                among, first = with_less(found.spots, passed, among), first or passed
                ask, dear = least, None
            else:
                return found, attempt
        elif dear:
            ask, among, first = least, _cheaper(dear.spots, among), first or found
            dear = None
        else:
            return first or found


def _passed_bound(
    pool: PoolState, request_for: Callable[..., QuotaRequest], actual: Charge, found: Found
) -> Waiting | None:
    """Judge places by the models that they have turned out to have."""
    request = request_for(actual, models=ModelChoice(models_at(found.spots)))
    victims = [row for each in found.victims for row in each.rows]
    others = pool.queues.net([spot.sketch() for spot in found.moves], victims)
    return pool.queues.refusal(combined(request.net, others))


def _cheaper(spots: Sequence[Spot], among: Mask | None) -> Mask:
    """Without the nodes that cost as much as one of these did, where that is not the least."""
    nodes = np.array(spots[0].stack.builder.fleet.everywhere if among is None else among)
    for stack, _, _, fit, _ in spots:
        paid = np.array(fit.resources.charge)
        if (over := paid > stack.charge).any():
            nodes &= (charges_on(stack.builder.fleet, stack.ask)[over] < paid[over, None]).all(
                axis=0
            )
            nodes[fit.row] = False
    return nodes


class Attempt:
    """A search for one unit's places, once `PoolState.refusal` has let the action through."""

    def __init__(
        self,
        pool: PoolState,
        request: QuotaRequest,
        placer: Placer,
        parts: Sequence[Part],
        among: Mask | None,
    ) -> None:
        self._pool, self._request, self._placer, self._parts = pool, request, placer, parts
        self._within = among
        self.source: PoolVictims | None = None
        self.is_backfill = False
        self._access, self._outside = Access.FREE, None
        if held := pool.reservation:
            self._access = access(
                held, request.job, request.leaf.within_quota(request.ask), pool.now
            )
            if self._access is Access.BACKFILL and self._would_shut_out(held):
                self._access = Access.NONE
            if self._access is not Access.FREE:
                self._outside = ~placer.builder.fleet.mask(held.node_ids)

    def _would_shut_out(self, held: Reservation) -> bool:
        """Backfill that took the holder past a limit would end the reservation, and so stay."""
        net = combined(self._request.net, {(held.queue, False): Charge(*held.ask)})
        return self._pool.queues.refusal(net) is not None

    def take(self, action: Action) -> Found | Waiting:
        """Search for the unit's places, and for the victims that the action allows."""
        source = self.source = (
            SOURCES[action](self._pool, self._request) if action in SOURCES else None
        )
        if source and not source.most_room().covers(self._request.room):
            return self._failure(action)
        try:
            with self._placer.builder.usage.evicting(action is not Action.ALLOCATE):
                return self._anywhere() or self._why_not(action)
        except OutOfSteps:
            return Waiting(reason=Reason.SEARCH_BUDGET)

    def _anywhere(self) -> Found | None:
        if (found := self._among(self._outside)) or self._access is not Access.BACKFILL:
            return found
        self.is_backfill = True
        return self._among(None)

    def _among(self, among: Mask | None) -> Found | None:
        if self._within is not None:
            among = self._within if among is None else among & self._within
        if self.source is None:
            spots = self._placer.find(self._parts, among)
            return Found(spots) if spots else None
        steps = self._pool.config.search_budget
        search = Search(self._placer, self._parts, self.source, steps)
        try:
            if isinstance(self.source, Consolidation):
                return self.source.rehoused(search, self._placer, among)
            return search.run(among)
        finally:
            self._pool.steps += STEPS_IN_TRIAL + steps - search.steps

    def _why_not(self, action: Action) -> Waiting:
        """Ask again without the rule that may be in the way."""
        source, held = self.source, self._pool.reservation
        if source:
            # For the second question too, so that its answer stays as minimum runtimes end.
            source.waive(quotas=False)
        if source and (until := source.protection_ends) and self._anywhere():
            self._pool.look_again(until)
            return Waiting(reason=Reason.MIN_RUNTIME, until=until)
        if held and self._access is Access.NONE and self._among(None):
            return Waiting(reason=Reason.RESERVED, detail=held.job_id)
        if isinstance(source, Consolidation) and (bound := source.over_quota):
            source.waive(quotas=True)
            # Being over its share would be the reason, whatever the answer.
            is_outranked = self._pool.may_not_reclaim(self._request) not in (None, NO_CAPACITY)
            return bound if not is_outranked and self._anywhere() else NO_CAPACITY
        return self._failure(action)

    def _failure(self, action: Action) -> Waiting:
        if action is Action.PREEMPT and self.source and not self.source.suffices(Loss()):
            return self._pool.queues.refusal(self._request.net) or NO_CAPACITY
        return plain_failure(action)
