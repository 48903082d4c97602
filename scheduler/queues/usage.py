"""One pool's queues, with what each holds and may hold. Amounts are those of a `Charge`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from operator import mul

import numpy as np

from ...state.columns.fleet import CHARGED, Fleet, Mask, per_fleet
from ...structs import UNLIMITED, Queue, Reason, Waiting
from ...structs.queues import RESOURCES
from ...structs.resources import NO_CHARGE, UNITS, Charge
from ..state import State
from .shares import Bid, divide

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

    def __init__(self, queue: Queue, parent: "Account | None") -> None:
        self.queue, self.name = queue, queue.name
        self.above: Sequence[Account] = parent.path if parent else ()
        self.children: list[Account] = []
        self.quota = _bounds([each.quota for each in queue.allotments])
        self.limit = _bounds([each.limit for each in queue.allotments])
        self.is_limited: bool = min(self.limit) < math.inf or bool(parent and parent.is_limited)
        above = parent._is_governed if parent else (False,) * 3
        self._is_governed: Sequence[bool] = [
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

    def governed(self, charge: Charge) -> Charge:
        """Leave out the resources for which neither it nor an ancestor has a bound."""
        return Charge(*map(mul, charge, self._is_governed))

    def within_quota(self, more: Charge, resources: Iterable[int] = _ALL) -> bool:
        return all(self.held[at] + more[at] <= self.quota[at] for at in resources)

    def passing(self, reason: Reason, more: Charge) -> Waiting | None:
        """The first resource in which it would pass the bound that goes with a reason."""
        held, bounds = self.standing(reason)
        for at in _ALL:
            if more[at] > 0 and held[at] + more[at] > bounds[at]:
                figures = self.figures(reason, RESOURCES[at])
                ask = more.whole[at]
                return Waiting(reason=reason, queue=self.name, ask=ask, **figures)
        return None

    def standing(self, reason: Reason) -> tuple[Charge, Bounds]:
        if reason is Reason.NON_PREEMPTIBLE_OVER_QUOTA:
            return self.non_preemptible, self.quota
        return self.held, self.limit if reason is Reason.OVER_LIMIT else self.share

    def figures(self, reason: Reason, resource: str) -> dict:
        (held, bounds), at = self.standing(reason), RESOURCES.index(resource)
        bound = UNLIMITED if bounds[at] == math.inf else int(bounds[at] // UNITS[at])
        return {"resource": resource, "held": held.whole[at], "bound": bound}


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
        self.has_limits = any(each.is_limited for each in self.accounts.values())
        for name, own in view.holdings().items():
            self.shift(name, own.held, own.firm)

    def leaf(self, name: str) -> Account | None:
        account = self.accounts.get(name)
        return None if account is None or account.children else account

    def shift(self, name: str, held: Charge, non_preemptible: Charge) -> None:
        for account in self.accounts[name].path if name in self.accounts else ():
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
            leaf = self.accounts.get(name)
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
        unqueued = Charge(*(booked @ own).tolist())
        for top in self.tops:
            unqueued = unqueued.plus(top.held, -1)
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
