"""A scheduling cycle: all the plans that can be made on one snapshot, and so share one commit.

Jobs outside the queues come first, by priority. The queues follow, on the same overlay.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from datetime import datetime
from heapq import merge
from itertools import groupby
from typing import NamedTuple

import attrs

from ...scheduler.placement.reasons import changes_nothing
from ...scheduler.plan.overlay import MOST_JOBS, Overlay, changes_stored, is_playing
from ...scheduler.queues.cycle import QueueOutcome, QueueTerms, serve_queues
from ...state.columns.fleet import NO_LIMIT, Fleet
from ...state.columns.table import NodeTable
from ...state.snapshot import Snapshot
from ...state.tables import waiting
from ...state.tables.alloc_reads import JobKey
from ...state.tables.evals import due_evals
from ...structs.evaluation import Evaluation, Wait
from ...structs.plan import Plan
from ...structs.resources import how_many
from .worker import Worker, handed_to_queue

_FIRST_PAGE = 256


class _Need(NamedTuple):
    """The fields of a `Wait`."""

    cpu: int
    memory: int
    disk: int
    needs_node: bool
    shape: str


class BlockedEval(NamedTuple):
    """A blocked evaluation in brief: its place in the order, and what it waits for."""

    priority: int
    create_index: int
    id: str
    waits: list[_Need]


class Wakeups:
    """Sifts the blocked evaluations for one cycle, by the capacity events since the last."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self.due = snapshot, waiting.anyone_to_wake(snapshot)
        if self.due:
            self._events = waiting.new_capacity_events(snapshot)
            self._failed: set[tuple[object, ...]] = set()
            self._kinds: set[str] = set()
            self._measured: tuple[NodeTable, int] | None = None

    def blocked_evals(self, table: Callable[[], NodeTable]) -> Iterator[BlockedEval]:
        """Yield them best first, a page at a time: the first few mostly take all the room."""
        size, seen, changed = _FIRST_PAGE, set(), self.due and self._events.node_changed
        while self.due:
            free = self._most_free(table())
            waiters = waiting.waiters(self._snapshot, free, changed, self._kinds, size)
            page = [
                BlockedEval(priority, create_index, eval_id, [_Need(*each.wait) for each in rows])
                for (eval_id, priority, create_index), rows in groupby(waiters, lambda w: w[:3])
            ]
            is_last = len(waiters) < size
            # The end of the page may have cut off some of the last one's waits.
            for blocked in page if is_last else page[:-1]:
                if blocked.id not in seen:
                    seen.add(blocked.id)
                    yield blocked
            if is_last:
                return
            size *= 8

    def _most_free(self, table: NodeTable) -> list[int]:
        """The most cpu, memory and disk that the node of any event has free."""
        if waiting.EVERYWHERE in self._events.node_ids:
            return [NO_LIMIT] * 3
        if (table, len(table.journal)) != self._measured:
            fleet = table.fleet
            rows = [
                fleet.rows[n.id] for n in map(fleet.get, self._events.node_ids) if n and n.ready
            ]
            self._free = table.free[:, rows].max(axis=1, initial=0).tolist()
            self._measured = table, len(table.journal)
        return self._free

    def could_fit(self, blocked: BlockedEval, table: NodeTable) -> bool:
        """Say whether the new room might end any of an evaluation's waits."""
        free = self._most_free(table)
        return any(
            (self._events.node_changed or not need.needs_node)
            and need not in self._failed
            and how_many(free, (need.cpu, need.memory, need.disk))
            for need in blocked.waits
        )

    def note_failures(self, waits: Sequence[Wait]) -> None:
        """Note what has just found no room. Others that wait for the same are not tried."""
        if self.due:
            self._failed.update(attrs.astuple(each) for each in waits if each.shape)
            self._kinds.update(waiting.kind_of(each) for each in waits if each.shape)


class Cycle(NamedTuple):
    """What one cycle proposes."""

    batches: list[list[Plan]]
    """The plans in order. Those of one batch can share an operation."""
    has_unqueued: bool
    """Whether any is for a job outside the queues."""
    woken_to: int
    """If set, every blocked evaluation was tried against the capacity events up to this index."""
    queues: QueueOutcome | None
    """None if they were not served."""

    @property
    def plans(self) -> list[Plan]:
        return [plan for batch in self.batches for plan in batch]


def plan_cycle(
    worker: Worker,
    snapshot: Snapshot,
    now: datetime,
    terms: QueueTerms | None = None,
    *,
    only_queues: bool = False,
) -> Cycle:
    """Plan the evaluations that are due or worth another try, and with `terms`, the queues."""
    overlay, wakeups, by_job = Overlay(snapshot), Wakeups(snapshot), dict[JobKey, Plan]()
    due = [] if only_queues else due_evals(snapshot, now, MOST_JOBS)
    is_through = not only_queues and _plan_unqueued(worker, overlay, wakeups, due, now, by_job)
    plans, queues = [*by_job.values()], None
    # What those plans leave to do outside the queues goes first too.
    raises_work = (_raises_work(plan, snapshot.fleet) for plan in plans)
    goes_on = is_through and not (overlay.is_outdated or any(raises_work))
    if terms and (goes_on or not plans):
        # A fault must not cost the plans so far. It comes again in a cycle that has no others.
        with suppress(Exception) if plans else nullcontext():
            plans += (queues := serve_queues(worker, overlay, now, terms)).plans
    woke_all = is_through if wakeups.due else bool(plans)
    return Cycle(_batches(plans, snapshot), bool(by_job), snapshot.index * woke_all, queues)


def _plan_unqueued(
    worker: Worker,
    overlay: Overlay,
    wakeups: Wakeups,
    due: Sequence[Evaluation],
    now: datetime,
    plans: dict[JobKey, Plan],
) -> bool:
    """Add to `plans`, highest priority first and then oldest. False if it had to end early."""
    snapshot, due = overlay.snapshot(), sorted(due, key=_rank)
    pending = {each.job_key for each in due}
    snapshot.read_ahead(pending if due[1:] else ())

    def plan_for(evaluation: Evaluation) -> bool:
        if earlier := plans.get(evaluation.job_key):
            # A job's second evaluation waits for the next cycle. If that might block it anew,
            # later jobs must wait too, or they would get ahead of it.
            return not earlier.evaluation.waits
        job = snapshot.find_job(evaluation.job_key)
        if overlay.hides_from(job, worker.foreign):
            return False
        context = worker.context(overlay.snapshot(), evaluation, now, job)
        is_queued = job and job.queue and not job.stop
        plan = handed_to_queue(context) if is_queued else worker.propose(context)
        wakeups.note_failures(plan.evaluation.waits)
        if not changes_nothing(evaluation, plan):
            overlay.add_plan(plans.setdefault(evaluation.job_key, plan))
        return not overlay.is_full

    blocked = wakeups.blocked_evals(lambda: overlay.snapshot().table)
    for item in merge(due, blocked, key=lambda each: (*_rank(each), each.create_index)):
        if isinstance(item, Evaluation):
            # Evaluations beyond the last one read may outrank the blocked ones that are left.
            if not plan_for(item) or (len(due) == MOST_JOBS and item is due[-1]):
                return False
        elif overlay.is_outdated or wakeups.could_fit(item, overlay.snapshot().table):
            evaluation = snapshot.evaluation(item.id)
            if evaluation.job_key not in pending and not plan_for(evaluation):
                return False
    return True


def _rank(item: Evaluation | BlockedEval) -> tuple[int, bool]:
    """By priority. Among equals, a node's system jobs go before the work that could fill it."""
    cause = (item.type, item.triggered_by) if isinstance(item, Evaluation) else None
    return -item.priority, cause != ("system", "node-update")


def _raises_work(plan: Plan, fleet: Fleet) -> bool:
    """Whether its commit may leave a pending evaluation of its own job."""
    if any(each.status != "blocked" for each in plan.follow_ups):
        return True
    if plan.deployment and plan.deployment.create_index:
        return True
    deployed = plan.placed if plan.deployment or plan.evaluation.deployment_id else ()
    return any(is_playing(fleet.get(each.node_id)) for each in deployed if each.deployment_id)


def _batches(plans: Sequence[Plan], snapshot: Snapshot) -> list[list[Plan]]:
    """Group the plans that may share an operation, and so an index.

    A pending evaluation must not share its index with blocked ones, or it could overtake them.
    """

    def goes_alone(plan: Plan) -> bool:
        fleet = snapshot.fleet
        preempts = bool(plan.node_preemptions) and not (plan.job and plan.job.queue)
        return preempts or _raises_work(plan, fleet) or changes_stored(plan, fleet)

    batches: list[list[Plan]] = []
    for alone, some in groupby(plans, goes_alone if plans[1:] else bool):
        together = [*some]
        batches += [[plan] for plan in together] if alone else [together]
    return batches
