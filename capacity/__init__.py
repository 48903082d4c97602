"""Which nodes to start and stop, and the providers that do it. See `Cluster.capacity`."""

from .provider import CommandProvider, Provider

__all__ = ["CommandProvider", "Provider"]
