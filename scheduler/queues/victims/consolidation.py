"""Moving running work, so that scattered room comes together for a unit that waits."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ....state.columns.fleet import Mask
from ....state.tables.alloc_reads import JobKey
from ....state.tables.holdings import net_charges
from ....structs import Job
from ....structs.resources import NO_CHARGE, Charge
from ...feasibility.stack import Stack
from ...placement.placer import Part, Placer, largest_first
from ...placement.trial import Spot
from ...reconcile.changes import Slot, is_outdated
from ...reconcile.gangs import has_topology, shortfall
from ..pool import Claim, Contest
from ..usage import Account
from .candidates import Tenant
from .search import STEPS_IN_TRIAL, Found, Loss, Search
from .sources import Guests


def node_by_node(
    search: Search,
    part: Part,
    within: Mask,
    tenants_on: Callable[[str], Iterable[Tenant]],
    cost: Callable[[Sequence[Tenant]], Any],
) -> Iterator[Tenant]:
    """What each node would have to give up by sums alone, cheapest node first; then the rest."""
    nodes, options, rest = search.draft.fleet.nodes, [], []
    for row in np.flatnonzero(within).tolist():
        if here := [each for each in tenants_on(nodes[row].id) if not search.is_gone(each)]:
            if chosen := _covering(here, nodes[row].id, search.shortfall(part, row)):
                options.append((cost(chosen), row, chosen))
            rest += here if chosen is not None else ()
    for _, _, chosen in sorted(options):
        yield from chosen
    yield from rest


def _covering(tenants: list[Tenant], node_id: str, short: Charge) -> list[Tenant] | None:
    """The smallest that makes up what is short, or else the largest and so on. None if all fail."""
    left = sorted(tenants, key=lambda each: (len(each.rows), each.on[node_id].size, each.order))
    chosen = []
    while max(short) > 0:
        if not left:
            return None
        enough = next((each for each in left if each.on[node_id].covers(short)), None)
        chosen.append(enough or max(left, key=lambda e: (-len(e.rows), e.on[node_id].size)))
        left.remove(chosen[-1])
        short = short.plus(chosen[-1].on[node_id], -1)
    return chosen


def _moves(tenants: Sequence[Tenant]) -> int:
    return sum([len(each.rows) + len(each.extras) for each in tenants])


def _apart(leaf: Account, other: Account) -> list[Account]:
    """A leaf, and those of its ancestors that the other does not share."""
    return [leaf, *(each for each in leaf.above if each not in other.above)]


class Consolidation(Guests):
    cause = "consolidation"

    def __init__(self, contest: Contest, claim: Claim) -> None:
        super().__init__(contest, claim)
        self.exempt, self._by_node = {}, contest.tenants().by_node
        self._stuck: set[Hashable] = set()
        """The kinds of unit for which no new home was found."""
        self._movable: dict[Hashable, bool] = {}
        self._spans = {
            a.name: a.inherited("preempt_min_runtime") for a in contest.books.accounts.values()
        }

    def allows(self, loss: Loss) -> bool:
        return loss.allocs <= self.contest.config.max_moves and self._spares_quotas(loss)

    def _spares_quotas(self, loss: Loss) -> bool:
        """Whether it moves only borrowed work, or else the claimant is within its own quota.

        Each side is judged from its leaf up to where the two paths part.
        """
        books, own, ask = self.contest.books, self.claim.leaf, self.claim.ask
        lost = loss.by_account(books)
        for name, (_, largest) in loss.by_leaf.items():
            leaf = books.accounts[name]
            if all(each.within_quota(ask, ask.asked) for each in _apart(own, leaf)):
                continue
            for each in _apart(leaf, own):
                if each.within_quota(largest.plus(lost[each], -1), largest.asked):
                    return False
        return True

    def candidates(self, search: Search, part: Part, within: Mask) -> Iterator[Tenant]:
        return node_by_node(search, part, within, self._movable_on, _moves)

    def _movable_on(self, node_id: str) -> Iterator[Tenant]:
        stuck = self._stuck
        for each in self._by_node.get(node_id, ()):
            is_stuck = stuck and not stuck.isdisjoint(
                [each.job.key, *map(_kind, (each, *each.extras))]
            )
            if each.job.queue in self._spans and not is_stuck and self._may_move(each):
                yield from self.unshielded([each], self._spans[each.job.queue])

    def _may_move(self, tenant: Tenant) -> bool:
        key = tenant.job.queue, tenant.charge, _moves([tenant])
        if key not in self._movable:
            self._movable[key] = self.allows(Loss().plus([*tenant.extras, tenant]))
        return self._movable[key]

    def rehoused(self, search: Search, placer: Placer, among: Mask | None) -> Found | None:
        """Search until each unit that gives way has a new home."""
        while (found := search.run(among)) and found.victims:
            mark = placer.trial.mark()
            try:
                if moves := self._new_homes(search, placer, found):
                    return found._replace(moves=moves)
            finally:
                placer.trial.undo(mark)
        return None

    def _new_homes(self, search: Search, placer: Placer, found: Found) -> Sequence[Spot]:
        """If there are none, one more kind of unit is known to be stuck."""
        draft, trial, reservation = placer.draft, placer.trial, self.contest.reservation
        trial.release(draft, [row for each in found.victims for row in each.rows])
        for spot in found.spots:
            trial.book(spot)
        among = ~draft.fleet.mask(reservation.node_ids) if reservation else None
        placers: dict[JobKey, Placer] = {}
        for tenant in sorted(
            found.victims, key=lambda e: (not e.extra, e.charge.size), reverse=True
        ):
            job = tenant.job
            if not self._is_at_rest(tenant):
                self._stuck.add(job.key)
                return ()
            if job.key not in placers:
                placers[job.key] = Placer(draft.of_other(job), trial, goes_on=True)
            search.spend(STEPS_IN_TRIAL + len(tenant.rows))
            if not placers[job.key].attempt(_parts(placers[job.key], tenant), among):
                self._stuck.add(_kind(tenant))
                return ()
        moves = trial.spots[len(found.spots) :]
        return moves if self._keeps_limits(found, moves) else ()

    def _keeps_limits(self, found: Found, moves: Sequence[Spot]) -> bool:
        """Cores and shared cards can cost more on the new node."""
        rows = [row for each in found.victims for row in each.rows]
        net = net_charges([spot.sketch() for spot in moves], rows)
        grown = {name for (name, _), charge in net.items() if max(charge) > 0}
        for key, charge in self.claim.net.items():
            net[key] = net.get(key, NO_CHARGE).plus(charge)
        if grown and self.contest.books.refusal(net):
            self._stuck.update(_kind(each) for each in found.victims if each.job.queue in grown)
            return False
        return True

    def _is_at_rest(self, tenant: Tenant) -> bool:
        """A job that is changing, broken or out of contact is left to its own scheduler."""
        view = self.contest.view
        job = view.find_job(tenant.job.key)
        if job is None or job.stop or job.type in self.contest.context.foreign:
            return False
        if any(is_outdated(row, job) or row.client_status == "unknown" for row in tenant.rows):
            return False
        if job.gang and shortfall(job, view.job_rows(job.key)):
            return False
        deployment = None if job.type.finishes else view.latest_deployment(job)
        return not (deployment and deployment.active)


def _kind(tenant: Tenant) -> Hashable:
    """Units of one kind would find the same homes."""
    job: Job = tenant.job
    if tenant.rows[1:] or has_topology(job) or any(group.volumes for group in job.groups):
        return tenant
    return id(job.group(tenant.rows[0].group)), job.constraints, job.datacenters


def _parts(placer: Placer, tenant: Tenant) -> list[Part]:
    slots: defaultdict[str, list[Slot]] = defaultdict(list)
    for row in tenant.rows:
        slots[row.group].append(Slot(row.index, row))
    groups = (group for group in tenant.job.groups if group.name in slots)
    return largest_first(Part(Stack(placer.draft, tenant.job, g), slots[g.name]) for g in groups)
