"""A scheduling cycle: all the plans that can be made on one snapshot, and so share one commit.

Jobs outside the queues come first, by priority. The queues follow, on the same overlay.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from contextvars import Context
from datetime import datetime
from heapq import merge
from itertools import groupby
from typing import NamedTuple

from ...scheduler.placement.reasons import changes_nothing
from ...scheduler.plan.overlay import MOST_JOBS, Overlay, changes_stored, is_playing
from ...scheduler.queues.cycle import QueueOutcome, QueueTerms, serve_queues
from ...scheduler.state import State
from ...state.columns.fleet import Fleet
from ...state.columns.waits import WaitColumns
from ...state.snapshot import Snapshot
from ...state.tables.alloc_reads import JobKey
from ...state.tables.evals import due_evals
from ...structs.evaluation import Evaluation
from ...structs.plan import Plan
from .ordering import Ordering, Places
from .wakeups import BlockedEval, Wakeups
from .worker import Worker, handed_to_queue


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
    before_plan: Callable[[], None] = lambda: None,
) -> Cycle:
    """Plan the evaluations that are due or worth another try, and with `terms`, the queues."""
    overlay, by_job = Overlay(snapshot), dict[JobKey, Plan]()
    order, lend = worker.rules.order, worker.engine.caches.lend
    with (
        lend(WaitColumns, snapshot.index) as waits,
        lend(Places, snapshot.index) if order else nullcontext() as places,
    ):
        ordering = Ordering(order, snapshot, places) if order and places else None
        wakeups = Wakeups(snapshot, waits, overlay, ordering)
        if only_queues:
            due = []
        elif ordering:
            due = ordering.due(now, MOST_JOBS, waits.owners)
        else:
            due = due_evals(snapshot, now, MOST_JOBS)
        is_through = not only_queues and _plan_unqueued(
            worker, overlay, wakeups, due, now, by_job, before_plan
        )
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


Turn = tuple[Evaluation, Context]
"""An evaluation, with the context variables of the caller who waits for it."""


def plan_in_turn(
    worker: Worker, snapshot: Snapshot, turns: Sequence[Turn], now: datetime
) -> tuple[list[list[Plan]], set[JobKey]]:
    """Plan just these, in this order, up to the first that one overlay cannot serve.

    Returns the plans that place all of their job, and the jobs that fall short. Those take no room.
    """
    overlay, plans, short = Overlay(snapshot), list[Plan](), set[JobKey]()
    for each, variables in turns:
        job = snapshot.find_job(each.job_key)
        if each.queue or overlay.is_full or overlay.hides_from(job, worker.foreign):
            break
        plan = variables.run(worker.propose, worker.context(overlay.snapshot(), each, now, job))
        if plan.evaluation.failed:
            short.add(each.job_key)
        else:
            plans.append(plan)
            overlay.add_plan(plan)
    return _batches(plans, snapshot), short


def _plan_unqueued(
    worker: Worker,
    overlay: Overlay,
    wakeups: Wakeups,
    due: Sequence[Evaluation],
    now: datetime,
    plans: dict[JobKey, Plan],
    before_plan: Callable[[], None],
) -> bool:
    """Add to `plans`, by priority, any order and age. False if it had to end early."""
    snapshot, due = overlay.snapshot(), sorted(due, key=_rank)
    pending = {each.job_key: each for each in reversed(due)}
    snapshot.read_ahead(pending if due[1:] else ())

    def plan_for(evaluation: Evaluation) -> bool:
        if earlier := plans.get(evaluation.job_key):
            # A job's second evaluation waits for the next cycle. If that might block it anew,
            # later jobs must wait too, or they would get ahead of it.
            return earlier.evaluation.id == evaluation.id or not earlier.evaluation.waits
        job = snapshot.find_job(evaluation.job_key)
        if overlay.hides_from(job, worker.foreign):
            return False
        before_plan()
        context = worker.context(overlay.snapshot(), evaluation, now, job)
        is_queued = job and job.queue and not job.stop
        plan = handed_to_queue(context) if is_queued else worker.propose(context)
        wakeups.note_failures(plan.evaluation.waits)
        if not changes_nothing(evaluation, plan):
            overlay.add_plan(plans.setdefault(evaluation.job_key, plan))
        # What runs at a lower priority than it was served at may be a victim that no offer shows.
        hides_victims = wakeups.due and overlay.lowest_priority < evaluation.priority
        return not (overlay.is_full or hides_victims)

    def turn(item: Evaluation | BlockedEval) -> tuple[object, ...]:
        place = wakeups.ordering.place_of(item.id) if wakeups.ordering else ()
        return *_rank(item), place, item.create_index

    for item in merge(due, wakeups.blocked_evals(), key=turn):
        if isinstance(item, Evaluation):
            # Evaluations beyond the last one read may outrank the blocked ones that are left.
            if not plan_for(item) or (len(due) == MOST_JOBS and item is due[-1]):
                return False
        elif (woken := _in_turn_of(snapshot, item, pending)) and not plan_for(woken):
            return False
    return True


def _in_turn_of(
    snapshot: State, blocked: BlockedEval, pending: Mapping[JobKey, Evaluation]
) -> Evaluation | None:
    """Choose what runs in a blocked evaluation's turn. It gives way to a pending one of its job."""
    woken = snapshot.evaluation(blocked.id)
    if (later := pending.get(woken.job_key)) is None:
        return woken
    job = snapshot.find_job(woken.job_key)
    keeps_place = (
        job and job.priority == blocked.priority and job.keeps_place_of(woken.create_index)
    )
    return later if keeps_place else None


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
