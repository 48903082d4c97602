"""The control plane: `Cluster`, what it returns, and the clocks that it can run on."""

from ..structs.clock import Clock, ManualClock
from .autoscaling.boots import SimulatedProvider
from .autoscaling.capacity import Capacity
from .cluster import Cluster
from .operations.dry_run import JobPlan
from .operations.job_events import Submission
from .operations.placing import Placement
from .subscription import Subscription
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
