"""The operations on nodes. Drains have a module of their own."""

from collections.abc import Iterable, Sequence

from ...structs import Node, NodeStatus
from ...structs.settings import TypicalTask
from ...structs.validation.node import validate_nodes
from ...structs.validation.typecheck import require_type
from ..watchers import node_events
from . import fragments
from .core import CoreOperations


class NodeOperations(CoreOperations):
    """Registering, steering and forgetting nodes."""

    def register_nodes(self, nodes: Iterable[Node]) -> list[Node]:
        """Add nodes, or update those that are known, which keep their status and allocations."""
        validate_nodes(listed := list(nodes))
        with self._writing("register") as (tx, new_id):
            self._listener.hear(tx, listed)
            return node_events.register_nodes(tx, listed, new_id)

    def set_node_status(self, node: str, status: NodeStatus | str) -> Node:
        """Set a node's status. `ready` is also the heartbeat of one that has a `heartbeat_ttl`."""
        require_type(status, NodeStatus, "the node's status")
        with self._writing("node-status") as (tx, new_id):
            found, said = tx.node(node), NodeStatus(status)
            self._listener.hear(tx, [found] if said is NodeStatus.READY else [])
            return node_events.set_status(tx, found, said, new_id)

    def set_node_eligibility(self, node: str, eligible: bool) -> Node:
        """Open a node to new work, or close it. It keeps the work that it has."""
        require_type(eligible, bool, "the node's eligibility")
        with self._writing("eligibility") as (tx, new_id):
            return node_events.set_eligibility(tx, tx.node(node), eligible, new_id)

    def evaluate_node(self, node: str) -> Node:
        """Have the jobs on a node, and those that run on every node, looked at again."""
        with self._writing("evaluate") as (tx, new_id):
            return node_events.save(tx, [tx.node(node)], new_id)[0]

    def purge_node(self, node: str) -> None:
        """Forget a node. Its allocations are lost, and replaced."""
        with self._writing("deregister") as (tx, new_id):
            node_events.purge(tx, tx.node(node), new_id)

    def gpu_fragmentation(self, tasks: Sequence[TypicalTask]) -> float:
        """Return the part of the ready nodes' healthy GPUs that is free, but of no use to a task.

        The task is drawn from these by weight, and asks for `cpu` and not for `cores`.
        """
        require_type(tasks, Sequence[TypicalTask], "the typical tasks")
        with self._snapshot() as snapshot:
            return fragments.useless_part(snapshot.table, tasks)
