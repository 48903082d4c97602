"""The control plane: `Cluster`, what it returns, and the clocks that it can run on."""

from ..structs.clock import Clock, ManualClock
from .cluster import Cluster
from .deployments import DeploymentUpdate
from .dry_run import JobPlan
from .garbage import Collected
from .job_events import Submission
from .placing import Placement
from .subscription import Subscription

__all__ = [
    "Clock",
    "Cluster",
    "Collected",
    "DeploymentUpdate",
    "JobPlan",
    "ManualClock",
    "Placement",
    "Submission",
    "Subscription",
]
