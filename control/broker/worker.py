"""Taking one evaluation through a scheduler and the applier, as often as it needs."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import count
from threading import Event
from typing import Any, NamedTuple

import attrs

from ...scheduler import (
    BatchScheduler,
    Check,
    GenericScheduler,
    Scorer,
    SysbatchScheduler,
    SystemScheduler,
)
from ...scheduler.interface import Context, NewId, Scheduler
from ...scheduler.order import Order
from ...scheduler.placement.reasons import changes_nothing
from ...scheduler.state import State
from ...state.engine import Engine
from ...state.transaction import Transaction
from ...state.view import View
from ...structs.alloc import Allocation
from ...structs.deployment import Deployment
from ...structs.errors import StoreError
from ...structs.evaluation import EvalStatus, Evaluation, Trigger, evaluation_for
from ...structs.ids import Ids
from ...structs.job import Job, JobType
from ...structs.plan import Plan
from ...structs.validation.typecheck import require_type
from ..applier.applier import Applied, apply_plans

log = logging.getLogger("steppe")

SCHEDULERS: dict[JobType, Scheduler] = {
    JobType.SERVICE: GenericScheduler(),
    JobType.BATCH: BatchScheduler(),
    JobType.SYSTEM: SystemScheduler(),
    JobType.SYSBATCH: SysbatchScheduler(),
}
_CRASH_DELAYS = (timedelta(seconds=1), timedelta(seconds=20))
_MOST_TRIES = 100
_NO_EVALUATION = Evaluation(id="", job_id="")
_FOLLOW_UP_DELAY = timedelta(minutes=1)


class Rules(NamedTuple):
    """What an embedder adds to scheduling, or replaces in it."""

    checks: Sequence[Check] = ()
    scorers: Sequence[Scorer] = ()
    schedulers: Mapping[JobType, Scheduler] = SCHEDULERS
    order: Order | None = None

    @classmethod
    def of(
        cls,
        checks: Iterable[Check],
        scorers: Iterable[Scorer],
        schedulers: Mapping[Any, Scheduler],
        order: Order | None = None,
    ) -> "Rules":
        own = {JobType(kind): each for kind, each in schedulers.items()}
        rules = cls(tuple(checks), tuple(scorers), SCHEDULERS | own, order)
        if not (order is None or callable(order)):
            raise TypeError(f"an order must be a function of a job, got {order!r}")
        if not all(map(callable, (*rules.checks, *rules.scorers))):
            raise TypeError("each check and scorer must be a function of a query")
        for each in own.values():
            if isinstance(each, type) or not (
                hasattr(each, "schedule") and hasattr(each, "attempts")
            ):
                raise TypeError(
                    f"a scheduler is an object with `schedule` and `attempts`: {each!r}"
                )
        return rules


_BUILT_IN = Rules()


class Worker:
    """Hands evaluations to a cluster's schedulers, and their plans to the applier."""

    def __init__(self, engine: Engine, seed: object, rules: Rules = _BUILT_IN) -> None:
        self.engine, self.seed, self.rules = engine, seed, rules
        self.foreign = [
            kind for kind, own in rules.schedulers.items() if own is not SCHEDULERS[kind]
        ]
        self._reading = Event()
        self.lacks_rules: Callable[[View], object] = lambda _: False
        """Whether the store requires rules that it lacks. A broker sets it."""

    @property
    def needs_lock(self) -> bool:
        """Whether it must plan again, under the write lock.

        The applier cannot repeat a check that reads allocations, so none may change meanwhile.
        """
        return self._reading.is_set() and not self.engine.in_transaction

    def scheduler_for(self, context: Context) -> Scheduler:
        return self.rules.schedulers[(context.job or context.evaluation).type]

    def ids(self, *purpose: object) -> NewId:
        """Make a source of IDs. Its purpose has an index, so clusters may share a seed."""
        return Ids(self.seed, *purpose)

    def bare_context(self, snapshot: State, now: datetime) -> Context:
        """Make a context for what concerns no one job."""
        return self.context(snapshot, _NO_EVALUATION, now)

    def context(
        self, snapshot: State, evaluation: Evaluation, now: datetime, job: Job | None = None
    ) -> Context:
        job = job or snapshot.find_job(evaluation.job_key)
        new_id = self.ids(evaluation.id, snapshot.index)
        return Context(
            snapshot=snapshot,
            evaluation=evaluation,
            job=job,
            now=now,
            new_id=new_id,
            checks=self.rules.checks,
            scorers=self.rules.scorers,
            order=self.rules.order,
            on_reading=self._reading.set,
            caches=self.engine.caches,
            foreign=self.foreign,
        )

    def propose(self, context: Context, scheduler: Scheduler | None = None) -> Plan:
        """Ask a scheduler for a plan. If it raises, the plan puts the evaluation off."""
        scheduler = scheduler or self.scheduler_for(context)
        try:
            plan = scheduler.schedule(context)
            return plan if scheduler in SCHEDULERS.values() else _vetted(plan, context)
        except StoreError:
            raise
        except Exception as error:
            return self.crashed(context, error)

    def crashed(self, context: Context, error: Exception) -> Plan:
        evaluation = context.evaluation
        log.error(
            "evaluation %s of job %s raised", evaluation.id, evaluation.job_id, exc_info=error
        )
        crashes = evaluation.crashes + 1
        if crashes <= len(_CRASH_DELAYS):
            again = context.now + _CRASH_DELAYS[crashes - 1]
            # One that is blocked must wait for the time alone, or room would wake it at once.
            return _closing(context, crashes=crashes, wait_until=again, waits=())
        reason = f"evaluation reached delivery limit ({crashes}): {error!r}"
        follow_up = evaluation.follow_up(context.new_id(), Trigger.FAILED_FOLLOW_UP)
        return _failing(context, reason, follow_up if context.job else None)

    def apply(self, tx: Transaction, plan: Plan) -> Applied:
        return self.apply_all(tx, [plan])[0]

    def apply_all(self, tx: Transaction, plans: Sequence[Plan]) -> list[Applied]:
        """Apply plans in one operation, on the terms of `apply_plans`."""
        if self.lacks_rules(tx):  # since they were made
            return [Applied(stale=True)]
        with tx.operation(self.engine.clock.now(), "plan"):
            applied = apply_plans(tx, plans, self.ids(tx.index))
        if self.foreign:
            tx.link.flush()  # an embedder's plan may repeat an ID, which must fail its own attempt
        return applied

    def process(self, eval_id: str, scheduler: Scheduler | None = None, refused: int = 0) -> None:
        """Schedule one evaluation, on fresh state each time, until its plan commits whole.

        A plan that commits in part uses up no attempt, but the tries are bounded all the same.
        """
        for tries in count():
            with self.engine.snapshot() as snapshot:
                evaluation = snapshot.find_evaluation(eval_id)
                if evaluation is None or evaluation.terminal or evaluation.is_parked:
                    return
                if self.lacks_rules(snapshot):
                    return
                context = self.context(snapshot, evaluation, self.engine.clock.now())
                chosen = scheduler or self.scheduler_for(context)
                plan = (
                    self.propose(context, chosen)
                    if refused < chosen.attempts and tries < _MOST_TRIES
                    else _given_up(context, refused if tries < _MOST_TRIES else tries)
                )
                if changes_nothing(evaluation, plan):
                    return
            if self.needs_lock:
                with self.engine.transaction():
                    self.process(eval_id, scheduler, refused)
                return
            applied = self._commit(plan, context)
            if applied.evaluation:
                return
            refused = refusals_after(applied, refused)

    def _commit(self, plan: Plan, context: Context) -> Applied:
        """A plan that breaks the applier counts as a crash of its scheduler."""
        try:
            with self.engine.attempt() as tx:
                return self.apply(tx, plan)
        except StoreError:
            raise
        except Exception as error:
            with self.engine.transaction() as tx:
                return self.apply(tx, self.crashed(context, error))


def _vetted(plan: Plan, context: Context) -> Plan:
    """An embedder's plan, if it could neither damage a row nor keep `settle` busy for ever."""
    if not isinstance(plan, Plan) or plan.evaluation.id != context.evaluation.id:
        raise TypeError("a scheduler must return a Plan for the evaluation that it was given")
    evaluation = plan.evaluation
    require_type([*plan.placed, *plan.stopped, *plan.preempted], Sequence[Allocation], "the plan")
    require_type([evaluation, *plan.follow_ups], Sequence[Evaluation], "the plan")
    require_type(plan.deployment, Deployment | None, "the plan")
    if any(each.adopted and not each.create_index for each in plan.placed):
        raise ValueError("a plan must not adopt; only `Cluster.adopt` does")
    if _is_due(evaluation, context.now):
        raise ValueError("a plan must end its evaluation, block it, or put it off")
    if plan.empty and any(_is_due(each, context.now) for each in plan.follow_ups):
        raise ValueError("a plan that changes nothing must not ask to be followed up at once")
    return attrs.evolve(plan, job=context.job, snapshot_index=context.snapshot.index)


def _is_due(evaluation: Evaluation, now: datetime) -> bool:
    if evaluation.wait_until and not evaluation.terminal:
        return evaluation.wait_until <= now
    return evaluation.status is EvalStatus.PENDING


def refusals_after(applied: Applied, refused: int) -> int:
    """Count an evaluation's refused plans in a row. One that wrote anything starts afresh."""
    return 0 if applied.written else refused + (not applied.stale)


def _closing(context: Context, *follow_ups: Evaluation, **fields: Any) -> Plan:
    return Plan(
        evaluation=attrs.evolve(context.evaluation, **fields),
        job=context.job,
        snapshot_index=context.snapshot.index,
        follow_ups=follow_ups,
    )


def handed_to_queue(context: Context) -> Plan:
    """Replace an evaluation from before its job was in a queue, so that it waits its turn."""
    assert context.job is not None
    follow_up = evaluation_for(context.job, context.new_id(), Trigger.QUEUED_ALLOCS)
    follow_up = attrs.evolve(follow_up, previous_eval=context.evaluation.id)
    reason = "canceled because the job is now in a queue"
    return _closing(context, follow_up, status=EvalStatus.CANCELED, status_description=reason)


def _failing(context: Context, reason: str, follow_up: Evaluation | None) -> Plan:
    later = (
        [attrs.evolve(follow_up, wait_until=context.now + _FOLLOW_UP_DELAY)] if follow_up else []
    )
    return _closing(context, *later, status=EvalStatus.FAILED, status_description=reason)


def _given_up(context: Context, attempts: int) -> Plan:
    evaluation, new_id = context.evaluation, context.new_id
    is_system = evaluation.type.on_every_node
    trigger = Trigger.FAILED_FOLLOW_UP if is_system else Trigger.MAX_PLAN_ATTEMPTS
    follow_up = evaluation.follow_up(new_id(), trigger, "created due to placement conflicts")
    if not is_system:
        follow_up = attrs.evolve(follow_up, status=EvalStatus.BLOCKED)
    return _failing(context, f"maximum attempts reached ({attempts})", follow_up)
