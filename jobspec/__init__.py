"""Files to values: jobs, nodes, volumes, node pools, namespaces, queues, topologies, capacity."""

from .capacity import load_capacity
from .hcl.source import ParseError
from .jobs import load_job, parse_job, read_job
from .nodes import load_nodes
from .queues import load_queues
from .settings import load_namespace, load_node_pool, load_volumes

__all__ = [
    "ParseError",
    "load_capacity",
    "load_job",
    "load_namespace",
    "load_node_pool",
    "load_nodes",
    "load_queues",
    "load_volumes",
    "parse_job",
    "read_job",
]
