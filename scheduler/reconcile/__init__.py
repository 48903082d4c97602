"""Reconciling: comparing a job with its allocations, to say what to place, update and stop."""
