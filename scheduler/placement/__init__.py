"""Placing what the reconciler asks for: single allocations, gangs and topologies."""
