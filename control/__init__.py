"""The control plane: `Cluster`, and the clocks that it can run on."""

from ..structs.clock import Clock, ManualClock
from .cluster import Cluster
from .dry_run import JobPlan
from .job_events import Submission

__all__ = ["Clock", "Cluster", "JobPlan", "ManualClock", "Submission"]
