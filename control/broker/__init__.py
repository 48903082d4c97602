"""The broker: it finds the evaluations that are due, has them planned, and commits the plans."""
