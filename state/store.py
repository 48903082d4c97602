"""The state store: one database, which several threads and processes may use at once."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import attrs

from ..structs import Allocation, CSIVolume, Evaluation, HostVolume, Job
from ..structs.clock import Clock
from ..structs.names import NodeStatusName
from ..structs.node import Node, NodeStatus
from ..structs.settings import Namespace, NodePool, SchedulerConfig
from ..structs.validation.typecheck import require_type
from .db.location import Location
from .engine import Engine
from .reads import Reads
from .tables import alloc_reads, allocs, evals, jobs, nodes, settings, versions, volumes

T = TypeVar("T")


def _typed(value: T, kind: object) -> T:
    require_type(value, kind, "the value")
    return value


class StateStore(Reads):
    """The store alone. Its writes check only types: no validation, fit or evaluation.

    Each returns what it stored. `steppe.control.Cluster` is the way in that checks.
    """

    def __init__(
        self,
        location: Location = ":memory:",
        *,
        clock: Clock | None = None,
        create: bool = True,
        migrate: bool = True,
    ) -> None:
        super().__init__(Engine(location, clock, create=create, migrate=migrate))

    @property
    def engine(self) -> Engine:
        return self._engine

    def upsert_node(self, node: Node) -> Node:
        """Store a node as it is."""
        return self.upsert_nodes([node])[0]

    def upsert_nodes(self, values: Iterable[Node]) -> list[Node]:
        """Store nodes as they are, in one write."""
        with self._engine.operation() as tx:
            return nodes.save_nodes(tx, [_typed(each, Node) for each in values])

    def update_node_status(self, node_id: str, status: NodeStatus | NodeStatusName) -> Node:
        """Set a node's status."""
        return self._update_node(node_id, status=status)

    def update_node_eligibility(self, node_id: str, eligible: bool) -> Node:
        """Open a node to new work, or close it."""
        return self._update_node(node_id, eligible=_typed(eligible, bool))

    def _update_node(self, node_id: str, **fields: object) -> Node:
        with self._engine.operation() as tx:
            return nodes.save_nodes(tx, [attrs.evolve(tx.node(node_id), **fields)])[0]

    def delete_node(self, node_id: str) -> None:
        """Delete a node, whatever it holds."""
        with self._engine.operation() as tx:
            nodes.delete_nodes(tx, [tx.node(node_id)])

    def upsert_job(self, job: Job) -> Job:
        """Store a new version, even if it equals the last."""
        with self._engine.transaction() as tx:
            with self._engine.operation():
                versions.save_job(tx, _typed(job, Job))
            return tx.job(job.id, namespace=job.namespace)

    def delete_job(self, job_id: str, *, namespace: str = "default") -> None:
        """Delete a job, and leave its allocations."""
        with self._engine.operation() as tx:
            jobs.delete_job(tx, tx.job(job_id, namespace=namespace))

    def upsert_alloc(self, alloc: Allocation) -> Allocation:
        """Store an allocation, whether it fits or not."""
        return self.upsert_allocs([alloc])[0]

    def upsert_allocs(self, values: Iterable[Allocation]) -> list[Allocation]:
        """Store allocations in one write, whether they fit or not."""
        by_id = {alloc.id: alloc for alloc in _typed(list(values), Sequence[Allocation])}
        with self._engine.operation() as tx:
            allocs.save_allocs(tx, list(by_id.values()), tx.rows_by_id(by_id))
            alloc_reads.ALLOC_IDS.entries(tx).clear()  # one may have been another job's
            stored = tx.rows_by_id(by_id)
            return [stored[each].full for each in by_id]

    def upsert_evaluation(self, evaluation: Evaluation) -> Evaluation:
        """Store an evaluation."""
        with self._engine.operation() as tx:
            if stored := tx.find_evaluation(evaluation.id):
                born = {"create_index": stored.create_index, "create_time": stored.create_time}
                evaluation = attrs.evolve(evaluation, **born)
                evals.OPEN_EVALS.entries(tx).clear()  # it may have been another job's
            return evals.save_evals(tx, [_typed(evaluation, Evaluation)])[0]

    def upsert_volume(self, volume: volumes.V) -> volumes.V:
        """Store a CSI or host volume."""
        with self._engine.operation() as tx:
            return volumes.save_volume(tx, _typed(volume, CSIVolume | HostVolume))

    def upsert_namespace(self, namespace: Namespace) -> Namespace:
        """Store a namespace."""
        with self._engine.operation() as tx:
            return settings.save_setting(tx, _typed(namespace, Namespace))

    def upsert_node_pool(self, pool: NodePool) -> NodePool:
        """Store a node pool."""
        with self._engine.operation() as tx:
            return settings.save_setting(tx, _typed(pool, NodePool))

    def set_scheduler_config(self, config: SchedulerConfig) -> SchedulerConfig:
        """Store the scheduler's configuration."""
        with self._engine.operation() as tx:
            return settings.save_setting(tx, _typed(config, SchedulerConfig))
