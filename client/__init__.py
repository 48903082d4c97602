"""`Client`: the operations of `Cluster` on a server. It imports neither NumPy nor SQLAlchemy."""

from .client import Client, RemoteCapacity
from .subscription import RemoteSubscription

__all__ = ["Client", "RemoteCapacity", "RemoteSubscription"]
