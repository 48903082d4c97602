"""The applier's check of a plan against queues, reservations and gangs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, reduce

from ...scheduler.queues.reservations import Access, access
from ...scheduler.queues.usage import QueueUsage
from ...scheduler.reconcile.gangs import left_behind, shortfall
from ...state.tables.holdings import net_charges
from ...state.tables.rows import AllocRow
from ...state.transaction import Transaction
from ...structs import Allocation, Job, Plan
from ...structs.queues import Reservation
from ...structs.resources import NO_CHARGE, Charge
from .node_check import NodePlan


def _has_finished(alloc: Allocation) -> bool:
    return alloc.job.type.finishes and alloc.client_status == "complete" and not alloc.interrupted


class QueueCheck:
    """Checks the plans of one operation. Each that passes counts against those after it."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._queues: dict[str, QueueUsage] = {}
        self._gone: set[str] = set()

    def rejection(
        self, plan: Plan, parts: Sequence[NodePlan], before: Mapping[str, AllocRow]
    ) -> str:
        placed = [alloc for part in parts for alloc in part.placed]
        changed = [alloc for part in parts for alloc in part.changed]
        ending = [before[each.id] for each in changed if each.terminal]
        ending = [row for row in ending if not row.terminal]
        victims = {each.id for each in plan.preempted}
        rejection = (
            self._of_victims([row for row in ending if row.id in victims])
            or self._of_moves(plan, placed, {row.id for row in ending})
            or self._of_gang(plan.job, placed, changed, ending)
            or self._of_queues(plan.job, placed, changed, [before[each.id] for each in changed])
        )
        self._gone.update(() if rejection else (row.id for row in ending))
        return rejection

    def _of_victims(self, victims: Sequence[AllocRow]) -> str:
        if not all(row.job.evictable for row in victims):
            return "a victim is not preemptible"
        return "it would evict part of a gang" if left_behind(self._tx, victims, self._gone) else ""

    def _of_moves(self, plan: Plan, placed: Sequence[Allocation], ending: set[str]) -> str:
        others = (each for each in placed if each.job.key != plan.evaluation.job_key)
        for each in others:
            job = self._tx.find_job(each.job.key)
            changed = job is None or job.job_modify_index != each.job.job_modify_index
            if changed or each.previous_allocation not in ending:
                return "an allocation that it moves has changed since the snapshot"
        return ""

    def _of_gang(
        self,
        job: Job | None,
        placed: Sequence[Allocation],
        changed: Sequence[Allocation],
        ending: Sequence[AllocRow],
    ) -> str:
        if not (job and job.gang and (own := [a for a in placed if a.job.key == job.key])):
            return ""
        if own[0].adopted:
            return ""  # it runs, whether the others do or not
        short = shortfall(job, self._tx.job_rows(job.key), {row.id for row in ending})
        # Members that have finished are carried over to a new version.
        own += [a for a in changed if a.job.key == job.key and _has_finished(a)]
        return "it would place part of a gang" if short - Counter(a.group for a in own) else ""

    def _of_queues(
        self,
        job: Job | None,
        placed: Sequence[Allocation],
        changed: Sequence[Allocation],
        before: Sequence[AllocRow],
    ) -> str:
        if not (job and job.queue and (placed or changed)):
            return ""
        pool = job.node_pool
        queues = self._queues.get(pool) or self._queues.setdefault(pool, QueueUsage(self._tx, pool))
        if placed and queues.leaf(job.queue) is None:
            return f'the queue "{job.queue}" takes no jobs'
        held = self._tx.find_setting(Reservation, pool)
        if not (held or queues.has_limits) and all(a.job.evictable for a in (*placed, *changed)):
            return ""  # no bound could be passed, by this plan or because of it
        net = queues.net([*placed, *changed], before)
        if refusal := queues.refusal(net):
            return str(refusal)
        if placed and held and not self._respects(held, queues, job, placed, changed, before):
            return f'a node is reserved for job "{held.job_id}"'
        queues.shift_all(net)
        return ""

    def _respects(
        self,
        held: Reservation,
        queues: QueueUsage,
        job: Job,
        placed: Sequence[Allocation],
        changed: Sequence[Allocation],
        before: Sequence[AllocRow],
    ) -> bool:
        nodes, stops = set(held.node_ids), net_charges(changed, before)

        @cache
        def is_within_quota(queue: str) -> bool:
            """Judge a queue at its lowest: with the plan's stops made, and nothing placed."""
            freed = (charge for key, charge in stops.items() if key[0] == queue)
            return queues.accounts[queue].within_quota(reduce(Charge.plus, freed, NO_CHARGE))

        for alloc in (each for each in placed if each.node_id in nodes and not each.adopted):
            asking = queues.asking(job, alloc.job)
            right = access(held, asking, is_within_quota(asking.queue), self._tx.now)
            if right is Access.NONE or (right is Access.BACKFILL and not alloc.backfill):
                return False
        return True
