"""Ranking: scoring the feasible nodes, and choosing the best for each allocation."""
