"""What the operations of a `Cluster` take and return, beside the values in `structs`."""

from .drains import DrainForecast, Fate, Prospect
from .effects import Activity, AllocationChange, Changed, ChangeStep, Effects, NodeChange
from .jobs import (
    AllocationOverview,
    ElementCounts,
    GroupHealth,
    JobBrief,
    JobKey,
    JobListing,
    JobOverview,
    JobProgress,
    lacking,
)
from .reads import Page, Paging, maybe
from .usage import (
    CardAmounts,
    CardUsage,
    NodeAmounts,
    NodeLoad,
    NodeUsage,
    QueueLoad,
    Totals,
    Volume,
    VolumeStatus,
)
from .writes import Collected, DeploymentUpdate, JobRequest, Submission

__all__ = [
    "Activity",
    "AllocationChange",
    "AllocationOverview",
    "CardAmounts",
    "CardUsage",
    "ChangeStep",
    "Changed",
    "Collected",
    "DeploymentUpdate",
    "DrainForecast",
    "Effects",
    "ElementCounts",
    "Fate",
    "GroupHealth",
    "JobBrief",
    "JobKey",
    "JobListing",
    "JobOverview",
    "JobProgress",
    "JobRequest",
    "NodeAmounts",
    "NodeChange",
    "NodeLoad",
    "NodeUsage",
    "Page",
    "Paging",
    "Prospect",
    "QueueLoad",
    "Submission",
    "Totals",
    "Volume",
    "VolumeStatus",
    "lacking",
    "maybe",
]
