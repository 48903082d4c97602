"""Moving running work, so that scattered room comes together for a unit that waits."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial
from heapq import heappop, heappush
from itertools import takewhile
from typing import Any

import numpy as np

from ....state.columns.fleet import Mask
from ....state.columns.table import NodeTable
from ....state.tables.alloc_reads import JobKey
from ....structs.limits import WHOLE_DEVICE
from ....structs.neighbours import has_job_rules, neighbour_of
from ....structs.resources import NO_CHARGE, Charge
from ....structs.waiting import Reason, Waiting
from ...feasibility.barriers import is_followed
from ...feasibility.counts import uncharged
from ...feasibility.stack import Stack
from ...feasibility.windows import has_windows
from ...placement.placer import Part, Placer, largest_first
from ...placement.trial import Spot
from ...reconcile.changes import Slot, is_outdated
from ...reconcile.gangs import has_topology, restarts_whole, shortfall
from ...resources.ask import depends_on_others
from ..accounts import Account
from ..columns import have_room
from ..pool import PoolState, QuotaRequest
from ..usage import combined
from .candidates import FREES, NEEDS, VictimCandidate, stays_put
from .search import STEPS_IN_TRIAL, Found, Loss, Search
from .sources import PoolVictims

_STEPS_FOR_NODE = 1 / 4
_MOST_ROUNDS = 8
"""How many sets of victims are tried, if one after another has a unit that finds no new home."""


def node_by_node(
    search: Search,
    part: Part,
    bounds: Iterable[tuple[Any, int]],
    candidates_on: Callable[[str], Iterable[VictimCandidate]],
    cost: Callable[[Sequence[VictimCandidate]], Any],
) -> Iterator[VictimCandidate]:
    """Yield what each node would have to give up by sums, cheapest node first; then the rest.

    `bounds` has the least that each node could cost and its row, in order, so most are never read.
    """
    nodes, options, rest = search.builder.fleet.nodes, [], []
    for least, row in bounds:
        while options and options[0][:2] < (least, row):
            yield from heappop(options)[2]
        search.spend(_STEPS_FOR_NODE)
        if here := [each for each in candidates_on(nodes[row].id) if not search.is_gone(each)]:
            if chosen := _covering(here, nodes[row].id, search.shortfall(part, row)):
                heappush(options, (cost(chosen), row, chosen))
            rest += here if chosen is not None else ()
    for _, _, chosen in sorted(options):
        yield from chosen
    yield from rest


def _covering(
    candidates: list[VictimCandidate], node_id: str, short: Charge
) -> list[VictimCandidate] | None:
    """The smallest that makes up what is short, or else the largest and so on. None if all fail."""
    left = sorted(candidates, key=lambda each: (len(each.rows), each.on[node_id].size, each.order))
    chosen = []
    while max(short) > 0:
        if not left:
            return None
        enough = next((each for each in left if each.on[node_id].covers(short)), None)
        chosen.append(enough or max(left, key=lambda e: (-len(e.rows), e.on[node_id].size)))
        left.remove(chosen[-1])
        short = short.plus(chosen[-1].on[node_id], -1)
    return chosen


def _moves(candidates: Sequence[VictimCandidate]) -> int:
    return sum([len(each.rows) + len(each.extras) for each in candidates])


def _apart(leaf: Account, other: Account) -> list[Account]:
    """A leaf, and those of its ancestors that the other does not share."""
    return [leaf, *(each for each in leaf.above if each not in other.above)]


class Consolidation(PoolVictims):
    """Work of any queue that may be moved, if it finds a new home in room that is free now."""

    cause = "consolidation"

    def __init__(self, pool: PoolState, request: QuotaRequest) -> None:
        super().__init__(pool, request)
        self.exempt, self._by_node = {}, pool.candidates().by_node
        self._stuck: set[Hashable] = set()
        """The kinds of unit for which no new home was found."""
        self._kind = partial(_kind, pool.view.has_binding_rules(), has_windows(pool.view.fleet))
        self._bounds: dict[str, tuple[Waiting | None, list[Account]]] = {}
        self.over_quota: Waiting | None = None
        """The claimant's bound, once that has kept some work from moving."""
        self._heeds_quotas = True
        self._homes: Mask | None = None
        reserved = pool.reservation.node_ids if pool.reservation else ()
        self._open = pool.ready & ~pool.view.fleet.mask(reserved)
        """The nodes that work may move to."""
        self._spans = {
            a.name: a.inherited("preempt_min_runtime") for a in pool.queues.accounts.values()
        }

    def allows(self, loss: Loss) -> bool:
        is_few = loss.allocs <= self.pool.config.max_moves
        return is_few and (not self._heeds_quotas or self._spares_quotas(loss))

    def waive(self, *, quotas: bool) -> None:
        super().waive(quotas=quotas)
        self._heeds_quotas = not quotas

    def most_room(self) -> Charge:
        return self.pool.free

    def givers(self) -> Mapping[str, timedelta | None]:
        """A claimant beyond its quota can move only the work of those that are beyond theirs."""
        bound = self._heeds_quotas and self.request.leaf.passing(
            Reason.OVER_QUOTA, self.request.ask
        )
        if not bound:
            return self._spans
        self.over_quota, accounts = self.over_quota or bound, self.pool.queues.accounts
        return {n: s for n, s in self._spans.items() if not accounts[n].within_quota(NO_CHARGE)}

    def eligible(self) -> Mask:
        if self._homes is None:
            if self.pool.homes is None:
                self.pool.homes = self._have_homes(self.pool.view.table)
            self._homes = self.pool.homes
        return super().eligible() & self._homes

    def _have_homes(self, table: NodeTable) -> Mask:
        """Mark the running allocations for which another node that suits has the amounts free.

        One with a part of a card may also move to another card of its own node.
        """
        room = self.pool.room(table.once_released()) * self._open
        candidates = self.pool.candidates()
        if not (needs := candidates.pieces.values[NEEDS]).size:
            return np.zeros(0, bool)
        frees = candidates.pieces.values[FREES]
        is_whole = (needs[-1] % WHOLE_DEVICE == 0) & (frees[2] == needs[2])
        own = np.where(is_whole, candidates.node_rows(table.fleet), -1)
        homes = have_room(needs, room, but=own)
        if len(some := np.flatnonzero(homes)):
            suited = candidates.suited_nodes(table.fleet, some)
            homes[some] = have_room(needs[:, some], room, allowed=suited, but=own[some])
        return homes

    def _spares_quotas(self, loss: Loss) -> bool:
        """Whether it moves only borrowed work, or else the claimant is within its own quota.

        Each side is judged from its leaf up to where the two paths part.
        """
        lost = None
        for name, (charge, largest) in loss.by_leaf.items():
            bound, givers = self._bounds.get(name) or self._bound_against(name)
            if bound and givers[1:]:
                lost = lost or loss.by_account(self.pool.queues)
            for each in givers if bound else ():
                if each.within_quota(
                    largest.plus(lost[each] if lost else charge, -1), largest.asked
                ):
                    self.over_quota = bound
                    return False
        return True

    def _bound_against(self, name: str) -> tuple[Waiting | None, list[Account]]:
        """The quota that the claimant would pass, as a leaf sees it, and that leaf's own side."""
        leaf, own = self.pool.queues.accounts[name], self.request.leaf
        passed = (each.passing(Reason.OVER_QUOTA, self.request.ask) for each in _apart(own, leaf))
        return self._bounds.setdefault(name, (next(filter(None, passed), None), _apart(leaf, own)))

    def candidates(self, search: Search, part: Part, within: Mask) -> Iterator[VictimCandidate]:
        marked, most = self.eligible(), self.pool.config.max_moves
        free = uncharged(search.builder.table)
        short, spare = np.array(part.stack.charge)[:, None] - free, np.maximum(free, 0) * self._open
        # What leaves a node must find as much free on the others.
        within = within & (short <= spare.sum(axis=1, keepdims=True) - spare).all(axis=0)
        if not within.any():
            return
        rows = np.flatnonzero(within & (self._freed(marked, np.add)[:3] >= short).all(axis=0))
        largest = np.maximum(self._freed(marked, np.maximum)[:3, rows], 1)
        least = np.maximum((-(-short[:, rows] // largest)).max(axis=0), 1)
        order = least.argsort(kind="stable")
        bounds = zip(least[order].tolist(), rows[order].tolist(), strict=True)
        bounds = takewhile(lambda bound: search.loss.allocs + bound[0] <= most, bounds)
        movable_on = partial(self._movable_on, search, marked)
        for each in node_by_node(search, part, bounds, movable_on, _moves):
            if search.loss.allocs >= most:
                return
            if search.is_lawful([each]):
                yield each

    def _movable_on(self, search: Search, marked: Mask, node_id: str) -> Iterator[VictimCandidate]:
        stuck, own = self._stuck, self.request.job.key
        for each in self._by_node.get(node_id, ()):
            if each.job.key == own or not any(marked[piece.at] for piece in each.pieces):
                continue
            is_stuck = stuck and not stuck.isdisjoint(
                [each.job.key, *map(self._kind, (each, *each.extras))]
            )
            if not is_stuck and search.is_lawful([each]):
                yield each

    def rehoused(self, search: Search, placer: Placer, among: Mask | None) -> Found | None:
        """Search until each unit that gives way has a new home."""
        if placer.builder.usage.touched:
            self._homes = self._have_homes(placer.builder.table)  # with what the plan frees
        for _ in range(_MOST_ROUNDS):
            if not ((found := search.run(among)) and found.victims):
                break
            mark = placer.trial.mark()
            try:
                if moves := self._new_homes(search, placer, found):
                    return found._replace(moves=moves)
            finally:
                placer.trial.undo(mark)
        return None

    def _new_homes(self, search: Search, placer: Placer, found: Found) -> Sequence[Spot]:
        """If there are none, one more kind of unit is known to be stuck."""
        builder, trial = placer.builder, placer.trial
        trial.release(builder, [row for each in found.victims for row in each.rows])
        for spot in found.spots:
            trial.book(spot)
        placers: dict[JobKey, Placer] = {}
        for candidate in sorted(
            found.victims, key=lambda e: (not e.extra, e.charge.size), reverse=True
        ):
            job = candidate.job
            if not self._is_at_rest(candidate) or self._is_followed(candidate):
                self._stuck.add(job.key)
                return ()
            if job.key not in placers:
                placers[job.key] = Placer(builder.of_other(job), trial, goes_on=True)
            search.spend(STEPS_IN_TRIAL + len(candidate.rows))
            if not placers[job.key].attempt(_parts(placers[job.key], candidate), self._open):
                self._stuck.add(self._kind(candidate))
                return ()
        moves = trial.spots[len(found.spots) :]
        return moves if self._keeps_limits(found, moves) else ()

    def _keeps_limits(self, found: Found, moves: Sequence[Spot]) -> bool:
        """Cores and shared cards can cost more on the new node, and its GPUs may be others."""
        rows = [row for each in found.victims for row in each.rows]
        net = self.pool.queues.net([spot.sketch() for spot in moves], rows)
        grown = {name.partition("/")[0] for (name, _), charge in net.items() if max(charge) > 0}
        if grown and self.pool.queues.refusal(combined(net, self.request.net)):
            self._stuck.update(
                self._kind(each) for each in found.victims if each.job.queue in grown
            )
            return False
        return True

    def _is_followed(self, candidate: VictimCandidate) -> bool:
        """Work that another must be near is not moved, as nothing would move the other after it."""
        view, own = self.pool.view, neighbour_of(candidate.job, candidate.rows[0].group)
        return bool(own.meta) and view.has_near_rules() and is_followed(view.residents(), own)

    def _is_at_rest(self, candidate: VictimCandidate) -> bool:
        """A job that is changing, broken or out of contact is left to its own scheduler."""
        view = self.pool.view
        job = view.find_job(candidate.job.key)
        if job is None or job.stop or job.type in self.pool.context.foreign:
            return False
        if any(is_outdated(row, job) or row.client_status == "unknown" for row in candidate.rows):
            return False
        if any(map(stays_put, candidate.rows)):
            return False
        if job.gang and shortfall(job, view.job_rows(job.key)):
            return False
        if restarts_whole(job) and len(candidate.rows) < sum(each.count for each in job.groups):
            return False  # those that have finished would have to run again
        deployment = None if job.type.finishes else view.latest_deployment(job)
        return not (deployment and deployment.active)


def _kind(by_meta: bool, by_time: bool, candidate: VictimCandidate) -> Hashable:
    """Units of one kind would find the same homes. Those depend on the node that they leave."""
    job, first = candidate.job, candidate.rows[0]
    is_tied = has_topology(job) or any(depends_on_others(job, group) for group in job.groups)
    if candidate.rows[1:] or is_tied or has_job_rules(job):
        return candidate
    return (
        candidate.shape,
        first.node_id,
        by_meta and job.meta,
        by_time and job.time_limit(first.group),
    )


def _parts(placer: Placer, candidate: VictimCandidate) -> list[Part]:
    slots: defaultdict[str, list[Slot]] = defaultdict(list)
    for row in candidate.rows:
        slots[row.group].append(Slot(row.index, row))
    groups = (group for group in candidate.job.groups if group.name in slots)
    return largest_first(
        Part(Stack(placer.builder, candidate.job, g), slots[g.name]) for g in groups
    )
