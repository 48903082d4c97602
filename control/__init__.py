"""The control plane: `Cluster`, what it returns, and the clocks that it can run on.

Names load on first use, so that a program which only reads never imports the scheduler.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..structs.clock import Clock, ManualClock
    from .aio.cluster import AsyncCluster
    from .aio.operations import AsyncCapacity
    from .aio.subscription import AsyncSubscription
    from .batch import Batch
    from .cluster import Cluster
    from .doors.acting import ActingCluster
    from .operations.capacity import Capacity, SimulatedProvider
    from .plans import JobPlan, Placement
    from .reads.reader import Reader as Reader  # for the front ends
    from .subscription import Subscription
    from .values import (
        CardAmounts,
        CardUsage,
        ElementCounts,
        JobProgress,
        JobRequest,
        NodeAmounts,
        NodeUsage,
        Page,
        Paging,
        Submission,
    )

__all__ = [
    "ActingCluster",
    "AsyncCapacity",
    "AsyncCluster",
    "AsyncSubscription",
    "Batch",
    "Capacity",
    "CardAmounts",
    "CardUsage",
    "Clock",
    "Cluster",
    "ElementCounts",
    "JobPlan",
    "JobProgress",
    "JobRequest",
    "ManualClock",
    "NodeAmounts",
    "NodeUsage",
    "Page",
    "Paging",
    "Placement",
    "SimulatedProvider",
    "Submission",
    "Subscription",
]
_HOMES = (
    *("..structs.clock", ".values", ".plans", ".reads.reader", ".subscription", ".batch"),
    *(".cluster", ".operations.capacity", ".doors.acting", ".aio.cluster"),
)
"""Those that are quickest to import come first."""


def __getattr__(name: str) -> Any:
    if name not in (*__all__, "Reader"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    homes = (vars(import_module(each, __name__)) for each in _HOMES)
    return globals().setdefault(name, next(home[name] for home in homes if name in home))


def __dir__() -> list[str]:
    return __all__
