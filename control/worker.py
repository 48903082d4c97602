"""Taking one evaluation through a scheduler and the applier, as often as it needs."""

import logging
from datetime import datetime, timedelta
from typing import Any

import attrs
from sqlalchemy.exc import DBAPIError

from ..scheduler import BatchScheduler, GenericScheduler, SysbatchScheduler, SystemScheduler
from ..scheduler.interface import Context, NewId, Scheduler
from ..state.engine import Engine
from ..state.snapshot import Snapshot
from ..state.transaction import Transaction
from ..structs import EvalStatus, Evaluation, JobType, Plan, StoreError, Trigger
from ..structs.ids import Ids
from .applier import Applied, apply_plan

log = logging.getLogger("steppe")

SCHEDULERS: dict[JobType, Scheduler] = {
    JobType.SERVICE: GenericScheduler(),
    JobType.BATCH: BatchScheduler(),
    JobType.SYSTEM: SystemScheduler(),
    JobType.SYSBATCH: SysbatchScheduler(),
}
_CRASH_DELAYS = (timedelta(seconds=1), timedelta(seconds=20))
_FOLLOW_UP_DELAY = timedelta(minutes=1)


class Worker:
    def __init__(self, engine: Engine, seed: object) -> None:
        self.engine, self._seed = engine, seed

    def ids(self, *purpose: object) -> NewId:
        """The purpose includes an index, so clusters with one seed can share a store."""
        return Ids(self._seed, *purpose)

    def context(self, snapshot: Snapshot, evaluation: Evaluation, now: datetime) -> Context:
        job, new_id = snapshot.find_job(evaluation.job_key), self.ids(evaluation.id, snapshot.index)
        return Context(snapshot=snapshot, evaluation=evaluation, job=job, now=now, new_id=new_id)

    def propose(self, context: Context, scheduler: Scheduler | None = None) -> Plan:
        """One evaluation that raises must not stop the others."""
        try:
            return (scheduler or scheduler_for(context)).schedule(context)
        except (DBAPIError, StoreError):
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
            return _closing(context, crashes=crashes, wait_until=again)
        reason = f"evaluation reached delivery limit ({crashes}): {error!r}"
        follow_up = evaluation.follow_up(context.new_id(), Trigger.FAILED_FOLLOW_UP)
        return _failing(context, reason, follow_up if context.job else None)

    def apply(self, tx: Transaction, plan: Plan) -> Applied:
        with tx.operation(self.engine.clock.now()):
            return apply_plan(tx, plan, self.ids(tx.index))

    def process(self, eval_id: str, scheduler: Scheduler | None = None, refused: int = 0) -> None:
        """Try on fresh state until a plan commits whole. One that commits anything is free."""
        while True:
            with self.engine.snapshot() as snapshot:
                evaluation = snapshot.find_evaluation(eval_id)
                if evaluation is None or evaluation.terminal:
                    return
                context = self.context(snapshot, evaluation, self.engine.clock.now())
                chosen = scheduler or scheduler_for(context)
                plan = (
                    self.propose(context, chosen)
                    if refused < chosen.attempts
                    else _given_up(context, refused)
                )
                if changes_nothing(evaluation, plan):
                    return
            with self.engine.transaction() as tx:
                applied = self.apply(tx, plan)
            if applied.evaluation:
                return
            refused = refusals_after(applied, refused)


def scheduler_for(context: Context) -> Scheduler:
    return SCHEDULERS[(context.job or context.evaluation).type]


def refusals_after(applied: Applied, refused: int) -> int:
    return 0 if applied.written else refused + (not applied.stale)


def changes_nothing(stored: Evaluation, plan: Plan) -> bool:
    """A blocked evaluation that stays blocked on the same things is not written again."""
    facts = [(e.status, e.waits, e.queued, e.wait_until) for e in (stored, plan.evaluation)]
    idle = plan.empty and not plan.follow_ups
    return stored.status is EvalStatus.BLOCKED and idle and facts[0] == facts[1]


def _closing(context: Context, *follow_ups: Evaluation, **fields: Any) -> Plan:
    return Plan(
        evaluation=attrs.evolve(context.evaluation, **fields),
        job=context.job,
        snapshot_index=context.snapshot.index,
        follow_ups=follow_ups,
    )


def _failing(context: Context, reason: str, follow_up: Evaluation | None) -> Plan:
    later = (
        [attrs.evolve(follow_up, wait_until=context.now + _FOLLOW_UP_DELAY)] if follow_up else []
    )
    return _closing(context, *later, status=EvalStatus.FAILED, status_description=reason)


def _given_up(context: Context, attempts: int) -> Plan:
    evaluation, new_id = context.evaluation, context.new_id
    follow_up = None
    if not evaluation.type.on_every_node:
        follow_up = evaluation.follow_up(
            new_id(), Trigger.MAX_PLAN_ATTEMPTS, "created due to placement conflicts"
        )
        follow_up = attrs.evolve(follow_up, status=EvalStatus.BLOCKED)
    return _failing(context, f"maximum attempts reached ({attempts})", follow_up)
