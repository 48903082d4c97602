"""Sharing a pool between queues: who is served next, and who must make way."""
