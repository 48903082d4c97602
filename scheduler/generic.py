"""The scheduler for service and batch jobs."""

from ..structs import Plan, Trigger
from .interface import Context
from .placement.evaluation import refusal
from .placement.generic import GenericRun
from .placement.units import UnitRun, comes_in_units
from .queues.alone import plan_alone
from .reconcile.unchanged import find_unchanged


class GenericScheduler:
    """For service jobs. It treats a batch job as `BatchScheduler` does."""

    attempts = 5

    def schedule(self, context: Context) -> Plan:
        if refused := refusal(context, [Trigger.SCHEDULED]):
            return refused
        if comes_in_units(context.job):
            return plan_alone(UnitRun(context))
        return GenericRun(context, find_unchanged(context)).plan()


class BatchScheduler(GenericScheduler):
    """The same, but it gives up sooner when its plans are turned down."""

    attempts = 2
