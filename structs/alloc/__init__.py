"""An allocation: one copy of a task group, placed on one node."""

from .allocated import (
    AllocatedDevice,
    AllocatedNetwork,
    AllocatedPort,
    AllocatedResources,
    AllocatedTask,
    device_items,
    peak,
    resources_from,
    task_from,
)
from .allocation import (
    Allocation,
    PlacementMetrics,
    Rendezvous,
    RescheduleEvent,
    allocation_from,
    metrics_from,
    name_index,
)
from .statuses import (
    ENDED,
    ClientStatus,
    DesiredStatus,
    Phase,
    Report,
    StatusChange,
    TaskState,
    outcome_of,
)

__all__ = [
    "ENDED",
    "AllocatedDevice",
    "AllocatedNetwork",
    "AllocatedPort",
    "AllocatedResources",
    "AllocatedTask",
    "Allocation",
    "ClientStatus",
    "DesiredStatus",
    "Phase",
    "PlacementMetrics",
    "Rendezvous",
    "Report",
    "RescheduleEvent",
    "StatusChange",
    "TaskState",
    "allocation_from",
    "device_items",
    "metrics_from",
    "name_index",
    "outcome_of",
    "peak",
    "resources_from",
    "task_from",
]
