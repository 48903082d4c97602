"""The schedulers: pure functions from a snapshot of the cluster to a plan."""

from .generic import BatchScheduler, GenericScheduler
from .interface import Check, Context, Query, Scheduler, Score, Scorer, Verdict
from .order import Order
from .planner import Planner
from .state import State
from .system import SysbatchScheduler, SystemScheduler

__all__ = [
    "BatchScheduler",
    "Check",
    "Context",
    "GenericScheduler",
    "Order",
    "Planner",
    "Query",
    "Scheduler",
    "Score",
    "Scorer",
    "State",
    "SysbatchScheduler",
    "SystemScheduler",
    "Verdict",
]
