"""Which nodes to start and stop, and the providers that do it. See `Cluster.capacity`."""

from .commands import CommandProvider
from .provider import Provider

__all__ = ["CommandProvider", "Provider"]
