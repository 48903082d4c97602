"""One pool's queues: what each holds, may hold and is due. Amounts are those of a `Charge`."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import product

import numpy as np

from ...state.columns.fleet import CHARGED, Fleet, Mask, per_fleet
from ...state.tables.holdings import model_charges, model_key, net_charges
from ...state.tables.rows import AllocRow
from ...structs import Allocation, Job, Waiting
from ...structs.frozen import EMPTY
from ...structs.limits import WHOLE_DEVICE
from ...structs.resources import NO_CHARGE, UNITS, Charge
from ...structs.syntax.gpu_models import model_of
from ...structs.waiting import Reason
from ..state import State
from .accounts import Account, ModelAccount, keep_promises
from .shares import divide_among

NetCharges = Mapping[tuple[str, bool], Charge]
"""What `net_charges` returns: by queue, and by whether the work is not preemptible."""


def combined(first: NetCharges, second: NetCharges) -> NetCharges:
    """Add up two changes to what the queues hold."""
    return {**first, **{key: first.get(key, NO_CHARGE).plus(n) for key, n in second.items()}}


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
            keep_promises(tops, cards_of(view, pool_name, model) * WHOLE_DEVICE)
        self._every = self.accounts | self._by_model if self.models else self.accounts
        self.has_limits = any(each.is_limited for each in self._every.values())
        for name, own in view.holdings().items():
            self.shift(name, own.held, own.non_preemptible)

    @property
    def held(self) -> Charge:
        """What all the queues hold together."""
        return Charge(*map(sum, zip(NO_CHARGE, *[top.held for top in self.tops], strict=True)))

    def asking(self, job: Job, version: Job) -> Job:
        """Say by which version a placement is judged.

        While canaries wait, a repair runs an earlier one. That counts if its queue takes jobs.
        """
        return version if self.leaf(version.queue) else job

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
        divide_among(self.tops, self.capacity, k)
        for account in self.accounts.values():
            if account.children:
                divide_among(account.children, account.share, k)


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
