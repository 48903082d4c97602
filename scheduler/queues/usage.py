"""One pool's queues: what each holds, may hold and is due. Amounts are those of a `Charge`."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from fractions import Fraction
from itertools import product
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from ...state.columns.fleet import CHARGED, Fleet, Mask, per_fleet
from ...state.tables.holdings import model_charges, model_key, net_charges
from ...state.tables.rows import AllocRow
from ...structs import UNLIMITED, Allocation, Allotment, Job, Queue, Waiting
from ...structs.frozen import EMPTY, amended
from ...structs.limits import WHOLE_DEVICE
from ...structs.queues import RESOURCES
from ...structs.resources import NO_CHARGE, UNITS, Charge
from ...structs.syntax.gpu_models import model_of
from ...structs.waiting import Reason
from ..feasibility.stack import Stack
from ..plan.builder import PlanBuilder
from ..state import State
from .gpu_models import model_ask


class Bid(NamedTuple):
    """One queue's terms and demand for one resource."""

    quota: int
    demand: int
    weight: int = 1
    priority: int = 100
    use: float = 0.0
    """The part of the pool that the queue has held of late."""


def divide(total: int, bids: Sequence[Bid], k: float = 0.0) -> list[int]:
    """Work out each share. The bids come oldest first, and `k` is how much their use counts."""
    shares = [min(total if bid.quota == UNLIMITED else bid.quota, bid.demand) for bid in bids]
    spare = total - sum(shares)
    hungry = [at for at, bid in enumerate(bids) if bid.weight and shares[at] < bid.demand]
    for priority in sorted({bids[at].priority for at in hungry}, reverse=True):
        if spare <= 0:
            break
        equals = [at for at in hungry if bids[at].priority == priority]
        spare = _share_out(spare, equals, bids, shares, k)
    return shares


def _share_out(
    spare: int, hungry: list[int], bids: Sequence[Bid], shares: list[int], k: float
) -> int:
    """Add to the shares of the queues of one priority, and return what is left."""
    while hungry and spare:
        weights = _weights([bids[at] for at in hungry], k)
        whole = sum(weights)
        offers = {at: divmod(spare * w, whole) for at, w in zip(hungry, weights, strict=True)}
        if sated := {at for at in hungry if offers[at][0] >= bids[at].demand - shares[at]}:
            for at in sated:
                spare -= bids[at].demand - shares[at]
                shares[at] = bids[at].demand
            hungry = [at for at in hungry if at not in sated]
            continue
        crumbs = spare - sum(int(offer) for offer, _ in offers.values())
        for rank, at in enumerate(sorted(hungry, key=lambda at: -offers[at][1])):
            shares[at] += int(offers[at][0]) + (rank < crumbs)
        return 0
    return spare


def _weights(bids: Sequence[Bid], k: float) -> Sequence[Fraction | int]:
    plain = [bid.weight for bid in bids]
    if not k or len(bids) < 2:
        return plain
    parts = [Fraction(weight, sum(plain)) for weight in plain]
    pairs = zip(parts, bids, strict=True)
    adjusted = [max(0, n + Fraction(k) * (n - Fraction(bid.use))) for n, bid in pairs]
    return adjusted if any(adjusted) else plain


Bounds = Sequence[float]
NetCharges = Mapping[tuple[str, bool], Charge]
"""What `net_charges` returns: by queue, and by whether the work is not preemptible."""
_ALL = (0, 1, 2)


def combined(first: NetCharges, second: NetCharges) -> NetCharges:
    """Add up two changes to what the queues hold."""
    return {**first, **{key: first.get(key, NO_CHARGE).plus(n) for key, n in second.items()}}


def _bounds(amounts: Iterable[int]) -> Bounds:
    pairs = zip(amounts, UNITS, strict=True)
    return [math.inf if amount == UNLIMITED else amount * unit for amount, unit in pairs]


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
        self.quota = _bounds([each.quota for each in queue.allotments])
        self.limit = _bounds([each.limit for each in queue.allotments])
        self.is_limited: bool = min(self.limit) < math.inf or bool(parent and parent.is_limited)
        above = parent.is_governed if parent else (False,) * 3
        self.is_governed: Sequence[bool] = [
            outer or min(bounds) < math.inf
            for outer, *bounds in zip(above, self.quota, self.limit, strict=True)
        ]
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


def _keep_promises(siblings: Sequence[ModelAccount], total: float) -> None:
    """Bound the work that cannot be evicted, in the leaves that have no terms for a model.

    Together they get what the others' quotas leave of `total`, so that those can be taken back.
    """
    promised, below, sharers = sum(each.guaranteed for each in siblings), [*siblings], []
    while below:
        if (each := below.pop()).has_terms:
            _keep_promises(each.below, min(each.guaranteed, total))
        elif each.below:
            below += each.below
        elif not each.keeps_all:
            sharers.append(each)
    for each in sharers if promised else ():
        each.unpromised = max(0, total - promised), sharers


class QueueUsage:
    """The accounts of one pool's queues. They follow the plans of one cycle or commit."""

    def __init__(self, view: State, pool_name: str) -> None:
        self._view, self.pool_name, tree = view, pool_name, view.queue_tree()
        self.accounts: dict[str, Account] = {}
        """Each parent before its children."""
        self.tops: list[Account] = []
        self.capacity = NO_CHARGE
        for name in [name for name, own in tree.pools.items() if own == pool_name]:
            parent = self.accounts.get(tree.queues[name].parent)
            account = self.accounts[name] = Account(tree.queues[name], parent)
            (parent.children if parent else self.tops).append(account)
        self.models: tuple[str, ...] = tree.models.get(pool_name, ())
        """The GPU models that any of the queues governs."""
        self._by_model: dict[str, ModelAccount] = {}
        for model, each in product(self.models, self.accounts.values()):
            above = self._by_model.get(model_key(each.queue.parent, model))
            self._by_model[model_key(each.name, model)] = ModelAccount(each.queue, model, above)
        for model in self.models:
            tops = [self.of_model(each.name, model) for each in self.tops]
            _keep_promises(tops, cards_of(view, pool_name, model) * WHOLE_DEVICE)
        self._every = self.accounts | self._by_model if self.models else self.accounts
        self.has_limits = any(each.is_limited for each in self._every.values())
        for name, own in view.holdings().items():
            self.shift(name, own.held, own.non_preemptible)

    @property
    def held(self) -> Charge:
        """What all the queues hold together."""
        return Charge(*map(sum, zip(NO_CHARGE, *[top.held for top in self.tops], strict=True)))

    def leaf(self, name: str) -> Account | None:
        account = self.accounts.get(name)
        return None if account is None or account.children else account

    def rivals(self, account: Account) -> list[Account]:
        """List a queue's siblings that hold anything preemptible."""
        siblings = account.above[0].children if account.above else self.tops
        return [e for e in siblings if e is not account and e.held != e.non_preemptible]

    def of_model(self, queue: str, model: str) -> ModelAccount:
        return self._by_model[model_key(queue, model)]

    def account_of(self, waiting: Waiting) -> Account | None:
        """Return the account whose bound a reason names, if it names one that still exists."""
        name = model_key(waiting.queue, waiting.model) if waiting.model else waiting.queue
        return self._every.get(name)

    def borrowers(self, leaf: Account, model: str, millicores: int) -> Iterator[Account]:
        """Yield the rivals from which a leaf may take back so much of a model.

        Each holds more of it than is guaranteed, and its sibling on the leaf's side would not.
        """
        for side in leaf.path:
            if (own := self.of_model(side.name, model)).held.gpu + millicores <= own.guaranteed:
                for rival in self.rivals(side):
                    theirs = self.of_model(rival.name, model)
                    if theirs.borrowed > 0 and theirs.held != theirs.non_preemptible:
                        yield rival

    def net(
        self, added: Iterable[Allocation | AllocRow], removed: Iterable[AllocRow] = ()
    ) -> dict[tuple[str, bool], Charge]:
        """Work out what some allocations do to the accounts."""
        return net_charges(added, removed, {self.pool_name: self.models} if self.models else EMPTY)

    def net_of(self, job: Job, charge: Charge, cards: Mapping[str, int]) -> NetCharges:
        """Work out what a charge for a job does to them, with so many millicores by model."""
        key = job.queue, not job.evictable
        return {key: charge, **model_charges(key, cards, self.models)} if cards else {key: charge}

    def shift(self, name: str, held: Charge, non_preemptible: Charge) -> None:
        for account in self._every[name].path if name in self._every else ():
            account.held = account.held.plus(held)
            if non_preemptible is not NO_CHARGE:
                account.non_preemptible = account.non_preemptible.plus(non_preemptible)

    def shift_all(self, net: NetCharges) -> None:
        """Count a change in what the queues hold."""
        for (name, is_non_preemptible), charge in net.items():
            self.shift(name, charge, charge if is_non_preemptible else NO_CHARGE)

    def refusal(self, net: NetCharges) -> Waiting | None:
        """Whether such a shift would pass a limit, or put non-preemptible work over a quota."""
        held: dict[Account, Charge] = {}
        non_preemptible: dict[Account, Charge] = {}
        for (name, is_non_preemptible), charge in net.items():
            leaf = self._every.get(name)
            for account in leaf.path if leaf and (is_non_preemptible or leaf.is_limited) else ():
                for sums in (held, non_preemptible)[: 1 + is_non_preemptible]:
                    sums[account] = sums[account].plus(charge) if account in sums else charge
        for reason, sums in (
            (Reason.OVER_LIMIT, held),
            (Reason.NON_PREEMPTIBLE_OVER_QUOTA, non_preemptible),
        ):
            for account, more in sums.items():
                if found := account.passing(reason, more):
                    return found
        return None

    def measure(self) -> Charge:
        """The pool's ready nodes, less what unqueued jobs hold there."""
        table, view = self._view.table, self._view
        own, ready = nodes_of(table.fleet, self.pool_name)
        booked = table.booked.amounts[CHARGED]
        unqueued = Charge(*(booked @ own).tolist()).plus(self.held, -1)
        if max(unqueued) > 0:
            closed = np.flatnonzero(own & ~ready & (booked[0] > 0)).tolist()
            for row in view.holders([table.fleet.nodes[at].id for at in closed]):
                if not (row.terminal or row.job.queue):
                    unqueued = unqueued.plus(row.charge, -1)
        total = zip((table.fleet.chargeable @ ready).tolist(), unqueued, strict=True)
        return Charge(*[max(0, has - max(0, used)) for has, used in total])

    def divide(self, pending: Mapping[str, Charge]) -> None:
        """Work out every share, given what waits in each leaf."""
        self.capacity, policy = self.measure(), self._view.scheduler_config().usage
        use = self._view.recent_use(self.pool_name) if policy else {}
        for account in reversed(self.accounts.values()):
            if children := account.children:
                asked = map(sum, zip(*[each.demand for each in children], strict=True))
                account.use = [*map(sum, zip(*[each.use for each in children], strict=True))]
            else:
                asked = account.held.plus(pending.get(account.name, NO_CHARGE)).whole
                account.use = use.get(account.name, NO_CHARGE)
            pairs = zip(asked, account.queue.allotments, strict=True)
            account.demand = [n if own.limit < 0 else min(n, own.limit) for n, own in pairs]
        k = policy.k if policy else 0.0
        _divide_among(self.tops, self.capacity, k)
        for account in self.accounts.values():
            if account.children:
                _divide_among(account.children, account.share, k)


def _divide_among(siblings: Sequence[Account], total: Bounds, k: float) -> None:
    columns = []
    for at, unit in enumerate(UNITS):
        bids = [
            Bid(own.quota, each.demand[at], own.weight, each.queue.priority, each.use[at])
            for each in siblings
            for own in [each.queue.allotments[at]]
        ]
        columns.append([share * unit for share in divide(int(total[at]) // unit, bids, k)])
    for account, share in zip(siblings, zip(*columns, strict=True), strict=True):
        account.share = share
        account.entitlement = [*map(min, map(max, account.quota, share), account.limit)]


@per_fleet
def nodes_of(fleet: Fleet, pool_name: str) -> tuple[Mask, Mask]:
    """Find all of a pool's nodes, and those that are ready and eligible."""
    own = fleet.field("pool").where(pool_name.__eq__)
    return own, own & fleet.ready


def capacity_of(view: State, pool_name: str) -> list[int]:
    """Measure what a pool's queues divide, in the units of a quota."""
    pairs = zip(QueueUsage(view, pool_name).measure(), UNITS, strict=True)
    return [amount // unit for amount, unit in pairs]


def cards_of(view: State, pool_name: str, model: str) -> int:
    """Count the healthy cards of one governed GPU model on a pool's ready nodes."""
    return _cards_of(view.fleet, pool_name, model, view.queue_tree().models[pool_name])


@per_fleet
def _cards_of(fleet: Fleet, pool_name: str, model: str, models: tuple[str, ...]) -> int:
    cards = fleet.cards
    is_model = cards.groups.where(lambda group: model_of(group.name, models) == model)
    own = fleet.gpus & cards.healthy & is_model
    return int(cards.by_node(own) @ nodes_of(fleet, pool_name)[1])


class QueueQuotas:
    """Judges one plan's updates in place and repairs. Each admitted one counts against the next."""

    def __init__(self, builder: PlanBuilder) -> None:
        self._builder, self._job = builder, builder.context.job
        self._pools: dict[str, QueueUsage] = {}
        self.net: NetCharges = {}
        """What those that it has admitted do to their queues."""

    def admits_update(self, row: AllocRow) -> bool:
        """Say whether an allocation may move to the present version's queue and terms."""
        job = self._job
        if not (job and job.queue) or (row.job.queue, row.job.evictable) == (
            job.queue,
            job.evictable,
        ):
            return True
        return self._admits(job, self._queues_of(job).net([amended(row.full, job=job)], [row]))

    def admits_repair(self, stack: Stack) -> bool:
        """Say whether an earlier version's queue can afford one more, once the job has left it.

        While the job is in a queue, its repairs wait for their turn like any other unit.
        """
        version = stack.ask.job
        if not version.queue or (self._job and self._job.queue):
            return True
        queues = self._queues_of(version)
        self.net = self.net or queues.net((), self._builder.released.values())
        cards = model_ask([(stack, 1)], queues.models).possible
        return self._admits(version, queues.net_of(version, stack.charge, cards))

    def _queues_of(self, job: Job) -> QueueUsage:
        if (pool := job.node_pool) not in self._pools:
            self._pools[pool] = QueueUsage(self._builder.snapshot, pool)
        return self._pools[pool]

    def _admits(self, job: Job, more: NetCharges) -> bool:
        if self._queues_of(job).refusal(net := combined(self.net, more)):
            return False
        self.net = net
        return True
