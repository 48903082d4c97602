"""Who may be evicted, and in which order: by reclaim, by preemption, and for a reservation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import reduce
from itertools import takewhile

import numpy as np

from ....state.columns.fleet import NO_LIMIT, Ints, Mask
from ....state.tables.holdings import model_key
from ....state.times import from_column, to_column
from ....structs.queues import RESOURCES
from ....structs.resources import NO_CHARGE, Charge
from ....structs.syntax.gpu_models import by_model
from ....structs.waiting import Reason
from ...placement.placer import Part
from ..accounts import Account
from ..order import rank
from ..pool import PoolState, QuotaRequest
from ..reservations import backfill_of
from ..usage import combined
from . import candidates as c
from .candidates import VictimCandidate
from .search import Loss, Search, VictimSource

_NONE, _TICK, _LAST = (
    timedelta(0),
    timedelta(microseconds=1),
    to_column(datetime(9999, 1, 1, tzinfo=UTC)),
)
_GPU = RESOURCES.index("gpu")


class PoolVictims(VictimSource):
    """Running work of a pool. Alone, it offers only the backfill on the job's reserved nodes.

    Each kind of eviction extends it, and so offers that backfill first.
    """

    cause = "reservation"
    below = NO_LIMIT
    """Victims have a lower priority than this."""

    def __init__(self, pool: PoolState, request: QuotaRequest) -> None:
        self.pool, self.request, self.gone = pool, request, pool.gone
        self.is_full = not pool.free.covers(request.room)
        self.heeds_min_runtime = True
        self.protection_ends: datetime | None = None
        """The soonest of those that it has passed over."""
        reservation = pool.reservation if pool.is_holder(request.job) else None
        backfill = backfill_of(pool.candidates(), reservation) if reservation else ()
        self.exempt = dict.fromkeys(each for each in backfill if each.job.key != request.job.key)

    def most(self) -> Charge:
        """Return an upper bound on what a lawful set of victims holds."""
        return _sum(each.charge for each in self.exempt)

    def most_room(self) -> Charge:
        """Return an upper bound on the room that could be had in all."""
        return self.pool.free.plus(self.most())

    def waive(self, *, quotas: bool) -> None:
        """Pass over minimum runtimes from here on, and maybe quotas, to learn what hinders."""
        self.heeds_min_runtime = False

    def givers(self) -> Mapping[str, timedelta | None]:
        """Name the leaves that may lose work, each with the minimum runtime that protects it."""
        return {}

    def eligible(self) -> Mask:
        """Mark the running allocations that might go. Each is judged alone."""
        candidates, now = self.pool.candidates(), to_column(self.pool.now)
        values, givers = candidates.pieces.values, self.givers()
        spans = [(givers[n] or _NONE) // _TICK if n in givers else -1 for n in candidates.queues]
        spans = np.array([min(each, NO_LIMIT) for each in spans], np.int64)[values[c.QUEUE]]
        marked = (spans >= 0) & (values[c.PRIORITY] < self.below)
        if self.heeds_min_runtime and any(givers.values()):
            ends = np.where((values[c.STARTED] > 0) & (spans > 0), values[c.STARTED] + spans, 0)
            if (protected := marked & (ends > now)).any():
                marked &= ~protected
                self._note_protection(from_column(min(int(ends[protected].min()), _LAST)))
        return marked | (values[c.IS_BACKFILL] > 0) if self.exempt else marked

    def reach(self) -> Ints:
        """Return an upper bound on the room that could be had, by amount and row."""
        pool, marked = self.pool, self.eligible()
        if (known := pool.reaches.get(key := marked.tobytes())) is None:
            known = pool.reaches[key] = self._freed(marked, np.add)
            known += pool.room(pool.view.table.once_released())
        return known

    def _freed(self, marked: Mask, combine: np.ufunc) -> Ints:
        """Combine by node what some of the running allocations hold."""
        candidates, fleet, chosen = (
            self.pool.candidates(),
            self.pool.view.fleet,
            marked.nonzero()[0],
        )
        rows, frees = candidates.node_rows(fleet)[chosen], candidates.pieces.values[c.FREES]
        freed = np.zeros((len(frees), len(fleet) + 1), np.int64)
        for by_node, amounts in zip(freed, frees.take(chosen, axis=1), strict=True):
            combine.at(by_node, rows, amounts)
        return freed[:, :-1]

    def _note_protection(self, ends: datetime) -> None:
        self.protection_ends = min(ends, self.protection_ends or ends)

    def candidates(self, search: Search, part: Part, within: Mask) -> Iterator[VictimCandidate]:
        return iter(self.exempt)

    def unprotected(
        self, candidates: Iterable[VictimCandidate], span: timedelta | None
    ) -> Iterator[VictimCandidate]:
        own, now = self.request.job.key, self.pool.now
        for each in candidates:
            if each in self.gone or each.job.key == own:
                continue
            if span and self.heeds_min_runtime and not each.extra and each.started + span > now:
                self._note_protection(each.started + span)
            else:
                yield each


def _sum(charges: Iterable[Charge]) -> Charge:
    return reduce(Charge.plus, charges, NO_CHARGE)


class Preemption(PoolVictims):
    """Work of strictly lower priority in the claimant's own queue."""

    cause = "preemption"

    def __init__(self, pool: PoolState, request: QuotaRequest) -> None:
        super().__init__(pool, request)
        self.below = request.job.priority

    def most_room(self) -> Charge:
        # Only a unit that could evict may take room that is still being released.
        return super().most_room() if any(self.most()) else Charge(*[-NO_LIMIT] * 3)

    def givers(self) -> Mapping[str, timedelta | None]:
        return {self.request.leaf.name: self.request.leaf.inherited("preempt_min_runtime")}

    def most(self) -> Charge:
        leaf = self.request.leaf
        first = next(self._lower(), None)
        return super().most().plus(leaf.held.plus(leaf.non_preemptible, -1) if first else NO_CHARGE)

    def _lower(self) -> Iterator[VictimCandidate]:
        job = self.request.job
        listed = self.pool.candidates_in(job.queue)
        return takewhile(lambda each: each.job.priority < job.priority, listed)

    def candidates(self, search: Search, part: Part, within: Mask) -> Iterator[VictimCandidate]:
        yield from self.exempt
        yield from self.unprotected(
            self._lower(), self.request.leaf.inherited("preempt_min_runtime")
        )

    def suffices(self, loss: Loss) -> bool:
        queues, name = self.pool.queues, self.request.leaf.name
        lost = {(name, False): NO_CHARGE.plus(loss.by_leaf.get(name, (NO_CHARGE,))[0], -1)}
        for model in self.request.models.cards:
            own = (each for each in loss.victims if each.job.queue == name)
            cards = sum([by_model(each.cards, queues.models)[model] for each in own])
            lost[model_key(name, model), False] = Charge(gpu=-cards)
        return queues.refusal(combined(self.request.net, lost)) is None


class Reclaim(PoolVictims):
    """Work of other queues. A *rival* is a sibling of the claimant's queue, or of an ancestor."""

    cause = "reclaim"

    def __init__(self, pool: PoolState, request: QuotaRequest) -> None:
        super().__init__(pool, request)
        self._asked, self._queues = request.ask.asked, pool.queues
        self._governed = request.leaf.governed(request.ask).asked
        self._floors: dict[Account, Sequence[float]] = {}
        """What each rival may not be taken below, if it is above that."""
        self._sides: dict[Account, Account] = {}
        """For each such rival, its sibling on the claimant's side."""
        leaf, self._model = request.leaf, request.models.only
        is_over_share = self._model and leaf.passing(Reason.OVER_SHARE, leaf.governed(request.ask))
        for own in () if is_over_share else leaf.path:
            rivals = self._queues.rivals(own)
            within = rivals and own.within_quota(request.ask, self._asked)
            for rival in rivals:
                floor = rival.quota if within else [*map(max, rival.quota, rival.entitlement)]
                if any(rival.held[at] > floor[at] for at in self._asked):
                    self._floors[rival], self._sides[rival] = floor, own
        self._borrowers: Sequence[Account] = ()
        """The rivals that must give back the model to which the attempt keeps."""
        if self._model:
            cards = request.models.cards[self._model]
            self._borrowers = [*self._queues.borrowers(leaf, self._model, cards)]
        givers = (*self._floors, *self._borrowers)
        self._rivals = {leaf: rival for rival in givers for leaf in _leaves(rival)}
        """By leaf."""

    def most(self) -> Charge:
        borrowed = _sum(each.held for each in self._borrowers)
        return super().most().plus(_sum(map(self._most_of, self._floors))).plus(borrowed)

    def givers(self) -> Mapping[str, timedelta | None]:
        pairs = self._rivals.items()
        return {leaf.name: rival.inherited("reclaim_min_runtime") for leaf, rival in pairs}

    def _most_of(self, rival: Account) -> Charge:
        """All that is above its floor, but for a crumb, and then its largest unit."""
        most, floor = [*rival.held.plus(rival.non_preemptible, -1)], self._floors[rival]
        if len(over := [at for at in self._asked if rival.held[at] > floor[at]]) == 1:
            at, candidates = over[0], self.pool.candidates
            largest = max([candidates(leaf.name).largest(leaf.name, at) for leaf in _leaves(rival)])
            most[at] = min(most[at], int(rival.held[at] - floor[at]) - 1 + largest)
        return Charge(*most)

    def candidates(self, search: Search, part: Part, within: Mask) -> Iterator[VictimCandidate]:
        yield from self.exempt
        listed = self.pool.candidates_in
        left = {
            leaf: self.unprotected(listed(leaf.name), rival.inherited("reclaim_min_runtime"))
            for leaf, rival in self._rivals.items()
            if leaf.held != leaf.non_preemptible
        }
        while left:
            loss = search.loss
            leaf = self._served_last(left, loss)
            for candidate in left[leaf]:
                yield candidate
                if search.loss is not loss:
                    break
            else:
                del left[leaf]

    def _served_last(self, leaves: Mapping[Account, object], loss: Loss) -> Account:
        if len(leaves) == 1:
            return next(iter(leaves))
        lost, capacity = loss.by_account(self._queues), self._queues.capacity
        ranks = {
            each: rank(each, each.held.plus(lost.get(each, NO_CHARGE), -1), NO_CHARGE, capacity)
            for each in {each for leaf in leaves for each in leaf.path}
        }
        return max(leaves, key=lambda leaf: [ranks[each] for each in reversed(leaf.path)])

    def allows(self, loss: Loss) -> bool:
        """Victims go smallest first, so a rival need only be above its floor before its largest."""
        lost, largest = loss.by_account(self._queues), dict[Account, Charge]()
        for name, (_, charge) in loss.by_leaf.items():
            if (rival := self._rivals.get(self._queues.accounts[name])) is None:
                return False
            largest[rival] = max(charge, largest.get(rival, charge), key=lambda each: each.size)
        for rival, last in largest.items():
            if not (self._may_lose(rival, loss, lost, last) or self._gives_back(rival, loss)):
                return False
        return True

    def _may_lose(
        self, rival: Account, loss: Loss, lost: Mapping[Account, Charge], last: Charge
    ) -> bool:
        """Whether it is above its floor. If that is only in GPUs, it keeps its quotas of models."""
        if (floor := self._floors.get(rival)) is None:
            return False
        after = rival.held.plus(lost[rival], -1)
        over = [at for at in self._asked if after[at] + last[at] > floor[at]]
        models = self._queues.models if over == [_GPU] else ()
        if not over or any(self._is_guaranteed(rival, model, loss) for model in models):
            return False
        own = self._sides[rival]
        own_after = own.held.plus(self.request.ask).plus(lost.get(own, NO_CHARGE), -1)
        return not any(self._overtakes(own, own_after, rival, after, at) for at in self._governed)

    def _cards(self, rival: Account, model: str, loss: Loss) -> list[int]:
        """What each of a rival's victims holds of a model."""
        own = (v for v in loss.victims if rival in self._queues.accounts[v.job.queue].path)
        return [by_model(each.cards, self._queues.models)[model] for each in own]

    def _is_guaranteed(self, rival: Account, model: str, loss: Loss) -> bool:
        """Whether it would be within its quota of a model before its largest holder goes."""
        cards, account = self._cards(rival, model, loss), self._queues.of_model(rival.name, model)
        return any(cards) and account.held.gpu - sum(cards) + max(cards) <= account.guaranteed

    def _gives_back(self, rival: Account, loss: Loss) -> bool:
        """Whether it loses only holders of the model that it has borrowed."""
        if rival not in self._borrowers or not all(self._cards(rival, self._model, loss)):
            return False
        return not self._is_guaranteed(rival, self._model, loss)

    def _overtakes(
        self, own: Account, own_held: Charge, rival: Account, rival_held: Charge, at: int
    ) -> bool:
        """Whether the claimant's side would end above its share, and as far above as the rival."""
        if own_held[at] <= own.share[at] or not rival.share[at]:
            return False
        margin = self.pool.config.reclaim_margin
        return own_held[at] * rival.share[at] * margin >= rival_held[at] * own.share[at]


def _leaves(account: Account) -> list[Account]:
    return [leaf for each in account.children for leaf in _leaves(each)] or [account]
