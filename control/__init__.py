"""The control plane: `Cluster`, what it returns, and the clocks that it can run on."""

from ..structs.clock import Clock, ManualClock
from .cluster import Cluster
from .operations.capacity import Capacity
from .operations.dry_run import JobPlan
from .operations.placing import Placement
from .registration.job_events import Submission
from .subscription import Subscription
from .watchers.boots import SimulatedProvider
from .watchers.deployments import DeploymentUpdate
from .watchers.garbage import Collected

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
