"""One queued job in a scheduling cycle: what its next unit would cost, and trying to place it."""

from collections.abc import Container, Iterator, Sequence
from functools import partial
from itertools import groupby, starmap
from typing import NamedTuple

from ...state.columns.fleet import Fleet
from ...state.tables.alloc_reads import JobKey
from ...state.tables.queued import Backoff
from ...state.tables.rows import AllocRow
from ...structs import Allocation, Waiting
from ...structs.alloc import Rendezvous
from ...structs.queues import Reservation
from ...structs.waiting import Reason
from ..interface import Context
from ..placement.evaluation import EvalState
from ..placement.placer import ask_of
from ..placement.prepare import prepare
from ..placement.reasons import by_topology, most_telling
from ..placement.rendezvous import GangMembers
from ..placement.trial import Spot
from ..placement.units import JobUnits
from .attempt import Attempt, seek
from .gpu_models import model_ask_of, with_model
from .pool import Action, ModelChoice, PoolState, QuotaRequest
from .quotas import QueueQuotas
from .starving import reserve
from .victims.search import Found


class Served(NamedTuple):
    """What a unit has added to its job's plan."""

    placed: Sequence[Allocation]
    """Moved ones included."""
    removed: Sequence[AllocRow]


class QueuedJob:
    """A job's units, with what its queue needs to know of them."""

    def __init__(self, context: Context, backoff: Backoff) -> None:
        """Reconcile the context's job."""
        state = EvalState(context)
        self.quotas, self._backoff = QueueQuotas(state.builder), backoff
        self.units, self.builder = JobUnits(state, prepare(state, self.quotas)), state.builder

    def request(self, pool: PoolState, want: str) -> QuotaRequest:
        """Work out what a unit asks of the queues."""
        units, parts = self.units, self.units.parts(want)
        models = ModelChoice(model_ask_of(parts, pool.queues.models).sure)
        return pool.request(units.job, self._backoff, ask_of(parts), units.leaving(want), models)

    def serve(
        self, pool: PoolState, want: str, action: Action, spared: Container[JobKey] = ()
    ) -> Served | Waiting | None:
        """Place one unit by one action, or say why not. None if it would evict a `spared` job."""
        if isinstance(outcome := self._seek(pool, want, action), Waiting):
            return outcome
        if any(each.job.key in spared for each in outcome[0].victims):
            return None
        return self._accept(pool, want, *outcome)

    def refusal(self, pool: PoolState, want: str, action: Action) -> Waiting | None:
        """Say why an action cannot place a unit, if it cannot. Nothing is placed."""
        outcome = self._seek(pool, want, action) if self.units.has_want(want) else None
        return outcome if isinstance(outcome, Waiting) else None

    def _seek(self, pool: PoolState, want: str, action: Action) -> tuple[Found, Attempt] | Waiting:
        units, refusals = self.units, []
        for among in units.alternatives(want):
            parts, leaving = units.parts(want), units.leaving(want)
            job = pool.queues.asking(units.job, parts[0].stack.ask.job)
            for models in pool.choices(job, model_ask_of(parts, pool.queues.models), action):
                request_for = partial(
                    pool.request, job, self._backoff, leaving=leaving, models=models
                )
                if refusal := pool.refusal(request_for(ask_of(parts)), action):
                    refusals += [] if models.only else [refusal]
                    continue
                nodes = with_model(parts, models.only, among) if models.only else among
                with self.builder.setting_aside(leaving):
                    outcome = seek(pool, action, request_for, units.placer, parts, nodes)
                if not isinstance(outcome, Waiting):
                    return outcome
                if not (models.only and outcome.is_bound):  # it did not ask for that model
                    refusals.append(outcome)
                refusals += filter(None, [action is Action.ALLOCATE and by_topology(parts)])
        return most_telling(refusals)

    def _accept(self, pool: PoolState, want: str, found: Found, attempt: Attempt) -> Served:
        builder, spots, source = self.builder, found.spots, attempt.source
        victims = [row for each in found.victims for row in each.rows]
        removed = [*self.units.leaving(want), *victims]
        reserved = pool.reservation.node_ids if pool.reservation and attempt.is_backfill else ()
        spots = _with_victims(spots, victims, builder.fleet) if source else spots
        placed = self.units.accept(want, spots, reserved)
        if source:
            for each in found.victims:
                builder.give_cause(
                    each.rows, "reservation" if each in source.exempt else source.cause
                )
        placed += self._move_all(found.moves)
        pool.accept(placed, removed, found.victims)
        builder.victims_wait = pool.victims_wait
        return Served(placed, removed)

    def _move_all(self, moves: Sequence[Spot]) -> Iterator[Allocation]:
        for _, own in groupby(moves, lambda each: each.stack.ask.job.key):
            spots = [*own]
            if (job := spots[0].stack.ask.job).gang:
                yield from starmap(self._move, GangMembers(self.builder, job).admit(spots))
            else:
                yield from map(self._move, spots)

    def _move(self, spot: Spot, rendezvous: Rendezvous | None = None) -> Allocation:
        assert spot.slot.previous is not None
        before, spot = spot.slot.previous.full, spot._replace(fit=spot.fit._replace(victims=()))
        more = {"reschedule_events": before.reschedule_events, "rendezvous": rendezvous}
        if before.job.is_throttled:
            more["waits_for"] = (before.id,)
        return self.units.state.place(spot, before.name, more)

    def reserve(self, pool: PoolState, want: str) -> Reservation | None:
        """Choose the nodes to keep for a unit."""
        units = self.units
        for among in units.alternatives(want):
            request, parts = self.request(pool, want), units.parts(want)
            with self.builder.usage.evicting(), self.builder.setting_aside(units.leaving(want)):
                if found := reserve(pool, request, units.placer, parts, among):
                    return found
        return None

    def why_not(self, pool: PoolState, want: str, refusals: Sequence[Waiting]) -> Waiting:
        """Name the cause of a unit's wait. A bound that it could never keep says most."""
        waiting = self.units.why_not(want, refusals)
        if waiting.reason is Reason.NEVER_FITS and self.units.has_want(want):
            bound = pool.queues.refusal(self.request(pool, want).net)
            return bound if bound and bound.ask > bound.bound else waiting
        return waiting


def _with_victims(spots: Sequence[Spot], victims: Sequence[AllocRow], fleet: Fleet) -> list[Spot]:
    """Each victim goes to the first member on its node, or else to the first of all."""
    first = {fleet.nodes[spot.fit.row].id: at for at, spot in reversed([*enumerate(spots)])}
    shares: list[list[AllocRow]] = [[] for _ in spots]
    for victim in victims:
        shares[first.get(victim.node_id, 0)].append(victim)
    pairs = zip(spots, shares, strict=True)
    return [spot._replace(fit=spot.fit._replace(victims=own)) for spot, own in pairs]
