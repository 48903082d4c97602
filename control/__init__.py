"""The control plane: `Cluster`, what it returns, and the clocks that it can run on."""

from ..structs.clock import Clock, ManualClock
from .boots import SimulatedProvider
from .capacity import Capacity
from .cluster import Cluster
from .deployments import DeploymentUpdate
from .dry_run import JobPlan
from .garbage import Collected
from .job_events import Submission
from .placing import Placement
from .subscription import Subscription

__all__ = [
    "Capacity",
    "Clock",
    "Cluster",
    "Collected",
    "DeploymentUpdate",
    "JobPlan",
    "ManualClock",
    "Placement",
    "SimulatedProvider",
    "Submission",
    "Subscription",
]
