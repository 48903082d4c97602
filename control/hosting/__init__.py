"""What keeps a cluster going in a process that stays, such as the server. See `Cluster.host`."""

from ...state.db.database import Servers
from .host import ClusterHost, FrontEnd, Topic
from .writer import Mergeable

__all__ = ["ClusterHost", "FrontEnd", "Mergeable", "Servers", "Topic"]
