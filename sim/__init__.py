"""Replaying a workload on a simulated clock."""

from .history import idle_copy, load_history
from .replay import simulate
from .variant import Variant
from .workload import load_workload

__all__ = ["Variant", "idle_copy", "load_history", "load_workload", "simulate"]
