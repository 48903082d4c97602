"""What keeps a cluster going in a process that stays, such as the server. See `Cluster.host`."""

from ...state.db.database import Servers
from ...state.tables.tokens import REVOCATION
from ...state.topics import Topic
from .front_ends import LoopInFront
from .host import ClusterHost
from .writer import Mergeable, Writer

__all__ = ["REVOCATION", "ClusterHost", "LoopInFront", "Mergeable", "Servers", "Topic", "Writer"]
