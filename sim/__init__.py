"""Replaying a workload on a simulated clock."""

from .replay import simulate
from .variant import Variant
from .workload import load_workload

__all__ = ["Variant", "load_workload", "simulate"]
