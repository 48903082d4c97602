"""The schedulers: pure functions from a snapshot of the cluster to a plan."""

from .generic import BatchScheduler, GenericScheduler
from .interface import Context, Scheduler
from .planner import Planner
from .rules import Check, Query, Score, Scorer
from .system import SysbatchScheduler, SystemScheduler
from .verdict import Verdict

__all__ = [
    "BatchScheduler",
    "Check",
    "Context",
    "GenericScheduler",
    "Planner",
    "Query",
    "Scheduler",
    "Score",
    "Scorer",
    "SysbatchScheduler",
    "SystemScheduler",
    "Verdict",
]
