"""Finding the allocations that a job outranks, and the nodes that it could win by evicting them."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from operator import itemgetter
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
    protected: Sequence[tuple[datetime, AllocRow]] = ()
    """Those that could be victims once their minimum runtimes end, each with that time."""


def survey(builder: PlanBuilder, ask: Ask, rows: Mask) -> Survey:
    """Read the allocations of lower priority on some nodes."""
    fleet, job, outranked, protected = builder.fleet, ask.job, dict[int, list[AllocRow]](), []
    lowest = builder.snapshot.lowest_priority()
    if lowest is not None and lowest <= job.priority - PRIORITY_GAP:
        node_ids = [fleet.nodes[row].id for row in np.flatnonzero(rows).tolist()]
        for stored in builder.snapshot.holders(node_ids, job.priority - PRIORITY_GAP):
            if stored.job.key == job.key or not (stored.terminal or stored.job.evictable):
                continue
            is_queued = stored.job.queue and not stored.terminal
            until = protected_until(builder.snapshot, stored) if is_queued else None
            if until and until > builder.context.now:
                builder.look_again = min(until, builder.look_again or until)
                protected.append((until, stored))
            else:
                outranked.setdefault(fleet.rows[stored.node_id], []).append(stored)
    winnable = [row for row, own in outranked.items() if _could_win(builder, ask, row, own)]
    return Survey(outranked, winnable, protected)


def _could_win(builder: PlanBuilder, ask: Ask, row: int, victims: Sequence[AllocRow]) -> bool:
    gone = (each.footprint for each in victims if each.id not in builder.released)
    node, held = builder.fleet.nodes[row], builder.usage[row].held.minus(total(gone))
    return bool(ask.copies_on(node, held)) and isinstance(grant(ask, node, held.items), Grant)


def winnable_from(builder: PlanBuilder, ask: Ask, rows: Mask) -> datetime | None:
    """Say when the end of a minimum runtime will first let a job win one of these nodes."""
    found = survey(builder, ask, rows)
    victims = {row: [*own] for row, own in found.outranked.items()}
    for until, stored in sorted(found.protected, key=itemgetter(0)):
        (own := victims.setdefault(row := builder.fleet.rows[stored.node_id], [])).append(stored)
        if row not in found.winnable and _could_win(builder, ask, row, own):
            return until
    return None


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
