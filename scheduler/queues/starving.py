"""Choosing the nodes to keep for a unit that has waited too long."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

import numpy as np

from ...state.columns.fleet import Mask
from ...state.tables.rows import AllocRow
from ...structs.queues import Reservation
from ..placement.placer import Part, Placer
from .pool import PoolState, QuotaRequest
from .reservations import backfill_of
from .usage import nodes_of
from .victims.candidates import VictimCandidate
from .victims.consolidation import node_by_node
from .victims.search import OutOfSteps, Search, VictimSource


def _will_end(row: AllocRow) -> bool:
    """Or may be evicted. A service outside any queue is never reclaimed, so it stays."""
    job = row.job
    return job.type.finishes or bool(job.max_runtime) or bool(job.queue and job.evictable)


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
        return node_by_node(search, part, within, self._on.__getitem__, self._work)

    def _awaited(self, candidates: Sequence[VictimCandidate]) -> list[VictimCandidate]:
        return [each for each in candidates if each.rows[0].id not in self._backfill]

    def end_of(self, candidates: Sequence[VictimCandidate]) -> datetime | None:
        """None unless each has a `max_runtime`."""
        awaited = self._awaited(candidates)
        ends = [each.started + each.job.max_runtime for each in awaited if each.job.max_runtime]
        return max(ends) if ends and len(ends) == len(awaited) else None

    def _work(self, candidates: Sequence[VictimCandidate]) -> tuple[object, ...]:
        awaited, end = self._awaited(candidates), self.end_of(candidates)
        sizes = [*map(sum, zip(*(each.charge.size for each in awaited), strict=True))]
        return bool(awaited), end is None, end.timestamp() if end else 0, sizes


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
    ready = nodes_of(fleet, job.node_pool)[1] & (fleet.everywhere if within is None else within)
    for among in [ready & fleet.mask(held.node_ids), ready] if held else [ready]:
        rows = pool.view.holders([fleet.nodes[row].id for row in np.flatnonzero(among)])
        waits = _Waits(pool, request, rows)
        try:
            found = Search(placer, parts, waits, pool.config.search_budget).run(among)
        except OutOfSteps:
            continue
        if found:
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
