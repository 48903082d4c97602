"""Finding the allocations that a job outranks, and the nodes that it could win by evicting them."""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from operator import itemgetter

import numpy as np

from ...state.columns.fleet import Mask
from ...state.tables.rows import AllocRow
from ...structs.queues import lineage
from ...structs.resources import total
from ..feasibility.neighbours import Neighbourhood
from ..plan.builder import PRIORITY_GAP, PlanBuilder
from ..reconcile.gangs import ruling_version, split_gang
from ..resources.ask import Ask
from ..resources.grant import Grant, grant
from ..state import State


class Survey:
    """What a job could preempt on the nodes that have been read so far."""

    def __init__(self, builder: PlanBuilder, ask: Ask) -> None:
        self._builder, self._ask = builder, ask
        self._usage, self._released = builder.table.usage, set(builder.released)
        self._neighbourhood = Neighbourhood.of(builder, ask)
        self.outranked: dict[int, list[AllocRow]] = {}
        """By row, the allocations that could be victims, or are already stopping."""
        self.winnable: list[int] = []
        """The rows on which it would fit without them. Only with one may it use releasing room."""
        self.protected: list[tuple[datetime, AllocRow]] = []
        """Those that could be victims once their minimum runtimes end, each with that time."""

    @cached_property
    def lowest_priority(self) -> int:
        """Of all that hold room in the cluster, or else the job's own."""
        lowest = self._builder.snapshot.lowest_priority()
        return self._ask.job.priority if lowest is None else lowest

    @property
    def outranks_any(self) -> bool:
        return self.lowest_priority <= self._ask.job.priority - PRIORITY_GAP

    def read(self, rows: Sequence[int]) -> None:
        """Read the allocations of lower priority on some more nodes."""
        if not (rows and self.outranks_any):
            return
        builder, job, outranked = self._builder, self._ask.job, dict[int, list[AllocRow]]()
        node_ids = [builder.fleet.nodes[row].id for row in rows]
        for stored in builder.snapshot.holders(node_ids, job.priority - PRIORITY_GAP):
            if stored.job.key == job.key or not (stored.terminal or stored.job.evictable):
                continue
            if self._neighbourhood and not stored.terminal and self._neighbourhood.needs([stored]):
                continue
            is_queued = stored.job.queue and not stored.terminal
            until = protected_until(builder.snapshot, stored) if is_queued else None
            if until and until > builder.context.now:
                builder.look_again = min(until, builder.look_again or until)
                self.protected.append((until, stored))
            else:
                outranked.setdefault(builder.fleet.rows[stored.node_id], []).append(stored)
        self.outranked |= outranked
        self.winnable += [row for row, own in outranked.items() if self.could_win(row, own)]

    def rivals_among(self, row: int, candidates: Sequence[AllocRow]) -> list[AllocRow] | None:
        """List those that it may not share a node with. None if the node has others too."""
        live = self._neighbourhood.rivals(row)[0] if self._neighbourhood else ()
        rivals = [each for each in candidates if each.id in live] if live else []
        return rivals if len(rivals) == len(live) else None

    def could_win(self, row: int, victims: Sequence[AllocRow]) -> bool:
        """Say whether it would fit on a node without these, as things stood at the start."""
        if self._neighbourhood and set().union(*self._neighbourhood.rivals(row)) - {
            each.id for each in victims
        }:
            return False
        gone = total([each.footprint for each in victims if each.id not in self._released])
        ask, node, held = (
            self._ask,
            self._builder.fleet.nodes[row],
            self._usage[row].held.minus(gone),
        )
        return bool(ask.copies_on(node, held)) and isinstance(grant(ask, node, held.items), Grant)


def survey(builder: PlanBuilder, ask: Ask, rows: Mask) -> Survey:
    """Read the allocations of lower priority on some nodes."""
    found = Survey(builder, ask)
    found.read(np.flatnonzero(rows).tolist())
    return found


def winnable_from(builder: PlanBuilder, ask: Ask, rows: Mask) -> datetime | None:
    """Say when the end of a minimum runtime will first let a job win one of these nodes."""
    found = survey(builder, ask, rows)
    victims = {row: [*own] for row, own in found.outranked.items()}
    for until, stored in sorted(found.protected, key=itemgetter(0)):
        (own := victims.setdefault(row := builder.fleet.rows[stored.node_id], [])).append(stored)
        if row not in found.winnable and found.could_win(row, own):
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
