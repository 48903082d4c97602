"""What the log tells of: nodes that are lost, evictions and failed deployments."""

import logging
from collections.abc import Iterable

from ..state.transaction import Transaction
from ..structs import Allocation, Deployment, Node


def tell_of_nodes(tx: Transaction, changed: Iterable[Node]) -> None:
    """Tell of those that are lost, among some nodes whose status has just changed."""
    for node in changed:
        if node.status in ("down", "disconnected"):
            tx.tell(logging.WARNING, 'node "%s" (%s) is %s', node.name, node.id, node.status)


def tell_of_evictions(tx: Transaction, victims: Iterable[Allocation]) -> None:
    """Tell of each victim."""
    for each in victims:
        words = 'allocation "%s" (%s) is evicted from node "%s" by %s'
        tx.tell(logging.INFO, words, each.name, each.id, each.node_name, each.eviction_cause)


def tell_of_failure(tx: Transaction, deployment: Deployment) -> None:
    """Tell of a deployment that has just failed."""
    facts = deployment.id, deployment.job_id, deployment.job_version, deployment.status_description
    tx.tell(logging.WARNING, 'deployment %s of job "%s", version %d, has failed: %s', *facts)
