"""Choosing the nodes to keep for a unit that has waited too long."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain

import numpy as np

from ...state.columns.fleet import NO_LIMIT, Mask
from ...state.tables.rows import AllocRow
from ...structs.queues import Reservation
from ...structs.resources import NO_CHARGE
from ..feasibility.counts import uncharged
from ..feasibility.windows import closing
from ..placement.placer import Part, Placer
from .gpu_models import models_at, with_less
from .pool import PoolState, QuotaRequest
from .reservations import backfill_of
from .usage import combined
from .victims.candidates import ENDS, VictimCandidate
from .victims.consolidation import node_by_node
from .victims.search import Found, OutOfSteps, Search, VictimSource

_SHORTLIST = 16
"""Choosing among nodes reads all their work, so it starts with this many."""


def _will_end(row: AllocRow) -> bool:
    """Or may be evicted. A service outside any queue is never reclaimed, so it stays."""
    job = row.job
    return job.type.finishes or bool(job.time_limit(row.group) or (job.queue and job.evictable))


class _Waits(VictimSource):
    """The work that a unit could wait for."""

    def __init__(self, pool: PoolState, request: QuotaRequest, rows: Sequence[AllocRow]) -> None:
        held = pool.reservation if pool.is_holder(request.job) else None
        backfill = backfill_of(pool.candidates(), held) if held else ()
        self._backfill = {row.id for each in backfill for row in each.rows}
        self._on: defaultdict[str, list[VictimCandidate]] = defaultdict(list)
        for row in rows:
            if not row.terminal and row.job.key != request.job.key and _will_end(row):
                self._on[row.node_id].append(VictimCandidate([row]))

    def candidates(self, search: Search, part: Part, within: Mask) -> Iterator[VictimCandidate]:
        bounds = (((), row) for row in np.flatnonzero(within).tolist())
        return node_by_node(search, part, bounds, self._on.__getitem__, self._work)

    def _awaited(self, candidates: Sequence[VictimCandidate]) -> list[VictimCandidate]:
        return [each for each in candidates if each.rows[0].id not in self._backfill]

    def end_of(self, candidates: Sequence[VictimCandidate]) -> datetime | None:
        """None unless each has a time limit."""
        awaited = self._awaited(candidates)
        ends = [end for each in awaited if (end := each.ends)]
        return max(ends) if ends and len(ends) == len(awaited) else None

    def _work(self, candidates: Sequence[VictimCandidate]) -> tuple[object, ...]:
        awaited, end = self._awaited(candidates), self.end_of(candidates)
        sizes = [*map(sum, zip(*(each.charge.size for each in awaited), strict=True))]
        return bool(awaited), end is None, end.timestamp() if end else 0, sizes


def _shortlists(pool: PoolState, parts: Sequence[Part], ready: Mask) -> Iterator[Mask]:
    """Yield ever more of the nodes: those that lack least, and those where work is sure to end."""
    builder, running = parts[0].stack.builder, pool.candidates()
    rows = np.flatnonzero(ready & np.any([part.stack.allowed for part in parts], axis=0))
    short = np.array(parts[0].stack.charge)[:, None] - uncharged(builder.table)[:, rows]
    ends = np.full(len(ready) + 1, NO_LIMIT)
    np.minimum.at(ends, running.node_rows(builder.fleet), running.pieces.values[ENDS])
    closest = rows[np.lexsort(np.maximum(short, 0)[[1, 0, 2]])]
    soonest = rows[ends[rows].argsort(kind="stable")[: np.count_nonzero(ends[rows] < NO_LIMIT)]]
    size = max(_SHORTLIST, 2 * sum([len(part.slots) for part in parts]))
    while size < len(rows):
        chosen = np.zeros(len(ready), bool)
        chosen[closest[:size]] = chosen[soonest[:size]] = True
        yield chosen
        size *= 8
    yield ready


def _too_late(found: Found, start: datetime | None) -> Mask | None:
    """If the unit, once it could start, would run into a window there, mark all such nodes."""
    for stack, _, _, fit, _ in found.spots:
        ask, fleet = stack.ask, stack.builder.fleet
        in_time = start and closing(fleet, ask.job, ask.group.name, start).verdict
        if in_time and not in_time.fits[fit.row]:
            return ~in_time.fits
    return None


def _search(
    pool: PoolState,
    request: QuotaRequest,
    placer: Placer,
    parts: Sequence[Part],
    waits: _Waits,
    among: Mask,
) -> Found | None:
    """Find places to wait for, at which the unit may then start."""
    queues = pool.queues
    with suppress(OutOfSteps):
        while found := Search(placer, parts, waits, pool.config.search_budget).run(among):
            if (late := _too_late(found, waits.end_of(found.victims))) is not None:
                among = among & ~late
                continue
            cards = models_at(found.spots) if queues.models else {}
            # It may wait for its own queue's work, but not for more of a model than it may hold.
            freed = queues.net((), [row for each in found.victims for row in each.rows if cards])
            net = combined(freed, queues.net_of(request.job, NO_CHARGE, cards))
            if not (passed := queues.refusal(net)):
                return found
            among = with_less(found.spots, passed, among)
    return None


def reserve(
    pool: PoolState,
    request: QuotaRequest,
    placer: Placer,
    parts: Sequence[Part],
    within: Mask | None,
) -> Reservation | None:
    """Choose nodes for a unit, among those `within`. The holder keeps its own while they do."""
    job, fleet = request.job, placer.builder.fleet
    held = pool.reservation if pool.is_holder(job) else None
    ready = pool.ready if within is None else pool.ready & within
    own = [ready & fleet.mask(held.node_ids)] if held else []
    for among in chain(own, _shortlists(pool, parts, ready)):
        rows = pool.view.holders([fleet.nodes[row].id for row in np.flatnonzero(among)])
        waits = _Waits(pool, request, rows)
        if found := _search(pool, request, placer, parts, waits, among):
            chosen = sorted({spot.fit.row for spot in found.spots})
            return Reservation(
                node_pool=job.node_pool,
                namespace=job.namespace,
                job_id=job.id,
                queue=job.queue,
                priority=job.priority,
                within_quota=request.leaf.within_quota(request.ask),
                ask=request.ask,
                node_ids=[fleet.nodes[row].id for row in chosen],
                expected_start=waits.end_of(found.victims),
                job_modify_index=job.job_modify_index,
            )
    return None
