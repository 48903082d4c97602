"""A round: the plans that can be made on one snapshot, and so can share one commit."""

import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from heapq import merge

from ...scheduler.interface import Context
from ...scheduler.preemption.victims import PRIORITY_GAP
from ...state.columns.fleet import Fleet
from ...state.columns.table import WritableTable
from ...state.snapshot import Snapshot
from ...state.tables.alloc_reads import JobKey
from ...state.tables.demand import shapes_of, typical
from ...state.tables.evals import due_evals
from ...structs import Algorithm, Allocation, Evaluation, Job, Plan
from ...structs.settings import ALL_POOLS
from ..simulated import is_playing
from .wakeups import BlockedEval, Wakeups
from .worker import Worker, changes_nothing, handed_to_queue

# These keep a round's transaction short, so that other writers get a turn.
MOST_EVALS = 128
MOST_ALLOCS = 10_000


class Round:
    """Later plans see the room that earlier ones book, but nothing else.

    So a round ends before any evaluation to which the rest could matter.
    """

    def __init__(self, worker: Worker, snapshot: Snapshot, now: datetime) -> None:
        self._worker, self._snapshot, self._now = worker, snapshot, now
        self._plans: dict[JobKey, Plan] = {}
        self._unbooked: list[Allocation] = []
        self._ledger: WritableTable | None = None
        self.batches: list[list[Plan]] = []
        """The plans in order. Those of one batch can share an operation."""
        self._batch_is_open = False
        self._allocs = 0
        self._lowest_priority = float("inf")
        self._unseen_changes = False
        self._gpu_tasks: Counter[str] = Counter()
        self._wakeups = Wakeups(snapshot)
        woke_all = self._plan_all() or not self._wakeups.due
        self.plans = list(self._plans.values())
        self.woken_to = snapshot.index if woke_all and (self.plans or self._wakeups.due) else 0
        """If set, every blocked evaluation was tried against the openings up to this index."""

    def _plan_all(self) -> bool:
        """Highest priority first, then oldest, new or waiting. False if it had to end early."""
        due = sorted(due_evals(self._snapshot, self._now, MOST_EVALS), key=_rank)
        pending = {each.job_key for each in due}
        self._snapshot.read_ahead(pending if due[1:] else ())
        for item in self._in_order(due):
            evaluation = self._woken(item) if isinstance(item, BlockedEval) else item
            if evaluation is None or (
                isinstance(item, BlockedEval) and evaluation.job_key in pending
            ):
                continue
            if not self._plan(evaluation):
                return False
            # Evaluations beyond the last one read may outrank the sleepers that are left.
            if len(due) == MOST_EVALS and item is due[-1]:
                return False
        return True

    def _in_order(self, due: list[Evaluation]) -> Iterator[Evaluation | BlockedEval]:
        if not self._wakeups.due:
            return iter(due)
        blocked_evals = self._wakeups.blocked_evals(lambda: self._current().table)
        queues: list[Iterable[Evaluation | BlockedEval]] = [due, blocked_evals]
        return iter(merge(*queues, key=lambda each: (*_rank(each), each.create_index)))

    def _current(self) -> Snapshot:
        """Booking a large plan is costly, so it waits until something else needs the result."""
        if self._unbooked:
            if self._ledger is None:
                self._ledger = WritableTable(self._snapshot.table)
                self._snapshot = self._snapshot.with_table(self._ledger.table)
            self._ledger.book(self._unbooked)
            self._unbooked = []
        return self._snapshot

    def _woken(self, blocked: BlockedEval) -> Evaluation | None:
        if self._unseen_changes or self._wakeups.could_fit(blocked, self._current().table):
            return self._snapshot.evaluation(blocked.id)
        return None

    def _plan(self, evaluation: Evaluation) -> bool:
        """Whether the round may go on."""
        if earlier := self._plans.get(evaluation.job_key):
            # A job's second evaluation waits for the next round. If that might block it anew,
            # later jobs must wait too, or they would get ahead of it in the line.
            return not earlier.evaluation.waits
        context = self._worker.context(self._current(), evaluation, self._now)
        if not self._can_see_enough(context):
            return False
        job = context.job
        is_queued = job and job.queue and not job.stop
        plan = handed_to_queue(context) if is_queued else self._worker.propose(context)
        self._wakeups.note_failures(plan.evaluation.waits)
        if changes_nothing(evaluation, plan):
            return True
        self._plans[evaluation.job_key] = plan
        placed = plan.placed
        versions = _versions(placed)  # a repair may run an earlier one
        self._allocs += len(placed) + sum(map(len, plan.node_update.values()))
        self._unseen_changes |= not _only_books_room(plan, placed, versions, self._snapshot.fleet)
        if not self._unseen_changes:
            self._unbooked += placed
        self._add_to_batch(plan, not (self._unseen_changes or self._may_raise_work(plan, placed)))
        for version in versions:
            self._lowest_priority = min(self._lowest_priority, version.priority)
        if plan.job and self._outdates_typical_tasks(plan.job):
            return False
        return len(self._plans) < MOST_EVALS and self._allocs < MOST_ALLOCS

    def _add_to_batch(self, plan: Plan, shares: bool) -> None:
        if not (shares and self._batch_is_open):
            self.batches.append([])
        self.batches[-1].append(plan)
        self._batch_is_open = shares

    def _may_raise_work(self, plan: Plan, placed: list[Allocation]) -> bool:
        """A pending evaluation must not share an index with blocked ones, or it could overtake."""
        if plan.follow_ups and any(each.status != "blocked" for each in plan.follow_ups):
            return True
        if plan.deployment and plan.deployment.create_index:
            return True
        fleet = self._snapshot.fleet
        return any(is_playing(fleet.get(each.node_id)) for each in placed if each.deployment_id)

    def _outdates_typical_tasks(self, job: Job) -> bool:
        """Whether its commit might change what the `fragmentation` algorithm keeps room for."""
        if not (most := sum([len(shapes_of(group)) * group.count for group in job.groups])):
            return False
        snapshot, pool = self._snapshot, job.node_pool
        self._gpu_tasks[pool] += most
        if (known := typical(snapshot).get(pool)) and not known.outdated_by(self._gpu_tasks[pool]):
            return False
        config, pools = snapshot.scheduler_config(), snapshot.node_pools()
        told = (each for each in pools if each.name == pool or ALL_POOLS in (each.name, pool))
        algorithms = {config.for_pool(each).algorithm for each in told}
        return Algorithm.FRAGMENTATION in algorithms and not config.typical_tasks

    def _can_see_enough(self, context: Context) -> bool:
        job = context.job
        if job is None or job.stop:
            return True  # it only stops its own allocations
        if job.type in context.foreign:
            return not self._plans  # an embedder's scheduler may read anything
        # While canaries wait, a repair runs an earlier version, whose priority may be any.
        repairs = job.version and any(each.update and each.update.canary for each in job.groups)
        priority = sys.maxsize if repairs else job.priority
        could_evict_unseen = self._lowest_priority <= priority - PRIORITY_GAP
        return not (self._unseen_changes or could_evict_unseen)


def _rank(item: Evaluation | BlockedEval) -> tuple[int, bool]:
    """By priority. Among equals, a node's system jobs go before the work that could fill it."""
    cause = (item.type, item.triggered_by) if isinstance(item, Evaluation) else None
    return -item.priority, cause != ("system", "node-update")


def _only_books_room(
    plan: Plan, placed: list[Allocation], versions: Collection[Job], fleet: Fleet
) -> bool:
    """What it stops on a node that is down frees nothing that another plan could use."""
    jobs = filter(None, (plan.job, *versions))  # an earlier one may be in a queue
    claims = any(job.queue or any(group.volumes for group in job.groups) for job in jobs)
    updates = any(each.create_index for each in placed)
    frees = plan.node_update and (
        any(node and node.status != "down" for node in map(fleet.get, plan.node_update))
        or any(job.queue or any(g.volumes for g in job.groups) for job in _versions(plan.stopped))
    )
    return not (frees or plan.node_preemptions or updates or (claims and not plan.empty))


def _versions(allocs: list[Allocation]) -> Collection[Job]:
    return {id(each.job): each.job for each in allocs}.values()
