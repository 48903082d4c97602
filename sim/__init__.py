"""Replaying a workload on a simulated clock."""
