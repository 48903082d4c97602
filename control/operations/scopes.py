"""The operations on namespaces and node pools."""

from ...state.tables import settings
from ...state.tables.settings import BUILT_IN
from ...state.transaction import Transaction
from ...structs import Conflict, Namespace, NodePool
from ...structs.errors import Fault, brief, warn
from ...structs.faults import Faults
from ...structs.validation.settings import validate_scope
from ..registration.admission import check_leaf, check_restrictions
from .core import CoreOperations


class ScopeOperations(CoreOperations):
    """Setting up namespaces and node pools."""

    def apply_namespace(self, namespace: Namespace) -> Namespace:
        """Add or replace a namespace, and warn of the live jobs that it would have refused."""
        validate_scope(namespace, Namespace)
        with self._writing("register") as (tx, _):
            breaking = []
            for job in tx.live_jobs(namespace.name):
                check_restrictions(faults := Faults(), namespace, job)
                if faults.found:
                    breaking.append(job.id)
            if names := brief(", ".join(breaking)):
                text = f"jobs that it forbids go on until they are stopped: {names}"
                warn(f'namespace "{namespace.name}"', [Fault("", text)])
            for name in namespace.queues:
                check_leaf(faults := Faults(), "queues", tx.queue_tree(), name)
                warn(f'namespace "{namespace.name}"', faults.found)
            return settings.save_setting(tx, namespace)

    def delete_namespace(self, name: str) -> None:
        """Delete a namespace that has no live job and no volume."""
        with self._writing("deregister") as (tx, _):
            _delete(tx, tx.namespace(name))

    def apply_node_pool(self, pool: NodePool) -> NodePool:
        """Add or replace a node pool."""
        validate_scope(pool, NodePool)
        if pool.name in BUILT_IN[NodePool]:
            raise Conflict(
                f'the node pool "{pool.name}" is built in, and cannot be changed',
                "node_pool",
                pool.name,
            )
        with self._writing("register") as (tx, _):
            return settings.save_setting(tx, pool)

    def delete_node_pool(self, name: str) -> None:
        """Delete a node pool that no node, queue or live job uses."""
        with self._writing("deregister") as (tx, _):
            _delete(tx, tx.node_pool(name))


def _delete(tx: Transaction, scope: Namespace | NodePool) -> None:
    name, noun = scope.name, "namespace" if isinstance(scope, Namespace) else "node_pool"
    if isinstance(scope, Namespace):
        label, jobs = f'the namespace "{name}"', tx.live_jobs(name)
        stored = (*tx.csi_volumes(namespace=name), *tx.host_volumes(namespace=name))
        others = {"volumes": [each.name for each in stored]}
    else:
        label = f'the node pool "{name}"'
        jobs = [job for job in tx.live_jobs_naming([name]) if job.node_pool == name]
        others = {"nodes": [node.name for node in tx.find_nodes("pool", [name])]}
        others["queues"] = [each.name for each in tx.queue_tree().tops.get(name, ())]
    if name in BUILT_IN[type(scope)]:
        raise Conflict(f"{label} is built in, and cannot be deleted", noun, name)
    # Terraform tries a deletion again on "has non-terminal jobs" and on "has nodes".
    users = {"non-terminal jobs": [job.id for job in jobs], **others}
    if uses := [f"has {kind} ({brief(', '.join(own))})" for kind, own in users.items() if own]:
        raise Conflict(f"{label} is in use: it {' and '.join(uses)}", noun, name)
    settings.delete_setting(tx, scope)
