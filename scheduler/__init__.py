"""The schedulers: pure functions from a snapshot of the cluster to a plan."""

from .generic import BatchScheduler, GenericScheduler
from .system import SysbatchScheduler, SystemScheduler

__all__ = ["BatchScheduler", "GenericScheduler", "SysbatchScheduler", "SystemScheduler"]
