"""Reading the store as it was at one index. The queries are in `tables/`, by noun."""

from collections.abc import Callable, Sequence

from ..structs import Evaluation, Namespace, NodePool, Queue, Topology
from . import log
from .columns.residents import Residents
from .columns.table import NodeTable
from .tables import (
    alloc_reads,
    alloc_states,
    demand,
    evals,
    listing,
    queued,
    settings,
    versions,
    waiting,
)
from .tables import deployments as deployment_table
from .tables import holdings as holding_table
from .tables import jobs as job_table
from .tables import nodes as node_table
from .tables import residents as resident_table
from .tables import volumes as volume_table
from .tables.alloc_reads import JobKey
from .tables.ledger import past_jobs
from .view import Columns, View


class Snapshot(View):
    """Every read of the store, at one index.

    A method named for one thing raises NotFound; its `find_` twin returns None instead. Where
    lists take a namespace, `*` means all of them.
    """

    _residents: Callable[[], Residents] | None = None

    def with_table(
        self, table: NodeTable, residents: Callable[[], Residents] | None = None
    ) -> "Snapshot":
        """Return the same snapshot with other nodes or other use, such as a plan would leave."""
        columns = Columns(table.fleet, table)
        other = Snapshot(self.link, self.head, columns, self._specs, self.cached, self.caches)
        other._residents = residents or self.residents
        return other

    def residents(self) -> Residents:
        """Return the allocations that hold room, by node."""
        return self._residents() if self._residents else resident_table.residents(self)

    has_binding_rules = resident_table.has_binding_rules
    has_near_rules = resident_table.has_near_rules

    changes = log.changes
    ids_starting = listing.ids_starting

    find_setting = settings.find_setting
    named = settings.named
    queue_tree = settings.queue_tree
    reservations = settings.list_reservations
    scheduler_config = settings.scheduler_config

    def namespace(self, name: str) -> Namespace:
        """Return the namespace of this name."""
        return settings.get_setting(self, Namespace, name)

    def namespaces(self) -> list[Namespace]:
        """List the namespaces by name."""
        return [*self.named(Namespace).values()]

    def node_pool(self, name: str) -> NodePool:
        """Return the node pool of this name."""
        return settings.get_setting(self, NodePool, name)

    def node_pools(self) -> list[NodePool]:
        """List the node pools by name."""
        return [*self.named(NodePool).values()]

    def queue(self, name: str) -> Queue:
        """Return the queue of this name."""
        return settings.get_setting(self, Queue, name)

    def queues(self) -> list[Queue]:
        """List the queues by name."""
        return [*self.named(Queue).values()]

    def topology(self, name: str) -> Topology:
        """Return the topology of this name."""
        return settings.get_setting(self, Topology, name)

    def topologies(self) -> list[Topology]:
        """List the topologies by name."""
        return [*self.named(Topology).values()]

    node = node_table.get_node
    nodes = node_table.list_nodes
    find_nodes = node_table.find_nodes
    simulated_among = node_table.simulated_among

    job = job_table.get_job
    jobs = job_table.list_jobs
    find_job = job_table.find_job
    find_past_job = past_jobs.find_past_job
    live_jobs = job_table.live_jobs
    live_jobs_naming = job_table.live_jobs_naming
    jobs_on_every_node = job_table.jobs_on_every_node
    job_versions = versions.job_versions
    job_source = versions.job_source
    job_summary = job_table.job_summary
    scaling_events = job_table.scaling_events
    dispatched_with = job_table.dispatched_with
    children = job_table.children
    has_later_sibling = job_table.has_later_sibling
    has_read = job_table.has_read
    read_ahead = job_table.read_ahead

    def job_row(self, key: JobKey) -> job_table.JobRow | None:
        return job_table.JOB_ROWS.get(self, key)

    allocation = alloc_reads.get_allocation
    allocations = alloc_reads.list_allocations
    node_allocations = alloc_reads.node_allocations
    job_rows = alloc_reads.job_rows
    job_rows_on = alloc_reads.job_rows_on
    rows_where = alloc_reads.rows_where
    rows_by_id = alloc_reads.rows_by_id
    rows_by_seq = alloc_reads.rows_by_seq
    versions_on = alloc_reads.versions_on
    holders = alloc_reads.holders
    releasing = alloc_reads.releasing
    lowest_priority = alloc_reads.lowest_priority
    is_unplaced = alloc_reads.is_unplaced
    alloc_feed = alloc_states.alloc_feed
    continues = alloc_states.continues
    changed_allocs = alloc_states.changed_allocs

    evaluation = evals.get_evaluation
    evaluations = evals.list_evaluations
    find_evaluation = evals.find_evaluation

    def open_evaluations(self, key: JobKey) -> Sequence[Evaluation]:
        """Return a job's pending and blocked evaluations, oldest first."""
        return evals.OPEN_EVALS.get(self, key)

    deployment = deployment_table.get_deployment
    deployments = deployment_table.list_deployments
    find_deployment = deployment_table.find_deployment
    latest_deployment = deployment_table.latest_deployment

    csi_volume = volume_table.get_csi_volume
    csi_volumes = volume_table.list_csi_volumes
    find_csi_volume = volume_table.find_csi_volume
    csi_plugins = volume_table.csi_plugins
    host_volumes = volume_table.list_host_volumes
    claims = volume_table.list_claims
    volume_claims = volume_table.volume_claims
    plugin_claims = volume_table.plugin_claims
    sticky_nodes = volume_table.sticky_nodes

    holdings = holding_table.holdings
    recent_use = holding_table.recent_use
    typical = demand.typical
    pending_jobs = queued.pending_jobs
    changed_jobs = queued.changed_jobs
    live_rows = queued.live_rows
    capacity_events = waiting.capacity_events
    last_outside_event = queued.last_outside_event
