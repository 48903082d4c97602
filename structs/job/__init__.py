"""A job: what to run, how many times, and where it may go. Units are MHz, MB and Mbit/s.

`extra` holds the settings that only an executor reads, in Nomad's JSON form; `blocks/` declares
them. `fields/` explains the declarations.
"""

from .asks import DeviceRequest, EphemeralDisk, Network, Port, Resources, VolumeRequest
from .groups import Lifecycle, Task, TaskGroup
from .job import SET_BY_STORE, Job, UnnamedPool, VersionTag
from .rules import (
    AWAITED_OUTCOMES,
    Affinity,
    After,
    Constraint,
    Gang,
    Proximity,
    Spread,
    SpreadTarget,
    TopologyRule,
)
from .statuses import GroupSummary, JobStatus, JobType, Outcome

__all__ = [
    "AWAITED_OUTCOMES",
    "SET_BY_STORE",
    "Affinity",
    "After",
    "Constraint",
    "DeviceRequest",
    "EphemeralDisk",
    "Gang",
    "GroupSummary",
    "Job",
    "JobStatus",
    "JobType",
    "Lifecycle",
    "Network",
    "Outcome",
    "Port",
    "Proximity",
    "Resources",
    "Spread",
    "SpreadTarget",
    "Task",
    "TaskGroup",
    "TopologyRule",
    "UnnamedPool",
    "VersionTag",
    "VolumeRequest",
]
