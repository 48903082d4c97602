"""Replaying a workload on a simulated clock."""

from .replay import simulate
from .variant import Variant

__all__ = ["Variant", "simulate"]
