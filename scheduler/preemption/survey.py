"""Finding the allocations that a job outranks, and the nodes that it could win by evicting them."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from ...state.columns.fleet import Mask
from ...state.tables.rows import AllocRow
from ...structs.queues import lineage
from ...structs.resources import total
from ..plan.builder import PRIORITY_GAP, PlanBuilder
from ..reconcile.gangs import ruling_version, split_gang
from ..resources.ask import Ask
from ..resources.grant import Grant, grant
from ..state import State


class Survey(NamedTuple):
    """What a job could preempt on some nodes."""

    outranked: Mapping[int, Sequence[AllocRow]]
    """By row, the allocations that could be victims, or are already stopping."""
    winnable: Sequence[int]
    """The rows on which it would fit without them. Only with one may it use releasing room."""


def survey(builder: PlanBuilder, ask: Ask, rows: Mask) -> Survey:
    """Read the allocations of lower priority on some nodes."""
    fleet, job, outranked = builder.fleet, ask.job, dict[int, list[AllocRow]]()
    lowest = builder.snapshot.lowest_priority()
    if lowest is not None and lowest <= job.priority - PRIORITY_GAP:
        node_ids = [fleet.nodes[row].id for row in np.flatnonzero(rows).tolist()]
        for stored in builder.snapshot.holders(node_ids, job.priority - PRIORITY_GAP):
            if stored.job.key != job.key and _may_go(builder, stored):
                outranked.setdefault(fleet.rows[stored.node_id], []).append(stored)

    def could_win(row: int) -> bool:
        gone = (each.footprint for each in outranked[row] if each.id not in builder.released)
        node, held = fleet.nodes[row], builder.usage[row].held.minus(total(gone))
        return bool(ask.copies_on(node, held)) and isinstance(grant(ask, node, held.items), Grant)

    return Survey(outranked, [*filter(could_win, outranked)])


def _may_go(builder: PlanBuilder, stored: AllocRow) -> bool:
    job = stored.job
    if stored.terminal or not job.queue:
        return stored.terminal or job.evictable
    until = protected_until(builder.snapshot, stored) if job.evictable else None
    if until and until > builder.context.now:
        builder.look_again = min(until, builder.look_again or until)
        return False
    return job.evictable


def protected_until(view: State, row: AllocRow) -> datetime | None:
    """The end of a queued allocation's minimum runtime. An elastic extra has none."""
    queues = view.queue_tree().queues
    line = lineage(queues, queues[row.job.queue]) if row.job.queue in queues else []
    span = next((q.preempt_min_runtime for q in line if q.preempt_min_runtime is not None), None)
    if not span:
        return None
    live = [r for r in view.job_rows(row.job.key) if not r.terminal] if row.job.gang else [row]
    if not ruling_version(live).gang:
        return row.create_time + span
    core, _ = split_gang(view, live)
    is_member = any(each.id == row.id for each in core)
    return max(each.create_time for each in core) + span if is_member else None
