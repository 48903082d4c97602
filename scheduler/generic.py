"""The scheduler for service and batch jobs."""

from ..structs import Plan
from ..structs.evaluation import Trigger
from .interface import Context
from .placement.evaluation import EvalState, refusal
from .placement.prepare import prepare
from .placement.slots import place_slots
from .placement.units import JobUnits, comes_in_units
from .queues.out_of_turn import plan_out_of_turn
from .queues.quotas import QueueQuotas


class GenericScheduler:
    """Plans a service job. It treats a batch job as `BatchScheduler` does."""

    attempts = 5
    """How many of an evaluation's plans may be refused in a row."""

    def schedule(self, context: Context) -> Plan:
        """Reconcile the job with its allocations, and place what is missing."""
        if refused := refusal(context, [Trigger.SCHEDULED]):
            return refused
        if (job := context.job) and job.queue and not job.stop:
            return plan_out_of_turn(context, job)
        state = EvalState(context)
        work = prepare(state, QueueQuotas(state.builder))
        return (
            JobUnits(state, work).place_all() if comes_in_units(job) else place_slots(state, work)
        )


class BatchScheduler(GenericScheduler):
    """Plans a batch job. It gives up sooner when its plans are turned down."""

    attempts = 2
    """How many of an evaluation's plans may be refused in a row."""
